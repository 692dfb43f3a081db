//! Races between operations: launches, copies, memsets and frees.
//!
//! Two operations race if they touch a byte, one of them writes it, they are not both atomic, and
//! neither is ordered after the other. Each is compared, as it finishes, with those that finished
//! before, so a pair is found once whichever of them runs first.
//!
//! An access is forgotten once a later one in its chain covers it, since whatever races with the
//! first also races with the second. Races can be missed in two ways. Work that follows a wait on
//! memory, or reads another's flag, is taken to follow all that had started by then. And when thousands of
//! operations each touch other bytes of one allocation, the oldest are merged under the earliest time.

use gpusan_core::fault::{AccessMode, BytePattern};
use gpusan_core::launch::{Effects, Touched};
use gpusan_core::memory::AllocationId;
use gpusan_core::ranges::RangeSet;
use rustc_hash::FxHashMap;

use super::CallOrigin;
use super::clock::{Chain, Seq, Stamp};

const FIRST_COMPACTION: usize = 16;
const MOST_RECORDS: usize = 4096;

/// A finished operation.
pub struct Finished<'a> {
    pub stamp: &'a Stamp,
    pub origin: &'a CallOrigin,
    /// If it had to wait for memory to change: the last operation that may have changed it.
    pub released_by: Option<Seq>,
    /// Whether it used what an atomic or volatile read gave.
    pub has_observed: bool,
    /// Set for a launch.
    pub effects: &'a Effects,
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

struct Record {
    seq: Seq,
    released_by: Option<Seq>,
    origin: CallOrigin,
    bytes: RangeSet,
}

/// One chain's accesses of one mode to one allocation, oldest first.
struct Trail {
    chain: Chain,
    mode: AccessMode,
    records: Vec<Record>,
    compact_at: usize,
}

/// A chain's waits on memory.
#[derive(Clone, Copy)]
struct MemoryWaits {
    first: Seq,
    released_by: Seq,
}

#[derive(Default)]
pub struct Races {
    trails: FxHashMap<AllocationId, Vec<Trail>>,
    waits: FxHashMap<Chain, MemoryWaits>,
}

impl Races {
    /// Records what an operation touched. Gives one race per other call and allocation.
    pub fn observe(&mut self, finished: &Finished, touched: Vec<Touched>) -> Vec<Race> {
        let stamp = finished.stamp;
        let released_by = finished.released_by.max(self.last_signal(finished, &touched));
        if let Some(released_by) = released_by {
            let waits = MemoryWaits { first: stamp.seq, released_by };
            self.waits.entry(stamp.chain).or_insert(waits).released_by = released_by;
        }
        let followed =
            self.waits.iter().filter(|(chain, waits)| waits.first <= stamp.after.get(**chain));
        let horizon = followed.map(|(_, waits)| waits.released_by).chain(released_by).max();

        let mut races: Vec<Race> = Vec::new();
        for Touched { allocation, mode, bytes } in touched {
            let trails = self.trails.entry(allocation).or_default();
            for trail in trails.iter().filter(|trail| conflict(mode, trail.mode)) {
                let ordered_up_to = stamp.after.get(trail.chain).max(horizon.unwrap_or_default());
                let unordered = trail.records.iter().rev().take_while(|r| r.seq > ordered_up_to);
                for record in
                    unordered.filter(|r| r.seq != stamp.seq && r.released_by < Some(stamp.seq))
                {
                    let is_known = |race: &Race| {
                        let other =
                            if race.later.seq == stamp.seq { &race.earlier } else { &race.later };
                        race.allocation == allocation && other.origin.call == record.origin.call
                    };
                    if races.iter().any(is_known) {
                        continue;
                    }
                    let Some(bytes) = common_bytes(&bytes, &record.bytes) else { continue };
                    let own = Racer { seq: stamp.seq, mode, origin: finished.origin.clone() };
                    let other =
                        Racer { seq: record.seq, mode: trail.mode, origin: record.origin.clone() };
                    let (earlier, later) =
                        if own.seq < other.seq { (own, other) } else { (other, own) };
                    races.push(Race { allocation, earlier, later, bytes });
                }
            }
            let origin = finished.origin.clone();
            let record = Record { seq: stamp.seq, released_by, origin, bytes };
            match trails.iter_mut().find(|trail| (trail.chain, trail.mode) == (stamp.chain, mode)) {
                Some(trail) => trail.push(record),
                None => {
                    let (chain, records) = (stamp.chain, vec![record]);
                    trails.push(Trail { chain, mode, records, compact_at: FIRST_COMPACTION });
                }
            }
        }
        races
    }

