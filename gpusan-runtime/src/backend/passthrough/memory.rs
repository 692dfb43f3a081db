//! Allocating and freeing.
//!
//! The driver is asked for a margin on both sides. An overrun then lands in no neighbour, and the
//! driver's own records hold no address of the program's memory, which would hide a leak.

use std::ptr::NonNull;

use gpusan_core::fault::{BadFree, Fault};
use gpusan_core::memory::{AllocationId, MemoryKind, Region, Storage};

use super::context::current;
use super::pending::Deferred;
use super::real::{self, get};
use super::{Card, CardState};
use crate::abi::Out;
use crate::backend::ApiCall;
use crate::error::{Code, Refusal, Result};
use crate::model::allocations::{Allocation, Family, NewAllocation, Release};
use crate::model::clock::Clock;
use crate::model::command::Command;
use crate::model::order::{Position, StreamRef};
use crate::model::submit::{Timing, Work};
use crate::model::{CallSite, ContextId};
use crate::os::mapping;

/// The driver aligns device memory to this, and textures need it.
pub const DEVICE_MARGIN: u64 = 512;
/// How much of one pinned allocation starts unwritten. It may be write-combined, and so slow to read.
const MOST_FILLED: u64 = 16 << 20;

impl CardState {
    /// Notes memory that the driver has handed out, in place of whatever we knew there.
    ///
    /// Only the program's own starts unwritten, and must be freed.
    pub(super) fn insert(
        &mut self,
        base: u64,
        margin: u64,
        request: NewAllocation,
        is_own: bool,
    ) -> AllocationId {
        let NewAllocation { size, kind, context, family, .. } = request;
        while let Some(stale) = self.host.allocations.overlapping(base, size) {
            self.vacate(stale.region.id);
        }
        let storage = match NonNull::new(base as *mut u8).filter(|_| kind == MemoryKind::Pinned) {
            Some(bytes) => {
                let is_tracked = is_own && self.settings.checks.init;
                let state = self.host.state_of_new(&request).filter(|_| is_tracked);
                // SAFETY: it stays mapped until it is freed, and we write to it only while it is new.
                unsafe { Storage::new(bytes, size, state, Box::new(())) }
            }
            None => Storage::on_heap(0, None),
        };
        let seq = self.host.order.next_seq();
        let region = self.host.allocations.insert(request, seq, (base, margin), storage, is_own);
        if kind == MemoryKind::Pinned && (is_own || matches!(family, Family::Registered { .. })) {
            self.host.watch(region.id);
            self.host.fill_new(region.id, MOST_FILLED);
        }
        for (&holder, found) in &mut self.contexts {
            found.checker.add(base, region.object(), !is_own || holder != context);
        }
        region.id
    }

    /// Notes that the driver may use an allocation's addresses for something else.
    pub(super) fn vacate(&mut self, id: AllocationId) {
        if let Some(base) = self.host.vacate(id) {
            self.contexts.values_mut().for_each(|context| context.checker.remove(base));
        }
    }

    /// Only the quarantine gives the driver a stream-ordered free, once no work can use the memory.
    pub(super) fn start_free(
        &mut self,
        work: Work,
        position: &Position,
        deferred: Deferred,
    ) -> Clock {
        let stamp = self.enqueue(position, work.origin.clone(), deferred);
        if let Some(id) = work.freed() {
            self.host.allocations.free(id, stamp.seq, work.origin.call);
            self.quarantine(id, stamp.seq);
        }
        let end = stamp.clock();
        self.finish(&if position.is_in_stream() { Clock::default() } else { end.clone() });
        end
    }
}

impl Card {
    /// For the calls whose first arguments are the place for the address, and the size.
    pub fn allocate(
        &self,
        out: Out<u64>,
        what: (u64, MemoryKind, Family),
        stream: Option<StreamRef>,
        call: &ApiCall,
    ) -> Result {
        let ask = |size| {
            let mut start = 0u64;
            call.forward_with(&[(0, &raw mut start as u64), (1, size)]).map(|()| start)
        };
        out.make(|| self.allocate_with(what, stream, &call.site(), ask))
    }

