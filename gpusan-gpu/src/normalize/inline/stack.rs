//! `alloca` in a flat kernel.
//!
//! A function gives its blocks back as it returns, which an inlined copy has to spell out. Their
//! bytes count against the stack of the original kernel.

use gpusan_ptx::instruction::{Instruction, Opcode, Operand};
use gpusan_ptx::ir::{Function, RegisterId};
use gpusan_ptx::op::StackOp;

use super::Inliner;
use crate::builder::{compute, emit, when};
use crate::normalize::marks::PassMark;

/// What `stacksave` gives has the number of blocks in these low bits, and their bytes above that.
const COUNT_BITS: u32 = 10;
/// More than any stack holds. Larger sizes are cut to it, so that no sum wraps round.
const LARGEST_BLOCK: u64 = 1 << 20;

impl Inliner<'_> {
    /// `blocks` counts the bytes of the live ones. The flat kernel's own `stacksave` counts blocks.
    pub(super) fn change_stack(&mut self, op: StackOp, blocks: RegisterId) {
        match op {
            StackOp::Allocate { result, bytes, alignment } => {
                self.allocate(result, bytes, alignment, blocks)
            }
            StackOp::Save(result) => {
                let Operand::Register(result) = *result else { return };
                let (saved, bits) = (self.save_stack(blocks), self.code.bits(result));
                emit!(self.code, "mov.b{bits}", result, self.code.resized(&saved.into(), bits));
            }
            StackOp::Restore(saved) => {
                let saved = self.code.resized(saved, 32);
                self.restore_stack(saved, blocks);
            }
        }
    }

    /// Comes before a call. Gives what to restore after it, if the callee takes blocks.
    pub(super) fn save_for(&mut self, callee: &Function) -> Option<[RegisterId; 2]> {
        let blocks = self.block_bytes?;
        let allocates = callee.instructions().any(|(_, own)| own.opcode == Opcode::Alloca);
        allocates.then(|| [self.save_stack(blocks), blocks])
    }

    fn save_stack(&mut self, blocks: RegisterId) -> RegisterId {
        let count = compute!(self.code, "stacksave.u32");
        compute!(self.code, "mad.lo.u32", blocks, 1u32 << COUNT_BITS, count)
    }

    pub(super) fn restore_stack(&mut self, saved: RegisterId, blocks: RegisterId) {
        emit!(self.code, "shr.u32", blocks, saved, COUNT_BITS);
        let count = compute!(self.code, "and.b32", saved, (1u32 << COUNT_BITS) - 1);
        emit!(self.code, "stackrestore.u32", count);
    }

    /// The bytes of the original's stack that are in use, given those of its frames.
    pub(super) fn with_blocks(&mut self, frames: RegisterId) -> RegisterId {
        self.block_bytes.map_or(frames, |blocks| compute!(self.code, "add.u32", frames, blocks))
    }

    fn allocate(&mut self, result: &Operand, bytes: &Operand, alignment: u32, blocks: RegisterId) {
        let before = self.stack_used.map(|frames| self.with_blocks(frames));
        let code = &mut self.code;
        let asked = code.resized(bytes, 64);
        let size = compute!(code, "min.u64", asked, LARGEST_BLOCK);
        let narrow = compute!(code, "cvt.u32.u64", size);
        let end =
            compute!(code, "add.u32", compute!(code, "add.u32", blocks, narrow), alignment - 1);
        emit!(code, "and.b32", blocks, end, -i64::from(alignment));
        if let Some((frames, before)) = self.stack_used.zip(before) {
            let used = self.with_blocks(frames);
            let is_full = compute!(self.code, "setp.gt.u32", used, self.stack.limit as u32);
            let overflow = PassMark::AllocaOverflow.with([before.into(), asked.into()]);
            self.code.push(Instruction { guard: Some(when(is_full)), ..overflow });
        }
        let Operand::Register(result) = *result else { return };
        let (block, bits) =
            (compute!(self.code, "alloca.u64", size, alignment), self.code.bits(result));
        emit!(self.code, "mov.b{bits}", result, self.code.resized(&block.into(), bits));
    }
}
