//! Which fault follows from which.
//!
//! One mistake often shows several times. A store that misses its buffer leaves a hole, which a later
//! copy reads; a read that comes too early is both a race and a read of unwritten memory. Back ends
//! report all of these. A [`Cascade`] in the checked process links each such symptom to its possible
//! causes, and [`hidden`] decides in the command, where it is known which causes fail their test.
//! A fault that is suppressed, allowed or only a warning hides nothing, so a wrong link can put off a
//! finding until its cause is fixed, but can never pass a test.
//!
//! A cause may turn up after its symptom: a stream race shows only once both sides have run. So an
//! operation stays open until the runtime says that nothing can race with it any more.

mod holes;
mod in_launch;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use self::holes::Holes;
pub use self::in_launch::may_be_symptom;
pub use self::verdict::hidden;
use crate::Severity;
use crate::fault::{Fault, ThreadsAt};
use crate::memory::AllocationId;
use crate::site::DeviceSite;

/// The most causes that are kept for one symptom. Dropping one can only make the symptom show.
const MOST_CAUSES: usize = 16;

/// Names an observation within its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObservationId(pub u64);

/// An operation's place in the order in which calls reached the runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Turn(pub u64);

/// Bytes of an allocation. A pool's marked pieces count as bytes of the pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub allocation: AllocationId,
    pub bytes: Range<u64>,
}

impl Span {
    fn overlaps(&self, other: &Span) -> bool {
        self.allocation == other.allocation
            && self.bytes.start < other.bytes.end
            && other.bytes.start < self.bytes.end
    }
}

/// Says that `count` of an observation's occurrences follow from any one of `causes`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub symptom: ObservationId,
    pub count: u64,
    pub causes: Vec<ObservationId>,
}

/// A fault as one operation met it.
#[derive(Clone, Debug)]
pub struct Occurrence {
    pub id: ObservationId,
    pub count: u64,
    pub fault: Fault,
    /// Set for a fault in a kernel.
    pub threads: Option<ThreadsAt>,
    /// See [`KernelFault::cause`](crate::fault::KernelFault::cause).
    pub poisoned_by: Option<DeviceSite>,
    /// Where its object lies, if that is in an allocation.
    pub object: Option<Span>,
}

impl Occurrence {
    fn site(&self) -> Option<&DeviceSite> {
        self.threads.as_ref().map(|threads| &threads.site)
    }
}

/// What a finished operation did to memory; see [`Effects`](crate::launch::Effects).
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    pub read: Vec<Span>,
    pub stored: Vec<Span>,
    pub passed_on: Vec<Span>,
    pub steered_by: Vec<DeviceSite>,
}

type Causes = BTreeSet<ObservationId>;

fn add_causes(causes: &mut Causes, more: impl IntoIterator<Item = ObservationId>) {
    let room = MOST_CAUSES.saturating_sub(causes.len());
    causes.extend(more.into_iter().take(room));
}

/// An operation that has met a fault, and whose symptoms may still find a cause.
#[derive(Default)]
struct Open {
    occurrences: Vec<Occurrence>,
    traffic: Traffic,
    /// The stream races that it takes part in, each with its allocation.
    races: Vec<(AllocationId, ObservationId)>,
    /// An argument of the launch that does not fit its kernel.
    mismatch: Option<ObservationId>,
}

#[derive(Default)]
pub struct Cascade {
    open: BTreeMap<Turn, Open>,
    holes: Holes,
    /// Freed while an open operation might still be explained by their holes.
    freed: Vec<AllocationId>,
}

impl Cascade {
    /// Whether it has no use for [`Self::finished`], as in every clean run.
    pub fn is_idle(&self) -> bool {
        self.open.is_empty() && self.holes.is_empty()
    }

    pub fn met(&mut self, turn: Turn, occurrence: Occurrence) {
        self.open.entry(turn).or_default().occurrences.push(occurrence);
    }

    pub fn finished(&mut self, turn: Turn, traffic: Traffic) {
        self.holes.pass_on(turn, &traffic.read, &traffic.passed_on);
        let Some(open) = self.open.get_mut(&turn) else { return };
        let is_error = |it: &&Occurrence| super::severity(&it.fault) == Severity::Error;
        for cause in open.occurrences.iter().filter(is_error) {
            for span in in_launch::holes_left_by(cause, &traffic) {
                self.holes.add(turn, span, cause.id);
            }
        }
        open.traffic = traffic;
    }

    /// A call was refused, so the bytes that it was to write stay as they were.
    pub fn refused(&mut self, turn: Turn, cause: ObservationId, targets: &[Span]) {
        targets.iter().for_each(|span| self.holes.add(turn, span, cause));
    }

    /// A launch had a wrong argument, from which any of its faults may follow.
    pub fn misled(&mut self, turn: Turn, cause: ObservationId) {
        self.open.entry(turn).or_default().mismatch = Some(cause);
    }

    /// One side of a stream race on `allocation`. If it is the reader, what it `wrote` may have
    /// holes only because it came first.
    pub fn raced(
        &mut self,
        turn: Turn,
        cause: ObservationId,
        allocation: AllocationId,
        wrote: &[Span],
    ) {
        if let Some(open) = self.open.get_mut(&turn) {
            open.races.push((allocation, cause));
        }
        wrote.iter().for_each(|span| self.holes.add(turn, span, cause));
    }

    pub fn forget(&mut self, allocation: AllocationId) {
        if self.open.is_empty() {
            self.holes.forget(allocation);
        } else if self.holes.has(allocation) {
            self.freed.push(allocation);
        }
    }

    /// Gives the links of an operation whose causes are all known.
    pub fn close(&mut self, turn: Turn) -> Vec<Link> {
        let Some(open) = self.open.remove(&turn) else { return Vec::new() };
        let launch = in_launch::Faults::new(&open.occurrences, &open.traffic);
        let link = |symptom: &Occurrence| {
            let mut causes = launch.causes_of(symptom);
            if let Some(unwritten) = first_unwritten_byte(symptom) {
                add_causes(&mut causes, self.holes.causes_before(turn, &unwritten));
                let races = open.races.iter().filter(|(raced, _)| *raced == unwritten.allocation);
                add_causes(&mut causes, races.map(|&(_, race)| race));
            }
            add_causes(&mut causes, open.mismatch);
            causes.remove(&symptom.id);
            let (count, causes) = (symptom.count, Vec::from_iter(causes));
            (!causes.is_empty()).then_some(Link { symptom: symptom.id, count, causes })
        };
        let links = open.occurrences.iter().filter_map(link).collect();
        if self.open.is_empty() {
            self.freed.drain(..).for_each(|allocation| self.holes.forget(allocation));
        }
        links
    }
}

fn first_unwritten_byte(occurrence: &Occurrence) -> Option<Span> {
    let offset = match occurrence.fault {
        Fault::UninitializedUse { offset, .. } => u64::try_from(offset).ok()?,
        Fault::UninitializedCopy { first, .. } => first,
        _ => return None,
    };
    let Span { allocation, bytes } = occurrence.object.as_ref()?;
    let first = bytes.start + offset;
    Some(Span { allocation: *allocation, bytes: first..first + 1 })
}
