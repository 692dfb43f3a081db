//! The memory that lasts only as long as a block: its shared memory, and each warp's local memory.

use std::ops::Range;

use super::access::AccessBacking;
use super::bytes::Bytes;
use crate::registers::{LaneMask, WARP, lanes_in};

/// A warp's local memory interleaves its lanes in pieces of this size, so that it grows at its end.
pub const LOCAL_PIECE: u64 = 32;
const LOCAL_ROW: u64 = LOCAL_PIECE * WARP as u64;

/// What one warp can reach of it.
pub struct Scratch<'a> {
    pub shared: &'a mut Vec<u8>,
    pub local: &'a mut Vec<u8>,
}

impl Scratch<'_> {
    #[inline(always)]
    pub fn bytes<'a>(&'a mut self, backing: AccessBacking<'a>) -> Bytes<'a> {
        match backing {
            AccessBacking::Global { storage, .. } => Bytes::of_storage(storage),
            AccessBacking::Shared { .. } => Bytes::of_slice(self.shared),
            AccessBacking::Local => Bytes::of_slice(self.local),
        }
    }

    /// The aligned word round the byte at `offset`, even where that is partly outside its object.
    pub fn word<'a>(&'a mut self, backing: AccessBacking<'a>, offset: u64, size: u8) -> Bytes<'a> {
        let start = (offset - offset % u64::from(size)) as usize;
        let memory = match backing {
            AccessBacking::Global { storage, .. } => {
                return Bytes::word_of_storage(storage, offset, size);
            }
            AccessBacking::Shared { .. } => &mut self.shared[..],
            AccessBacking::Local => &mut self.local[..],
        };
        Bytes::of_slice(&mut memory[start..][..size.into()])
    }
}

/// Where a lane's local address lies in its warp's local memory.
#[inline(always)]
pub fn local_offset(lane: usize, address: u64) -> u64 {
    (address / LOCAL_PIECE)
        .wrapping_mul(LOCAL_ROW)
        .wrapping_add(lane as u64 * LOCAL_PIECE + address % LOCAL_PIECE)
}

/// The inverse of [`local_offset`].
pub fn local_address(offset: u64) -> u64 {
    offset / LOCAL_ROW * LOCAL_PIECE + offset % LOCAL_PIECE
}

/// How many bytes a warp needs for each lane to have the addresses below `end`.
pub fn local_size(end: u64) -> usize {
    (end.div_ceil(LOCAL_PIECE) * LOCAL_ROW) as usize
}

/// The stretches of a warp's local memory that hold these lanes' addresses, which start a piece.
pub fn local_pieces(addresses: Range<u64>, lanes: LaneMask) -> impl Iterator<Item = Range<usize>> {
    let (starts, len) = if lanes == LaneMask::MAX { (1, LOCAL_ROW) } else { (lanes, LOCAL_PIECE) };
    addresses.step_by(LOCAL_PIECE as usize).flat_map(move |address| {
        let starts = lanes_in(starts).map(move |lane| local_offset(lane, address));
        starts.map(move |start| start as usize..(start + len) as usize)
    })
}
