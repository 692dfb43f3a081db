//! The types of matrix elements. An `f64` holds every value of each, and the sums of their products
//! exactly where they are integers.

use gpusan_ptx::instruction::{Modifier, Type};

use crate::alu::numerics::{Bfloat, Half, Narrow};
use crate::alu::real::{Format, Rounding};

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

    /// The value of the element in the low bits of `word`.
    #[inline(always)]
    pub fn decode(self, word: u32) -> f64 {
        match self {
            Self::Float(Type::F16) => Half::widen(word).into(),
            Self::Float(Type::Bf16) => Bfloat::widen(word).into(),
            Self::Float(Type::Tf32) => f32::from_bits(word & !0x1fff).into(),
            Self::Float(Type::F32) => f32::from_bits(word).into(),
            Self::Float(ty) => Format::of(ty).to_f64(word.into()),
            Self::Integer { bits, is_signed: true } => {
                ((word << (32 - bits)) as i32 >> (32 - bits)).into()
            }
            Self::Integer { bits, .. } => (word << (32 - bits) >> (32 - bits)).into(),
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
