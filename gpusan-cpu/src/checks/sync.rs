//! The check of barriers and of warp-level calls.
//!
//! A fault is either of these:
//! - Threads meet an aligned barrier, such as `__syncthreads`, from different places in the source.
//! - The lanes of a warp meet it in two arms of a branch, even if both copies have one place in the source.
//! - Lanes make a warp-level call whose mask leaves out the caller, differs between them, or names
//!   a live lane that waits somewhere else.
//! - A thread arrives twice in one phase of its cluster's barrier.
//! - The warps of a warpgroup have run different numbers of `wgmma` when their block exits.
//!
//! Otherwise places are compared by line, column and calls, and not by instruction, because the compiler
//! copies barriers when it unrolls a loop or splits a branch between warps. So the check misses threads
//! that meet one barrier in different rounds of a loop, and whole warps at two barriers of one macro.
//!
//! The interpreter speaks up only when threads are at different instructions, or an exchange cannot
//! be carried out. That misses nothing, since threads at one instruction are at one place, and an
//! exchange is carried out only when each live lane of its mask has come with that mask. A shuffle from
//! an absent lane is a fault only if its result is used, so the uninit check follows that.

use std::collections::{BTreeMap, BTreeSet};

use gpusan_core::Kind;
use gpusan_core::fault::{BadWarpSync, Fault};
use gpusan_core::hopper::HopperFault;

use super::{AsyncWork, CheckContext, HopperEvent, KernelCheck, SyncEvent};
use crate::address::Tag;
use crate::launch::faults::{FaultyThreads, by_point};
use crate::launch::grid::{Grid, Thread};
use crate::launch::paths::ProgramPoint;
use crate::program::{Exchange, OpKind, Rare};
use crate::registers::{LaneMask, WARP};

#[derive(Default)]
pub struct SyncCheck {
    /// For each warp, how often it has run each `wgmma`.
    products: BTreeMap<ProgramPoint, [u32; WARP]>,
}

impl SyncCheck {
    /// Counts are summed over instructions, since the compiler may give warps copies of their own.
    fn check_warpgroups(&mut self, cx: &mut CheckContext) {
        let products = std::mem::take(&mut self.products);
        for first in (0..cx.grid.warps_per_block()).step_by(4) {
            let total = |warp: usize| products.values().map(|counts| counts[warp]).sum::<u32>();
            let warps = first..first + 4;
            let (Some(most), Some(least)) = (
                warps.clone().rev().max_by_key(|&it| total(it)),
                warps.min_by_key(|&it| total(it)),
            ) else {
                continue;
            };
            let uneven = products.iter().find(|(_, counts)| counts[most] > counts[least]);
            if let Some((&point, _)) = uneven.filter(|_| total(most) > total(least)) {
                let (lowest, cause) =
                    (Thread::new(cx.block, most, 0), cx.worker.steered_by.first().copied());
                let threads = FaultyThreads { point, lowest, count: WARP as u64, cause };
                let (key, fault) =
                    ((Kind::BarrierDivergence, Tag::UNKNOWN), HopperFault::PartOfWarpgroup);
                cx.worker.faults.add(cx.grid, key, threads, None, || Fault::Hopper(fault));
            }
        }
    }
}

impl KernelCheck for SyncCheck {
    fn start_block(&mut self, _: &Grid, _: u64) {
        self.products.clear();
    }

    fn on_sync(&mut self, cx: &mut CheckContext, event: &SyncEvent, lanes: LaneMask) {
        match *event {
            _ if !cx.grid.launch.checks.sync => {}
            SyncEvent::Scattered { threads, is_one_warp } => {
                // Threads that diverge by themselves are no symptom, whoever else is poisoned.
                let sound = threads.iter().filter(|threads| threads.cause.is_none());
                if !report_divergence(cx, &Vec::from_iter(sound.copied()), is_one_warp) {
                    report_divergence(cx, threads, is_one_warp);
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
            SyncEvent::Hopper(HopperEvent::ArriveAgain) => {
                let fault = |_| Fault::Hopper(HopperFault::ArrivedTwice);
                cx.report(cx.here(), Kind::BarrierDivergence, lanes, fault);
            }
            SyncEvent::Hopper(HopperEvent::Start(AsyncWork::Product)) => {
                self.products.entry(cx.here()).or_default()[cx.warp] += 1;
            }
            SyncEvent::Hopper(HopperEvent::Exit) => self.check_warpgroups(cx),
            _ => {}
        }
    }
}

/// Says whether the threads diverge, and if so reports them. Those of one warp are neighbours in `all`.
fn report_divergence(cx: &mut CheckContext, all: &[FaultyThreads], mut split_warp: bool) -> bool {
    let (grid, mut at) = (cx.grid, by_point(all.iter().copied()));
    if at.iter().all(|it| grid.paths.is_same_in_source(grid.program, at[0].point, it.point)) {
        let warp = |threads: &FaultyThreads| threads.lowest.index as usize / WARP;
        let is_split = |[a, b]: &[FaultyThreads; 2]| {
            warp(a) == warp(b) && are_in_two_arms(grid, a.point, b.point)
        };
        split_warp = all.array_windows().any(is_split);
        if !split_warp {
            return false;
        }
    }
    // The earliest barrier names the fault, whichever threads are at it.
    at.sort_by_key(|threads| threads.point);
    cx.worker.faults.add_among(grid, Kind::BarrierDivergence, &at, |others| {
        Fault::BarrierDivergence { split_warp, others }
    });
    true
}

/// Whether neither of two copies of a barrier leads to the other, as those of an unrolled loop do.
fn are_in_two_arms(grid: &Grid, a: ProgramPoint, b: ProgramPoint) -> bool {
    let from_kernel = |point: ProgramPoint| {
        let calls = grid.paths.chain(point.path).filter_map(|path| path.caller);
        Vec::from_iter([point].into_iter().chain(calls)).into_iter().rev()
    };
    let Some((a, b)) = from_kernel(a).zip(from_kernel(b)).find(|(a, b)| a != b) else {
        return false;
    };
    // Operations lie before those that they lead to, and each loop lies in one piece.
    let (first, last) = (a.pc.min(b.pc), a.pc.max(b.pc));
    let mut reached = BTreeSet::from([first]);
    while let Some(pc) = reached.pop_first().filter(|&pc| pc <= last) {
        if pc == last {
            return false;
        }
        let op = &grid.program.ops[pc as usize];
        let targets = match &op.action {
            OpKind::Branch(target) if *target > pc => std::slice::from_ref(target),
            OpKind::Exit => &[],
            OpKind::Rare(rare) if let Rare::Switch { targets, .. } = &**rare => targets,
            OpKind::Rare(rare) if matches!(**rare, Rare::Return) => &[],
            _ => &[pc + 1],
        };
        reached.extend(targets.iter().copied().filter(|&target| target > pc));
        reached.extend(op.guard.map(|_| pc + 1));
    }
    true
}
