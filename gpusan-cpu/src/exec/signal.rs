//! What a strong access does to the order among threads.

use gpusan_core::fault::AccessMode;

use super::locate::Request;
use super::machine::Machine;
use crate::program::{Scope, Strength};
use crate::registers::{LaneMask, lanes_in};

impl Machine<'_, '_> {
    /// What a strong read does besides reading: it acquires, and it may be a poll.
    #[inline(never)]
    pub fn observe(&mut self, request: &Request, lanes: LaneMask) {
        lanes_in(lanes).for_each(|lane| self.acquire(request, lane));
        self.note_observation(request, lanes, true);
    }

    pub fn acquire(&mut self, request: &Request, lane: usize) {
        if self.grid.program.traits.orders_finely
            && let Some(mut orderer) = self.orderer()
        {
            orderer.acquire(lane, request.addresses[lane], scope(request, lane));
        }
    }

    #[inline(never)]
    pub fn release(&mut self, request: &Request, lane: usize) {
        let access = request.access;
        if self.grid.program.traits.orders_finely
            && let Some(mut orderer) = self.orderer()
        {
            let is_store = access.class.mode == AccessMode::Write;
            orderer.release(
                lane,
                request.addresses[lane],
                scope(request, lane),
                access.releases,
                is_store,
            );
        }
    }
}

/// Whom a strong access can reach. Each block has its own shared memory at the same addresses.
fn scope(request: &Request, lane: usize) -> Scope {
    match request.access.class.strength {
        _ if crate::address::split(request.addresses[lane]).is_some() => Scope::Block,
        Strength::Scoped(scope) => scope,
        _ => Scope::Device,
    }
}
