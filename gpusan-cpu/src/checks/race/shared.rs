//! The history of a block's shared memory since its last barrier.
//!
//! Most accesses plainly race with none, which [`owners`](super::owners) shows at little cost. So they
//! are merely logged, and enter the history only if a later one to their variable is suspect.

use gpusan_core::fault::AccessMode;

use super::history::{AccessRecord, Accessor, Collision, History};
use super::order::{BlockOrder, Epoch, OrderView, WarpOrder};
use super::owners::{Eras, Owners, Touch};
use crate::launch::grid::Grid;
use crate::memory::runs::{LINE, LaneRun, LaneRuns, runs};
use crate::registers::{LaneMask, Lanes, first_lane, in_lanes};

const LONGEST_LOG: usize = 16 * 1024;

struct SharedVariable {
    start: u32,
    owners: Owners,
    /// Whether its accesses since the last barrier are in the history.
    is_recording: bool,
}

/// What the history needs of an access besides its [`Touch`].
struct Logged {
    variable: usize,
    by: Accessor,
    stamp: Epoch,
}

#[derive(Default)]
pub struct SharedHistory {
    history: History,
    variables: Vec<SharedVariable>,
    eras: Eras,
    touches: Vec<Touch>,
    log: Vec<Logged>,
}

impl SharedHistory {
    pub fn new(grid: &Grid) -> Self {
        let lines = grid.objects.shared_bytes().div_ceil(LINE as usize);
        let history = History::new(lines, grid.program.traits.orders_finely);
        let variables = grid.objects.shared.iter().map(|bytes| SharedVariable {
            start: bytes.start as u32,
            owners: Owners::new((bytes.end - bytes.start) as u32),
            is_recording: false,
        });
        Self { history, variables: variables.collect(), ..Self::default() }
    }

    pub fn clear(&mut self) {
        self.history.clear();
        self.touches.clear();
        self.log.clear();
        let starts_over = self.eras.are_half_spent();
        if starts_over {
            self.eras = Eras::default();
        }
        self.eras.pass_barrier();
        for variable in &mut self.variables {
            variable.is_recording = false;
            variable.owners.pass_barrier(starts_over);
        }
    }

    /// All of a warp's lanes have met at a `__syncwarp`.
    pub fn sync_warp(&mut self, warp: usize) {
        self.eras.sync_warp(warp);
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
        let SharedVariable { start, ref mut owners, is_recording } = self.variables[variable];
        if is_recording {
            return false;
        }
        let within = |lane: usize| (offsets[lane] as u32).wrapping_sub(start);
        let offsets = in_lanes(lanes, within, within(first_lane(lanes)));
        self.touches.push(Touch { offsets, lanes, warp: self.eras.owner(stamp.warp) });
        let is_harmless = self.log.len() < LONGEST_LOG
            && owners.admit(&self.touches, by.class, by.size, &self.eras);
        if is_harmless {
            self.log.push(Logged { variable, by, stamp });
        } else {
            self.touches.pop();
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

    #[inline(never)]
    fn start_recording(&mut self, variable: usize) {
        self.variables[variable].is_recording = true;
        // The order of that time is gone. Assuming none only keeps more records than are needed.
        let (block, warp) = (BlockOrder::default(), WarpOrder::default());
        for number in 0..self.log.len() {
            let Logged { variable: own, by, stamp } = self.log[number];
            if own != variable {
                continue;
            }
            let Touch { offsets, lanes, .. } = self.touches[number];
            let offsets = offsets.map(|within| u64::from(self.variables[own].start + within));
            let runs = match by.class.mode {
                AccessMode::Atomic => LaneRuns::singly(&offsets, lanes, by.size),
                _ => runs(&offsets, lanes, by.size),
            };
            self.record(by, runs, &OrderView { block: &block, warp: &warp, now: stamp });
        }
    }
}
