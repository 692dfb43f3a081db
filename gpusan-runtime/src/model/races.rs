//! Races between operations: launches, copies, memsets and frees.
//!
//! Two operations race if they touch a byte, one of them writes it, they are not both atomic, and
//! neither is ordered after the other. Each is compared, as it finishes, with those that finished
//! before, so a pair is found once whichever of them runs first. Atomics race too if their kernels
//! run on different devices, and one of these has none for the whole system.
//!
//! Memory that a stream allocates exists only for the work that is ordered after that.
//!
//! Work that waits for a flag, or reads one, follows the operations that have written the flag by
//! its end, and those that were running beside it. Values are not compared, so a race can be missed
//! where the flag would have let it pass earlier.
//!
//! An access is forgotten once a later one in its chain covers it, since whatever races with the
//! first also races with the second. When thousands of operations each touch other bytes of one
//! allocation, the oldest are merged under the earliest time, and a race with them can be missed.

use std::ops::Range;

use gpusan_core::fault::{AccessMode, BytePattern};
use gpusan_core::launch::{Effects, Touched};
use gpusan_core::memory::AllocationId;
use gpusan_core::ranges::RangeSet;
use rustc_hash::FxHashMap;

use super::CallOrigin;
use super::clock::{Chain, Clock, Seq, Stamp};
use super::order::Order;
use super::overlaps::Overlaps;

const FIRST_COMPACTION: usize = 16;
const MOST_RECORDS: usize = 4096;
const MODES: [AccessMode; 3] = [AccessMode::Read, AccessMode::Write, AccessMode::Atomic];

/// A finished operation.
pub struct Finished<'a> {
    pub stamp: &'a Stamp,
    pub origin: &'a CallOrigin,
    /// If it may have waited for memory to change: the unfinished work that may have changed it.
    pub released_by: Option<Clock>,
    /// Whether it used what an atomic or volatile read gave.
    pub has_observed: bool,
    /// Set for a launch.
    pub effects: &'a Effects,
}

impl Finished<'_> {
    /// Whether what it touched atomically may be flags that order it.
    pub fn heeds_flags(&self) -> bool {
        self.released_by.is_some() || self.has_observed
    }
}

pub struct Racer {
    pub seq: Seq,
    pub mode: AccessMode,
    pub origin: CallOrigin,
}

pub struct Race {
    pub allocation: AllocationId,
    pub earlier: Racer,
    pub later: Racer,
    pub bytes: BytePattern,
}

pub enum Hazard {
    Race(Race),
    /// An operation that is not ordered after the allocation of memory that it touches.
    EarlyUse(AllocationId, Racer),
}

/// The operation that allocated memory in a stream's order.
struct OrderedAllocation {
    chain: Chain,
    seq: Seq,
    /// The last operation that must follow it.
    binds_up_to: Seq,
}

struct Record {
    seq: Seq,
    /// The operation and all that it follows, through flags too.
    clock: Clock,
    origin: CallOrigin,
    bytes: RangeSet,
}

/// One chain's accesses of one mode to one allocation, oldest first.
struct ChainAccesses {
    chain: Chain,
    mode: AccessMode,
    records: Vec<Record>,
    compact_at: usize,
    /// From the first to the last byte of the records that are not settled, if it may have any.
    span: Option<Range<u64>>,
}

/// An allocation's trails. There may be thousands, so an operation looks only at those near its bytes.
#[derive(Default)]
struct AllocationAccesses {
    all: Vec<ChainAccesses>,
    numbers: FxHashMap<(Chain, usize), usize>,
    /// The trails' spans, by mode.
    spans: [Overlaps; 3],
}

/// A chain's waits on memory.
struct MemoryWaits {
    first: Seq,
    followed: Clock,
}

#[derive(Default)]
pub struct Races {
    trails: FxHashMap<AllocationId, AllocationAccesses>,
    births: FxHashMap<AllocationId, OrderedAllocation>,
    waits: FxHashMap<Chain, MemoryWaits>,
    /// Operations whose flag the host saw while they ran, each with the last one issued by then.
    flagged: FxHashMap<Seq, Seq>,
    finished: Clock,
    /// Whether a kernel has run on any device but the first.
    spans_devices: bool,
    /// The work that all unfinished and later operations follow, and so race with no more.
    settled: Clock,
    /// What the host had seen when this operation was the last, which is settled once that has finished.
    settling: (Seq, Clock),
}

