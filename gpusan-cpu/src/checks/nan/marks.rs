//! The marks of a warp's registers.

use gpusan_core::nan::{FloatFormat, NonFinite};

use crate::registers::{LaneMask, Lanes, Slot, lanes_where};

/// Says that the values of this class and format, in a register or in some bytes, have this lineage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Mark {
    /// An index into the block's lineages.
    pub lineage: usize,
    pub class: NonFinite,
    pub format: FloatFormat,
}

impl Mark {
    /// The lanes that may hold such a value anywhere in their bits. Only its top 16 bits are sought,
    /// since code moves a `double` in halves and cuts a `float` down to a `bfloat16`.
    pub fn lanes_holding(self, values: &Lanes<u64>) -> LaneMask {
        let width = self.format.bits().min(16);
        let head = self.format.non_finite_bits() >> (self.format.bits() - width);
        let at = |shift| lanes_where(|lane| values[lane] >> shift & head == head);
        (0..64).step_by(width as usize).map(at).fold(0, |all, lanes| all | lanes)
    }
}

/// Lanes with one mark. Kept as masks, they let a kernel that is full of NaNs run at a fair speed.
pub type MarkedLanes = (LaneMask, Mark);

/// By the first row of each register. Each lane has one mark at most.
#[derive(Default)]
pub struct RegisterMarks {
    rows: Vec<Vec<MarkedLanes>>,
    marked_rows: usize,
}

impl RegisterMarks {
    #[inline(always)]
    pub fn any(&self) -> bool {
        self.marked_rows != 0
    }

    pub fn of(&self, slot: Slot) -> &[MarkedLanes] {
        self.rows.get(slot.row()).filter(|_| !slot.is_constant()).map_or(&[], Vec::as_slice)
    }

    pub fn get(&self, slot: Slot, lane: usize) -> Option<Mark> {
        self.of(slot).iter().find(|(lanes, _)| lanes >> lane & 1 == 1).map(|&(_, mark)| mark)
    }

    /// Gives some lanes of a register new marks. Of several for one lane, the first NaN's is kept.
    pub fn set(&mut self, slot: Slot, mut lanes: LaneMask, marks: &[MarkedLanes]) {
        if marks.is_empty() && self.of(slot).is_empty() {
            return;
        }
        self.rows.resize_with(self.rows.len().max(slot.row() + 1), Vec::new);
        let row = &mut self.rows[slot.row()];
        self.marked_rows -= usize::from(!row.is_empty());
        row.iter_mut().for_each(|(own, _)| *own &= !lanes);
        for class in [NonFinite::Nan, NonFinite::Infinity] {
            for &(new, mark) in marks.iter().filter(|(_, mark)| mark.class == class) {
                match row.iter_mut().find(|(_, known)| *known == mark) {
                    Some((own, _)) => *own |= new & lanes,
                    None => row.push((new & lanes, mark)),
                }
                lanes &= !new;
            }
        }
        row.retain(|&(own, _)| own != 0);
        self.marked_rows += usize::from(!row.is_empty());
    }
}
