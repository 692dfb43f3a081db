//! Moves, logic and integer arithmetic.

use gpusan_ptx::instruction::Opcode::{self, *};
use gpusan_ptx::instruction::Type::{self, *};
use gpusan_ptx::op::Qualifier::{self, *};

use super::lanes::{lanewise, operation};
use super::vectors::SimdVersions;
use crate::alu::numerics::quotient;

/// An operation on predicates, which hold all lanes in one word.
macro_rules! logic {
    (|$($name:ident),+| $result:expr) => {
        operation!(|_, registers, operands, mask| {
            let [$($name,)+ ..] = operands.sources;
            $(let $name = registers.predicate($name);)+
            registers.set_predicate(operands.results[0], $result, mask);
        })
    };
}

pub fn select(opcode: Opcode, qualifiers: &[Qualifier], ty: Type) -> Option<SimdVersions> {
    match ty {
        Pred => on_predicates(opcode),
        F16 | Bf16 | F16x2 | Bf16x2 | F32 | F64 if !matches!(opcode, Mov | Selp) => None,
        B16 | U16 | S16 | F16 | Bf16 => on_16_bits(opcode, qualifiers, ty.is_signed()),
        B32 | U32 | S32 | F16x2 | Bf16x2 | F32 => on_32_bits(opcode, qualifiers, ty.is_signed()),
        B64 | U64 | S64 | F64 => on_64_bits(opcode, qualifiers, ty.is_signed()),
        _ => None,
    }
}

fn on_predicates(opcode: Opcode) -> Option<SimdVersions> {
    Some(match opcode {
        Mov => logic!(|a| a),
        Not => logic!(|a| !a),
        And => logic!(|a, b| a & b),
        Or => logic!(|a, b| a | b),
        Xor => logic!(|a, b| a ^ b),
        _ => return None,
    })
}

fn on_16_bits(opcode: Opcode, qualifiers: &[Qualifier], is_signed: bool) -> Option<SimdVersions> {
    Some(match (opcode, qualifiers, is_signed) {
        (Mov, [], false) => lanewise!(|a: u16| a),
        (Selp, [], false) => lanewise!(|a: u16, b: u16, p: bool| if p { a } else { b }),
        (And, [], _) => lanewise!(|a: u16, b: u16| a & b),
        (Or, [], _) => lanewise!(|a: u16, b: u16| a | b),
        (Xor, [], _) => lanewise!(|a: u16, b: u16| a ^ b),
        (Shl, [], _) => lanewise!(|a: u32, n: u32| a.unbounded_shl(n) as u16),
        (Shr, [], false) => lanewise!(|a: u16, n: u32| u32::from(a).unbounded_shr(n)),
        (Shr, [], true) => lanewise!(|a: i16, n: u32| i32::from(a) >> n.min(31)),
        (Add, [], true) => lanewise!(|a: i16, b: i16| a.wrapping_add(b)),
        (Sub, [], true) => lanewise!(|a: i16, b: i16| a.wrapping_sub(b)),
        (Mul, [Low], true) => lanewise!(|a: i16, b: i16| a.wrapping_mul(b)),
        (Mul, [Wide], false) => lanewise!(|a: u16, b: u16| u32::from(a).wrapping_mul(b.into())),
        (Mul, [Wide], true) => lanewise!(|a: i16, b: i16| i32::from(a).wrapping_mul(b.into())),
        _ => return None,
    })
}

