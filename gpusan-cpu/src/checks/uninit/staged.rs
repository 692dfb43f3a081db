//! The shadow of the staging buffer: what is undefined in the bytes of the access under way.

use std::ops::Range;

use gpusan_ptx::instruction::Type;

use super::taint::{RegisterTaints, Taint, TaintCause, TaintOrigin, UniformTaint};
use crate::memory::staging::WIDEST_ACCESS;
use crate::program::{Transfer, Value};
use crate::registers::{LaneMask, WARP, extend, lanes_in};

#[derive(Clone)]
struct LaneBytes {
    undefined: [u8; WIDEST_ACCESS],
    origins: [TaintOrigin; WIDEST_ACCESS],
}

pub struct StagedTaints {
    /// Lanes whose bytes are all undefined.
    pub uniform: UniformTaint,
    /// The other lanes with any undefined bit. Only their entries in `bytes` mean anything.
    pub mixed: LaneMask,
    bytes: Vec<LaneBytes>,
}

impl Default for StagedTaints {
    fn default() -> Self {
        Self { uniform: UniformTaint::NONE, mixed: 0, bytes: Vec::new() }
    }
}

impl StagedTaints {
    #[inline(always)]
    pub fn clear(&mut self) {
        (self.mixed, self.uniform.lanes) = (0, 0);
    }

    #[inline(always)]
    pub fn lanes(&self) -> LaneMask {
        self.mixed | self.uniform.lanes
    }

    /// The taint of one of a lane's bytes.
    pub fn byte(&self, lane: usize, byte: usize) -> Option<Taint> {
        if let Some(taint) = self.uniform.of_lane(lane) {
            return Some(Taint { bits: 0xff, ..taint });
        }
        let own = self.bytes.get(lane).filter(|_| self.mixed >> lane & 1 == 1)?;
        let bits = u64::from(own.undefined[byte]);
        (bits != 0).then(|| Taint { bits, origin: own.origins[byte] })
    }

    /// The taint of several, as that of one value.
    pub fn value(&self, lane: usize, bytes: Range<usize>) -> Option<Taint> {
        let shifted = |(byte, n): (usize, u32)| {
            self.byte(lane, byte).map(|taint| Taint { bits: taint.bits << (8 * n), ..taint })
        };
        bytes.zip(0..).filter_map(shifted).reduce(Taint::merge)
    }

    /// Gives some of a lane's bytes the taint of one value.
    pub fn add(&mut self, lane: usize, bytes: Range<usize>, taint: Taint) {
        let blank = || LaneBytes { undefined: [0; _], origins: [TaintOrigin::UNUSED; _] };
        self.bytes.resize_with(WARP, blank);
        let own = &mut self.bytes[lane];
        if self.mixed >> lane & 1 == 0 {
            self.mixed |= 1 << lane;
            own.undefined.fill(0);
        }
        for (byte, n) in bytes.zip(0..) {
            own.undefined[byte] = taint.bits.rotate_right(8 * n) as u8;
            own.origins[byte] = taint.origin;
        }
    }

    /// Makes these bytes of each lane wholly undefined. `are_all` says that a lane has no others.
    pub fn add_uniform(&mut self, uniform: UniformTaint, bytes: Range<usize>, are_all: bool) {
        if are_all && self.uniform.lanes == 0 {
            return self.uniform = uniform;
        }
        for lane in lanes_in(uniform.lanes) {
            self.add(
                lane,
                bytes.clone(),
                Taint { bits: u64::MAX, origin: uniform.origin_of(lane) },
            );
        }
    }

    /// Takes the taints of the registers that a store names.
    pub fn pack(&mut self, transfer: &Transfer, taints: &RegisterTaints, lanes: LaneMask) {
        let size = transfer.element.bytes() as usize;
        if let [Some(only)] = transfer.parts[..] {
            self.uniform = taints.uniform(only.slot).within(lanes);
        }
        for (number, part) in transfer.parts.iter().flatten().enumerate() {
            for (lane, taint) in taints.each(part.slot, lanes & !self.uniform.lanes) {
                self.add(lane, number * size..(number + 1) * size, taint);
            }
        }
    }

    /// Gives each register the taint of its element.
    pub fn unpack(
        &self,
        element: Type,
        registers: &[Option<Value>],
        taints: &mut RegisterTaints,
        lanes: LaneMask,
    ) {
        let size = element.bytes() as usize;
        for (number, register) in registers.iter().enumerate() {
            let Some(register) = register else { continue };
            taints.clear(register.slot, lanes);
            // The zeros that extend a short value are defined.
            let fills_it = size == register.width.rows() as usize * 4
                || self.uniform.origin.cause == TaintCause::Faulty;
            let uniform = self.uniform.within(if fills_it { lanes } else { 0 });
            taints.set_uniform(register.slot, uniform);
            for lane in lanes_in(self.lanes() & lanes & !uniform.lanes) {
                let taint = self.value(lane, number * size..(number + 1) * size);
                let taint = taint.map(|it| Taint { bits: extend(it.bits, element), ..it });
                taints.set(register.slot, lane, taint);
            }
        }
    }
}
