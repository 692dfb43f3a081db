//! What copies and memsets do to the checkers' record of written bytes.

use gpusan_core::fault::Fault;
use gpusan_core::ranges::RangeSet;
use gpusan_gpu::{Checker, Rows, Snapshot};

use super::CardState;
use super::pending::Deferred;
use crate::error::Result;
use crate::model::CallSite;
use crate::model::allocations::{Backing, NOW};
use crate::model::host_stores::WIDEST_HOST_STORE;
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
        deferred: &mut Deferred,
    ) -> Result {
        let sources = slices(copy.from, copy.extent);
        let holes = if to.is_host_memory() { None } else { self.holes_in_pinned(from, by) };
        to.mark_written();
        if from.is_host_memory() {
            self.note_upload(from, copy.from.address, stream)?;
            let Some(holes) = holes else {
                return self.mark_written(copy.to, copy.extent, stream, by);
            };
            self.share(copy.to.address, Some(stream.context));
            return self.follow(stream, by, |checker, on| {
                let size = copy.extent.width * copy.extent.height;
                for (rows, first) in slices(copy.to, copy.extent).zip((0..).step_by(size as usize))
                {
                    let own = holes.intersection(&RangeSet::from_iter(Some(first..first + size)));
                    let own = own.ranges().iter().map(|hole| hole.start - first..hole.end - first);
                    deferred.holes.extend(checker.mark_holes(on, rows, own, WIDEST_HOST_STORE)?);
                }
                Ok(())
            });
        }
        if !to.is_host_memory() {
            self.share(copy.to.address, Some(stream.context));
            let mut pairs = slices(copy.to, copy.extent).zip(sources);
            return self.follow(stream, by, |checker, on| {
                pairs.try_for_each(|(to, from)| checker.copy_state(on, to, from))
            });
        }
        let mut slices = Vec::new();
        self.follow(stream, by, |checker, on| {
            for rows in sources.filter(|_| !by.is_closed()) {
                slices.extend(checker.snapshot(on, rows)?);
            }
            Ok(())
        })?;
        let lead = from.region().map_or(0, |own| self.host.allocations.offset_in_pool(own.id));
        deferred.download =
            (!slices.is_empty()).then_some(Download { source: from.clone(), lead, slices });
        Ok(())
    }

    /// What the host has left unwritten of an upload's source, if that is known and not nothing.
    ///
    /// The card reads the bytes later than we do, so no work that may change them can be outstanding.
    fn holes_in_pinned(&mut self, source: &Block, by: &CallSite) -> Option<RangeSet> {
        let is_settled = self.host.order.seen_by_host().includes(&self.pending.may_store);
        if !is_settled || by.is_closed() || self.reporter.is_dormant() {
            return None;
        }
        self.host.notice_stores_in(source, NOW);
        Some(source.packed_holes()).filter(|holes| !holes.is_empty())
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
