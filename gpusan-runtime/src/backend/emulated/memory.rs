//! Allocating and freeing.

use std::ops::Range;
use std::ptr::NonNull;

use gpusan_core::definedness::Definedness;
use gpusan_core::memory::{MemoryKind, Region, Storage};

use super::Driver;
use super::addresses::AddressKind;
use super::profile::MEMORY_BYTES;
use crate::error::{Code, Refusal, Result, require};
use crate::model::CallSite;
use crate::model::allocations::{Allocation, Family, NewAllocation, Release};
use crate::model::command::Command;
use crate::model::order::Position;
use crate::model::submit::{Timing, submit};
use crate::os::mapping;

/// How much of one pinned or managed allocation starts unwritten.
const MOST_FILLED: u64 = 64 << 20;

fn address_kind(kind: MemoryKind) -> AddressKind {
    if kind.is_host_visible() { AddressKind::HostVisible } else { AddressKind::Device }
}

/// Gives the pages of pinned or managed memory back when its storage is dropped.
struct HostPages(Range<u64>);

impl Drop for HostPages {
    fn drop(&mut self) {
        // SAFETY: the pages are in our own reservation, and no other allocation shares them.
        unsafe {
            mapping::discard(self.0.start..self.0.end.next_multiple_of(mapping::page_size()))
        };
    }
}

pub fn out_of_memory() -> Refusal {
    Refusal::expected(Code::CUDA_ERROR_OUT_OF_MEMORY)
}

impl Driver {
    pub fn free_bytes(&self, device: u32) -> u64 {
        let memory = &self.host.allocations;
        let homes = self.homes.iter().filter(|&(_, &home)| device == 0 || home == device);
        let listed: u64 = homes.map(|(&context, _)| memory.context_bytes(context)).sum();
        // Device 0 has all that the others do not.
        MEMORY_BYTES.saturating_sub(if device == 0 {
            memory.device_bytes() - listed
        } else {
            listed
        })
    }

    pub(super) fn take_address(
        &mut self,
        kind: AddressKind,
        size: u64,
        alignment: u64,
    ) -> Result<u64> {
        let state = &mut **self;
        state
            .addresses
            .take(kind, size, alignment, &mut state.host.allocations)
            .ok_or_else(out_of_memory)
    }

    pub fn allocate(&mut self, request: NewAllocation) -> Result<Region> {
        let room = if matches!(request.kind, MemoryKind::Device | MemoryKind::Array) {
            self.free_bytes(self.device_of(request.context))
        } else {
            MEMORY_BYTES
        };
        if request.size > room {
            return Err(out_of_memory());
        }
        let base = self.take_address(address_kind(request.kind), request.size, 1)?;
        Ok(self.allocate_at(base, request))
    }

    /// `base` must come from [`Self::take_address`] for such a request.
    pub(super) fn allocate_at(&mut self, base: u64, request: NewAllocation) -> Region {
        let size = request.size;
        let storage = if request.kind.is_host_visible() {
            let bytes = NonNull::new(base as *mut u8).expect("a reserved address is not null");
            let state =
                self.host.state_of_new(&request).filter(|_| self.device.settings.checks.init);
            // SAFETY: the reservation is mapped for good, and an access to a page that is closed goes on.
            unsafe { Storage::new(bytes, size, state, Box::new(HostPages(base..base + size))) }
        } else {
            let state = self.device.settings.checks.init.then(|| Definedness::unwritten(size));
            // A variable starts as zeros, but a copy may yet bring it unwritten bytes.
            if request.family == Family::Variable && request.kind != MemoryKind::Condition {
                state.iter().for_each(|state| state.mark_written(0..size));
            }
            Storage::on_heap(size, state)
        };
        let margin = address_kind(request.kind).margin(size);
        self.record(base, margin, storage, request)
    }

    pub(super) fn record(
        &mut self,
        base: u64,
        margin: u64,
        storage: Storage,
        request: NewAllocation,
    ) -> Region {
        let (seq, size) = (self.host.order.next_seq(), request.size);
        let is_owed = self.failure(request.context).is_none();
        let region = self.host.allocations.insert(request, seq, (base, margin), storage, is_owed);
        if region.kind.is_host_visible() {
            self.host.watch(region.id);
            self.host.fill_new(region.id, MOST_FILLED);
        }
        let (allocated, reporter) =
            (self.host.allocations.device_bytes().max(size), self.device.reporter);
        self.watchdog.watch(allocated, reporter);
        region
    }

    /// An allocation in the current context, by a call that is not stream-ordered.
    pub fn allocate_now(
        &mut self,
        size: u64,
        kind: MemoryKind,
        family: Family,
        call: CallSite,
    ) -> Result<u64> {
        let context = self.current()?;
        self.forbid_during_capture()?;
        Ok(self.allocate(NewAllocation::new(size, kind, family, context, call))?.base)
    }

    /// # Safety
    ///
    /// The memory must stay valid until it is unregistered or its context ends.
    pub unsafe fn register(
        &mut self,
        address: u64,
        size: u64,
        flags: u32,
        call: CallSite,
    ) -> Result {
        let context = self.current()?;
        self.forbid_during_capture()?;
        let bytes = NonNull::new(address as *mut u8).filter(|_| size > 0);
        let bytes = bytes.ok_or_else(|| Refusal::invalid("the range is null or empty"))?;
        require!(!mapping::is_reserved(address), "the range is memory that the driver allocated");
        require!(mapping::is_mapped(address, size), "the range is not all mapped");
        require!(
            CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED: !self.host.allocations.overlaps(address, size),
            "the range overlaps one that is registered"
        );
        // SAFETY: the caller keeps the memory valid, and the device address is the host's.
        let storage = unsafe { Storage::new(bytes, size, None, Box::new(())) };
        let request = NewAllocation::new(
            size,
            MemoryKind::Pinned,
            Family::Registered { flags },
            context,
            call,
        );
        self.record(address, 0, storage, request);
        Ok(())
    }

    /// A free by a call that is not stream-ordered.
    pub fn free_now(&mut self, address: u64, how: Release, call: CallSite) -> Result {
        // It needs no current context, but one that has failed refuses it.
        self.current_handle().map(|current| self.check_not_failed(current)).transpose()?;
        self.check_launched(address)?;
        let &Allocation { family, context, region: Region { id, .. }, .. } =
            self.host.allocations.check_call_to_free(address, how)?;
        self.forbid_during_capture()?;
        if matches!(family, Family::StreamOrdered(_)) {
            // Such memory is freed at once, whatever still uses it.
            let freed = submit(
                self,
                Command::Free(address),
                &call,
                &Position::unordered(context),
                Timing::Asynchronous,
            )?;
            self.advance(&freed);
            return Ok(());
        }
        let seq = self.host.order.next_seq();
        self.host.allocations.free(id, seq, call);
        self.wait_on_host(&self.host.order.context_work(context));
        self.retire();
        self.notice_failure(context)
    }

    pub(super) fn check_launched(&self, address: u64) -> Result {
        let exists = !self.addresses.promised.contains_key(&address)
            || self.host.allocations.overlaps(address, 1);
        require!(exists, "the graph that would allocate this memory has not been launched");
        Ok(())
    }

    pub(super) fn retire(&mut self) {
        let oldest = self.queue.oldest_unfinished();
        self.host.retire(oldest);
    }
}
