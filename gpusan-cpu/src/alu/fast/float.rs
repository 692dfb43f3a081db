//! Floating-point arithmetic.

use gpusan_ptx::instruction::Type::{self, *};

use super::lanes::lanewise;
use super::vectors::Variants;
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
    ($name:expr, $ty:ty) => {
        Some(match $name {
            "add" => lanewise!(|a: u32, b: u32| <$ty>::narrow(<$ty>::widen(a) + <$ty>::widen(b))),
            "sub" => lanewise!(|a: u32, b: u32| <$ty>::narrow(<$ty>::widen(a) - <$ty>::widen(b))),
            "mul" => lanewise!(|a: u32, b: u32| <$ty>::narrow(<$ty>::widen(a) * <$ty>::widen(b))),
            "fma" => lanewise!(|a: u32, b: u32, c: u32| <$ty>::multiply_add(a, b, c)),
            "neg" => lanewise!(|a: u32| <$ty>::narrow(-<$ty>::widen(a))),
            "min" => lanewise!(|a: u32, b: u32| {
                <$ty>::narrow(extremum!(f32, <$ty>::widen(a), <$ty>::widen(b), <, |))
            }),
            "max" => lanewise!(|a: u32, b: u32| {
                <$ty>::narrow(extremum!(f32, <$ty>::widen(a), <$ty>::widen(b), >, &))
            }),
            _ => return None,
        })
    };
}

pub fn select(name: &str, ty: Type) -> Option<Variants> {
    match ty {
        F32 => single(name).or_else(|| single_flushing(name)),
        F64 => double(name),
        F16 => on_16_bits!(name, Half),
        Bf16 => on_16_bits!(name, Bfloat),
        F16x2 => half_pairs(name),
        _ => None,
    }
}

fn single(name: &str) -> Option<Variants> {
    Some(match name {
        "add" => lanewise!(|a: f32, b: f32| a + b),
        "sub" => lanewise!(|a: f32, b: f32| a - b),
        "mul" => lanewise!(|a: f32, b: f32| a * b),
        "fma" | "mad" => lanewise!(|a: f32, b: f32, c: f32| a.mul_add(b, c)),
        "fma.rm" => lanewise!(|a: f32, b: f32, c: f32| multiply_add_down(a, b, c)),
        "fma.rp" => lanewise!(|a: f32, b: f32, c: f32| multiply_add_up(a, b, c)),
        "add.rz" => lanewise!(|a: f32, b: f32| multiply_add_to_zero(a, 1.0, b)),
        "div" | "div.full" => lanewise!(|a: f32, b: f32| a / b),
        "div.approx" => lanewise!(|a: f32, b: f32| divide_by_reciprocal(a, b)),
        "rcp" | "rcp.approx" => lanewise!(|a: f32| 1.0 / a),
        "sqrt" | "sqrt.approx" => lanewise!(|a: f32| a.sqrt()),
        "rsqrt.approx" => lanewise!(|a: f32| f64::from(a).sqrt().recip() as f32),
        "ex2.approx" => lanewise!(|a: f32| exp2(a.into()) as f32),
        "neg" => lanewise!(|a: f32| -a),
        "abs" => lanewise!(|a: f32| a.abs()),
        "min" => lanewise!(|a: f32, b: f32| extremum!(f32, a, b, <, |)),
        "max" => lanewise!(|a: f32, b: f32| extremum!(f32, a, b, >, &)),
        "copysign" => lanewise!(|a: f32, b: f32| b.copysign(a).to_bits()),
        _ => return None,
    })
}

fn single_flushing(name: &str) -> Option<Variants> {
    Some(match name.strip_suffix(".ftz")? {
        "add" => lanewise!(|a: f32, b: f32| flush(flush(a) + flush(b))),
        "sub" => lanewise!(|a: f32, b: f32| flush(flush(a) - flush(b))),
        "mul" => lanewise!(|a: f32, b: f32| multiply_add_flushing(a, b, -0.0)),
        "fma" | "mad" => {
            lanewise!(|a: f32, b: f32, c: f32| multiply_add_flushing(a, b, c))
        }
        "div.approx" => lanewise!(|a: f32, b: f32| flush(divide_by_reciprocal(flush(a), flush(b)))),
        "rcp.approx" => lanewise!(|a: f32| flush(1.0 / flush(a))),
        "sqrt.approx" => lanewise!(|a: f32| flush(a).sqrt()),
        "rsqrt.approx" => lanewise!(|a: f32| f64::from(flush(a)).sqrt().recip() as f32),
        "ex2.approx" => lanewise!(|a: f32| flush(exp2(a.into()) as f32)),
        "neg" => lanewise!(|a: f32| -flush(a)),
        "abs" => lanewise!(|a: f32| flush(a).abs()),
        "min" => lanewise!(|a: f32, b: f32| extremum!(f32, flush(a), flush(b), <, |)),
        "max" => lanewise!(|a: f32, b: f32| extremum!(f32, flush(a), flush(b), >, &)),
        _ => return None,
    })
}

/// Which NaN these give is the processor's choice, as it is the assembler's on a card.
fn double(name: &str) -> Option<Variants> {
    Some(match name {
        "add" => lanewise!(|a: f64, b: f64| a + b),
        "sub" => lanewise!(|a: f64, b: f64| a - b),
        "mul" => lanewise!(|a: f64, b: f64| a * b),
        "fma" | "mad" => lanewise!(|a: f64, b: f64, c: f64| a.mul_add(b, c)),
        "div" => lanewise!(|a: f64, b: f64| a / b),
        "rcp" => lanewise!(|a: f64| 1.0 / a),
        "sqrt" => lanewise!(|a: f64| a.sqrt()),
        "neg" => lanewise!(|a: f64| -a),
        "abs" => lanewise!(|a: f64| a.abs()),
        "min" => lanewise!(|a: f64, b: f64| extremum!(f64, a, b, <, |)),
        "max" => lanewise!(|a: f64, b: f64| extremum!(f64, a, b, >, &)),
        _ => return None,
    })
}

fn half_pairs(name: &str) -> Option<Variants> {
    Some(match name {
        "add" => lanewise!(|a: u32, b: u32| each_half(a, b, |a, b| a + b)),
        "mul" => lanewise!(|a: u32, b: u32| each_half(a, b, |a, b| a * b)),
        "fma" => lanewise!(|a: u32, b: u32, c: u32| {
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
