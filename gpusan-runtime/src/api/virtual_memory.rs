//! Reserving addresses, and mapping memory into them.

use super::call::Cuda;
use crate::abi::pool::{AccessDescription, MemoryLocation, MemoryProperties};
use crate::abi::{In, Out};
use crate::backend::emulated::virtual_memory::GRANULARITY;
use crate::error::{Refusal, Result, require};

entry_points! { Cuda, call;
    fn cuMemGetAllocationGranularity(out: Out<u64>, properties: In<MemoryProperties>, option: u32) {
        const RECOMMENDED: u32 = 1;
        call.driver()?.physical_device(&properties.get()?)?;
        require!(option <= RECOMMENDED, "there is no kind of granularity {option}");
        out.set(GRANULARITY)
    }

    fn cuMemAddressReserve(out: Out<u64>, size: u64, alignment: u64, hint: u64, flags: u64) {
        let mut driver = call.driver()?;
        require!(flags == 0, "the flags must be 0");
        out.make(|| driver.reserve(size, alignment, hint, call.site()))
    } passthrough(card) {
        call.forward()?;
        out.get().map(|base| card.lock().note_reserved(base, size, call.site()))
    }

    fn cuMemAddressFree(address: u64, size: u64) {
        call.driver()?.free_addresses(address, size, call.site())
    } passthrough(card) {
        // Another thread may reserve the addresses as soon as the driver has them back.
        let mut state = card.lock();
        call.forward().map(|()| state.note_addresses_freed(address..address + size))
    }

    fn cuMemCreate(out: Out<u64>, size: u64, properties: In<MemoryProperties>, flags: u64) {
        let mut driver = call.driver()?;
        require!(flags == 0, "the flags must be 0");
        out.make(|| driver.create_physical(size, properties.get()?, call.site()))
    }

    fn cuMemRelease(handle: u64) {
        call.driver()?.release_physical(handle, call.site())
    }

    fn cuMemRetainAllocationHandle(out: Out<u64>, address: u64) as Probe {
        let mut driver = call.driver()?;
        out.make(|| driver.retain_physical(address))
    }

    fn cuMemGetAllocationPropertiesFromHandle(out: Out<MemoryProperties>, handle: u64) {
        out.set(call.driver()?.physical_properties(handle)?)
    }

    fn cuMemMap(address: u64, size: u64, offset: u64, handle: u64, flags: u64) {
        let mut driver = call.driver()?;
        require!(flags == 0, "the flags must be 0");
        driver.map(address, size, offset, handle, call.site())
    } passthrough(card) {
        call.forward().map(|()| card.lock().note_mapped(address..address + size, handle, call.site()))
    }

    fn cuMemUnmap(address: u64, size: u64) {
        call.driver()?.unmap(address, size, call.site())
    } passthrough(card) {
        card.unmap(address..address.saturating_add(size), call)
    }

    fn cuMemSetAccess(address: u64, size: u64, descriptions: In<AccessDescription>, count: usize) {
        call.driver()?.set_access(address, size, &descriptions.all(count)?)
    } passthrough(card) {
        call.forward()?;
        let read = |own: &AccessDescription| Ok((own.location.id as u32, own.permission()?));
        card.note_access(address..address + size, &descriptions.all(count)?.iter().map(read).collect::<Result<Vec<_>>>()?);
        Ok(())
    }

    fn cuMemGetAccess(out: Out<u64>, location: In<MemoryLocation>, address: u64) {
        let driver = call.driver()?;
        let device = driver.device_at(location.get()?)?;
        let mapping = driver.host.allocations.mappings.live_at(address);
        out.set(mapping.ok_or_else(|| Refusal::invalid("the address is not mapped"))?.permission(device) as u64)
    }
}
