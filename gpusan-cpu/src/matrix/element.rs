//! Matrix elements as numbers. An `f64` holds every value of each type, and the sums of their
//! products exactly where they are integers.

use gpusan_ptx::instruction::Type;
use gpusan_ptx::op::MatrixElement::{self, Float, Integer};
use gpusan_ptx::op::Rounding;

use crate::alu::numerics::{Bfloat, Half, Narrow};
use crate::alu::real::Format;
use crate::registers::{Lanes, WARP};

/// The values of the elements that start at bit `shift` of the lanes' words.
pub fn decode(element: MatrixElement, words: &Lanes<u32>, shift: u32) -> Lanes<f64> {
    let raised = 32 - element.bits() - shift;
    match element {
        Float(Type::F16) => each(words, |word| Half::widen(word >> shift).into()),
        Float(Type::F32) => each(words, |word| f32::from_bits(word).into()),
        Float(Type::Bf16) => each(words, |word| Bfloat::widen(word >> shift).into()),
        Float(Type::Tf32) => each(words, |word| f32::from_bits(word & !0x1fff).into()),
        Float(ty) => each(words, |word| Format::of(ty).to_f64((word >> shift).into())),
        Integer { bits, is_signed: true } => {
            each(words, |word| ((word << raised) as i32 >> (32 - bits)).into())
        }
        Integer { bits, .. } => each(words, |word| (word << raised >> (32 - bits)).into()),
    }
}

/// The bits of an accumulator of up to 32 bits.
#[inline(always)]
pub fn encode(element: MatrixElement, value: f64, saturates: bool) -> u32 {
    match element {
        Float(Type::F32) if !value.is_nan() => (value as f32).to_bits(),
        Float(ty) => {
            Format::of(ty).encode(Format::F64.decode(value.to_bits()), Rounding::Nearest) as u32
        }
        Integer { .. } if saturates => value as i32 as u32,
        Integer { .. } => value as i64 as u32,
    }
}

#[inline(always)]
fn each(words: &Lanes<u32>, decode: impl Fn(u32) -> f64) -> Lanes<f64> {
    let mut values = [0.0; WARP];
    for lane in 0..WARP {
        values[lane] = decode(words[lane]);
    }
    values
}
