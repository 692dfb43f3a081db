//! Barriers among a block's warps, and the check that threads meet them from one place.

use gpusan_core::Kind;
use gpusan_core::fault::{Fault, Use};

use super::block::Block;
use super::faults::FaultKey;
use super::grid::{Grid, Thread};
use super::machine::Worker;
use super::paths::Place;
use super::warp::{Group, merge_into};
use crate::program::{Action, Barrier, Tally};
use crate::race::order::{Horizon, Orderer};
use crate::registers::{WARP, lanes_in};

const NAMED_BARRIERS: usize = 16;

/// A set of a block's warps.
type WarpMask = u32;

#[derive(Default)]
struct Gathering {
    /// How many warps have arrived, and which of them wait.
    arrivals: u32,
    waiting: WarpMask,
    /// `None` for the whole block.
    expected: Option<u32>,
    /// Where the first warp arrived, and whether another did so elsewhere.
    place: Option<Place>,
    is_scattered: bool,
    reduces: bool,
    /// What the arrived threads know, for a barrier with a thread count.
    past: Horizon,
}

#[derive(Default)]
pub struct Barriers {
    named: [Gathering; NAMED_BARRIERS],
    /// One bit for each that a warp has arrived at.
    open: u32,
}

impl Barriers {
    pub fn clear(&mut self) {
        if self.open != 0 {
            *self = Self::default();
        }
    }
}

fn barrier_at<'a>(grid: &Grid<'a>, place: Place) -> &'a Barrier {
    match &grid.program.ops[place.pc as usize].action {
        Action::Barrier(barrier) => barrier,
        _ => unreachable!("only a barrier puts lanes at one"),
    }
}

/// Groups from any warps, merged by place: each with its lowest thread and the number of threads.
pub fn by_place(groups: impl Iterator<Item = (Thread, Group)>) -> Vec<(Place, Thread, u64)> {
    let mut places: Vec<(Place, Thread, u64)> = Vec::new();
    for (lowest, group) in groups {
        let count = u64::from(group.lanes.count_ones());
        match places.iter_mut().find(|(place, ..)| *place == group.place) {
            Some((_, known, total)) => (*known, *total) = (lowest.min(*known), *total + count),
            None => places.push((group.place, lowest, count)),
        }
    }
    places.sort_by_key(|&(_, lowest, _)| lowest);
    places
}

impl Block {
    /// Takes note of a warp that can run no further: it has exited, or all its lanes are at barriers.
    pub fn arrive(&mut self, grid: &Grid, worker: &mut Worker, number: usize) {
        let Some(&first) = self.warps[number].groups.at_barrier.first() else {
            // The others may have waited only for this warp.
            return lanes_in(self.barriers.open).for_each(|id| self.complete(grid, worker, id));
        };
        let (barrier, lane) =
            (barrier_at(grid, first.place), first.lanes.trailing_zeros() as usize);
        let registers = self.registers(grid, number);
        let id = barrier.id.get(&registers, lane) as usize % NAMED_BARRIERS;
        let expected = barrier
            .threads
            .map(|threads| (threads.get(&registers, lane) as u32).div_ceil(WARP as u32));
        let expected = expected.filter(|&warps| warps != 0);
        let is_split = self.warps[number].groups.at_barrier.len() > 1;
        // A barrier of the whole block is checked once, when all are there.
        if is_split && expected.is_some() {
            self.check_convergence(grid, worker, 1 << number);
        }
        self.barriers.open |= 1 << id;

        let (warp, gathering) = (&mut self.warps[number], &mut self.barriers.named[id]);
        gathering.arrivals += 1;
        gathering.expected = expected;
        gathering.is_scattered |=
            *gathering.place.get_or_insert(first.place) != first.place || is_split;
        gathering.reduces |= barrier.reduction.is_some();
        if expected.is_some() && grid.launch.checks.race {
            let mut orderer = Orderer {
                grid: &grid.order,
                block: &mut self.common.order,
                warp: &mut warp.order,
                warp_number: warp.number,
            };
            gathering.past.join(&orderer.past_of(warp.live | !warp.present));
        }
        if barrier.waits {
            gathering.waiting |= 1 << number;
        } else {
            self.resume(number);
        }
        self.complete(grid, worker, id);
    }

