//! Turns the texels of a fetch into its four results.

use gpusan_core::image::{ChannelKind, ImageLayout};
use gpusan_ptx::op::FetchKind;

use super::{ONE, Tap, Texture};

fn half_to_float(bits: u32) -> f32 {
    let magnitude = match bits & 0x7fff {
        rest @ 0x7c00.. => f32::from_bits(0x7f80_0000 | rest << 13),
        rest => f32::from_bits(rest << 13) * 2f32.powi(112),
    };
    if bits & 0x8000 == 0 { magnitude } else { -magnitude }
}

fn from_srgb(value: f32) -> f32 {
    if value <= 0.04045 { value / 12.92 } else { ((value + 0.055) / 1.055).powf(2.4) }
}

impl Texture<'_> {
    fn gives_floats(&self) -> bool {
        self.image.format.kind == ChannelKind::Float || self.sampling.reads_fractions
    }

    /// Whether a result is more than the bits of one texel.
    pub fn computes(&self, kind: FetchKind) -> bool {
        let blends =
            self.sampling.is_filtered || self.sampling.blends_levels && self.image.levels.len() > 1;
        self.gives_floats() && self.image.format.channel_bytes < 4
            || blends && kind == FetchKind::Filtered
    }

    /// The bits that a tap alone would give for a channel.
    fn value(&self, tap: &Tap, channel: usize) -> u32 {
        let (format, bits) = (self.image.format, tap.channels[channel]);
        if channel >= format.channels.into() {
            return 0;
        }
        if tap.address.is_none() {
            return if self.image.layout == ImageLayout::Indexed {
                0
            } else {
                self.sampling.border[channel].to_bits()
            };
        }
        let spare = 32 - 8 * u32::from(format.channel_bytes);
        let signed = ((bits << spare) as i32) >> spare;
        match (format.kind, self.sampling.reads_fractions) {
            (ChannelKind::Float, _) if spare > 0 => half_to_float(bits).to_bits(),
            (ChannelKind::Float, _) | (ChannelKind::Unsigned, false) => bits,
            (ChannelKind::Signed, false) => signed as u32,
            (ChannelKind::Signed, true) => {
                (signed as f32 / (i32::MAX >> spare) as f32).max(-1.0).to_bits()
            }
            (ChannelKind::Unsigned, true) => {
                let fraction = bits as f32 / (u32::MAX >> spare) as f32;
                let is_colour = self.sampling.is_srgb && format.channel_bytes == 1 && channel < 3;
                if is_colour { from_srgb(fraction) } else { fraction }.to_bits()
            }
        }
    }

    pub fn combine(&self, kind: FetchKind, taps: &[Tap]) -> [u32; 4] {
        std::array::from_fn(|index| match (kind, taps) {
            (FetchKind::Gather(channel), _) => self.value(&taps[index], channel),
            (_, [first, rest @ ..]) if rest.is_empty() || !self.gives_floats() => {
                self.value(first, index)
            }
            _ => {
                let weighted =
                    |tap| f64::from(f32::from_bits(self.value(tap, index))) * tap.weight as f64;
                ((taps.iter().map(weighted).sum::<f64>() / ONE as f64) as f32).to_bits()
            }
        })
    }
}
