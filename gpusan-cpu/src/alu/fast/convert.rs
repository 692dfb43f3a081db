//! `cvt`.

use gpusan_ptx::instruction::Type::{self, *};
use gpusan_ptx::op::Qualifier::{self, *};
use gpusan_ptx::op::Rounding::*;

use super::lanes::lanewise;
use super::vectors::SimdVersions;
use crate::alu::numerics::{Bfloat, Half, Narrow, flush, low_word};

pub fn select(qualifiers: &[Qualifier], to: Type, from: Type) -> Option<SimdVersions> {
    Some(match (qualifiers, to, from) {
        ([], U64 | S64, U32) => lanewise!(|a: u32| u64::from(a)),
        ([], U64 | S64, S32) => lanewise!(|a: i32| i64::from(a)),
        ([], U64 | S64, U16) => lanewise!(|a: u16| u64::from(a)),
        ([], U64 | S64, U8) => lanewise!(|a: u8| u64::from(a)),
        ([], U32 | S32, U64 | S64) => lanewise!(|a: u64| a as u32),
        ([], U16, U64 | S64) => lanewise!(|a: u64| a as u16),
        ([], U32 | S32, U16) | ([], U16, U32 | S32) => lanewise!(|a: u16| a),
        ([], U32 | S32, S16) | ([], S16, U32 | S32) => lanewise!(|a: i16| a),
        ([], U16 | U32 | S32, U8) => lanewise!(|a: u8| a),
        ([], S16 | U32 | S32, S8) => lanewise!(|a: i8| a),

        ([], F32, S32) => lanewise!(|a: i32| a as f32),
        ([], F32, U32) => lanewise!(|a: u32| a as f32),
        ([], F32, S16) => lanewise!(|a: i16| f32::from(a)),
        ([], F32, U16) => lanewise!(|a: u16| f32::from(a)),
        ([], F32, S64) => lanewise!(|a: i64| a as f32),
        ([], F32, U64) => lanewise!(|a: u64| a as f32),
        ([], F64, S32) => lanewise!(|a: i32| f64::from(a)),
        ([], F64, U32) => lanewise!(|a: u32| f64::from(a)),

        ([RoundToInteger(Zero)] | [RoundToInteger(Zero), Ftz], S32, F32) => {
            lanewise!(|a: f32| to_i32(a.trunc().into(), 0))
        }
        ([RoundToInteger(Nearest)] | [RoundToInteger(Nearest), Ftz], S32, F32) => {
            lanewise!(|a: f32| to_i32(a.into(), 0))
        }
        ([RoundToInteger(Zero)] | [RoundToInteger(Zero), Ftz], U32, F32) => lanewise!(|a: f32| {
            low_word(if a > 0.0 { f64::from(a.trunc()).min(u32::MAX.into()) } else { 0.0 })
        }),
        ([RoundToInteger(Zero)], S32, F64) => lanewise!(|a: f64| to_i32(a.trunc(), 1 << 31)),
        ([RoundToInteger(Nearest)], S32, F64) => lanewise!(|a: f64| to_i32(a, 1 << 31)),

        ([RoundToInteger(Nearest)] | [RoundToInteger(Nearest), Ftz], F32, F32) => {
            lanewise!(|a: f32| a.round_ties_even())
        }
        ([RoundToInteger(Zero)] | [RoundToInteger(Zero), Ftz], F32, F32) => {
            lanewise!(|a: f32| a.trunc())
        }
        ([RoundToInteger(Down)], F32, F32) => lanewise!(|a: f32| a.floor()),
        ([RoundToInteger(Up)], F32, F32) => lanewise!(|a: f32| a.ceil()),
        ([Sat], F32, F32) => lanewise!(|a: f32| saturate(a)),
        ([Ftz, Sat], F32, F32) => lanewise!(|a: f32| saturate(flush(a))),
        ([], F64, F32) => lanewise!(|a: f32| f64::from(a)),
        ([], F32, F64) => lanewise!(|a: f64| (a as f32).to_bits()),

        ([], F32, F16) => lanewise!(|a: u32| Half::widen(a)),
        ([], F16, F32) => lanewise!(|a: f32| Half::narrow(a)),
        ([], F16x2, F32) => lanewise!(|a: f32, b: f32| Half::narrow(a) << 16 | Half::narrow(b)),
        ([], F32, Bf16) => lanewise!(|a: u32| a << 16),
        ([], Bf16, F32) => lanewise!(|a: f32| Bfloat::narrow(a)),
        ([], Bf16x2, F32) => {
            lanewise!(|a: f32, b: f32| Bfloat::narrow(a) << 16 | Bfloat::narrow(b))
        }
        _ => return None,
    })
}

/// Rounds to nearest and clamps.
#[inline(always)]
fn to_i32(x: f64, for_nan: u32) -> u32 {
    if x.is_nan() { for_nan } else { low_word(x.clamp(i32::MIN.into(), i32::MAX.into())) }
}

#[inline(always)]
fn saturate(x: f32) -> f32 {
    if x > 0.0 { x.min(1.0) } else { 0.0 }
}