impl Races {
    /// Notes that the operation at the end of `clock` makes the allocation.
    pub fn note_birth(&mut self, allocation: AllocationId, clock: &Clock) {
        let (chain, seq) = clock.latest();
        self.births
            .insert(allocation, OrderedAllocation { chain, seq, binds_up_to: Seq(u64::MAX) });
    }

    /// Operations after `last` need not follow the allocation.
    pub fn waive_birth(&mut self, allocation: AllocationId, last: Seq) {
        self.births.entry(allocation).and_modify(|birth| birth.binds_up_to = last);
    }

    pub fn has_finished(&self, stamp: &Stamp) -> bool {
        stamp.seq <= self.finished.get(stamp.chain)
    }

    /// Notes that all operations before this one have finished.
    pub fn settle(&mut self, oldest_unfinished: Seq, order: &Order) {
        if self.settling.0 < oldest_unfinished {
            let next = (order.last_issued(), order.seen_by_host().clone());
            self.settled = std::mem::replace(&mut self.settling, next).1;
        }
    }

    /// The operation races with none after `last`.
    pub fn order_before_later_work(&mut self, operation: Seq, last: Seq) {
        self.flagged.entry(operation).or_insert(last);
    }

    /// Records what an operation touched. Gives one race per other call and allocation.
    ///
    /// `seen_by_host` is given if the host may have set a flag that the operation read.
    pub fn observe(
        &mut self,
        finished: &Finished,
        touched: Vec<Touched>,
        seen_by_host: Option<&Clock>,
    ) -> Vec<Hazard> {
        let (stamp, clock) = (finished.stamp, self.follow_flags(finished, &touched, seen_by_host));
        self.finished.advance(stamp.chain, stamp.seq);
        // A stream's wait for a value is there to meet unordered writes.
        if finished.origin.kernel.is_none() && finished.released_by.is_some() {
            return Vec::new();
        }
        let own = |mode| Racer { seq: stamp.seq, mode, origin: finished.origin.clone() };
        let is_flagged = |one: Seq, another: Seq| {
            self.flagged.get(&one.min(another)).is_some_and(|&last| last < one.max(another))
        };

        let launch = finished.origin.issued.as_ref();
        self.spans_devices |= launch.is_some_and(|it| it.device() != 0);
        let is_out_of_scope = |record: &Record| {
            launch.zip(record.origin.issued.as_ref()).is_some_and(|(a, b)| a.is_out_of_scope_of(b))
        };

        let (mut races, mut early_uses) = (Vec::<Race>::new(), Vec::new());
        for Touched { allocation, mode, bytes } in touched {
            if self.births.get(&allocation).is_some_and(|birth| {
                (birth.seq..=birth.binds_up_to).contains(&stamp.seq)
                    && clock.get(birth.chain) < birth.seq
            }) {
                early_uses.push((allocation, mode));
            }
            let trails = self.trails.entry(allocation).or_default();
            let scopes_matter = self.spans_devices && mode == AccessMode::Atomic;
            let rivals = trails.near(&bytes, |other| scopes_matter || conflict(mode, other));
            for trail in rivals.iter().map(|&number| &trails.all[number]) {
                for record in trail.after(&clock).filter(|record| {
                    record.clock.get(stamp.chain) < stamp.seq
                        && !is_flagged(record.seq, stamp.seq)
                        && (conflict(mode, trail.mode) || is_out_of_scope(record))
                }) {
                    let is_known = |race: &Race| {
                        let other =
                            if race.later.seq == stamp.seq { &race.earlier } else { &race.later };
                        race.allocation == allocation && other.origin.call == record.origin.call
                    };
                    if races.iter().any(is_known) {
                        continue;
                    }
                    let Some(bytes) = common_bytes(&bytes, &record.bytes) else { continue };
                    let other =
                        Racer { seq: record.seq, mode: trail.mode, origin: record.origin.clone() };
                    let (earlier, later) =
                        if stamp.seq < other.seq { (own(mode), other) } else { (other, own(mode)) };
                    races.push(Race { allocation, earlier, later, bytes });
                }
            }
            let origin = finished.origin.clone();
            let record = Record { seq: stamp.seq, clock: clock.clone(), origin, bytes };
            rivals.into_iter().for_each(|number| trails.forget_span_if_in(number, &self.settled));
            trails.push(stamp.chain, mode, record, &self.settled);
        }
        // The wait that mends a race on the memory nearly always mends its early use too.
        early_uses.retain(|&(used, _)| races.iter().all(|race| race.allocation != used));
        early_uses.sort();
        early_uses.dedup_by_key(|&mut (used, _)| used);
        let early_uses =
            early_uses.into_iter().map(|(used, mode)| Hazard::EarlyUse(used, own(mode)));
        races.into_iter().map(Hazard::Race).chain(early_uses).collect()
    }

