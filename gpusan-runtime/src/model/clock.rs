//! Vector clocks over the device's operations.
//!
//! Thousands of streams or graph branches make as many chains, and as many clocks that hold them all.
//! So past its first few chains a clock is a tree, which shares its nodes with the clocks that it came
//! from. A join or a comparison passes over the nodes that two clocks share, and over those in which all
//! of one clock's operations are older than all of the other's.

use std::sync::Arc;

/// How many chains a clock holds by itself.
const NEAR: usize = 4;
const FAN_BITS: u32 = 3;
const FAN: usize = 1 << FAN_BITS;

/// A place in the order in which calls reached the runtime, from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Seq(pub u64);

/// A sequence of operations, each ordered after the one before.
///
/// Chains are not streams: an operation joins the first chain whose last operation it follows. So
/// clocks are as long as the work is wide, however many streams and graph branches come and go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Chain(pub usize);

/// The last operation of each of some consecutive chains.
///
/// A tree may stand where a higher one is expected. It then holds the first chains, and the rest are empty.
#[derive(Clone, Debug, Default)]
struct ChainTree(Option<Arc<ChainNode>>);

#[derive(Clone, Debug)]
struct ChainNode {
    /// Zero for a leaf.
    height: u32,
    oldest: Seq,
    latest: Seq,
    parts: ChainParts,
}

#[derive(Clone, Debug)]
enum ChainParts {
    Leaf([Seq; FAN]),
    Fork([ChainTree; FAN]),
}

/// The height of the lowest tree that has this index, which of its parts does, and the index in that.
fn locate(index: usize) -> (u32, usize, usize) {
    let height = index.max(1).ilog2() / FAN_BITS;
    (height, index >> (FAN_BITS * height), index & ((1 << (FAN_BITS * height)) - 1))
}

impl ChainTree {
    fn leaf(all: [Seq; FAN]) -> Self {
        let (oldest, latest) =
            (all.into_iter().fold(all[0], Seq::min), all.into_iter().fold(all[0], Seq::max));
        Self(Some(Arc::new(ChainNode { height: 0, oldest, latest, parts: ChainParts::Leaf(all) })))
    }

    fn fork(height: u32, all: [ChainTree; FAN]) -> Self {
        let oldest = all.iter().map(|part| part.oldest(height - 1)).min().unwrap_or_default();
        let latest = all.iter().map(Self::latest).max().unwrap_or_default();
        Self(Some(Arc::new(ChainNode { height, oldest, latest, parts: ChainParts::Fork(all) })))
    }

    fn height(&self) -> u32 {
        self.0.as_ref().map_or(0, |node| node.height)
    }

    fn latest(&self) -> Seq {
        self.0.as_ref().map_or(Seq(0), |node| node.latest)
    }

    /// The least of the entries that a tree of this height has.
    fn oldest(&self, height: u32) -> Seq {
        self.0.as_ref().filter(|node| node.height == height).map_or(Seq(0), |node| node.oldest)
    }

    fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    /// Its entries, if it is no fork.
    fn entries(&self) -> [Seq; FAN] {
        match self.0.as_deref() {
            Some(&ChainNode { parts: ChainParts::Leaf(all), .. }) => all,
            _ => Default::default(),
        }
    }

    /// One of the parts that it has as a fork of this height.
    fn part(&self, height: u32, number: usize) -> &Self {
        static EMPTY: ChainTree = ChainTree(None);
        match self.0.as_deref() {
            Some(ChainNode { parts: ChainParts::Fork(all), height: own, .. }) if *own == height => {
                &all[number]
            }
            _ if number == 0 => self,
            _ => &EMPTY,
        }
    }

    fn get(&self, index: usize) -> Seq {
        let (height, number, rest) = locate(index);
        match self.height() {
            own if own < height => Seq(0),
            0 => self.entries()[index],
            own if own == height => self.part(own, number).get(rest),
            own => self.part(own, 0).get(index),
        }
    }

    fn with(&self, index: usize, seq: Seq) -> Self {
        let height = self.height().max(locate(index).0);
        if height == 0 {
            let mut all = self.entries();
            all[index] = seq;
            return Self::leaf(all);
        }
        let (own, rest) = (index >> (FAN_BITS * height), index & ((1 << (FAN_BITS * height)) - 1));
        let part = |number| match self.part(height, number) {
            part if number == own => part.with(rest, seq),
            part => part.clone(),
        };
        Self::fork(height, std::array::from_fn(part))
    }

    /// Of equal nodes it takes the other's, so that clocks which meet come to share their nodes.
    fn joined(&self, other: &Self) -> Self {
        let height = self.height().max(other.height());
        if self.is(other) || self.latest() <= other.oldest(height) {
            return other.clone();
        }
        if other.latest() <= self.oldest(height) {
            return self.clone();
        }
        if height == 0 {
            let (own, others) = (self.entries(), other.entries());
            let all = std::array::from_fn(|index| own[index].max(others[index]));
            let known = [other, self].into_iter().find(|known| known.entries() == all);
            return known.cloned().unwrap_or_else(|| Self::leaf(all));
        }
        let all: [Self; FAN] =
            std::array::from_fn(|at| self.part(height, at).joined(other.part(height, at)));
        let holds_all = |known: &&Self| (0..FAN).all(|at| all[at].is(known.part(height, at)));
        [other, self]
            .into_iter()
            .find(holds_all)
            .cloned()
            .unwrap_or_else(|| Self::fork(height, all))
    }

