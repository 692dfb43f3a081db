//! What one host thread keeps for itself during a launch, so that workers need not wait on a lock.

use std::collections::BTreeSet;

use gpusan_core::fault::AccessMode;
use gpusan_core::launch::{Effects, Outcome, Overlap, Touched};

use super::coverage::Hits;
use super::faults::FaultTable;
use super::grid::Grid;
use super::paths::ProgramPoint;
use crate::memory::footprint::Footprints;
use crate::memory::objects::KnownObjects;
use crate::memory::staging::Staging;

#[derive(Default)]
pub struct Worker {
    pub staging: Box<Staging>,
    pub known: KnownObjects,
    /// The loads that have found unwritten bytes, whether or not those were used.
    pub unwritten_loads: BTreeSet<ProgramPoint>,
    /// The block that last passed a barrier, and how many of its threads had exited by then.
    pub exited_before_barrier: (u64, u32),
    pub faults: FaultTable,
    pub footprints: Footprints,
    pub hits: Hits,
    /// The parts of [`Effects`], with objects by their indices. `stored` may leave out those that
    /// have a footprint of plain stores.
    pub stored: BTreeSet<usize>,
    pub passed_on: BTreeSet<usize>,
    pub steered_by: BTreeSet<ProgramPoint>,
    /// Whether a thread used what a strong read gave.
    pub has_observed: bool,
    /// Set while lanes stand for the pieces of asynchronous work: the lane that started it.
    pub acting_lane: Option<usize>,
    pub overlap: OverlapFootprints,
}

/// The makings of an [`Overlap`].
#[derive(Default)]
pub struct OverlapFootprints {
    pub early: Footprints,
    pub late: Footprints,
    pub triggers_early: bool,
    /// The clusters, by their first blocks, whose barrier has had an arrival that follows the wait.
    pub told_clusters: BTreeSet<u64>,
}

impl Worker {
    /// Adds another worker's results.
    pub fn absorb(&mut self, other: Worker) {
        self.faults.absorb(other.faults);
        self.footprints.absorb(other.footprints);
        self.hits.absorb(other.hits);
        self.stored.extend(other.stored);
        self.passed_on.extend(other.passed_on);
        self.steered_by.extend(other.steered_by);
        self.has_observed |= other.has_observed;
        self.overlap.early.absorb(other.overlap.early);
        self.overlap.late.absorb(other.overlap.late);
        self.overlap.triggers_early |= other.overlap.triggers_early;
    }

    /// Reports the last faults of a launch that has ended, and says what else it did.
    pub fn finish(mut self, grid: &Grid) -> Outcome {
        self.faults.report(grid, u64::MAX);
        let allocation = |object: usize| grid.objects.get(object).description.allocation;
        let touched_in = |footprints: Footprints| {
            Vec::from_iter(footprints.into_ranges().filter_map(|(object, mode, bytes)| {
                Some(Touched { allocation: allocation(object)?, mode, bytes })
            }))
        };
        let touched = touched_in(self.footprints);
        let OverlapFootprints { early, late, triggers_early, .. } = self.overlap;
        let overlap =
            || Overlap { early: touched_in(early), late: touched_in(late), triggers_early };
        let written = touched.iter().filter(|touched| touched.mode == AccessMode::Write);
        let mut stored = BTreeSet::from_iter(written.map(|touched| touched.allocation));
        stored.extend(self.stored.into_iter().filter_map(allocation));
        let effects = Effects {
            overlap: grid.program.traits.has_grid_dependency.then(overlap),
            stored: stored.into_iter().collect(),
            passed_on: self.passed_on.into_iter().filter_map(allocation).collect(),
            steered_by: self.steered_by.into_iter().map(|load| grid.site(load)).collect(),
        };
        let coverage =
            if grid.launch.coverage { self.hits.lines(grid.program) } else { Vec::new() };
        Outcome { end: grid.end(), touched, has_observed: self.has_observed, coverage, effects }
    }
}