fn on_32_bits(opcode: Opcode, qualifiers: &[Qualifier], is_signed: bool) -> Option<SimdVersions> {
    Some(match (opcode, qualifiers, is_signed) {
        (Mov, [], _) => lanewise!(|a: u32| a),
        (Selp, [], _) => lanewise!(|a: u32, b: u32, p: bool| if p { a } else { b }),
        (Not, [], _) => lanewise!(|a: u32| !a),
        (And, [], _) => lanewise!(|a: u32, b: u32| a & b),
        (Or, [], _) => lanewise!(|a: u32, b: u32| a | b),
        (Xor, [], _) => lanewise!(|a: u32, b: u32| a ^ b),
        (Lop3, [], _) => lanewise!(|a: u32, b: u32, c: u32, table: u32| look_up(a, b, c, table)),
        (Shl, [], _) => lanewise!(|a: u32, n: u32| a.unbounded_shl(n)),
        (Shr, [], false) => lanewise!(|a: u32, n: u32| a.unbounded_shr(n)),
        (Shr, [], true) => lanewise!(|a: i32, n: u32| a >> n.min(31)),
        (Shf, [Left, Clamp(false)], _) => {
            lanewise!(|a: u32, b: u32, n: u32| b.wrapping_shl(n) | (a >> 1).wrapping_shr(!n))
        }
        (Shf, [Right, Clamp(false)], _) => {
            lanewise!(|a: u32, b: u32, n: u32| a.wrapping_shr(n) | (b << 1).wrapping_shl(!n))
        }
        (Prmt, [], _) => lanewise!(|a: u32, b: u32, selectors: u32| permute(a, b, selectors)),
        (Popc, [], _) => lanewise!(|a: u32| a.count_ones()),
        (Clz, [], _) => lanewise!(|a: u32| a.leading_zeros()),
        (Bfe, [], false) => {
            lanewise!(|a: u32, at: u8, n: u8| a.unbounded_shr(at.into()) & low_ones(n))
        }
        (Bfe, [], true) => lanewise!(|a: i32, at: u8, n: u8| {
            let spare = 32u32.saturating_sub(n.into());
            (a >> at.min(31)).unbounded_shl(spare).unbounded_shr(spare)
        }),
        (Bfi, [], _) => lanewise!(|field: u32, base: u32, at: u8, n: u8| {
            blend(low_ones(n).unbounded_shl(at.into()), field.unbounded_shl(at.into()), base)
        }),
        (Add, [], _) => lanewise!(|a: u32, b: u32| a.wrapping_add(b)),
        (Sub, [], _) => lanewise!(|a: u32, b: u32| a.wrapping_sub(b)),
        (Neg, [], _) => lanewise!(|a: i32| a.wrapping_neg()),
        (Abs, [], _) => lanewise!(|a: i32| a.wrapping_abs()),
        (Min, [], false) => lanewise!(|a: u32, b: u32| a.min(b)),
        (Min, [], true) => lanewise!(|a: i32, b: i32| a.min(b)),
        (Max, [], false) => lanewise!(|a: u32, b: u32| a.max(b)),
        (Max, [], true) => lanewise!(|a: i32, b: i32| a.max(b)),
        (Mul, [Low], _) => lanewise!(|a: u32, b: u32| a.wrapping_mul(b)),
        (Mad, [Low], _) => lanewise!(|a: u32, b: u32, c: u32| a.wrapping_mul(b).wrapping_add(c)),
        (Mul, [High], false) => lanewise!(|a: u32, b: u32| (wide(a, b) >> 32) as u32),
        (Mul, [High], true) => lanewise!(|a: i32, b: i32| (wide(a, b) >> 32) as u32),
        (Mul, [Wide], false) => lanewise!(|a: u32, b: u32| wide(a, b)),
        (Mul, [Wide], true) => lanewise!(|a: i32, b: i32| wide(a, b)),
        (Mad, [Wide], false) => lanewise!(|a: u32, b: u32, c: i64| wide(a, b).wrapping_add(c)),
        (Mad, [Wide], true) => lanewise!(|a: i32, b: i32, c: i64| wide(a, b).wrapping_add(c)),
        (Div, [], false) => lanewise!(|a: u32, b: u32| quotient(a, b) | ones_if(b == 0)),
        (Div, [], true) => lanewise!(|a: i32, b: i32| quotient(a, b) | ones_if(b == 0)),
        (Rem, [], false) => lanewise!(|a: u32, b: u32| remainder(a, b, quotient(a, b))),
        (Rem, [], true) => {
            lanewise!(|a: u32, b: u32| remainder(a, b, quotient(a as i32, b as i32)))
        }
        _ => return None,
    })
}

