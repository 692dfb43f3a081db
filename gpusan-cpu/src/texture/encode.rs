//! Turns a value into a channel of a texel, as a formatted store does.

use gpusan_core::image::{ChannelKind, TexelFormat};
use gpusan_ptx::op::Rounding;

use crate::alu::real::Format;

/// `bits` are a float's, unless the format holds plain integers. What does not fit is clamped.
pub fn encode(format: TexelFormat, bits: u32) -> u32 {
    let spare = 32 - 8 * u32::from(format.channel_bytes);
    let (signed, unsigned) = (i32::MAX >> spare, u32::MAX >> spare);
    let scaled = |least: f64, most: f64| {
        (f64::from(f32::from_bits(bits)).clamp(least, 1.0) * most).round_ties_even() as i32 as u32
    };
    match (format.kind, format.is_normalized) {
        _ if spare == 0 => bits,
        (ChannelKind::Float, _) => {
            Format::F16.encode(Format::F32.decode(bits.into()), Rounding::Zero) as u32
        }
        (ChannelKind::Signed, true) => scaled(-1.0, signed.into()),
        (ChannelKind::Unsigned, true) => scaled(0.0, unsigned.into()),
        (ChannelKind::Signed, false) => (bits as i32).clamp(!signed, signed) as u32,
        (ChannelKind::Unsigned, false) => bits.min(unsigned),
    }
}
