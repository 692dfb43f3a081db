//! The bytes of shared memory that accesses may touch, which of them conflict, and which are written.

use std::collections::BTreeMap;
use std::ops::Range;

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::{FxHashMap, FxHashSet};

use super::number::{IntegerFormat, StridedRange};
use super::values::{Interner, ThreadSet, ValueId, Values, WARP};
use super::variables::SharedVariables;
use super::{AccessFacts, SharedAccess, SharedEffect};

/// An address with gaps between up to this many values is listed value by value.
const MOST_LISTED: u64 = 64;

/// One execution of an access by some threads.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BlockTouch {
    pub access: usize,
    pub address: ValueId,
    pub threads: ThreadSet,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TouchId(u32);
entity_impl!(TouchId);

/// The default is the empty set.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct TouchSetId(u32);
entity_impl!(TouchSetId);

/// A set of bytes. The default is the empty one.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ByteSetId(u32);
entity_impl!(ByteSetId);

/// Whose accesses are not ordered with a thread's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Unordered {
    OtherWarps,
    OtherThreads,
    Everyone,
}

/// Bytes, with the first and the last of the threads that may touch them.
struct Stretch {
    bytes: Range<u32>,
    threads: [usize; 2],
}

/// A touch's stretches, in the order of their starts.
struct TouchedBytes {
    stretches: Vec<Stretch>,
    longest: u32,
    /// The threads that touch exactly their stretch.
    exact: ThreadSet,
}

pub struct BlockMemory<'a> {
    accesses: &'a [SharedAccess],
    variables: &'a SharedVariables,
    starts: Vec<u32>,
    /// These two are by access.
    facts: Vec<AccessFacts>,
    reads_settled: Vec<bool>,
    /// As in [`Values`].
    pub work: u64,
    pub touches: Interner<TouchId, BlockTouch>,
    reaches: PrimaryMap<TouchId, TouchedBytes>,
    sets: Interner<TouchSetId, Vec<TouchId>>,
    bytes: Interner<ByteSetId, Vec<u64>>,
    compared: FxHashSet<(TouchId, TouchId, Unordered)>,
    checked: FxHashSet<(TouchSetId, TouchId, Unordered)>,
    additions: FxHashMap<(TouchSetId, TouchId), TouchSetId>,
    restrictions: FxHashMap<(TouchSetId, ThreadSet), TouchSetId>,
    unions: FxHashMap<[TouchSetId; 2], TouchSetId>,
    writes: FxHashMap<(ByteSetId, TouchId), ByteSetId>,
    reads: FxHashMap<(ByteSetId, TouchSetId, TouchId), bool>,
}

/// The words of a bit set that hold these bytes, each with their bits.
fn words(bytes: &Range<u32>) -> impl Iterator<Item = (usize, u64)> {
    (bytes.start / 64..bytes.end.div_ceil(64)).map(|word| {
        let from = |byte: u32| u64::MAX.unbounded_shl(byte.saturating_sub(word * 64));
        (word as usize, from(bytes.start) & !from(bytes.end))
    })
}

impl<'a> BlockMemory<'a> {
    pub fn new(
        accesses: &'a [SharedAccess],
        variables: &'a SharedVariables,
        starts: Vec<u32>,
    ) -> Self {
        let (mut sets, mut bytes) = (Interner::default(), Interner::default());
        sets.intern(Vec::new());
        bytes.intern(vec![0; starts[starts.len() - 1].div_ceil(64) as usize]);
        Self {
            accesses,
            variables,
            starts,
            facts: vec![AccessFacts::ALL; accesses.len()],
            reads_settled: vec![true; accesses.len()],
            work: 0,
            touches: Interner::default(),
            reaches: PrimaryMap::new(),
            sets,
            bytes,
            compared: FxHashSet::default(),
            checked: FxHashSet::default(),
            additions: FxHashMap::default(),
            restrictions: FxHashMap::default(),
            unions: FxHashMap::default(),
            writes: FxHashMap::default(),
            reads: FxHashMap::default(),
        }
    }