    /// The operation and all that it follows, through its own flags and those of earlier work too.
    fn follow_flags(
        &mut self,
        finished: &Finished,
        touched: &[Touched],
        seen_by_host: Option<&Clock>,
    ) -> Clock {
        let (stamp, mut clock) = (finished.stamp, finished.stamp.clock());
        let mut signallers = self.flag_writers(finished, touched);
        signallers.extend(seen_by_host);
        match &finished.released_by {
            // Something that we did not see has released it, such as an unchecked kernel.
            Some(running) if signallers.is_empty() => signallers.extend([running, &self.finished]),
            running => signallers.extend(running),
        }
        let is_signalled = !signallers.is_empty();
        signallers.into_iter().for_each(|signaller| clock.join(signaller));
        for (&chain, waits) in &self.waits {
            if waits.first <= clock.get(chain) {
                clock.join(&waits.followed);
            }
        }
        if is_signalled {
            let first = self.waits.get(&stamp.chain).map_or(stamp.seq, |waits| waits.first);
            self.waits.insert(stamp.chain, MemoryWaits { first, followed: clock.clone() });
        }
        clock
    }

    /// The clocks of the unordered operations that last set the flags which this one read.
    fn flag_writers(&self, finished: &Finished, touched: &[Touched]) -> Vec<&Clock> {
        let is_flag = |own: &&Touched| finished.heeds_flags() && own.mode == AccessMode::Atomic;
        let mut writers = Vec::new();
        for flag in touched.iter().filter(is_flag) {
            let Some(trails) = self.trails.get(&flag.allocation) else { continue };
            for number in trails.near(&flag.bytes, |mode| mode != AccessMode::Read) {
                let trail = &trails.all[number];
                let writer = trail.after(&finished.stamp.after).find(|record| {
                    // A kernel's plain store is a signal only to work that waits for it.
                    let is_plain_store =
                        trail.mode == AccessMode::Write && record.origin.kernel.is_some();
                    (finished.released_by.is_some() || !is_plain_store)
                        && common_bytes(&flag.bytes, &record.bytes).is_some()
                });
                writers.extend(writer.map(|record| &record.clock));
            }
        }
        writers
    }

    /// A finished operation that touched some of these bytes, and that `clock` does not hold.
    pub fn user_after(
        &self,
        clock: &Clock,
        allocation: AllocationId,
        bytes: &RangeSet,
    ) -> Option<&CallOrigin> {
        let mut records =
            self.trails.get(&allocation)?.all.iter().flat_map(|trail| trail.after(clock));
        let is_user = |record: &&Record| {
            !self.flagged.contains_key(&record.seq) && common_bytes(bytes, &record.bytes).is_some()
        };
        records.find(is_user).map(|record| &record.origin)
    }

    /// The allocations that an operation wrote, as far as no later one has covered its bytes.
    pub fn written_by(&self, seq: Seq) -> impl Iterator<Item = AllocationId> {
        let holds_it = move |trail: &ChainAccesses| {
            trail.mode == AccessMode::Write && trail.records.iter().any(|record| record.seq == seq)
        };
        self.trails
            .iter()
            .filter(move |(_, trails)| trails.all.iter().any(holds_it))
            .map(|(&id, _)| id)
    }

