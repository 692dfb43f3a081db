//! Taints: the undefined bits of a value, with where they came from.

use crate::address::Tag;
use crate::launch::paths::ProgramPoint;
use crate::registers::{LaneMask, Lanes, Slot, WARP, lanes_in};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TaintCause {
    Unwritten {
        object: Tag,
        offset: i64,
    },
    /// A variable that lives in a register and was never set.
    Unset {
        allows_branch: bool,
    },
    /// A shuffle from a lane that did not take part.
    AbsentLane,
    /// The result of an operation that was itself reported, such as a refused load. To use it is no
    /// second fault, but poisons the thread.
    Faulty,
}

#[derive(Clone, Copy)]
pub struct TaintOrigin {
    pub point: ProgramPoint,
    pub cause: TaintCause,
    /// Whether the bits went through arithmetic, rather than only being moved.
    pub is_computed: bool,
}

impl TaintOrigin {
    pub const fn new(point: ProgramPoint, cause: TaintCause) -> Self {
        Self { point, cause, is_computed: false }
    }

    /// Fills the entries that a mask says are unused.
    pub const UNUSED: Self = Self::new(ProgramPoint::START, TaintCause::Faulty);
}

#[derive(Clone, Copy)]
pub struct Taint {
    pub bits: u64,
    pub origin: TaintOrigin,
}

impl Taint {
    /// The bits of both, under the origin that has more to report.
    pub fn merge(self, other: Taint) -> Taint {
        let rank = |origin: TaintOrigin| (origin.cause != TaintCause::Faulty, origin.is_computed);
        let origin =
            if rank(other.origin) > rank(self.origin) { other.origin } else { self.origin };
        Taint { bits: self.bits | other.bits, origin }
    }

    pub fn computed(self, bits: u64) -> Taint {
        Taint { bits, origin: TaintOrigin { is_computed: true, ..self.origin } }
    }
}

/// Lanes whose values are wholly undefined for one reason. Kept as a mask, they let a kernel in which
/// every thread faults run nearly as fast as a clean one.
#[derive(Clone, Copy)]
pub struct UniformTaint {
    pub lanes: LaneMask,
    /// Lane 0's. For unwritten memory, each lane's offset is `step` more than the last one's.
    pub origin: TaintOrigin,
    pub step: u8,
}

impl UniformTaint {
    pub const NONE: Self = Self::new(0, TaintOrigin::UNUSED);

    pub const fn new(lanes: LaneMask, origin: TaintOrigin) -> Self {
        Self { lanes, origin, step: 0 }
    }

    #[inline]
    pub fn within(self, lanes: LaneMask) -> Self {
        Self { lanes: self.lanes & lanes, ..self }
    }

    pub fn origin_of(self, lane: usize) -> TaintOrigin {
        let mut origin = self.origin;
        if let TaintCause::Unwritten { offset, .. } = &mut origin.cause {
            *offset += lane as i64 * i64::from(self.step);
        }
        origin
    }

    pub fn of_lane(self, lane: usize) -> Option<Taint> {
        (self.lanes >> lane & 1 == 1)
            .then(|| Taint { bits: u64::MAX, origin: self.origin_of(lane) })
    }
}

struct RowTaint {
    lanes: LaneMask,
    /// Some of `lanes`; `taints` holds the others.
    uniform: UniformTaint,
    taints: Lanes<Taint>,
}

/// The taints of a warp's registers, by the first row of each.
#[derive(Default)]
pub struct RegisterTaints {
    rows: Vec<Option<Box<RowTaint>>>,
    tainted_rows: usize,
}

impl RegisterTaints {
    #[inline(always)]
    pub fn any(&self) -> bool {
        self.tainted_rows != 0
    }

    #[inline]
    fn row(&self, slot: Slot) -> Option<&RowTaint> {
        self.rows.get(slot.row()).filter(|_| !slot.is_constant())?.as_deref()
    }

    #[inline]
    pub fn lanes(&self, slot: Slot) -> LaneMask {
        self.row(slot).map_or(0, |row| row.lanes)
    }

    #[inline]
    pub fn uniform(&self, slot: Slot) -> UniformTaint {
        self.row(slot).map_or(UniformTaint::NONE, |row| row.uniform.within(row.lanes))
    }

    pub fn get(&self, slot: Slot, lane: usize) -> Option<Taint> {
        self.row(slot)
            .filter(|row| row.lanes >> lane & 1 == 1)
            .map(|row| row.uniform.of_lane(lane).unwrap_or(row.taints[lane]))
    }

    pub fn each(&self, slot: Slot, lanes: LaneMask) -> impl Iterator<Item = (usize, Taint)> {
        lanes_in(self.lanes(slot) & lanes)
            .filter_map(move |lane| Some((lane, self.get(slot, lane)?)))
    }

    #[inline]
    pub fn clear(&mut self, slot: Slot, lanes: LaneMask) {
        if let Some(Some(row)) = self.rows.get_mut(slot.row())
            && row.lanes != 0
        {
            row.lanes &= !lanes;
            self.tainted_rows -= usize::from(row.lanes == 0);
        }
    }

    pub fn clear_all(&mut self) {
        if std::mem::take(&mut self.tainted_rows) != 0 {
            self.rows.iter_mut().flatten().for_each(|row| row.lanes = 0);
        }
    }

    pub fn set(&mut self, slot: Slot, lane: usize, taint: Option<Taint>) {
        let Some(taint) = taint.filter(|taint| taint.bits != 0) else {
            return self.clear(slot, 1 << lane);
        };
        let row = self.add_lanes(slot, 1 << lane);
        row.uniform.lanes &= !(1 << lane);
        row.taints[lane] = taint;
    }

    pub fn set_uniform(&mut self, slot: Slot, uniform: UniformTaint) {
        if uniform.lanes == 0 {
            return;
        }
        let row = self.add_lanes(slot, uniform.lanes);
        let earlier = std::mem::replace(&mut row.uniform, uniform);
        for lane in lanes_in(earlier.lanes & row.lanes & !uniform.lanes) {
            row.taints[lane] = Taint { bits: u64::MAX, origin: earlier.origin_of(lane) };
        }
    }

    fn add_lanes(&mut self, slot: Slot, lanes: LaneMask) -> &mut RowTaint {
        if self.rows.len() <= slot.row() {
            self.rows.resize_with(slot.row() + 1, || None);
        }
        let row = self.rows[slot.row()].get_or_insert_with(|| {
            let taints = [Taint { bits: 0, origin: TaintOrigin::UNUSED }; WARP];
            Box::new(RowTaint { lanes: 0, uniform: UniformTaint::NONE, taints })
        });
        self.tainted_rows += usize::from(row.lanes == 0);
        row.lanes |= lanes;
        row
    }
}
