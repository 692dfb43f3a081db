//! What copies and memsets do to the checkers' record of written bytes.

use gpusan_core::fault::Fault;
use gpusan_core::ranges::RangeSet;
use gpusan_gpu::{Checker, Rows, Snapshot};

use super::CardState;
use crate::error::Result;
use crate::model::CallSite;
use crate::model::allocations::Backing;
use crate::model::order::StreamRef;
use crate::model::transfer::{Block, Copy, Extent, Side};

/// A copy to the host of bytes that may not all be written.
pub struct Download {
    source: Block,
    /// How far into its pool the source's piece starts. The snapshots count from the pool's start.
    lead: u64,
    slices: Vec<Snapshot>,
}

impl Download {
    /// The copy must have finished.
    pub fn fault(self) -> Option<Fault> {
        let mut holes = RangeSet::default();
        for slice in &self.slices {
            slice
                .holes()
                .ok()?
                .ranges()
                .iter()
                .for_each(|hole| holes.insert(hole.start - self.lead..hole.end - self.lead));
        }
        self.source.copied_with_holes(&holes, self.slices.first()?.widest_store)
    }
}

pub(super) fn slices(side: Side, extent: Extent) -> impl Iterator<Item = Rows> {
    (0..extent.depth).map(move |z| Rows {
        address: side.address + z * side.pitch.slice,
        width: extent.width,
        pitch: if extent.height > 1 { side.pitch.row } else { extent.width },
        height: extent.height,
    })
}

impl CardState {
    /// Checked kernels allocate from an ordinary buffer of ours, which the driver would copy.
    pub(super) fn is_in_heap(&self, address: u64) -> bool {
        self.contexts.values().any(|context| context.checker.is_in_heap(address))
    }

    /// Queues a change to the record of written bytes beside the operation that makes it.
    fn follow(
        &mut self,
        stream: StreamRef,
        by: &CallSite,
        change: impl FnOnce(&mut Checker, gpusan_gpu::Stream) -> gpusan_gpu::Result<()>,
    ) -> Result {
        if self.reporter.is_dormant() {
            return Ok(());
        }
        let result = change(&mut self.context(stream.context)?.checker, stream.handle.into());
        self.tolerate(stream.context, result, by);
        Ok(())
    }

    pub(super) fn mark_written(
        &mut self,
        to: Side,
        extent: Extent,
        stream: StreamRef,
        by: &CallSite,
    ) -> Result {
        self.share(to.address, Some(stream.context));
        self.follow(stream, by, |checker, on| {
            slices(to, extent).try_for_each(|rows| checker.mark_written(on, rows))
        })
    }

    pub(super) fn follow_copy(
        &mut self,
        copy: &Copy,
        (to, from): (&Block, &Block),
        stream: StreamRef,
        by: &CallSite,
    ) -> Result<Option<Download>> {
        let sources = slices(copy.from, copy.extent);
        if from.is_host_memory() {
            self.note_upload(from, copy.from.address, stream)?;
            self.mark_written(copy.to, copy.extent, stream, by)?;
            return Ok(None);
        }
        if !to.is_host_memory() {
            self.share(copy.to.address, Some(stream.context));
            let mut pairs = slices(copy.to, copy.extent).zip(sources);
            self.follow(stream, by, |checker, on| {
                pairs.try_for_each(|(to, from)| checker.copy_state(on, to, from))
            })?;
            return Ok(None);
        }
        let mut slices = Vec::new();
        self.follow(stream, by, |checker, on| {
            for rows in sources.filter(|_| !by.is_closed()) {
                slices.extend(checker.snapshot(on, rows)?);
            }
            Ok(())
        })?;
        let lead = from.region().map_or(0, |own| self.host.allocations.offset_in_pool(own.id));
        Ok((!slices.is_empty()).then_some(Download { source: from.clone(), lead, slices }))
    }

    /// The bytes may be a table of pointers.
    fn note_upload(&mut self, from: &Block, address: u64, stream: StreamRef) -> Result {
        // Memory that a library has pinned for itself may be mapped for the device alone.
        if matches!(from.place, Backing::Pageable { .. })
            || crate::os::mapping::is_readable(address)
        {
            let len = from.extent.span(from.pitch) as usize;
            // SAFETY: the range is mapped, and the caller gave it to be read.
            let bytes = unsafe { std::slice::from_raw_parts(address as *const u8, len) };
            self.context(stream.context)?.checker.note_upload(bytes);
        }
        Ok(())
    }
}
