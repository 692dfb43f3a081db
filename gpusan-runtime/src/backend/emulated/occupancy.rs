//! How many of a kernel's blocks fit on a multiprocessor. The rules are those of `cuda_occupancy.h`.

use super::function::LoadedFunction;
use super::profile::{Profile, WARP_SIZE};
use crate::error::Result;
use crate::model::launch::{BLOCK_THREADS, threads_with_registers};

/// The sizes in KiB that a multiprocessor's shared memory can take, from sm_70 on.
const CARVEOUTS: [u64; 10] = [0, 8, 16, 32, 64, 100, 132, 164, 196, 228];

impl Profile {
    fn shared_granule(&self) -> u64 {
        if self.arch >= 80 { 128 } else { 256 }
    }

    /// A multiprocessor's shared memory, for a kernel that prefers a percentage and whose block needs so much.
    fn carved_out(&self, percentage: i32, needed: u64) -> u64 {
        let most = u64::from(self.shared_per_multiprocessor);
        let (Ok(percentage), 70..) = (u64::try_from(percentage), self.arch) else { return most };
        let least = if self.arch == 75 { 32 << 10 } else { 0 };
        let wanted = (most * percentage / 100).max(needed).max(least);
        let size = CARVEOUTS.into_iter().map(|size| size << 10).find(|&size| size >= wanted);
        size.unwrap_or(most).min(most)
    }
}

impl LoadedFunction {
    /// It takes no notice of the kernel's own bounds on a block's size, as a driver does not.
    pub fn blocks_per_multiprocessor(
        &self,
        threads: u32,
        dynamic_shared: u64,
        profile: &Profile,
    ) -> Result<u32> {
        let needs = self.kernel.resources()?;
        if threads > BLOCK_THREADS || dynamic_shared > self.dynamic_shared_limit(profile)?.into() {
            return Ok(0);
        }
        let shared = (needs.shared_bytes + dynamic_shared + u64::from(profile.reserved_shared))
            .next_multiple_of(profile.shared_granule());
        let by_shared = profile.carved_out(self.carveout, shared).checked_div(shared);
        let most_threads =
            threads_with_registers(needs.registers).min(profile.threads_per_multiprocessor);
        let by_threads = most_threads / threads.max(1).next_multiple_of(WARP_SIZE);
        let by_barriers = profile.barriers.and_then(|all| all.checked_div(needs.barriers));
        let limits = [by_shared.map(|blocks| blocks as u32), Some(by_threads), by_barriers];
        Ok(limits.into_iter().flatten().fold(profile.blocks_per_multiprocessor, u32::min))
    }

    /// The most dynamic shared memory with which this many blocks fit on a multiprocessor.
    pub fn dynamic_shared_for(&self, blocks: u32, profile: &Profile) -> Result<u64> {
        let granule = profile.shared_granule();
        let share = u64::from(profile.shared_per_multiprocessor / blocks) / granule * granule;
        let room = share.saturating_sub(self.kernel.resources()?.shared_bytes);
        Ok(room.min(self.dynamic_shared_limit(profile)?.into()))
    }
}
