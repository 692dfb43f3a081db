//! The rules by which one fault of a launch follows from another of the same launch.

use std::collections::HashMap;

use super::{Causes, Occurrence, Span, Traffic, add_causes};
use crate::fault::{AccessMode, Fault, Missing, Object, Standstill, ThreadsAt, Use};
use crate::hopper::{Absence, BadCopy, HopperFault};
use crate::image::ImageFault;
use crate::memory::MemoryKind;
use crate::site::{DeviceSite, SourceFrame};
use crate::{Kind, Severity, policy};

/// The errors of one launch, by what they can cause.
#[derive(Default)]
pub struct Faults<'a> {
    /// A race stands under both its sites.
    by_site: HashMap<(&'a [SourceFrame], u32), Vec<&'a Occurrence>>,
    missed_stores: HashMap<&'a Object, Causes>,
    divergences: Causes,
    races: Causes,
    /// The races between blocks in shared memory, which show that a cluster's barrier is missing.
    cluster_races: Causes,
    /// After one of these, a barrier in shared memory may miss an arrival, or a waiter its phase.
    derailments: Causes,
    /// The races on a value that decides who comes to a barrier.
    steering_races: Causes,
    /// After one of these, any store of the launch may have gone to the wrong place or not happened.
    upsets: Causes,
    stored: &'a [Span],
}

impl<'a> Faults<'a> {
    pub fn new(occurrences: &'a [Occurrence], traffic: &'a Traffic) -> Self {
        let mut faults = Self { stored: &traffic.stored, ..Self::default() };
        for cause in occurrences.iter().filter(|it| policy::severity(&it.fault) == Severity::Error)
        {
            let other = match &cause.fault {
                Fault::DataRace { other, .. } => Some(&other.site),
                _ => None,
            };
            for site in cause.site().into_iter().chain(other) {
                // One site may fault in a great many objects.
                let there = faults.by_site.entry(site.instruction()).or_default();
                let is_alike = |it: &&&Occurrence| it.fault.kind() == cause.fault.kind();
                if there.iter().filter(is_alike).count() < super::MOST_CAUSES {
                    there.push(cause);
                }
            }
            if let Some(object) = missed_object(&cause.fault) {
                add_causes(faults.missed_stores.entry(object).or_default(), [cause.id]);
            }
            if cause.fault.kind() == Kind::BarrierDivergence {
                add_causes(&mut faults.divergences, [cause.id]);
            }
            if cause.fault.kind() == Kind::DataRace {
                add_causes(&mut faults.races, [cause.id]);
            }
            if is_cluster_race(cause) {
                add_causes(&mut faults.cluster_races, [cause.id]);
            }
            if derails_barriers(&cause.fault) {
                add_causes(&mut faults.derailments, [cause.id]);
            }
            if matches!(cause.fault, Fault::DataRace { steers_barrier: true, .. }) {
                add_causes(&mut faults.steering_races, [cause.id]);
            }
            if upsets_stores(cause, traffic) {
                add_causes(&mut faults.upsets, [cause.id]);
            }
        }
        faults
    }