    fn includes(&self, other: &Self) -> bool {
        match self.height().max(other.height()) {
            height if self.is(other) || other.latest() <= self.oldest(height) => true,
            _ if other.latest() > self.latest() => false,
            0 => self.entries().iter().zip(&other.entries()).all(|(own, other)| other <= own),
            height => (0..FAN).all(|at| self.part(height, at).includes(other.part(height, at))),
        }
    }

    /// The first index at which both have the same operation.
    fn first_common(&self, other: &Self) -> Option<usize> {
        let height = self.height().max(other.height());
        let is_past = |a: &Self, b: &Self| a.latest() < b.oldest(height).max(Seq(1));
        if is_past(self, other) || is_past(other, self) {
            return None;
        }
        if height == 0 {
            return first_common(&self.entries(), &other.entries());
        }
        (0..FAN).find_map(|at| {
            let rest = self.part(height, at).first_common(other.part(height, at))?;
            Some(at << (FAN_BITS * height) | rest)
        })
    }

    fn index_of_latest(&self) -> usize {
        let (height, latest) = (self.height(), self.latest());
        if height == 0 {
            return self.entries().iter().position(|&seq| seq == latest).unwrap_or(0);
        }
        let at = (0..FAN).position(|at| self.part(height, at).latest() == latest).unwrap_or(0);
        at << (FAN_BITS * height) | self.part(height, at).index_of_latest()
    }
}

fn first_common(a: &[Seq], b: &[Seq]) -> Option<usize> {
    a.iter().zip(b).position(|(a, b)| a == b && *a != Seq(0))
}

/// A set of operations that holds, with each, all that are ordered before it.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    near: [Seq; NEAR],
    far: ChainTree,
}

impl Clock {
    /// The last operation of the chain that it holds.
    pub fn get(&self, chain: Chain) -> Seq {
        self.near.get(chain.0).copied().unwrap_or_else(|| self.far.get(chain.0 - NEAR))
    }

    /// The operation of its own that was issued last.
    pub fn latest(&self) -> (Chain, Seq) {
        let far = (NEAR + self.far.index_of_latest(), self.far.latest());
        let near = self.near.into_iter().enumerate();
        let (chain, seq) =
            near.rev().fold(far, |best, own| if own.1 >= best.1 { own } else { best });
        (Chain(chain), seq)
    }

    /// The first chain of which both hold the same operations, and not none.
    pub fn first_common_chain(&self, other: &Clock) -> Option<Chain> {
        let far = || Some(NEAR + self.far.first_common(&other.far)?);
        first_common(&self.near, &other.near).or_else(far).map(Chain)
    }

    pub fn advance(&mut self, chain: Chain, seq: Seq) {
        if let Some(own) = self.near.get_mut(chain.0) {
            *own = seq.max(*own);
        } else if self.get(chain) < seq {
            self.far = self.far.with(chain.0 - NEAR, seq);
        }
    }

    pub fn join(&mut self, other: &Clock) {
        self.near = std::array::from_fn(|chain| self.near[chain].max(other.near[chain]));
        self.far = self.far.joined(&other.far);
    }

    pub fn includes(&self, other: &Clock) -> bool {
        self.near.iter().zip(&other.near).all(|(own, other)| other <= own)
            && self.far.includes(&other.far)
    }
}

/// An operation's place in the order.
#[derive(Clone, Debug)]
pub struct Stamp {
    pub chain: Chain,
    pub seq: Seq,
    /// What must have finished before it starts.
    pub after: Clock,
}

impl Stamp {
    /// The operation and all before it.
    pub fn clock(&self) -> Clock {
        let mut clock = self.after.clone();
        clock.advance(self.chain, self.seq);
        clock
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CHAINS: usize = 600;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            cases: 12,
            ..ProptestConfig::default()
        })]

        /// Each step joins one clock into another, or advances a stretch of its chains.
        #[test]
        fn clocks_agree_with_arrays(
            steps in prop::collection::vec((0..4usize, 0..4usize, 0..CHAINS, 0..8usize, 0..150usize), 40),
        ) {
            let (mut clocks, mut last) = (vec![(Clock::default(), [Seq(0); CHAINS]); 4], 0);
            for (own, other, first, narrowing, count) in steps {
                let (other, others) = clocks[other].clone();
                let (clock, array) = &mut clocks[own];
                if count % 2 == 0 {
                    clock.join(&other);
                    *array = std::array::from_fn(|chain| array[chain].max(others[chain]));
                }
                for chain in (first >> narrowing..CHAINS).take(count % 2 * (count >> narrowing)) {
                    last += 1;
                    clock.advance(Chain(chain), Seq(last));
                    array[chain] = Seq(last);
                }
                prop_assert_eq!(std::array::from_fn(|chain| clock.get(Chain(chain))), *array);
                prop_assert_eq!(clock.includes(&other), array.iter().zip(&others).all(|(a, b)| b <= a));
                prop_assert_eq!(clock.first_common_chain(&other), first_common(array, &others).map(Chain));
                let (chain, seq) = clock.latest();
                prop_assert_eq!((array[chain.0], Some(&seq)), (seq, array.iter().max()));
            }
        }
    }
}
