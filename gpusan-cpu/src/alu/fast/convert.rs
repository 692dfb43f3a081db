//! `cvt`.

use gpusan_ptx::instruction::Type::{self, *};

use super::lanes::lanewise;
use super::vectors::Variants;
use crate::alu::numerics::{Bfloat, Half, Narrow, flush, low_word};

pub fn select(name: &str, to: Type, from: Type) -> Option<Variants> {
    Some(match (name, to, from) {
        ("cvt", U64 | S64, U32) => lanewise!(|a: u32| u64::from(a)),
        ("cvt", U64 | S64, S32) => lanewise!(|a: i32| i64::from(a)),
        ("cvt", U64 | S64, U16) => lanewise!(|a: u16| u64::from(a)),
        ("cvt", U64 | S64, U8) => lanewise!(|a: u8| u64::from(a)),
        ("cvt", U32 | S32, U64 | S64) => lanewise!(|a: u64| a as u32),
        ("cvt", U16, U64 | S64) => lanewise!(|a: u64| a as u16),
        ("cvt", U32 | S32, U16) | ("cvt", U16, U32 | S32) => lanewise!(|a: u16| a),
        ("cvt", U32 | S32, S16) | ("cvt", S16, U32 | S32) => lanewise!(|a: i16| a),
        ("cvt", U16 | U32 | S32, U8) => lanewise!(|a: u8| a),
        ("cvt", S16 | U32 | S32, S8) => lanewise!(|a: i8| a),

        ("cvt", F32, S32) => lanewise!(|a: i32| a as f32),
        ("cvt", F32, U32) => lanewise!(|a: u32| a as f32),
        ("cvt", F32, S16) => lanewise!(|a: i16| f32::from(a)),
        ("cvt", F32, U16) => lanewise!(|a: u16| f32::from(a)),
        ("cvt", F32, S64) => lanewise!(|a: i64| a as f32),
        ("cvt", F32, U64) => lanewise!(|a: u64| a as f32),
        ("cvt", F64, S32) => lanewise!(|a: i32| f64::from(a)),
        ("cvt", F64, U32) => lanewise!(|a: u32| f64::from(a)),

        ("cvt.rzi" | "cvt.rzi.ftz", S32, F32) => lanewise!(|a: f32| to_i32(a.trunc().into(), 0)),
        ("cvt.rni" | "cvt.rni.ftz", S32, F32) => lanewise!(|a: f32| to_i32(a.into(), 0)),
        ("cvt.rzi" | "cvt.rzi.ftz", U32, F32) => lanewise!(|a: f32| {
            low_word(if a > 0.0 { f64::from(a.trunc()).min(u32::MAX.into()) } else { 0.0 })
        }),
        ("cvt.rzi", S32, F64) => lanewise!(|a: f64| to_i32(a.trunc(), 1 << 31)),
        ("cvt.rni", S32, F64) => lanewise!(|a: f64| to_i32(a, 1 << 31)),

        ("cvt.rni" | "cvt.rni.ftz", F32, F32) => lanewise!(|a: f32| a.round_ties_even()),
        ("cvt.rzi" | "cvt.rzi.ftz", F32, F32) => lanewise!(|a: f32| a.trunc()),
        ("cvt.rmi", F32, F32) => lanewise!(|a: f32| a.floor()),
        ("cvt.rpi", F32, F32) => lanewise!(|a: f32| a.ceil()),
        ("cvt.sat", F32, F32) => lanewise!(|a: f32| saturate(a)),
        ("cvt.ftz.sat", F32, F32) => lanewise!(|a: f32| saturate(flush(a))),
        ("cvt", F64, F32) => lanewise!(|a: f32| f64::from(a)),
        ("cvt", F32, F64) => lanewise!(|a: f64| (a as f32).to_bits()),

        ("cvt", F32, F16) => lanewise!(|a: u32| Half::widen(a)),
        ("cvt", F16, F32) => lanewise!(|a: f32| Half::narrow(a)),
        ("cvt", F16x2, F32) => lanewise!(|a: f32, b: f32| Half::narrow(a) << 16 | Half::narrow(b)),
        ("cvt", F32, Bf16) => lanewise!(|a: u32| a << 16),
        ("cvt", Bf16, F32) => lanewise!(|a: f32| Bfloat::narrow(a)),
        ("cvt", Bf16x2, F32) => {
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
