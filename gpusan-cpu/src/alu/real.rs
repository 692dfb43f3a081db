//! Floating-point arithmetic that is exact until it is rounded, once, into any of PTX's formats.

use std::ops::{Div, Mul, Neg};

use gpusan_ptx::instruction::Type;
use gpusan_ptx::op::Rounding;

use super::numerics::{Bfloat, Half, Narrow};

fn is_away_from_zero(rounding: Rounding, negative: bool) -> bool {
    rounding == if negative { Rounding::Down } else { Rounding::Up }
}

/// `magnitude / 2^shift`, rounded to an integer. The magnitude is below 2^127.
fn shift_right(rounding: Rounding, negative: bool, magnitude: u128, shift: u32) -> u128 {
    if shift >= 128 {
        return u128::from(magnitude != 0 && is_away_from_zero(rounding, negative));
    }
    let kept = magnitude >> shift;
    let lost = magnitude - (kept << shift);
    let goes_up = match rounding {
        Rounding::Nearest => 2 * lost + (kept & 1) > 1 << shift,
        _ => lost != 0 && is_away_from_zero(rounding, negative),
    };
    kept + u128::from(goes_up)
}

/// A number with as many digits as its computation needs.
#[derive(Clone, Copy, Debug)]
pub struct Real {
    pub negative: bool,
    pub magnitude: Magnitude,
}

#[derive(Clone, Copy, Debug)]
pub enum Magnitude {
    Zero,
    /// `digits * 2^exponent`. Where digits were lost, the lowest is set, far below any that a
    /// format keeps, which rounds as they would have.
    Finite(u128, i32),
    Infinite,
    Nan,
}

use Magnitude::*;

/// Moves the highest digit to bit `top`.
fn normalise(digits: u128, exponent: i32, top: u32) -> (u128, i32) {
    let shift = top - digits.ilog2();
    (digits << shift, exponent - shift as i32)
}

impl Real {
    pub const NAN: Self = Self { negative: false, magnitude: Nan };

    pub fn new(negative: bool, digits: u128, exponent: i32) -> Self {
        Self { negative, magnitude: if digits == 0 { Zero } else { Finite(digits, exponent) } }
    }

    pub fn from_integer(value: i128) -> Self {
        Self::new(value < 0, value.unsigned_abs(), 0)
    }

    pub fn is_nan(self) -> bool {
        matches!(self.magnitude, Nan)
    }

    /// The sum; `rounding` only decides the sign of a zero.
    pub fn plus(self, other: Self, rounding: Rounding) -> Self {
        let same_sign = self.negative == other.negative;
        let cancelled = Self { negative: rounding == Rounding::Down, magnitude: Zero };
        let (a, b) = match (self.magnitude, other.magnitude) {
            (Nan, _) | (_, Nan) => return Self::NAN,
            (Infinite, Infinite) if !same_sign => return Self::NAN,
            (Zero, Zero) if !same_sign => return cancelled,
            (Infinite, _) | (_, Zero) => return self,
            (_, Infinite) | (Zero, _) => return other,
            (Finite(a, x), Finite(b, y)) => (normalise(a, x, 125), normalise(b, y, 125)),
        };
        let (large, small, negative) =
            if (a.1, a.0) >= (b.1, b.0) { (a, b, self.negative) } else { (b, a, other.negative) };
        let shift = (large.1 - small.1).min(127);
        let aligned = small.0 >> shift | u128::from(small.0 & ((1 << shift) - 1) != 0);
        match if same_sign { large.0 + aligned } else { large.0 - aligned } {
            0 => cancelled,
            digits => Self::new(negative, digits, large.1),
        }
    }

    pub fn sqrt(self) -> Self {
        match self.magnitude {
            Zero | Nan => self,
            _ if self.negative => Self::NAN,
            Infinite => self,
            Finite(digits, exponent) => {
                let (digits, exponent) = normalise(digits, exponent, 125);
                let square = digits << (exponent & 1);
                let root = square.isqrt();
                Self::new(false, root | u128::from(root * root != square), exponent >> 1)
            }
        }
    }

    /// The integer that it rounds to.
    pub fn round(self, rounding: Rounding) -> Self {
        match self.magnitude {
            Finite(digits, exponent @ ..0) => {
                let digits = shift_right(rounding, self.negative, digits, exponent.unsigned_abs());
                Self::new(self.negative, digits, 0)
            }
            _ => self,
        }
    }

    /// The integer that it rounds to, or one beyond every type's range; `None` for a NaN.
    pub fn to_integer(self, rounding: Rounding) -> Option<i128> {
        let magnitude = match self.round(rounding).magnitude {
            Nan => return None,
            Zero => 0,
            Finite(digits, exponent @ ..=64) => (digits as i128) << exponent,
            _ => i128::MAX,
        };
        Some(if self.negative { -magnitude } else { magnitude })
    }
}

impl Neg for Real {
    type Output = Self;

    fn neg(self) -> Self {
        Self { negative: !self.negative, ..self }
    }
}

impl Mul for Real {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let magnitude = match (self.magnitude, other.magnitude) {
            (Nan, _) | (_, Nan) | (Zero, Infinite) | (Infinite, Zero) => Nan,
            (Infinite, _) | (_, Infinite) => Infinite,
            (Zero, _) | (_, Zero) => Zero,
            (Finite(a, x), Finite(b, y)) => Finite(a * b, x + y),
        };
        Self { negative: self.negative != other.negative, magnitude }
    }
}

impl Div for Real {
    type Output = Self;

