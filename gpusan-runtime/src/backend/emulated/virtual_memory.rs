//! The virtual memory calls.
//!
//! A reservation has pages of this process behind all of it, and mapping puts the shared pages of
//! physical memory in their place. Which bytes are written moves with them. Memory that is mapped
//! twice at once counts as written, since the two mappings cannot share that knowledge.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use gpusan_core::definedness::Definedness;
use gpusan_core::memory::{MemoryKind, Region, Storage};

use super::Driver;
use super::addresses::AddressKind;
use super::memory::out_of_memory;
use crate::abi::pool::{AccessDescription, MemoryProperties};
use crate::error::{Code, Refusal, Result, require};
use crate::model::allocations::{Family, NewAllocation, Release};
use crate::model::{CallSite, ContextId};
use crate::os::mapping::{self, Pages};

pub const GRANULARITY: u64 = 2 << 20;
/// How long an unmapping waits for earlier work that waits in turn for the program.
const PATIENCE: Duration = Duration::from_secs(1);

/// Memory from `cuMemCreate`, which lives while it is retained or mapped.
pub struct PhysicalMemory {
    region: Region,
    properties: MemoryProperties,
    retained: u32,
    /// Where each of its mappings starts.
    mapped_at: Vec<u64>,
}

fn check_size(size: u64) -> Result {
    require!(
        size > 0 && size.is_multiple_of(GRANULARITY),
        "the size is {size}, and must be a multiple of the granularity, {GRANULARITY}"
    );
    Ok(())
}

fn storage(region: &Region) -> &Arc<Storage> {
    region.storage.as_ref().expect("live memory has storage")
}

/// The pages of this process behind some addresses of a reservation, with their state.
fn part(reservation: &Region, addresses: &Range<u64>) -> Storage {
    let base = reservation.base;
    Storage::window(storage(reservation), addresses.start - base..addresses.end - base)
}

fn pages(part: &Storage) -> Range<u64> {
    part.as_ptr() as u64..part.as_ptr() as u64 + part.size()
}

fn copy_state(to: &Storage, from: Option<&Storage>, size: u64) {
    if let Some(state) = &to.definedness {
        state.copy_from(0, from.and_then(|from| from.definedness.as_ref()), 0, size);
    }
}

impl Driver {
    fn allocate_pages(
        &mut self,
        pages: Option<Pages>,
        alignment: u64,
        request: NewAllocation,
    ) -> Result<Region> {
        let (pages, size) = (pages.ok_or_else(out_of_memory)?, request.size);
        let base = self.take_address(AddressKind::Device, size, alignment)?;
        let state = self.device.settings.checks.init.then(|| Definedness::unwritten(size));
        // SAFETY: the pages cover the size, and stay mapped until they are dropped.
        let storage = unsafe { Storage::new(pages.start(), size, state, Box::new(pages)) };
        Ok(self.record(base, AddressKind::Device.margin(size), storage, request))
    }

    /// The address that the program would like is only a hint, and is never granted.
    pub fn reserve(&mut self, size: u64, alignment: u64, hint: u64, call: CallSite) -> Result<u64> {
        check_size(size)?;
        require!(hint.is_multiple_of(GRANULARITY), "the address is no multiple of the granularity");
        require!(alignment.count_ones() <= 1, "the alignment, {alignment}, is no power of two");
        let (kind, family) = (MemoryKind::Reserved, Family::Reserved);
        let request = NewAllocation::new(size, kind, family, ContextId::default(), call);
        Ok(self.allocate_pages(Pages::private(size), alignment.max(GRANULARITY), request)?.base)
    }

    pub fn free_addresses(&mut self, address: u64, size: u64, call: CallSite) -> Result {
        let memory = &mut self.host.allocations;
        let Region { id, size: reserved, .. } =
            memory.check_call_to_free(address, Release::FreeAddresses)?.region;
        memory.excuse(id);
        require!(size == reserved, "the size is {size}, and {reserved} bytes were reserved");
        let addresses = address..address + size;
        require!(
            memory.mappings.live_in(addresses.clone()).next().is_none(),
            "some of the addresses are still mapped"
        );
        memory.mappings.forget(addresses);
        let seq = self.host.order.next_seq();
        self.host.allocations.free(id, seq, call);
        self.retire();
        Ok(())
    }

    pub fn physical_device(&self, properties: &MemoryProperties) -> Result<u32> {
        const PINNED: u32 = 1;
        require!(properties.allocation_type == PINNED, "the allocation type is not set");
        self.device_at(properties.location)
    }

    pub fn create_physical(
        &mut self,
        size: u64,
        properties: MemoryProperties,
        call: CallSite,
    ) -> Result<u64> {
        let device = self.physical_device(&properties)?;
        check_size(size)?;
        if size > self.free_bytes(device) {
            return Err(out_of_memory());
        }
        let request = NewAllocation::new(
            size,
            MemoryKind::Device,
            Family::Physical,
            self.primary_of(device),
            call,
        );
        let region = self.allocate_pages(Pages::shared(size), 1, request)?;
        let handle = region.base;
        self.physical.insert(
            handle,
            PhysicalMemory { region, properties, retained: 1, mapped_at: Vec::new() },
        );
        Ok(handle)
    }

    fn physical(&mut self, handle: u64) -> Result<&mut PhysicalMemory> {
        let found = self.physical.get_mut(&handle);
        found.ok_or_else(|| Refusal::invalid("the handle was released, or never created"))
    }

