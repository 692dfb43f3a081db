//! The history of a block's shared memory since its last barrier.
//!
//! Between two barriers most variables are only read, or only updated atomically, and that cannot
//! race. So such accesses are merely logged, and enter the history if another kind follows.

use gpusan_core::fault::AccessMode;

use super::conflict;
use super::history::{AccessRecord, Accessor, Collision, History};
use super::order::{BlockOrder, Epoch, OrderView, WarpOrder};
use crate::launch::grid::Grid;
use crate::memory::runs::{LINE, LaneRun, LaneRuns, runs};
use crate::program::AccessClass;
use crate::registers::{LaneMask, Lanes, narrowed};

const LONGEST_LOG: usize = 16 * 1024;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Untouched,
    Logging(AccessClass),
    Recording,
}

struct Logged {
    offsets: Lanes<u32>,
    lanes: LaneMask,
    variable: usize,
    by: Accessor,
    stamp: Epoch,
}

#[derive(Default)]
pub struct SharedHistory {
    history: History,
    phases: Vec<Phase>,
    log: Vec<Logged>,
}

impl SharedHistory {
    pub fn new(grid: &Grid) -> Self {
        let lines = grid.objects.shared_bytes().div_ceil(LINE as usize);
        let history = History::new(lines, grid.program.traits.orders_finely);
        Self { history, phases: vec![Phase::Untouched; grid.objects.shared.len()], log: Vec::new() }
    }

    pub fn clear(&mut self) {
        self.history.clear();
        self.phases.fill(Phase::Untouched);
        self.log.clear();
    }

    /// Logs an access if it can. If not, the caller must visit the history with it.
    #[inline(always)]
    pub fn try_log(
        &mut self,
        variable: usize,
        by: Accessor,
        stamp: Epoch,
        offsets: &Lanes<u64>,
        lanes: LaneMask,
    ) -> bool {
        let is_harmless = match self.phases[variable] {
            Phase::Untouched => !conflict(by.class, by.class, true),
            Phase::Logging(class) => class == by.class && self.log.len() < LONGEST_LOG,
            Phase::Recording => return false,
        };
        if is_harmless {
            self.phases[variable] = Phase::Logging(by.class);
            self.log.push(Logged { offsets: narrowed(offsets), lanes, variable, by, stamp });
        } else {
            self.start_recording(variable);
        }
        is_harmless
    }

    /// Adds a run that lies within one line, and the accesses that it races with to `conflicts`.
    #[inline(always)]
    pub fn visit(
        &mut self,
        by: Accessor,
        run: LaneRun,
        view: &OrderView,
        conflicts: &mut Vec<Collision>,
    ) {
        let record = AccessRecord::new(by, view.now, run);
        self.history.visit((run.offset / LINE) as usize, record, view, conflicts);
    }

    /// Adds an access whose races have been reported already, or which has none.
    pub fn record(&mut self, by: Accessor, runs: LaneRuns, view: &OrderView) {
        for run in runs.flat_map(LaneRun::lines) {
            self.visit(by, run, view, &mut Vec::new());
        }
    }

    fn start_recording(&mut self, variable: usize) {
        if std::mem::replace(&mut self.phases[variable], Phase::Recording) == Phase::Untouched {
            return;
        }
        // The order of that time is gone. Assuming none only keeps more records than are needed.
        let (block, warp) = (BlockOrder::default(), WarpOrder::default());
        let mut log = std::mem::take(&mut self.log);
        for Logged { offsets, lanes, by, stamp, .. } in
            log.extract_if(.., |it| it.variable == variable)
        {
            let offsets = offsets.map(u64::from);
            let runs = match by.class.mode {
                AccessMode::Atomic => LaneRuns::singly(&offsets, lanes, by.size),
                _ => runs(&offsets, lanes, by.size),
            };
            self.record(by, runs, &OrderView { block: &block, warp: &warp, now: stamp });
        }
        self.log = log;
    }
}
