//! Textures and surfaces, together called images, as a kernel sees them.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Kind;
use crate::fault::{AccessMode, Object};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ImageKind {
    Texture,
    Surface,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelKind {
    Signed,
    Unsigned,
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TexelFormat {
    pub kind: ChannelKind,
    pub channel_bytes: u8,
    /// 1, 2 or 4.
    pub channels: u8,
    /// Whether its integers are always read as fractions.
    pub is_normalized: bool,
}

impl TexelFormat {
    pub fn bytes(self) -> u8 {
        self.channel_bytes * self.channels
    }
}

/// What a coordinate outside a texture reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressMode {
    Wrap,
    Clamp,
    Mirror,
    Border,
}

#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    pub address_modes: [AddressMode; 3],
    pub border: [f32; 4],
    pub is_filtered: bool,
    pub has_normalized_coordinates: bool,
    /// Whether integers are read as fractions of their greatest value.
    pub reads_fractions: bool,
    pub is_srgb: bool,
    pub is_seamless: bool,
    pub is_anisotropic: bool,
    pub blends_levels: bool,
    pub level_bias: f32,
    pub level_limits: [f32; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ImageLayout {
    /// Linear memory, which is fetched by index.
    Indexed,
    /// An array or pitched memory, of one to three dimensions.
    Plain,
    Layered,
    Cubemap,
    LayeredCubemap,
}

/// One level of an image. Its slices follow each other without a gap.
#[derive(Clone, Copy, Debug)]
pub struct ImageLevel {
    pub address: u64,
    /// In texels, each at least 1. Layers and a cubemap's faces count as slices.
    pub size: [u32; 3],
    pub row_bytes: u64,
}

impl ImageLevel {
    pub fn slice_bytes(&self) -> u64 {
        self.row_bytes * u64::from(self.size[1])
    }

    /// The address of a byte of a row of a slice.
    pub fn address_of(&self, [byte, row, slice]: [u64; 3]) -> u64 {
        self.address + slice * self.slice_bytes() + row * self.row_bytes + byte
    }
}

#[derive(Clone, Debug)]
pub struct Image {
    pub format: TexelFormat,
    pub layout: ImageLayout,
    /// How many sizes it was made with. Its levels have a 1 for each of the others.
    pub dimensions: usize,
    /// Never empty.
    pub levels: Vec<ImageLevel>,
    /// `None` for a surface.
    pub sampling: Option<Sampling>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ImageFault {
    /// The handle is of no such object in the launch's context.
    Unknown {
        kind: ImageKind,
        handle: u64,
    },
    Destroyed {
        object: Object,
    },
    /// The instruction is for another layout than the image has.
    WrongLayout {
        actual: ImageLayout,
        used_as: ImageLayout,
    },
    /// A copy or a surface's access leaves an array. `axis` counts bytes, rows or slices.
    Outside {
        mode: AccessMode,
        object: Object,
        axis: usize,
        reached: Range<i64>,
        size: u64,
    },
}

impl ImageFault {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Unknown { .. } | Self::WrongLayout { .. } => Kind::InvalidAddress,
            Self::Destroyed { .. } => Kind::UseAfterFree,
            Self::Outside { .. } => Kind::OutOfBounds,
        }
    }

    pub fn object(&self) -> Option<&Object> {
        match self {
            Self::Destroyed { object } | Self::Outside { object, .. } => Some(object),
            Self::Unknown { .. } | Self::WrongLayout { .. } => None,
        }
    }
}
