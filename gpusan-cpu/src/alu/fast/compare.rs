//! `setp`: every comparison is one of a few tests, perhaps of swapped sources, perhaps negated.

use gpusan_ptx::instruction::Type::{self, *};
use gpusan_ptx::op::Qualifier::{self, Compare, Ftz};
use gpusan_ptx::op::orderings::*;

use super::lanes::{map_lanes, operation};
use super::vectors::SimdVersions;
use crate::alu::numerics::{Bfloat, Half, Narrow, flush};

// The bits of the mode.
const SWAP: u32 = 1;
const NEGATE: u32 = 2;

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
pub fn select(qualifiers: &[Qualifier], ty: Type) -> Option<(SimdVersions, u32)> {
    let (mut test, flushes) = match *qualifiers {
        [Compare(orderings)] => (orderings, false),
        [Compare(orderings), Ftz] => (orderings, true),
        _ => return None,
    };
    // A test of two orderings among an integer's three is the opposite of the third.
    let (all, negates) = match ty.is_float() {
        true => (AT_MOST | GREATER | UNORDERED, test > UNORDERED || test == AT_MOST | GREATER),
        false => (AT_MOST | GREATER, test.count_ones() == 2),
    };
    test ^= if negates { all } else { 0 };
    let swaps = test & UNEQUAL == GREATER;
    test ^= if swaps { UNEQUAL } else { 0 };
    let mode = if swaps { SWAP } else { 0 } | if negates { NEGATE } else { 0 };
    let versions = match (test, ty, flushes) {
        (EQUAL, B16 | U16 | S16, _) => test!(|a: u16, b| a == b),
        (EQUAL, B32 | U32 | S32, _) => test!(|a: u32, b| a == b),
        (EQUAL, B64 | U64 | S64, _) => test!(|a: u64, b| a == b),
        (LESS, U16, _) => test!(|a: u16, b| a < b),
        (LESS, S16, _) => test!(|a: i16, b| a < b),
        (LESS, U32, _) => test!(|a: u32, b| a < b),
        (LESS, S32, _) => test!(|a: i32, b| a < b),
        (LESS, U64, _) => test!(|a: u64, b| a < b),
        (LESS, S64, _) => test!(|a: i64, b| a < b),
        (EQUAL, F32, false) => test!(|a: f32, b| a == b),
        (LESS, F32, false) => test!(|a: f32, b| a < b),
        (AT_MOST, F32, false) => test!(|a: f32, b| a <= b),
        (UNEQUAL, F32, false) => test!(|a: f32, b| (a < b) | (a > b)),
        (UNORDERED, F32, _) => test!(|a: f32, b| a.is_nan() | b.is_nan()),
        (EQUAL, F32, true) => test!(|a: f32, b| flush(a) == flush(b)),
        (LESS, F32, true) => test!(|a: f32, b| flush(a) < flush(b)),
        (AT_MOST, F32, true) => test!(|a: f32, b| flush(a) <= flush(b)),
        (EQUAL, F64, _) => test!(|a: f64, b| a == b),
        (LESS, F64, _) => test!(|a: f64, b| a < b),
        (AT_MOST, F64, _) => test!(|a: f64, b| a <= b),
        (UNEQUAL, F64, _) => test!(|a: f64, b| (a < b) | (a > b)),
        (UNORDERED, F64, _) => test!(|a: f64, b| a.is_nan() | b.is_nan()),
        (LESS, F16, false) => test!(|a: u32, b| Half::widen(a) < Half::widen(b)),
        (LESS, Bf16, _) => test!(|a: u32, b| Bfloat::widen(a) < Bfloat::widen(b)),
        _ => return None,
    };
    Some((versions, mode))
}
