//! Matrix elements as numbers. An `f64` holds every value of each type, and the sums of their
//! products exactly where they are integers.

use gpusan_ptx::instruction::Type;
use gpusan_ptx::op::MatrixElement::{self, Float, Integer};

use crate::alu::numerics::{Bfloat, Half, Narrow, low_word, rounded_to_odd};
use crate::alu::real::Format;
use crate::registers::{Lanes, WARP};

/// The values of the elements that start at bit `shift` of the lanes' words.
#[inline(always)]
pub fn decode(element: MatrixElement, words: &Lanes<u32>, shift: u32, values: &mut Lanes<f64>) {
    let raised = 32 - element.bits() - shift;
    match element {
        Float(Type::F16) => each(words, values, |word| Half::widen(word >> shift).into()),
        Float(Type::F32) => each(words, values, |word| f32::from_bits(word).into()),
        Float(Type::Bf16) => each(words, values, |word| Bfloat::widen(word >> shift).into()),
        Float(Type::Tf32) => each(words, values, |word| f32::from_bits(word & !0x1fff).into()),
        Float(Type::E5m2) => each(words, values, |word| Half::widen(word >> shift << 8).into()),
        Float(Type::E4m3) => each(words, values, |word| widen_e4m3(word >> shift).into()),
        Float(ty) => each(words, values, |word| Format::of(ty).to_f64((word >> shift).into())),
        Integer { bits, is_signed: true } => {
            each(words, values, |word| ((word << raised) as i32 >> (32 - bits)).into())
        }
        Integer { bits, .. } => each(words, values, |word| (word << raised >> (32 - bits)).into()),
    }
}

/// Its bits are those of an `f16` that is 256 times smaller, but for the one NaN.
#[inline(always)]
fn widen_e4m3(byte: u32) -> f32 {
    let value = 256.0 * Half::widen((byte & 0x80) << 8 | (byte & 0x7f) << 7);
    if byte & 0x7f == 0x7f { f32::NAN } else { value }
}

/// A register of accumulators, from the values of each of its parts.
#[inline(always)]
pub fn encode(
    element: MatrixElement,
    parts: &[Lanes<f64>],
    saturates: bool,
    words: &mut Lanes<u32>,
) {
    let (low, high) = (&parts[0], &parts[parts.len() - 1]);
    match element {
        Float(Type::F32) => {
            each(low, words, |sum| if sum.is_nan() { 0x7fff_ffff } else { (sum as f32).to_bits() })
        }
        Float(_) => {
            for (lane, word) in words.iter_mut().enumerate() {
                *word = Half::narrow(rounded_to_odd(low[lane]))
                    | Half::narrow(rounded_to_odd(high[lane])) << 16;
            }
        }
        Integer { .. } if saturates => {
            each(low, words, |sum| low_word(sum.clamp(i32::MIN.into(), i32::MAX.into())))
        }
        Integer { .. } => each(low, words, low_word),
    }
}

#[inline(always)]
fn each<A: Copy, B>(from: &Lanes<A>, to: &mut Lanes<B>, convert: impl Fn(A) -> B) {
    let from = *from;
    for lane in 0..WARP {
        to[lane] = convert(from[lane]);
    }
}

#[cfg(test)]
mod tests {
    use gpusan_ptx::op::Rounding;

    use super::*;
    use crate::random::SplitMix;

    #[test]
    fn bytes_decode_as_their_formats_say() {
        for (ty, byte) in (0..256).flat_map(|byte| [(Type::E4m3, byte), (Type::E5m2, byte)]) {
            let (mut values, exact) = ([0.0; WARP], Format::of(ty).to_f64(byte.into()));
            decode(Float(ty), &[byte << 8 | 0xff_00ff; WARP], 8, &mut values);
            assert!(values[0].to_bits() == exact.to_bits() || values[0].is_nan() && exact.is_nan());
        }
    }

    #[test]
    fn sums_are_rounded_to_halves_once() {
        let mut random = SplitMix::new(4);
        for _ in 0..20_000 {
            // Ties between two halves, and their closest neighbours.
            let tie = (990 + random.below(52)) << 52 | random.below(1 << 11) << 41;
            let (bits, mut words) =
                ((tie + random.below(3) - 1) | random.below(2) << 63, [0; WARP]);
            encode(
                Float(Type::F16),
                &[[f64::from_bits(bits); WARP], [0.0; WARP]],
                false,
                &mut words,
            );
            let exact = Format::of(Type::F16).encode(Format::F64.decode(bits), Rounding::Nearest);
            assert_eq!(u64::from(words[0]), exact, "{bits:x}");
        }
    }
}