    pub fn physical_properties(&mut self, handle: u64) -> Result<MemoryProperties> {
        Ok(self.physical(handle)?.properties)
    }

    pub fn retain_physical(&mut self, address: u64) -> Result<u64> {
        let mapping = self.host.allocations.mappings.live_at(address);
        // Programs ask this to learn whether an address is such memory.
        let handle = mapping.ok_or(Refusal::expected(Code::CUDA_ERROR_INVALID_VALUE))?.handle;
        self.physical(handle)?.retained += 1;
        Ok(handle)
    }

    pub fn release_physical(&mut self, handle: u64, call: CallSite) -> Result {
        let id = self.host.allocations.check_call_to_free(handle, Release::DropHandle)?.region.id;
        let physical = self.physical(handle)?;
        require!(physical.retained > 0, "the handle was already released");
        physical.retained -= 1;
        if physical.retained == 0 {
            self.host.allocations.excuse(id);
        }
        self.free_if_unused(handle, call);
        Ok(())
    }

    fn free_if_unused(&mut self, handle: u64, call: CallSite) {
        let is_unused = |own: &PhysicalMemory| own.retained == 0 && own.mapped_at.is_empty();
        if self.physical.get(&handle).is_some_and(is_unused)
            && let Some(physical) = self.physical.remove(&handle)
        {
            let seq = self.host.order.next_seq();
            self.host.allocations.free(physical.region.id, seq, call);
            self.retire();
        }
    }

    /// The reservation that holds all of a range of whole granules.
    fn reservation(&self, address: u64, size: u64) -> Result<(Region, Range<u64>)> {
        check_size(size)?;
        require!(
            address.is_multiple_of(GRANULARITY),
            "the address is no multiple of the granularity"
        );
        let found = self.host.allocations.live_at(address);
        let found =
            found.filter(|found| found.family == Family::Reserved && size <= found.end() - address);
        let found =
            found.ok_or_else(|| Refusal::invalid("the range is not within one reservation"))?;
        Ok((found.region.clone(), address..address + size))
    }

    /// The mappings in a range, with their handles. None may reach out of it.
    fn whole_mappings(&self, addresses: &Range<u64>) -> Result<Vec<(Range<u64>, u64)>> {
        let live = self.host.allocations.mappings.live_in(addresses.clone());
        let all = Vec::from_iter(live.map(|mapping| (mapping.addresses.clone(), mapping.handle)));
        let is_whole = |own: &Range<u64>| addresses.start <= own.start && own.end <= addresses.end;
        require!(
            all.iter().all(|(own, _)| is_whole(own)),
            "the range holds only a part of a mapping"
        );
        Ok(all)
    }

    pub fn map(
        &mut self,
        address: u64,
        size: u64,
        offset: u64,
        handle: u64,
        call: CallSite,
    ) -> Result {
        let whole = self.physical(handle)?.region.size;
        require!(
            CUDA_ERROR_NOT_SUPPORTED: (offset, size) == (0, whole),
            "a mapping takes all {whole} bytes of its handle, from offset 0"
        );
        let (reservation, addresses) = self.reservation(address, size)?;
        let is_free = self.host.allocations.mappings.live_in(addresses.clone()).next().is_none();
        require!(is_free, "some of the addresses are already mapped");
        let PhysicalMemory { region, mapped_at, .. } = self.physical(handle)?;
        let (source, target, others) =
            (storage(region).clone(), part(&reservation, &addresses), mapped_at.clone());
        // SAFETY: the pages are the reservation's, and nothing is mapped there.
        if !unsafe { mapping::alias(pages(&target), source.as_ptr() as u64) } {
            return Err(out_of_memory());
        }
        mapped_at.push(address);
        copy_state(&target, others.is_empty().then_some(&source), size);
        for other in others {
            let (reservation, addresses) = self.reservation(other, size)?;
            copy_state(&part(&reservation, &addresses), None, size);
        }
        self.host.map(addresses, handle, call);
        Ok(())
    }

    pub fn unmap(&mut self, address: u64, size: u64, call: CallSite) -> Result {
        self.drain(PATIENCE);
        let (reservation, addresses) = self.reservation(address, size)?;
        for (own, handle) in self.whole_mappings(&addresses)? {
            let (physical, old) = (self.physical(handle)?, part(&reservation, &own));
            physical.mapped_at.retain(|&start| start != own.start);
            copy_state(storage(&physical.region), Some(&old), old.size());
            // SAFETY: the pages are the reservation's, and stay mapped for work that still has them.
            unsafe { mapping::renew(pages(&old), libc::MAP_PRIVATE) };
            self.free_if_unused(handle, call.clone());
        }
        self.host.unmap(addresses, &call);
        Ok(())
    }

    pub fn set_access(&mut self, address: u64, size: u64, granted: &[AccessDescription]) -> Result {
        let (_, addresses) = self.reservation(address, size)?;
        let mapped: u64 =
            self.whole_mappings(&addresses)?.iter().map(|(own, _)| own.end - own.start).sum();
        require!(mapped == size, "some of the addresses are not mapped");
        require!(!granted.is_empty(), "no access is described");
        for description in granted {
            let device =
                self.device_at(description.location).map_err(|refusal| match refusal.code {
                    Code::CUDA_ERROR_INVALID_DEVICE => {
                        refusal.with_code(Code::CUDA_ERROR_INVALID_VALUE)
                    }
                    _ => refusal,
                })?;
            let permission = description.permission()?;
            self.host.allocations.mappings.permit(addresses.clone(), device, permission);
        }
        Ok(())
    }
}
