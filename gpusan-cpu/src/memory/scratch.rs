//! Shared and local memory, whose undefined bits are followed as exactly as a register's.

use std::collections::HashMap;
use std::ops::Range;

use super::bytes::Bytes;
use super::staging::Staging;
use crate::registers::{LaneMask, Lanes, WARP, lanes_in};
use crate::taint::{Origin, Taint};

#[derive(Default)]
pub struct Scratch {
    data: Vec<u8>,
    undefined: Vec<u8>,
    /// For undefined bytes that a store put here. The others were never written.
    origins: HashMap<usize, Origin>,
}

/// A warp's local memory interleaves its lanes in pieces of this size, so that it grows at its end.
pub const LOCAL_PIECE: u64 = 32;

/// Where a lane's local address lies in its warp's scratch memory.
#[inline(always)]
pub fn local_offset(lane: usize, address: u64) -> u64 {
    (address / LOCAL_PIECE)
        .wrapping_mul(LOCAL_PIECE * WARP as u64)
        .wrapping_add(lane as u64 * LOCAL_PIECE + address % LOCAL_PIECE)
}

fn indices(bytes: Range<u64>) -> Range<usize> {
    bytes.start as usize..bytes.end as usize
}

impl Scratch {
    pub fn grow(&mut self, len: u64) {
        if self.data.len() < len as usize {
            self.data.resize(len as usize, 0);
            self.undefined.resize(len as usize, 0);
        }
    }

    pub fn data(&self) -> &[u8] {
        &self.data
    }

    #[inline(always)]
    pub fn bytes(&mut self) -> Bytes<'_> {
        Bytes::of_slice(&mut self.data)
    }

    /// Returns bytes to the state of never having been written.
    pub fn forget(&mut self, bytes: Range<u64>, is_checked: bool) {
        let bytes = indices(bytes);
        self.data[bytes.clone()].fill(0);
        self.undefined[bytes.clone()].fill(if is_checked { u8::MAX } else { 0 });
        if self.origins.len() < bytes.len() {
            self.origins.retain(|at, _| !bytes.contains(at));
        } else {
            for at in bytes {
                self.origins.remove(&at);
            }
        }
    }

    /// Marks bytes as defined, and says how many were not.
    #[inline(always)]
    pub fn define(&mut self, bytes: Range<u64>) -> usize {
        let undefined = &mut self.undefined[indices(bytes)];
        if let Ok(word) = <&mut [u8; 4]>::try_from(&mut *undefined) {
            return std::mem::take(word).iter().filter(|&&bits| bits != 0).count();
        }
        let count = undefined.iter().filter(|&&bits| bits != 0).count();
        undefined.fill(0);
        count
    }

    /// Marks bits of a defined byte as undefined.
    pub fn taint(&mut self, at: u64, taint: Taint) {
        self.undefined[at as usize] = taint.bits as u8;
        self.origins.insert(at as usize, taint.origin);
    }

    /// Adds the undefined bits of a load to `staging`; `unwritten` gives a lane's own origin.
    pub fn stage_taint(
        &mut self,
        offsets: &Lanes<u64>,
        lanes: LaneMask,
        size: u8,
        staging: &mut Staging,
        unwritten: impl Fn(usize) -> Origin,
    ) {
        let is_defined =
            |&lane: &usize| match self.undefined[offsets[lane] as usize..][..usize::from(size)] {
                [a, b, c, d] => u32::from_ne_bytes([a, b, c, d]) == 0,
                ref bytes => bytes.iter().all(|&bits| bits == 0),
            };
        for lane in lanes_in(lanes).filter(|lane| !is_defined(lane)) {
            for (byte, at) in (offsets[lane] as usize..).take(usize::from(size)).enumerate() {
                if self.undefined[at] != 0 {
                    let origin = self.origins.get(&at).copied().unwrap_or_else(|| unwritten(lane));
                    staging.add_taint(
                        lane,
                        size,
                        byte..byte + 1,
                        Taint { bits: u64::from(self.undefined[at]), origin },
                    );
                }
            }
        }
    }

    /// Puts a store's undefined bits onto bytes that are marked as defined, and counts those bytes.
    pub fn keep_taint(
        &mut self,
        offsets: &Lanes<u64>,
        lanes: LaneMask,
        size: u8,
        staging: &Staging,
    ) -> usize {
        let mut count = 0;
        for lane in lanes_in(lanes & staging.undefined_lanes()) {
            for (byte, at) in (offsets[lane]..).take(usize::from(size)).enumerate() {
                if let Some(taint) = staging.taint(lane, size, byte) {
                    count += usize::from(self.undefined[at as usize] == 0);
                    self.taint(at, taint);
                }
            }
        }
        count
    }

    /// Copies bytes of one lane's local memory, with their state.
    pub fn copy_local(&mut self, lane: usize, from: u64, to: u64, len: u64) {
        for byte in 0..len {
            let [from, to] = [from, to].map(|address| local_offset(lane, address + byte) as usize);
            self.data[to] = self.data[from];
            self.undefined[to] = self.undefined[from];
            if self.undefined[to] != 0 {
                match self.origins.get(&from) {
                    Some(&origin) => self.origins.insert(to, origin),
                    None => self.origins.remove(&to),
                };
            }
        }
    }

    /// Up to eight bytes of one lane's local memory.
    pub fn local_word(&self, lane: usize, bytes: Range<u64>) -> u64 {
        let byte = |address| u64::from(self.data[local_offset(lane, address) as usize]);
        bytes.zip(0..8).map(|(address, n)| byte(address) << (8 * n)).sum()
    }

    pub fn set_local_word(&mut self, lane: usize, bytes: Range<u64>, word: u64) {
        for (address, byte) in bytes.zip(word.to_le_bytes()) {
            let at = local_offset(lane, address) as usize;
            (self.data[at], self.undefined[at]) = (byte, 0);
        }
    }
}
