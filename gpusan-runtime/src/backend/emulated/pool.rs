//! Stream-ordered allocation. A pool only keeps accounts, since no address is used twice.

use gpusan_core::memory::MemoryKind;

use super::Driver;
use super::addresses::AddressKind;
use super::handles::as_invalid_value;
use super::memory::out_of_memory;
use super::profile::MEMORY_BYTES;
use crate::abi::pool::{MemoryLocation, PoolProperties};
use crate::error::{Refusal, Result, require};
use crate::model::allocations::{Family, NewAllocation};
use crate::model::command::Command;
use crate::model::order::StreamRef;
use crate::model::submit::Timing;
use crate::model::{CallSite, PoolId};

pub struct MemoryPool {
    pub device: u32,
    /// The other devices that may touch its memory.
    pub peers: Vec<u32>,
    /// The three switches that say when freed memory may be reused.
    pub reuse: [i32; 3],
    pub release_threshold: u64,
    /// 0 for no limit.
    pub most_bytes: u64,
    pub used_high: u64,
    /// The most that was in use since the pool was last trimmed.
    pub untrimmed: u64,
}

impl MemoryPool {
    pub fn new(device: u32, most_bytes: u64) -> Self {
        Self {
            device,
            peers: Vec::new(),
            reuse: [1; 3],
            release_threshold: 0,
            most_bytes,
            used_high: 0,
            untrimmed: 0,
        }
    }

    /// What a card's pool would hold while this much is in use.
    pub fn reserved(&self, used: u64) -> u64 {
        self.untrimmed.min(self.release_threshold).max(used)
    }
}

impl Driver {
    /// The device that a location names; `None` for the host.
    pub fn locate(&self, MemoryLocation { kind, id }: MemoryLocation) -> Result<Option<u32>> {
        const DEVICE: u32 = 1;
        const LAST_OF_HOST: u32 = 4;
        require!((DEVICE..=LAST_OF_HOST).contains(&kind), "there is no location of type {kind}");
        (kind == DEVICE).then(|| self.device.ordinal(id)).transpose()
    }

    pub fn device_at(&self, location: MemoryLocation) -> Result<u32> {
        self.locate(location)?
            .ok_or_else(|| Refusal::unsupported("memory that is located on the host"))
    }

    /// Checks a pool's properties, and gives its device.
    pub fn pool_device(&self, properties: &PoolProperties) -> Result<u32> {
        const PINNED: u32 = 1;
        if properties.allocation_type > PINNED || properties.handle_types != 0 {
            return Err(Refusal::unsupported(
                "pools of managed memory, and pools shared between processes",
            ));
        }
        require!(properties.allocation_type == PINNED, "the allocation type is not set");
        self.device_at(properties.location)
    }

    /// The default pool and the current one.
    pub fn device_pools(&mut self, device: u32) -> (PoolId, PoolId) {
        let state = &mut **self;
        *state.device_pools.entry(device).or_insert_with(|| {
            let pool = state.pools.add(MemoryPool::new(device, 0));
            (pool, pool)
        })
    }

    pub fn pool(&mut self, id: PoolId) -> Result<&mut MemoryPool> {
        self.pools.get_mut(id).map_err(as_invalid_value)
    }

    pub fn set_current_pool(&mut self, device: u32, id: PoolId) -> Result {
        require!(self.pool(id)?.device == device, "the pool is another device's");
        let (default, _) = self.device_pools(device);
        self.device_pools.insert(device, (default, id));
        Ok(())
    }

    pub fn destroy_pool(&mut self, id: PoolId) -> Result {
        let device = self.pool(id)?.device;
        let (default, current) = self.device_pools(device);
        require!(id != default, "the default pool cannot be destroyed");
        self.pools.remove(id)?;
        if current == id {
            self.device_pools.insert(device, (default, default));
        }
        Ok(())
    }

    pub fn allocate_in_stream(
        &mut self,
        size: u64,
        pool: PoolId,
        stream: StreamRef,
        call: CallSite,
    ) -> Result<u64> {
        let MemoryPool { device, most_bytes, .. } = *self.pool(pool)?;
        if size == 0 {
            return Ok(0);
        }
        if self.is_capturing(stream) {
            let address = self.promise_graph_memory(size)?;
            return self
                .submit(stream, Command::Allocate { address, size }, call, Timing::Asynchronous)
                .map(|()| address);
        }
        self.check_implicit_capture(stream)?;
        if most_bytes != 0
            && size > most_bytes.saturating_sub(self.host.allocations.pool_bytes(pool))
        {
            return Err(out_of_memory());
        }
        let is_near = device == self.device_of(stream.context);
        let request = NewAllocation::new(
            size,
            MemoryKind::Device,
            Family::StreamOrdered(pool),
            if is_near { stream.context } else { self.primary_of(device) },
            call.clone(),
        );
        let address = self.allocate(request)?.base;
        let used = self.host.allocations.pool_bytes(pool);
        let pool = self.pool(pool)?;
        pool.used_high = pool.used_high.max(used);
        pool.untrimmed = pool.untrimmed.max(used);
        self.submit(stream, Command::Allocate { address, size }, call, Timing::Asynchronous)?;
        Ok(address)
    }

    /// The address at which each launch of a graph will allocate.
    pub fn promise_graph_memory(&mut self, size: u64) -> Result<u64> {
        if size > MEMORY_BYTES {
            return Err(out_of_memory());
        }
        let address = self.take_address(AddressKind::Device, size, 1)?;
        self.addresses.promised.insert(address, size);
        self.host.note_graph_promise(address, size);
        Ok(address)
    }
}
