//! The types of matrix elements. An `f64` holds every value of each, and the sums of their products
//! exactly where they are integers.

use gpusan_ptx::instruction::{Modifier, Type};

use crate::alu::numerics::{Bfloat, Half, Narrow};
use crate::alu::real::{Format, Rounding};
use crate::registers::{Lanes, WARP};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Float(Type),
    Integer { bits: u32, is_signed: bool },
}

impl Element {
    pub const BIT: Self = Self::Integer { bits: 1, is_signed: false };
    pub const S32: Self = Self::Integer { bits: 32, is_signed: true };
    pub const F16: Self = Self::Float(Type::F16);
    pub const F32: Self = Self::Float(Type::F32);
    pub const F64: Self = Self::Float(Type::F64);

    pub fn named_by(modifier: &Modifier) -> Option<Self> {
        use Type::*;
        match modifier {
            &Modifier::Type(ty @ (E4m3 | E5m2 | F16 | Bf16 | Tf32 | F32 | F64)) => {
                Some(Self::Float(ty))
            }
            Modifier::Type(ty @ (U8 | S8 | S32)) => {
                Some(Self::Integer { bits: ty.bits(), is_signed: ty.is_signed() })
            }
            Modifier::Word(word) if word == "b1" => Some(Self::BIT),
            Modifier::Word(word) if word == "u4" || word == "s4" => {
                Some(Self::Integer { bits: 4, is_signed: word == "s4" })
            }
            _ => None,
        }
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Float(ty) => ty.bits(),
            Self::Integer { bits, .. } => bits,
        }
    }

    pub fn per_register(self) -> usize {
        (32 / self.bits()).max(1) as usize
    }

    pub fn is_accumulator(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64 | Self::S32)
    }

    /// The values of the elements that start at bit `shift` of the lanes' words.
    pub fn decode(self, words: &Lanes<u32>, shift: u32) -> Lanes<f64> {
        let raised = 32 - self.bits() - shift;
        match self {
            Self::F16 => each(words, |word| Half::widen(word >> shift).into()),
            Self::F32 => each(words, |word| f32::from_bits(word).into()),
            Self::Float(Type::Bf16) => each(words, |word| Bfloat::widen(word >> shift).into()),
            Self::Float(Type::Tf32) => each(words, |word| f32::from_bits(word & !0x1fff).into()),
            Self::Float(ty) => each(words, |word| Format::of(ty).to_f64((word >> shift).into())),
            Self::Integer { bits, is_signed: true } => {
                each(words, |word| ((word << raised) as i32 >> (32 - bits)).into())
            }
            Self::Integer { bits, .. } => {
                each(words, |word| (word << raised >> (32 - bits)).into())
            }
        }
    }

    /// The bits of an accumulator of up to 32 bits.
    #[inline(always)]
    pub fn encode(self, value: f64, saturates: bool) -> u32 {
        match self {
            Self::F32 if !value.is_nan() => (value as f32).to_bits(),
            Self::Float(ty) => {
                Format::of(ty).encode(Format::F64.decode(value.to_bits()), Rounding::Nearest) as u32
            }
            Self::Integer { .. } if saturates => value as i32 as u32,
            Self::Integer { .. } => value as i64 as u32,
        }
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
