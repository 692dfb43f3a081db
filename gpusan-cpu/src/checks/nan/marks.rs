//! The marks of a warp's registers.

use gpusan_core::nan::{FloatFormat, NonFinite};

use crate::registers::{LaneMask, Slot};

/// Says that the values of this class and format, in a register or in some bytes, have this lineage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct NanMark {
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
    pub mark: NanMark,
}

/// Each byte of a lane is the top of one mark at most.
pub struct RegisterMarks {
    /// Both by [`place_of`]: the lanes of all of a register's marks, and those marks.
    lanes: Vec<LaneMask>,
    marks: Vec<Vec<MarkedLanes>>,
    marked_registers: usize,
}

/// All constants share the first place, which stays empty.
#[inline(always)]
fn place_of(slot: Slot) -> usize {
    (slot.row() + 1) * usize::from(!slot.is_constant())
}

impl RegisterMarks {
    pub fn new(rows: u32) -> Self {
        Self { lanes: vec![0; rows as usize + 2], marks: Vec::new(), marked_registers: 0 }
    }

    #[inline(always)]
    pub fn any(&self) -> bool {
        self.marked_registers != 0
    }

    #[inline(always)]
    pub fn lanes_of_any(&self, slots: impl IntoIterator<Item = Slot>) -> LaneMask {
        slots.into_iter().fold(0, |all, slot| all | self.lanes[place_of(slot)])
    }

    #[inline(always)]
    pub fn of(&self, slot: Slot) -> &[MarkedLanes] {
        self.marks.get(place_of(slot)).map_or(&[], Vec::as_slice)
    }

    /// Keeps the room for the next block.
    pub fn clear_all(&mut self) {
        if std::mem::take(&mut self.marked_registers) != 0 {
            self.lanes.fill(0);
            self.marks.iter_mut().for_each(Vec::clear);
        }
    }

    #[inline(always)]
    pub fn clear(&mut self, slot: Slot, lanes: LaneMask) {
        let place = place_of(slot);
        let own = &mut self.lanes[place];
        if *own & lanes == 0 {
            return;
        }
        *own &= !lanes;
        if *own == 0 {
            self.marks[place].clear();
            self.marked_registers -= 1;
        } else {
            keep_only(&mut self.marks[place], *own);
        }
    }

    /// Gives some lanes of a register new marks. Of several for one value, the first NaN's is kept.
    #[inline(always)]
    pub fn set(&mut self, slot: Slot, lanes: LaneMask, marks: &[MarkedLanes]) {
        self.clear(slot, lanes);
        let place = place_of(slot);
        match (marks, self.marks.get_mut(place)) {
            ([], _) => {}
            (&[only], Some(own)) if own.is_empty() && only.lanes & lanes != 0 => {
                own.push(MarkedLanes { lanes: only.lanes & lanes, ..only });
                self.lanes[place] = only.lanes & lanes;
                self.marked_registers += 1;
            }
            _ => self.add(place, lanes, marks),
        }
    }

    #[inline(never)]
    fn add(&mut self, place: usize, lanes: LaneMask, marks: &[MarkedLanes]) {
        self.marks.resize_with(self.marks.len().max(place + 1), Vec::new);
        let (known, mut free) = (&mut self.marks[place], [lanes; size_of::<u64>()]);
        self.marked_registers -= usize::from(!known.is_empty());
        for class in [NonFinite::Nan, NonFinite::Infinity] {
            for new in marks.iter().filter(|it| it.mark.class == class) {
                let lanes = new.lanes & free[usize::from(new.top)];
                free[usize::from(new.top)] &= !lanes;
                self.lanes[place] |= lanes;
                match known.iter_mut().find(|it| (it.mark, it.top) == (new.mark, new.top)) {
                    Some(own) => own.lanes |= lanes,
                    None if lanes == 0 => {}
                    None => known.push(MarkedLanes { lanes, ..*new }),
                }
            }
        }
        self.marked_registers += usize::from(!known.is_empty());
    }
}

#[inline(never)]
fn keep_only(marks: &mut Vec<MarkedLanes>, lanes: LaneMask) {
    marks.retain_mut(|own| {
        own.lanes &= lanes;
        own.lanes != 0
    });
}
