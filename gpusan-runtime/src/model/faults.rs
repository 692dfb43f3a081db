//! Reports faults, and tells the policy's [`Cascade`] what it needs to link symptoms to causes.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpusan_core::clue::Clue;
use gpusan_core::fault::{AccessMode, Fault, Gap, KernelFault, Object, ThreadsAt};
use gpusan_core::launch::Touched;
use gpusan_core::memory::AllocationId;
use gpusan_core::policy;
use gpusan_core::policy::cascade::{
    self, Cascade, Link, ObservationId, Occurrence, Span, Traffic, Turn,
};
use gpusan_core::site::DeviceSite;
use gpusan_core::{Kind, Severity};

use super::allocations::NOW;
use super::clock::{Seq, Stamp};
use super::host_races::{self, LateStore};
use super::races::{Finished, Hazard, Race, Racer};
use super::reporter::Calls;
use super::{CallOrigin, CallSite, HostChecks};

/// The most faulty operations that stay open while the program waits for none of them.
const MOST_OPEN: usize = 1024;

#[derive(Default)]
pub(super) struct OpenFaults {
    cascade: Cascade,
    open: BTreeMap<Seq, OpenOperation>,
    /// No operation up to this one is unfinished.
    finished_up_to: Seq,
    /// For each call and kernel, an argument that did not fit.
    mismatches: BTreeMap<(CallSite, Arc<str>), ObservationId>,
    /// The last fault of a kind that ends its launch and fails its context.
    fatal: Option<ObservationId>,
    /// The first error of each of the latest operations that had one.
    first_errors: BTreeMap<Seq, ObservationId>,
}

/// An operation that met faults, and that a later one may still turn out to race with.
struct OpenOperation {
    stamp: Stamp,
    met: Vec<ObservationId>,
    /// The last operation that was issued before the host saw this one finish.
    last_rival: Option<Seq>,
}

impl OpenFaults {
    pub fn forget(&mut self, allocation: AllocationId) {
        self.cascade.forget(allocation);
    }
}

impl HostChecks {
    fn calls(&self, fault: &Fault, origin: CallOrigin) -> Calls {
        let id = fault.object().and_then(|object| object.allocation);
        let (allocated, freed) = id.and_then(|id| self.allocations.history(id)).unzip();
        let is_about_free = matches!(fault.kind(), Kind::UseAfterFree | Kind::InvalidFree);
        let freed = freed.flatten().filter(|_| is_about_free).cloned();
        Calls {
            origin,
            other: None,
            allocated: allocated.cloned(),
            freed,
            element: id.and_then(|id| self.element_of(id)),
        }
    }

    /// Reports a fault that no kernel's thread met, and that follows from no other.
    fn observe(&self, fault: &Fault, calls: &Calls) -> Option<ObservationId> {
        self.reporter.report_explained(fault, None, calls, false, |it| self.explain(it, calls, NOW))
    }

    /// Reports a fault of a call.
    pub fn report(&self, fault: Fault, origin: CallOrigin) {
        self.observe(&fault, &self.calls(&fault, origin));
    }

    /// Reports a fault for which a call was refused that would have written `targets`.
    pub fn report_refused(&mut self, fault: Fault, origin: CallOrigin, targets: &[Span]) {
        if let Some(id) = self.observe(&fault, &self.calls(&fault, origin)) {
            self.faults.cascade.refused(Turn(self.order.last_issued().0), id, targets);
        }
    }

    /// Reports a call that takes an object away from `user`, which nothing has waited for.
    pub(super) fn report_freed_in_use(&self, object: Object, call: &CallSite, user: CallOrigin) {
        let fault = Fault::FreedInUse { object };
        let calls = self.calls(&fault, CallOrigin::call(call.clone()));
        self.observe(&fault, &Calls { other: Some(user), freed: None, ..calls });
    }

    /// Reports a launch that did not run because an earlier one has failed its context.
    pub fn report_not_run(&mut self, origin: CallOrigin) {
        let fault = Fault::Unchecked(Gap::ContextFailed);
        let Some(cause) = self.faults.fatal.filter(|_| !self.reporter.is_dormant()) else { return };
        if let Some(id) = self.reporter.report(&fault, None, &self.calls(&fault, origin), true) {
            self.reporter
                .settle(vec![id], vec![Link { symptom: id, count: 1, causes: vec![cause] }]);
        }
    }