    /// Tests the bounds and the alignment of a touch that is new.
    pub fn touch(&mut self, touch: BlockTouch, values: &Values) -> TouchId {
        let id = self.touches.intern(touch);
        if id == self.reaches.next_key() {
            let reach = self.reach(&touch, values);
            self.reaches.push(reach);
        }
        id
    }

    /// The part of a touch that these threads make, if they make any.
    pub fn part(&mut self, id: TouchId, threads: &ThreadSet, values: &Values) -> Option<TouchId> {
        let whole = *self.touches[id];
        match whole.threads.and(threads) {
            threads if threads == whole.threads => Some(id),
            threads => {
                (!threads.is_empty()).then(|| self.touch(BlockTouch { threads, ..whole }, values))
            }
        }
    }

    /// The threads of a touch whose bytes are known.
    pub fn exact_threads(&self, id: TouchId) -> ThreadSet {
        self.reaches[id].exact
    }

    /// The variable that an address surely lies in, with the offsets there.
    fn locate(&self, access: &SharedAccess, address: StridedRange) -> Option<(usize, i128, i128)> {
        let pointee = address.pointee.filter(|own| own.is_generic == access.is_generic)?;
        let (variable, used) = (usize::from(pointee.variable), &access.used);
        let (least, most) = address.bounds(IntegerFormat::unsigned(64));
        let size = self.starts[variable + 1] - self.starts[variable];
        (most + i128::from(used.end) <= size.into()).then_some((variable, least, most))
    }

    fn reach(&mut self, touch: &BlockTouch, values: &Values) -> TouchedBytes {
        let (access, addresses) = (&self.accesses[touch.access], &values[touch.address]);
        // The test of its bounds, which then stays, keeps it within its own variable.
        let anywhere = match access.variable.and_then(|id| self.variables.number(id)) {
            Some(own) => self.starts[own]..self.starts[own + 1],
            None => 0..self.starts[self.starts.len() - 1],
        };
        let (mut stretches, mut exact) = (Vec::new(), Vec::new());
        for thread in touch.threads.iter() {
            let mut add = |bytes| stretches.push(Stretch { bytes, threads: [thread; 2] });
            let address = addresses.of(thread);
            let is_aligned = address.zero_bits() >= access.size.trailing_zeros();
            let Some((variable, least, most)) = self.locate(access, address) else {
                self.facts[touch.access].is_in_bounds = false;
                add(anywhere.clone());
                continue;
            };
            self.facts[touch.access].is_in_bounds &=
                is_aligned && self.variables.list[variable].alignment >= access.size;
            let [least, most] = [least, most].map(|own| self.starts[variable] + own as u32);
            let used = |first, last| first + access.used.start..last + access.used.end;
            let step = 1u64 << address.known().min(32);
            if step > access.size.into() && address.span() / step < MOST_LISTED {
                (least..=most).step_by(step as usize).for_each(|own| add(used(own, own)));
            } else {
                add(used(least, most));
            }
            exact.extend((least == most && is_aligned).then_some(thread));
        }
        self.work += 2 * stretches.len() as u64;
        stretches.sort_by_key(|own| (own.bytes.start, own.bytes.end));
        stretches.dedup_by(|later, first| {
            let is_same = later.bytes == first.bytes;
            first.threads[1] = if is_same { later.threads[1] } else { first.threads[1] };
            is_same
        });
        let longest = stretches.iter().map(|own| own.bytes.len() as u32).max().unwrap_or(0);
        TouchedBytes { stretches, longest, exact: exact.into_iter().collect() }
    }

    /// Notes a race between a touch and each of a set's that it conflicts with.
    pub fn check(&mut self, set: TouchSetId, touch: TouchId, rivals: Unordered) {
        if self.checked.insert((set, touch, rivals)) {
            self.work += self.sets[set].len() as u64;
            self.sets[set].clone().iter().for_each(|&other| self.compare(other, touch, rivals));
        }
    }