    /// The last unordered operation that set a flag which this one read. It need not have waited.
    fn last_signal(&self, finished: &Finished, touched: &[Touched]) -> Option<Seq> {
        let flags = touched
            .iter()
            .filter(|touched| finished.has_observed && touched.mode == AccessMode::Atomic);
        let trails = flags.flat_map(|flag| {
            self.trails.get(&flag.allocation).into_iter().flatten().map(move |trail| (flag, trail))
        });
        let signals = trails.filter_map(|(flag, trail)| {
            let mut unordered = trail
                .records
                .iter()
                .rev()
                .take_while(|record| record.seq > finished.stamp.after.get(trail.chain));
            unordered.find(|record| {
                let is_copy_or_memset =
                    trail.mode == AccessMode::Write && record.origin.kernel.is_none();
                (trail.mode == AccessMode::Atomic || is_copy_or_memset)
                    && common_bytes(&flag.bytes, &record.bytes).is_some()
            })
        });
        signals.map(|record| record.seq).max()
    }

    /// The allocations that an operation wrote, as far as no later one has covered its bytes.
    pub fn written_by(&self, seq: Seq) -> impl Iterator<Item = AllocationId> {
        let holds_it = move |trail: &Trail| {
            trail.mode == AccessMode::Write && trail.records.iter().any(|record| record.seq == seq)
        };
        self.trails.iter().filter(move |(_, trails)| trails.iter().any(holds_it)).map(|(&id, _)| id)
    }

    pub fn forget(&mut self, allocation: AllocationId) {
        self.trails.remove(&allocation);
    }
}

fn conflict(a: AccessMode, b: AccessMode) -> bool {
    a != b || a == AccessMode::Write
}

/// The bytes in both sets as a pattern; where they form none, the first run of them.
fn common_bytes(a: &RangeSet, b: &RangeSet) -> Option<BytePattern> {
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

impl Trail {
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
            let (_, ranges) =
                by_call.entry(record.origin.call.clone()).or_insert((record, Vec::new()));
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
    use crate::model::clock::Clock;
    use crate::model::order::Order;

    const MODES: [AccessMode; 3] = [AccessMode::Read, AccessMode::Write, AccessMode::Atomic];

    fn observe(races: &mut Races, stamp: &Stamp, mode: AccessMode, byte: u64) -> Vec<Race> {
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
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        /// Each operation follows a few of those just before it.
        #[test]
        fn an_operation_races_exactly_if_an_unordered_earlier_one_conflicts(
            steps in prop::collection::vec((0..3usize, 0..6u64, any::<u8>()), 1..120),
        ) {
            let (mut order, mut races) = (Order::default(), Races::default());
            let mut done: Vec<(Clock, Vec<bool>, AccessMode, u64)> = Vec::new();
            for (mode, byte, parents) in steps {
                let (mut after, mut follows) = (Clock::default(), vec![false; done.len()]);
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
        assert!(races.trails[&AllocationId(1)][0].records.len() <= 2 * MOST_RECORDS);
        let unordered = order.stamp_after(Clock::default());
        assert_eq!(observe(&mut races, &unordered, AccessMode::Read, 7).len(), 1);
    }
}
