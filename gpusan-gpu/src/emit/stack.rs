//! `alloca`, `stacksave` and `stackrestore`. `device/stack.h` has the method.

use std::mem::offset_of;

use gpusan_ptx::instruction::{Instruction, Operand};
use gpusan_ptx::op::StackOp;

use super::objects::Located;
use super::{Emitter, SiteRole, call};
use crate::abi::memory::{Descriptor, Directory};
use crate::builder::{at, compute, emit, when};
use crate::normalize::{BlockRoom, ObjectRef};

impl Emitter<'_> {
    /// The operands are as `normalize` has left them: a saved stack is a count of blocks.
    pub(super) fn change_stack(&mut self, op: StackOp, room: BlockRoom, instruction: &Instruction) {
        self.make_defined(instruction);
        let (directory, first) = (self.directory(0), self.listed_objects().len() as u32);
        let length = at(directory, offset_of!(Directory, own_length) as i64);
        match op {
            StackOp::Save(result) => {
                emit!(
                    self.code,
                    "sub.u32",
                    result.clone(),
                    compute!(self.code, "ld.u32", length.clone()),
                    first
                )
            }
            StackOp::Restore(count) => {
                // A stray value must not bring back blocks that were never made.
                let wanted = compute!(self.code, "add.u32", count.clone(), first);
                let present = compute!(self.code, "ld.u32", length.clone());
                emit!(self.code, "st.u32", length, compute!(self.code, "min.u32", wanted, present));
            }
            StackOp::Allocate { result, bytes, alignment } => {
                let object = ObjectRef::Own(room.object);
                let array = Operand::List(vec![
                    self.base(object, None).into(),
                    self.size(room.object),
                    self.init_shadow(Located::Known(object)),
                ]);
                let bytes = self.code.resized(bytes, 32);
                let block = call!(
                    self,
                    U64 = "gpusan_alloca",
                    directory,
                    first,
                    room.most,
                    array,
                    bytes,
                    alignment
                );
                let is_full = compute!(self.code, "setp.eq.u64", block, 0);
                self.rarely(when(is_full), |this| this.end_context(SiteRole::NoRoomForBlock, None));
                let base =
                    compute!(self.code, "ld.u64", at(block, offset_of!(Descriptor, base) as i64));
                emit!(self.code, "cvta.to.local.u64", result.clone(), base);
                self.tags.new_block = Some(block);
            }
        }
    }
}
