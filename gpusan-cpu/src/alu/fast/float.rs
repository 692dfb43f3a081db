//! Floating-point arithmetic.

use gpusan_ptx::instruction::Opcode::{self, *};
use gpusan_ptx::instruction::Type::{self, *};
use gpusan_ptx::op::Qualifier::{self, *};
use gpusan_ptx::op::Rounding::*;

use super::lanes::lanewise;
use super::vectors::SimdVersions;
use crate::alu::approximate::exp2;
use crate::alu::numerics::{
    Bfloat, Half, Narrow, flush, multiply_add_down, multiply_add_flushing, multiply_add_to_zero,
    multiply_add_up,
};

/// The lesser (`<`, `|`) or greater (`>`, `&`) number. Of two zeros, their bits choose the sign.
macro_rules! extremum {
    ($ty:ty, $a:expr, $b:expr, $wins:tt, $join:tt) => {{
        let (a, b) = ($a, $b);
        let winner = if (b $wins a) | (a.is_nan() & !b.is_nan()) { b } else { a };
        if a == b { <$ty>::from_bits(a.to_bits() $join b.to_bits()) } else { winner }
    }};
}

/// An `f32` has more than twice the digits of these types, so rounding a sum or a product twice
/// gives what rounding it once would.
macro_rules! on_16_bits {
    ($opcode:expr, $ty:ty) => {
        Some(match $opcode {
            Add => lanewise!(|a: u32, b: u32| <$ty>::narrow(<$ty>::widen(a) + <$ty>::widen(b))),
            Sub => lanewise!(|a: u32, b: u32| <$ty>::narrow(<$ty>::widen(a) - <$ty>::widen(b))),
            Mul => lanewise!(|a: u32, b: u32| <$ty>::narrow(<$ty>::widen(a) * <$ty>::widen(b))),
            Fma => lanewise!(|a: u32, b: u32, c: u32| <$ty>::multiply_add(a, b, c)),
            Neg => lanewise!(|a: u32| <$ty>::narrow(-<$ty>::widen(a))),
            Min => lanewise!(|a: u32, b: u32| {
                <$ty>::narrow(extremum!(f32, <$ty>::widen(a), <$ty>::widen(b), <, |))
            }),
            Max => lanewise!(|a: u32, b: u32| {
                <$ty>::narrow(extremum!(f32, <$ty>::widen(a), <$ty>::widen(b), >, &))
            }),
            _ => return None,
        })
    };
}

pub fn select(opcode: Opcode, qualifiers: &[Qualifier], ty: Type) -> Option<SimdVersions> {
    match (ty, qualifiers) {
        (F32, [rest @ .., Ftz]) => single_flushing(opcode, rest),
        (F32, _) => single(opcode, qualifiers),
        (F64, []) => double(opcode),
        (F16, []) => on_16_bits!(opcode, Half),
        (Bf16, []) => on_16_bits!(opcode, Bfloat),
        (F16x2, []) => half_pairs(opcode),
        _ => None,
    }
}

fn single(opcode: Opcode, qualifiers: &[Qualifier]) -> Option<SimdVersions> {
    Some(match (opcode, qualifiers) {
        (Add, []) => lanewise!(|a: f32, b: f32| a + b),
        (Sub, []) => lanewise!(|a: f32, b: f32| a - b),
        (Mul, []) => lanewise!(|a: f32, b: f32| a * b),
        (Fma | Mad, []) => lanewise!(|a: f32, b: f32, c: f32| a.mul_add(b, c)),
        (Fma, [Round(Down)]) => lanewise!(|a: f32, b: f32, c: f32| multiply_add_down(a, b, c)),
        (Fma, [Round(Up)]) => lanewise!(|a: f32, b: f32, c: f32| multiply_add_up(a, b, c)),
        (Add, [Round(Zero)]) => lanewise!(|a: f32, b: f32| multiply_add_to_zero(a, 1.0, b)),
        (Div, [] | [Full]) => lanewise!(|a: f32, b: f32| a / b),
        (Div, [Approx]) => lanewise!(|a: f32, b: f32| divide_by_reciprocal(a, b)),
        (Rcp, [] | [Approx]) => lanewise!(|a: f32| 1.0 / a),
        (Sqrt, [] | [Approx]) => lanewise!(|a: f32| a.sqrt()),
        (Rsqrt, [Approx]) => lanewise!(|a: f32| f64::from(a).sqrt().recip() as f32),
        (Ex2, [Approx]) => lanewise!(|a: f32| exp2(a.into()) as f32),
        (Neg, []) => lanewise!(|a: f32| -a),
        (Abs, []) => lanewise!(|a: f32| a.abs()),
        (Min, []) => lanewise!(|a: f32, b: f32| extremum!(f32, a, b, <, |)),
        (Max, []) => lanewise!(|a: f32, b: f32| extremum!(f32, a, b, >, &)),
        (Copysign, []) => lanewise!(|a: f32, b: f32| b.copysign(a).to_bits()),
        _ => return None,
    })
}

