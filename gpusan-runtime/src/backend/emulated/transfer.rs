//! Moves the bytes of copies, memsets and stream memory operations.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use gpusan_core::memory::MemoryKind;

use crate::model::transfer::{Block, Comparison, Fill, StreamWord};
use crate::os::mapping;

/// From this size on, zeroing hands the pages back instead of touching them.
const DISCARD_FROM: u64 = 4 << 20;

pub fn move_bytes(to: &Block, from: &Block) {
    let (target, source, extent) = (to.first_byte(), from.first_byte(), to.extent);
    for (to_row, from_row) in extent.rows(to.pitch).zip(extent.rows(from.pitch)) {
        // SAFETY: both blocks were checked to lie in memory that lasts until the copy is done.
        unsafe {
            source
                .add(from_row as usize)
                .copy_to(target.add(to_row as usize), extent.width as usize)
        };
    }
}

pub fn fill_bytes(to: &Block, fill: &Fill) {
    let is_private = to.region().is_some_and(|region| region.kind == MemoryKind::Device);
    let value = &fill.value.to_le_bytes()[..fill.element_bytes as usize];
    for row in to.extent.rows(to.pitch) {
        // SAFETY: the block was checked to lie in memory that it keeps alive.
        let row = unsafe {
            std::slice::from_raw_parts_mut(
                to.first_byte().add(row as usize),
                to.extent.width as usize,
            )
        };
        match *value {
            _ if is_private && value.iter().all(|&byte| byte == 0) => zero(row),
            [byte] => row.fill(byte),
            [a, b] => row.as_chunks_mut().0.fill([a, b]),
            _ => row.as_chunks_mut().0.fill(fill.value.to_le_bytes()),
        }
    }
}

/// Zeroes device memory without making its pages resident.
fn zero(bytes: &mut [u8]) {
    let (start, page) = (bytes.as_mut_ptr() as u64, mapping::page_size());
    let pages = start.next_multiple_of(page)..(start + bytes.len() as u64) / page * page;
    // SAFETY: the pages lie within `bytes`, which come from our allocator.
    if bytes.len() as u64 >= DISCARD_FROM && unsafe { mapping::discard(pages.clone()) } {
        bytes[..(pages.start - start) as usize].fill(0);
        bytes[(pages.end - start) as usize..].fill(0);
        return;
    }
    // Reading a page that was never touched costs no memory.
    const ZEROS: [u8; 4096] = [0; 4096];
    bytes
        .chunks_mut(ZEROS.len())
        .filter(|chunk| **chunk != ZEROS[..chunk.len()])
        .for_each(|chunk| chunk.fill(0));
}

impl StreamWord {
    pub fn store(&self, to: &Block) {
        // SAFETY: the word was checked to be aligned, and to lie in memory that the block keeps alive.
        unsafe {
            match self.bytes {
                4 => AtomicU32::from_ptr(to.first_byte().cast()).store(self.value as u32, SeqCst),
                _ => AtomicU64::from_ptr(to.first_byte().cast()).store(self.value, SeqCst),
            }
        }
    }

    pub fn holds(&self, comparison: Comparison, at: &Block) -> bool {
        // SAFETY: as in `store`.
        let found = unsafe {
            match self.bytes {
                4 => AtomicU32::from_ptr(at.first_byte().cast()).load(SeqCst).into(),
                _ => AtomicU64::from_ptr(at.first_byte().cast()).load(SeqCst),
            }
        };
        let to_top = |value: u64| value << (64 - 8 * self.bytes);
        match comparison {
            Comparison::AtLeast => to_top(found.wrapping_sub(self.value)) as i64 >= 0,
            Comparison::Equal => found == self.value,
            Comparison::And => found & self.value != 0,
            Comparison::Nor => to_top(!(found | self.value)) != 0,
        }
    }
}
