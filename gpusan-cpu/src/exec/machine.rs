//! One warp's turn on one worker: all that an operation can reach, and how it reports.

use std::collections::BTreeMap;
use std::ops::Range;

use gpusan_core::Kind;
use gpusan_core::fault::{BadWarpSync, Fault, Gap, Use};
use gpusan_core::launch::End;

use super::block::Common;
use super::coverage::Hits;
use super::faults::{FaultKey, Faults};
use super::grid::{Grid, Thread};
use super::pace::Activity;
use super::paths::{Path, Place};
use super::warp::{Group, Warp};
use crate::address::Tag;
use crate::memory::footprint::Footprints;
use crate::memory::objects::{Global, KnownObjects};
use crate::memory::staging::Staging;
use crate::program::{Pc, Value};
use crate::race::history::Conflict;
use crate::race::order::Orderer;
use crate::registers::{LaneMask, Registers, Slot, lanes_in};
use crate::taint::{Cause, Origin, Taint, Uniform};

/// What one host thread keeps for itself during a launch.
#[derive(Default)]
pub struct Worker {
    pub faults: Faults,
    pub footprints: Footprints,
    pub known: KnownObjects,
    pub staging: Staging,
    pub conflicts: Vec<Conflict>,
    pub activity: Activity,
    pub hits: Hits,
    /// Whether a finished block used a strong read.
    pub has_observed: bool,
    /// The bytes of each object that are unwritten because a load was, which may yet prove to race.
    pub moved_holes: BTreeMap<(Place, usize), Vec<Range<u64>>>,
    /// Where a warp last stored, to say what a long launch is doing.
    pub last_place: Place,
}

impl Worker {
    /// Adds another worker's results.
    pub fn absorb(mut self, other: Worker) -> Worker {
        self.faults.absorb(other.faults);
        self.footprints.absorb(other.footprints);
        self.hits.absorb(other.hits);
        self.has_observed |= other.has_observed;
        for (key, holes) in other.moved_holes {
            self.moved_holes.entry(key).or_default().extend(holes);
        }
        self
    }

    pub fn flush(&mut self, grid: &Grid, holds_back: bool) {
        let holes = &self.moved_holes;
        self.faults
            .note_early_reads(|load| holes.range((load, 0)..=(load, usize::MAX)).next().is_some());
        self.faults.flush(grid, holds_back);
    }

    /// A load that raced with the store it needed is reported as a race, and its holes not again.
    pub fn forgive_holes_from_races(&self, grid: &Grid) {
        for ((load, object), holes) in &self.moved_holes {
            let storage = grid.objects.get(*object).global.as_ref().and_then(Global::storage);
            let state = storage.and_then(|storage| storage.definedness.as_ref());
            if let Some(state) = state.filter(|_| grid.aftermath.has_raced(*load)) {
                holes.iter().for_each(|hole| state.mark_written(hole.clone()));
            }
        }
    }

    /// Reports that an undefined value came to matter, at the place where it arose.
    pub fn report_use(
        &mut self,
        grid: &Grid,
        origin: Origin,
        used: Use,
        at: Place,
        (thread, count): (Thread, u32),
    ) {
        if origin.cause == Cause::Reported && matches!(used, Use::Branch | Use::Address) {
            grid.aftermath.note_derailment();
        }
        let (kind, object, offset) = match origin.cause {
            cause if cause.excuses(used) => return,
            Cause::Unwritten { object, offset } => (Kind::UninitializedRead, object, offset),
            Cause::AbsentLane => (Kind::InvalidWarpSync, Tag::UNKNOWN, 0),
            _ => (Kind::UninitializedRead, Tag::UNKNOWN, 0),
        };
        self.faults.add(FaultKey::at(origin.place, kind), thread, u64::from(count), || {
            let used_at = grid.site(at);
            match origin.cause {
                Cause::AbsentLane => {
                    Fault::InvalidWarpSync(BadWarpSync::ReadAbsentLane { used, used_at })
                }
                _ => {
                    Fault::UninitializedUse { object: grid.describe(object), offset, used, used_at }
                }
            }
        });
    }
}

/// How a warp's turn ended.
pub enum Turn {
    /// Each lane has exited or is at a barrier.
    Waiting,
    Yielded {
        is_polling: bool,
    },
    Ended(End),
}

/// What the running group does after an operation.
pub enum Next {
    Continue,
    /// The operation has taken charge of the lanes that ran it.
    Taken,
    /// The same, and the warp's turn is over.
    Stop(Turn),
}

pub struct Machine<'m, 'l> {
    pub grid: &'m Grid<'l>,
    pub worker: &'m mut Worker,
    pub block: &'m mut Common,
    pub warp: &'m mut Warp,
    pub registers: Registers<'m>,
    /// Where the running group is.
    pub path: &'m Path,
    pub pc: Pc,
}

