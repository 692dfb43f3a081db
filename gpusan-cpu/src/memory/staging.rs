//! The buffer through which values pass between registers and memory.

use std::ops::Range;

use super::bytes::Bytes;
use super::runs::LaneRun;
use crate::program::{Transfer, Width};
use crate::registers::{ALL_LANES, LaneMask, Lanes, Registers, WARP, extend, lanes_in, per_lane};

/// The most bytes that one lane moves at once.
pub const WIDEST_ACCESS: usize = 32;

/// Each lane's bytes in turn.
#[repr(align(64))]
pub struct Staging {
    pub data: [u8; WIDEST_ACCESS * WARP],
}

impl Default for Staging {
    fn default() -> Self {
        Self { data: [0; _] }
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
}
