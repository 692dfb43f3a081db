//! Copies, memsets and stream memory operations: their checks, their waits, and the moving of bytes.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use gpusan_core::fault::AccessMode;
use gpusan_core::memory::MemoryKind;

use super::Driver;
use super::command::{Command, Work};
use super::stream::StreamRef;
use crate::error::{Result, require};
use crate::model::allocations::Place;
use crate::model::transfer::{Block, Copy, Extent, Fill, Side, Timing};
use crate::model::{CallSite, Origin};
use crate::os::mapping;

/// From this size on, zeroing hands the pages back instead of touching them.
const DISCARD_FROM: u64 = 4 << 20;

/// A 32-bit or 64-bit word that a stream writes or waits on.
#[derive(Clone, Copy, Debug)]
pub struct Word {
    pub address: u64,
    pub bytes: u64,
    pub value: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Comparison {
    /// In cyclic arithmetic.
    AtLeast,
    Equal,
    And,
    Nor,
}

impl Driver {
    pub(super) fn copy_blocks(&self, copy: &Copy) -> Result<(Block, Block)> {
        copy.blocks(&self.host.allocations)
            .inspect_err(|_| self.host.forgive_target(copy.to, copy.extent))
    }

    pub(super) fn fill_block(&self, fill: &Fill) -> Result<Block> {
        fill.block(&self.host.allocations)
            .inspect_err(|_| self.host.forgive_target(fill.to, fill.extent))
    }

    pub(super) fn word_block(&self, word: &Word, mode: AccessMode) -> Result<Block> {
        require!(
            word.address.is_multiple_of(word.bytes),
            "the address is not aligned to {} bytes",
            word.bytes
        );
        Side::device(word.address).block(Extent::linear(word.bytes), mode, &self.host.allocations)
    }

    /// Copies, and waits where the driver's documentation says that the call does.
    pub fn copy(
        &mut self,
        copy: Copy,
        stream: StreamRef,
        timing: Timing,
        call: CallSite,
    ) -> Result {
        if copy.extent.bytes() == 0 {
            return Ok(());
        }
        if self.is_capturing(stream) {
            return self.submit(stream, Command::Copy(copy), call);
        }
        self.check_implicit_capture(stream)?;
        let (to, mut from) = self.copy_blocks(&copy)?;
        let host_waits = timing.host_waits(&to, &from);
        // The caller may reuse its memory on return. On an idle device the copy is done by then.
        let mut staged = Vec::new();
        if let Place::Pageable { address } = &mut from.place
            && !host_waits
            && !self.queue.is_idle()
        {
            let span = copy.extent.span(copy.from.pitch) as usize;
            // SAFETY: the range is mapped, and the caller gave it to be read.
            staged = unsafe { std::slice::from_raw_parts(*address as *const u8, span) }.to_vec();
            *address = staged.as_ptr() as u64;
        }
        let after = self.host.order.frontier(stream.id);
        let work = Work::Copy { to, from, _staged: staged };
        let done = self.enqueue(work, Origin::call(call), stream.context, after).clock();
        self.host.order.wait(stream.id, &done);
        if host_waits {
            return self.synchronize(stream.context, &done);
        }
        self.advance(&done);
        Ok(())
    }

    pub fn fill(
        &mut self,
        fill: Fill,
        stream: StreamRef,
        timing: Timing,
        call: CallSite,
    ) -> Result {
        if fill.extent.bytes() == 0 {
            return Ok(());
        }
        let kind = self.host.allocations.live_at(fill.to.address).map(|found| found.region.kind);
        let host_waits =
            timing == Timing::Synchronous && kind.is_some_and(MemoryKind::is_host_visible);
        self.submit(stream, Command::Fill(fill), call)?;
        if host_waits { self.synchronize_stream(stream) } else { Ok(()) }
    }
}

pub(super) fn first_byte(block: &Block) -> *mut u8 {
    match &block.place {
        Place::Pageable { address } => *address as *mut u8,
        Place::Allocated { region, offset } => {
            let storage = region.storage.as_ref().expect("a checked block is in live memory");
            storage.as_ptr().wrapping_add(*offset as usize)
        }
    }
}

pub fn move_bytes(to: &Block, from: &Block) {
    let (target, source, extent) = (first_byte(to), first_byte(from), to.extent);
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
                first_byte(to).add(row as usize),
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

impl Word {
    pub fn store(&self, to: &Block) {
        // SAFETY: the word was checked to be aligned, and to lie in memory that the block keeps alive.
        unsafe {
            match self.bytes {
                4 => AtomicU32::from_ptr(first_byte(to).cast()).store(self.value as u32, SeqCst),
                _ => AtomicU64::from_ptr(first_byte(to).cast()).store(self.value, SeqCst),
            }
        }
    }

    pub fn holds(&self, comparison: Comparison, at: &Block) -> bool {
        // SAFETY: as in `store`.
        let found = unsafe {
            match self.bytes {
                4 => AtomicU32::from_ptr(first_byte(at).cast()).load(SeqCst).into(),
                _ => AtomicU64::from_ptr(first_byte(at).cast()).load(SeqCst),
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
