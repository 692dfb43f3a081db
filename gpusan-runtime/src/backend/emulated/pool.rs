//! Stream-ordered allocation. A pool only keeps accounts, since no address is used twice.

use gpusan_core::memory::MemoryKind;

use super::Driver;
use super::addresses::AddressKind;
use super::command::Command;
use super::handles::as_invalid_value;
use super::memory::{Request, out_of_memory};
use super::profile::MEMORY_BYTES;
use super::stream::StreamRef;
use crate::error::{Result, require};
use crate::model::allocations::Family;
use crate::model::{CallSite, PoolId};

pub struct Pool {
    /// The three switches that say when freed memory may be reused.
    pub reuse: [i32; 3],
    pub release_threshold: u64,
    /// 0 for no limit.
    pub most_bytes: u64,
    pub used_high: u64,
    /// The most that was in use since the pool was last trimmed.
    pub untrimmed: u64,
}

impl Pool {
    pub fn new(most_bytes: u64) -> Self {
        Self { reuse: [1; 3], release_threshold: 0, most_bytes, used_high: 0, untrimmed: 0 }
    }

    /// What a card's pool would hold while this much is in use.
    pub fn reserved(&self, used: u64) -> u64 {
        self.untrimmed.min(self.release_threshold).max(used)
    }
}

impl Driver {
    /// The default pool and the current one.
    pub fn device_pools(&mut self) -> (PoolId, PoolId) {
        let state = &mut **self;
        *state.device_pools.get_or_insert_with(|| {
            let pool = state.pools.add(Pool::new(0));
            (pool, pool)
        })
    }

    pub fn pool(&mut self, id: PoolId) -> Result<&mut Pool> {
        self.pools.get_mut(id).map_err(as_invalid_value)
    }

    pub fn set_current_pool(&mut self, id: PoolId) -> Result {
        self.pool(id)?;
        self.device_pools = Some((self.device_pools().0, id));
        Ok(())
    }

    pub fn destroy_pool(&mut self, id: PoolId) -> Result {
        let (default, current) = self.device_pools();
        require!(id != default, "the default pool cannot be destroyed");
        self.pools.remove(id).map_err(as_invalid_value)?;
        if current == id {
            self.device_pools = Some((default, default));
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
        let most_bytes = self.pool(pool)?.most_bytes;
        if size == 0 {
            return Ok(0);
        }
        if self.is_capturing(stream) {
            let address = self.promise_graph_memory(size)?;
            return self
                .submit(stream, Command::Allocate { address, size }, call)
                .map(|()| address);
        }
        self.check_implicit_capture(stream)?;
        if most_bytes != 0
            && size > most_bytes.saturating_sub(self.host.allocations.pool_bytes(pool))
        {
            return Err(out_of_memory());
        }
        let request = Request::new(
            size,
            MemoryKind::Device,
            Family::StreamOrdered(pool),
            stream.context,
            call,
        );
        let address = self.allocate(request)?.base;
        let used = self.host.allocations.pool_bytes(pool);
        let pool = self.pool(pool)?;
        pool.used_high = pool.used_high.max(used);
        pool.untrimmed = pool.untrimmed.max(used);
        Ok(address)
    }

    /// The address at which each launch of a graph will allocate.
    pub fn promise_graph_memory(&mut self, size: u64) -> Result<u64> {
        if size > MEMORY_BYTES {
            return Err(out_of_memory());
        }
        let address = self.take_address(AddressKind::Device, size, 1)?;
        self.addresses.promised.insert(address, size);
        Ok(address)
    }
}
