//! The buffer through which values pass between registers and memory.

use std::ops::Range;

use gpusan_ptx::instruction::Type;

use crate::program::{Transfer, Width};
use crate::registers::{ALL_LANES, LaneMask, Lanes, Registers, WARP, lanes_in, per_lane};
use crate::taint::{Cause, Origin, Taint, Taints, Uniform};

const CAPACITY: usize = 32 * WARP;

/// Each lane's bytes in turn, and what is undefined in them.
#[repr(align(64))]
pub struct Staging {
    pub data: [u8; CAPACITY],
    /// The lanes with any undefined bit. For the others, `undefined` and `origins` mean nothing.
    pub tainted: LaneMask,
    /// Other lanes, whose bytes are all undefined.
    pub uniform: Uniform,
    undefined: [u8; CAPACITY],
    origins: Vec<Option<Origin>>,
}

impl Default for Staging {
    fn default() -> Self {
        Self {
            data: [0; CAPACITY],
            tainted: 0,
            uniform: Uniform::NONE,
            undefined: [0; CAPACITY],
            origins: Vec::new(),
        }
    }
}

#[inline(always)]
pub fn lane_bytes(lane: usize, size: u8) -> Range<usize> {
    lane * usize::from(size)..(lane + 1) * usize::from(size)
}

/// Extends the low bits to 64 as `ty` asks.
#[inline(always)]
pub fn extend(bits: u64, ty: Type) -> u64 {
    let unused = 64 - ty.bits().min(64);
    if ty.is_signed() {
        ((bits << unused) as i64 >> unused) as u64
    } else {
        bits << unused >> unused
    }
}

pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

impl Staging {
    #[inline(always)]
    pub fn clear_taint(&mut self) {
        (self.tainted, self.uniform.lanes) = (0, 0);
    }

    #[inline(always)]
    pub fn undefined_lanes(&self) -> LaneMask {
        self.tainted | self.uniform.lanes
    }

    /// The taint of one of a lane's bytes.
    pub fn taint(&self, lane: usize, size: u8, byte: usize) -> Option<Taint> {
        if let Some(taint) = self.uniform.of_lane(lane) {
            return Some(Taint { bits: 0xff, ..taint });
        }
        let at = lane_bytes(lane, size).start + byte;
        let bits = if self.tainted >> lane & 1 == 1 { self.undefined[at] } else { 0 };
        (bits != 0)
            .then(|| self.origins[at].map(|origin| Taint { bits: u64::from(bits), origin }))?
    }

    /// The taint of several, as that of one value.
    pub fn value_taint(&self, lane: usize, size: u8, bytes: Range<usize>) -> Option<Taint> {
        let shifted = |(byte, n): (usize, u32)| {
            self.taint(lane, size, byte).map(|t| Taint { bits: t.bits << (8 * n), ..t })
        };
        bytes.zip(0..).filter_map(shifted).reduce(Taint::merge)
    }

    /// Marks bits as undefined, from one of a lane's bytes on.
    pub fn add_taint(&mut self, lane: usize, size: u8, bytes: Range<usize>, taint: Taint) {
        let own = lane_bytes(lane, size);
        if self.tainted >> lane & 1 == 0 {
            self.tainted |= 1 << lane;
            self.undefined[own.clone()].fill(0);
            self.origins.resize(CAPACITY, None);
        }
        for (byte, n) in bytes.zip(0..) {
            self.undefined[own.start + byte] = taint.bits.rotate_right(8 * n) as u8;
            self.origins[own.start + byte] = Some(taint.origin);
        }
    }

    pub fn add_uniform(&mut self, uniform: Uniform, size: u8) {
        if self.uniform.lanes == 0 {
            return self.uniform = uniform;
        }
        for (lane, taint) in (0..WARP).filter_map(|lane| Some((lane, uniform.of_lane(lane)?))) {
            self.add_taint(lane, size, 0..usize::from(size), taint);
        }
    }

    /// Gives lanes whose access was refused a zero that counts as reported.
    pub fn refuse(&mut self, lanes: LaneMask, size: u8) {
        self.add_uniform(Uniform::reported(lanes), size);
        if lanes == ALL_LANES {
            return self.data[..WARP * usize::from(size)].fill(0);
        }
        lanes_in(lanes).for_each(|lane| self.data[lane_bytes(lane, size)].fill(0));
    }

