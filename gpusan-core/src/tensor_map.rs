//! A tensor map, as the emulated driver writes it and the CPU engine reads it.
//!
//! NVIDIA does not publish the layout of its 128 bytes. Here each field has whole bytes, so that
//! `tensormap.replace` is a store. The address comes first, as on a card. The next eight bytes are
//! unused, because CUTLASS and Triton clear a bit there after the driver has made the map.

use std::array;
use std::ops::Range;

pub const TENSOR_MAP_BYTES: usize = 128;
pub const MOST_AXES: usize = 5;

/// Axis 0 is the one along which elements are neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TensorField {
    Address,
    /// One less than the rank.
    LastAxis,
    Extent(usize),
    /// In bytes, for each axis but the first.
    Stride(usize),
    BoxSize(usize),
    Step(usize),
    Element,
    Interleave,
    Swizzle,
    Fill,
    IsIm2col,
    /// For the lower corner and then the upper one, each axis of an image.
    Corner(usize, usize),
}

impl TensorField {
    pub fn bytes(self) -> Range<usize> {
        let (start, size) = match self {
            Self::Address => (0, 8),
            Self::Stride(axis) => (8 + 8 * axis, 8),
            Self::Extent(axis) => (48 + 4 * axis, 4),
            Self::BoxSize(axis) => (68 + 2 * axis, 2),
            Self::Corner(side, axis) => (78 + 6 * side + 2 * axis, 2),
            Self::Step(axis) => (90 + axis, 1),
            Self::LastAxis => (95, 1),
            Self::Element => (96, 1),
            Self::Interleave => (97, 1),
            Self::Swizzle => (98, 1),
            Self::Fill => (99, 1),
            Self::IsIm2col => (100, 1),
        };
        start..start + size
    }

    fn get(self, map: &[u8; TENSOR_MAP_BYTES]) -> u64 {
        map[self.bytes()].iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    pub fn set(self, map: &mut [u8; TENSOR_MAP_BYTES], value: u64) {
        map[self.bytes()].copy_from_slice(&value.to_le_bytes()[..self.bytes().len()]);
    }
}

/// In the order of `tensormap.replace`'s numbers, which is not the driver's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TensorElement {
    U8,
    U16,
    U32,
    S32,
    U64,
    S64,
    F16,
    F32,
    F32Ftz,
    F64,
    Bf16,
    Tf32,
    Tf32Ftz,
}

impl TensorElement {
    const ALL: [Self; 13] = {
        use TensorElement::*;
        [U8, U16, U32, S32, U64, S64, F16, F32, F32Ftz, F64, Bf16, Tf32, Tf32Ftz]
    };

    pub fn bytes(self) -> u32 {
        match self {
            Self::U8 => 1,
            Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::U64 | Self::S64 | Self::F64 => 8,
            _ => 4,
        }
    }

    pub fn is_float(self) -> bool {
        self as u8 >= Self::F16 as u8
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorMap {
    pub address: u64,
    pub element: TensorElement,
    pub rank: usize,
    pub extents: [u64; MOST_AXES],
    /// In bytes. The first is unused.
    pub strides: [u64; MOST_AXES],
    /// For `im2col`, the channels of a pixel and the number of pixels.
    pub box_sizes: [u32; MOST_AXES],
    pub steps: [u32; MOST_AXES],
    /// 0 for none, 1 for 16 bytes and 2 for 32.
    pub interleave: u8,
    /// 0 for none; else a span of `16 << swizzle` bytes, up to 128.
    pub swizzle: u8,
    pub fills_with_nan: bool,
    /// Set for `im2col`: how far the first and the last position lie from the image's own.
    pub corners: Option<[[i16; 3]; 2]>,
}

impl TensorMap {
    pub fn to_bytes(&self) -> [u8; TENSOR_MAP_BYTES] {
        use TensorField::*;
        let mut map = [0; TENSOR_MAP_BYTES];
        let mut set = |field: TensorField, value| field.set(&mut map, value);
        set(Address, self.address);
        set(LastAxis, self.rank as u64 - 1);
        set(Element, self.element as u64);
        set(Interleave, self.interleave.into());
        set(Swizzle, self.swizzle.into());
        set(Fill, self.fills_with_nan.into());
        set(IsIm2col, self.corners.is_some().into());
        (1..self.rank).for_each(|axis| set(Stride(axis), self.strides[axis]));
        for axis in 0..self.rank {
            set(Extent(axis), self.extents[axis]);
            set(BoxSize(axis), self.box_sizes[axis].into());
            set(Step(axis), self.steps[axis].into());
        }
        for (side, corner) in self.corners.iter().flatten().enumerate() {
            (0..3).for_each(|axis| set(Corner(side, axis), corner[axis] as u64));
        }
        map
    }

    /// `None` for bytes that are no tensor map.
    pub fn from_bytes(map: &[u8; TENSOR_MAP_BYTES]) -> Option<Self> {
        use TensorField::*;
        let get = |field: TensorField| field.get(map);
        let corner = |side| array::from_fn(|axis| get(Corner(side, axis)) as i16);
        let own = Self {
            address: get(Address),
            element: *TensorElement::ALL.get(get(Element) as usize)?,
            rank: get(LastAxis) as usize + 1,
            // An extent of 2^32 is stored as zero.
            extents: array::from_fn(|it| u64::from((get(Extent(it)) as u32).wrapping_sub(1)) + 1),
            strides: array::from_fn(|axis| if axis == 0 { 0 } else { get(Stride(axis)) }),
            box_sizes: array::from_fn(|axis| get(BoxSize(axis)) as u32),
            steps: array::from_fn(|axis| get(Step(axis)) as u32),
            interleave: get(Interleave) as u8,
            swizzle: get(Swizzle) as u8,
            fills_with_nan: get(Fill) != 0,
            corners: (get(IsIm2col) != 0).then(|| [0, 1].map(corner)),
        };
        let limits = if own.corners.is_some() { &[256, 1024][..] } else { &[256; 5] };
        let mut sizes = own.box_sizes.iter().zip(limits).take(own.rank);
        let is_valid = own.rank <= MOST_AXES
            && own.interleave <= 2
            && own.swizzle <= 3
            && (own.rank >= 3 || (own.corners.is_none() && own.interleave == 0))
            && sizes.all(|(size, limit)| (1..=*limit).contains(size))
            && own.steps[..own.rank].iter().all(|step| (1..=8).contains(step));
        is_valid.then_some(own)
    }
}
