//! Records what a launch does while its neighbours in a stream may still, or already, be running.
//!
//! The runtime finds the races of a dependent launch from that.

use gpusan_core::fault::AccessMode;
use rustc_hash::FxHashSet;

use super::usage::add_to;
use super::{CheckContext, HopperEvent, KernelCheck, SyncEvent};
use crate::launch::grid::Grid;
use crate::memory::access::{AccessBacking, ObjectAccess};
use crate::program::Strength;
use crate::registers::{LaneMask, lanes_in};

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
    /// The named barriers, and the flags and `mbarrier`s in shared memory, to which a thread has come
    /// after its wait.
    told_barriers: u32,
    told_words: FxHashSet<u64>,
}

impl OverlapRecorder {
    fn learn(&mut self, warp: usize, lanes: LaneMask) {
        self.warps[warp].waited |= lanes;
        self.has_waiter = true;
    }

    fn follow_signal(&mut self, warp: usize, part: &ObjectAccess) {
        for lane in lanes_in(part.lanes) {
            let (knows, word) = (self.warps[warp].waited >> lane & 1 == 1, part.offsets[lane]);
            if knows && part.access.class.mode != AccessMode::Read {
                self.told_words.insert(word);
            } else if !knows && part.access.observes && self.told_words.contains(&word) {
                self.learn(warp, 1 << lane);
            }
        }
    }

    #[inline(never)]
    fn record(&mut self, cx: &mut CheckContext, part: &ObjectAccess) {
        if matches!(part.backing, AccessBacking::Shared { .. })
            && part.access.class.strength != Strength::Plain
            && cx.worker.acting_lane.is_none()
        {
            self.follow_signal(cx.warp, part);
        }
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
            *self = Self { warps: vec![WarpProgress::default(); warps], ..Self::default() };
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

    fn trade_shared(&mut self, peer: &mut Self) {
        std::mem::swap(&mut self.told_words, &mut peer.told_words);
    }

    /// One thread may wait for all, and pass its news on by a barrier that it comes to afterwards.
    fn on_sync(&mut self, cx: &mut CheckContext, event: &SyncEvent, lanes: LaneMask) {
        let Some(own) = self.warps.get(cx.warp) else { return };
        let (knows, noted) = (own.waited & lanes != 0, &mut cx.worker.overlap);
        let cluster = || cx.grid.clusters.leader(cx.block);
        let mut learns = false;
        match *event {
            SyncEvent::WaitForPreviousGrid => learns = true,
            SyncEvent::TriggerNextGrid => {
                self.warps[cx.warp].triggered |= lanes;
                noted.triggers_early |= !self.has_waiter;
            }
            SyncEvent::Warp { .. } => learns = knows,
            SyncEvent::Arrive(barrier) => self.told_barriers |= u32::from(knows) << barrier,
            SyncEvent::PassPartial(barrier) => learns = self.told_barriers >> barrier & 1 == 1,
            SyncEvent::Complete { is_whole: true, .. } if self.has_waiter => {
                self.warps.iter_mut().for_each(|warp| warp.waited = LaneMask::MAX);
            }
            SyncEvent::Hopper(HopperEvent::ArriveAtCluster { .. }) if knows => {
                noted.told_clusters.insert(cluster());
            }
            SyncEvent::Hopper(HopperEvent::PassCluster) => {
                learns = noted.told_clusters.contains(&cluster())
            }
            SyncEvent::Hopper(HopperEvent::AwaitProducts { .. }) => {
                learns = self.warps[cx.warp & !3..].iter().take(4).any(|warp| warp.waited != 0)
            }
            _ => {}
        }
        if learns {
            self.learn(cx.warp, lanes);
        }
    }
}