    /// The remembered operations that may have changed an allocation, with their bytes.
    pub fn writers_of(
        &self,
        id: AllocationId,
    ) -> impl Iterator<Item = (Seq, &CallOrigin, &RangeSet)> {
        let trails = self.trails.get(&id).into_iter().flat_map(|trails| &trails.all);
        let records = trails.filter(|it| it.mode != AccessMode::Read).flat_map(|it| &it.records);
        records.map(|record| (record.seq, &record.origin, &record.bytes))
    }

    pub fn forget(&mut self, allocation: AllocationId) {
        self.trails.remove(&allocation);
        self.births.remove(&allocation);
    }
}

pub(super) fn conflict(a: AccessMode, b: AccessMode) -> bool {
    a != b || a == AccessMode::Write
}

/// The bytes in both sets as a pattern; where they form none, the first run of them.
pub(super) fn common_bytes(a: &RangeSet, b: &RangeSet) -> Option<BytePattern> {
    if a.ranges().last()?.end <= b.ranges().first()?.start
        || b.ranges().last()?.end <= a.ranges().first()?.start
    {
        return None;
    }
    let common = a.intersection(b);
    common
        .pattern()
        .or_else(|| common.ranges().iter().take(1).cloned().collect::<RangeSet>().pattern())
}

fn span_of(bytes: &RangeSet) -> Option<Range<u64>> {
    Some(bytes.ranges().first()?.start..bytes.ranges().last()?.end)
}

impl AllocationAccesses {
    /// The numbers of the trails of some modes that may hold unsettled accesses to these bytes, in order.
    fn near(&self, bytes: &RangeSet, is_wanted: impl Fn(AccessMode) -> bool) -> Vec<usize> {
        let Some(span) = span_of(bytes) else { return Vec::new() };
        let mut all = Vec::new();
        for mode in MODES.into_iter().filter(|&mode| is_wanted(mode)) {
            self.spans[mode as usize].find(span.clone()).for_each(|number| all.push(number));
        }
        all.sort_unstable();
        all
    }

    fn set_span(&mut self, number: usize, span: Option<Range<u64>>) {
        let trail = &mut self.all[number];
        if trail.span != span {
            let spans = &mut self.spans[trail.mode as usize];
            trail.span.iter().for_each(|old| spans.remove(old, number));
            span.iter().for_each(|new| spans.insert(new, number));
            trail.span = span;
        }
    }

    fn forget_span_if_in(&mut self, number: usize, settled: &Clock) {
        if self.all[number].after(settled).next().is_none() {
            self.set_span(number, None);
        }
    }

    fn push(&mut self, chain: Chain, mode: AccessMode, record: Record, settled: &Clock) {
        let number = *self.numbers.entry((chain, mode as usize)).or_insert_with(|| {
            let records = Vec::with_capacity(1);
            self.all.push(ChainAccesses {
                chain,
                mode,
                records,
                compact_at: FIRST_COMPACTION,
                span: None,
            });
            self.all.len() - 1
        });
        let trail = &mut self.all[number];
        let old = trail.after(settled).next().and(trail.span.clone());
        let spans = old.into_iter().chain(span_of(&record.bytes));
        let span = spans.reduce(|old, new| old.start.min(new.start)..old.end.max(new.end));
        trail.push(record);
        self.set_span(number, span);
    }
}