    pub fn compare(&mut self, a: TouchId, b: TouchId, rivals: Unordered) {
        use SharedEffect::{Atomic, Read};
        let both = [a, b].map(|own| self.touches[own].access);
        if matches!(both.map(|own| self.accesses[own].effect), [Read, Read] | [Atomic, Atomic])
            || both.iter().all(|&own| !self.facts[own].is_race_free)
        {
            return;
        }
        let [a_bytes, b_bytes] = [a, b].map(|own| self.reaches[own].hull());
        let may_meet = a_bytes.start < b_bytes.end && b_bytes.start < a_bytes.end;
        if may_meet
            && self.compared.insert((a, b, rivals))
            && self.reaches[a].meets(&self.reaches[b], rivals, &mut self.work)
        {
            both.iter().for_each(|&own| self.facts[own].is_race_free = false);
        }
    }

    fn set(&mut self, mut touches: Vec<TouchId>) -> TouchSetId {
        self.work += touches.len() as u64;
        touches.sort_unstable();
        touches.dedup();
        self.sets.intern(touches)
    }

    pub fn with(&mut self, set: TouchSetId, touch: TouchId) -> TouchSetId {
        if let Some(&known) = self.additions.get(&(set, touch)) {
            return known;
        }
        let result = self.set([&self.sets[set][..], &[touch]].concat());
        *self.additions.entry((set, touch)).or_insert(result)
    }

    pub fn restrict(&mut self, set: TouchSetId, threads: ThreadSet, values: &Values) -> TouchSetId {
        if set == TouchSetId::default() {
            return set;
        } else if let Some(&known) = self.restrictions.get(&(set, threads)) {
            return known;
        }
        let touches = self.sets[set].clone();
        let parts = touches.iter().filter_map(|&own| self.part(own, &threads, values)).collect();
        let result = self.set(parts);
        *self.restrictions.entry((set, threads)).or_insert(result)
    }

    /// Touches that differ only in their threads become one.
    pub fn union(&mut self, sets: [TouchSetId; 2], values: &Values) -> TouchSetId {
        if let Some(&known) = self.unions.get(&sets) {
            return known;
        }
        let mut joined = BTreeMap::<_, ThreadSet>::new();
        for touch in sets.iter().flat_map(|&set| self.sets[set].iter()).map(|&id| &self.touches[id])
        {
            let threads = joined.entry((touch.access, touch.address)).or_default();
            *threads = threads.or(&touch.threads);
        }
        let touch = |((access, address), threads)| {
            self.touch(BlockTouch { access, address, threads }, values)
        };
        let touches = joined.into_iter().map(touch).collect();
        let result = self.set(touches);
        *self.unions.entry(sets).or_insert(result)
    }

    /// The threads of a touch whose own stores among these have covered it.
    fn covered(&mut self, stores: TouchSetId, id: TouchId) -> ThreadSet {
        let (touch, used) =
            (&self.touches[id], |own: &BlockTouch| self.accesses[own.access].used.clone());
        let covers = |store: &&BlockTouch| {
            store.address == touch.address
                && used(store).start <= used(touch).start
                && used(store).end >= used(touch).end
        };
        self.work += self.sets[stores].len() as u64;
        let stores = self.sets[stores].iter().map(|&own| &*self.touches[own]).filter(covers);
        stores.fold(ThreadSet::default(), |all, store| all.or(&store.threads))
    }

    /// The stores that a thread has made whichever of two paths it came by.
    pub fn common_stores(
        &mut self,
        sides: [(TouchSetId, ThreadSet); 2],
        values: &Values,
    ) -> TouchSetId {
        let mut kept = Vec::new();
        for [(own, _), (others, threads)] in [sides, [sides[1], sides[0]]] {
            for &store in self.sets[own].clone().iter() {
                let doubtful = threads.without(&self.covered(others, store));
                kept.extend(self.part(
                    store,
                    &self.touches[store].threads.without(&doubtful),
                    values,
                ));
            }
        }
        self.set(kept)
    }

