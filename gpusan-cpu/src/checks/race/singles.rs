//! Scattered accesses, each to bytes that no other thread has touched.
//!
//! An [`AccessRecord`] for each lane would take sixteen times the memory that it stands for. So until a
//! second thread comes, an element's accesses are kept in a cell of twelve bytes.

use super::history::{AccessRecord, Accessor, LineBytes, line_bytes};
use super::order::Epoch;
use crate::memory::runs::{LINE, LaneRun};
use crate::program::Strength;

/// One thread's accesses to one element, with no synchronisation between them.
#[derive(Clone, Copy, Default)]
struct SingleAccess {
    block: u32,
    clock: u32,
    warp: u8,
    lane: u8,
    /// Oldest first. Each is one more than an index into the accessors, or zero for none.
    by: [u8; 2],
}

#[derive(Default)]
pub struct Singles {
    /// For each line, nothing, or a cell for each element of the size that came first.
    lines: Vec<Box<[SingleAccess]>>,
    accessors: Vec<Accessor>,
}

impl Singles {
    /// Keeps an access to bytes that no record holds, if it can have a cell.
    #[inline(always)]
    pub fn try_keep(&mut self, line: usize, by: Accessor, stamp: Epoch, run: LaneRun) -> bool {
        run.lanes.is_power_of_two()
            && by.class.strength == Strength::Plain
            && self.keep(line, by, stamp, run).is_some()
    }

    fn keep(&mut self, line: usize, by: Accessor, stamp: Epoch, run: LaneRun) -> Option<()> {
        let known = self.accessors.iter().position(|known| *known == by);
        let number = u8::try_from(known.unwrap_or(self.accessors.len()) + 1).ok()?;
        self.accessors.extend(known.is_none().then_some(by));
        if self.lines.len() <= line {
            self.lines.resize_with(line + 1, Box::default);
        }
        let (cells, size_bits) = (&mut self.lines[line], run.size.trailing_zeros());
        let elements = LINE as usize >> size_bits;
        if cells.is_empty() {
            *cells = vec![SingleAccess::default(); elements].into();
        }
        if cells.len() != elements {
            return None;
        }
        let cell = &mut cells[(run.offset % LINE) as usize >> size_bits];
        let (Epoch { block, clock, warp }, lane) = (stamp, run.lanes.trailing_zeros() as u8);
        let is_same_thread = (cell.block, cell.warp, cell.lane) == (block, warp, lane);
        let by = match cell.by {
            [0, _] => [number, 0],
            [only, 0] if is_same_thread && only == number => cell.by,
            _ if !is_same_thread || cell.clock != clock || by.is_read_only => return None,
            [first, 0] => [first, number],
            both if both.contains(&number) => both,
            _ => return None,
        };
        *cell = SingleAccess { block, clock, warp, lane, by };
        Some(())
    }

    /// Empties the cells that hold any of these bytes, and hands their accesses over as records.
    #[inline(always)]
    pub fn give_up(&mut self, line: usize, bytes: LineBytes, take: impl FnMut(AccessRecord)) {
        if self.lines.get(line).is_some_and(|cells| !cells.is_empty()) {
            self.give_up_cells(line, bytes, take);
        }
    }

    #[inline(never)]
    fn give_up_cells(
        &mut self,
        line: usize,
        mut bytes: LineBytes,
        mut take: impl FnMut(AccessRecord),
    ) {
        let cells = &mut self.lines[line];
        let size = LINE as u32 / cells.len() as u32;
        while bytes != 0 {
            let element = bytes.trailing_zeros() / size;
            bytes &= !line_bytes(element * size, size);
            let SingleAccess { block, clock, warp, lane, by } =
                std::mem::take(&mut cells[element as usize]);
            let run = LaneRun::single(lane.into(), u64::from(element * size), size as u8);
            for number in by.into_iter().filter(|&number| number != 0) {
                let by = self.accessors[usize::from(number) - 1];
                take(AccessRecord::new(by, Epoch { block, clock, warp }, run));
            }
        }
    }
}
