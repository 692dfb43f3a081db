//! Plain accesses to a line whose bytes are each one thread's, or pass between threads at barriers.
//!
//! That is most lines, and records would take more memory than they stand for. So such a line has only
//! cells of twelve bytes: one for each element if lanes are scattered, and one for each warp's share if
//! they are not. A cell gets further *layers* for accesses at other times or by other threads.

use std::ops::Range;

use super::super::order::{Epoch, OrderView};
use super::record::{AccessRecord, Accessor};
use crate::memory::runs::{LINE, LaneRun};
use crate::program::Strength;
use crate::registers::{LaneMask, WARP, lanes_in};

const MOST_LAYERS: u8 = 8;
/// A cell has a bit for each of a group of accessors.
const GROUP: usize = u16::BITS as usize;
const MOST_ACCESSORS: usize = 32 * GROUP;

/// The accesses of the same lanes to the same bytes, with no synchronisation between them.
#[derive(Clone, Copy, Default)]
struct SingleAccess {
    block: u32,
    clock: u32,
    /// Five bits each for the warp, its first lane and the group of accessors, from the top.
    who: u16,
    /// A bit for each accessor of the group.
    by: u16,
}

impl SingleAccess {
    const LANE: u16 = 1 << 5;
    const WARP: u16 = 1 << 10;

    #[inline(always)]
    fn stamp(self) -> Epoch {
        Epoch { block: self.block, clock: self.clock, warp: (self.who / Self::WARP) as u8 }
    }

    #[inline(always)]
    fn has_threads_of(self, other: Self) -> bool {
        self.block == other.block && self.who ^ other.who < Self::LANE
    }
}

/// Why a cell cannot keep an access.
enum CellRefusal {
    /// It has to be compared with those that are there.
    Rival,
    NoRoom,
}

/// Adds an access to a cell's layers, in place of the last one of its site and its threads.
#[inline(always)]
fn keep(
    layers: &mut [SingleAccess],
    new: SingleAccess,
    is_read_only: bool,
    view: Option<&OrderView>,
) -> Result<(), CellRefusal> {
    if let [only @ SingleAccess { by: 0, .. }] = layers {
        *only = new;
        return Ok(());
    }
    let is_rival = |earlier: &SingleAccess| {
        if earlier.has_threads_of(new) {
            let is_other_site = (earlier.who, earlier.by) != (new.who, new.by);
            earlier.clock > new.clock || is_read_only && is_other_site
        } else {
            is_read_only || !view.is_some_and(|view| view.is_below_floor(earlier.stamp()))
        }
    };
    if layers.iter().any(|layer| layer.by != 0 && is_rival(layer)) {
        return Err(CellRefusal::Rival);
    }
    let mut home = None;
    for layer in layers {
        let is_kin = (layer.block, layer.who) == (new.block, new.who);
        if is_kin {
            layer.by &= !new.by;
        }
        if is_kin && layer.clock == new.clock || layer.by == 0 && home.is_none() {
            home = Some(layer);
        }
    }
    let home = home.ok_or(CellRefusal::NoRoom)?;
    *home = SingleAccess { by: home.by | new.by, ..new };
    Ok(())
}

/// Where a line's cells are.
#[derive(Clone, Copy)]
pub struct LineCells {
    first: u32,
    /// The bytes of a cell, and those of each lane's access. Both are powers of two.
    len: u8,
    size: u8,
    layers: u8,
}

impl LineCells {
    /// The bytes of an element, if each has a cell.
    pub fn element(self) -> Option<u8> {
        (self.len == self.size).then_some(self.size)
    }

    /// The indices of all its cells' layers.
    fn indices(self) -> Range<usize> {
        let count = (LINE as usize >> self.len.trailing_zeros()) * usize::from(self.layers);
        self.first as usize..self.first as usize + count
    }
}

#[derive(Default)]
pub struct Singles {
    cells: Vec<SingleAccess>,
    accessors: Vec<Accessor>,
    /// The index of the accessor that came last.
    latest: usize,
}

#[inline(always)]
fn suits_a_cell(record: &AccessRecord) -> bool {
    record.by.class.strength == Strength::Plain
        && (record.is_spread || record.lanes.is_power_of_two())
}

impl Singles {
    pub fn clear(&mut self) {
        self.cells.clear();
        self.accessors.clear();
    }

    /// Makes cells that fit the first access to a line, if such would be worth having.
    #[inline(always)]
    pub fn start_line(&mut self, record: &AccessRecord) -> Option<LineCells> {
        let size = record.by.size;
        let len = if record.is_in_sweep {
            1 << (record.start | record.len).trailing_zeros()
        } else {
            size
        };
        if !suits_a_cell(record) || record.is_in_sweep && len / 4 < size {
            return None;
        }
        let first = self.cells.len();
        // Growing from nothing would take several steps for a page that is swept.
        self.cells.reserve(if first == 0 { WARP } else { 0 });
        let line = LineCells { first: first as u32, len, size, layers: 1 };
        self.cells.resize(line.indices().end, SingleAccess::default());
        Some(line)
    }

