//! Vector clocks over the device's operations.

use smallvec::SmallVec;

/// A place in the order in which calls reached the runtime, from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Seq(pub u64);

/// A chain of operations, each ordered after the one before.
///
/// Lanes are not streams: an operation joins the first lane whose last operation it follows. So
/// clocks are as long as the work is wide, however many streams and graph branches come and go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lane(pub usize);

/// A set of operations that holds, with each, all that are ordered before it.
#[derive(Clone, Debug, Default)]
pub struct Clock(SmallVec<[Seq; 4]>);

impl Clock {
    /// The last operation of the lane that it holds.
    pub fn get(&self, lane: Lane) -> Seq {
        self.0.get(lane.0).copied().unwrap_or_default()
    }

    pub fn lanes(&self) -> impl Iterator<Item = (Lane, Seq)> {
        self.0.iter().enumerate().map(|(lane, seq)| (Lane(lane), *seq))
    }

    pub fn advance(&mut self, lane: Lane, seq: Seq) {
        if self.0.len() <= lane.0 {
            self.0.resize(lane.0 + 1, Seq::default());
        }
        self.0[lane.0] = self.0[lane.0].max(seq);
    }

    pub fn join(&mut self, other: &Clock) {
        other.lanes().for_each(|(lane, seq)| self.advance(lane, seq));
    }

    pub fn includes(&self, other: &Clock) -> bool {
        other.lanes().all(|(lane, seq)| seq <= self.get(lane))
    }
}

/// An operation's place in the order.
#[derive(Clone, Debug)]
pub struct Stamp {
    pub lane: Lane,
    pub seq: Seq,
    /// What must have finished before it starts.
    pub after: Clock,
}

impl Stamp {
    /// The operation and all before it.
    pub fn clock(&self) -> Clock {
        let mut clock = self.after.clone();
        clock.advance(self.lane, self.seq);
        clock
    }
}
