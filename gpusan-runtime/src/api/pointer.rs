//! Questions about pointers, and hints about managed memory.
//!
//! Programs ask about any pointer to learn what it is, so an unknown one is no finding.

use gpusan_core::memory::MemoryKind;

use super::call::Cuda;
use crate::abi::batch::starts_of_attributes;
use crate::abi::pool::MemoryLocation;
use crate::abi::{AnyOut, In, Out};
use crate::backend::emulated::Driver;
use crate::error::{Code, Refusal, Result, require};
use crate::model::StreamId;
use crate::model::allocations::{Allocation, Family};

const HOST_DEVICE: i32 = -1;
const NO_DEVICE: i32 = -2;
const DEVICE_MAP: u32 = 2;
const SYNC_MEMOPS: u32 = 6;

fn unknown() -> Refusal {
    Refusal::expected(Code::CUDA_ERROR_INVALID_VALUE)
}

pub fn allocation(driver: &Driver, address: u64) -> Result<&Allocation> {
    let memory = &driver.host.allocations;
    let is_backed = |found: &&Allocation| {
        found.family != Family::Reserved || memory.mappings.live_at(address).is_some()
    };
    memory.live_at(address).filter(is_backed).ok_or_else(unknown)
}

/// Writes a `CUpointer_attribute` of an address, which is in the allocation if there is one.
fn write_attribute(
    driver: &Driver,
    out: AnyOut,
    attribute: u32,
    address: u64,
    found: Option<&Allocation>,
) -> Result {
    let wide = |value: fn(&Allocation) -> u64| out.cast().set(found.map_or(0, value));
    let narrow = |value: fn(&Allocation) -> u32| out.cast().set(found.map_or(0, value));
    let address_if = |known: bool| out.cast().set(if known { address } else { 0 });
    match attribute {
        1 => wide(|found| found.context.0),
        2 => narrow(|found| if found.region.kind == MemoryKind::Pinned { 1 } else { 2 }),
        3 => address_if(found.is_some()),
        4 => address_if(found.is_none_or(|found| found.region.kind.is_host_visible())),
        SYNC_MEMOPS => narrow(|found| found.syncs_memops.into()),
        10 | 15 | 21 => narrow(|_| 0),
        7 | 20 => wide(|found| found.region.id.0),
        8 => narrow(|found| (found.region.kind == MemoryKind::Managed).into()),
        9 => out
            .cast()
            .set(found.map_or(NO_DEVICE, |found| driver.device_holding(found, address) as i32)),
        11 | 19 => wide(|found| found.region.base),
        12 | 18 => wide(|found| found.region.size),
        13 => narrow(|_| 1),
        14 => wide(|_| 0),
        16 => narrow(|_| 3),
        17 => wide(|found| if let Family::StreamOrdered(pool) = found.family { pool.0 } else { 0 }),
        5 => Err(Refusal::unsupported("peer-to-peer tokens")),
        _ => Err(Refusal::invalid(format!("there is no pointer attribute {attribute}"))),
    }
}

/// Managed memory is always where both sides can reach it, so a valid hint has nothing to do.
fn check_managed(driver: &Driver, address: u64, size: u64) -> Result {
    let region = driver.host.allocations.live_at(address).map(|found| &found.region);
    let is_managed =
        region.is_some_and(|r| r.kind == MemoryKind::Managed && size <= r.base + r.size - address);
    require!(is_managed, "the range is not within one allocation of managed memory");
    Ok(())
}

fn check_advice(driver: &mut Driver, address: u64, size: u64, advice: u32) -> Result {
    driver.current()?;
    require!((1..=6).contains(&advice), "there is no advice {advice}");
    require!(size > 0, "the range is empty");
    check_managed(driver, address, size)
}

