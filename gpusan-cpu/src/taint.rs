//! Follows undefined bits through registers.
//!
//! Computing on an undefined value is no fault, for compilers do it and drop the result. So each
//! such value carries the load that brought it in, until it decides a branch or an address, or a
//! result computed from it reaches global memory. A warp with no such value pays one test per
//! operation.

use gpusan_core::fault::Use;
use gpusan_ptx::instruction::Type;

use crate::address::{Tag, Target};
use crate::alu::{Compute, Operands};
use crate::exec::Place;
use crate::program::{DataFlow, FlowRule, Value};
use crate::registers::{LaneMask, Lanes, Registers, Row, Slot, WARP, lanes_in};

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

struct RowTaint {
    lanes: LaneMask,
    /// Those of `lanes` that hold [`Taint::REPORTED`], which is kept as a mask so that a kernel in
    /// which every thread faults stays quick.
    reported: LaneMask,
    taints: Lanes<Taint>,
}

/// The taints of a warp's registers, by the first row of each.
#[derive(Default)]
pub struct Taints {
    rows: Vec<Option<Box<RowTaint>>>,
    tainted_rows: usize,
}

fn type_bits(ty: Type) -> u64 {
    u64::MAX >> (64 - ty.bits().min(64))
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
    pub fn reported(&self, slot: Slot) -> LaneMask {
        self.row(slot).map_or(0, |row| row.lanes & row.reported)
    }

    pub fn get(&self, slot: Slot, lane: usize) -> Option<Taint> {
        self.row(slot).filter(|row| row.lanes >> lane & 1 == 1).map(|row| {
            if row.reported >> lane & 1 == 1 { Taint::REPORTED } else { row.taints[lane] }
        })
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
        row.reported &= !(1 << lane);
        row.taints[lane] = taint;
    }

    pub fn set_reported(&mut self, slot: Slot, lanes: LaneMask) {
        if lanes != 0 {
            self.add_lanes(slot, lanes).reported |= lanes;
        }
    }

    fn add_lanes(&mut self, slot: Slot, lanes: LaneMask) -> &mut RowTaint {
        if self.rows.len() <= slot.row() {
            self.rows.resize_with(slot.row() + 1, || None);
        }
        let row = self.rows[slot.row()].get_or_insert_with(|| {
            Box::new(RowTaint { lanes: 0, reported: 0, taints: [Taint::REPORTED; WARP] })
        });
        self.tainted_rows += usize::from(row.lanes == 0);
        row.lanes |= lanes;
        row
    }

    fn of_source(&self, (value, ty): (Value, Type), lane: usize) -> Option<Taint> {
        let taint = self.get(value.slot, lane)?;
        Some(Taint { bits: taint.bits & type_bits(ty), ..taint }).filter(|taint| taint.bits != 0)
    }

    /// Sets the taints of an operation's results. It runs first, while the sources are intact.
    pub fn propagate(
        &mut self,
        compute: Compute,
        operands: &Operands,
        flow: &DataFlow,
        registers: &Registers,
        lanes: LaneMask,
    ) {
        let (mut tainted, mut reported) = (0, 0);
        for (value, _) in &flow.sources {
            // A select must know which side it takes.
            let whole = if flow.rule == (FlowRule::Rearrange { data: 2 }) {
                0
            } else {
                self.reported(value.slot)
            };
            tainted |= lanes & self.lanes(value.slot) & !whole;
            reported |= lanes & whole;
        }
        if tainted != 0 {
            let results = match flow.rule {
                FlowRule::Rearrange { data } | FlowRule::Shift { data } => {
                    self.rearranged(compute, operands.mode, flow, data, registers, tainted)
                }
                _ => std::array::from_fn(|lane| {
                    (tainted >> lane & 1 == 1).then(|| self.combined(flow, registers, lane))?
                }),
            };
            for (result, _) in &flow.results {
                lanes_in(tainted).for_each(|lane| self.set(result.slot, lane, results[lane]));
            }
        }
        for (result, _) in &flow.results {
            self.clear(result.slot, lanes & !tainted);
            self.set_reported(result.slot, reported & !tainted);
        }
    }

    /// Runs the operation itself on the undefined bits, to see where they end up.
    fn rearranged(
        &self,
        compute: Compute,
        mode: u32,
        flow: &DataFlow,
        data: usize,
        registers: &Registers,
        lanes: LaneMask,
    ) -> Lanes<Option<Taint>> {
        let mut rows = [Row::default(); 10];
        let mut scratch = Registers::new(&mut rows, &[]);
        let operands =
            Operands { results: [Slot::own(8); 2], sources: [0, 2, 4, 6].map(Slot::own), mode };
        let mut results: Lanes<Option<Taint>> = [None; WARP];
        for (followed, &source) in flow.sources.iter().enumerate() {
            let lanes = lanes & self.lanes(source.0.slot);
            if followed < data && lanes != 0 {
                for (number, &(value, _)) in flow.sources.iter().enumerate() {
                    for lane in lanes_in(lanes) {
                        let undefined = self
                            .of_source(source, lane)
                            .filter(|_| number == followed)
                            .map_or(0, |t| t.bits);
                        let bits =
                            if number < data { undefined } else { value.get(registers, lane) };
                        Value { slot: operands.sources[number], ..value }.set(
                            &mut scratch,
                            lane,
                            bits,
                        );
                    }
                }
                compute(&mut scratch, &operands, lanes);
            }
            for lane in lanes_in(lanes) {
                let Some(taint) = self.of_source(source, lane) else { continue };
                let moved =
                    Value { slot: operands.results[0], ..flow.results[0].0 }.get(&scratch, lane);
                let splits_bytes = matches!(flow.rule, FlowRule::Shift { .. })
                    && flow.sources[data..]
                        .iter()
                        .any(|(amount, _)| amount.get(registers, lane) % 8 != 0);
                let taint = match (followed < data, splits_bytes) {
                    (false, _) => taint.computed(u64::MAX),
                    (true, true) => taint.computed(moved),
                    (true, false) => Taint { bits: moved, ..taint },
                };
                if taint.bits != 0 {
                    results[lane] =
                        Some(results[lane].map_or(taint, |earlier| earlier.merge(taint)));
                }
            }
        }
        results
    }

    fn combined(&self, flow: &DataFlow, registers: &Registers, lane: usize) -> Option<Taint> {
        let taint_of = |source: usize| self.of_source(*flow.sources.get(source)?, lane);
        let value_of = |source: usize| {
            flow.sources[source].0.get(registers, lane) & type_bits(flow.sources[source].1)
        };
        let undefined = |source: usize| taint_of(source).map_or(0, |taint| taint.bits);
        let is_zero = |source: usize| value_of(source) == 0 && undefined(source) == 0;
        let first =
            if flow.rule == FlowRule::Multiply && (is_zero(0) || is_zero(1)) { 2 } else { 0 };
        let all = (first..flow.sources.len()).filter_map(taint_of).reduce(Taint::merge)?;
        let is_packed = |ty| matches!(ty, Type::F16x2 | Type::Bf16x2 | Type::U16x2 | Type::S16x2);
        let halves = |high: u64, low: u64| if high != 0 { 0xffff_0000 } else { 0 } | if low != 0 { 0xffff } else { 0 };
        Some(match flow.rule {
            FlowRule::Carry | FlowRule::Multiply => {
                all.computed(all.bits | all.bits.wrapping_neg())
            }
            FlowRule::Xor => all.computed(all.bits),
            FlowRule::And | FlowRule::Or => {
                // The bits at which an operand lets the other through.
                let open = |source| {
                    if flow.rule == FlowRule::And { value_of(source) } else { !value_of(source) }
                };
                let bits = (undefined(0) & (open(1) | undefined(1))) | (undefined(1) & open(0));
                let is_move = match (0..2).find(|&source| flow.sources[source].0.slot.is_constant())
                {
                    Some(mask) => flow.rule == FlowRule::Or || !extracts_field(value_of(mask)),
                    None => undefined(0) & undefined(1) == 0 && keeps_whole_bytes(all.bits, bits),
                };
                if is_move { Taint { bits, ..all } } else { all.computed(bits) }
            }
            _ if is_packed(flow.results[0].1) => match flow.sources[0].1 {
                ty if is_packed(ty) => all.computed(halves(all.bits >> 16, all.bits & 0xffff)),
                Type::F32 => all.computed(halves(undefined(0), undefined(1))),
                _ => all.computed(u64::MAX),
            },
            _ => all.computed(u64::MAX),
        })
    }
}

/// Whether a mask picks a few low bits, as arithmetic does. Setting a bit-field keeps the high ones.
fn extracts_field(mask: u64) -> bool {
    mask & mask.wrapping_add(1) == 0 && !mask.count_ones().is_multiple_of(8)
}

fn keeps_whole_bytes(before: u64, after: u64) -> bool {
    before
        .to_le_bytes()
        .into_iter()
        .zip(after.to_le_bytes())
        .all(|(before, after)| after == 0 || after == before)
}
