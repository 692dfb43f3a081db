//! The marks of a warp's registers.

use gpusan_core::nan::{FloatFormat, NonFinite};

use crate::registers::{LaneMask, Slot};

/// Says that the values of this class and format, in a register or in some bytes, have this lineage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Mark {
    /// An index into the block's lineages.
    pub lineage: u32,
    pub class: NonFinite,
    pub format: FloatFormat,
}

/// Lanes with one mark. Kept as masks, they let a kernel that is full of NaNs run at a fair speed.
#[derive(Clone, Copy)]
pub struct MarkedLanes {
    pub lanes: LaneMask,
    /// The byte of the register that has the value's sign. A value is followed by its top, since code
    /// moves a `double` in halves and cuts a `float` down to a `bfloat16`.
    pub top: u8,
    pub mark: Mark,
}

#[derive(Default)]
struct MarkedRow {
    /// Those of all its marks.
    lanes: LaneMask,
    marks: Vec<MarkedLanes>,
}

/// By the first row of each register. Each byte of a lane is the top of one mark at most.
#[derive(Default)]
pub struct RegisterMarks {
    rows: Vec<MarkedRow>,
    marked_rows: usize,
}

impl RegisterMarks {
    #[inline(always)]
    pub fn any(&self) -> bool {
        self.marked_rows != 0
    }

    #[inline(always)]
    fn row(&self, slot: Slot) -> Option<&MarkedRow> {
        self.rows.get(slot.row()).filter(|_| !slot.is_constant())
    }

    #[inline(always)]
    pub fn lanes(&self, slot: Slot) -> LaneMask {
        self.row(slot).map_or(0, |row| row.lanes)
    }

    #[inline(always)]
    pub fn of(&self, slot: Slot) -> &[MarkedLanes] {
        self.row(slot).map_or(&[], |row| &row.marks)
    }

    /// Keeps the room for the next block.
    pub fn clear_all(&mut self) {
        if std::mem::take(&mut self.marked_rows) != 0 {
            for row in &mut self.rows {
                row.lanes = 0;
                row.marks.clear();
            }
        }
    }

    #[inline(always)]
    pub fn clear(&mut self, slot: Slot, lanes: LaneMask) {
        if self.lanes(slot) & lanes == 0 {
            return;
        }
        let row = &mut self.rows[slot.row()];
        row.lanes &= !lanes;
        if row.lanes == 0 {
            row.marks.clear();
            self.marked_rows -= 1;
        } else {
            row.drop_others();
        }
    }

    /// Gives some lanes of a register new marks. Of several for one value, the first NaN's is kept.
    #[inline(always)]
    pub fn set(&mut self, slot: Slot, lanes: LaneMask, marks: &[MarkedLanes]) {
        self.clear(slot, lanes);
        if marks.is_empty() {
            return;
        }
        if self.rows.len() <= slot.row() {
            self.rows.resize_with(slot.row() + 1, MarkedRow::default);
        }
        let row = &mut self.rows[slot.row()];
        let had_any = row.lanes != 0;
        match *marks {
            [only] if !had_any && only.lanes & lanes != 0 => {
                row.lanes = only.lanes & lanes;
                row.marks.push(MarkedLanes { lanes: row.lanes, ..only });
            }
            _ => row.add(lanes, marks),
        }
        self.marked_rows += usize::from(!had_any && row.lanes != 0);
    }
}

impl MarkedRow {
    #[inline(never)]
    fn drop_others(&mut self) {
        self.marks.retain_mut(|own| {
            own.lanes &= self.lanes;
            own.lanes != 0
        });
    }

    #[inline(never)]
    fn add(&mut self, lanes: LaneMask, marks: &[MarkedLanes]) {
        let mut free = [lanes; size_of::<u64>()];
        for class in [NonFinite::Nan, NonFinite::Infinity] {
            for new in marks.iter().filter(|it| it.mark.class == class) {
                let lanes = new.lanes & free[usize::from(new.top)];
                free[usize::from(new.top)] &= !lanes;
                self.lanes |= lanes;
                match self.marks.iter_mut().find(|it| (it.mark, it.top) == (new.mark, new.top)) {
                    Some(own) => own.lanes |= lanes,
                    None if lanes == 0 => {}
                    None => self.marks.push(MarkedLanes { lanes, ..*new }),
                }
            }
        }
    }
}
