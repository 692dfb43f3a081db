//! The earlier accesses to a stretch of memory, by 128-byte lines.
//!
//! A line takes the cheapest of three forms that can hold its accesses:
//!
//! | Form | While | An access costs |
//! |---|---|---|
//! | Cells ([`singles`]) | Each byte is one thread's, or passes between few at barriers | A comparison for each cell |
//! | One [`trail`] of records | Accesses are coalesced. One record stands for neighbouring lanes | A search |
//! | A trail for each element | Lanes are scattered, so that other elements' records were in the way | A search for each lane |
//!
//! A record is dropped only if others from the same site stand for it ([`thinning`]). So the pairs of
//! sites that are reported do not depend on the schedule.

mod record;
mod singles;
mod thinning;
mod trail;

use self::record::LineBytes;
pub use self::record::{AccessRecord, Accessor, Collision};
use self::singles::{LineCells, Singles};
use self::trail::{Standing, Trail, Trails};
use super::order::OrderView;
use crate::memory::runs::LINE;

/// A line is split when its one trail has cost this many more steps than one for each element would.
const MOST_DEBT: i32 = 64;
/// The steps that thinning takes for each record, and those of a search in an element's own trail.
const THINNING_STEPS: i32 = 4;
const ELEMENT_STEPS: i32 = 2;

#[derive(Clone, Copy, Default)]
enum Line {
    #[default]
    Untouched,
    Cells(LineCells),
    /// An index into the recorded lines.
    Recorded(u32),
}

#[derive(Clone, Copy)]
struct RecordedLine {
    /// The bytes that it has records of, and those that some access has polled.
    touched: LineBytes,
    flags: LineBytes,
    /// The index of its first trail, and the bytes that each one is for.
    first: u32,
    part: u8,
    debt: i32,
}

#[derive(Default)]
pub struct History {
    lines: Vec<Line>,
    is_touched: bool,
    singles: Singles,
    recorded: Vec<RecordedLine>,
    heads: Vec<Trail>,
    trails: Trails,
}