    /// The same for a wrong argument, which also explains the faults of the launches that run with it.
    pub(super) fn report_misleading(&mut self, fault: Fault, origin: CallOrigin, targets: &[Span]) {
        let launch = origin.launch();
        if let Some(id) = self.observe(&fault, &self.calls(&fault, origin)) {
            self.faults.cascade.refused(Turn(self.order.last_issued().0), id, targets);
            self.faults.mismatches.extend(launch.map(|launch| (launch, id)));
        }
    }

    /// Reports a fault that a kernel met.
    pub fn report_in_kernel(&mut self, found: KernelFault, origin: CallOrigin, stamp: &Stamp) {
        // A gap in the checks has no site.
        let threads = Some(found.at).filter(|at| at.site != DeviceSite::default());
        self.met((found.fault, found.clues), threads, found.cause, origin, stamp);
    }

    /// Reports a fault that a copy, a wait or a library's routine met as it ran.
    pub fn report_running(&mut self, fault: Fault, origin: CallOrigin, stamp: &Stamp) {
        self.report_running_with(fault, Vec::new(), origin, stamp);
    }

    pub fn report_running_with(
        &mut self,
        fault: Fault,
        clues: Vec<Clue>,
        origin: CallOrigin,
        stamp: &Stamp,
    ) {
        self.met((fault, clues), None, None, origin, stamp);
    }

    /// Reports a fault in what some earlier operations computed, which follows from any error of theirs.
    pub(super) fn report_result_of(
        &self,
        makers: impl Iterator<Item = Seq>,
        fault: Fault,
        threads: Option<ThreadsAt>,
        origin: CallOrigin,
        clues: impl FnOnce() -> Vec<Clue>,
    ) {
        let causes =
            Vec::from_iter(makers.filter_map(|seq| self.faults.first_errors.get(&seq).copied()));
        let (calls, is_symptom) = (self.calls(&fault, origin), !causes.is_empty());
        let id =
            self.reporter.report_explained(&fault, threads.as_ref(), &calls, is_symptom, |seen| {
                seen.clues = clues();
                self.explain(seen, &calls, NOW);
            });
        if let Some(symptom) = id.filter(|_| is_symptom) {
            self.reporter.settle(vec![symptom], vec![Link { symptom, count: 1, causes }]);
        }
    }

    fn met(
        &mut self,
        (mut fault, mut clues): (Fault, Vec<Clue>),
        threads: Option<ThreadsAt>,
        poisoned_by: Option<DeviceSite>,
        origin: CallOrigin,
        stamp: &Stamp,
    ) {
        let allocation = |fault: &Fault| fault.object().and_then(|object| object.allocation);
        let found_in = allocation(&fault);
        self.allocations.attribute_fault(&mut fault, stamp.seq);
        clues.retain(|clue| allocation(&fault) == found_in || !matches!(clue, Clue::Extent(_)));
        let mismatch = origin.launch().and_then(|it| self.faults.mismatches.get(&it).copied());
        let (at, calls) = (threads.as_ref(), self.calls(&fault, origin));
        let may_be_symptom =
            poisoned_by.is_some() || mismatch.is_some() || cascade::may_be_symptom(&fault, at);
        let id = self.reporter.report_explained(&fault, at, &calls, may_be_symptom, |seen| {
            seen.clues = clues;
            self.explain(seen, &calls, stamp.seq);
        });
        let Some(id) = id else { return };
        if policy::severity(&fault) == Severity::Error {
            let errors = &mut self.faults.first_errors;
            errors.entry(stamp.seq).or_insert(mismatch.unwrap_or(id));
            (errors.len() > MOST_OPEN).then(|| errors.pop_first());
        }
        if policy::ends_launch(&fault) {
            self.faults.fatal = Some(id);
        }
        let meant = match fault {
            // Memory that the device may not touch is left as it was.
            Fault::InvalidAddress { address, .. } => {
                self.allocations.live_at(address).map(|found| found.region.id)
            }
            _ => allocation(&fault),
        };
        let object = meant.and_then(|id| self.allocations.span(id, stamp.seq));
        let count = at.map_or(1, |threads| threads.count);
        let occurrence = Occurrence { id, count, fault, threads, poisoned_by, object };
        self.faults.cascade.met(Turn(stamp.seq.0), occurrence);
        mismatch.inspect(|&cause| self.faults.cascade.misled(Turn(stamp.seq.0), cause));
        let open = || OpenOperation { stamp: stamp.clone(), met: Vec::new(), last_rival: None };
        self.faults.open.entry(stamp.seq).or_insert_with(open).met.push(id);
    }

