//! Exchanges among a warp's lanes: shuffles, votes, matches, reductions and `__syncwarp`.
//!
//! Lanes wait until every live lane in their mask has reached an exchange of the same kind with the
//! same mask, though not necessarily the same instruction.

use gpusan_core::fault::BadWarpSync;

use super::machine::{Machine, Next};
use super::warp::merge_into;
use crate::alu::update::apply;
use crate::checks::{Movement, Party, SyncEvent};
use crate::launch::paths::LaneGroup;
use crate::program::{Exchange, LoweredCollective, OpKind, Shuffle, Width};
use crate::registers::{
    LANE_NUMBERS, LaneMask, Lanes, WARP, bits_in_any, first_lane, in_lanes, lanes_in, lanes_where,
    narrowed, per_lane, reloaded,
};

impl<'m> Machine<'m> {
    fn collective_at(&self, group: LaneGroup) -> &'m LoweredCollective {
        match &self.cx.grid.program.ops[group.point.pc as usize].action {
            OpKind::Collective(collective) => collective,
            _ => unreachable!("only an exchange puts lanes at one"),
        }
    }

    fn mask_of(&self, collective: &LoweredCollective, lane: usize) -> LaneMask {
        collective.mask.map_or(0, |mask| mask.get(&self.cx.registers, lane) as LaneMask)
    }

    #[inline(always)]
    pub fn exchange(&mut self, collective: &LoweredCollective, lanes: LaneMask) -> Next {
        let here = self.cx.path.group_at(self.cx.pc, lanes);
        let mut mask = lanes;
        if let Some(masks) = collective.mask {
            let masks = self.cx.registers.get::<u32>(masks.slot);
            mask = masks[first_lane(lanes)];
            let agree = bits_in_any(|lane| masks[lane] ^ mask) == 0
                || lanes & lanes_where(|lane| masks[lane] != mask) == 0;
            if mask & self.warp.live != lanes || !agree {
                return self.wait_at_exchange(here, *masks);
            }
        }
        self.perform(&[(here, collective)], mask);
        Next::Continue
    }

    #[inline(never)]
    fn wait_at_exchange(&mut self, here: LaneGroup, masks: Lanes<LaneMask>) -> Next {
        let lanes = here.lanes;
        let outsiders = lanes & lanes_where(|lane| masks[lane] >> lane & 1 == 0);
        if outsiders != 0 {
            let mask = masks[first_lane(outsiders)];
            self.abandon(
                LaneGroup { lanes: outsiders, ..here },
                &BadWarpSync::CallerNotInMask { mask },
            );
        }
        merge_into(
            &mut self.warp.groups.at_exchange,
            LaneGroup { lanes: lanes & !outsiders, ..here },
        );
        self.complete_exchanges();
        Next::Taken
    }

    /// The waiting lanes that go with one of them, and the mask that they share.
    fn parties_of(&self, group: LaneGroup, lane: usize) -> (Vec<Party<'m>>, LaneMask) {
        let own = self.collective_at(group);
        let mask = self.mask_of(own, lane);
        let parties = self.warp.groups.at_exchange.iter().map(|&group| {
            let other = self.collective_at(group);
            let lanes = group.lanes
                & lanes_where(|lane| other.kind == own.kind && self.mask_of(other, lane) == mask);
            (LaneGroup { lanes, ..group }, other)
        });
        (parties.filter(|(group, _)| group.lanes != 0).collect(), mask)
    }

    fn stop_waiting(&mut self, group: LaneGroup) {
        let groups = &mut self.warp.groups;
        groups.at_exchange.iter_mut().for_each(|waiting| waiting.lanes &= !group.lanes);
        groups.at_exchange.retain(|waiting| waiting.lanes != 0);
        merge_into(&mut groups.ready, group.advanced());
    }

    /// Carries out each exchange whose lanes are all there.
    #[inline(never)]
    pub fn complete_exchanges(&mut self) {
        let mut seen = 0;
        while let Some(&group) =
            self.warp.groups.at_exchange.iter().find(|group| group.lanes & !seen != 0)
        {
            let (parties, mask) = self.parties_of(group, first_lane(group.lanes & !seen));
            let arrived = parties.iter().fold(0, |all, (group, _)| all | group.lanes);
            seen |= arrived;
            if mask & self.warp.live == arrived {
                self.perform(&parties, mask);
                parties.iter().for_each(|&(group, _)| self.stop_waiting(group));
            }
        }
    }

    /// No lane can run and some wait for lanes that wait elsewhere, so their exchange is given up.
    #[cold]
    pub fn break_exchange(&mut self) {
        let waiting = self.warp.groups.at_exchange.clone();
        let Some(&first) = waiting.iter().min_by_key(|group| group.lanes.trailing_zeros()) else {
            return;
        };
        let (parties, mask) = self.parties_of(first, first_lane(first.lanes));
        let missing = parties
            .iter()
            .fold(mask & self.warp.live, |missing, (group, _)| missing & !group.lanes);
        let masks = waiting
            .iter()
            .flat_map(|&group| lanes_in(group.lanes & missing).map(move |lane| (group, lane)));
        let other = masks
            .map(|(group, lane)| self.mask_of(self.collective_at(group), lane))
            .find(|&other| other != mask);
        let why = match other {
            Some(other) => BadWarpSync::MasksDisagree { mask, other },
            None => BadWarpSync::LanesNeverCome { mask, missing },
        };
        // The lanes that stayed away for another exchange are part of the same fault.
        let involved = waiting.iter().filter(|it| it.lanes & mask != 0 && it.point != first.point);
        [&first].into_iter().chain(involved).for_each(|&group| self.abandon(group, &why));
    }

    /// Sends lanes on from an exchange that cannot be carried out, with zeros for results.
    fn abandon(&mut self, group: LaneGroup, why: &BadWarpSync) {
        let collective = self.collective_at(group);
        for result in collective.result.into_iter().chain(collective.predicate) {
            self.fill(result, group.lanes, 0);
        }
        self.note_sync(SyncEvent::BrokenExchange((group, collective), why), group.lanes);
        self.stop_waiting(group);
    }

    /// One source of each party, in its own lanes.
    #[inline(never)]
    fn gathered(&self, parties: &[Party], source: usize) -> Lanes<u64> {
        let mut all = [0; WARP];
        for (group, collective) in parties {
            let value = collective.sources[source];
            lanes_in(group.lanes).for_each(|lane| all[lane] = value.get(&self.cx.registers, lane));
        }
        all
    }

    /// The same for a source of 32 bits.
    #[inline(always)]
    fn gathered_words(&self, parties: &[Party], source: usize) -> Lanes<u32> {
        match parties {
            [(_, only)] => *self.cx.registers.get(only.sources[source].slot),
            _ => narrowed(&self.gathered(parties, source)),
        }
    }

    /// The lanes whose predicate holds.
    #[inline(always)]
    fn votes(&self, parties: &[Party]) -> LaneMask {
        parties.iter().fold(0, |all, (group, collective)| {
            all | group.lanes & self.cx.registers.predicate(collective.sources[0].slot)
        })
    }

    /// The lane that each reads in a shuffle, and the lanes for which that is in range.
    #[inline(always)]
    fn shuffle_sources(&self, parties: &[Party], mode: Shuffle, from: &mut Lanes<u32>) -> LaneMask {
        let (b, c) = (self.gathered_words(parties, 1), self.gathered_words(parties, 2));
        let (b, c, own) = (reloaded(&b), reloaded(&c), reloaded(&LANE_NUMBERS));
        let first = |lane: usize| own[lane] & c[lane] >> 8;
        let last = |lane: usize| first(lane) | c[lane] & 31 & !(c[lane] >> 8);
        let wanted = match mode {
            Shuffle::Up => per_lane(|lane| own[lane].wrapping_sub(b[lane] & 31)),
            Shuffle::Down => per_lane(|lane| own[lane].wrapping_add(b[lane] & 31)),
            Shuffle::Butterfly => per_lane(|lane| own[lane] ^ b[lane] & 31),
            Shuffle::Index => per_lane(|lane| first(lane) | b[lane] & 31 & !(c[lane] >> 8)),
        };
        // `last` is the lowest lane that a shuffle up may read, and the highest for the others.
        let (wanted, flip) = (reloaded(&wanted), if mode == Shuffle::Up { -1 } else { 0 });
        let in_range = per_lane(|lane| {
            u32::from(wanted[lane] as i32 ^ flip <= last(lane) as i32 ^ flip).wrapping_neg()
        });
        let (in_range, own) = (reloaded(&in_range), reloaded(own));
        *from = per_lane(|lane| own[lane] ^ (own[lane] ^ wanted[lane]) & in_range[lane]);
        self.cx.grid.program.vectors.lanes_set(in_range)
    }

    #[inline(always)]
    fn perform(&mut self, parties: &[Party], mask: LaneMask) {
        match parties[0].1.kind {
            Exchange::Converge => {}
            Exchange::Sync => {
                let is_whole = self.warp.present & !mask == 0;
                self.note_sync(SyncEvent::Warp { is_whole }, mask & self.warp.present);
            }
            _ => self.exchange_values(parties),
        }
    }

    #[inline(never)]
    fn exchange_values(&mut self, parties: &[Party]) {
        let vectors = self.cx.grid.program.vectors;
        vectors.run(
            #[inline(always)]
            || {
                let lanes = parties.iter().fold(0, |all, (group, _)| all | group.lanes);
                let (mut from, mut shuffled_from, mut absent) = ([0; WARP], None, 0);
                let everyone = |value: u32| ([value; WARP], 0);
                let (results, predicates) = match parties[0].1.kind {
                    Exchange::Shuffle(mode) => {
                        let in_range = self.shuffle_sources(parties, mode, &mut from);
                        let (from, mut values) = (reloaded(&from), self.gathered_words(parties, 0));
                        if lanes != LaneMask::MAX {
                            absent =
                                lanes & lanes_where(|lane| lanes.wrapping_shr(from[lane]) & 1 == 0);
                            values = in_lanes(lanes, |lane| values[lane], 0);
                        }
                        shuffled_from = Some(from);
                        (vectors.permuted(reloaded(&values), from), in_range)
                    }
                    Exchange::All => everyone(u32::from(self.votes(parties) == lanes)),
                    Exchange::Any => everyone(u32::from(self.votes(parties) != 0)),
                    Exchange::Uniform => {
                        everyone(u32::from([0, lanes].contains(&self.votes(parties))))
                    }
                    Exchange::Ballot => everyone(self.votes(parties)),
                    Exchange::Elect => ([first_lane(lanes) as u32; WARP], 1 << first_lane(lanes)),
                    kind => combine(kind, &self.gathered(parties, 0), lanes),
                };
                self.note_move(Movement::Exchange { parties, shuffled_from, absent }, lanes);
                for (group, collective) in parties {
                    let registers = &mut self.cx.registers;
                    match collective.result {
                        Some(result) if result.width == Width::Narrow => {
                            vectors.set(registers, result.slot, results, group.lanes)
                        }
                        Some(result) => result.set_lanes(
                            registers,
                            &per_lane(|lane| results[lane].into()),
                            group.lanes,
                        ),
                        None => {}
                    }
                    if let Some(predicate) = collective.predicate {
                        registers.set_predicate(predicate.slot, predicates, group.lanes);
                    }
                }
            },
        )
    }
}

/// The results and the predicates of a match or a reduction.
#[inline(always)]
fn combine(kind: Exchange, values: &Lanes<u64>, lanes: LaneMask) -> (Lanes<u32>, LaneMask) {
    if let Exchange::Reduce(update, ty) = kind {
        let all = lanes_in(lanes)
            .map(|lane| values[lane])
            .reduce(|a, b| apply(update, ty, a, [b, 0], false));
        return ([all.unwrap_or(0) as u32; WARP], 0);
    }
    let (mut results, mut rest) = ([0; WARP], lanes);
    while rest != 0 {
        let value = values[first_lane(rest)];
        let equal = lanes & lanes_where(|lane| values[lane] == value);
        if kind == Exchange::MatchAll {
            let all = if equal == lanes { lanes } else { 0 };
            return ([all; WARP], all);
        }
        lanes_in(equal).for_each(|lane| results[lane] = equal);
        rest &= !equal;
    }
    (results, 0)
}