    #[inline(always)]
    fn column<const BYTES: usize>(&self, start: usize, size: usize) -> Lanes<u64> {
        let word_at = |at: usize| {
            let mut word = [0; 8];
            word[..BYTES].copy_from_slice(&self.data[at..][..BYTES]);
            u64::from_le_bytes(word)
        };
        // With a constant step the loop becomes vector code.
        if size == BYTES {
            per_lane(|lane| word_at(lane * BYTES))
        } else {
            per_lane(|lane| word_at(start + lane * size))
        }
    }

    #[inline(always)]
    fn set_column<const BYTES: usize>(&mut self, start: usize, size: usize, values: &Lanes<u64>) {
        for (lane, value) in values.iter().enumerate() {
            self.data[start + lane * size..][..BYTES]
                .copy_from_slice(&value.to_le_bytes()[..BYTES]);
        }
    }

    /// Moves what was loaded into registers.
    #[inline(always)]
    pub fn unpack(&self, transfer: &Transfer, registers: &mut Registers, lanes: LaneMask) {
        if let ([Some(value)], 4) = (&transfer.parts[..], transfer.access.size)
            && value.width == Width::Narrow
        {
            let (words, _) = self.data.as_chunks();
            return registers.set(
                value.slot,
                per_lane(|lane| u32::from_le_bytes(words[lane])),
                lanes,
            );
        }
        let (size, bytes) = (usize::from(transfer.access.size), transfer.element.bytes() as usize);
        for (number, part) in transfer.parts.iter().enumerate() {
            let Some(part) = part else { continue };
            let mut values = match bytes {
                1 => self.column::<1>(number, size),
                2 => self.column::<2>(number * 2, size),
                4 => self.column::<4>(number * 4, size),
                _ => self.column::<8>(number * 8, size),
            };
            if transfer.element.is_signed() {
                values = per_lane(|lane| extend(values[lane], transfer.element));
            }
            part.set_lanes(registers, &values, lanes);
        }
    }

    /// Takes what is to be stored from registers.
    #[inline(always)]
    pub fn pack(&mut self, transfer: &Transfer, registers: &Registers) {
        self.clear_taint();
        if let ([Some(value)], 4) = (&transfer.parts[..], transfer.access.size) {
            let values = registers.get::<u32>(value.slot);
            return self.data[..4 * WARP]
                .copy_from_slice(per_lane(|lane| values[lane].to_le_bytes()).as_flattened());
        }
        let (size, bytes) = (usize::from(transfer.access.size), transfer.element.bytes() as usize);
        for (number, part) in transfer.parts.iter().flatten().enumerate() {
            let values = part.widened(registers);
            match bytes {
                1 => self.set_column::<1>(number, size, &values),
                2 => self.set_column::<2>(number * 2, size, &values),
                4 => self.set_column::<4>(number * 4, size, &values),
                _ => self.set_column::<8>(number * 8, size, &values),
            }
        }
    }

    pub fn unpack_taint(&self, transfer: &Transfer, taints: &mut Taints, lanes: LaneMask) {
        let bytes = transfer.element.bytes() as usize;
        for (number, part) in transfer.parts.iter().enumerate() {
            let Some(part) = part else { continue };
            taints.clear(part.slot, lanes);
            // The zeros that extend a short value are defined.
            let fills_it = bytes == part.width.rows() as usize * 4
                || self.uniform.origin.cause == Cause::Reported;
            let uniform = self.uniform.within(if fills_it { lanes } else { 0 });
            taints.set_uniform(part.slot, uniform);
            for lane in lanes_in(self.undefined_lanes() & lanes & !uniform.lanes) {
                let taint = self.value_taint(
                    lane,
                    transfer.access.size,
                    number * bytes..(number + 1) * bytes,
                );
                taints.set(
                    part.slot,
                    lane,
                    taint.map(|t| Taint { bits: extend(t.bits, transfer.element), ..t }),
                );
            }
        }
    }

    pub fn pack_taint(&mut self, transfer: &Transfer, taints: &Taints, lanes: LaneMask) {
        let bytes = transfer.element.bytes() as usize;
        if let [Some(only)] = transfer.parts[..] {
            self.uniform = taints.uniform(only.slot).within(lanes);
        }
        for (number, part) in transfer.parts.iter().flatten().enumerate() {
            for (lane, taint) in taints.each(part.slot, lanes & !self.uniform.lanes) {
                self.add_taint(
                    lane,
                    transfer.access.size,
                    number * bytes..(number + 1) * bytes,
                    taint,
                );
            }
        }
    }
}