impl<'m, 'l> Machine<'m, 'l> {
    #[inline(always)]
    pub fn new(
        grid: &'m Grid<'l>,
        worker: &'m mut Worker,
        block: &'m mut Common,
        warp: &'m mut Warp,
        registers: Registers<'m>,
    ) -> Self {
        Self { grid, worker, block, warp, registers, path: grid.paths.get(0), pc: 0 }
    }

    #[inline(always)]
    pub fn place_of(&self, pc: Pc) -> Place {
        Place { path: self.path.id, pc }
    }

    #[inline(always)]
    pub fn here(&self) -> Place {
        self.place_of(self.pc)
    }

    #[inline(always)]
    pub fn group_at(&self, pc: Pc, lanes: LaneMask) -> Group {
        Group { place: self.place_of(pc), depth: self.path.depth, lanes }
    }

    /// The lowest of the lanes, as a thread of the launch.
    pub fn thread(&self, lanes: LaneMask) -> Thread {
        self.block.thread(self.warp.number, lanes)
    }

    /// `None` where no race check needs the order.
    pub fn orderer(&mut self) -> Option<Orderer<'_>> {
        self.grid.launch.checks.race.then_some(Orderer {
            grid: &self.grid.order,
            block: &mut self.block.order,
            warp_number: self.warp.number,
            warp: &mut self.warp.order,
        })
    }

    pub fn report(
        &mut self,
        place: Place,
        kind: Kind,
        lanes: LaneMask,
        fault: impl FnOnce() -> Fault,
    ) {
        let lowest = self.thread(lanes);
        self.worker.faults.add(
            FaultKey::at(place, kind),
            lowest,
            u64::from(lanes.count_ones()),
            fault,
        );
    }

    pub fn report_use(&mut self, taint: Taint, used: Use, lane: usize) {
        self.report_uniform_use(Uniform { lanes: 1 << lane, origin: taint.origin, step: 0 }, used);
    }

    pub fn report_uniform_use(&mut self, uniform: Uniform, used: Use) {
        let Some(lowest) = lanes_in(uniform.lanes).next().and_then(|lane| uniform.of_lane(lane))
        else {
            return;
        };
        let (here, threads) =
            (self.here(), (self.thread(uniform.lanes), uniform.lanes.count_ones()));
        self.worker.report_use(self.grid, lowest.origin, used, here, threads);
        let cause = lowest.origin.cause;
        if used == Use::Branch && (cause == Cause::Reported || !cause.excuses(used)) {
            self.warp.derailed |= uniform.lanes;
            self.warp.pace.faults += u64::from(cause == Cause::Reported);
        }
    }

    /// Reports the lanes in which a register that is about to matter is undefined, and gives them.
    #[inline(always)]
    pub fn require_defined(&mut self, slot: Slot, lanes: LaneMask, used: Use) -> LaneMask {
        let undefined =
            if self.warp.taints.any() { self.warp.taints.lanes(slot) & lanes } else { 0 };
        if undefined != 0 {
            self.report_undefined(slot, undefined, used);
        }
        undefined
    }

    #[cold]
    fn report_undefined(&mut self, slot: Slot, lanes: LaneMask, used: Use) {
        let uniform = self.warp.taints.uniform(slot).within(lanes);
        self.report_uniform_use(uniform, used);
        for lane in lanes_in(lanes & !uniform.lanes) {
            if let Some(taint) = self.warp.taints.get(slot, lane) {
                self.report_use(taint, used, lane);
            }
        }
    }

    /// Gives lanes a defined value.
    pub fn fill(&mut self, result: Value, lanes: LaneMask, bits: u64) {
        result.fill(&mut self.registers, lanes, bits);
        self.warp.taints.clear(result.slot, lanes);
    }

    /// Ends the launch at something that the engine cannot do.
    pub fn refuse(&mut self, gap: Gap, lanes: LaneMask) -> Next {
        self.report(self.here(), Kind::Unchecked, lanes, || Fault::Unchecked(gap));
        Next::Stop(Turn::Ended(End::Unsupported))
    }

    /// Ends the launch at an assertion or trap, unless only an earlier fault led the lanes here.
    pub fn fail(&mut self, message: Option<String>, lanes: LaneMask, end: End) -> Next {
        let sound = lanes & !self.warp.derailed;
        if sound == 0 {
            return self.exit(lanes);
        }
        self.report(self.here(), Kind::DeviceAssert, sound, || Fault::DeviceAssert { message });
        Next::Stop(Turn::Ended(end))
    }

    #[inline(always)]
    pub fn exit(&mut self, lanes: LaneMask) -> Next {
        self.warp.live &= !lanes;
        if !self.warp.groups.at_exchange.is_empty() {
            self.complete_exchanges();
        }
        Next::Taken
    }
}
