//! Plain accesses to a line in which no two threads have touched the same byte.
//!
//! That is most lines, and records would take more memory than they stand for. So until a second thread
//! comes, a line has only cells of twelve bytes: one for each element if lanes are scattered, and one
//! for each warp's share if they are not.

use super::super::order::Epoch;
use super::record::{AccessRecord, Accessor};
use crate::memory::runs::{LINE, LaneRun};
use crate::program::Strength;
use crate::registers::{LaneMask, WARP, lanes_in};

/// The accesses of the same lanes to the same bytes, with no synchronisation between them.
#[derive(Clone, Copy, Default)]
struct SingleAccess {
    block: u32,
    clock: u32,
    warp: u8,
    first_lane: u8,
    /// A bit for each index into the accessors.
    by: u16,
}

/// Where a line's cells are.
#[derive(Clone, Copy)]
pub struct LineCells {
    first: u32,
    /// The bytes of a cell, and those of each lane's access. Both are powers of two.
    len: u8,
    size: u8,
}

impl LineCells {
    /// The bytes of an element, if each has a cell.
    pub fn element(self) -> Option<u8> {
        (self.len == self.size).then_some(self.size)
    }
}

#[derive(Default)]
pub struct Singles {
    cells: Vec<SingleAccess>,
    accessors: Vec<Accessor>,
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
        self.cells.resize(first + (LINE as usize >> len.trailing_zeros()), SingleAccess::default());
        Some(LineCells { first: first as u32, len, size })
    }

    /// Keeps an access, if its cells are free or are its threads' own. If not, it may keep a part.
    #[inline(always)]
    pub fn try_keep(&mut self, line: LineCells, record: &AccessRecord) -> Option<()> {
        let fits = record.by.size == line.size && (record.start | record.len) & (line.len - 1) == 0;
        if !fits || !suits_a_cell(record) {
            return None;
        }
        let known = self.accessors.iter().rposition(|known| *known == record.by);
        let own = 1u16.checked_shl(known.unwrap_or(self.accessors.len()) as u32)?;
        if known.is_none() {
            self.accessors.push(record.by);
        }
        let (Epoch { block, clock, warp }, bits) = (record.stamp, line.len.trailing_zeros());
        let first = line.first as usize + usize::from(record.start >> bits);
        let mut first_lane = record.lanes.trailing_zeros() as u8;
        for cell in &mut self.cells[first..][..usize::from(record.len >> bits)] {
            let is_own = (cell.block, cell.warp, cell.first_lane) == (block, warp, first_lane);
            let joins = cell.clock == clock && !record.by.is_read_only;
            if cell.by != 0 && !(is_own && (joins || cell.by == own && cell.clock <= clock)) {
                return None;
            }
            *cell = SingleAccess { block, clock, warp, first_lane, by: cell.by | own };
            first_lane += line.len >> line.size.trailing_zeros();
        }
        Some(())
    }

    /// A line's accesses as records.
    pub fn records(&self, line: LineCells) -> impl Iterator<Item = AccessRecord> {
        let (len, lanes) = (u32::from(line.len), u32::from(line.len / line.size));
        let cells = self.cells[line.first as usize..].iter().zip((0..LINE).step_by(len as usize));
        cells.flat_map(move |(&SingleAccess { block, clock, warp, first_lane, by }, offset)| {
            let lanes = LaneMask::MAX >> (WARP as u32 - lanes) << first_lane;
            let run = LaneRun { offset, len, lanes, size: line.size, is_spread: true };
            let stamp = Epoch { block, clock, warp };
            lanes_in(by.into()).map(move |by| AccessRecord::new(self.accessors[by], stamp, run))
        })
    }
}
