//! Counts repeats of a fault, and keeps it as its lowest thread met it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use gpusan_core::Kind;
use gpusan_core::fault::{Fault, KernelFault};

use super::grid::{Grid, Thread};
use super::paths::Place;

/// What makes two faults the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FaultKey {
    pub place: Place,
    pub kind: Kind,
    /// A race's other side.
    pub other: Option<Place>,
    pub is_warning: bool,
}

impl FaultKey {
    pub fn at(place: Place, kind: Kind) -> Self {
        Self { place, kind, other: None, is_warning: false }
    }
}

/// How far apart a race's threads are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Warp,
    Block,
    Grid,
}

/// The least of a fault's repeats is shown. For a race that is the widest, whose remedy cures all.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub reach: Reverse<Reach>,
    pub lowest: Thread,
    pub other: Thread,
}

struct Tally {
    fault: Fault,
    rank: Rank,
    count: u64,
}

#[derive(Default)]
pub struct Faults(BTreeMap<FaultKey, Tally>);

impl Faults {
    pub fn add(
        &mut self,
        key: FaultKey,
        lowest: Thread,
        count: u64,
        fault: impl FnOnce() -> Fault,
    ) {
        self.add_ranked(
            key,
            Rank { reach: Reverse(Reach::Warp), lowest, other: lowest },
            count,
            fault,
        );
    }

    /// Adds `count` threads, and says whether the fault is new. `fault` is called only if needed.
    pub fn add_ranked(
        &mut self,
        key: FaultKey,
        rank: Rank,
        count: u64,
        fault: impl FnOnce() -> Fault,
    ) -> bool {
        match self.0.entry(key) {
            Entry::Vacant(entry) => {
                entry.insert(Tally { fault: fault(), rank, count });
                true
            }
            Entry::Occupied(mut entry) => {
                let tally = entry.get_mut();
                tally.count += count;
                if rank < tally.rank {
                    (tally.fault, tally.rank) = (fault(), rank);
                }
                false
            }
        }
    }

    pub fn absorb(&mut self, other: Faults) {
        for (key, tally) in other.0 {
            self.add_ranked(key, tally.rank, tally.count, || tally.fault);
        }
    }

    /// Hands what has gathered to the host, but for what follows from another fault.
    pub fn flush(&mut self, grid: &Grid) {
        self.0.iter().for_each(|(key, tally)| grid.aftermath.note(key.place, &tally.fault));
        for (key, Tally { fault, rank, count }) in std::mem::take(&mut self.0) {
            if !grid.is_after_end(rank.lowest.block)
                && !grid.aftermath.explains(&grid.objects, key.place, rank.reach.0, &fault)
            {
                let mut at = grid.threads_at(key.place, rank.lowest, count.max(1));
                at.site.is_merged = grid.program.may_be_merged(key.place.pc)
                    || key.other.is_some_and(|other| grid.program.may_be_merged(other.pc));
                grid.host.report(KernelFault { fault, at });
            }
        }
    }
}
