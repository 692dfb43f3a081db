//! Keeps each thread's logical time, through barriers, fences and `__syncwarp`.

use gpusan_ptx::instruction::{Operand, Type};
use gpusan_ptx::ir::RegisterId;

use super::{Emitter, ExtraField, call};
use crate::abi::hopper::HopperEvent;
use crate::abi::race::{BLOCK_SHIFT, BLOCKS, GLOBAL_TIME, SHARED_TIME, TICKS};
use crate::builder::{Builder, compute, emit, special, when};
use crate::plan::WarpTick;

pub struct LogicalTime {
    /// The thread's place in its block.
    pub thread: RegisterId,
    /// The thread's time, as `device/races.h` defines it.
    pub time: RegisterId,
    /// The block and the launch, in their places in a cell of global memory.
    block_and_launch: RegisterId,
}

/// The place of a thread or block within a size, such as `%tid` in `%ntid`.
fn linear(code: &mut Builder, index: &str, size: &str) -> RegisterId {
    let mut read = |name: &str, axis| compute!(code, "mov.u32", special(&format!("{name}.{axis}")));
    let ([x, y, z], [width, height]) =
        (["x", "y", "z"].map(|axis| read(index, axis)), ["x", "y"].map(|axis| read(size, axis)));
    let row = compute!(code, "mad.lo.u32", z, height, y);
    compute!(code, "mad.lo.u32", row, width, x)
}

impl LogicalTime {
    pub fn new(code: &mut Builder) -> Self {
        Self {
            thread: linear(code, "tid", "ntid"),
            time: compute!(code, "mov.u32", 0),
            block_and_launch: code.register(Type::U32),
        }
    }
}

impl Emitter<'_> {
    pub(super) fn prepare_time(&mut self) {
        if self.plan.variant.checks.race {
            let (block, tag) =
                (linear(&mut self.code, "ctaid", "nctaid"), self.field(ExtraField::LaunchTag));
            let both = self.clock.block_and_launch;
            emit!(self.code, "bfi.b32", both, block, tag, BLOCK_SHIFT, BLOCKS.ilog2());
        }
    }

    /// The high half of a cell of global memory.
    pub(super) fn global_time(&mut self) -> RegisterId {
        let time = compute!(self.code, "min.u32", self.clock.time, GLOBAL_TIME);
        compute!(self.code, "or.b32", time, self.clock.block_and_launch)
    }

    pub(super) fn release(&mut self, is_device_wide: bool, is_for_peers: bool) {
        let is_device_wide = u32::from(is_device_wide);
        let time = call!(self, U32 = "gpusan_release", self.log(), self.clock.time, is_device_wide);
        emit!(self.code, "mov.u32", self.clock.time, time);
        if self.plan.variant.shared.has_hopper_cells() {
            self.note(HopperEvent::Release, u32::from(is_for_peers), 0.into());
        }
    }

    pub(super) fn pass_barrier(&mut self) {
        let time = self.clock.time;
        let next = compute!(self.code, "add.u32", compute!(self.code, "or.b32", time, TICKS), 1);
        emit!(self.code, "min.u32", time, next, SHARED_TIME);
    }

    pub(super) fn pass_warp_sync(&mut self, tick: WarpTick, mask: Operand) {
        let time = self.clock.time;
        let advance = |this: &mut Self| {
            let latest = compute!(this.code, "or.b32", time, TICKS);
            emit!(this.code, "min.u32", time, compute!(this.code, "add.u32", time, 1), latest);
        };
        if let WarpTick::InStep = tick {
            return advance(self);
        }
        let agreeing = compute!(self.code, "match.all.sync.b32", time, mask.clone());
        let differ = compute!(self.code, "setp.eq.b32", agreeing, 0);
        let compare = |this: &mut Self| {
            let later = call!(this, U32 = "gpusan_sync_warp", mask, time);
            emit!(this.code, "mov.u32", time, later);
        };
        self.either(when(differ), compare, advance);
    }
}
