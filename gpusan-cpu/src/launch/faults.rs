//! Counts the repeats of each fault, so that a kernel in which every thread faults reports a few.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use gpusan_core::Kind;
use gpusan_core::clue::Clue;
use gpusan_core::fault::{Fault, KernelFault, Leeway, ThreadsAt};
use gpusan_core::policy::RepeatKey;
use gpusan_core::policy::race::Reach;

use super::grid::{Grid, Thread};
use super::paths::ProgramPoint;
use crate::address::Tag;
use crate::registers::LaneMask;

/// Repeats are counted together only if the policy and the user's rules will treat them alike.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FaultKey {
    repeat: RepeatKey<ProgramPoint>,
    object: Tag,
    leeway: Option<Leeway>,
    cause: Option<ProgramPoint>,
}

/// The least of a fault's repeats is shown: a race's widest, and then that of the lowest threads.
type FaultRank = (Reverse<Reach>, Thread, Thread);

/// Some threads that have met a fault.
#[derive(Clone, Copy)]
pub struct FaultyThreads {
    pub point: ProgramPoint,
    pub lowest: Thread,
    pub count: u64,
    /// The fault that poisoned them.
    pub cause: Option<ProgramPoint>,
}

/// Merges threads of any warps by where they are, and sorts them by their lowest threads.
pub fn by_point(all: impl Iterator<Item = FaultyThreads>) -> Vec<FaultyThreads> {
    let mut merged: Vec<FaultyThreads> = Vec::new();
    for threads in all {
        match merged.iter_mut().find(|known| known.point == threads.point) {
            Some(known) => {
                known.lowest = known.lowest.min(threads.lowest);
                known.count += threads.count;
                known.cause = known.cause.or(threads.cause);
            }
            None => merged.push(threads),
        }
    }
    merged.sort_by_key(|threads| threads.lowest);
    merged
}

/// What tells a race's repeats apart, besides its first side.
pub struct RaceKey {
    pub other: (ProgramPoint, Thread),
    pub reach: Reach,
    pub leeway: Option<Leeway>,
}

/// Which threads and bytes a fault's repeats cover.
#[derive(Default)]
pub struct Spread {
    /// The first and last block.
    pub blocks: [u64; 2],
    /// The threads in the first. Empty while none is known.
    pub warps: Vec<LaneMask>,
    pub bytes: Option<Range<i64>>,
}

impl Spread {
    fn absorb(&mut self, other: Spread) {
        let both = self.bytes.take().into_iter().chain(other.bytes);
        self.bytes = both.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        let last = self.blocks[1].max(other.blocks[1]);
        if self.warps.is_empty() || !other.warps.is_empty() && other.blocks[0] < self.blocks[0] {
            (self.blocks[0], self.warps) = (other.blocks[0], other.warps);
        } else if other.blocks[0] == self.blocks[0] {
            self.warps.iter_mut().zip(other.warps).for_each(|(own, lanes)| *own |= lanes);
        }
        self.blocks[1] = last;
    }

    fn into_clues(self, grid: &Grid) -> impl Iterator<Item = Clue> {
        let (warps, last_block) = (self.warps, grid.launch.grid.index(self.blocks[1]));
        let threads = (!warps.is_empty()).then_some(Clue::Threads { warps, last_block });
        threads.into_iter().chain(self.bytes.map(Clue::Extent))
    }
}

#[derive(Default)]
pub struct FaultTable(BTreeMap<FaultKey, (FaultRank, KernelFault, Spread)>);

