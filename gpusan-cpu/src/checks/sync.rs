//! The check of barriers and of warp-level calls.
//!
//! A fault is either of these:
//! - Threads meet an aligned barrier, such as `__syncthreads`, from different places in the source.
//! - Lanes make a warp-level call whose mask leaves out the caller, differs between them, or names
//!   a live lane that waits somewhere else.
//!
//! Places are compared by line, column and calls, and not by instruction, because the compiler copies
//! barriers when it unrolls a loop or splits a branch. So the check misses threads that meet one
//! barrier in different rounds of a loop, or two barriers of one macro.
//!
//! The interpreter speaks up only when threads are at different instructions, or an exchange cannot
//! be carried out. That misses nothing, since threads at one instruction are at one place, and an
//! exchange is carried out only when each live lane of its mask has come with that mask. A shuffle from
//! an absent lane is a fault only if its result is used, so the uninit check follows that.

use gpusan_core::Kind;
use gpusan_core::fault::{BadWarpSync, Fault};

use super::{CheckContext, KernelCheck, SyncEvent};
use crate::launch::faults::{FaultyThreads, by_point};
use crate::program::Exchange;
use crate::registers::LaneMask;

#[derive(Default)]
pub struct SyncCheck;

impl KernelCheck for SyncCheck {
    fn on_sync(&mut self, cx: &mut CheckContext, event: &SyncEvent, lanes: LaneMask) {
        match *event {
            _ if !cx.grid.launch.checks.sync => {}
            SyncEvent::Scattered { threads, is_one_warp } => {
                // Threads that diverge by themselves are no symptom, whoever else is poisoned.
                let sound = threads.iter().filter(|threads| threads.cause.is_none());
                if !report_divergence(cx, by_point(sound.copied()), is_one_warp) {
                    report_divergence(cx, by_point(threads.iter().copied()), is_one_warp);
                }
            }
            SyncEvent::BrokenExchange((group, collective), why) => {
                let fault = |_| Fault::InvalidWarpSync(why.clone());
                cx.report(group.point, Kind::InvalidWarpSync, lanes, fault);
                // The other lanes of the mask also go on without the order that the call was to give.
                let awaited = match *why {
                    BadWarpSync::MasksDisagree { mask, .. }
                    | BadWarpSync::LanesNeverCome { mask, .. } => mask,
                    BadWarpSync::CallerNotInMask { mask } if collective.kind == Exchange::Sync => {
                        mask
                    }
                    _ => 0,
                };
                cx.poison(lanes | awaited, group.point);
            }
            _ => {}
        }
    }
}

/// Says whether the threads are at different places in the source, and if so reports them.
fn report_divergence(cx: &mut CheckContext, mut at: Vec<FaultyThreads>, split_warp: bool) -> bool {
    let grid = cx.grid;
    if at.iter().all(|it| grid.paths.is_same_in_source(grid.program, at[0].point, it.point)) {
        return false;
    }
    // The earliest barrier names the fault, whichever threads are at it.
    at.sort_by_key(|threads| threads.point);
    cx.worker.faults.add_among(grid, Kind::BarrierDivergence, &at, |others| {
        Fault::BarrierDivergence { split_warp, others }
    });
    true
}
