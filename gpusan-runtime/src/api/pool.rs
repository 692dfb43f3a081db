//! Stream-ordered allocation and its pools.

use gpusan_core::memory::MemoryKind;

use super::call::{Call, Cuda};
use crate::abi::pool::{MemoryLocation, PoolProperties};
use crate::abi::{AnyOut, In, Out};
use crate::backend::emulated::pool::MemoryPool;
use crate::backend::passthrough::Card;
use crate::error::{Refusal, Result, require};
use crate::model::allocations::Family;
use crate::model::command::Command;
use crate::model::{PoolId, StreamId};

const READ_WRITE: u32 = 3;

/// The numbers of `CUmemPool_attribute`.
mod attribute {
    pub const FIRST_SWITCH: u32 = 1;
    pub const LAST_SWITCH: u32 = 3;
    pub const RELEASE_THRESHOLD: u32 = 4;
    pub const RESERVED: u32 = 5;
    pub const RESERVED_HIGH: u32 = 6;
    pub const USED: u32 = 7;
    pub const USED_HIGH: u32 = 8;
}

/// `CUmemAccessDesc`
#[repr(C)]
pub struct AccessDescription {
    pub location: MemoryLocation,
    pub flags: u32,
}

fn forward_allocation(
    call: &Call,
    card: &'static Card,
    out: Out<u64>,
    size: u64,
    stream: StreamId,
) -> Result {
    let what = (size, MemoryKind::Device, Family::StreamOrdered(PoolId::default()));
    card.give_work(call.explicit(stream), call, |stream, _| {
        card.allocate(out, what, Some(stream), call)
    })
}

entry_points! { Cuda, call;
    fn cuMemAllocAsync, cudaMallocAsync [_ptsz] (out: Out<u64>, size: u64, stream: StreamId) {
        let (mut driver, stream) = call.stream(stream)?;
        let (_, pool) = driver.device_pools();
        out.make(|| driver.allocate_in_stream(size, pool, stream, call.site()))
    } passthrough(card) {
        forward_allocation(call, card, out, size, stream)
    }

    fn cuMemAllocFromPoolAsync, cudaMallocFromPoolAsync [_ptsz] (out: Out<u64>, size: u64, pool: PoolId, stream: StreamId) {
        let (mut driver, stream) = call.stream(stream)?;
        out.make(|| driver.allocate_in_stream(size, pool, stream, call.site()))
    } passthrough(card) {
        forward_allocation(call, card, out, size, stream)
    }

    fn cuMemFreeAsync, cudaFreeAsync [_ptsz] (address: u64, stream: StreamId) as Shared {
        call.submit(stream, Command::Free(address)).inspect_err(|_| call.note_refused_free(address))
    }

    fn cuDeviceGetDefaultMemPool, cudaDeviceGetDefaultMemPool(out: Out<PoolId>, device: i32) {
        out.set(call.device(device)?.device_pools().0)
    }

    fn cuDeviceGetMemPool, cudaDeviceGetMemPool(out: Out<PoolId>, device: i32) {
        out.set(call.device(device)?.device_pools().1)
    }

    fn cuDeviceSetMemPool, cudaDeviceSetMemPool(device: i32, pool: PoolId) {
        call.device(device)?.set_current_pool(pool)
    }

    fn cuMemPoolCreate, cudaMemPoolCreate(out: Out<PoolId>, properties: In<PoolProperties>) {
        let mut driver = call.driver()?;
        let properties = properties.get()?;
        properties.check()?;
        out.make(|| Ok(driver.pools.add(MemoryPool::new(properties.most_bytes))))
    }

    fn cuMemPoolDestroy, cudaMemPoolDestroy(pool: PoolId) {
        call.driver()?.destroy_pool(pool)
    } passthrough(card) {
        card.forward_without_quarantine(call)
    }

    fn cuMemPoolTrimTo, cudaMemPoolTrimTo(pool: PoolId, size: u64) {
        call.driver()?.pool(pool).map(|pool| pool.untrimmed = pool.untrimmed.min(size))
    } passthrough(card) {
        card.forward_without_quarantine(call)
    }

    fn cuMemPoolGetAttribute, cudaMemPoolGetAttribute(id: PoolId, number: u32, out: AnyOut) {
        use attribute::*;
        let mut driver = call.driver()?;
        let used = driver.host.allocations.pool_bytes(id);
        let pool = driver.pool(id)?;
        match number {
            FIRST_SWITCH..=LAST_SWITCH => out.cast().set(pool.reuse[(number - FIRST_SWITCH) as usize]),
            RELEASE_THRESHOLD => out.cast().set(pool.release_threshold),
            RESERVED => out.cast().set(pool.reserved(used)),
            USED => out.cast().set(used),
            RESERVED_HIGH | USED_HIGH => out.cast().set(pool.used_high.max(used)),
            _ => Err(Refusal::invalid(format!("there is no pool attribute {number}"))),
        }
    } passthrough(card) {
        card.forward_without_quarantine(call)
    }

    fn cuMemPoolSetAttribute, cudaMemPoolSetAttribute(pool: PoolId, number: u32, value: In<u64>) {
        use attribute::*;
        let mut driver = call.driver()?;
        let pool = driver.pool(pool)?;
        match number {
            FIRST_SWITCH..=LAST_SWITCH => pool.reuse[(number - FIRST_SWITCH) as usize] = value.cast().get()?,
            RELEASE_THRESHOLD => pool.release_threshold = value.get()?,
            RESERVED_HIGH | USED_HIGH if value.get()? == 0 => pool.used_high = 0,
            _ => return Err(Refusal::invalid(format!("pool attribute {number} cannot be set to this"))),
        }
        Ok(())
    }

    fn cuMemPoolGetAccess, cudaMemPoolGetAccess(out: Out<u32>, pool: PoolId, location: In<MemoryLocation>) {
        call.driver()?.pool(pool)?;
        out.set(if location.get()?.is_device()? { READ_WRITE } else { 0 })
    }

    fn cuMemPoolSetAccess, cudaMemPoolSetAccess(pool: PoolId, descriptions: In<AccessDescription>, count: usize) {
        call.driver()?.pool(pool)?;
        descriptions.all(count)?.into_iter().try_for_each(|description| {
            require!(CUDA_ERROR_INVALID_DEVICE: description.flags == READ_WRITE, "a pool's own device always has full access");
            description.location.check_is_device()
        })
    }

    /// Graphs hold no memory beyond what is in use.
    fn cuDeviceGraphMemTrim, cudaDeviceGraphMemTrim(device: i32) {
        call.device(device).map(drop)
    }
}