    pub(super) fn note_traffic(&mut self, finished: &Finished, touched: &[Touched]) {
        self.note_late_stores();
        if self.faults.cascade.is_idle() {
            return;
        }
        let (seq, effects) = (finished.stamp.seq, finished.effects);
        let span = |id: AllocationId| self.allocations.span(id, seq);
        let spans = |ids: &[AllocationId]| ids.iter().copied().filter_map(span).collect();
        let touched_by = |mode| {
            let own = touched.iter().filter(|touched| touched.mode == mode);
            Vec::from_iter(own.filter_map(|touched| span(touched.allocation)))
        };
        // A copy moves whatever holes its source has.
        let (stored, passed_on) = match finished.origin.kernel {
            Some(_) => (spans(&effects.stored), spans(&effects.passed_on)),
            None => (touched_by(AccessMode::Write), touched_by(AccessMode::Write)),
        };
        let (read, steered_by) = (touched_by(AccessMode::Read), effects.steered_by.clone());
        self.faults.cascade.finished(Turn(seq.0), Traffic { read, stored, passed_on, steered_by });
    }

    pub(super) fn report_hazard(&mut self, hazard: Hazard) {
        match hazard {
            Hazard::Race(race) => self.report_race(race, false),
            Hazard::EarlyUse(allocation, user) => self.report_early_use(allocation, user),
        }
    }

    fn report_early_use(&mut self, allocation: AllocationId, Racer { seq, mode, origin }: Racer) {
        let Some(found) = self.allocations.get(allocation) else { return };
        let fault = Fault::UseBeforeAllocation { mode, object: found.region.object() };
        if let Some(id) = self.observe(&fault, &self.calls(&fault, origin)) {
            self.faults.cascade.raced(Turn(seq.0), id, allocation, &[]);
        }
    }

    pub(super) fn report_race(&mut self, race: Race, is_dependent_launch: bool) {
        let Race { allocation, earlier, later, bytes } = race;
        let Some(found) = self.allocations.get(allocation) else { return };
        let object = found.region.object();
        let (mode, other_mode) = (later.mode, earlier.mode);
        let fault = Fault::StreamRace { mode, other_mode, object, bytes, is_dependent_launch };
        let calls = Calls { other: Some(earlier.origin), ..self.calls(&fault, later.origin) };
        let Some(id) = self.observe(&fault, &calls) else { return };
        for (seq, mode) in [(earlier.seq, earlier.mode), (later.seq, later.mode)] {
            let races = self.races.iter().filter(|_| mode == AccessMode::Read);
            let wrote = races.flat_map(|races| races.written_by(seq));
            let wrote = Vec::from_iter(wrote.filter_map(|id| self.allocations.span(id, seq)));
            self.faults.cascade.raced(Turn(seq.0), id, allocation, &wrote);
        }
    }

    /// An operation that the host filled a buffer too late for has read unwritten bytes, and passed them on.
    fn note_late_stores(&mut self) {
        for LateStore { seq, allocation, results, race } in host_races::take_late_stores() {
            let wrote = results.into_iter().filter_map(|id| self.allocations.span(id, seq));
            self.faults.cascade.raced(Turn(seq.0), race, allocation, &Vec::from_iter(wrote));
        }
    }

    pub(super) fn note_progress(&mut self, oldest_unfinished: Seq) {
        self.faults.finished_up_to = Seq(oldest_unfinished.0 - 1).min(self.order.last_issued());
        self.settle();
    }

    /// Closes the operations that nothing can race with any more.
    pub(super) fn settle(&mut self) {
        self.note_late_stores();
        let (order, finished_up_to) = (&self.order, self.faults.finished_up_to);
        let mut excess = self.faults.open.len().saturating_sub(MOST_OPEN);
        let is_due = |_: &Seq, open: &mut OpenOperation| {
            if order.has_host_seen(&open.stamp) {
                open.last_rival.get_or_insert(order.last_issued());
            }
            let is_in_excess = excess > 0;
            excess = excess.saturating_sub(1);
            is_in_excess || open.last_rival.is_some_and(|last| last <= finished_up_to)
        };
        for (seq, open) in self.faults.open.extract_if(.., is_due) {
            self.reporter.settle(open.met, self.faults.cascade.close(Turn(seq.0)));
        }
    }

    pub(super) fn settle_all(&mut self) {
        self.note_late_stores();
        for (seq, open) in std::mem::take(&mut self.faults.open) {
            self.reporter.settle(open.met, self.faults.cascade.close(Turn(seq.0)));
        }
    }
}