entry_points! { Cuda, call;
    fn cuPointerGetAttribute(out: AnyOut, attribute: u32, address: u64) as Probe {
        const HOST_POINTER: u32 = 4;
        let driver = call.driver()?;
        let found = allocation(&driver, address)?;
        if attribute == HOST_POINTER && !found.region.kind.is_host_visible() {
            return Err(unknown());
        }
        write_attribute(&driver, out, attribute, address, Some(found))
    }

    fn cuPointerGetAttributes(count: u32, attributes: In<u32>, outs: In<AnyOut>, address: u64) as Probe {
        let driver = call.driver()?;
        require!(count > 0, "no attribute is asked for");
        (0..count as usize).try_for_each(|index| {
            let found = allocation(&driver, address).ok();
            write_attribute(&driver, outs.at(index).get()?, attributes.at(index).get()?, address, found)
        })
    }

    fn cuPointerSetAttribute(value: In<u8>, attribute: u32, address: u64) {
        let mut driver = call.driver()?;
        require!(attribute == SYNC_MEMOPS, "pointer attribute {attribute} cannot be set");
        let is_known = driver.host.allocations.set_syncs_memops(address, value.get()? != 0);
        require!(is_known, "the address is in no allocation");
        Ok(())
    } passthrough(card) {
        call.forward()?;
        if attribute == SYNC_MEMOPS {
            card.lock().host.allocations.set_syncs_memops(address, value.get()? != 0);
        }
        Ok(())
    }

    fn cuMemGetAddressRange_v2(base: Out<u64>, size: Out<u64>, address: u64) as Probe {
        let mut driver = call.driver()?;
        driver.current()?;
        let found = allocation(&driver, address).map_err(|refusal| refusal.with_code(Code::CUDA_ERROR_NOT_FOUND))?;
        let mapping = driver.host.allocations.mappings.live_at(address);
        let range = mapping.map_or(found.region.base..found.end(), |mapping| mapping.addresses.clone());
        base.set_if_given(range.start)?;
        size.set_if_given(range.end - range.start)
    } passthrough(card) {
        call.forward()?;
        let state = card.lock();
        let Some(found) = state.host.allocations.live_at(address).filter(|found| found.margin > 0) else { return Ok(()) };
        base.set_if_given(found.region.base)?;
        size.set_if_given(found.region.size)
    }

    fn cuMemHostGetDevicePointer_v2, cudaHostGetDevicePointer(out: Out<u64>, address: u64, flags: u32) as Probe {
        let mut driver = call.driver()?;
        driver.current()?;
        require!(flags == 0, "the flags must be 0");
        let is_pinned = allocation(&driver, address)?.region.kind.is_host_visible();
        out.set(is_pinned.then_some(address).ok_or_else(unknown)?)
    }

    fn cuMemHostGetFlags, cudaHostGetFlags(out: Out<u32>, address: u64) as Probe {
        let mut driver = call.driver()?;
        driver.current()?;
        match allocation(&driver, address)?.family {
            Family::Pinned { flags } | Family::Registered { flags } => out.set(flags | DEVICE_MAP),
            _ => Err(unknown()),
        }
    }

    fn cuMemAdvise, cudaMemAdvise(address: u64, size: u64, advice: u32, device: i32) {
        check_advice(&mut call.driver()?, address, size, advice)
    }

    fn cuMemAdvise_v2, cudaMemAdvise_v2(address: u64, size: u64, advice: u32, location: MemoryLocation) {
        check_advice(&mut call.driver()?, address, size, advice)
    }

    fn cuMemPrefetchAsync, cudaMemPrefetchAsync [_ptsz] (address: u64, size: u64, device: i32, stream: StreamId) {
        check_managed(&call.stream(stream)?.0, address, size)?;
        if device == HOST_DEVICE { Ok(()) } else { call.device(device).map(drop) }
    }

    fn cuMemPrefetchAsync_v2, cudaMemPrefetchAsync_v2 [_ptsz] (address: u64, size: u64, location: MemoryLocation, flags: u32, stream: StreamId) {
        check_managed(&call.stream(stream)?.0, address, size)?;
        require!(flags == 0, "the flags must be 0");
        call.driver()?.locate(location).map(drop)
    }

    /// Each of the `places` holds from the range that `firsts` names for it.
    fn cuMemPrefetchBatchAsync, cudaMemPrefetchBatchAsync [_ptsz] (
        addresses: In<u64>, sizes: In<u64>, count: usize,
        places: In<MemoryLocation>, firsts: In<usize>, place_count: usize, flags: u64, stream: StreamId,
    ) {
        require!(call.explicit(stream) != StreamId::LEGACY, "a batch cannot go into the legacy default stream");
        require!(flags == 0, "the flags must be 0");
        starts_of_attributes(firsts, place_count, count)?;
        let (driver, _) = call.stream(stream)?;
        for (address, size) in addresses.all(count)?.into_iter().zip(sizes.all(count)?) {
            check_managed(&driver, address, size)?;
        }
        places.all(place_count)?.into_iter().try_for_each(|place| driver.locate(place).map(drop))
    }

    fn cuStreamAttachMemAsync, cudaStreamAttachMemAsync [_ptsz] (stream: StreamId, address: u64, size: u64, flags: u32) {
        check_managed(&call.stream(stream)?.0, address, size)?;
        require!(matches!(flags, 1 | 2 | 4), "managed memory is attached globally, to the host or to one stream");
        Ok(())
    }
}
