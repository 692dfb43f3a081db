//! Where a block's threads may be, and what they have done to shared memory.

use std::collections::BTreeMap;

use super::memory::{ByteSetId, TouchId, TouchSetId};
use super::values::{ThreadSet, Uniformity, ValueId};

/// Threads that may have come to one node. After a branch that is not known, a thread is in two.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Cohort {
    pub threads: ThreadSet,
    /// The groups of its threads that have all come, if any of them has.
    pub path: Uniformity,
    /// The values of the node's live registers.
    pub registers: Vec<ValueId>,
    /// Its touches since the latest barrier or `__syncwarp` of their warps.
    pub recent: TouchSetId,
    /// The stores that its threads have made if they came this way.
    pub tentative: TouchSetId,
}

/// A block in a state that it was in before can do nothing new.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct BlockState {
    /// By position in the slice. The first runs next, so that paths meet again where they join.
    pub waiting: BTreeMap<usize, Cohort>,
    /// The threads that may have exited.
    pub gone: ThreadSet,
    /// Those that may have done so without the rest of their warp, and their recent touches.
    pub strays: ThreadSet,
    pub stray_touches: TouchSetId,
    /// All touches since the latest barrier.
    pub interval: TouchSetId,
    /// The asynchronous copies that may be in flight, each with the commits that have followed it.
    pub copies: Vec<(TouchId, u32)>,
    /// The bytes that have surely been written.
    pub written: ByteSetId,
    /// Those that had been by the latest barrier, and the stores that have surely been made since.
    /// No race can undo the first for anyone, or the second for their own threads.
    pub settled: ByteSetId,
    pub stores: TouchSetId,
    /// Whether some warp-level call since the latest barrier may have met another than itself.
    pub is_out_of_step: bool,
}

impl BlockState {
    /// Those of the running cohort's threads that cannot be anywhere else.
    pub fn surely_in(&self, running: &Cohort) -> ThreadSet {
        let here = running.threads.without(&self.gone);
        self.waiting.values().fold(here, |here, other| here.without(&other.threads))
    }
}

/// The rounds of a loop since it was entered.
#[derive(Clone, Default)]
pub struct LoopRounds {
    pub count: usize,
    /// Whether nothing is known that would end it soon.
    pub is_unbounded: bool,
    /// The live registers as its latest rounds began.
    pub history: Vec<Vec<ValueId>>,
}

/// One of the courses that a block may take. A branch that all threads take alike may make two of it.
#[derive(Clone, Default)]
pub struct Course {
    pub number: usize,
    pub state: BlockState,
    /// By latch.
    pub loops: BTreeMap<usize, LoopRounds>,
    /// Whether a state could come twice, since some branch was not known or some value was forgotten.
    pub may_repeat: bool,
}