    fn div(self, other: Self) -> Self {
        let magnitude = match (self.magnitude, other.magnitude) {
            (Nan, _) | (_, Nan) | (Zero, Zero) | (Infinite, Infinite) => Nan,
            (Infinite, _) | (_, Zero) => Infinite,
            (Zero, _) | (_, Infinite) => Zero,
            (Finite(a, x), Finite(b, y)) => {
                let (a, x) = normalise(a, x, 125);
                Finite((a / b) | u128::from(a % b != 0), x - y)
            }
        };
        Self { negative: self.negative != other.negative, magnitude }
    }
}

/// A binary floating-point format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    exponent_bits: u32,
    pub fraction_bits: u32,
}

impl Format {
    /// The one format without infinities: it spends all but one of their codes on numbers.
    pub const E4M3: Self = Self { exponent_bits: 4, fraction_bits: 3 };
    pub const E5M2: Self = Self { exponent_bits: 5, fraction_bits: 2 };
    pub const F16: Self = Self { exponent_bits: 5, fraction_bits: 10 };
    pub const BF16: Self = Self { exponent_bits: 8, fraction_bits: 7 };
    /// In a register, it fills the high bits of an `f32`.
    pub const TF32: Self = Self { exponent_bits: 8, fraction_bits: 10 };
    pub const F32: Self = Self { exponent_bits: 8, fraction_bits: 23 };
    pub const F64: Self = Self { exponent_bits: 11, fraction_bits: 52 };

    /// The format of a floating-point type, or of each half of a packed one.
    pub fn of(ty: Type) -> Self {
        match ty {
            Type::E4m3 | Type::E4m3x2 => Self::E4M3,
            Type::E5m2 | Type::E5m2x2 => Self::E5M2,
            Type::F16 | Type::F16x2 => Self::F16,
            Type::Bf16 | Type::Bf16x2 => Self::BF16,
            Type::Tf32 => Self::TF32,
            Type::F64 => Self::F64,
            _ => Self::F32,
        }
    }

    pub fn sign(self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// The bits of the magnitude.
    pub fn abs(self, bits: u64) -> u64 {
        bits & (self.sign() - 1)
    }

    /// `bits` without whatever lies above the format.
    pub fn trim(self, bits: u64) -> u64 {
        bits & self.sign() | self.abs(bits)
    }

    /// The NaN that the card's arithmetic makes.
    pub fn nan(self) -> u64 {
        if self == Self::F64 { 0xfff8 << 48 } else { self.sign() - 1 }
    }

    /// The code that follows the largest number.
    pub fn infinity(self) -> u64 {
        if self == Self::E4M3 { self.nan() } else { self.sign() - self.least_normal() }
    }

    pub fn least_normal(self) -> u64 {
        1 << self.fraction_bits
    }

    pub fn one(self) -> u64 {
        ((1 - self.least_exponent()) as u64) << self.fraction_bits
    }

    /// The exponent of the least normal number.
    pub fn least_exponent(self) -> i32 {
        2 - (1 << (self.exponent_bits - 1))
    }

    pub fn is_nan(self, bits: u64) -> bool {
        self.abs(bits) > self.infinity() || self.abs(bits) == self.nan()
    }

    /// `bits`, or a zero of the same sign in place of a subnormal number.
    pub fn flush(self, bits: u64) -> u64 {
        if self.abs(bits) < self.least_normal() { bits & self.sign() } else { self.trim(bits) }
    }

    pub fn decode(self, bits: u64) -> Real {
        let negative = bits & self.sign() != 0;
        if self.abs(bits) >= self.infinity() {
            return Real { negative, magnitude: if self.is_nan(bits) { Nan } else { Infinite } };
        }
        let binade = (self.abs(bits) >> self.fraction_bits).saturating_sub(1);
        let digits = self.abs(bits) - (binade << self.fraction_bits);
        let exponent = self.least_exponent() + binade as i32 - self.fraction_bits as i32;
        Real::new(negative, digits.into(), exponent)
    }

    pub fn encode(self, value: Real, rounding: Rounding) -> u64 {
        let magnitude = match value.magnitude {
            Nan => return self.nan(),
            Zero => 0,
            Infinite => self.infinity(),
            Finite(digits, exponent) => {
                let (digits, exponent) = normalise(digits, exponent, 126);
                let top = (exponent + 126).max(self.least_exponent());
                let shift = (top - exponent) as u32 - self.fraction_bits;
                // The leading digit, and a carry out of the rounding, add to the exponent's field.
                let code = (((top - self.least_exponent()) as u128) << self.fraction_bits)
                    + shift_right(rounding, value.negative, digits, shift);
                let overflows =
                    rounding == Rounding::Nearest || is_away_from_zero(rounding, value.negative);
                code.min((self.infinity() - u64::from(!overflows)).into()) as u64
            }
        };
        magnitude | if value.negative { self.sign() } else { 0 }
    }

    /// Gives zero for a number that is below the normal ones even when rounded to all its digits.
    pub fn encode_flushing(self, value: Real, rounding: Rounding) -> u64 {
        let doubled = self.encode(value * Real::new(false, 1, 1), rounding);
        if self.abs(doubled) < 2 * self.least_normal() {
            doubled & self.sign()
        } else {
            self.encode(value, rounding)
        }
    }

    /// The same number as an `f64`, which holds every format's exactly.
    pub fn to_f64(self, bits: u64) -> f64 {
        match self {
            Self::F64 => f64::from_bits(bits),
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::F16 => Half::widen(bits as u32).into(),
            Self::BF16 => Bfloat::widen(bits as u32).into(),
            _ => f64::from_bits(Self::F64.encode(self.decode(bits), Rounding::Nearest)),
        }
    }
}
