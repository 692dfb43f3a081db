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
use crate::registers::{LaneMask, Lanes, WARP, first_lane, lanes_in, lanes_where, per_lane};

/// The lane that a shuffle reads, and whether it is in range.
#[inline(always)]
fn shuffle_source(mode: Shuffle, lane: u32, b: u32, c: u32) -> (u32, bool) {
    let (b, segment) = (b & 31, c >> 8 & 31);
    let (first, last) = (lane & segment, (lane & segment) | (c & 31 & !segment));
    let source = match mode {
        Shuffle::Up => lane.wrapping_sub(b),
        Shuffle::Down => lane + b,
        Shuffle::Butterfly => lane ^ b,
        Shuffle::Index => first | (b & !segment),
    };
    let is_in_range =
        if mode == Shuffle::Up { source as i32 >= last as i32 } else { source <= last };
    (if is_in_range { source } else { lane }, is_in_range)
}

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

    #[inline(never)]
    pub fn exchange(&mut self, collective: &LoweredCollective, lanes: LaneMask) -> Next {
        let here = self.cx.path.group_at(self.cx.pc, lanes);
        let Some(masks) = collective.mask.map(|mask| *self.cx.registers.get::<u32>(mask.slot))
        else {
            self.perform(&[(here, collective)], lanes);
            return Next::Continue;
        };
        let mask = masks[first_lane(lanes)];
        if mask & self.warp.live == lanes && lanes & lanes_where(|lane| masks[lane] != mask) == 0 {
            self.perform(&[(here, collective)], mask);
            return Next::Continue;
        }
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
    #[inline(always)]
    fn gathered(&self, parties: &[Party], source: usize) -> Lanes<u64> {
        let mut all = [0; WARP];
        for (group, collective) in parties {
            match collective.sources.get(source) {
                Some(value) if parties.len() == 1 && value.width != Width::Predicate => {
                    return value.widened(&self.cx.registers);
                }
                Some(value) => lanes_in(group.lanes)
                    .for_each(|lane| all[lane] = value.get(&self.cx.registers, lane)),
                None => {}
            }
        }
        all
    }

    fn perform(&mut self, parties: &[Party], mask: LaneMask) {
        let lanes = parties.iter().fold(0, |all, (group, _)| all | group.lanes);
        let kind = parties[0].1.kind;
        if kind == Exchange::Sync {
            let is_whole = self.warp.present & !mask == 0;
            self.note_sync(SyncEvent::Warp { is_whole }, mask & self.warp.present);
        }
        if matches!(kind, Exchange::Sync | Exchange::Converge) {
            return;
        }
        let values = self.gathered(parties, 0);
        let holding = || lanes & lanes_where(|lane| values[lane] != 0);
        let equal_to = |lane: usize| lanes & lanes_where(|other| values[other] == values[lane]);
        let first = first_lane(lanes);
        let everyone = |value: u32| [u64::from(value); WARP];
        let (mut sources, mut absent) = (None, 0);
        let (results, predicates): (Lanes<u64>, LaneMask) = match kind {
            Exchange::Shuffle(mode) => {
                let (b, c) = (self.gathered(parties, 1), self.gathered(parties, 2));
                let read =
                    |lane: usize| shuffle_source(mode, lane as u32, b[lane] as u32, c[lane] as u32);
                let from: &Lanes<u32> = sources.insert(per_lane(|lane| read(lane).0));
                absent = if lanes == LaneMask::MAX {
                    0
                } else {
                    lanes & lanes_where(|lane| lanes >> from[lane] & 1 == 0)
                };
                let value = |lane: usize| {
                    if absent >> lane & 1 == 0 { values[from[lane] as usize % WARP] } else { 0 }
                };
                (per_lane(value), lanes_where(|lane| read(lane).1))
            }
            Exchange::All => (everyone(u32::from(holding() == lanes)), 0),
            Exchange::Any => (everyone(u32::from(holding() != 0)), 0),
            Exchange::Uniform => (everyone(u32::from(holding() == lanes || holding() == 0)), 0),
            Exchange::Ballot => (everyone(holding()), 0),
            Exchange::MatchAny => (per_lane(|lane| u64::from(equal_to(lane))), 0),
            Exchange::MatchAll if equal_to(first) == lanes => (everyone(lanes), lanes),
            Exchange::Reduce(update, ty) => {
                let all = lanes_in(lanes)
                    .map(|lane| values[lane])
                    .reduce(|a, b| apply(update, ty, a, [b, 0], false));
                (everyone(all.unwrap_or(0) as u32), 0)
            }
            Exchange::Elect => (everyone(first as u32), 1 << first),
            Exchange::MatchAll | Exchange::Sync | Exchange::Converge => (everyone(0), 0),
        };
        self.note_move(
            Movement::Exchange { parties, shuffled_from: sources.as_ref(), absent },
            lanes,
        );
        for (group, collective) in parties {
            if let Some(result) = collective.result {
                result.set_lanes(&mut self.cx.registers, &results, group.lanes);
            }
            if let Some(predicate) = collective.predicate {
                self.cx.registers.set_predicate(predicate.slot, predicates, group.lanes);
            }
        }
    }
}
