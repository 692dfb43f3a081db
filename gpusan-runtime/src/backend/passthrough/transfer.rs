//! Copies and memsets: their bounds, and what they do to the checkers' record of written bytes.

use gpusan_core::fault::{AccessMode, Fault};
use gpusan_core::ranges::RangeSet;
use gpusan_gpu::{Checker, Rows, Snapshot};

use super::pending::Work;
use super::stream::Stream;
use super::{Caller, Card, Result, State};
use crate::model::allocations::Place;
use crate::model::transfer::{Block, Copy, Extent, Fill, Side, Timing};

/// A copy to the host of bytes that may not all be written.
pub struct Download {
    source: Block,
    slices: Vec<Snapshot>,
}

impl Download {
    /// The copy must have finished.
    pub fn fault(self) -> Option<Fault> {
        let mut holes = RangeSet::default();
        for slice in &self.slices {
            slice.holes().ok()?.ranges().iter().for_each(|hole| holes.insert(hole.clone()));
        }
        self.source.copied_with_holes(&holes)
    }
}

fn slices(side: Side, extent: Extent) -> impl Iterator<Item = Rows> {
    (0..extent.depth).map(move |z| Rows {
        address: side.address + z * side.pitch.slice,
        width: extent.width,
        pitch: if extent.height > 1 { side.pitch.row } else { extent.width },
        height: extent.height,
    })
}

impl State {
    /// Queues a change to the record of written bytes beside the operation that makes it.
    fn follow(
        &mut self,
        stream: Stream,
        by: &Caller,
        change: impl FnOnce(&mut Checker, gpusan_gpu::Stream) -> gpusan_gpu::Result<()>,
    ) -> Result {
        if self.reporter.is_dormant() {
            return Ok(());
        }
        let result = change(&mut self.context(stream.context)?.checker, stream.handle.into());
        self.tolerate(stream.context, result, by);
        Ok(())
    }

    fn mark_written(&mut self, to: Side, extent: Extent, stream: Stream, by: &Caller) -> Result {
        self.share(to.address, Some(stream.context));
        self.follow(stream, by, |checker, on| {
            slices(to, extent).try_for_each(|rows| checker.mark_written(on, rows))
        })
    }

    /// Counts the target of a refused write as written, so that one fault stays one finding.
    fn forgive(&mut self, to: Side, extent: Extent, stream: Stream, by: &Caller) {
        if let Some((_, bytes)) = self.host.refused_target(to, extent) {
            _ = self.mark_written(to, Extent::linear(bytes.end - bytes.start), stream, by);
        }
    }

    fn follow_copy(
        &mut self,
        copy: &Copy,
        (to, from): (&Block, Block),
        stream: Stream,
        by: &Caller,
    ) -> Result<Option<Download>> {
        let sources = slices(copy.from, copy.extent);
        if from.is_host_memory() {
            self.note_upload(&from, copy.from.address, stream)?;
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
        Ok((!slices.is_empty()).then_some(Download { source: from, slices }))
    }

    /// The bytes may be a table of pointers.
    fn note_upload(&mut self, from: &Block, address: u64, stream: Stream) -> Result {
        // Memory that a library has pinned for itself may be mapped for the device alone.
        if matches!(from.place, Place::Pageable { .. }) || crate::os::mapping::is_readable(address)
        {
            let len = from.extent.span(from.pitch) as usize;
            // SAFETY: the range is mapped, and the caller gave it to be read.
            let bytes = unsafe { std::slice::from_raw_parts(address as *const u8, len) };
            self.context(stream.context)?.checker.note_upload(bytes);
        }
        Ok(())
    }
}

impl Card {
    /// `call` has the driver copy. A copy that is out of bounds never reaches it.
    pub fn copy(
        &self,
        copy: Copy,
        stream: Stream,
        timing: Timing,
        by: &Caller,
        call: impl FnOnce() -> Result,
    ) -> Result {
        if copy.extent.bytes() == 0 {
            return call();
        }
        let mut state = self.lock();
        [copy.to, copy.from].iter().for_each(|side| state.recognise(side.address, Some(by)));
        let blocks = copy.blocks(&state.host.allocations);
        let (to, from) =
            match blocks.inspect_err(|_| state.forgive(copy.to, copy.extent, stream, by)) {
                Ok(blocks) => blocks,
                Err(_) if by.is_closed() || self.reporter.is_dormant() => {
                    return parking_lot::MutexGuard::unlocked(&mut state, call);
                }
                Err(refusal) => return Err(refusal.into()),
            };
        let sides = [to.touched(AccessMode::Write), from.touched(AccessMode::Read)];
        let host_waits = timing.host_waits(&to, &from);
        let download = state.follow_copy(&copy, (&to, from), stream, by)?;
        drop(state);
        call()?;
        let touched = sides.into_iter().flatten().filter(|_| !by.is_closed()).collect();
        self.lock().issue(stream, by.origin(), Work { touched, download, ..Work::default() });
        if host_waits { self.synchronize_stream(stream) } else { Ok(()) }
    }

    /// As [`Self::copy`].
    pub fn fill(
        &self,
        fill: Fill,
        stream: Stream,
        timing: Timing,
        by: &Caller,
        call: impl FnOnce() -> Result,
    ) -> Result {
        if fill.extent.bytes() == 0 {
            return call();
        }
        let mut state = self.lock();
        state.recognise(fill.to.address, Some(by));
        let block = fill.block(&state.host.allocations);
        let to = match block.inspect_err(|_| state.forgive(fill.to, fill.extent, stream, by)) {
            Ok(block) => block,
            Err(_) if by.is_closed() || self.reporter.is_dormant() => {
                return parking_lot::MutexGuard::unlocked(&mut state, call);
            }
            Err(refusal) => return Err(refusal.into()),
        };
        state.mark_written(fill.to, fill.extent, stream, by)?;
        drop(state);
        call()?;
        let touched =
            to.touched(AccessMode::Write).into_iter().filter(|_| !by.is_closed()).collect();
        self.lock().issue(stream, by.origin(), Work { touched, ..Work::default() });
        let is_host_visible = to.region().is_some_and(|region| region.kind.is_host_visible());
        let host_waits = timing == Timing::Synchronous && is_host_visible;
        if host_waits { self.synchronize_stream(stream) } else { Ok(()) }
    }

    /// Work that may tell the host how far the stream has come: a host function, or a store to `word`.
    pub fn signal(
        &self,
        word: Option<(u64, u64)>,
        stream: Stream,
        by: &Caller,
        call: impl FnOnce() -> Result,
    ) -> Result {
        let mut state = self.lock();
        state.mark(stream, true);
        if let Some((address, bytes)) = word {
            state.mark_written(Side::device(address), Extent::linear(bytes), stream, by)?;
        }
        drop(state);
        call()?;
        self.lock().issue(stream, by.origin(), Work::default());
        Ok(())
    }

    /// Work that waits for memory to change, or for something outside the process.
    pub fn note_memory_wait(&self, stream: Stream, by: &Caller) {
        self.lock().issue(stream, by.origin(), Work { may_wait: true, ..Work::default() });
    }

    /// Work that may write anywhere, and wait for anything.
    pub fn note_opaque(&self, what: String, stream: Option<Stream>, by: &Caller) {
        let mut state = self.lock();
        state.assume_all_written();
        if !by.is_closed() {
            state.report_gap(what, by.origin());
        }
        drop(state);
        stream.inspect(|stream| self.note_memory_wait(*stream, by));
    }
}
