//! Counts repeats of a fault, and keeps it as its lowest thread met it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use gpusan_core::Kind;
use gpusan_core::fault::{Fault, KernelFault, Missing};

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

    /// Adds `count` threads. `fault` is called only if needed.
    pub fn add_ranked(
        &mut self,
        key: FaultKey,
        rank: Rank,
        count: u64,
        fault: impl FnOnce() -> Fault,
    ) {
        match self.0.entry(key) {
            Entry::Vacant(entry) => {
                entry.insert(Tally { fault: fault(), rank, count });
            }
            Entry::Occupied(mut entry) => {
                let tally = entry.get_mut();
                tally.count += count;
                if rank < tally.rank {
                    (tally.fault, tally.rank) = (fault(), rank);
                }
            }
        }
    }

    pub fn absorb(&mut self, other: Faults) {
        for (key, tally) in other.0 {
            self.add_ranked(key, tally.rank, tally.count, || tally.fault);
        }
    }

    /// A read that found its bytes unwritten came before the signal, so no fence would have helped.
    pub fn note_early_reads(&mut self, has_moved_holes: impl Fn(Place) -> bool) {
        let unwritten = self.0.keys().filter(|key| key.kind == Kind::UninitializedRead);
        let unwritten = Vec::from_iter(unwritten.map(|key| key.place));
        let is_early = |read| unwritten.contains(&read) || has_moved_holes(read);
        for (key, tally) in &mut self.0 {
            if let Fault::DataRace { missing: missing @ Missing::Fence, .. } = &mut tally.fault
                && key.other.is_some_and(is_early)
            {
                *missing = match tally.rank.reach.0 {
                    Reach::Grid => Missing::GridOrder,
                    _ => Missing::Barrier,
                };
            }
        }
    }

    /// Hands what has gathered to the host, but for what follows from another fault. With
    /// `holds_back`, the unwritten reads stay, since a fault that explains them may yet come.
    pub fn flush(&mut self, grid: &Grid, holds_back: bool) {
        self.0.retain(|_, tally| !grid.is_after_end(tally.rank.lowest.block));
        self.0.iter().for_each(|(key, tally)| grid.aftermath.note(key, &tally.fault));
        let is_due =
            |key: &FaultKey, _: &mut Tally| !holds_back || key.kind != Kind::UninitializedRead;
        for (key, Tally { fault, rank, count }) in self.0.extract_if(.., is_due) {
            if !grid.aftermath.explains(&grid.objects, key.place, rank.reach.0, &fault) {
                let mut at = grid.threads_at(key.place, rank.lowest, count.max(1));
                at.site.is_merged = grid.program.may_be_merged(key.place.pc)
                    || key.other.is_some_and(|other| grid.program.may_be_merged(other.pc));
                grid.host.report(KernelFault::new(fault, at));
            }
        }
    }
}
