//! Allocating and freeing.
//!
//! The driver is asked for a margin on both sides. An overrun then lands in no neighbour, and the
//! driver's own records hold no address of the program's memory, which would hide a leak.

use std::ptr::NonNull;
use std::sync::Arc;

use gpusan_core::fault::{AccessMode, BadFree, Fault};
use gpusan_core::launch::Touched;
use gpusan_core::memory::{AllocationId, MemoryKind, Region, Storage};

use super::context::current;
use super::pending::Work;
use super::real::Outcome;
use super::stream::Stream;
use super::{Caller, Card, Failure, Result, State};
use crate::backend::emulated::memory::Request;
use crate::error::{Code, Refusal};
use crate::model::ContextId;
use crate::model::allocations::{Allocation, Family, Release};
use crate::model::clock::Clock;
use crate::os::mapping;

/// The driver aligns device memory to this, and textures need it.
pub const DEVICE_MARGIN: u64 = 512;

impl State {
    /// Notes memory that the driver has handed out, in place of whatever we knew there.
    ///
    /// Only the program's own starts unwritten, and must be freed.
    pub(super) fn insert(
        &mut self,
        base: u64,
        margin: u64,
        request: Request,
        is_own: bool,
    ) -> AllocationId {
        let Request { size, kind, family, context, call, name } = request;
        while let Some(stale) = self.host.allocations.overlapping(base, size) {
            self.vacate(stale.region.id);
        }
        let storage = match NonNull::new(base as *mut u8).filter(|_| kind == MemoryKind::Pinned) {
            // SAFETY: it stays mapped until it is freed, and only the search for leaks reads it.
            Some(bytes) => unsafe { Storage::new(bytes, size, None, Box::new(())) },
            None => Storage::on_heap(0, None),
        };
        let id = AllocationId(self.host.order.next_seq().0);
        let region = Region { id, kind, name, base, size, storage: Some(Arc::new(storage)) };
        for (&holder, found) in &mut self.contexts {
            found.checker.add(base, region.object(), !is_own || holder != context);
        }
        let (owed, allocated, freed) = (is_own && family.must_be_released(), call, None);
        let allocation = Allocation { region, margin, family, context, allocated, freed, owed };
        self.host.allocations.insert(allocation);
        id
    }

    /// Notes that the driver may use an allocation's addresses for something else.
    pub(super) fn vacate(&mut self, id: AllocationId) {
        if let Some(base) = self.host.vacate(id) {
            self.contexts.values_mut().for_each(|context| context.checker.remove(base));
        }
    }

    /// Checks a free. `None` is for memory that only the driver knows.
    fn check_free(&mut self, address: u64, how: Release) -> Result<Option<&Allocation>> {
        let known = self.host.allocations.overlapping(address, 1);
        if known.is_none_or(|found| found.family == Family::Mapped) {
            return Ok(None);
        }
        let checked = self.host.allocations.check_free(address, how);
        checked.map(Some).map_err(|(object, why)| invalid_free(Fault::InvalidFree { object, why }))
    }

    /// A free of stream-ordered memory, which unordered work races with.
    fn free_in_order(&mut self, id: AllocationId, size: u64, stream: Option<Stream>, by: &Caller) {
        let bytes = std::iter::once(0..size).collect();
        let touched = vec![Touched { allocation: id, mode: AccessMode::Write, bytes }];
        let work = Work { touched, ..Work::default() };
        let (seq, done) = match stream {
            Some(stream) => (self.issue(stream, by.origin(), work), Clock::default()),
            None => {
                let stamp = self.issue_after(Clock::default(), ContextId(0), by.origin(), work);
                (stamp.seq, stamp.clock())
            }
        };
        self.host.allocations.free(id, seq, by.site.clone());
        self.quarantine(id, seq);
        self.finish(&done);
    }
}

fn invalid_free(fault: Fault) -> Failure {
    Refusal::fault(Code::CUDA_ERROR_INVALID_VALUE, fault).into()
}

impl Card {
    /// `call` asks the driver for so many bytes.
    pub fn allocate(
        &self,
        (size, kind, family): (u64, MemoryKind, Family),
        stream: Option<Stream>,
        by: &Caller,
        call: impl Fn(u64) -> Outcome<u64>,
    ) -> Result<u64> {
        let margin = match kind {
            _ if by.is_closed() => 0,
            MemoryKind::Device => DEVICE_MARGIN,
            _ => mapping::page_size(),
        };
        let context = stream.map_or_else(current, |stream| Ok(stream.context));
        let Some((context, bytes)) =
            context.ok().zip(size.checked_add(2 * margin)).filter(|_| size > 0)
        else {
            return Ok(call(size)?);
        };
        self.lock().context(context)?;
        self.bound_quarantine();
        let start = call(bytes).or_else(|status| {
            if !status.is(Code::CUDA_ERROR_OUT_OF_MEMORY) {
                return Err(status);
            }
            self.end_quarantine();
            call(bytes)
        })?;
        let request = Request::new(size, kind, family, context, by.site.clone());
        self.lock().insert(start + margin, margin, request, !by.is_closed());
        Ok(start + margin)
    }

    pub fn note_registered(&self, address: u64, size: u64, flags: u32, by: &Caller) -> Result {
        let family = Family::Registered { flags };
        let request = Request::new(size, MemoryKind::Pinned, family, current()?, by.site.clone());
        self.lock().insert(address, 0, request, false);
        Ok(())
    }

    /// `call` has the driver free what it allocated at an address, now or in `stream`.
    pub fn free(
        &self,
        address: u64,
        how: Release,
        stream: Option<Stream>,
        by: &Caller,
        call: impl FnOnce(u64) -> Outcome,
    ) -> Result {
        let mut state = self.lock();
        let Some(found) = state.check_free(address, how)? else {
            drop(state);
            return self.free_unknown(address, call);
        };
        let &Allocation { region: Region { id, size, .. }, margin, family, context, .. } = found;
        if let Some(status) = state.contexts.get(&context).and_then(|context| context.failure) {
            return Err(status.into());
        }
        if matches!(family, Family::StreamOrdered(_)) || stream.is_some() {
            state.free_in_order(id, size, stream, by);
            return Ok(());
        }
        // Whether the free may go on during a capture is for the driver to say.
        let is_kept = how != Release::Unregister && !state.has_captures();
        let work = state.host.order.context_work(context);
        drop(state);
        if is_kept || how == Release::Unregister && !self.lock().has_captures() {
            self.synchronize_context(context)?;
        }
        if !is_kept {
            call(address - margin)?;
        }
        let mut state = self.lock();
        let seq = state.host.order.next_seq();
        state.host.allocations.free(id, seq, by.site.clone());
        if !is_kept {
            state.vacate(id);
            return Ok(());
        }
        state.quarantine(id, seq);
        state.finish(&work);
        drop(state);
        self.trim_quarantine();
        Ok(())
    }

    fn free_unknown(&self, address: u64, call: impl FnOnce(u64) -> Outcome) -> Result {
        match call(address) {
            Ok(()) => self.lock().recognise(address, None),
            Err(status) if status.is(Code::CUDA_ERROR_INVALID_VALUE) => {
                let fault = Fault::InvalidFree { object: None, why: BadFree::NeverAllocated };
                return Err(invalid_free(fault));
            }
            Err(status) => return Err(status.into()),
        }
        Ok(())
    }
}