    fn complete(&mut self, grid: &Grid, worker: &mut Worker, id: usize) {
        let gathering = &self.barriers.named[id];

        let live = self.warps.iter().filter(|warp| warp.live != 0).count() as u32;
        let all_wait = gathering.waiting.count_ones() == live;
        let exited = self.warps.len() as u32 - live;
        let is_complete = match gathering.expected {
            Some(expected) => {
                gathering.arrivals >= expected
                    || (all_wait && gathering.arrivals + exited >= expected)
            }
            None => all_wait,
        };
        if !is_complete {
            return;
        }
        let gathering = std::mem::take(&mut self.barriers.named[id]);
        self.barriers.open &= !(1 << id);
        if gathering.expected.is_none() && gathering.is_scattered {
            self.check_convergence(grid, worker, gathering.waiting);
        }
        if gathering.expected.is_none()
            || gathering.waiting.count_ones() as usize == self.warps.len()
        {
            self.common.order.pass_barrier(self.warps.iter_mut().map(|warp| &mut warp.order));
            self.common.history.clear();
        } else {
            lanes_in(gathering.waiting).for_each(|number| {
                let warp = &mut self.warps[number];
                warp.order.learn(warp.live, &gathering.past);
            });
        }
        if gathering.reduces {
            self.reduce(grid, worker, gathering.waiting);
        }
        lanes_in(gathering.waiting).for_each(|number| self.resume(number));
    }

    fn resume(&mut self, number: usize) {
        let groups = &mut self.warps[number].groups;
        groups
            .at_barrier
            .drain(..)
            .for_each(|group| merge_into(&mut groups.ready, group.advanced()));
    }

    fn waiting(&self, warps: WarpMask) -> impl Iterator<Item = (usize, Group)> {
        lanes_in(warps).flat_map(|number| {
            self.warps[number].groups.at_barrier.iter().map(move |&group| (number, group))
        })
    }

    fn check_convergence(&mut self, grid: &Grid, worker: &mut Worker, warps: WarpMask) {
        let aligned = || {
            let is_sound =
                |(number, group): &(usize, Group)| group.lanes & !self.warps[*number].derailed != 0;
            self.waiting(warps)
                .filter(|(_, group)| barrier_at(grid, group.place).aligned)
                .filter(is_sound)
        };
        let Some((_, first)) = aligned().next() else { return };
        let is_with_first = |(_, group): (usize, Group)| {
            grid.paths.is_same_in_source(grid.program, first.place, group.place)
        };
        if !grid.launch.checks.sync || aligned().all(is_with_first) {
            return;
        }
        let mut places = by_place(
            aligned().map(|(number, group)| (self.common.thread(number as u8, group.lanes), group)),
        );
        let split_warp = warps.is_power_of_two();
        self.common.has_diverged = true;
        // The earliest barrier names the fault, whichever threads are at it.
        places.sort_by_key(|&(place, ..)| place);
        let (place, lowest, count) = places.remove(0);
        worker.faults.add(FaultKey::at(place, Kind::BarrierDivergence), lowest, count, || {
            let others =
                places.iter().map(|&(place, lowest, count)| grid.threads_at(place, lowest, count));
            Fault::BarrierDivergence { split_warp, others: others.collect() }
        });
    }

    /// Gives the threads at a `bar.red` its result.
    fn reduce(&mut self, grid: &Grid, worker: &mut Worker, warps: WarpMask) {
        let reducing = self.waiting(warps).filter_map(|(n, group)| {
            Some((n, group, barrier_at(grid, group.place).reduction.as_ref()?))
        });
        let reducing: Vec<_> = reducing.collect();
        let (mut threads, mut holding) = (0, 0);
        for &(number, group, reduction) in &reducing {
            threads += group.lanes.count_ones();
            holding += (self.registers(grid, number).predicate(reduction.predicate.slot)
                & group.lanes)
                .count_ones();
            for (lane, taint) in
                self.warps[number].taints.each(reduction.predicate.slot, group.lanes)
            {
                worker.report_use(
                    grid,
                    taint.origin,
                    Use::Branch,
                    group.place,
                    (self.common.thread(number as u8, 1 << lane), 1),
                );
            }
        }
        for (number, group, reduction) in reducing {
            let result = match reduction.kind {
                Tally::Count => holding,
                Tally::All => u32::from(holding == threads),
                Tally::Any => u32::from(holding != 0),
            };
            reduction.result.fill(
                &mut self.registers(grid, number),
                group.lanes,
                u64::from(result),
            );
            self.warps[number].taints.clear(reduction.result.slot, group.lanes);
        }
    }
}
