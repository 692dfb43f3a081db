//! Keeps freed memory from the driver for a while, so that a stale pointer finds no new allocation.

use std::collections::VecDeque;
use std::time::Duration;

use gpusan_core::memory::AllocationId;

use super::private::enter;
use super::{Card, CardState, real};
use crate::backend::ApiCall;
use crate::error::Result;
use crate::model::ContextId;
use crate::model::allocations::Family;
use crate::model::clock::Seq;

/// The most that waits for earlier work, and the most that is kept of each kind afterwards.
const MOST_BYTES: u64 = 256 << 20;
const MOST_BLOCKS: usize = 4096;
/// How long an allocation waits for the work that holds freed memory.
const PATIENCE: Duration = Duration::from_secs(1);

/// An allocation as the driver made it, with its margins.
#[derive(Clone, Copy)]
struct FreedBlock {
    id: AllocationId,
    start: u64,
    bytes: u64,
    family: Family,
    context: ContextId,
    freed: Seq,
}

#[derive(Default)]
struct FreedBlocks {
    blocks: VecDeque<FreedBlock>,
    bytes: u64,
}

impl FreedBlocks {
    fn push(&mut self, block: FreedBlock) {
        self.bytes += block.bytes;
        // One large block would otherwise push out all the others.
        match block.bytes > MOST_BYTES {
            true => self.blocks.push_front(block),
            false => self.blocks.push_back(block),
        }
    }

    fn pop_over(&mut self, most_bytes: u64) -> Option<FreedBlock> {
        let is_full = self.bytes > most_bytes || self.blocks.len() > MOST_BLOCKS;
        self.blocks.pop_front_if(|_| is_full).inspect(|block| self.bytes -= block.bytes)
    }
}

#[derive(Default)]
pub struct Quarantine {
    /// Perhaps still in use by work that was issued before the free.
    retiring: VecDeque<FreedBlock>,
    retiring_bytes: u64,
    /// Can be given back at any time.
    stream_ordered: FreedBlocks,
    /// Giving it back waits for the device.
    plain: FreedBlocks,
}

impl CardState {
    /// Ends an allocation's life for the program.
    pub(super) fn quarantine(&mut self, id: AllocationId, freed: Seq) {
        let Some(found) = self.host.allocations.get(id) else { return };
        let (base, family, context) = (found.region.base, found.family, found.context);
        let (start, bytes) = (base - found.margin, found.region.size + 2 * found.margin);
        self.contexts.values_mut().for_each(|context| context.checker.mark_freed(base));
        self.quarantine.retiring_bytes += bytes;
        self.quarantine.retiring.push_back(FreedBlock { id, start, bytes, family, context, freed });
    }

    /// Lets go of the shadows of freed memory that no unfinished operation can reach.
    pub(super) fn retire(&mut self, oldest_unfinished: Seq) {
        self.host.retire(oldest_unfinished);
        let is_due = |block: &mut FreedBlock| block.freed < oldest_unfinished;
        while let Some(block) = self.quarantine.retiring.pop_front_if(is_due) {
            self.quarantine.retiring_bytes -= block.bytes;
            if let Some(base) = self.host.allocations.get(block.id).map(|found| found.region.base) {
                self.contexts.values_mut().for_each(|context| context.checker.release(base));
            }
            match block.family {
                Family::StreamOrdered(_) => self.quarantine.stream_ordered.push(block),
                _ => self.quarantine.plain.push(block),
            }
        }
        self.give_back_stream_ordered(MOST_BYTES);
    }

    fn give_back_stream_ordered(&mut self, most_bytes: u64) {
        while let Some(block) = self.quarantine.stream_ordered.pop_over(most_bytes) {
            self.vacate(block.id);
            // The memory may have outlived its context. A failed one refuses, and holds it no more.
            if let Some(context) =
                self.contexts.get(&block.context).or(self.contexts.values().next())
            {
                // A wait here would make the pool unmap what the program is about to ask for again.
                _ = real::cuMemFreeAsync(block.start, context.private.stream);
            }
        }
    }
}

impl Card {
    /// For the calls that wait for the device anyway.
    pub(super) fn trim_quarantine(&self) {
        self.give_back_plain(MOST_BYTES);
    }

    fn give_back_plain(&self, most_bytes: u64) {
        loop {
            let mut state = self.lock();
            let Some(block) = state.quarantine.plain.pop_over(most_bytes) else { return };
            state.vacate(block.id);
            drop(state);
            _ = enter(block.context).and_then(|_entered| match block.family {
                Family::Pinned { .. } => real::cuMemFreeHost(block.start),
                _ => real::cuMemFree_v2(block.start),
            });
        }
    }

    /// Holds back a program that frees faster than its work runs, since we cannot reuse in order.
    pub(super) fn bound_quarantine(&self) {
        if self.lock().quarantine.retiring_bytes > MOST_BYTES {
            self.drain(Some(PATIENCE));
        }
    }

    /// A call whose answer or effect depends on freed memory being really free.
    pub fn forward_without_quarantine(&self, call: &ApiCall) -> Result {
        if !call.site().is_closed() {
            self.end_quarantine();
        }
        call.forward()
    }

    /// Gives back all that it can, for a program that needs the memory or asks how much there is.
    pub fn end_quarantine(&self) {
        if self.lock().quarantine.retiring_bytes > 0 {
            self.drain(Some(PATIENCE));
        }
        let has_captures = {
            let mut state = self.lock();
            state.give_back_stream_ordered(0);
            state.contexts.values().for_each(|context| _ = context.private.complete(|_| Ok(())));
            state.has_captures()
        };
        if !has_captures {
            self.give_back_plain(0);
        }
    }
}
