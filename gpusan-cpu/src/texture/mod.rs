//! What a texture unit computes: which texels a fetch takes, and how it blends them.
//!
//! As on a card, positions and weights have eight bits after the point.

mod blend;
mod cubemap;
mod encode;
mod taps;

use gpusan_core::image::{Image, ImageFault, ImageLayout, Sampling, TexelFormat};
use gpusan_ptx::op::{FetchKind, Geometry};

pub use self::encode::encode;
use crate::memory::staging::little_endian;

/// A whole weight, or the width of a texel.
const ONE: i64 = 256;

#[derive(Clone, Copy)]
pub struct Texture<'a> {
    pub image: &'a Image,
    pub sampling: &'a Sampling,
}

/// How a fetch chooses among the levels of a mipmap.
pub enum TextureDetail {
    Base,
    Level(f32),
    Gradients([[f32; 3]; 2]),
}

/// What one thread asks for.
pub struct Fetch {
    pub kind: FetchKind,
    pub geometry: Geometry,
    /// The bits of floats, or for a fetch by index of integers.
    pub coordinates: [u32; 3],
    pub layer: u32,
    pub detail: TextureDetail,
    pub offsets: [u32; 3],
}

impl Fetch {
    /// In texels. It has four bits.
    fn offset(&self, axis: usize) -> i64 {
        ((self.offsets[axis] << 28) as i32 >> 28).into()
    }
}

/// A texel that goes into a result.
pub struct Tap {
    /// `None` outside the texture.
    pub address: Option<u64>,
    /// Out of [`ONE`].
    weight: i64,
    channels: [u32; 4],
}

impl Tap {
    fn new(address: Option<u64>, weight: i64) -> Self {
        Self { address, weight, channels: [0; 4] }
    }

    /// Gives it the bytes at its address.
    pub fn take(&mut self, format: TexelFormat, bytes: &[u8]) {
        for (channel, bytes) in
            self.channels.iter_mut().zip(bytes.chunks(format.channel_bytes.into()))
        {
            *channel = little_endian(bytes) as u32;
        }
    }
}

impl Texture<'_> {
    /// The fault of an instruction that is meant for another layout.
    pub fn misuse(&self, kind: FetchKind, geometry: Geometry) -> Option<ImageFault> {
        use ImageLayout::*;
        let actual = self.image.layout;
        let used_as = match (geometry.is_cubemap, geometry.is_layered) {
            (true, true) => LayeredCubemap,
            (true, false) => Cubemap,
            (false, true) => Layered,
            _ if kind == FetchKind::ByIndex && actual == Indexed => Indexed,
            _ => Plain,
        };
        (used_as != actual).then_some(ImageFault::WrongLayout { actual, used_as })
    }
}
