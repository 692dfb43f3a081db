//! What both back ends share: commands, graphs, and the host checks that commands pass through.
//!
//! Nothing here knows what runs the work.

pub mod allocations;
pub mod arguments;
pub mod arrays;
pub mod batch;
mod call_site;
pub mod clock;
mod clues;
pub mod command;
pub mod conditional;
pub mod delegation;
mod dependents;
mod dormancy;
mod faults;
pub mod graph;
mod handles;
pub mod host_buffers;
pub mod host_races;
pub mod host_stores;
pub mod images;
mod issued;
pub mod kernel;
pub mod launch;
pub mod leaks;
pub mod libraries;
pub mod loans;
pub mod mappings;
pub mod nans;
pub mod order;
mod overlaps;
mod queries;
pub mod races;
pub mod reporter;
pub mod routine;
pub mod routine_notes;
pub mod signals;
pub mod suballocations;
pub mod submit;
pub mod transfer;
mod unmarked;

use std::sync::Arc;

pub use call_site::{CallSite, CallSites};
use gpusan_core::fault::AccessMode;
use gpusan_core::launch::Touched;
use gpusan_core::memory::AllocationId;
use gpusan_core::protocol::{KernelShape, Operation};
use gpusan_core::site::Dim3;
use rustc_hash::FxHashMap;

use self::allocations::{Allocations, Family};
use self::clock::{Clock, Seq, Stamp};
pub use self::handles::*;
use self::issued::IssuedLaunch;
use self::order::Order;
use self::races::{Finished, Races};
use self::reporter::Reporter;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    pub name: Arc<str>,
    pub grid: Dim3,
    pub block: Dim3,
}

impl Shape {
    pub fn resolve(&self) -> KernelShape {
        KernelShape { name: self.name.to_string(), grid: self.grid, block: self.block }
    }
}

/// The call that asked for an operation.
#[derive(Clone, Debug)]
pub struct CallOrigin {
    pub call: CallSite,
    pub kernel: Option<Shape>,
    issued: Option<IssuedLaunch>,
}

impl CallOrigin {
    pub fn call(call: CallSite) -> Self {
        Self::new(call, None)
    }

    pub fn new(call: CallSite, kernel: Option<Shape>) -> Self {
        Self { call, kernel, issued: None }
    }

    /// The call and the kernel, for a launch.
    fn launch(&self) -> Option<(CallSite, Arc<str>)> {
        Some((self.call.clone(), self.kernel.as_ref()?.name.clone()))
    }

    fn resolve(&self) -> Operation {
        Operation {
            call: self.call.resolve(),
            kernel: self.kernel.as_ref().map(Shape::resolve),
            launch: self.issued.as_ref().map(IssuedLaunch::details),
        }
    }
}

pub struct HostChecks {
    pub allocations: Allocations,
    pub order: Order,
    pub arrays: arrays::Arrays,
    images: images::ImageObjects,
    /// `None` when races are not checked.
    races: Option<Races>,
    dependents: dependents::Dependents,
    queries: queries::Queries,
    signals: signals::Signals,
    /// Operations from before a viewer came take part in no race.
    checked_from: Seq,
    faults: faults::OpenFaults,
    elements: arguments::ElementTypes,
    suspects: unmarked::Suspects,
    /// By the kernel's symbol.
    launch_counts: FxHashMap<Arc<str>, u64>,
    notes: clues::MemoryNotes,
    exposed: nans::Exposed,
    stores: host_stores::HostStores,
    reporter: &'static Reporter,
}

impl HostChecks {
    pub fn new(reporter: &'static Reporter, check_races: bool) -> Self {
        let (allocations, order, checked_from, faults, suspects) = Default::default();
        let (elements, launch_counts, notes, exposed) = Default::default();
        let races = check_races.then(Races::default);
        let (dependents, queries, signals) = Default::default();
        Self {
            allocations,
            arrays: Default::default(),
            images: Default::default(),
            elements,
            order,
            races,
            dependents,
            queries,
            signals,
            checked_from,
            faults,
            suspects,
            launch_counts,
            notes,
            exposed,
            stores: Default::default(),
            reporter,
        }
    }

    fn checks_order(&self) -> bool {
        self.races.is_some() && !self.reporter.is_dormant()
    }

