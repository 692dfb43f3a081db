//! Records what a launch does while its neighbours in a stream may still, or already, be running.
//!
//! The runtime finds the races of a dependent launch from that.

use super::usage::add_to;
use super::{CheckContext, KernelCheck, SyncEvent};
use crate::launch::grid::Grid;
use crate::memory::access::ObjectAccess;
use crate::registers::LaneMask;

#[derive(Clone, Copy, Default)]
struct WarpProgress {
    /// The lanes that know the previous grid to have ended.
    waited: LaneMask,
    triggered: LaneMask,
}

/// It has no warps if the kernel neither waits nor triggers.
#[derive(Default)]
pub struct OverlapRecorder {
    warps: Vec<WarpProgress>,
    has_waiter: bool,
}

impl OverlapRecorder {
    #[inline(never)]
    fn record(&self, cx: &mut CheckContext, part: &ObjectAccess) {
        let WarpProgress { waited, triggered } = self.warps[cx.warp];
        let acting = cx.worker.acting_lane;
        let noted = &mut cx.worker.overlap;
        for (footprints, lanes) in [(&mut noted.early, !waited), (&mut noted.late, triggered)] {
            // The pieces of a bulk copy are all one thread's.
            let lanes = acting.map_or(lanes, |lane| (lanes >> lane & 1) * LaneMask::MAX);
            if part.lanes & lanes != 0 {
                add_to(
                    footprints,
                    &ObjectAccess { lanes: part.lanes & lanes, known_runs: None, ..*part },
                );
            }
        }
    }
}

impl KernelCheck for OverlapRecorder {
    fn start_block(&mut self, grid: &Grid, _: u64) {
        if grid.program.traits.has_grid_dependency && grid.launch.checks.race {
            let warps = grid.launch.block.volume().div_ceil(32) as usize;
            *self = Self { warps: vec![WarpProgress::default(); warps], has_waiter: false };
        }
    }

    #[inline(always)]
    fn after_read(&mut self, cx: &mut CheckContext, part: &ObjectAccess) {
        if !self.warps.is_empty() {
            self.record(cx, part);
        }
    }

    #[inline(always)]
    fn before_write(&mut self, cx: &mut CheckContext, part: &ObjectAccess) {
        self.after_read(cx, part);
    }

    /// One thread may wait for all. Any later synchronisation is taken to pass its news on.
    fn on_sync(&mut self, cx: &mut CheckContext, event: &SyncEvent, lanes: LaneMask) {
        match event {
            _ if self.warps.is_empty() => {}
            SyncEvent::WaitForPreviousGrid => {
                self.warps[cx.warp].waited |= lanes;
                self.has_waiter = true;
            }
            SyncEvent::TriggerNextGrid => {
                self.warps[cx.warp].triggered |= lanes;
                cx.worker.overlap.triggers_early |= !self.has_waiter;
            }
            SyncEvent::Fence(_) | SyncEvent::CommitCopies | SyncEvent::WaitForCopies(_) => {}
            SyncEvent::Complete { .. } if self.has_waiter => {
                self.warps.iter_mut().for_each(|warp| warp.waited = LaneMask::MAX);
            }
            SyncEvent::Warp { .. } if self.warps[cx.warp].waited & lanes == 0 => {}
            SyncEvent::Scattered { .. } => {}
            _ if self.has_waiter => self.warps[cx.warp].waited |= lanes,
            _ => {}
        }
    }
}
