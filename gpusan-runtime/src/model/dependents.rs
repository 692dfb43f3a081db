//! Races of a programmatic dependent launch with the kernel before it in its stream.
//!
//! Such a launch may start before that kernel has ended, or before its stores can be seen. Only
//! `griddepcontrol.wait` orders it. So what it does before that wait is compared with all that the
//! earlier kernel may still be doing: what it does after its trigger, and its stores that no fence follows.
//!
//! The CPU back end says which accesses those are. A card does not, so there only a kernel with no
//! wait at all is judged.

use gpusan_core::fault::AccessMode;
use gpusan_core::launch::Touched;
use rustc_hash::FxHashMap;

use super::clock::{Chain, Clock, Seq};
use super::races::{Finished, Race, Racer, common_bytes, conflict};
use super::{CallOrigin, HostChecks, StreamId};

/// How many kernels in a row may be running beside one dependent launch.
const LONGEST_OVERLAP: usize = 4;

/// What a kernel's code says of its place among its neighbours.
#[derive(Clone, Copy, Debug, Default)]
pub struct GridHabits {
    pub may_wait: bool,
    pub may_trigger: bool,
    /// Whether it has a fence, which may publish its stores in time.
    pub may_fence: bool,
}

/// Where a launch stands in its stream.
#[derive(Clone, Copy, Debug)]
pub(super) struct StreamPlace {
    stream: StreamId,
    /// The operation that it may overlap, if it is a dependent launch.
    overlaps: Option<(Chain, Seq)>,
}

/// What a kernel may still be doing when a dependent launch starts.
#[derive(Clone)]
struct Unfinished {
    seq: Seq,
    origin: CallOrigin,
    touched: Vec<Touched>,
}

/// The latest kernel of a chain, last, and those that may in turn be running beside it.
struct Tail {
    stream: StreamId,
    kernels: Vec<Unfinished>,
}

#[derive(Default)]
pub(super) struct Dependents(FxHashMap<Chain, Tail>);

impl HostChecks {
    /// `early_after` is the work that a dependent launch follows.
    pub(super) fn place_in(&self, stream: StreamId, early_after: Option<Clock>) -> StreamPlace {
        let running = early_after.filter(|work| !self.order.seen_by_host().includes(work));
        StreamPlace { stream, overlaps: running.map(|work| work.latest()) }
    }

    /// Checks a launch against the kernels that it may have overlapped, and remembers it for the next.
    pub(super) fn check_dependent(&mut self, finished: &Finished, touched: &[Touched]) {
        let (Finished { stamp, origin, effects, .. }, seq) = (finished, finished.stamp.seq);
        let Some((place, habits)) = origin.issued.as_ref().map(|it| it.neighbourhood()) else {
            return;
        };
        let widened = |own: &[Touched]| {
            let mut own = own.to_vec();
            own.iter_mut().for_each(|touched| self.allocations.widen_touched(touched, seq));
            own
        };
        let mut running = place.overlaps.and_then(|(chain, last)| {
            let tail = self.dependents.0.get(&chain).filter(|tail| tail.stream == place.stream)?;
            (tail.kernels.last()?.seq == last).then(|| tail.kernels.clone())
        });
        let early = match &effects.overlap {
            _ if running.is_none() => Vec::new(),
            Some(overlap) => widened(&overlap.early),
            None if habits.may_wait => Vec::new(),
            None => touched.to_vec(),
        };
        let mut late = effects.overlap.as_ref().map_or_else(Vec::new, |it| widened(&it.late));
        let is_unpublished = |own: &&Touched| match own.mode {
            AccessMode::Read => false,
            AccessMode::Write => !habits.may_fence,
            AccessMode::Atomic => true,
        };
        late.extend(touched.iter().filter(is_unpublished).cloned());

        for earlier in running.iter().flatten().filter(|it| !it.signals_to(finished, &early)) {
            for race in earlier.races_with(seq, origin, &early) {
                self.report_race(race, true);
            }
        }
        let passes_on = effects.overlap.as_ref().map_or(!habits.may_wait, |it| it.triggers_early);
        let mut kernels = running.take().filter(|_| passes_on).unwrap_or_default();
        kernels.drain(..kernels.len().saturating_sub(LONGEST_OVERLAP - 1));
        kernels.push(Unfinished { seq, origin: (*origin).clone(), touched: late });
        self.dependents.0.insert(stamp.chain, Tail { stream: place.stream, kernels });
    }
}

impl Unfinished {
    /// Whether the dependent launch may have waited for a flag of this kernel's instead.
    fn signals_to(&self, dependent: &Finished, early: &[Touched]) -> bool {
        let is_flag = |touched: &&Touched| touched.mode == AccessMode::Atomic;
        let is_read = |set: &Touched| {
            early.iter().filter(is_flag).any(|read| {
                read.allocation == set.allocation && common_bytes(&read.bytes, &set.bytes).is_some()
            })
        };
        dependent.heeds_flags() && self.touched.iter().filter(is_flag).any(is_read)
    }

    /// One for each allocation.
    fn races_with(&self, seq: Seq, origin: &CallOrigin, early: &[Touched]) -> Vec<Race> {
        let mut races = Vec::<Race>::new();
        for own in early {
            let rivals = self.touched.iter().filter(|other| {
                other.allocation == own.allocation && conflict(own.mode, other.mode)
            });
            let first = rivals
                .filter(|_| races.iter().all(|race| race.allocation != own.allocation))
                .find_map(|other| Some((other.mode, common_bytes(&own.bytes, &other.bytes)?)));
            races.extend(first.map(|(mode, bytes)| Race {
                allocation: own.allocation,
                earlier: Racer { seq: self.seq, mode, origin: self.origin.clone() },
                later: Racer { seq, mode: own.mode, origin: origin.clone() },
                bytes,
            }));
        }
        races
    }
}
