//! Stream-ordered allocation and its pools.

use gpusan_core::memory::MemoryKind;

use super::call::{Call, Cuda};
use crate::abi::pool::{AccessDescription, MemoryLocation, PoolProperties};
use crate::abi::{AnyOut, In, Out};
use crate::backend::emulated::pool::MemoryPool;
use crate::backend::passthrough::Card;
use crate::error::{Refusal, Result, require};
use crate::model::allocations::Family;
use crate::model::command::Command;
use crate::model::mappings::Permission;
use crate::model::{PoolId, StreamId};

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
        let device = driver.device_of(stream.context);
        let (_, pool) = driver.device_pools(device);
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
        out.set(call.device(device)?.device_pools(device as u32).0)
    }

    fn cuDeviceGetMemPool, cudaDeviceGetMemPool(out: Out<PoolId>, device: i32) {
        out.set(call.device(device)?.device_pools(device as u32).1)
    }

    fn cuDeviceSetMemPool, cudaDeviceSetMemPool(device: i32, pool: PoolId) {
        call.device(device)?.set_current_pool(device as u32, pool)
    }

    fn cuMemPoolCreate, cudaMemPoolCreate(out: Out<PoolId>, properties: In<PoolProperties>) {
        let mut driver = call.driver()?;
        let properties = properties.get()?;
        let device = driver.pool_device(&properties)?;
        out.make(|| Ok(driver.pools.add(MemoryPool::new(device, properties.most_bytes))))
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
        let mut driver = call.driver()?;
        let device = driver.locate(location.get()?)?;
        let pool = driver.pool(pool)?;
        let has_access = device.is_some_and(|device| device == pool.device || pool.peers.contains(&device));
        out.set(if has_access { Permission::ReadWrite } else { Permission::None } as u32)
    }

    fn cuMemPoolSetAccess, cudaMemPoolSetAccess(id: PoolId, descriptions: In<AccessDescription>, count: usize) {
        let mut driver = call.driver()?;
        driver.pool(id)?;
        descriptions.all(count)?.into_iter().try_for_each(|description| {
            let (device, is_granted) = (driver.device_at(description.location)?, description.permission()? != Permission::None);
            let pool = driver.pool(id)?;
            require!(
                CUDA_ERROR_INVALID_DEVICE: device != pool.device || description.permission()? == Permission::ReadWrite,
                "a pool's own device always has full access"
            );
            pool.peers.retain(|&peer| peer != device);
            pool.peers.extend(is_granted.then_some(device));
            Ok(())
        })
    }

    /// Graphs hold no memory beyond what is in use.
    fn cuDeviceGraphMemTrim, cudaDeviceGraphMemTrim(device: i32) {
        call.device(device).map(drop)
    }
}
