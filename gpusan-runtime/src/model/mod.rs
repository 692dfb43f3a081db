//! The host checks. They observe allocations and operations, and know nothing of what runs them.

pub mod allocations;
mod call_site;
pub mod clock;
pub mod command;
mod dormancy;
pub mod graph;
mod handles;
pub mod kernel;
pub mod launch;
pub mod libraries;
pub mod routine;
pub mod submit;
mod forgive;
pub mod leaks;
pub mod order;
pub mod races;
pub mod reporter;
pub mod suballocations;
pub mod transfer;
mod unmarked;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use call_site::{CallSite, CallSites};
use gpusan_core::Kind;
use gpusan_core::fault::{AccessMode, Fault, ThreadsAt};
use gpusan_core::launch::Touched;
use gpusan_core::memory::AllocationId;
use gpusan_core::protocol::{KernelShape, Operation};
use gpusan_core::site::Dim3;
use rustc_hash::FxHashSet;

use self::allocations::{Allocations, Family};
use self::clock::{Clock, Seq, Stamp};
pub use self::handles::*;
use self::order::Order;
use self::races::{Finished, Race, Races};
use self::reporter::{Reporter, Sighting};

/// The longest that a finding is held back.
const HOLD: Duration = Duration::from_secs(2);
const MOST_HELD: usize = 1024;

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
pub struct Origin {
    pub call: CallSite,
    pub kernel: Option<Shape>,
}

impl Origin {
    pub fn call(call: CallSite) -> Self {
        Self { call, kernel: None }
    }

    fn resolve(&self) -> Operation {
        Operation { call: self.call.resolve(), kernel: self.kernel.as_ref().map(Shape::resolve) }
    }
}

/// A use of unwritten bytes that may yet turn out to be one side of a stream race.
struct Held {
    stamp: Stamp,
    since: Instant,
    sighting: Sighting,
}

pub struct HostChecks {
    pub allocations: Allocations,
    pub order: Order,
    /// `None` when races are not checked.
    races: Option<Races>,
    /// Operations from before a viewer came take part in no race.
    checked_from: Seq,
    held: Vec<Held>,
    oldest_unfinished: Seq,
    /// What a racing reader wrote, which may have holes only because the reader came first.
    raced_into: FxHashSet<AllocationId>,
    suspects: unmarked::Suspects,
    reporter: &'static Reporter,
}

impl HostChecks {
    pub fn new(reporter: &'static Reporter, check_races: bool) -> Self {
        let (allocations, order, checked_from, suspects) = Default::default();
        let races = check_races.then(Races::default);
        Self {
            allocations,
            order,
            races,
            checked_from,
            held: Vec::new(),
            oldest_unfinished: Seq(u64::MAX),
            raced_into: FxHashSet::default(),
            suspects,
            reporter,
        }
    }

    fn sighting(&self, fault: Fault, threads: Option<ThreadsAt>, origin: Origin) -> Sighting {
        let id = fault.object().and_then(|object| object.allocation);
        let (allocated, freed) = id.and_then(|id| self.allocations.history(id)).unzip();
        let is_about_free = matches!(fault.kind(), Kind::UseAfterFree | Kind::InvalidFree);
        let (allocated, freed) =
            (allocated.cloned(), freed.flatten().filter(|_| is_about_free).cloned());
        Sighting { fault, threads, origin, other: None, allocated, freed }
    }

    /// Reports a fault of a call.
    pub fn report(&self, fault: Fault, origin: Origin) {
        self.reporter.report(self.sighting(fault, None, origin));
    }