    /// The margins are as wide as the driver aligns rows.
    pub fn allocate_rows(
        &self,
        [out, pitch_out]: [Out<u64>; 2],
        [width, height]: [u64; 2],
        call: &ApiCall,
    ) -> Result {
        let pitch = width.checked_next_multiple_of(DEVICE_MARGIN);
        let size = pitch.and_then(|pitch| pitch.checked_mul(height));
        let Some((pitch, size @ 1..)) = pitch.zip(size) else { return call.forward() };
        pitch_out.set(pitch)?;
        let ask = |size| Ok(get(|start| real::cuMemAlloc_v2(start, size))?);
        out.make(|| {
            self.allocate_with((size, MemoryKind::Device, Family::Plain), None, &call.site(), ask)
        })?;
        out.get().map(|address| self.lock().host.note_rows(address, width, pitch))
    }

    /// `call` asks the driver for so many bytes.
    fn allocate_with(
        &self,
        (size, kind, family): (u64, MemoryKind, Family),
        stream: Option<StreamRef>,
        by: &CallSite,
        call: impl Fn(u64) -> Result<u64>,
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
            return call(size);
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
        let request = NewAllocation::new(size, kind, family, context, by.clone());
        let (address, mut state) = (start + margin, self.forwarder(None));
        state.insert(address, margin, request, !by.is_closed());
        if let Some(position) = stream.map(Position::end_of) {
            state.submit(
                Command::Allocate { address, size },
                by,
                &position,
                Timing::Asynchronous,
            )?;
        }
        Ok(address)
    }

    pub fn note_registered(&self, address: u64, size: u64, flags: u32, by: &CallSite) -> Result {
        let family = Family::Registered { flags };
        let request = NewAllocation::new(size, MemoryKind::Pinned, family, current()?, by.clone());
        self.lock().insert(address, 0, request, false);
        Ok(())
    }

    /// A call whose first argument is the address to free, now or in `stream`.
    pub fn free(
        &self,
        address: u64,
        how: Release,
        stream: Option<StreamRef>,
        call: &ApiCall,
    ) -> Result {
        let (by, mut state) = (call.site(), self.forwarder(None));
        let known = state.host.allocations.overlapping(address, 1);
        if known.is_none_or(|found| found.family == Family::Mapped) {
            drop(state);
            return self.free_foreign(address, call);
        }
        let found = state.host.allocations.check_call_to_free(address, how)?;
        let &Allocation { region: Region { id, .. }, margin, family, context, .. } = found;
        if let Some(status) = state.contexts.get(&context).and_then(|context| context.failure) {
            return Err(status.into());
        }
        if matches!(family, Family::StreamOrdered(_)) || stream.is_some() {
            let position = stream.map_or(Position::unordered(ContextId(0)), Position::end_of);
            return state
                .submit(Command::Free(address), &by, &position, Timing::Asynchronous)
                .map(drop);
        }
        // Whether the free may go on during a capture is for the driver to say.
        let is_kept = how != Release::Unregister && !state.has_captures();
        let work = state.host.order.context_work(context);
        drop(state);
        if is_kept || how == Release::Unregister && !self.lock().has_captures() {
            self.synchronize_context(context)?;
        }
        if !is_kept {
            call.forward_with(&[(0, address - margin)])?;
        }
        let mut state = self.lock();
        let seq = state.host.order.next_seq();
        state.host.allocations.free(id, seq, by);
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

    /// A free of memory that only the driver knows.
    fn free_foreign(&self, address: u64, call: &ApiCall) -> Result {
        let code = Code::CUDA_ERROR_INVALID_VALUE;
        let fault = Fault::InvalidFree { object: None, why: BadFree::NeverAllocated };
        call.forward()
            .map_err(|own| if own.is(code) { Refusal::fault(code, fault) } else { own })?;
        self.lock().recognise(address, None);
        Ok(())
    }
}
