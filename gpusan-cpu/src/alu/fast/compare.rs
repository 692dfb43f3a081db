//! `setp`: every comparison is one of a few tests, perhaps of swapped sources, perhaps negated.

use gpusan_ptx::instruction::Type::{self, *};

use super::lanes::{map_lanes, operation};
use super::vectors::Variants;
use crate::alu::numerics::{Bfloat, Half, Narrow, flush};

// The bits of the mode.
const SWAP: u32 = 1;
const NEGATE: u32 = 2;

#[derive(Clone, Copy)]
enum Test {
    Equal,
    Less,
    AtMost,
    LessOrGreater,
    Unordered,
}

macro_rules! test {
    (|$a:ident: $ty:ty, $b:ident| $holds:expr) => {
        operation!(|vectors, registers, operands, mask| {
            let swap = (operands.mode & SWAP) as usize;
            let slots = [operands.sources[swap], operands.sources[swap ^ 1]];
            let words =
                map_lanes!(registers, slots, |$a: $ty, $b: $ty| u32::from($holds).wrapping_neg());
            let negation = if operands.mode & NEGATE == 0 { 0 } else { !0 };
            registers.set_predicate(
                operands.results[0],
                vectors.lanes_set(&words) ^ negation,
                mask,
            );
        })
    };
}

/// The operation and its mode.
pub fn select(name: &str, ty: Type) -> Option<(Variants, u32)> {
    use Test::*;
    let name = name.strip_prefix("setp.")?;
    let (comparison, flushes) =
        name.strip_suffix(".ftz").map_or((name, false), |rest| (rest, true));
    let (test, mode) = match (comparison, ty.is_float()) {
        ("eq", _) => (Equal, 0),
        ("ne", false) | ("neu", _) => (Equal, NEGATE),
        ("lt" | "lo", _) => (Less, 0),
        ("gt" | "hi", _) => (Less, SWAP),
        ("ge" | "hs", false) | ("geu", _) => (Less, NEGATE),
        ("le" | "ls", false) | ("leu", _) => (Less, SWAP | NEGATE),
        ("le", _) => (AtMost, 0),
        ("ge", _) => (AtMost, SWAP),
        ("gtu", _) => (AtMost, NEGATE),
        ("ltu", _) => (AtMost, SWAP | NEGATE),
        ("ne", _) => (LessOrGreater, 0),
        ("equ", _) => (LessOrGreater, NEGATE),
        ("nan", _) => (Unordered, 0),
        ("num", _) => (Unordered, NEGATE),
        _ => return None,
    };
    let variants = match (test, ty, flushes) {
        (Equal, B16 | U16 | S16, _) => test!(|a: u16, b| a == b),
        (Equal, B32 | U32 | S32, _) => test!(|a: u32, b| a == b),
        (Equal, B64 | U64 | S64, _) => test!(|a: u64, b| a == b),
        (Less, U16, _) => test!(|a: u16, b| a < b),
        (Less, S16, _) => test!(|a: i16, b| a < b),
        (Less, U32, _) => test!(|a: u32, b| a < b),
        (Less, S32, _) => test!(|a: i32, b| a < b),
        (Less, U64, _) => test!(|a: u64, b| a < b),
        (Less, S64, _) => test!(|a: i64, b| a < b),
        (Equal, F32, false) => test!(|a: f32, b| a == b),
        (Less, F32, false) => test!(|a: f32, b| a < b),
        (AtMost, F32, false) => test!(|a: f32, b| a <= b),
        (LessOrGreater, F32, false) => test!(|a: f32, b| (a < b) | (a > b)),
        (Unordered, F32, _) => test!(|a: f32, b| a.is_nan() | b.is_nan()),
        (Equal, F32, true) => test!(|a: f32, b| flush(a) == flush(b)),
        (Less, F32, true) => test!(|a: f32, b| flush(a) < flush(b)),
        (AtMost, F32, true) => test!(|a: f32, b| flush(a) <= flush(b)),
        (Equal, F64, _) => test!(|a: f64, b| a == b),
        (Less, F64, _) => test!(|a: f64, b| a < b),
        (AtMost, F64, _) => test!(|a: f64, b| a <= b),
        (LessOrGreater, F64, _) => test!(|a: f64, b| (a < b) | (a > b)),
        (Unordered, F64, _) => test!(|a: f64, b| a.is_nan() | b.is_nan()),
        (Less, F16, false) => test!(|a: u32, b| Half::widen(a) < Half::widen(b)),
        (Less, Bf16, _) => test!(|a: u32, b| Bfloat::widen(a) < Bfloat::widen(b)),
        _ => return None,
    };
    Some((variants, mode))
}
