//! The structures that describe copies in two and three dimensions.

use super::{Describe, Description, In};
use crate::error::{Refusal, Result, require};
use crate::model::arrays::{ArrayCopy, CopyEnd};
use crate::model::command::Command;
use crate::model::transfer::{Copy, Extent, Fill, Pitch, Side};

/// The numbers of `CUmemorytype`.
const HOST: u32 = 1;
const DEVICE: u32 = 2;
const ARRAY: u32 = 3;
const UNIFIED: u32 = 4;

/// One side of a `CUDA_MEMCPY2D`.
#[repr(C)]
struct Side2d {
    x: u64,
    y: u64,
    memory_type: u32,
    host: u64,
    device: u64,
    array: u64,
    pitch: u64,
}

#[repr(C)]
pub struct Copy2d {
    from: Side2d,
    to: Side2d,
    width: u64,
    height: u64,
}

/// One side of a `CUDA_MEMCPY3D` or `CUDA_MEMCPY3D_PEER`.
#[derive(Default)]
#[repr(C)]
struct Side3d {
    x: u64,
    y: u64,
    z: u64,
    _level: u64,
    memory_type: u32,
    host: u64,
    device: u64,
    array: u64,
    _context: u64,
    pitch: u64,
    height: u64,
}

#[repr(C)]
pub struct Copy3d {
    from: Side3d,
    to: Side3d,
    width: u64,
    height: u64,
    depth: u64,
}

impl From<Side2d> for Side3d {
    fn from(Side2d { x, y, memory_type, host, device, array, pitch }: Side2d) -> Self {
        Self { x, y, memory_type, host, device, array, pitch, ..Self::default() }
    }
}

impl From<Copy2d> for Copy3d {
    fn from(Copy2d { from, to, width, height }: Copy2d) -> Self {
        Self { from: from.into(), to: to.into(), width, height, depth: 1 }
    }
}

impl From<Side> for Side3d {
    fn from(Side { address, pitch, .. }: Side) -> Self {
        let height = pitch.slice.checked_div(pitch.row).unwrap_or(0);
        Self {
            memory_type: UNIFIED,
            host: address,
            device: address,
            pitch: pitch.row,
            height,
            ..Self::default()
        }
    }
}

impl From<Copy> for Copy3d {
    fn from(Copy { to, from, extent: Extent { width, height, depth } }: Copy) -> Self {
        Self { from: from.into(), to: to.into(), width, height, depth }
    }
}

impl Side3d {
    fn read(&self, extent: Extent) -> Result<CopyEnd> {
        let side = match self.memory_type {
            HOST => Side::any(self.host),
            DEVICE => Side::device(self.device),
            UNIFIED => Side::any(self.device),
            ARRAY => {
                return Ok(CopyEnd::Array { handle: self.array, at: [self.x, self.y, self.z] });
            }
            other => return Err(Refusal::invalid(format!("there is no memory type {other}"))),
        };
        let (row_end, rows) =
            (self.x.saturating_add(extent.width), self.y.saturating_add(extent.height));
        // A pitch or height of 0 stands for no padding.
        let row = if self.pitch == 0 { row_end } else { self.pitch };
        let height = if self.height == 0 { rows } else { self.height };
        require!(row_end <= row, "a row ends at byte {row_end}, and the pitch is {row}");
        require!(rows <= height, "a slice ends at row {rows}, and its height is {height}");
        let pitch = Pitch { row, slice: row.saturating_mul(height) };
        let offset = [self.x, self.y.wrapping_mul(pitch.row), self.z.wrapping_mul(pitch.slice)];
        Ok(CopyEnd::Memory(Side {
            address: offset.into_iter().fold(side.address, u64::wrapping_add),
            pitch,
            ..side
        }))
    }
}

impl Describe for Copy3d {
    fn describe(self) -> Result<Description> {
        let extent = Extent { width: self.width, height: self.height, depth: self.depth };
        if extent.bytes() == 0 {
            return Copy::linear(Side::any(0), Side::any(0), 0).describe();
        }
        ArrayCopy { to: self.to.read(extent)?, from: self.from.read(extent)?, extent, wraps: false }
            .describe()
    }
}

impl Describe for ArrayCopy {
    fn describe(self) -> Result<Description> {
        match (self.to, self.from) {
            (CopyEnd::Memory(to), CopyEnd::Memory(from)) => {
                Copy { to, from, extent: self.extent }.describe()
            }
            _ => Ok(Description::ArrayCopy(self)),
        }
    }
}

impl Describe for Copy {
    fn describe(self) -> Result<Description> {
        Command::Copy(self).describe()
    }
}

impl Describe for Fill {
    fn describe(self) -> Result<Description> {
        Command::Fill(self).describe()
    }
}

impl Describe for In<Copy3d> {
    fn describe(self) -> Result<Description> {
        self.get().describe()
    }
}

const _: () = assert!(size_of::<Copy2d>() == size_of::<cudarc::driver::sys::CUDA_MEMCPY2D>());
const _: () = assert!(size_of::<Copy3d>() == size_of::<cudarc::driver::sys::CUDA_MEMCPY3D>());