impl History {
    pub fn new(lines: usize, orders_finely: bool) -> Self {
        let (lines, trails) = (vec![Line::Untouched; lines], Trails::new(orders_finely));
        Self { lines, trails, ..Self::default() }
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.is_touched) {
            self.lines.fill(Line::Untouched);
            self.singles.clear();
            self.recorded.clear();
            self.heads.clear();
            self.trails.clear();
        }
    }

    /// Adds an access, and the earlier ones that it races with to `conflicts`.
    #[inline(always)]
    pub fn visit(
        &mut self,
        line: usize,
        new: AccessRecord,
        view: &OrderView,
        conflicts: &mut Vec<Collision>,
    ) {
        if self.try_cells(line, &new, Some(view)).is_none() {
            self.record(line, new, Some((view, conflicts)));
        }
    }

    /// Adds an access that is known to race with none before it.
    #[inline(always)]
    pub fn insert(&mut self, line: usize, new: AccessRecord) {
        if self.try_cells(line, &new, None).is_none() {
            self.record(line, new, None);
        }
    }

    /// Adds an access if it plainly races with none. If not, it must be recorded.
    #[inline(always)]
    pub fn try_cells(
        &mut self,
        line: usize,
        new: &AccessRecord,
        view: Option<&OrderView>,
    ) -> Option<()> {
        let line = &mut self.lines[line];
        if let Line::Untouched = line {
            self.is_touched = true;
            *line = Line::Cells(self.singles.start_line(new)?);
        }
        let Line::Cells(cells) = line else { return None };
        self.singles.try_keep(cells, new, view)
    }

    /// Tries again with a cell for each element, where scattered lanes come to a line that was swept.
    #[inline(never)]
    pub fn try_finer_cells(
        &mut self,
        line: usize,
        new: &AccessRecord,
        view: &OrderView,
    ) -> Option<()> {
        let Line::Cells(cells) = &mut self.lines[line] else { return None };
        self.singles.refine(cells, new)?;
        self.singles.try_keep(cells, new, Some(view))
    }

    /// Adds an access that the cells have not kept, and looks for its races if `check` is given.
    #[inline(never)]
    pub fn record(
        &mut self,
        line: usize,
        new: AccessRecord,
        mut check: Option<(&OrderView, &mut Vec<Collision>)>,
    ) {
        let index = match self.lines[line] {
            Line::Recorded(index) => index as usize,
            _ => self.start_recording(line),
        };
        let RecordedLine { part, debt, .. } = self.recorded[index];
        let needs_split = if part == LINE as u8 { debt > MOST_DEBT } else { new.by.size < part };
        if needs_split {
            self.split(index, new.by.size);
        }
        let line = &mut self.recorded[index];
        if new.by.polls() {
            line.flags |= new.bytes();
        }
        // Neighbours' narrow stores share lines, and each is the first access to its own bytes.
        let is_first = line.touched & new.bytes() == 0;
        line.touched |= new.bytes();
        let (is_whole, bits) = (line.part == LINE as u8, line.part.trailing_zeros());
        let mut parts = new.cut(line.part);
        let mut next = if is_whole { Some(new) } else { parts.next() };
        while let Some(mut new) = next {
            let trail = &mut self.heads[line.first as usize + usize::from(new.start >> bits)];
            let (standing, in_the_way) = match &mut check {
                Some((view, found)) if !is_first => {
                    self.trails.search(*trail, &new, line.flags, view, found)
                }
                _ => (Standing::default(), 0),
            };
            // The lanes of an atomic come to one word in turn, so the last stands for the others.
            if new.by.takes_over() && !new.is_spread {
                new.lanes = 1 << new.lanes.ilog2();
            }
            if is_first {
                self.trails.add_first(trail, new);
            } else {
                self.trails.add(trail, new, standing);
            }
            let cost = in_the_way + THINNING_STEPS - ELEMENT_STEPS * i32::from(new.elements());
            line.debt = line.debt.saturating_add(cost);
            next = if is_whole { None } else { parts.next() };
        }
    }

    /// Makes empty trails for the parts of a line, and gives the first.
    fn new_trails(&mut self, part: u8) -> u32 {
        let first = self.heads.len();
        self.heads.resize(first + LINE as usize / usize::from(part), Trail::default());
        first as u32
    }

    #[inline(never)]
    fn start_recording(&mut self, line: usize) -> usize {
        let index = self.recorded.len();
        let cells = match std::mem::replace(&mut self.lines[line], Line::Recorded(index as u32)) {
            Line::Cells(cells) => Some(cells),
            _ => None,
        };
        let part = cells.and_then(LineCells::element).unwrap_or(LINE as u8);
        let first = self.new_trails(part);
        let mut touched = 0;
        for record in cells.into_iter().flat_map(|cells| self.singles.records(cells)) {
            let trail = &mut self.heads[first as usize + usize::from(record.start / part)];
            self.trails.add(trail, record, Standing::default());
            touched |= record.bytes();
        }
        self.recorded.push(RecordedLine { touched, flags: 0, first, part, debt: 0 });
        index
    }

    /// Gives a line a trail for each element of this size, or of the smallest that it has a record of.
    #[inline(never)]
    fn split(&mut self, index: usize, size: u8) {
        let RecordedLine { first, part, .. } = self.recorded[index];
        let old = &mut self.heads[first as usize..][..LINE as usize / usize::from(part)];
        let mut all = Vec::new();
        old.iter_mut().for_each(|trail| self.trails.take(trail, &mut all));
        let part = all.iter().map(|entry| entry.record.by.size).fold(size, u8::min);
        let first = self.new_trails(part);
        self.recorded[index] = RecordedLine { first, part, ..self.recorded[index] };
        for mut entry in all {
            for record in entry.record.cut(part) {
                entry.record = record;
                let trail = &mut self.heads[first as usize + usize::from(record.start / part)];
                self.trails.push(trail, entry);
            }
        }
    }
}
