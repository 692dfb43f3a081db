//! A vector clock over any number of threads, as a persistent binary trie with a leaf for each eight warps.
//!
//! Clocks that descend from one another share nearly all their nodes, so a copy is free and a join
//! costs only what differs. A lock that passes through a million threads stays cheap.

use std::sync::Arc;

use crate::alu::Vectors;
use crate::registers::{
    LaneMask, Lanes, WARP, bits_in_any, in_lanes, lanes_in, lanes_where, per_lane,
};

#[derive(Clone, Default)]
pub struct VectorClock(Option<Arc<TrieNode>>);

enum TrieNode {
    Leaf(Leaf),
    /// The keys that agree with `prefix` above `bit`, split by that bit.
    Fork {
        prefix: u64,
        bit: u64,
        sides: [Arc<TrieNode>; 2],
    },
}

/// Threads that meet are mostly of one block, and a join is quicker over one array than over many nodes.
const KEYS_IN_LEAF: u64 = u8::BITS as u64;

/// The clocks of neighbouring keys.
struct Leaf {
    /// Their keys, over [`KEYS_IN_LEAF`].
    key: u64,
    /// A bit for each that has a row of clocks.
    present: u8,
    rows: Box<[Lanes<u32>]>,
}

impl Leaf {
    #[inline(always)]
    fn row(&self, number: usize) -> Option<&Lanes<u32>> {
        let index = || (u32::from(self.present) & ((1 << number) - 1)).count_ones() as usize;
        (self.present >> number & 1 == 1).then(|| &self.rows[index()])
    }

    /// Whether any of its clocks is later than the other's.
    #[inline(always)]
    fn is_ahead(&self, other: &Leaf) -> bool {
        for (number, own) in lanes_in(self.present.into()).zip(&self.rows) {
            match other.row(number) {
                Some(other) if !is_ahead(own, other) => {}
                _ => return true,
            }
        }
        false
    }

    #[inline(always)]
    fn joined(&self, other: &Leaf) -> Leaf {
        let present = self.present | other.present;
        let mut rows = Vec::with_capacity(present.count_ones() as usize);
        for number in lanes_in(present.into()) {
            match (self.row(number), other.row(number)) {
                (Some(own), Some(other)) => rows.push(later(own, other)),
                (own, other) => rows.extend(own.or(other)),
            }
        }
        Leaf { key: self.key, present, rows: rows.into() }
    }
}

impl TrieNode {
    fn span(&self) -> (u64, u64) {
        match *self {
            TrieNode::Leaf(Leaf { key, .. }) => (key, 0),
            TrieNode::Fork { prefix, bit, .. } => (prefix, bit),
        }
    }
}

fn above(key: u64, bit: u64) -> u64 {
    key & !(bit | (bit - 1))
}

/// Whether any lane's clock is later in `own`.
#[inline(always)]
fn is_ahead(own: &Lanes<u32>, other: &Lanes<u32>) -> bool {
    bits_in_any(|lane| own[lane].max(other[lane]) ^ other[lane]) != 0
}

#[inline(always)]
fn later(own: &Lanes<u32>, other: &Lanes<u32>) -> Lanes<u32> {
    per_lane(|lane| if own[lane] > other[lane] { own[lane] } else { other[lane] })
}

/// The join of two nodes. Where one holds the other, nothing is made and no count of references changes.
enum Joined {
    /// They are one node.
    Either,
    First,
    Second,
    New(Arc<TrieNode>),
}

impl Joined {
    fn node(self, first: &Arc<TrieNode>, second: &Arc<TrieNode>) -> Arc<TrieNode> {
        match self {
            Joined::First => first.clone(),
            Joined::Either | Joined::Second => second.clone(),
            Joined::New(node) => node,
        }
    }
}

#[inline(always)]
fn join(a: &Arc<TrieNode>, b: &Arc<TrieNode>) -> Joined {
    if Arc::ptr_eq(a, b) { Joined::Either } else { join_distinct(a, b) }
}

