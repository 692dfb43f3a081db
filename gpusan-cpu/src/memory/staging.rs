//! The buffer through which values pass between registers and memory.

use std::ops::Range;

use super::bytes::Bytes;
use super::runs::LaneRun;
use super::transpose::{from_rows, into_rows};
use crate::alu::Vectors;
use crate::program::{Transfer, Width};
use crate::registers::{
    ALL_LANES, LaneMask, Lanes, Registers, WARP, lanes_in, narrowed, per_lane, reloaded,
};

/// The most bytes that one lane moves at once.
pub const WIDEST_ACCESS: usize = 32;

/// Each lane's bytes in turn.
#[repr(C, align(64))]
pub struct Staging {
    pub data: [u8; WIDEST_ACCESS * WARP],
    /// The same bytes as a row for each word, on their way to or from registers.
    rows: [Lanes<u32>; WIDEST_ACCESS / 4],
}

impl Default for Staging {
    fn default() -> Self {
        Self { data: [0; _], rows: [[0; _]; _] }
    }
}

#[inline(always)]
pub fn lane_bytes(lane: usize, size: u8) -> Range<usize> {
    lane * usize::from(size)..(lane + 1) * usize::from(size)
}

pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

impl Staging {
    /// Whether storing a run would leave memory as it is. Bit `n` of `which` says whether the run's
    /// `n`th byte counts, modulo 128.
    #[inline(never)]
    pub fn equals(&self, memory: Bytes, run: LaneRun, which: u128) -> bool {
        let new = &self.data[run.staged()];
        let old = &mut [0; WIDEST_ACCESS * WARP][..new.len()];
        memory.read(run.offset, old);
        old == new || (0..new.len()).all(|n| new[n] == old[n] || which >> (n % 128) & 1 == 0)
    }

    pub fn zero(&mut self, lanes: LaneMask, size: u8) {
        if lanes == ALL_LANES {
            return self.data[..WARP * usize::from(size)].fill(0);
        }
        lanes_in(lanes).for_each(|lane| self.data[lane_bytes(lane, size)].fill(0));
    }

    /// Moves what was loaded into registers.
    #[inline(always)]
    pub fn unpack(
        &mut self,
        vectors: Vectors,
        transfer: &Transfer,
        registers: &mut Registers,
        lanes: LaneMask,
    ) {
        if let ([Some(value)], 4) = (&transfer.parts[..], transfer.access.size)
            && value.width == Width::Narrow
        {
            let (words, _) = self.data.as_chunks();
            let words = per_lane(|lane| u32::from_le_bytes(words[lane]));
            return vectors.set(registers, value.slot, words, lanes);
        }
        self.unpack_any(vectors, transfer, registers, lanes);
    }

    #[inline(never)]
    fn unpack_any(
        &mut self,
        vectors: Vectors,
        transfer: &Transfer,
        registers: &mut Registers,
        lanes: LaneMask,
    ) {
        let (bits, is_signed) = (transfer.element.bits(), transfer.element.is_signed());
        vectors.run(
            #[inline(always)]
            || {
                if bits < 64 {
                    into_rows(vectors, &self.data, transfer.access.size, &mut self.rows);
                }
                for (number, part) in transfer.parts.iter().enumerate() {
                    let Some(part) = part else { continue };
                    if bits == 64 {
                        let (words, count) = (self.data.as_chunks().0, transfer.parts.len());
                        let values = match count {
                            1 => per_lane(|lane| u64::from_le_bytes(words[lane])),
                            _ => per_lane(|lane| u64::from_le_bytes(words[lane * count + number])),
                        };
                        vectors.set(registers, part.slot, values, lanes);
                        continue;
                    }
                    let start = number as u32 * bits;
                    let (row, raised) =
                        (reloaded(&self.rows[start as usize / 32]), 32 - bits - start % 32);
                    let words = match is_signed {
                        _ if bits == 32 => *row,
                        true => {
                            per_lane(|lane| ((row[lane] << raised) as i32 >> (32 - bits)) as u32)
                        }
                        false => per_lane(|lane| row[lane] << raised >> (32 - bits)),
                    };
                    if part.width == Width::Narrow {
                        vectors.set(registers, part.slot, words, lanes);
                    } else {
                        let kept = if is_signed { u64::MAX } else { u32::MAX.into() };
                        let values = per_lane(|lane| i64::from(words[lane] as i32) as u64 & kept);
                        vectors.set(registers, part.slot, values, lanes);
                    }
                }
            },
        )
    }

    /// Takes what is to be stored from registers.
    #[inline(always)]
    pub fn pack(&mut self, vectors: Vectors, transfer: &Transfer, registers: &Registers) {
        if let ([Some(value)], 4) = (&transfer.parts[..], transfer.access.size)
            && value.width == Width::Narrow
        {
            let values = registers.get::<u32>(value.slot);
            return self.data[..4 * WARP]
                .copy_from_slice(per_lane(|lane| values[lane].to_le_bytes()).as_flattened());
        }
        self.pack_any(vectors, transfer, registers);
    }

    #[inline(never)]
    fn pack_any(&mut self, vectors: Vectors, transfer: &Transfer, registers: &Registers) {
        let bits = transfer.element.bits();
        vectors.run(
            #[inline(always)]
            || {
                for (number, part) in transfer.parts.iter().flatten().enumerate() {
                    if bits == 64 {
                        let (words, count) = (self.data.as_chunks_mut().0, transfer.parts.len());
                        for (lane, value) in registers.get::<u64>(part.slot).iter().enumerate() {
                            words[lane * count + number] = value.to_le_bytes();
                        }
                        continue;
                    }
                    let words = match part.width {
                        Width::Wide => narrowed(registers.get(part.slot)),
                        _ => *registers.get(part.slot),
                    };
                    // The parts come in order, so the next one replaces this one's spare bits.
                    let start = number as u32 * bits;
                    let (row, shift) = (&mut self.rows[start as usize / 32], start % 32);
                    *row = match shift {
                        0 => words,
                        _ => {
                            per_lane(|lane| row[lane] & !(u32::MAX << shift) | words[lane] << shift)
                        }
                    };
                }
                if bits < 64 {
                    from_rows(vectors, &self.rows, transfer.access.size, &mut self.data);
                }
            },
        )
    }
}
