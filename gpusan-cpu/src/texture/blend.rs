//! Turns the texels of a fetch into its four results.

use gpusan_core::image::{ChannelKind, ImageLayout};
use gpusan_ptx::op::{FetchKind, Rounding};

use super::{ONE, Tap, Texture};
use crate::alu::real::Format;

fn half_to_float(bits: u32) -> f32 {
    let magnitude = match bits & 0x7fff {
        rest @ 0x7c00.. => f32::from_bits(0x7f80_0000 | rest << 13),
        rest => f32::from_bits(rest << 13) * 2f32.powi(112),
    };
    if bits & 0x8000 == 0 { magnitude } else { -magnitude }
}

fn float_to_half(bits: u32) -> u32 {
    Format::F16.encode(Format::F32.decode(bits.into()), Rounding::Nearest) as u32
}

/// To a format's precision, with ties away from zero.
fn round_to(value: f64, format: Format) -> f32 {
    let exponent = (value.abs().to_bits() >> 52) as i32 - 1023;
    let step = 2f64.powi((exponent - format.fraction_bits as i32).max(format.least_exponent()));
    if value.is_finite() { ((value / step).round() * step) as f32 } else { value as f32 }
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

    /// What a texel would hold for a channel of the border's colour, which has no more precision.
    fn border(&self, channel: usize) -> u32 {
        let (format, colour) = (self.image.format, self.sampling.border[channel]);
        let all = u32::MAX >> (32 - 8 * u32::from(format.channel_bytes));
        let scaled = |least: f32, most: u32| {
            let steps = f64::from(colour.clamp(least, 1.0)) * f64::from(most);
            (steps.abs() - 0.5).ceil().copysign(steps) as i32 as u32
        };
        all & match (format.kind, self.sampling.reads_fractions) {
            _ if self.image.layout == ImageLayout::Indexed => 0,
            (ChannelKind::Float, _) if format.channel_bytes == 2 => float_to_half(colour.to_bits()),
            (ChannelKind::Float, _) | (_, false) => colour.to_bits(),
            (ChannelKind::Signed, true) => scaled(-1.0, all >> 1),
            (ChannelKind::Unsigned, true) => scaled(0.0, all),
        }
    }

    fn is_colour(&self, channel: usize) -> bool {
        let format = self.image.format;
        self.sampling.is_srgb
            && (format.kind, format.channel_bytes) == (ChannelKind::Unsigned, 1)
            && channel < 3
    }

    /// Rounds a filter's sum to the precision that a card gives it.
    fn round(&self, sum: f64, channel: usize) -> f32 {
        let format = self.image.format;
        let to_steps = |most: f64| (sum * most + 0.500_001).floor() as f32 / most as f32;
        match format.kind {
            ChannelKind::Float if format.channel_bytes == 4 => round_to(sum, Format::F32),
            ChannelKind::Float => round_to(sum, Format::F16),
            _ if self.is_colour(channel) => round_to(sum, Format::F16),
            ChannelKind::Signed => to_steps(i16::MAX.into()),
            ChannelKind::Unsigned => to_steps(u16::MAX.into()),
        }
    }

    /// The bits that a tap alone would give for a channel.
    fn value(&self, tap: &Tap, channel: usize) -> u32 {
        let format = self.image.format;
        if channel >= format.channels.into() {
            return 0;
        }
        let bits = if tap.address.is_some() { tap.channels[channel] } else { self.border(channel) };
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
                if self.is_colour(channel) { from_srgb(fraction) } else { fraction }.to_bits()
            }
        }
    }

    /// The same as a number. A fraction is not rounded to an `f32`, so that a sum's ties stay ties.
    fn exact_value(&self, tap: &Tap, channel: usize) -> f64 {
        let value = f64::from(f32::from_bits(self.value(tap, channel)));
        let format = self.image.format;
        if format.kind == ChannelKind::Float || self.is_colour(channel) {
            return value;
        }
        let bits =
            8 * u32::from(format.channel_bytes) - u32::from(format.kind == ChannelKind::Signed);
        let most = f64::from(u32::MAX >> (32 - bits));
        (value * most).round() / most
    }

    pub fn combine(&self, kind: FetchKind, taps: &[Tap]) -> [u32; 4] {
        let is_rounded = self.sampling.reads_fractions
            && self.sampling.is_filtered
            && kind == FetchKind::Filtered;
        std::array::from_fn(|index| match (kind, taps) {
            (FetchKind::Gather(channel), _) => self.value(&taps[index], channel),
            (_, [first, rest @ ..]) if rest.is_empty() && !is_rounded || !self.gives_floats() => {
                self.value(first, index)
            }
            _ => {
                let weighted = |tap| self.exact_value(tap, index) * tap.weight as f64;
                self.round(taps.iter().map(weighted).sum::<f64>() / ONE as f64, index).to_bits()
            }
        })
    }
}
