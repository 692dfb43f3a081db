//! Follows the virtual memory calls.
//!
//! To kernels, a reservation is one object that counts as written, and that ends where its last
//! accessible mapping does. The card itself stops an access to a gap before that.

use std::ops::Range;
use std::time::Duration;

use gpusan_core::fault::Object;
use gpusan_core::memory::MemoryKind;
use gpusan_gpu::Checker;

use super::{Card, CardState};
use crate::backend::ApiCall;
use crate::error::Result;
use crate::model::allocations::{Allocation, Allocations, Family, NewAllocation};
use crate::model::mappings::Permission;
use crate::model::{CallSite, ContextId};

/// How long a change waits for the kernels that were given the old bounds.
const PATIENCE: Duration = Duration::from_secs(3);

/// Tells a checker what its kernels may reach of an allocation that it has not seen written.
pub(super) fn introduce(found: &Allocation, memory: &Allocations, checker: &mut Checker) {
    let (base, object) = (found.region.base, found.region.object());
    if found.is_placeless() {
        return;
    }
    if found.family != Family::Reserved {
        return checker.add(base, object, true);
    }
    let mut live = memory.mappings.live_in(base..found.end());
    match live.find(|mapping| mapping.widest_permission() != Permission::None) {
        Some(last) => checker.add(base, Object { size: last.addresses.end - base, ..object }, true),
        None if memory.mappings.has_unmapped(base..found.end()) => {
            checker.add(base, object, true);
            checker.mark_freed(base);
        }
        None => checker.remove(base),
    }
}

impl CardState {
    fn reservation(&self, address: u64) -> Option<&Allocation> {
        self.host.allocations.live_at(address).filter(|found| found.family == Family::Reserved)
    }

    fn renew_bounds(&mut self, address: u64) {
        let memory = &self.host.allocations;
        if let Some(found) = memory.live_at(address) {
            self.contexts.values_mut().for_each(|own| introduce(found, memory, &mut own.checker));
        }
    }

    pub fn note_reserved(&mut self, base: u64, size: u64, by: CallSite) {
        let (kind, family) = (MemoryKind::Reserved, Family::Reserved);
        self.insert(
            base,
            0,
            NewAllocation::new(size, kind, family, ContextId::default(), by),
            false,
        );
        self.renew_bounds(base);
    }

    pub fn note_addresses_freed(&mut self, addresses: Range<u64>) {
        if let Some(id) = self.reservation(addresses.start).map(|found| found.region.id) {
            self.host.allocations.mappings.forget(addresses);
            self.vacate(id);
        }
    }

    pub fn note_mapped(&mut self, addresses: Range<u64>, handle: u64, by: CallSite) {
        match self.reservation(addresses.start) {
            Some(_) => self.host.map(addresses, handle, by),
            None => self.recognise(addresses.start, Some(&by)),
        }
    }
}

impl Card {
    /// `granted` has each device with its permission.
    pub fn note_access(&self, addresses: Range<u64>, granted: &[(u32, Permission)]) {
        if self.lock().reservation(addresses.start).is_none() {
            return;
        }
        self.drain(Some(PATIENCE));
        let mut state = self.lock();
        for &(device, permission) in granted {
            state.host.allocations.mappings.permit(addresses.clone(), device, permission);
        }
        state.renew_bounds(addresses.start);
    }

    /// Lets the work end first, which would otherwise fail its context.
    pub fn unmap(&self, addresses: Range<u64>, call: &ApiCall) -> Result {
        if self.lock().reservation(addresses.start).is_none() {
            return call.forward();
        }
        self.drain(Some(PATIENCE));
        call.forward()?;
        let (by, mut state) = (call.site(), self.lock());
        state.host.unmap(addresses.clone(), &by);
        state.renew_bounds(addresses.start);
        Ok(())
    }
}