impl ChainAccesses {
    /// The records that the clock does not hold, newest first.
    fn after(&self, clock: &Clock) -> impl Iterator<Item = &Record> + use<'_> {
        let last_held = clock.get(self.chain);
        self.records.iter().rev().take_while(move |record| record.seq > last_held)
    }

    fn push(&mut self, record: Record) {
        match self.records.last_mut() {
            Some(last) if last.bytes == record.bytes => *last = record,
            _ => self.records.push(record),
        }
        if self.records.len() >= self.compact_at {
            self.drop_covered();
            if self.records.len() > MOST_RECORDS {
                self.merge_oldest();
            }
            self.compact_at = (2 * self.records.len()).max(FIRST_COMPACTION);
        }
    }

    fn drop_covered(&mut self) {
        let mut covered = RangeSet::default();
        for record in self.records.iter_mut().rev() {
            record.bytes = record.bytes.difference(&covered);
            match record.bytes.ranges() {
                [] => {}
                [range] => covered.insert(range.clone()),
                _ => covered = covered.union(&record.bytes),
            }
        }
        self.records.retain(|record| !record.bytes.is_empty());
    }

    fn merge_oldest(&mut self) {
        let newest = self.records.split_off(self.records.len() - MOST_RECORDS / 2);
        let mut by_call = FxHashMap::<_, (Record, Vec<_>)>::default();
        for mut record in self.records.drain(..) {
            let bytes = std::mem::take(&mut record.bytes);
            let clock = std::mem::take(&mut record.clock);
            let (first, ranges) =
                by_call.entry(record.origin.call.clone()).or_insert((record, Vec::new()));
            first.clock = clock;
            ranges.extend_from_slice(bytes.ranges());
        }
        let merged = by_call
            .into_values()
            .map(|(first, all)| Record { bytes: all.into_iter().collect(), ..first });
        self.records.extend(merged);
        self.records.sort_by_key(|record| record.seq);
        self.records.extend(newest);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::CallSite;

    fn observe(races: &mut Races, stamp: &Stamp, mode: AccessMode, byte: u64) -> Vec<Hazard> {
        let origin = CallOrigin::call(CallSite::named("test"));
        let bytes = std::iter::once(byte..byte + 1).collect();
        let touched = vec![Touched { allocation: AllocationId(1), mode, bytes }];
        races.observe(
            &Finished {
                stamp,
                origin: &origin,
                released_by: None,
                has_observed: false,
                effects: &Effects::default(),
            },
            touched,
            None,
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        /// Each operation follows a few of those just before it, and the host waits for some.
        #[test]
        fn an_operation_races_exactly_if_an_unordered_earlier_one_conflicts(
            steps in prop::collection::vec((0..3usize, 0..6u64, any::<u8>()), 1..120),
        ) {
            let (mut order, mut races) = (Order::default(), Races::default());
            let mut done: Vec<(Clock, Vec<bool>, AccessMode, u64)> = Vec::new();
            let mut seen = Vec::new();
            for (mode, byte, parents) in steps {
                let (mut after, mut follows) = (Clock::default(), seen.clone());
                follows.resize(done.len(), false);
                for back in (0..done.len().min(3)).filter(|back| parents >> (2 * back) & 3 != 0) {
                    let parent = done.len() - 1 - back;
                    after.join(&done[parent].0);
                    follows[parent] = true;
                    follows.iter_mut().zip(&done[parent].1).for_each(|(own, its)| *own |= its);
                }
                let mode = MODES[mode];
                let expected = done.iter().zip(&follows).any(|((_, _, other, at), ordered)| {
                    let harmless = mode == *other && mode != AccessMode::Write;
                    !ordered && *at == byte && !harmless
                });
                let stamp = order.stamp_after(after);
                prop_assert_eq!(!observe(&mut races, &stamp, mode, byte).is_empty(), expected);
                if parents >> 5 == 0 {
                    order.host_saw(&stamp.clock());
                    seen = follows.iter().copied().chain([true]).collect();
                }
                races.settle(Seq(u64::MAX), &order);
                done.push((stamp.clock(), follows, mode, byte));
            }
        }
    }

    #[test]
    fn a_long_trail_stays_bounded_and_keeps_its_oldest_bytes() {
        let (mut order, mut races) = (Order::default(), Races::default());
        for byte in 0..5 * MOST_RECORDS as u64 {
            let stamp = order.stamp_after(order.all_work().clone());
            assert!(observe(&mut races, &stamp, AccessMode::Write, byte).is_empty());
        }
        assert!(races.trails[&AllocationId(1)].all[0].records.len() <= 2 * MOST_RECORDS);
        let unordered = order.stamp_after(Clock::default());
        assert_eq!(observe(&mut races, &unordered, AccessMode::Read, 7).len(), 1);
    }
}