    /// Checks what an operation touched against all that it is not ordered with.
    pub fn finished(&mut self, finished: &Finished, mut touched: Vec<Touched>) {
        self.note_traffic(finished, &touched);
        self.note_exposed(&touched, finished.stamp.seq);
        if !self.checks_order() {
            return;
        }
        let seq = finished.stamp.seq;
        if seq < self.checked_from {
            touched.clear();
        }
        touched.iter_mut().for_each(|touched| self.allocations.widen_touched(touched, seq));
        let allocation = |touched: &Touched| self.allocations.get(touched.allocation);
        touched.retain(|touched| {
            allocation(touched).is_some_and(|found| found.region.storage.is_some())
        });
        self.claim_finished(finished, &touched);
        let is_flag_of_host = |touched: &Touched| {
            touched.mode == AccessMode::Atomic
                && allocation(touched).is_some_and(|found| found.region.kind.is_host_visible())
        };
        let heeds_host = finished.heeds_flags() && touched.iter().any(is_flag_of_host);
        self.check_dependent(finished, &touched);
        if heeds_host {
            self.notice_signals();
        }
        let Some(races) = &mut self.races else { return };
        let seen_by_host = heeds_host.then(|| self.order.seen_by_host());
        for hazard in races.observe(finished, touched, seen_by_host) {
            self.report_hazard(hazard);
        }
    }

    /// A host thread has read a flag that this operation set, which may still be running.
    pub fn host_saw_flag(&mut self, stamp: &Stamp) {
        match self.races.as_mut().filter(|races| !races.has_finished(stamp)) {
            // Later work must not wait for its end, which may in turn wait for that work.
            Some(races) => {
                races.order_before_later_work(stamp.seq, self.order.last_issued());
                self.host_saw(&stamp.after);
            }
            None => self.host_saw(&stamp.clock()),
        }
    }

    /// A host thread has seen this work finish.
    pub fn host_saw(&mut self, clock: &Clock) {
        self.order.host_saw(clock);
        host_races::waited(clock);
        self.settle();
    }

    /// Sends all that is only counted so far, and what each fault is known to follow from.
    pub fn flush(&mut self) {
        self.deliver_all_exposed();
        self.settle_all();
        self.reporter.flush();
    }

    /// Lets go of freed memory that no unfinished operation can reach.
    pub fn retire(&mut self, oldest_unfinished: Seq) {
        self.note_progress(oldest_unfinished);
        self.races.iter_mut().for_each(|races| races.settle(oldest_unfinished, &self.order));
        self.allocations.suballocations.retire(oldest_unfinished);
        while let Some(id) = self.allocations.retire_next(oldest_unfinished) {
            self.faults.forget(id);
            self.elements.remove(&id);
            self.notes.forget(id);
            self.stores.forget(id);
            host_races::forget(id);
            self.deliver_exposed(id);
            self.allocations.suballocations.forget(id);
            self.suspects.forget(id);
            if let Some(races) = &mut self.races {
                races.forget(id);
            }
        }
    }

    /// Notes that a real driver may use an allocation's addresses for something else. Gives its base.
    pub fn vacate(&mut self, id: AllocationId) -> Option<u64> {
        self.races.iter_mut().for_each(|races| races.forget(id));
        self.suspects.forget(id);
        self.stores.forget(id);
        host_races::forget(id);
        self.allocations.vacate(id)
    }

    /// The context's allocations, oldest first.
    pub fn allocations_of(&self, context: ContextId) -> Vec<AllocationId> {
        let own = self
            .allocations
            .iter()
            .filter(|found| found.context == context && found.freed.is_none());
        let mut ids: Vec<_> = own.map(|found| found.region.id).collect();
        ids.sort();
        ids
    }

    /// Takes back a destroyed context's memory, which is still owed, and says which that was.
    pub fn reclaim_all(&mut self, context: ContextId, call: &CallSite) -> Vec<AllocationId> {
        let (mut ids, seq) = (self.allocations_of(context), self.order.next_seq());
        // Pools and virtual memory belong to the device, and outlive every context.
        let family = |id| self.allocations.get(id).map(|found| found.family);
        ids.retain(|&id| {
            !matches!(
                family(id),
                Some(Family::StreamOrdered(_) | Family::Reserved | Family::Physical)
            )
        });
        ids.iter().for_each(|&id| self.allocations.reclaim(id, seq, call.clone()));
        ids
    }
}
