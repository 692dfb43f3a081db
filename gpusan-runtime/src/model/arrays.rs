//! CUDA arrays, and copies to and from them.
//!
//! An array is an allocation that holds its levels one after the other, in rows with no padding. So a
//! copy of it becomes an ordinary one. On a card its addresses only stand for it.

use gpusan_core::fault::{AccessMode, Fault};
use gpusan_core::image::{ImageFault, ImageLayout, ImageLevel, TexelFormat};
use gpusan_core::memory::{AllocationId, Region};
use rustc_hash::FxHashMap;

use super::HostChecks;
use super::allocations::{Allocations, NOW};
use super::transfer::{Copy, Extent, Pitch, Side};
use crate::error::{Code, Refusal, Result, require};

const LEVEL_ALIGNMENT: u64 = 512;

/// The numbers of the flags of `CUDA_ARRAY3D_DESCRIPTOR`.
pub mod flag {
    pub const LAYERED: u32 = 1;
    pub const SURFACE: u32 = 2;
    pub const CUBEMAP: u32 = 4;
    pub const GATHER: u32 = 8;
}

#[derive(Clone, Copy)]
pub struct ArrayShape {
    /// In texels. A dimension that it lacks is 0.
    pub size: [u64; 3],
    pub format: TexelFormat,
    pub flags: u32,
}

impl ArrayShape {
    pub fn layout(&self) -> ImageLayout {
        match (self.flags & flag::CUBEMAP != 0, self.flags & flag::LAYERED != 0) {
            (false, false) => ImageLayout::Plain,
            (false, true) => ImageLayout::Layered,
            (true, false) => ImageLayout::Cubemap,
            (true, true) => ImageLayout::LayeredCubemap,
        }
    }

    pub fn dimensions(&self) -> usize {
        self.size.iter().rposition(|&size| size != 0).map_or(0, |axis| axis + 1)
    }

    /// The sizes that halve from one level to the next. Layers and faces do not.
    fn scaled(&self) -> usize {
        if self.layout() == ImageLayout::Plain { 3 } else { 2 }
    }

    /// Each level's shape. A driver makes at least one, and none after that of a single texel.
    pub fn levels(self, wanted: u32) -> impl Iterator<Item = ArrayShape> {
        let longest = self.size[..self.scaled()].iter().copied().fold(1, u64::max);
        (0..wanted.clamp(1, longest.ilog2() + 1)).map(move |level| {
            let mut own = self;
            own.size[..self.scaled()]
                .iter_mut()
                .for_each(|size| *size = (*size >> level).max((*size).min(1)));
            own
        })
    }

    /// With the room to the next level.
    fn padded_bytes(&self) -> u64 {
        self.bytes().next_multiple_of(LEVEL_ALIGNMENT)
    }

    fn bytes(&self) -> u64 {
        self.size.iter().map(|&size| size.max(1)).product::<u64>() * u64::from(self.format.bytes())
    }

    /// The size of the allocation for so many levels.
    pub fn total_bytes(self, levels: u32) -> u64 {
        let (total, padding) = self.levels(levels).fold((0, 0), |(total, _), own| {
            (total + own.padded_bytes(), own.padded_bytes() - own.bytes())
        });
        total - padding
    }
}

/// An array that is not mipmapped, or one level of one that is.
#[derive(Clone, Copy)]
pub struct CudaArray {
    pub shape: ArrayShape,
    pub allocation: AllocationId,
    pub address: u64,
}

impl CudaArray {
    pub fn level(&self) -> ImageLevel {
        let (size, format) = (self.shape.size, self.shape.format);
        let row_bytes = size[0] * u64::from(format.bytes());
        ImageLevel { address: self.address, size: size.map(|it| it.max(1) as u32), row_bytes }
    }
}

/// By handle, for as long as their allocations are remembered.
#[derive(Default)]
pub struct Arrays {
    plain: FxHashMap<u64, CudaArray>,
    mipmapped: FxHashMap<u64, Vec<CudaArray>>,
}

fn unknown() -> Refusal {
    Refusal::misuse(
        Code::CUDA_ERROR_INVALID_HANDLE,
        "the array is null, destroyed or was never created",
    )
}

impl Arrays {
    pub fn get(&self, handle: u64) -> Result<CudaArray> {
        require!(handle != 0, "the array is null");
        self.plain.get(&handle).copied().ok_or_else(unknown)
    }

    pub fn levels(&self, handle: u64) -> Result<&[CudaArray]> {
        self.mipmapped.get(&handle).map(Vec::as_slice).ok_or_else(unknown)
    }

    /// Gives a level of a mipmapped array a handle of its own.
    pub fn name_level(&mut self, handle: u64, level: CudaArray) {
        self.plain.insert(handle, level);
    }

