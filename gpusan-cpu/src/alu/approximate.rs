//! The functions for which the ISA states only an error bound.
//!
//! Each gives the true value to about half a unit in the last place, which is within that bound
//! but need not be the card's bits.

use gpusan_ptx::instruction::Opcode::*;
use gpusan_ptx::instruction::Type::*;
use gpusan_ptx::op::Qualifier::*;
use gpusan_ptx::op::Rounding;

use super::Semantics;
use super::form::AluForm;
use super::real::Format;
use super::scalar::{AluMode, Sources, elementwise, scalar};

pub fn select(form: &mut AluForm) -> Option<Semantics> {
    let ty = form.only_type()?;
    let precision = form.take_any(&[Approx, Full])?;
    let flushes = form.opcode != Tanh && !matches!(ty, F16 | F16x2) && form.take(Ftz);
    form.mode.flushes = flushes;
    let compute = match (form.opcode, ty) {
        (Div, F32) if precision == Full => {
            scalar!(|m, [a, b, ..]| result(m, value(m, a) / value(m, b)))
        }
        _ if precision == Full => return None,
        (Div, F32) => scalar!(divide_by_reciprocal),
        (Rcp, F32) => scalar!(|m, [a, ..]| result(m, value(m, a).recip())),
        (Rcp, F64) if flushes => scalar!(|m, [a, ..]| on_high_word(m, a, f64::recip)),
        (Rsqrt, F64) if flushes => scalar!(|m, [a, ..]| on_high_word(m, a, |x| x.sqrt().recip())),
        (Rsqrt, F32 | F64) => scalar!(|m, [a, ..]| result(m, value(m, a).sqrt().recip())),
        (Sqrt, F32) => scalar!(|m, [a, ..]| result(m, value(m, a).sqrt())),
        (Sin, F32) => scalar!(|m, [a, ..]| result(m, value(m, a).sin())),
        (Cos, F32) => scalar!(|m, [a, ..]| result(m, value(m, a).cos())),
        (Lg2, F32) => scalar!(|m, [a, ..]| result(m, value(m, a).log2())),
        (Ex2, F32 | F16 | F16x2 | Bf16 | Bf16x2) => {
            elementwise!(|m, [a, ..]| result(m, exp2(value(m, a))))
        }
        (Tanh, F32 | F16 | F16x2 | Bf16 | Bf16x2) => {
            elementwise!(|m, [a, ..]| result(m, value(m, a).tanh()))
        }
        _ => return None,
    };
    Some(form.uniform(compute, if form.opcode == Div { 2 } else { 1 }))
}

fn value(mode: &AluMode, bits: u64) -> f64 {
    mode.format().to_f64(mode.flush(bits))
}

fn result(mode: &AluMode, value: f64) -> u64 {
    mode.flush(match mode.ty {
        F32 if !value.is_nan() => (value as f32).to_bits().into(),
        _ => mode.format().encode(Format::F64.decode(value.to_bits()), Rounding::Nearest),
    })
}

/// `div.approx` multiplies by a reciprocal, which is flushed to zero when it is subnormal.
fn divide_by_reciprocal(mode: &AluMode, [a, b, ..]: Sources) -> u64 {
    let (a, b) = (value(mode, a), value(mode, b));
    result(mode, if b.abs() > 2f64.powi(126) { a * 0f64.copysign(b) } else { a / b })
}

/// The flushing `f64` forms read and write only the high 32 bits.
fn on_high_word(mode: &AluMode, bits: u64, function: fn(f64) -> f64) -> u64 {
    const HIGH_WORD: u64 = !0 << 32;
    match function(value(mode, bits & HIGH_WORD)) {
        nan if nan.is_nan() => 0x7fff_ffff << 32,
        number => result(mode, number) & HIGH_WORD,
    }
}

/// `2^x` over the range of `f32`, to 2^-27 of its value, in steps that vectorise.
#[inline(always)]
pub fn exp2(x: f64) -> f64 {
    /// Adding this leaves a small number's nearest integer in the sum's low bits.
    const SHIFTER: f64 = (3u64 << 51) as f64;
    let x = x.clamp(-200.0, 200.0);
    let shifted = x + SHIFTER;
    let t = (x - (shifted - SHIFTER)) * std::f64::consts::LN_2;
    let square = t * t;
    let low = (1.0 + t) + square * (1.0 / 2.0 + t * (1.0 / 6.0));
    let high = (1.0 / 24.0 + t * (1.0 / 120.0)) + square * (1.0 / 720.0 + t * (1.0 / 5040.0));
    (low + square * square * high) * f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52)
}
