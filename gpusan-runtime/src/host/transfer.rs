//! The shapes of copies and memsets, and what they do to the knowledge of which bytes are written.

use std::ops::Range;

use gpusan_core::definedness::Definedness;
use gpusan_core::fault::{AccessMode, Fault};
use gpusan_core::launch::Touched;
use gpusan_core::memory::{MemoryKind, Region};
use gpusan_core::ranges::RangeSet;

use super::allocations::Place;

/// Bytes in a row, rows in a slice, and slices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub width: u64,
    pub height: u64,
    pub depth: u64,
}

/// The bytes from one row to the next, and from one slice to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pitch {
    pub row: u64,
    pub slice: u64,
}

impl Extent {
    pub fn linear(width: u64) -> Self {
        Self { width, height: 1, depth: 1 }
    }

    pub fn bytes(self) -> u64 {
        self.width.saturating_mul(self.height).saturating_mul(self.depth)
    }

    /// The bytes from the first to the last, of an extent that is not empty.
    pub fn span(self, pitch: Pitch) -> u64 {
        let slices = (self.depth - 1).saturating_mul(pitch.slice);
        slices
            .saturating_add((self.height - 1).saturating_mul(pitch.row))
            .saturating_add(self.width)
    }

    /// Where each row starts.
    pub fn rows(self, pitch: Pitch) -> impl Iterator<Item = u64> {
        (0..self.depth)
            .flat_map(move |z| (0..self.height).map(move |y| z * pitch.slice + y * pitch.row))
    }
}

/// One side of a copy or memset, with its bounds checked.
pub struct Block {
    pub place: Place,
    pub pitch: Pitch,
    pub extent: Extent,
}

impl Block {
    pub fn region(&self) -> Option<&Region> {
        match &self.place {
            Place::Allocated { region, .. } => Some(region),
            Place::Pageable { .. } => None,
        }
    }

    pub fn is_host_memory(&self) -> bool {
        self.region().is_none_or(|region| region.kind == MemoryKind::Pinned)
    }

    fn definedness(&self) -> Option<&Definedness> {
        self.region()?.storage.as_ref()?.definedness.as_ref()
    }

    /// Each row's offsets within its allocation.
    fn rows(&self) -> impl Iterator<Item = Range<u64>> {
        let first = if let Place::Allocated { offset, .. } = self.place { offset } else { 0 };
        self.extent.rows(self.pitch).map(move |row| first + row..first + row + self.extent.width)
    }

    pub fn touched(&self, mode: AccessMode) -> Option<Touched> {
        let allocation = self.region()?.id;
        Some(Touched { allocation, mode, bytes: self.rows().collect() })
    }

    pub fn mark_written(&self) {
        if let Some(state) = self.definedness() {
            self.rows().for_each(|row| state.mark_written(row));
        }
    }

    /// Gives these bytes the state of `source`. Unwritten bytes must not reach the host.
    pub fn take_state_of(&self, source: &Block) -> Option<Fault> {
        if let Some(state) = self.definedness() {
            for (to, from) in self.rows().zip(source.rows()) {
                state.copy_from(to.start, source.definedness(), from.start, self.extent.width);
            }
        }
        if self.is_host_memory() { source.check_written() } else { None }
    }

    pub fn check_written(&self) -> Option<Fault> {
        let state = self.definedness().filter(|state| !state.is_known_written())?;
        let mut holes = RangeSet::default();
        for row in self.rows() {
            state.holes(row).ranges().iter().for_each(|hole| holes.insert(hole.clone()));
        }
        let lengths = || holes.ranges().iter().map(|hole| hole.end - hole.start);
        Some(Fault::UninitializedCopy {
            first: holes.ranges().first()?.start,
            object: self.region()?.object(),
            copied: self.extent.bytes(),
            unwritten: lengths().sum(),
            longest_hole: lengths().max()?,
            pattern: holes.pattern(),
        })
    }
}