    pub fn causes_of(&self, symptom: &Occurrence) -> Causes {
        let mut causes = Causes::new();
        let at = |site: Option<&DeviceSite>, is_cause: fn(Kind) -> bool| {
            let there = site.and_then(|site| self.by_site.get(&site.instruction()));
            let there = there.into_iter().flatten().filter(|it| is_cause(it.fault.kind()));
            Vec::from_iter(there.map(|it| it.id).take(super::MOST_CAUSES))
        };
        // A thread that a bad value has steered does things that the program never meant it to.
        add_causes(&mut causes, at(symptom.poisoned_by.as_ref(), |kind| kind != Kind::DataRace));
        match &symptom.fault {
            Fault::UninitializedUse { object, .. } => {
                // The write that the load needed is the other side of its race, or of a block that has exited.
                let is_cause = |kind| matches!(kind, Kind::DataRace | Kind::UseAfterFree);
                add_causes(&mut causes, at(symptom.site(), is_cause));
                let missed = object.as_ref().and_then(|object| self.missed_stores.get(object));
                add_causes(&mut causes, missed.into_iter().flatten().copied());
                if object.as_ref().is_some_and(is_shared) || self.was_stored_to(symptom) {
                    add_causes(&mut causes, self.upsets.iter().copied());
                }
            }
            // Threads that read different values there go different ways.
            Fault::BarrierDivergence { .. } => {
                add_causes(&mut causes, self.steering_races.iter().copied());
            }
            // One missing wait lets both the next access and the block's exit come too early.
            fault if is_exit_in_flight(fault) => {
                add_causes(&mut causes, self.races.iter().copied());
                add_causes(&mut causes, at(symptom.site(), |kind| kind == Kind::OutOfBounds));
            }
            fault if may_follow_from_cluster_race(fault) => {
                add_causes(&mut causes, self.cluster_races.iter().copied());
            }
            Fault::Deadlock { why, .. } if waits_for_phase(*why) => {
                add_causes(&mut causes, self.derailments.iter().copied());
            }
            // The map's bytes could not be read, or were never written.
            Fault::Hopper(HopperFault::BadCopy(BadCopy::NotATensorMap)) => {
                add_causes(&mut causes, at(symptom.site(), |kind| kind != Kind::DataRace));
            }
            // A barrier that only some threads reach orders nothing.
            fault if may_follow_from_divergence(fault, symptom.threads.as_ref()) => {
                add_causes(&mut causes, self.divergences.iter().copied());
            }
            // The last of a row of misaligned accesses passes the end by the same few bytes.
            fault if is_misaligned_overrun(fault) => {
                add_causes(&mut causes, at(symptom.site(), |kind| kind == Kind::Misaligned));
            }
            _ => {}
        }
        // A copy that is larger than its tile also brings more bytes than its phase expects.
        if let Fault::DataRace { missing: Missing::BulkWait, other, .. } = &symptom.fault {
            for site in [symptom.site(), Some(&other.site)] {
                add_causes(&mut causes, at(site, |kind| kind == Kind::OutOfBounds));
            }
        }
        causes
    }

    fn was_stored_to(&self, symptom: &Occurrence) -> bool {
        symptom.object.as_ref().is_some_and(|own| self.stored.iter().any(|it| it.overlaps(own)))
    }
}

/// Whether some rule could find a cause for a fault of threads that were not poisoned.
pub fn may_be_symptom(fault: &Fault, threads: Option<&ThreadsAt>) -> bool {
    matches!(fault.kind(), Kind::UninitializedRead | Kind::BarrierDivergence)
        || may_follow_from_divergence(fault, threads)
        || is_misaligned_overrun(fault)
        || is_exit_in_flight(fault)
        || may_follow_from_cluster_race(fault)
        || matches!(fault, Fault::Deadlock { why, .. } if waits_for_phase(*why))
        || matches!(
            fault,
            Fault::DataRace { missing: Missing::BulkWait, .. }
                | Fault::Hopper(HopperFault::BadCopy(BadCopy::NotATensorMap))
        )
}

fn waits_for_phase(why: Standstill) -> bool {
    matches!(why, Standstill::Mbarrier(_) | Standstill::ClusterBarrier | Standstill::Warpgroup)
}

/// Each fault in shared memory counts, since that is where the barriers and the stages that they guard lie.
fn derails_barriers(fault: &Fault) -> bool {
    matches!(fault, Fault::Hopper(_))
        || fault.kind() != Kind::UninitializedRead && fault.object().is_some_and(is_shared)
}

