//! Follows undefined bits through registers.
//!
//! Computing on an undefined value is no fault, for compilers do it and drop the result. So each
//! such value carries the load that brought it in, until it decides a branch or an address, or a
//! result computed from it reaches global memory. A warp with no such value pays one test per
//! operation.

mod flow;

use gpusan_core::fault::Use;

use crate::address::{Tag, Target};
use crate::exec::Place;
use crate::registers::{LaneMask, Lanes, Slot, WARP, lanes_in};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Unwritten {
        object: Tag,
        offset: i64,
    },
    /// A variable that lives in a register and was never set.
    Unset {
        may_steer: bool,
    },
    /// A shuffle from a lane that did not take part.
    AbsentLane,
    /// It stems from a fault that has been reported, so its use is not.
    Reported,
}

impl Cause {
    /// Whether it is unwritten memory of an object that passes the test.
    pub fn is_in(self, test: impl Fn(usize) -> bool) -> bool {
        matches!(self, Cause::Unwritten { object, .. } if matches!(object.target(), Target::Object(index) if test(index)))
    }

    /// Whether this use of the value is nothing to report.
    pub fn excuses(self, used: Use) -> bool {
        self == Cause::Reported || (self == Cause::Unset { may_steer: true } && used == Use::Branch)
    }
}

#[derive(Clone, Copy)]
pub struct Origin {
    pub place: Place,
    pub cause: Cause,
    /// Whether the bits went through arithmetic, rather than only being moved.
    pub is_computed: bool,
}

#[derive(Clone, Copy)]
pub struct Taint {
    pub bits: u64,
    pub origin: Origin,
}

impl Taint {
    pub const REPORTED: Taint = Taint {
        bits: u64::MAX,
        origin: Origin { place: Place::START, cause: Cause::Reported, is_computed: false },
    };

    /// The bits of both, under the origin that has more to report.
    pub fn merge(self, other: Taint) -> Taint {
        let rank = |origin: Origin| (origin.cause != Cause::Reported, origin.is_computed);
        let origin =
            if rank(other.origin) > rank(self.origin) { other.origin } else { self.origin };
        Taint { bits: self.bits | other.bits, origin }
    }

    pub fn computed(self, bits: u64) -> Taint {
        Taint { bits, origin: Origin { is_computed: true, ..self.origin } }
    }
}

/// Lanes whose values are wholly undefined for one reason. Kept as a mask, they let a kernel in which
/// every thread faults run nearly as fast as a clean one.
#[derive(Clone, Copy)]
pub struct Uniform {
    pub lanes: LaneMask,
    /// Lane 0's. For unwritten memory, each lane's offset is `step` more than the last one's.
    pub origin: Origin,
    pub step: u8,
}

impl Uniform {
    pub const NONE: Uniform = Uniform::reported(0);

    pub const fn reported(lanes: LaneMask) -> Self {
        Self { lanes, origin: Taint::REPORTED.origin, step: 0 }
    }

    #[inline]
    pub fn within(self, lanes: LaneMask) -> Self {
        Self { lanes: self.lanes & lanes, ..self }
    }

    pub fn of_lane(self, lane: usize) -> Option<Taint> {
        let mut origin = self.origin;
        if let Cause::Unwritten { offset, .. } = &mut origin.cause {
            *offset += lane as i64 * i64::from(self.step);
        }
        (self.lanes >> lane & 1 == 1).then_some(Taint { bits: u64::MAX, origin })
    }
}

struct RowTaint {
    lanes: LaneMask,
    /// Some of `lanes`; `taints` holds the others.
    uniform: Uniform,
    taints: Lanes<Taint>,
}

/// The taints of a warp's registers, by the first row of each.
#[derive(Default)]
pub struct Taints {
    rows: Vec<Option<Box<RowTaint>>>,
    tainted_rows: usize,
}

impl Taints {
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
    pub fn uniform(&self, slot: Slot) -> Uniform {
        self.row(slot).map_or(Uniform::NONE, |row| row.uniform.within(row.lanes))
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

    pub fn set_uniform(&mut self, slot: Slot, uniform: Uniform) {
        if uniform.lanes == 0 {
            return;
        }
        let row = self.add_lanes(slot, uniform.lanes);
        let earlier = std::mem::replace(&mut row.uniform, uniform);
        for lane in lanes_in(earlier.lanes & row.lanes & !uniform.lanes) {
            row.taints[lane] = earlier.of_lane(lane).unwrap_or(Taint::REPORTED);
        }
    }

    fn add_lanes(&mut self, slot: Slot, lanes: LaneMask) -> &mut RowTaint {
        if self.rows.len() <= slot.row() {
            self.rows.resize_with(slot.row() + 1, || None);
        }
        let row = self.rows[slot.row()].get_or_insert_with(|| {
            Box::new(RowTaint { lanes: 0, uniform: Uniform::NONE, taints: [Taint::REPORTED; WARP] })
        });
        self.tainted_rows += usize::from(row.lanes == 0);
        row.lanes |= lanes;
        row
    }
}
