//! A register's value in every thread of the block, and sets of threads.
//!
//! Both are interned, and each computation on them is remembered. So a round of a loop that repeats
//! an earlier round's addresses costs a look-up for each instruction, however many threads there are.

use std::hash::Hash;
use std::ops::Index;
use std::rc::Rc;

use arrayvec::ArrayVec;
use cranelift_entity::{EntityRef, PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;

use super::number::StridedRange;
use super::operation::{Formula, IntegerOp};

pub const WARP: usize = 32;
pub const MOST_THREADS: usize = 1024;
/// A loop whose exit compares a number of more values than this may go on for very long.
const WIDEST_COUNT: u64 = 1 << 12;

pub struct Interner<K: EntityRef, T> {
    items: PrimaryMap<K, Rc<T>>,
    ids: FxHashMap<Rc<T>, K>,
}

impl<K: EntityRef, T> Default for Interner<K, T> {
    fn default() -> Self {
        Self { items: PrimaryMap::new(), ids: FxHashMap::default() }
    }
}

impl<K: EntityRef, T: Hash + Eq> Interner<K, T> {
    pub fn intern(&mut self, item: T) -> K {
        *self.ids.entry(Rc::new(item)).or_insert_with_key(|item| self.items.push(item.clone()))
    }
}

impl<K: EntityRef, T> Index<K> for Interner<K, T> {
    type Output = Rc<T>;

    fn index(&self, id: K) -> &Rc<T> {
        &self.items[id]
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(u32);
entity_impl!(ValueId);

/// A set of the block's threads, with a word for each warp.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ThreadSet(pub [u32; MOST_THREADS / WARP]);

impl ThreadSet {
    pub fn contains(&self, thread: usize) -> bool {
        self.0[thread / WARP] >> (thread % WARP) & 1 == 1
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        let warps = self.0.iter().enumerate().filter(|(_, lanes)| **lanes != 0);
        warps.flat_map(|(warp, _)| warp * WARP..(warp + 1) * WARP).filter(|&own| self.contains(own))
    }

    fn combined(mut self, other: &Self, combine: impl Fn(u32, u32) -> u32) -> Self {
        self.0.iter_mut().zip(&other.0).for_each(|(own, &other)| *own = combine(*own, other));
        self
    }

    pub fn and(self, other: &Self) -> Self {
        self.combined(other, |a, b| a & b)
    }

    pub fn or(self, other: &Self) -> Self {
        self.combined(other, |a, b| a | b)
    }

    pub fn without(self, other: &Self) -> Self {
        self.combined(other, |a, b| a & !b)
    }

    /// The widest groups of its threads that a part of it takes whole or not at all.
    pub fn cut_by(&self, part: &Self) -> Uniformity {
        if self == part || part.is_empty() {
            Uniformity::Block
        } else if self.0.iter().zip(&part.0).all(|(all, some)| *some == 0 || some == all) {
            Uniformity::Warp
        } else {
            Uniformity::Thread
        }
    }
}

impl FromIterator<usize> for ThreadSet {
    fn from_iter<I: IntoIterator<Item = usize>>(threads: I) -> Self {
        let mut set = Self::default();
        threads.into_iter().for_each(|thread| set.0[thread / WARP] |= 1 << (thread % WARP));
        set
    }
}

/// The threads that are known to agree on something, even if it is not known on what.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Uniformity {
    #[default]
    Block,
    Warp,
    Thread,
}

/// What a value passes on to those that are computed from it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Heritage {
    pub uniformity: Uniformity,
    /// A bit for each axis of the block's index that, if known, might tell more of it.
    pub axes: u8,
    /// Whether it comes from comparing a number of very many values.
    pub is_unbounded: bool,
}

impl Heritage {
    pub fn of(uniformity: Uniformity) -> Self {
        Self { uniformity, ..Self::default() }
    }

    pub fn join(self, other: Self) -> Self {
        Self {
            uniformity: self.uniformity.max(other.uniformity),
            axes: self.axes | other.axes,
            is_unbounded: self.is_unbounded || other.is_unbounded,
        }
    }
}

/// Two unknown values with one id need not be equal.
#[derive(PartialEq, Eq, Hash)]
pub struct BlockValue {
    /// One for each thread, or one for all.
    numbers: Vec<StridedRange>,
    pub heritage: Heritage,
}

impl BlockValue {
    pub fn of(&self, thread: usize) -> StridedRange {
        *self.numbers.get(thread).unwrap_or(&self.numbers[0])
    }

    /// Its one value in all threads.
    pub fn integer(&self) -> Option<u64> {
        if let [only] = self.numbers[..] { only.integer() } else { None }
    }
}

/// A register's value on each of two paths, and the threads that may take each.
type MergedSides = [(ValueId, ThreadSet); 2];

#[derive(Default)]
pub struct Values {
    pub threads: usize,
    /// Counts what has been done, in units of one operation for one thread.
    pub work: u64,
    table: Interner<ValueId, BlockValue>,
    results: FxHashMap<(IntegerOp, ArrayVec<ValueId, 4>, Uniformity), ValueId>,
    merges: FxHashMap<(MergedSides, u32, Uniformity), ValueId>,
    outcomes: FxHashMap<ValueId, [ThreadSet; 2]>,
}

impl Index<ValueId> for Values {
    type Output = Rc<BlockValue>;

    fn index(&self, id: ValueId) -> &Rc<BlockValue> {
        &self.table[id]
    }
}

impl Values {
    pub fn new(threads: usize) -> Self {
        Self { threads, ..Self::default() }
    }

    pub fn add(&mut self, mut numbers: Vec<StridedRange>, mut heritage: Heritage) -> ValueId {
        self.work += numbers.len() as u64;
        let is_even = |numbers: &[StridedRange]| numbers.iter().all(|own| *own == numbers[0]);
        if is_even(&numbers) {
            numbers = vec![numbers[0]];
        }
        if numbers.iter().all(|own| own.value().is_some()) {
            heritage = Heritage::of(match numbers.len() {
                1 => Uniformity::Block,
                _ if numbers.chunks(WARP).all(is_even) => Uniformity::Warp,
                _ => Uniformity::Thread,
            });
        }
        self.table.intern(BlockValue { numbers, heritage })
    }

    pub fn constant(&mut self, number: StridedRange) -> ValueId {
        self.add(vec![number], Heritage::default())
    }

    /// The result is no more uniform than `path`, the path of the threads that compute it.
    pub fn apply(
        &mut self,
        operation: IntegerOp,
        sources: &[ValueId],
        path: Uniformity,
    ) -> ValueId {
        let key = (operation, sources.iter().copied().collect(), path);
        if let Some(&known) = self.results.get(&key) {
            return known;
        }
        let decided = |&condition| self[condition].integer();
        let chosen =
            sources.get(2).filter(|_| operation.formula == Formula::Select).and_then(decided);
        let values: Vec<&BlockValue> = sources.iter().map(|&id| &*self[id]).collect();
        let mut heritage = match chosen {
            Some(condition) => values[usize::from(condition == 0)].heritage,
            None => values.iter().map(|own| own.heritage).fold(Heritage::default(), Heritage::join),
        };
        if let Formula::Compare(_) = operation.formula {
            let mut numbers = values.iter().flat_map(|own| &own.numbers);
            heritage.is_unbounded = numbers.any(|own| own.span() > WIDEST_COUNT);
        }
        let length = values.iter().map(|own| own.numbers.len()).max().unwrap_or(1);
        let numbers = (0..length).map(|thread| {
            operation.apply(&values.iter().map(|own| own.of(thread)).collect::<ArrayVec<_, 4>>())
        });
        let result = self.add(numbers.collect(), heritage.join(Heritage::of(path)));
        self.results.insert(key, result);
        result
    }

    /// A register where two paths meet.
    pub fn merge(&mut self, sides: MergedSides, bits: u32, path: Uniformity) -> ValueId {
        let key = (sides, bits, path);
        if let Some(&known) = self.merges.get(&key) {
            return known;
        }
        let [a, b] = sides.map(|(id, _)| &self[id]);
        let numbers = (0..self.threads).map(|own| match sides.map(|side| side.1.contains(own)) {
            [true, true] => a.of(own).join(b.of(own), bits),
            [false, true] => b.of(own),
            [_, false] => a.of(own),
        });
        let heritage = a.heritage.join(b.heritage).join(Heritage::of(path));
        let result = self.add(numbers.collect(), heritage);
        self.merges.insert(key, result);
        result
    }

    /// The threads in which a predicate may be false, and those in which it may be true.
    pub fn outcomes(&mut self, predicate: ValueId) -> [ThreadSet; 2] {
        *self.outcomes.entry(predicate).or_insert_with(|| {
            let (value, threads) = (&self.table[predicate], self.threads);
            self.work += threads as u64;
            [1, 0].map(|other| {
                (0..threads).filter(|&own| value.of(own).integer() != Some(other)).collect()
            })
        })
    }
}
