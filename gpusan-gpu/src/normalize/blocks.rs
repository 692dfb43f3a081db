//! The room that a kernel keeps for the blocks of `alloca`.
//!
//! The card's own stack would have no place for their shadows, nor for the gaps that show an overrun.

use gpusan_core::memory::MemoryKind;
use gpusan_ptx::instruction::Space;

use super::FlatKernel;
use crate::abi::memory::STACK_GAP;
use crate::builder::bytes_variable;

#[derive(Clone, Copy)]
pub struct BlockRoom {
    /// The index of the object that holds them.
    pub object: usize,
    /// How many a thread may have at once.
    pub most: u32,
}

impl FlatKernel {
    /// `limit` is that of the program's stack.
    pub(super) fn add_block_room(&mut self, limit: u64) {
        let most = (limit / 32).clamp(32, 256);
        // Each block has a gap before it, and as much again for its alignment.
        let bytes = limit.min(128 << 10) + 2 * (most + 1) * u64::from(STACK_GAP);
        let array = bytes_variable("gpusan_blocks", Space::Local, Some(bytes));
        let array = self.module.variables.push(array);
        self.kernel.variables.push(array);
        self.blocks = Some(BlockRoom { object: self.objects.len(), most: most as u32 });
        self.stack_bytes = Some(limit);
        self.add_object(array, MemoryKind::Alloca, None);
    }
}
