//! What a check can see of the running warp, and how it reports.

use std::ops::Range;

use gpusan_core::Kind;
use gpusan_core::clue::Clue;
use gpusan_core::fault::Fault;

use crate::address::{Pointee, Tag};
use crate::launch::faults::{FaultyThreads, Spread};
use crate::launch::grid::{Grid, Thread};
use crate::launch::paths::{CallPath, ProgramPoint};
use crate::launch::poison::Poison;
use crate::launch::worker::Worker;
use crate::memory::access::AccessBacking;
use crate::memory::runs::LaneRun;
use crate::memory::scratch::Scratch;
use crate::program::Pc;
use crate::registers::{LaneMask, Registers, first_lane, lanes_in};

pub struct CheckContext<'m> {
    pub grid: &'m Grid<'m>,
    pub worker: &'m mut Worker,
    /// The block's linear index, and the warp's number within it.
    pub block: u64,
    pub warp: usize,
    pub registers: Registers<'m>,
    pub scratch: Scratch<'m>,
    pub poison: &'m mut Poison,
    /// Where the running lanes are.
    pub path: &'m CallPath,
    pub pc: Pc,
}

/// What a check knows of a fault besides the fault itself. It is asked only once there is one.
pub trait Evidence {
    /// The bytes of the object that a lane went wrong in.
    fn bytes(&self, _lane: usize) -> Option<Range<i64>> {
        None
    }

    /// Why the lane that is shown went wrong.
    fn cause(&self, _cx: &CheckContext, _lane: usize) -> Option<Clue> {
        None
    }
}

impl Evidence for () {}

impl CheckContext<'_> {
    #[inline(always)]
    pub fn point_of(&self, pc: Pc) -> ProgramPoint {
        ProgramPoint { path: self.path.id, pc }
    }

    #[inline(always)]
    pub fn here(&self) -> ProgramPoint {
        self.point_of(self.pc)
    }

    /// Moves a run of a store from the staging buffer to memory.
    #[inline(always)]
    pub fn store(&mut self, backing: AccessBacking, run: LaneRun) {
        self.scratch.bytes(backing).write(run.offset, &self.worker.staging.data[run.staged()]);
    }

    /// The lowest of the lanes, as a thread of the launch.
    pub fn thread(&self, lanes: LaneMask) -> Thread {
        Thread::new(self.block, self.warp, self.worker.acting_lane.unwrap_or(first_lane(lanes)))
    }

    /// Reports a fault of some lanes, tagged with what poisoned them. `fault` describes it as the
    /// given lane met it.
    pub fn report(
        &mut self,
        point: ProgramPoint,
        kind: Kind,
        lanes: LaneMask,
        fault: impl Fn(usize) -> Fault,
    ) {
        self.report_in(Tag::UNKNOWN, point, kind, lanes, &(), fault);
    }

    /// The same for a fault in an object. A baseline that knows it in one must still see it in another.
    pub fn report_in(
        &mut self,
        object: Tag,
        point: ProgramPoint,
        kind: Kind,
        mut lanes: LaneMask,
        evidence: &dyn Evidence,
        fault: impl Fn(usize) -> Fault,
    ) {
        // Each thread's block from `alloca` may have another size, and they are all one object.
        let object = if let Pointee::Alloca(_) = object.target() { Tag::OWN_FRAME } else { object };
        while lanes != 0 {
            let (cause, alike) = self.poison.of_first(lanes);
            let lowest = self.thread(alike);
            let count =
                if self.worker.acting_lane.is_some() { 0 } else { alike.count_ones().into() };
            let threads = FaultyThreads { point, lowest, count, cause };
            let (first, faults) = (first_lane(alike), &mut self.worker.faults);
            let (key, is_shown) =
                faults.add(self.grid, (kind, object), threads, None, || fault(first));
            let clue = is_shown.then(|| evidence.cause(self, first)).flatten();
            let bytes = lanes_in(alike).map_while(|lane| evidence.bytes(lane));
            let bytes = bytes.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
            let mut warps = vec![0; self.grid.warps_per_block()];
            warps[self.warp] = self.worker.acting_lane.map_or(alike, |lane| 1 << lane);
            let spread = Spread { blocks: [self.block; 2], warps, bytes };
            self.worker.faults.explain(key, spread, Vec::from_iter(clue));
            lanes &= !alike;
        }
    }

    /// Notes that the fault at `cause` has decided what these lanes do next.
    pub fn poison(&mut self, lanes: LaneMask, cause: ProgramPoint) {
        self.poison.add(lanes, cause);
        self.worker.steered_by.insert(cause);
    }
}