    /// A card has used a handle again, for an array that we do not follow.
    pub fn forget(&mut self, handle: u64) {
        self.plain.remove(&handle);
        self.mipmapped.remove(&handle);
    }
}

/// One side of a copy that may be an array.
#[derive(Clone, Copy)]
pub enum CopyEnd {
    Memory(Side),
    /// `at` is a byte of a row of a slice.
    Array {
        handle: u64,
        at: [u64; 3],
    },
}

#[derive(Clone, Copy)]
pub struct ArrayCopy {
    pub to: CopyEnd,
    pub from: CopyEnd,
    pub extent: Extent,
    /// Whether it goes on from the end of an array's row into the next.
    pub wraps: bool,
}

impl ArrayCopy {
    pub fn in_row(to: CopyEnd, from: CopyEnd, size: u64) -> Self {
        Self { wraps: false, ..Self::linear(to, from, size) }
    }

    pub fn linear(to: CopyEnd, from: CopyEnd, size: u64) -> Self {
        Self { to, from, extent: Extent::linear(size), wraps: true }
    }

    fn side(
        &self,
        end: CopyEnd,
        mode: AccessMode,
        arrays: &Arrays,
        memory: &Allocations,
    ) -> Result<Side> {
        let (array, at) = match end {
            CopyEnd::Memory(side) => return Ok(side),
            CopyEnd::Array { handle, at } => (arrays.get(handle)?, at),
        };
        let level = array.level();
        let Extent { width, height, depth } = self.extent;
        let (mut starts, mut lengths) = (at, [width, height, depth]);
        if self.wraps && at[0] < level.row_bytes {
            lengths[1] = at[0].saturating_add(width).div_ceil(level.row_bytes);
            (starts[0], lengths[0]) = (0, 0);
        }
        for (axis, size) in
            [level.row_bytes, level.size[1].into(), level.size[2].into()].into_iter().enumerate()
        {
            let (start, end) = (starts[axis], starts[axis].saturating_add(lengths[axis]));
            if end > size {
                let object = memory.get(array.allocation).ok_or_else(unknown)?.region.object();
                let fault = ImageFault::Outside {
                    mode,
                    object,
                    axis,
                    reached: start as i64..end as i64,
                    size,
                };
                return Err(Refusal::fault(Code::CUDA_ERROR_INVALID_VALUE, Fault::Image(fault)));
            }
        }
        let pitch = Pitch { row: level.row_bytes, slice: level.slice_bytes() };
        Ok(Side { pitch, ..Side::device(level.address_of(at)) })
    }
}

impl HostChecks {
    /// Notes an array in its new allocation. `levels` is set for a mipmapped one.
    pub fn add_array(
        &mut self,
        handle: u64,
        region: &Region,
        shape: ArrayShape,
        levels: Option<u32>,
    ) {
        let (Arrays { plain, mipmapped }, memory) = (&mut self.arrays, &self.allocations);
        if (plain.len() + mipmapped.len()).is_power_of_two() {
            plain.retain(|_, array| memory.get(array.allocation).is_some());
            mipmapped.retain(|_, levels| memory.get(levels[0].allocation).is_some());
        }
        let mut next = region.base;
        let mut place = |shape: ArrayShape| {
            let address = next;
            next += shape.padded_bytes();
            CudaArray { shape, allocation: region.id, address }
        };
        match levels {
            Some(count) => drop(mipmapped.insert(handle, shape.levels(count).map(place).collect())),
            None => _ = plain.insert(handle, place(shape)),
        }
    }

    /// The same array, if it has not been destroyed.
    pub fn live_array(&self, array: CudaArray) -> Result<CudaArray> {
        self.allocations.live_at(array.address).map(|_| array).ok_or_else(unknown)
    }

    /// Checks a copy against the shapes of its arrays, and gives it their addresses.
    pub fn resolve_copy(&self, copy: &ArrayCopy) -> Result<Copy> {
        if copy.extent.bytes() == 0 {
            return Ok(Copy::linear(Side::any(0), Side::any(0), 0));
        }
        let side = |end, mode| copy.side(end, mode, &self.arrays, &self.allocations);
        let resolved = side(copy.to, AccessMode::Write).and_then(|to| {
            Ok(Copy { to, from: side(copy.from, AccessMode::Read)?, extent: copy.extent })
        });
        resolved.map_err(|why| {
            why.with_targets(match copy.to {
                CopyEnd::Memory(side) => side.span(copy.extent, &self.allocations),
                CopyEnd::Array { handle, .. } => self
                    .arrays
                    .get(handle)
                    .ok()
                    .and_then(|it| self.allocations.span(it.allocation, NOW)),
            })
        })
    }
}