fn on_64_bits(opcode: Opcode, qualifiers: &[Qualifier], is_signed: bool) -> Option<SimdVersions> {
    Some(match (opcode, qualifiers, is_signed) {
        (Mov, [], _) => lanewise!(|a: u64| a),
        (Selp, [], _) => lanewise!(|a: u64, b: u64, p: bool| if p { a } else { b }),
        (Not, [], _) => lanewise!(|a: u64| !a),
        (And, [], _) => lanewise!(|a: u64, b: u64| a & b),
        (Or, [], _) => lanewise!(|a: u64, b: u64| a | b),
        (Xor, [], _) => lanewise!(|a: u64, b: u64| a ^ b),
        (Shl, [], _) => lanewise!(|a: u64, n: u32| a.unbounded_shl(n)),
        (Shr, [], false) => lanewise!(|a: u64, n: u32| a.unbounded_shr(n)),
        (Shr, [], true) => lanewise!(|a: i64, n: u32| a >> n.min(63)),
        (Add, [], _) => lanewise!(|a: u64, b: u64| a.wrapping_add(b)),
        (Sub, [], _) => lanewise!(|a: u64, b: u64| a.wrapping_sub(b)),
        (Neg, [], _) => lanewise!(|a: i64| a.wrapping_neg()),
        (Min, [], false) => lanewise!(|a: u64, b: u64| a.min(b)),
        (Min, [], true) => lanewise!(|a: i64, b: i64| a.min(b)),
        (Max, [], false) => lanewise!(|a: u64, b: u64| a.max(b)),
        (Max, [], true) => lanewise!(|a: i64, b: i64| a.max(b)),
        (Mul, [Low], _) => lanewise!(|a: u64, b: u64| a.wrapping_mul(b)),
        (Mad, [Low], _) => lanewise!(|a: u64, b: u64, c: u64| a.wrapping_mul(b).wrapping_add(c)),
        (Mul, [High], false) => {
            lanewise!(|a: u64, b: u64| (u128::from(a).wrapping_mul(b.into()) >> 64) as u64)
        }
        (Mul, [High], true) => {
            lanewise!(|a: i64, b: i64| (i128::from(a).wrapping_mul(b.into()) >> 64) as u64)
        }
        (Div, [], false) => lanewise!(|a: u64, b: u64| a.checked_div(b).unwrap_or(!0)),
        (Rem, [], false) => lanewise!(|a: u64, b: u64| a.checked_rem(b).unwrap_or(!0)),
        (Div, [], true) => lanewise!(|a: i64, b: i64| if b == 0 { -1 } else { a.wrapping_div(b) }),
        (Rem, [], true) => lanewise!(|a: i64, b: i64| if b == 0 { -1 } else { a.wrapping_rem(b) }),
        _ => return None,
    })
}

pub fn dot_product(a: Type, b: Type) -> Option<SimdVersions> {
    (a == S32 && b == S32).then_some(lanewise!(|a: i32, b: i32, c: i32| {
        let term = |shift: u32| (a << shift >> 24).wrapping_mul(b << shift >> 24);
        c.wrapping_add(term(0)).wrapping_add(term(8)).wrapping_add(term(16)).wrapping_add(term(24))
    }))
}

#[inline(always)]
fn wide<T: Into<i64>>(a: T, b: T) -> i64 {
    a.into().wrapping_mul(b.into())
}

#[inline(always)]
fn ones_if(condition: bool) -> u32 {
    u32::from(condition).wrapping_neg()
}

#[inline(always)]
fn low_ones(count: u8) -> u32 {
    !u32::MAX.unbounded_shl(count.into())
}

/// The bits of `set` where `mask` has a one, and of `clear` elsewhere.
#[inline(always)]
fn blend(mask: u32, set: u32, clear: u32) -> u32 {
    mask & set | !mask & clear
}

#[inline(always)]
fn remainder(a: u32, b: u32, quotient: u32) -> u32 {
    a.wrapping_sub(quotient.wrapping_mul(b)) | ones_if(b == 0)
}

#[inline(always)]
fn look_up(a: u32, b: u32, c: u32, table: u32) -> u32 {
    let by_c = |bit: u32| blend(c, ones_if(table & bit << 1 != 0), ones_if(table & bit != 0));
    blend(a, blend(b, by_c(64), by_c(16)), blend(b, by_c(4), by_c(1)))
}

#[inline(always)]
fn permute(a: u32, b: u32, selectors: u32) -> u32 {
    let low = pick_byte(a, b, selectors) | pick_byte(a, b, selectors >> 4) << 8;
    low | pick_byte(a, b, selectors >> 8) << 16 | pick_byte(a, b, selectors >> 12) << 24
}

#[inline(always)]
fn pick_byte(a: u32, b: u32, selector: u32) -> u32 {
    let byte = blend(ones_if(selector & 4 == 0), a, b).wrapping_shr(selector << 3);
    blend(ones_if(selector & 8 == 0), byte, ones_if(byte & 0x80 != 0)) & 0xff
}
