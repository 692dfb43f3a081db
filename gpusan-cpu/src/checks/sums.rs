//! The check for accumulators that are read while `wgmma` may still be writing them.
//!
//! A register is *pending* from its product's start until a `wgmma.wait_group` has covered that product's
//! group. To read it is a fault, unless it is read as the accumulator of another product. A `mov` passes
//! the state on, since compilers copy accumulators freely and the assembler removes the copies. A write
//! ends it, since the assembler gives the new value another register.
//!
//! It can miss a sum that passes through a `selp`, local memory or a call, and so all in a debug build.
//! The assembler itself adds a missing `wgmma.fence`, which is not checked.

use gpusan_core::Kind;
use gpusan_core::fault::Fault;
use gpusan_core::hopper::HopperFault;

use super::{CheckContext, HopperEvent, KernelCheck, SyncEvent};
use crate::launch::grid::Grid;
use crate::launch::paths::ProgramPoint;
use crate::program::{SumFlow, SumStep};
use crate::registers::LaneMask;

#[derive(Default)]
pub struct SumCheck {
    warps: Vec<WarpSums>,
}

#[derive(Clone, Default)]
struct WarpSums {
    /// For each register, the number of the group that writes it, from 1, and its product.
    writers: Vec<(u32, ProgramPoint)>,
    committed: u32,
    awaited: u32,
}

impl KernelCheck for SumCheck {
    fn start_block(&mut self, grid: &Grid, _block: u64) {
        if grid.program.traits.uses_hopper {
            let writers = vec![Default::default(); grid.program.sum_registers];
            self.warps = vec![WarpSums { writers, ..WarpSums::default() }; grid.warps_per_block()];
        }
    }

    fn on_sync(&mut self, cx: &mut CheckContext, event: &SyncEvent, lanes: LaneMask) {
        let (SyncEvent::Hopper(event), Some(own)) = (event, self.warps.get_mut(cx.warp)) else {
            return;
        };
        match *event {
            HopperEvent::CommitProducts => own.committed += 1,
            HopperEvent::AwaitProducts { groups } => own.awaited = own.awaited.max(groups),
            HopperEvent::Sums(flow) if cx.grid.launch.checks.race => own.follow(cx, flow, lanes),
            _ => {}
        }
    }
}

impl WarpSums {
    fn follow(&mut self, cx: &mut CheckContext, flow: &SumFlow, lanes: LaneMask) {
        let latest = flow.read.iter().map(|&it| self.writers[it]).max().unwrap_or_default();
        if flow.step != SumStep::Move && latest.0 > self.awaited {
            let grid = cx.grid;
            let fault =
                |_| Fault::Hopper(HopperFault::SumInFlight { product: grid.site(latest.1) });
            cx.report(cx.here(), Kind::DataRace, lanes, fault);
        }
        let writer = match flow.step {
            SumStep::Product => (self.committed + 1, cx.here()),
            SumStep::Move => latest,
            SumStep::Use => Default::default(),
        };
        flow.written.iter().for_each(|&it| self.writers[it] = writer);
    }
}
