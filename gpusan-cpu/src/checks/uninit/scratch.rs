//! The shadow of shared or local memory, whose undefined bits are followed as exactly as a register's.

use std::collections::HashMap;
use std::ops::Range;

use super::taint::{Taint, TaintOrigin};
use crate::memory::access::GroupAccess;
use crate::memory::bytes::each_lane;
use crate::memory::scratch::local_offset;
use crate::memory::staging::WIDEST_ACCESS;
use crate::registers::{LaneMask, Lanes, lanes_in};

#[derive(Default)]
pub struct ScratchShadow {
    undefined: Vec<u8>,
    /// For undefined bytes that a store put here. The others were never written.
    origins: HashMap<usize, TaintOrigin>,
    /// For each shared variable, how many of its bytes have undefined bits.
    undefined_counts: Vec<usize>,
}

/// The index of a shared variable; `None` in local memory, whose undefined bytes are not counted.
pub type SharedIndex = Option<usize>;

fn indices(bytes: Range<u64>) -> Range<usize> {
    bytes.start as usize..bytes.end as usize
}

#[inline(always)]
fn count_undefined(bytes: &[u8]) -> usize {
    // Sums of bytes take the fewest vector instructions.
    let count = |piece: &[u8]| piece.iter().fold(0u8, |sum, &bits| sum + u8::from(bits != 0));
    bytes.chunks(128).map(|piece| usize::from(count(piece))).sum()
}

#[inline(always)]
fn bits_in(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let bits = words.iter().fold(0, |bits, &word| bits | u64::from_le_bytes(word));
    match rest.first_chunk() {
        Some(&word) if rest.len() == 4 => bits | u64::from(u32::from_le_bytes(word)),
        _ => rest.iter().fold(bits, |bits, &byte| bits | u64::from(byte)),
    }
}

#[inline(never)]
fn any_in_lanes(shadow: &[u8], offsets: &Lanes<u64>, lanes: LaneMask, size: u8) -> bool {
    let mut found = 0;
    each_lane(
        lanes,
        size,
        #[inline(always)]
        |lane, size| found |= bits_in(&shadow[offsets[lane] as usize..][..size]),
    );
    found != 0
}

impl ScratchShadow {
    pub fn grow(&mut self, len: usize) {
        self.undefined.resize(len.max(self.undefined.len()), 0);
    }

    #[inline(always)]
    pub fn may_be_undefined(&self, variable: SharedIndex) -> bool {
        variable.is_none_or(|index| self.undefined_counts[index] != 0)
    }

    /// Whether the bytes of an access have any undefined bit.
    #[inline(always)]
    pub fn meets_undefined(&self, offsets: &Lanes<u64>, lanes: LaneMask, size: u8) -> bool {
        any_in_lanes(&self.undefined, offsets, lanes, size)
    }

    /// The same for any load of a group.
    #[inline(always)]
    pub fn meets_group(&self, GroupAccess { first, group, .. }: &GroupAccess) -> bool {
        let (runs, size, mut found) = (first.runs(), first.access.size, 0);
        if !runs.are_few() {
            let mut shadows = group.members.iter().map(|it| &self.undefined[it.delta as usize..]);
            return shadows.any(|shadow| any_in_lanes(shadow, first.offsets, first.lanes, size));
        }
        for run in runs {
            for member in &group.members {
                found |= bits_in(&self.undefined[member.delta as usize..][indices(run.bytes())]);
            }
        }
        found != 0
    }

    /// Returns each shared variable to the state of never having been written.
    pub fn forget_variables(
        &mut self,
        variables: &[Range<u64>],
        is_checked: impl Fn(usize) -> bool,
    ) {
        self.undefined_counts.clear();
        for (index, bytes) in variables.iter().cloned().map(indices).enumerate() {
            self.undefined_counts.push(if is_checked(index) { bytes.len() } else { 0 });
            self.grow(bytes.end);
            self.forget(bytes, is_checked(index));
        }
    }

    /// The same for bytes of local memory. Unchecked ones count as defined.
    pub fn forget(&mut self, bytes: Range<usize>, is_checked: bool) {
        self.undefined[bytes.clone()].fill(if is_checked { u8::MAX } else { 0 });
        if self.origins.len() < bytes.len() {
            self.origins.retain(|at, _| !bytes.contains(at));
        } else {
            bytes.for_each(|at| _ = self.origins.remove(&at));
        }
    }

    #[inline(always)]
    pub fn define(&mut self, variable: SharedIndex, bytes: Range<u64>) {
        let bytes = &mut self.undefined[indices(bytes)];
        let count = count_undefined(bytes);
        bytes.fill(0);
        if let Some(index) = variable {
            self.undefined_counts[index] -= count;
        }
    }

    /// The same for the bytes of each lane of an access.
    #[inline(never)]
    pub fn define_lanes(
        &mut self,
        variable: SharedIndex,
        offsets: &Lanes<u64>,
        lanes: LaneMask,
        size: u8,
    ) {
        let mut count = 0;
        each_lane(
            lanes,
            size,
            #[inline(always)]
            |lane, size| {
                let bytes = &mut self.undefined[offsets[lane] as usize..][..size];
                let are_all = *bytes == [u8::MAX; WIDEST_ACCESS][..size];
                count += if are_all { size } else { count_undefined(bytes) };
                bytes.fill(0);
            },
        );
        if let Some(index) = variable {
            self.undefined_counts[index] -= count;
        }
    }

    /// The undefined bits of a byte, and their origin if a store put them there.
    pub fn get(&self, at: u64) -> (u8, Option<TaintOrigin>) {
        (self.undefined[at as usize], self.origins.get(&(at as usize)).copied())
    }

    /// Marks some bits of a byte as undefined.
    pub fn taint(&mut self, variable: SharedIndex, at: u64, taint: Taint) {
        let before = std::mem::replace(&mut self.undefined[at as usize], taint.bits as u8);
        self.origins.insert(at as usize, taint.origin);
        if let Some(index) = variable {
            self.undefined_counts[index] += usize::from(before == 0);
        }
    }

    /// Copies the state of bytes within each lane's local memory. With no source they are defined.
    pub fn copy_local(&mut self, from: Option<u64>, to: u64, len: u64, lanes: LaneMask) {
        for lane in lanes_in(lanes) {
            for byte in 0..len {
                let at = |address| local_offset(lane, address + byte) as usize;
                let (from, to) = (from.map(at), at(to));
                self.undefined[to] = from.map_or(0, |from| self.undefined[from]);
                if self.undefined[to] != 0 {
                    match from.and_then(|from| self.origins.get(&from)) {
                        Some(&origin) => self.origins.insert(to, origin),
                        None => self.origins.remove(&to),
                    };
                }
            }
        }
    }
}
