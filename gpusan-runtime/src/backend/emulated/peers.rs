//! What work on one device may do to the memory of another.

use gpusan_core::fault::BadAddress;
use gpusan_core::memory::{Lookup, MemoryKind};

use super::Driver;
use crate::error::{Code, Refusal, Result, require};
use crate::model::ContextId;
use crate::model::allocations::{Allocation, Family};
use crate::model::clock::{Clock, Seq};
use crate::model::command::Command;
use crate::model::order::{StreamKind, StreamRef};
use crate::model::submit::Timing;

impl Driver {
    /// Lets the current context's kernels touch the memory of `peer`.
    pub fn enable_peer(&mut self, peer: ContextId, flags: u32) -> Result {
        let own = self.current()?;
        self.context(peer)?;
        require!(flags == 0, "the flags must be 0");
        if self.device_of(own) == self.device_of(peer) {
            return Err(Refusal::expected(Code::CUDA_ERROR_PEER_ACCESS_UNSUPPORTED));
        }
        let peers = &mut self.context(own)?.peers;
        if peers.contains(&peer) {
            return Err(Refusal::expected(Code::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED));
        }
        peers.push(peer);
        Ok(())
    }

    pub fn disable_peer(&mut self, peer: ContextId) -> Result {
        self.context(peer)?;
        let peers = &mut self.current_context()?.peers;
        require!(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED: peers.contains(&peer), "peer access is not enabled");
        peers.retain(|&other| other != peer);
        Ok(())
    }

    /// The device that pointer attributes name for an address in an allocation.
    pub fn device_holding(&self, found: &Allocation, address: u64) -> u32 {
        let memory = &self.host.allocations;
        let physical =
            memory.mappings.live_at(address).and_then(|mapping| memory.live_at(mapping.handle));
        self.device_of(physical.unwrap_or(found).context)
    }

    /// The device that holds an allocation, unless every device can reach it.
    fn owner(&self, found: &Allocation) -> Option<u32> {
        let is_everyones =
            found.region.kind.is_host_visible() || found.context == ContextId::default();
        (!is_everyones).then(|| self.device_of(found.context))
    }

    /// Why a context's kernels may not touch an allocation.
    pub(super) fn bar(&self, found: &Allocation, context: ContextId) -> Option<BadAddress> {
        let (owner, user) = (self.owner(found)?, self.device_of(context));
        let is_granted = || match found.family {
            // Peer access does not cover a pool's memory.
            Family::StreamOrdered(pool) if let Some(pool) = self.pools.find(pool) => {
                pool.peers.contains(&user)
            }
            _ => self.contexts.find(context).is_some_and(|own| own.peers.contains(&found.context)),
        };
        (owner != user && !is_granted()).then_some(BadAddress::OtherDevice { owner, user })
    }

    /// What the launch `seq` of this context finds at an address.
    pub(super) fn look_up(&self, address: u64, seq: Seq, context: ContextId) -> Lookup {
        let memory = &self.host.allocations;
        let lookup = memory.lookup(address, seq);
        let Lookup::Within(region) = &lookup else { return lookup };
        let Some(found) = memory.nearest(address, seq).filter(|_| region.storage.is_some()) else {
            return lookup;
        };
        let is_piece = region.id != found.region.id && region.id.sets_bounds();
        match self.bar(found, context) {
            Some(why) => Lookup::Forbidden(why),
            None if found.family == Family::Physical => Lookup::Nothing,
            None if region.kind == MemoryKind::Reserved && !is_piece => {
                memory.mappings.narrow(region.clone(), address, self.device_of(context))
            }
            None => lookup,
        }
    }

    /// The contexts that a copy in a default stream is serialised with, if it names another device's
    /// memory. It follows all their earlier work, and all their later work follows it.
    pub(super) fn joined_by(
        &mut self,
        command: &Command,
        stream: StreamRef,
        timing: Timing,
    ) -> Vec<ContextId> {
        if self.primaries.len() == 1
            || !matches!(command, Command::Copy(_))
            || timing != Timing::Synchronous && self.stream_state(stream).kind != StreamKind::Legacy
        {
            return Vec::new();
        }
        let named = command.addresses().filter_map(|at| self.host.allocations.live_at(at));
        let owned = named.filter(|found| self.owner(found).is_some());
        let mut contexts = Vec::from_iter(owned.map(|found| found.context));
        if contexts.iter().all(|&own| self.device_of(own) == self.device_of(stream.context)) {
            return Vec::new();
        }
        contexts.push(stream.context);
        contexts
    }

    /// Makes all later work of these contexts wait.
    pub(super) fn hold_back(&mut self, contexts: &[ContextId], until: &Clock) {
        for &id in contexts {
            _ = self.contexts.get_mut(id).map(|context| context.barrier.join(until));
            for stream in self.streams.handles_where(|stream| stream.context == id) {
                self.host.order.wait(stream, until);
            }
        }
    }
}
