//! When an `mbarrier` counts the bytes of asynchronous copies.
//!
//! A card counts them some time after the copy starts. Here they *land* as late as they can: when a
//! thread needs their phase to end. So a wait with the wrong parity passes while they are in flight, as
//! it does on a card, and the race check sees what follows.

use std::collections::{BTreeMap, VecDeque};

use gpusan_core::fault::MbarrierState;
use gpusan_ptx::instruction::Space;

use super::machine::{Machine, Next};
use crate::address::{self, SHARED_WINDOW, unmapped};
use crate::checks::{HopperEvent, SyncEvent};
use crate::mbarrier;
use crate::memory::access::AccessPurpose;
use crate::program::{Atomic, LoweredAccess, Value};
use crate::registers::{LaneMask, first_lane, lanes_in, lanes_where};

/// What a block keeps for each `mbarrier`, by its offset.
#[derive(Default)]
pub struct Landings {
    /// The bytes of each copy in flight, oldest first.
    copies: BTreeMap<u64, VecDeque<u64>>,
    /// The last parity that its waiters have had a chance to see.
    seen: BTreeMap<u64, u8>,
}

impl Landings {
    /// The barrier's state as it will be once they have all landed.
    pub fn settled(&self, shared: &[u8], offset: u64) -> Option<MbarrierState> {
        let bytes: u64 = self.copies.get(&offset).into_iter().flatten().sum();
        let state = mbarrier::describe(mbarrier::read(shared, offset)?);
        Some(MbarrierState { bytes: state.bytes - bytes as i64, ..state })
    }
}

fn shared_offset(address: u64) -> Option<u64> {
    let (space, offset) = address::split(unmapped(address))?;
    (space == Space::Shared).then_some(offset.into())
}

impl Machine<'_> {
    /// Puts bytes in flight to the barrier at this address, in any block of the cluster.
    pub fn dispatch_bytes(&mut self, barrier: u64, bytes: u64) {
        let (clusters, rank) = (self.cx.grid.clusters, self.rank_at(barrier));
        let Some(offset) = shared_offset(barrier).filter(|_| rank < clusters.blocks()) else {
            return;
        };
        let owner = clusters.member(self.cx.block, rank);
        let peer = self.peers.iter_mut().find(|peer| peer.index == owner);
        let landings = peer.map_or(&mut *self.landings, |peer| &mut peer.landings);
        landings.copies.entry(offset).or_default().push_back(bytes);
    }

    /// Counts the bytes that a barrier's phase waits for, if it waits for nothing else.
    /// What a copy brings beyond them stays in flight.
    fn land(&mut self, offset: u64) {
        while let Some(copies) = self.landings.copies.get_mut(&offset)
            && let Some(rest) = copies.front_mut()
            && let Some(state) = mbarrier::read(self.cx.scratch.shared, offset)
            && let Some(awaited) = mbarrier::awaited_bytes(state)
        {
            let bytes = awaited.min(*rest);
            *rest -= bytes;
            let (ends_copy, ends_phase) = (*rest == 0, bytes == awaited);
            copies.drain(..usize::from(ends_copy));
            let state = mbarrier::arrive(state, 0, bytes.wrapping_neg(), false);
            self.cx.scratch.shared[offset as usize..][..8].copy_from_slice(&state.to_le_bytes());
            self.activity.has_changed = true;
            let barrier = SHARED_WINDOW + offset;
            self.note_hopper(HopperEvent::Land { barrier, ends_copy, ends_phase }, 0);
            if ends_phase {
                return;
            }
        }
    }

    /// Lets waiters see a phase end before anything arrives in the next one. Only a faulty kernel
    /// arrives sooner, and if they missed the phase it would show as a hang, and not as its race.
    #[inline(never)]
    pub fn before_arrival(&mut self, arrival: &Atomic, lanes: LaneMask) -> Option<Next> {
        if !self.cx.grid.program.traits.uses_hopper {
            return None;
        }
        let addresses = self.request(&arrival.access, AccessPurpose::Transfer).addresses;
        let (lane, own) = (first_lane(lanes), self.cx.grid.clusters.rank(self.cx.block));
        let (barrier, count) = (addresses[lane], arrival.operands[0].get(&self.cx.registers, lane));
        let offset =
            shared_offset(barrier).filter(|_| count != 0 && self.rank_at(barrier) == own)?;
        self.land(offset);
        let state = mbarrier::describe(mbarrier::read(self.cx.scratch.shared, offset)?);
        let mut later = lanes;
        if self.landings.seen.insert(offset, state.parity).unwrap_or(0) == state.parity {
            let alike = lanes_in(lanes).filter(|&lane| addresses[lane] == barrier);
            let surplus = alike.skip(u64::from(state.pending).div_ceil(count).max(1) as usize);
            later = Some(surplus.fold(0, |all, lane| all | 1 << lane)).filter(|&it| it != 0)?;
            self.update(arrival, lanes & !later);
            self.resume_at(self.cx.pc + 1, lanes & !later);
        }
        Some(self.give_way(self.cx.path.group_at(self.cx.pc, later), false))
    }

    /// Follows a test of an `mbarrier`, which succeeded in the lanes where `outcome` is negative.
    pub fn after_test(&mut self, barrier: &LoweredAccess, outcome: Value, lanes: LaneMask) -> Next {
        let addresses = self.request(barrier, AccessPurpose::Transfer).addresses.map(unmapped);
        let outcomes = outcome.widened(&self.cx.registers);
        let passed = lanes & lanes_where(|lane| (outcomes[lane] as i64) < 0);
        self.note_sync(SyncEvent::PassMbarrier(&addresses), passed);
        let is_repeat = passed != 0 && self.passes_again(addresses[first_lane(passed)]);
        let mut failed = Vec::from_iter(lanes_in(lanes & !passed).map(|lane| addresses[lane]));
        failed.dedup();
        for offset in failed.into_iter().filter_map(shared_offset) {
            self.land(offset);
            self.warp.waits.failed_test = Some((self.warp.fuel.last_observation, offset));
        }
        // The warp may be meant to wait for the next phase, whose work should then start first.
        if is_repeat && self.cx.grid.program.traits.uses_hopper {
            return self.give_way(self.cx.path.group_at(self.cx.pc + 1, lanes), false);
        }
        Next::Continue
    }

    /// Whether the warp last passed this barrier with the same parity. It only steers the schedule.
    fn passes_again(&mut self, barrier: u64) -> bool {
        let shared = &*self.cx.scratch.shared;
        let Some(state) = shared_offset(barrier).and_then(|at| mbarrier::read(shared, at)) else {
            return false;
        };
        let (parity, bit) = ((state >> mbarrier::PHASE_SHIFT) as usize, 1 << (barrier / 8 % 64));
        self.landings.seen.insert(barrier - SHARED_WINDOW, parity as u8);
        let passed = &mut self.warp.waits.passed;
        let is_repeat = passed[parity] & bit != 0;
        passed[parity] |= bit;
        passed[parity ^ 1] &= !bit;
        is_repeat
    }
}