fn join_distinct(a: &Arc<TrieNode>, b: &Arc<TrieNode>) -> Joined {
    use Joined::{Either, First, New, Second};
    let ((a_key, a_bit), (b_key, b_bit)) = (a.span(), b.span());
    let fork = |bit, sides| New(Arc::new(TrieNode::Fork { prefix: above(a_key, bit), bit, sides }));
    match (&**a, &**b) {
        _ if a_bit < b_bit => match join(b, a) {
            First => Second,
            new => new,
        },
        (TrieNode::Leaf(own), TrieNode::Leaf(other)) if a_key == b_key => {
            Vectors::best().run(
                #[inline(always)]
                || match own.is_ahead(other) {
                    // Of equal leaves it takes the second, so that clocks which meet come to share their
                    // nodes. Else each later join would compare them all again.
                    false => Second,
                    true if other.is_ahead(own) => New(Arc::new(TrieNode::Leaf(own.joined(other)))),
                    true => First,
                },
            )
        }
        (TrieNode::Fork { sides, .. }, TrieNode::Fork { sides: others, .. })
            if (a_key, a_bit) == (b_key, b_bit) =>
        {
            match (join(&sides[0], &others[0]), join(&sides[1], &others[1])) {
                (Either, Either) => Either,
                (Either | First, Either | First) => First,
                (Either | Second, Either | Second) => Second,
                (low, high) => {
                    fork(a_bit, [low.node(&sides[0], &others[0]), high.node(&sides[1], &others[1])])
                }
            }
        }
        (TrieNode::Fork { sides, .. }, _) if above(b_key, a_bit) == a_key => {
            let side = usize::from(b_key & a_bit != 0);
            match join(&sides[side], b) {
                Either | First => First,
                joined => {
                    let (own, other) = (joined.node(&sides[side], b), sides[1 - side].clone());
                    fork(a_bit, if side == 0 { [own, other] } else { [other, own] })
                }
            }
        }
        _ => {
            let bit = 1 << (a_key ^ b_key).ilog2();
            fork(
                bit,
                if a_key & bit == 0 { [a.clone(), b.clone()] } else { [b.clone(), a.clone()] },
            )
        }
    }
}

impl VectorClock {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// A quick test that may say no of equal clocks.
    pub fn is_same(&self, other: &VectorClock) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    fn get(&self, wanted: u64) -> Option<&Lanes<u32>> {
        let (key, number) = (wanted / KEYS_IN_LEAF, (wanted % KEYS_IN_LEAF) as usize);
        let mut node = self.0.as_deref()?;
        loop {
            match node {
                TrieNode::Leaf(leaf) => return leaf.row(number).filter(|_| leaf.key == key),
                TrieNode::Fork { bit, sides, .. } => node = &sides[usize::from(key & bit != 0)],
            }
        }
    }

    /// The lanes under `key` whose clocks are past `time`.
    pub fn lanes_past(&self, key: u64, time: u32) -> LaneMask {
        self.get(key).map_or(0, |clocks| lanes_where(|lane| time < clocks[lane]))
    }

    pub fn raise(&mut self, key: u64, lanes: LaneMask, time: u32) {
        if time != 0 && lanes != 0 {
            self.raise_each(key, &in_lanes(lanes, |_| time, 0));
        }
    }

    pub fn raise_each(&mut self, key: u64, times: &Lanes<u32>) {
        let old = self.get(key).unwrap_or(&[0; WARP]);
        if is_ahead(times, old) {
            let (present, rows) = (1 << (key % KEYS_IN_LEAF), Box::new([*times]));
            let leaf = TrieNode::Leaf(Leaf { key: key / KEYS_IN_LEAF, present, rows });
            self.join(&VectorClock(Some(Arc::new(leaf))));
        }
    }

    pub fn join(&mut self, other: &VectorClock) {
        match (&mut self.0, &other.0) {
            (_, None) => {}
            (Some(own), Some(other)) if Arc::ptr_eq(own, other) => {}
            (Some(own), Some(other)) => match join(own, other) {
                Joined::First => {}
                joined => *own = joined.node(own, other),
            },
            (own, other) => own.clone_from(other),
        }
    }
}

/// Joins one clock into many, of which those that come in a row are often the same.
#[derive(Default)]
pub struct Joiner {
    source: VectorClock,
    /// The last clock that it joined into, before and after.
    last: (VectorClock, VectorClock),
}

impl Joiner {
    pub fn new(source: VectorClock) -> Self {
        Self { last: (VectorClock::default(), source.clone()), source }
    }

    pub fn is_empty(&self) -> bool {
        self.source.is_empty()
    }

    pub fn join_into(&mut self, clock: &mut VectorClock) {
        if clock.is_same(&self.last.0) {
            clock.clone_from(&self.last.1);
        } else if !clock.is_same(&self.source) {
            let before = clock.clone();
            clock.join(&self.source);
            self.last = (before, clock.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::SplitMix;

    #[test]
    fn agrees_with_an_array_of_clocks() {
        let key = |index: usize| index as u64 / 8 * 0x1_0203_0405 + index as u64 / 2 % 4;
        let get = |trie: &VectorClock, index| trie.get(key(index)).map_or(0, |it| it[index % 2]);
        let mut clocks = vec![(VectorClock::default(), [0u32; 40]); 6];
        let mut random = SplitMix::new(1);
        for _ in 0..5000 {
            let (other_trie, other_array) = clocks[random.below(6) as usize].clone();
            let (trie, array) = &mut clocks[random.below(6) as usize];
            let (index, clock) = (random.below(40) as usize, random.below(1000) as u32);
            match random.below(20) {
                0 => (*trie, *array) = (VectorClock::default(), [0; 40]),
                1..4 => {
                    trie.join(&other_trie);
                    *array = std::array::from_fn(|index| array[index].max(other_array[index]));
                }
                _ => {
                    trie.raise(key(index), 1 << (index % 2), clock);
                    array[index] = array[index].max(clock);
                }
            }
            assert_eq!(std::array::from_fn(|index| get(trie, index)), *array);
        }
    }
}
