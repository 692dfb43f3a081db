//! Keeps each thread's logical time, through barriers, fences and `__syncwarp`.

use gpusan_ptx::instruction::{Instruction, Operand, Type};
use gpusan_ptx::ir::RegisterId;

use super::{Rewriter, call};
use crate::code::{Code, compute, emit};
use crate::layout::cell;
use crate::program::sync::Ordering;
use crate::variant::Field;

pub struct Clock {
    /// The thread's place in its block.
    pub thread: RegisterId,
    /// The thread's time, as `device/races.h` defines it.
    pub time: RegisterId,
    /// The block and the launch, in their places in a cell of global memory.
    block_and_launch: RegisterId,
}

/// The place of a thread or block within a size, such as `%tid` in `%ntid`.
fn linear(code: &mut Code, index: &str, size: &str) -> RegisterId {
    let mut read = |name: &str, axis| {
        compute!(code, "mov.u32", Operand::Special(format!("{name}.{axis}").into()))
    };
    let ([x, y, z], [width, height]) =
        (["x", "y", "z"].map(|axis| read(index, axis)), ["x", "y"].map(|axis| read(size, axis)));
    let row = compute!(code, "mad.lo.u32", z, height, y);
    compute!(code, "mad.lo.u32", row, width, x)
}

impl Clock {
    pub fn new(code: &mut Code) -> Self {
        Self {
            thread: linear(code, "tid", "ntid"),
            time: compute!(code, "mov.u32", 0),
            block_and_launch: code.register(Type::U32),
        }
    }
}

impl Rewriter<'_> {
    pub(super) fn prepare_clock(&mut self) {
        if self.variant.checks.race {
            let (block, tag) =
                (linear(&mut self.code, "ctaid", "nctaid"), self.narrow_field(Field::LaunchTag));
            emit!(
                self.code,
                "bfi.b32",
                self.clock.block_and_launch,
                block,
                tag,
                cell::BLOCK_SHIFT,
                cell::BLOCKS.ilog2()
            );
        }
    }

    /// The high half of a cell of global memory.
    pub(super) fn global_time(&mut self) -> RegisterId {
        let time = compute!(self.code, "min.u32", self.clock.time, cell::GLOBAL_TIME);
        compute!(self.code, "or.b32", time, self.clock.block_and_launch)
    }

    pub(super) fn release_before(&mut self, instruction: &Instruction) {
        let is_device_wide = match Ordering::of(instruction) {
            _ if !self.variant.checks.race => return,
            Some(Ordering::Release { is_device_wide }) => is_device_wide,
            Some(Ordering::Partial) => instruction.has("cluster"),
            _ => return,
        };
        let (log, launch) = (self.field(Field::Log), self.launch());
        let time = call!(
            self,
            U32 = "gpusan_release",
            log,
            launch,
            self.clock.time,
            u32::from(is_device_wide)
        );
        emit!(self.code, "mov.u32", self.clock.time, time);
    }

    pub(super) fn pass_barrier(&mut self) {
        let time = self.clock.time;
        let next =
            compute!(self.code, "add.u32", compute!(self.code, "or.b32", time, cell::TICKS), 1);
        emit!(self.code, "min.u32", time, next, cell::SHARED_TIME);
    }

    pub(super) fn pass_warp_sync(&mut self, mask: Operand) {
        if self.variant.checks.race {
            let time = call!(self, U32 = "gpusan_sync_warp", mask, self.clock.time);
            emit!(self.code, "mov.u32", self.clock.time, time);
        }
    }
}