    /// Adds the bytes of a store, all of whose threads are exact.
    pub fn write(&mut self, written: ByteSetId, store: TouchId) -> ByteSetId {
        *self.writes.entry((written, store)).or_insert_with(|| {
            let (mut bits, stretches) =
                (self.bytes[written].to_vec(), &self.reaches[store].stretches);
            self.work += (bits.len() / 4 + stretches.len()) as u64;
            stretches
                .iter()
                .flat_map(|own| words(&own.bytes))
                .for_each(|(word, own)| bits[word] |= own);
            self.bytes.intern(bits)
        })
    }

    pub fn write_all(&mut self, written: ByteSetId, stores: TouchSetId) -> ByteSetId {
        self.sets[stores].clone().iter().fold(written, |written, &store| self.write(written, store))
    }

    /// Notes if a read may be of bytes that are neither `written` nor in its own thread's `stores`.
    pub fn read(&mut self, written: ByteSetId, stores: TouchSetId, read: TouchId, values: &Values) {
        let access = self.touches[read].access;
        self.facts[access].reads_written =
            self.facts[access].reads_written && self.holds(written, stores, read, values);
    }

    /// The same for bytes and stores that come before the read even if it is in a race.
    pub fn read_settled(
        &mut self,
        settled: ByteSetId,
        stores: TouchSetId,
        read: TouchId,
        values: &Values,
    ) {
        let access = self.touches[read].access;
        self.reads_settled[access] =
            self.reads_settled[access] && self.holds(settled, stores, read, values);
    }

    fn holds(
        &mut self,
        bytes: ByteSetId,
        stores: TouchSetId,
        read: TouchId,
        values: &Values,
    ) -> bool {
        if let Some(&known) = self.reads.get(&(bytes, stores, read)) {
            return known;
        }
        let covered = self.covered(stores, read);
        let holds = self
            .part(read, &self.touches[read].threads.without(&covered), values)
            .is_none_or(|rest| {
                let (bits, work) = (&self.bytes[bytes], &mut self.work);
                let wanted = self.reaches[rest].stretches.iter().flat_map(|own| words(&own.bytes));
                wanted.inspect(|_| *work += 1).all(|(word, own)| bits[word] & own == own)
            });
        *self.reads.entry((bytes, stores, read)).or_insert(holds)
    }

    /// What has held of an access so far.
    pub fn facts(&self, access: usize) -> AccessFacts {
        let facts = self.facts[access];
        // Within an interval, only the lack of a race says that a store came before the read.
        let is_ordered = facts.is_race_free || self.reads_settled[access];
        AccessFacts { reads_written: facts.reads_written && is_ordered, ..facts }
    }
}

impl TouchedBytes {
    /// A range that holds all of its bytes.
    fn hull(&self) -> Range<u32> {
        let start = |own: Option<&Stretch>| own.map_or(0, |own| own.bytes.start);
        start(self.stretches.first())..start(self.stretches.last()) + self.longest
    }

    fn meets(&self, other: &Self, rivals: Unordered, work: &mut u64) -> bool {
        let group =
            |thread: usize| if rivals == Unordered::OtherWarps { thread / WARP } else { thread };
        let mut rest = &other.stretches[..];
        self.stretches.iter().any(|own| {
            while rest.first().is_some_and(|it| it.bytes.start + other.longest <= own.bytes.start) {
                rest = &rest[1..];
            }
            *work += 1;
            rest.iter().take_while(|it| it.bytes.start < own.bytes.end).any(|it| {
                *work += u64::from(it.bytes != own.bytes);
                let mut threads = own.threads.iter().chain(&it.threads);
                let is_apart = threads.any(|&thread| group(thread) != group(own.threads[0]));
                it.bytes.end > own.bytes.start && (is_apart || rivals == Unordered::Everyone)
            })
        })
    }
}
