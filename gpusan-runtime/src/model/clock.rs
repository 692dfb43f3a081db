//! Vector clocks over the device's operations.

use smallvec::SmallVec;

/// A place in the order in which calls reached the runtime, from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Seq(pub u64);

/// A sequence of operations, each ordered after the one before.
///
/// Chains are not streams: an operation joins the first chain whose last operation it follows. So
/// clocks are as long as the work is wide, however many streams and graph branches come and go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Chain(pub usize);

/// A set of operations that holds, with each, all that are ordered before it.
#[derive(Clone, Debug, Default)]
pub struct Clock(SmallVec<[Seq; 4]>);

impl Clock {
    /// The last operation of the chain that it holds.
    pub fn get(&self, chain: Chain) -> Seq {
        self.0.get(chain.0).copied().unwrap_or_default()
    }

    pub fn chains(&self) -> impl Iterator<Item = (Chain, Seq)> {
        self.0.iter().enumerate().map(|(chain, seq)| (Chain(chain), *seq))
    }

    /// The operation of its own that was issued last.
    pub fn latest(&self) -> (Chain, Seq) {
        self.chains().max_by_key(|&(_, seq)| seq).unwrap_or((Chain(0), Seq::default()))
    }

    pub fn advance(&mut self, chain: Chain, seq: Seq) {
        if self.0.len() <= chain.0 {
            self.0.resize(chain.0 + 1, Seq::default());
        }
        self.0[chain.0] = self.0[chain.0].max(seq);
    }

    pub fn join(&mut self, other: &Clock) {
        other.chains().for_each(|(chain, seq)| self.advance(chain, seq));
    }

    pub fn includes(&self, other: &Clock) -> bool {
        other.chains().all(|(chain, seq)| seq <= self.get(chain))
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