    #[inline(always)]
    fn index_of(&mut self, by: &Accessor) -> Option<usize> {
        if self.accessors.get(self.latest) != Some(by) {
            self.latest = self.find(by)?;
        }
        Some(self.latest)
    }

    /// Instructions mostly come in the same order as before, so the search starts at the last one.
    #[inline(never)]
    fn find(&mut self, by: &Accessor) -> Option<usize> {
        let (count, start) = (self.accessors.len(), self.latest.min(self.accessors.len()));
        (start..count).chain(0..start).find(|&index| self.accessors[index] == *by).or_else(|| {
            (count < MOST_ACCESSORS).then(|| self.accessors.push(*by))?;
            Some(count)
        })
    }

    /// Keeps an access, if all that its cells hold is plainly ordered before it. If not, it may keep a
    /// part. With no `view`, only its threads' own accesses are known to be.
    #[inline(always)]
    pub fn try_keep(
        &mut self,
        line: &mut LineCells,
        record: &AccessRecord,
        view: Option<&OrderView>,
    ) -> Option<()> {
        let fits = record.by.size == line.size && (record.start | record.len) & (line.len - 1) == 0;
        if !fits || !suits_a_cell(record) {
            return None;
        }
        let (index, Epoch { block, clock, warp }) = (self.index_of(&record.by)?, record.stamp);
        let who = u16::from(warp) * SingleAccess::WARP
            + record.lanes.trailing_zeros() as u16 * SingleAccess::LANE
            + (index / GROUP) as u16;
        let mut new = SingleAccess { block, clock, who, by: 1 << (index % GROUP) };
        let bits = line.len.trailing_zeros();
        let mut cell = usize::from(record.start >> bits);
        let end = cell + usize::from(record.len >> bits);
        while cell < end {
            let (count, step) = (usize::from(line.layers), line.len >> line.size.trailing_zeros());
            let layers = &mut self.cells[line.first as usize + cell * count..][..count];
            match keep(layers, new, record.by.is_read_only, view) {
                Ok(()) => {
                    new.who += u16::from(step) * SingleAccess::LANE;
                    cell += 1;
                }
                Err(CellRefusal::NoRoom) if line.layers < MOST_LAYERS => self.double_layers(line),
                Err(_) => return None,
            }
        }
        Some(())
    }

    #[inline(never)]
    fn double_layers(&mut self, line: &mut LineCells) {
        let (old, count) = (line.indices(), usize::from(line.layers));
        (line.first, line.layers) = (self.cells.len() as u32, 2 * line.layers);
        self.cells.resize(line.indices().end, SingleAccess::default());
        for (from, to) in old.step_by(count).zip(line.indices().step_by(2 * count)) {
            self.cells.copy_within(from..from + count, to);
        }
    }

    /// Gives each element a cell of its own, if the access is of their size and they have none yet.
    #[inline(never)]
    pub fn refine(&mut self, line: &mut LineCells, record: &AccessRecord) -> Option<()> {
        if line.len == line.size || record.by.size != line.size || !suits_a_cell(record) {
            return None;
        }
        let (old, count, lanes) = (line.indices(), usize::from(line.layers), line.len / line.size);
        (line.first, line.len) = (self.cells.len() as u32, line.size);
        for first in old.step_by(count) {
            for lane in 0..u16::from(lanes) {
                self.cells.extend_from_within(first..first + count);
                let layers = self.cells.iter_mut().rev().take(count);
                layers.for_each(|layer| layer.who += lane * SingleAccess::LANE);
            }
        }
        Some(())
    }

    /// A line's accesses as records.
    pub fn records(&self, line: LineCells) -> impl Iterator<Item = AccessRecord> {
        let (len, lanes) = (u32::from(line.len), u32::from(line.len / line.size));
        let layers = self.cells[line.indices()].iter().zip(0..);
        layers.flat_map(move |(&layer @ SingleAccess { who, by, .. }, number)| {
            let [first_lane, group] = [SingleAccess::LANE, 1].map(|unit| who / unit % 32);
            let offset = number / u64::from(line.layers) * u64::from(len);
            let lanes = LaneMask::MAX >> (WARP as u32 - lanes) << first_lane;
            let run = LaneRun { offset, len, lanes, size: line.size, is_spread: true };
            let (stamp, first) = (layer.stamp(), usize::from(group) * GROUP);
            lanes_in(by.into())
                .map(move |bit| AccessRecord::new(self.accessors[first + bit], stamp, run))
        })
    }
}