fn single_flushing(opcode: Opcode, qualifiers: &[Qualifier]) -> Option<SimdVersions> {
    Some(match (opcode, qualifiers) {
        (Add, []) => lanewise!(|a: f32, b: f32| flush(flush(a) + flush(b))),
        (Sub, []) => lanewise!(|a: f32, b: f32| flush(flush(a) - flush(b))),
        (Mul, []) => lanewise!(|a: f32, b: f32| multiply_add_flushing(a, b, -0.0)),
        (Fma | Mad, []) => {
            lanewise!(|a: f32, b: f32, c: f32| multiply_add_flushing(a, b, c))
        }
        (Div, [Approx]) => {
            lanewise!(|a: f32, b: f32| flush(divide_by_reciprocal(flush(a), flush(b))))
        }
        (Rcp, [Approx]) => lanewise!(|a: f32| flush(1.0 / flush(a))),
        (Sqrt, [Approx]) => lanewise!(|a: f32| flush(a).sqrt()),
        (Rsqrt, [Approx]) => lanewise!(|a: f32| f64::from(flush(a)).sqrt().recip() as f32),
        (Ex2, [Approx]) => lanewise!(|a: f32| flush(exp2(a.into()) as f32)),
        (Neg, []) => lanewise!(|a: f32| -flush(a)),
        (Abs, []) => lanewise!(|a: f32| flush(a).abs()),
        (Min, []) => lanewise!(|a: f32, b: f32| extremum!(f32, flush(a), flush(b), <, |)),
        (Max, []) => lanewise!(|a: f32, b: f32| extremum!(f32, flush(a), flush(b), >, &)),
        _ => return None,
    })
}

/// Which NaN these give is the processor's choice, as it is the assembler's on a card.
fn double(opcode: Opcode) -> Option<SimdVersions> {
    Some(match opcode {
        Add => lanewise!(|a: f64, b: f64| a + b),
        Sub => lanewise!(|a: f64, b: f64| a - b),
        Mul => lanewise!(|a: f64, b: f64| a * b),
        Fma | Mad => lanewise!(|a: f64, b: f64, c: f64| a.mul_add(b, c)),
        Div => lanewise!(|a: f64, b: f64| a / b),
        Rcp => lanewise!(|a: f64| 1.0 / a),
        Sqrt => lanewise!(|a: f64| a.sqrt()),
        Neg => lanewise!(|a: f64| -a),
        Abs => lanewise!(|a: f64| a.abs()),
        Min => lanewise!(|a: f64, b: f64| extremum!(f64, a, b, <, |)),
        Max => lanewise!(|a: f64, b: f64| extremum!(f64, a, b, >, &)),
        _ => return None,
    })
}

fn half_pairs(opcode: Opcode) -> Option<SimdVersions> {
    Some(match opcode {
        Add => lanewise!(|a: u32, b: u32| each_half(a, b, |a, b| a + b)),
        Mul => lanewise!(|a: u32, b: u32| each_half(a, b, |a, b| a * b)),
        Fma => lanewise!(|a: u32, b: u32, c: u32| {
            Half::multiply_add(a, b, c) | Half::multiply_add(a >> 16, b >> 16, c >> 16) << 16
        }),
        _ => return None,
    })
}

#[inline(always)]
fn each_half(a: u32, b: u32, operation: impl Fn(f32, f32) -> f32) -> u32 {
    let low = Half::narrow(operation(Half::widen(a), Half::widen(b)));
    low | Half::narrow(operation(Half::widen(a >> 16), Half::widen(b >> 16))) << 16
}

#[inline(always)]
fn divide_by_reciprocal(a: f32, b: f32) -> f32 {
    a / if b.abs() > 1.0 / f32::MIN_POSITIVE { f32::INFINITY.copysign(b) } else { b }
}