impl FaultTable {
    /// `fault` is called only for a repeat that is to be shown. Gives the key, and whether this is one.
    pub fn add(
        &mut self,
        grid: &Grid,
        (kind, object): (Kind, Tag),
        threads: FaultyThreads,
        race: Option<RaceKey>,
        fault: impl FnOnce() -> Fault,
    ) -> (FaultKey, bool) {
        let FaultyThreads { point, lowest, count, cause } = threads;
        let repeat = RepeatKey::new(kind, point, race.as_ref().map(|race| race.other.0));
        // A loop's later rounds repeat the fault of its first; they are no symptom of it. But the two
        // loads of `table[index[i]]` share a site, and an unwritten index explains the other's fault.
        let is_unwritten = |cause: ProgramPoint| {
            let read = RepeatKey::at(Kind::UninitializedRead, cause);
            read != repeat && race.is_none() && self.0.keys().any(|known| known.repeat == read)
        };
        let cause =
            cause.filter(|&cause| repeat.sites().all(|&site| site != cause) || is_unwritten(cause));
        let (leeway, rank) = match race {
            Some(race) => (race.leeway, (Reverse(race.reach), lowest, race.other.1)),
            None => (None, (Reverse(Reach::Warp), lowest, lowest)),
        };
        let key = FaultKey { repeat, object, leeway, cause };
        let is_shown = self.merge(key, rank, count, || {
            let mut at = grid.threads_at(point, lowest, count);
            at.site.is_merged = repeat.sites().any(|site| grid.program.may_be_merged(site.pc));
            KernelFault {
                cause: cause.map(|cause| grid.site(cause)),
                ..KernelFault::new(fault(), at)
            }
        });
        (key, is_shown)
    }

    /// Adds what is known of the repeat that was just added. Only one that is shown has `clues`.
    pub fn explain(&mut self, key: FaultKey, spread: Spread, clues: Vec<Clue>) {
        if let Some((_, shown, known)) = self.0.get_mut(&key) {
            known.absorb(spread);
            shown.clues.extend(clues);
        }
    }

    /// Adds a fault that threads at several points make together. It is sited at the first, and
    /// `fault` is given the others.
    pub fn add_among(
        &mut self,
        grid: &Grid,
        kind: Kind,
        all: &[FaultyThreads],
        fault: impl FnOnce(Vec<ThreadsAt>) -> Fault,
    ) {
        let first = FaultyThreads { cause: all.iter().find_map(|it| it.cause), ..all[0] };
        let others = all[1..].iter().map(|it| grid.threads_at(it.point, it.lowest, it.count));
        self.add(grid, (kind, Tag::UNKNOWN), first, None, || fault(others.collect()));
    }

    /// Says whether this repeat is now the one that is shown.
    fn merge(
        &mut self,
        key: FaultKey,
        rank: FaultRank,
        count: u64,
        new: impl FnOnce() -> KernelFault,
    ) -> bool {
        let Some((least, shown, _)) = self.0.get_mut(&key) else {
            self.0.insert(key, (rank, new(), Spread::default()));
            return true;
        };
        let (total, is_least) = (shown.at.count + count, rank < *least);
        if is_least {
            (*least, *shown) = (rank, new());
        }
        shown.at.count = total;
        is_least
    }

    pub fn absorb(&mut self, other: FaultTable) {
        for (key, (rank, fault, spread)) in other.0 {
            self.merge(key, rank, fault.at.count, || fault);
            self.explain(key, spread, Vec::new());
        }
    }

    /// Hands the host the faults of the blocks up to `last_block`.
    ///
    /// Blocks above one that ended the launch ran only because there were several workers. Their
    /// faults are left out, so that findings do not depend on the number of cores.
    pub fn report(&mut self, grid: &Grid, last_block: u64) {
        // A race's threads are counted once for the launch, so a repeat may only name lower ones.
        let is_race = |fault: &KernelFault| matches!(fault.fault, Fault::DataRace { .. });
        let is_due = |_: &FaultKey, (rank, fault, _): &mut (FaultRank, KernelFault, _)| {
            let may_wait = is_race(fault) && fault.at.count == 0 && last_block != u64::MAX;
            rank.1.block <= last_block && !may_wait
        };
        for (_, ((_, lowest, _), mut fault, spread)) in self.0.extract_if(.., is_due) {
            if !grid.is_after_end(lowest.block) {
                fault.at.count = fault.at.count.max(u64::from(!is_race(&fault)));
                fault.clues.extend(spread.into_clues(grid));
                grid.host.report(fault);
            }
        }
    }
}
