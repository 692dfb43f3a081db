//! Races of a programmatic dependent launch with the kernel before it: in its stream, or by a
//! programmatic event or edge of a graph.
//!
//! Such a launch may start before that kernel has ended, or before its stores can be seen. Only
//! `griddepcontrol.wait` orders it. So what it does before that wait is compared with all that the
//! earlier kernel may still be doing: what it does after its trigger, and all its stores. NVIDIA's guide
//! asks for the wait even where a fence comes before the trigger.
//!
//! The CPU back end sees which accesses those are. The GPU back end gives those that the kernel's code
//! shows to be so. Where neither has said, only a kernel with no wait at all is judged.

use std::collections::VecDeque;

use gpusan_core::fault::AccessMode;
use gpusan_core::launch::Touched;
use rustc_hash::FxHashMap;

use super::clock::{Chain, Clock, Seq};
use super::launch::KernelLaunch;
use super::order::Position;
use super::races::{Finished, Race, Racer, common_bytes, conflict};
use super::{CallOrigin, HostChecks, StreamId};

/// How many kernels in a row may be running beside one dependent launch.
const LONGEST_OVERLAP: usize = 4;
/// How many of a chain's latest kernels a launch in another stream or branch can be checked against.
const KEPT_TAILS: usize = 8;

/// What a kernel's code says of its place among its neighbours.
#[derive(Clone, Copy, Debug, Default)]
pub struct GridHabits {
    pub may_wait: bool,
    /// Whether any kernel of its module waits or triggers. It need not do so itself to be overlapped.
    pub is_among_dependents: bool,
}

/// Where a launch stands in its stream.
#[derive(Clone, Debug)]
pub(super) struct StreamPlace {
    stream: StreamId,
    /// The operation that it may overlap if that is of its stream, as a dependent launch.
    overlaps: Option<(Chain, Seq)>,
    /// Those that it follows only by a programmatic event or edge.
    loosely_follows: Vec<(Chain, Seq)>,
}

/// What a kernel may still be doing when a dependent launch starts.
#[derive(Clone)]
struct Unfinished {
    seq: Seq,
    origin: CallOrigin,
    touched: Vec<Touched>,
}

/// A kernel, last, and those that may in turn be running beside it.
struct Tail {
    stream: StreamId,
    kernels: Vec<Unfinished>,
}

/// A stream's waits for programmatic events, which hold for as long as it stays at `frontier`.
struct LooseWaits {
    frontier: Clock,
    kernels: Vec<Clock>,
}

#[derive(Default)]
pub(super) struct Dependents {
    /// The newest first.
    tails: FxHashMap<Chain, VecDeque<Tail>>,
    waits: FxHashMap<StreamId, LooseWaits>,
    has_had_any: bool,
}

impl Dependents {
    fn tail(&self, (chain, seq): (Chain, Seq)) -> Option<&Tail> {
        let is_it = |tail: &&Tail| tail.kernels.last().is_some_and(|last| last.seq == seq);
        self.tails.get(&chain)?.iter().find(is_it)
    }

    /// The kernels that a stream, which is at `frontier`, follows only loosely.
    fn take_waits(&mut self, stream: StreamId, frontier: &Clock) -> Vec<Clock> {
        let waits = self.waits.remove(&stream).filter(|it| it.frontier.includes(frontier));
        waits.map_or_else(Vec::new, |it| it.kernels)
    }
}

impl HostChecks {
    /// Notes that a stream which has come to `before` waits for an event that stands for `work`.
    pub fn note_event_wait(
        &mut self,
        stream: StreamId,
        before: &Clock,
        work: &Clock,
        is_programmatic: bool,
    ) {
        let mut kernels = self.dependents.take_waits(stream, before);
        if !is_programmatic {
            kernels.retain(|kernel| !work.includes(kernel));
        } else if !before.includes(work) {
            kernels.push(work.clone());
        }
        if !kernels.is_empty() {
            let mut frontier = before.clone();
            frontier.join(work);
            self.dependents.waits.insert(stream, LooseWaits { frontier, kernels });
        }
    }

    /// Whether a launch is likely to run beside a neighbour in its stream. The next is not yet known.
    pub fn may_overlap(&self, launch: &KernelLaunch) -> bool {
        launch.habits.is_among_dependents
            || launch.configuration.is_dependent()
            || self.dependents.has_had_any
    }

    pub(super) fn place_at(&mut self, position: &Position, is_dependent: bool) -> StreamPlace {
        self.dependents.has_had_any |= is_dependent;
        let (stream, mut loose) = (position.stream.id, position.loosely_after.clone());
        if !self.dependents.waits.is_empty() {
            loose.extend(self.dependents.take_waits(stream, &self.order.before(position)));
        }
        let running =
            |work: Clock| (!self.order.seen_by_host().includes(&work)).then(|| work.latest());
        let early_after = (is_dependent && !position.is_join).then(|| self.order.before(position));
        let loosely_follows = loose.into_iter().filter_map(running).collect();
        StreamPlace { stream, overlaps: early_after.and_then(running), loosely_follows }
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
        let tail = |last| self.dependents.tail(last);
        let in_stream = place.overlaps.and_then(tail).filter(|tail| tail.stream == place.stream);
        let tails = place.loosely_follows.iter().copied().filter_map(tail).chain(in_stream);
        let mut running = Vec::from_iter(tails.flat_map(|tail| &tail.kernels).cloned());
        running.sort_by_key(|kernel| kernel.seq);
        running.dedup_by_key(|kernel| kernel.seq);
        let early = match &effects.overlap {
            _ if running.is_empty() => Vec::new(),
            Some(overlap) => widened(&overlap.early),
            None if habits.may_wait => Vec::new(),
            None => touched.to_vec(),
        };
        let mut late = effects.overlap.as_ref().map_or_else(Vec::new, |it| widened(&it.late));
        late.extend(touched.iter().filter(|own| own.mode != AccessMode::Read).cloned());

        for earlier in running.iter().filter(|it| !it.signals_to(finished, &early)) {
            for race in earlier.races_with(seq, origin, &early) {
                self.report_race(race, true);
            }
        }
        let passes_on = effects.overlap.as_ref().map_or(!habits.may_wait, |it| it.triggers_early);
        let mut kernels = if passes_on { running } else { Vec::new() };
        kernels.drain(..kernels.len().saturating_sub(LONGEST_OVERLAP - 1));
        kernels.push(Unfinished { seq, origin: (*origin).clone(), touched: late });
        let tails = self.dependents.tails.entry(stamp.chain).or_default();
        tails.truncate(KEPT_TAILS - 1);
        tails.push_front(Tail { stream: place.stream, kernels });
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