    /// Reports a fault that an operation met as it ran.
    pub fn report_running(
        &mut self,
        mut fault: Fault,
        threads: Option<ThreadsAt>,
        origin: Origin,
        stamp: &Stamp,
    ) {
        self.allocations.widen_fault(&mut fault, stamp.seq);
        let allocation = fault.object().and_then(|object| object.allocation);
        if fault.kind() == Kind::UninitializedRead
            && allocation.is_some_and(|id| self.raced_into.contains(&id))
        {
            return;
        }
        let sighting = self.sighting(fault, threads, origin);
        // The missing write may be on its way in another stream.
        let may_be_raced = sighting.fault.kind() == Kind::UninitializedRead
            && sighting.allocated.is_some()
            && self.races.is_some()
            && self.order.has_several_streams();
        if may_be_raced && self.held.len() < MOST_HELD {
            self.held.push(Held { stamp: stamp.clone(), since: Instant::now(), sighting });
        } else {
            self.reporter.report(sighting);
        }
    }

    /// Checks what an operation touched against all that it is not ordered with.
    pub fn finished(&mut self, finished: &Finished, mut touched: Vec<Touched>) {
        let Some(races) = self.races.as_mut().filter(|_| !self.reporter.is_dormant()) else {
            return;
        };
        let seq = finished.stamp.seq;
        if seq < self.checked_from {
            touched.clear();
        }
        touched.iter_mut().for_each(|touched| self.allocations.widen_touched(touched, seq));
        let allocation = |touched: &Touched| self.allocations.get(touched.allocation);
        touched.retain(|touched| {
            allocation(touched).is_some_and(|found| found.region.storage.is_some())
        });
        for race in races.observe(finished, touched) {
            self.report_race(race);
        }
    }

    fn report_race(&mut self, Race { allocation, earlier, later, bytes }: Race) {
        self.held.retain(|held| {
            let read = held.sighting.fault.object().and_then(|object| object.allocation);
            let read = read.map(|id| self.allocations.pieces.whole_of(id));
            read != Some(allocation) || ![earlier.seq, later.seq].contains(&held.stamp.seq)
        });
        for reader in [&earlier, &later].into_iter().filter(|side| side.mode == AccessMode::Read) {
            self.raced_into
                .extend(self.races.iter().flat_map(|races| races.written_by(reader.seq)));
        }
        let Some(object) = self.allocations.get(allocation).map(|found| found.region.object())
        else {
            return;
        };
        let fault = Fault::StreamRace { mode: later.mode, other_mode: earlier.mode, object, bytes };
        let sighting = self.sighting(fault, None, later.origin);
        self.reporter.report(Sighting { other: Some(earlier.origin), ..sighting });
    }

    /// A host thread has seen this work finish.
    pub fn host_saw(&mut self, clock: &Clock) {
        self.order.host_saw(clock);
        self.release_settled();
    }

    /// Reports the held findings that nothing can race with any more, or that have waited too long.
    pub fn release_settled(&mut self) {
        let is_settled = |held: &mut Held| {
            let is_past =
                self.order.has_host_seen(&held.stamp) && held.stamp.seq < self.oldest_unfinished;
            is_past || held.since.elapsed() > HOLD
        };
        self.held.extract_if(.., is_settled).for_each(|held| self.reporter.report(held.sighting));
    }

    pub fn holds_findings(&self) -> bool {
        !self.held.is_empty()
    }

    /// Sends all that is held back or only counted.
    pub fn flush(&mut self) {
        self.held.drain(..).for_each(|held| self.reporter.report(held.sighting));
        self.reporter.flush();
    }

    /// Lets go of freed memory that no unfinished operation can reach.
    pub fn retire(&mut self, oldest_unfinished: Seq) {
        self.oldest_unfinished = oldest_unfinished;
        self.allocations.pieces.retire(oldest_unfinished);
        while let Some(id) = self.allocations.retire_next(oldest_unfinished) {
            self.raced_into.remove(&id);
            self.allocations.pieces.forget(id);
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
        // A pool belongs to the device, and outlives every context.
        let family = |id| self.allocations.get(id).map(|found| found.family);
        ids.retain(|&id| !matches!(family(id), Some(Family::StreamOrdered(_))));
        ids.iter().for_each(|&id| self.allocations.reclaim(id, seq, call.clone()));
        ids
    }
}
