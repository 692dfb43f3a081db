//! Exchanges among a warp's lanes, and the check that their masks are sound.
//!
//! Lanes wait until every live lane in their mask has reached an exchange of the same kind with the
//! same mask, though not necessarily the same instruction.

use gpusan_core::Kind;
use gpusan_core::fault::{BadWarpSync, Fault};

use super::machine::{Machine, Next};
use super::warp::{Group, merge_into};
use crate::alu::update::apply;
use crate::program::{Action, Collective, Exchange, Shuffle};
use crate::registers::{LaneMask, Lanes, WARP, lanes_in, lanes_where, per_lane};
use crate::taint::{Cause, Origin, Taint, Uniform};

/// Lanes at one instruction that take part in an exchange.
type Party<'a> = (Group, &'a Collective);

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

impl<'l> Machine<'_, 'l> {
    fn collective_at(&self, group: Group) -> &'l Collective {
        match &self.grid.program.ops[group.place.pc as usize].action {
            Action::Collective(collective) => collective,
            _ => unreachable!("only an exchange puts lanes at one"),
        }
    }

    fn mask_of(&self, collective: &Collective, lane: usize) -> LaneMask {
        collective.mask.map_or(0, |mask| mask.get(&self.registers, lane) as LaneMask)
    }

    #[inline(never)]
    pub fn exchange(&mut self, collective: &Collective, lanes: LaneMask) -> Next {
        let here = self.group_at(self.pc, lanes);
        let Some(masks) = collective.mask.map(|mask| *self.registers.get::<u32>(mask.slot)) else {
            self.perform(&[(here, collective)], lanes);
            return Next::Continue;
        };
        let mask = masks[lanes.trailing_zeros() as usize];
        if mask & self.warp.live == lanes && lanes & lanes_where(|lane| masks[lane] != mask) == 0 {
            self.perform(&[(here, collective)], mask);
            return Next::Continue;
        }
        let outsiders = lanes & lanes_where(|lane| masks[lane] >> lane & 1 == 0);
        if outsiders != 0 {
            let mask = masks[outsiders.trailing_zeros() as usize];
            self.abandon(Group { lanes: outsiders, ..here }, BadWarpSync::CallerNotInMask { mask });
        }
        merge_into(&mut self.warp.groups.at_exchange, Group { lanes: lanes & !outsiders, ..here });
        self.complete_exchanges();
        Next::Taken
    }

    /// The waiting lanes that go with one of them, and the mask that they share.
    fn parties_of(&self, group: Group, lane: usize) -> (Vec<Party<'l>>, LaneMask) {
        let own = self.collective_at(group);
        let mask = self.mask_of(own, lane);
        let parties = self.warp.groups.at_exchange.iter().map(|&group| {
            let other = self.collective_at(group);
            let lanes = group.lanes
                & lanes_where(|lane| other.kind == own.kind && self.mask_of(other, lane) == mask);
            (Group { lanes, ..group }, other)
        });
        (parties.filter(|(group, _)| group.lanes != 0).collect(), mask)
    }

    fn stop_waiting(&mut self, group: Group) {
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
            let (parties, mask) =
                self.parties_of(group, (group.lanes & !seen).trailing_zeros() as usize);
            let arrived = parties.iter().fold(0, |all, (group, _)| all | group.lanes);
            seen |= arrived;
            if mask & self.warp.live == arrived {
                self.perform(&parties, mask);
                parties.iter().for_each(|&(group, _)| self.stop_waiting(group));
            }
        }
    }

    /// No lane can run and some wait for lanes that wait elsewhere: reports those, and lets them go.
    #[cold]
    pub fn force_exchange(&mut self) {
        let waiting = self.warp.groups.at_exchange.clone();
        let Some(&first) = waiting.iter().min_by_key(|group| group.lanes.trailing_zeros()) else {
            return;
        };
        let (parties, mask) = self.parties_of(first, first.lanes.trailing_zeros() as usize);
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
        // The lanes that stayed away are part of the same fault.
        let involved = waiting.iter().filter(|group| group.lanes & mask != 0);
        self.abandon(first, why.clone());
        self.warp.derailed |= if self.grid.launch.checks.sync { mask } else { 0 };
        involved
            .filter(|group| group.place != first.place)
            .for_each(|&group| self.abandon(group, why.clone()));
    }

    /// Reports lanes at an exchange, and sends them on with results that count as reported.
    fn abandon(&mut self, group: Group, why: BadWarpSync) {
        let sound = group.lanes & !self.warp.derailed;
        if self.grid.launch.checks.sync && sound != 0 {
            self.report(group.place, Kind::InvalidWarpSync, sound, || Fault::InvalidWarpSync(why));
        }
        let collective = self.collective_at(group);
        for result in collective.result.into_iter().chain(collective.predicate) {
            self.fill(result, group.lanes, 0);
            if self.grid.launch.checks.sync {
                self.warp.taints.set_uniform(result.slot, Uniform::reported(group.lanes));
            }
        }
        if collective.kind == Exchange::Sync {
            self.orderer().into_iter().for_each(|mut orderer| orderer.sync_warp(0, true));
        }
        self.stop_waiting(group);
    }

    /// One source of each party, in its own lanes.
    #[inline(always)]
    fn gathered(&self, parties: &[Party], source: usize) -> Lanes<u64> {
        let mut all = [0; WARP];
        for (group, collective) in parties {
            match collective.sources.get(source) {
                Some(value)
                    if parties.len() == 1 && value.width != crate::program::Width::Predicate =>
                {
                    return value.widened(&self.registers);
                }
                Some(value) => lanes_in(group.lanes)
                    .for_each(|lane| all[lane] = value.get(&self.registers, lane)),
                None => {}
            }
        }
        all
    }

    fn perform(&mut self, parties: &[Party], mask: LaneMask) {
        let lanes = parties.iter().fold(0, |all, (group, _)| all | group.lanes);
        let kind = parties[0].1.kind;
        if kind == Exchange::Sync {
            let (present, whole) = (mask & self.warp.present, self.warp.present & !mask == 0);
            self.orderer().into_iter().for_each(|mut orderer| orderer.sync_warp(present, whole));
        }
        if matches!(kind, Exchange::Sync | Exchange::Converge) {
            return;
        }
        let values = self.gathered(parties, 0);
        let holding = || lanes & lanes_where(|lane| values[lane] != 0);
        let equal_to = |lane: usize| lanes & lanes_where(|other| values[other] == values[lane]);
        let first = lanes.trailing_zeros() as usize;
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
        if absent != 0 || self.warp.taints.any() {
            self.exchange_taints(parties, sources.as_ref(), absent);
        }
        for (group, collective) in parties {
            if let Some(result) = collective.result {
                result.set_lanes(&mut self.registers, &results, group.lanes);
            }
            if let Some(predicate) = collective.predicate {
                self.registers.set_predicate(predicate.slot, predicates, group.lanes);
            }
        }
    }

    /// A shuffle moves taints, a ballot keeps each in its lane's bit, and the rest mix them.
    #[cold]
    fn exchange_taints(
        &mut self,
        parties: &[Party],
        shuffled_from: Option<&Lanes<u32>>,
        absent: LaneMask,
    ) {
        let mut given: Lanes<Option<Taint>> = [None; WARP];
        let mut steering = given;
        for (group, collective) in parties {
            for (number, source) in collective.sources.iter().enumerate() {
                let side = if number == 0 { &mut given } else { &mut steering };
                self.warp
                    .taints
                    .each(source.slot, group.lanes)
                    .for_each(|(lane, taint)| side[lane] = Some(taint));
            }
        }
        let is_ballot = parties[0].1.kind == Exchange::Ballot;
        let spread = |(lane, taint): (usize, &Option<Taint>)| {
            taint.map(|t| t.computed(if is_ballot { 1 << lane } else { u64::MAX }))
        };
        let mixed = given.iter().enumerate().filter_map(spread).reduce(Taint::merge);
        for (group, collective) in parties {
            let origin = Origin { place: group.place, cause: Cause::AbsentLane, is_computed: true };
            for lane in lanes_in(group.lanes) {
                let taint = match (shuffled_from, steering[lane]) {
                    (None, _) => mixed,
                    (_, Some(taint)) => Some(taint.computed(u64::MAX)),
                    _ if absent >> lane & 1 == 1 => {
                        self.grid.launch.checks.sync.then_some(Taint { bits: u64::MAX, origin })
                    }
                    (Some(from), None) => given[from[lane] as usize % WARP],
                };
                collective
                    .result
                    .into_iter()
                    .for_each(|result| self.warp.taints.set(result.slot, lane, taint));
                collective
                    .predicate
                    .into_iter()
                    .for_each(|predicate| self.warp.taints.clear(predicate.slot, 1 << lane));
            }
        }
    }
}
