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
    /// For each shared variable, how many of its bytes have undefined bits.
    undefined_counts: Vec<usize>,
}

/// The index of a shared variable; `None` in local memory, whose undefined bytes are not counted.
pub type Variable = Option<usize>;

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

    #[inline(always)]
    pub fn may_be_undefined(&self, variable: Variable) -> bool {
        variable.is_none_or(|index| self.undefined_counts[index] != 0)
    }

    /// Returns each shared variable to the state of never having been written.
    pub fn forget_variables(
        &mut self,
        variables: &[Range<u64>],
        is_checked: impl Fn(usize) -> bool,
    ) {
        self.undefined_counts.clear();
        for (index, bytes) in variables.iter().enumerate() {
            let is_checked = is_checked(index);
            self.forget(bytes.clone(), is_checked);
            self.undefined_counts.push(if is_checked { indices(bytes.clone()).len() } else { 0 });
        }
    }

    /// The same for bytes of local memory.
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

    #[inline(always)]
    pub fn define(&mut self, variable: Variable, bytes: Range<u64>) {
        fn clear(undefined: &mut [u8]) -> usize {
            undefined.iter_mut().map(|bits| usize::from(std::mem::take(bits) != 0)).sum()
        }
        let count = match &mut self.undefined[indices(bytes)] {
            word @ [_, _, _, _] => clear(word),
            bytes => clear(bytes),
        };
        if let Some(index) = variable {
            self.undefined_counts[index] -= count;
        }
    }

    /// Marks some bits of a byte as undefined.
    pub fn taint(&mut self, variable: Variable, at: u64, taint: Taint) {
        let before = std::mem::replace(&mut self.undefined[at as usize], taint.bits as u8);
        self.origins.insert(at as usize, taint.origin);
        if let Some(index) = variable {
            self.undefined_counts[index] += usize::from(before == 0);
        }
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

    /// Puts a store's undefined bits onto bytes that are marked as defined.
    pub fn keep_taint(
        &mut self,
        variable: Variable,
        offsets: &Lanes<u64>,
        lanes: LaneMask,
        size: u8,
        staging: &Staging,
    ) {
        for lane in lanes_in(lanes & staging.undefined_lanes()) {
            for (byte, at) in (offsets[lane]..).take(usize::from(size)).enumerate() {
                if let Some(taint) = staging.taint(lane, size, byte) {
                    self.taint(variable, at, taint);
                }
            }
        }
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