fn is_cluster_race(cause: &Occurrence) -> bool {
    match (&cause.fault, &cause.threads) {
        (Fault::DataRace { object, other, .. }, Some(own)) => {
            is_shared(object) && own.lowest.block != other.lowest.block
        }
        (Fault::Hopper(HopperFault::OutsideLifetime { why, .. }), _) => *why == Absence::NotStarted,
        _ => false,
    }
}

/// The missing wait that lets blocks race also lets one of them exit, or arrive again, too early.
fn may_follow_from_cluster_race(fault: &Fault) -> bool {
    matches!(
        fault,
        Fault::Hopper(
            HopperFault::OutsideLifetime { why: Absence::Exited, .. } | HopperFault::ArrivedTwice
        )
    )
}

fn is_exit_in_flight(fault: &Fault) -> bool {
    matches!(
        fault,
        Fault::Hopper(HopperFault::OutsideLifetime { why: Absence::ExitedInFlight, .. })
    )
}

fn may_follow_from_divergence(fault: &Fault, threads: Option<&ThreadsAt>) -> bool {
    matches!((fault, threads), (Fault::DataRace { other, steers_barrier: false, .. }, Some(own))
        if own.lowest.block == other.lowest.block)
}

fn is_misaligned_overrun(fault: &Fault) -> bool {
    matches!(fault, Fault::OutOfBounds { access, object, offset }
        if u64::try_from(*offset).is_ok_and(|at| at < object.size && !at.is_multiple_of(access.bytes)))
}

/// The global memory in which later operations may find holes because of this fault.
pub fn holes_left_by<'a>(cause: &'a Occurrence, traffic: &'a Traffic) -> Vec<&'a Span> {
    let is_unwritten = cause.fault.kind() == Kind::UninitializedRead;
    let left: &[Span] = match &cause.fault {
        _ if upsets_stores(cause, traffic) => &traffic.stored,
        // A library call that meets a fault stops before it writes its results.
        _ if cause.threads.is_none() && !is_unwritten => &traffic.stored,
        // A store through an undefined address is not made.
        Fault::UninitializedUse { used: Use::Address, .. } => &traffic.stored,
        // A load that came before the store it needed moves unwritten bytes on.
        Fault::DataRace { .. } | Fault::Hopper(HopperFault::OutsideLifetime { .. }) => {
            &traffic.passed_on
        }
        _ => &[],
    };
    let missed = cause
        .object
        .iter()
        .filter(|_| missed_object(&cause.fault).is_some() || is_barred_store(&cause.fault));
    left.iter().chain(missed).collect()
}

fn is_barred_store(fault: &Fault) -> bool {
    matches!(fault, Fault::InvalidAddress { access, .. } if access.mode != AccessMode::Read)
}

/// The object that a refused store was meant for.
fn missed_object(fault: &Fault) -> Option<&Object> {
    match fault {
        Fault::OutOfBounds { access, .. }
        | Fault::OutsideView { access, .. }
        | Fault::Misaligned { access, .. }
            if access.mode != AccessMode::Read =>
        {
            fault.object()
        }
        Fault::Image(ImageFault::Outside { mode: AccessMode::Write, object, .. }) => Some(object),
        _ => None,
    }
}

fn upsets_stores(cause: &Occurrence, traffic: &Traffic) -> bool {
    match cause.fault {
        // Threads that signal without a fence still run in the order that the program meant.
        Fault::DataRace { missing, .. } => missing != Missing::Fence,
        Fault::BarrierDivergence { .. } | Fault::InvalidWarpSync(_) => true,
        Fault::Hopper(HopperFault::BadCopy(_) | HopperFault::NoSuchBlock { .. }) => true,
        // An unwritten value would otherwise excuse itself by the thread that it steers.
        Fault::UninitializedUse { .. } => false,
        _ => cause.site().is_some_and(|site| {
            traffic.steered_by.iter().any(|load| load.instruction() == site.instruction())
        }),
    }
}

fn is_shared(object: &Object) -> bool {
    matches!(object.kind, MemoryKind::Shared | MemoryKind::DynamicShared)
}
