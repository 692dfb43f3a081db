//! Barriers among a block's warps.

use gpusan_core::fault::Use;

use super::block::{ThreadBlock, WorkerEnv};
use super::warp::merge_into;
use crate::checks::SyncEvent;
use crate::launch::grid::Grid;
use crate::launch::paths::{LaneGroup, ProgramPoint};
use crate::program::{LoweredBarrier, OpKind, Tally};
use crate::registers::{WARP, first_lane, lanes_in};

const NAMED_BARRIERS: usize = 16;

/// A set of a block's warps.
type WarpMask = u32;

/// The warps that have come to one barrier.
#[derive(Default)]
struct Arrivals {
    /// How many warps have arrived, and which of them wait.
    count: u32,
    waiting: WarpMask,
    /// `None` for the whole block.
    expected: Option<u32>,
    /// Where the first warp arrived, and whether another did so elsewhere.
    point: Option<ProgramPoint>,
    is_scattered: bool,
    reduces: bool,
}

#[derive(Default)]
pub struct Barriers {
    /// Up to the highest that has been used.
    named: Vec<Arrivals>,
    /// One bit for each that a warp has arrived at.
    open: u32,
}

impl Barriers {
    pub fn clear(&mut self) {
        self.named.clear();
        self.open = 0;
    }
}

fn barrier_at<'a>(grid: &Grid<'a>, point: ProgramPoint) -> &'a LoweredBarrier {
    match &grid.program.ops[point.pc as usize].action {
        OpKind::Barrier(barrier) => barrier,
        _ => unreachable!("only a barrier puts lanes at one"),
    }
}

impl ThreadBlock {
    /// Takes note of a warp that can run no further: it has exited, or all its lanes are at barriers.
    pub fn arrive(&mut self, env: &mut WorkerEnv, number: usize) {
        let Some(&first) = self.warps[number].groups.at_barrier.first() else {
            // The others may have waited only for this warp.
            return lanes_in(self.barriers.open).for_each(|id| self.complete(env, id));
        };
        let (barrier, lane) = (barrier_at(env.grid, first.point), first_lane(first.lanes));
        let registers = self.registers(env.grid, number);
        let id = barrier.id.get(&registers, lane) as usize % NAMED_BARRIERS;
        let expected = barrier
            .threads
            .map(|threads| (threads.get(&registers, lane) as u32).div_ceil(WARP as u32));
        let expected = expected.filter(|&warps| warps != 0);
        let is_split = self.warps[number].groups.at_barrier.len() > 1;
        // A barrier of the whole block is looked at once, when all are there.
        if is_split && expected.is_some() {
            self.note_scattered(env, 1 << number);
        }
        self.barriers.open |= 1 << id;
        if self.barriers.named.len() <= id {
            self.barriers.named.resize_with(id + 1, Arrivals::default);
        }

        let arrivals = &mut self.barriers.named[id];
        arrivals.count += 1;
        arrivals.expected = expected;
        arrivals.is_scattered |=
            *arrivals.point.get_or_insert(first.point) != first.point || is_split;
        arrivals.reduces |= barrier.reduction.is_some();
        arrivals.waiting |= WarpMask::from(barrier.waits) << number;
        if expected.is_some() {
            let lanes = self.warps[number].live | !self.warps[number].present;
            self.machine(env, number).note_sync(SyncEvent::Arrive(id), lanes);
        }
        if !barrier.waits {
            self.resume(number);
        }
        self.complete(env, id);
    }

    fn complete(&mut self, env: &mut WorkerEnv, id: usize) {
        let arrivals = &self.barriers.named[id];
        // Warps mostly come in order, so the last one tells at once that some are still to come.
        let last = self.warps.len() - 1;
        if arrivals.expected.is_none()
            && self.warps[last].live != 0
            && arrivals.waiting >> last == 0
        {
            return;
        }
        let live = self.warps.iter().filter(|warp| warp.live != 0).count() as u32;
        let all_wait = arrivals.waiting.count_ones() == live;
        let exited = self.warps.len() as u32 - live;
        let is_complete = match arrivals.expected {
            Some(expected) => {
                arrivals.count >= expected || (all_wait && arrivals.count + exited >= expected)
            }
            None => all_wait,
        };
        if !is_complete {
            return;
        }
        let arrivals = std::mem::take(&mut self.barriers.named[id]);
        self.barriers.open &= !(1 << id);
        let gone = self.warps.iter().map(|warp| warp.present & !warp.live).filter(|&it| it != 0);
        env.worker.exited_before_barrier = (self.index, gone.map(u32::count_ones).sum());
        if arrivals.expected.is_none() && arrivals.is_scattered {
            self.note_scattered(env, arrivals.waiting);
        }
        let is_whole = arrivals.expected.is_none()
            || arrivals.waiting.count_ones() as usize == self.warps.len();
        for number in lanes_in(if is_whole { 0 } else { arrivals.waiting }) {
            let lanes = self.warps[number].live;
            self.machine(env, number).note_sync(SyncEvent::PassPartial(id), lanes);
        }
        self.machine(env, 0).note_sync(SyncEvent::Complete { barrier: id, is_whole }, 0);
        if arrivals.reduces {
            self.reduce(env, arrivals.waiting);
        }
        lanes_in(arrivals.waiting).for_each(|number| self.resume(number));
    }

    fn resume(&mut self, number: usize) {
        let groups = &mut self.warps[number].groups;
        groups
            .at_barrier
            .drain(..)
            .for_each(|group| merge_into(&mut groups.ready, group.advanced()));
    }

    fn waiting(&self, warps: WarpMask) -> impl Iterator<Item = (usize, LaneGroup)> {
        lanes_in(warps).flat_map(|number| {
            self.warps[number].groups.at_barrier.iter().map(move |&group| (number, group))
        })
    }

    /// Tells the checks that these warps' threads wait at several instructions.
    fn note_scattered(&mut self, env: &mut WorkerEnv, warps: WarpMask) {
        let aligned = self.waiting(warps).filter(|(_, it)| barrier_at(env.grid, it.point).aligned);
        let threads = &Vec::from_iter(aligned.map(|(number, group)| self.threads(number, group)));
        let event = SyncEvent::Scattered { threads, is_one_warp: warps.is_power_of_two() };
        self.machine(env, 0).note_sync(event, 0);
    }

    /// Gives the threads at a `bar.red` its result.
    fn reduce(&mut self, env: &mut WorkerEnv, warps: WarpMask) {
        let grid = env.grid;
        let reducing = Vec::from_iter(self.waiting(warps).filter_map(|(number, group)| {
            Some((number, group, barrier_at(grid, group.point).reduction.as_ref()?))
        }));
        let (mut threads, mut holding) = (0, 0);
        for &(number, LaneGroup { point, lanes, .. }, reduction) in &reducing {
            let mut machine = self.machine(env, number);
            (machine.cx.path, machine.cx.pc) = (grid.paths.get(point.path), point.pc);
            machine.note_use(reduction.predicate.slot, Use::Branch, lanes);
            threads += lanes.count_ones();
            holding +=
                (machine.cx.registers.predicate(reduction.predicate.slot) & lanes).count_ones();
        }
        for (number, group, reduction) in reducing {
            let result = match reduction.kind {
                Tally::Count => holding,
                Tally::All => u32::from(holding == threads),
                Tally::Any => u32::from(holding != 0),
            };
            self.machine(env, number).fill(reduction.result, group.lanes, u64::from(result));
        }
    }
}
