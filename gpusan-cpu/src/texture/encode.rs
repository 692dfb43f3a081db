//! Turns a value into a channel of a texel, as a formatted store does.

use gpusan_core::image::{ChannelKind, TexelFormat};
use gpusan_ptx::op::Rounding;

use crate::alu::real::Format;

/// `bits` are a float's, unless the format holds plain integers. What does not fit is clamped.
pub fn encode(format: TexelFormat, bits: u32) -> u32 {
    let spare = 32 - 8 * u32::from(format.channel_bytes);
    let (signed, unsigned) = (i32::MAX >> spare, u32::MAX >> spare);
    let value = f64::from(f32::from_bits(bits));
    match (format.kind, format.is_normalized) {
        _ if spare == 0 => bits,
        (ChannelKind::Float, _) => {
            Format::F16.encode(Format::F32.decode(bits.into()), Rounding::Zero) as u32
        }
        (ChannelKind::Signed, true) => scaled(value.clamp(-1.0, 1.0), signed as u32),
        (ChannelKind::Unsigned, true) => scaled(value.clamp(0.0, 1.0), unsigned),
        (ChannelKind::Signed, false) => (bits as i32).clamp(!signed, signed) as u32,
        (ChannelKind::Unsigned, false) => bits.min(unsigned),
    }
}

/// That fraction of `most`, which is all ones. A card keeps four more bits of the fraction than `most` has,
/// and rounds a tie towards zero.
fn scaled(fraction: f64, most: u32) -> u32 {
    let bits = most.count_ones() + 4;
    let kept = (fraction.abs() * f64::from(1 << bits)) as u64;
    let steps = ((kept * u64::from(most) + (1 << (bits - 1)) - 1) >> bits) as u32;
    if fraction < 0.0 { steps.wrapping_neg() } else { steps }
}
