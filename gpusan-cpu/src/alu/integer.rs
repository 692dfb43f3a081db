//! Integer arithmetic.

use gpusan_ptx::instruction::Opcode::*;
use gpusan_ptx::instruction::Type::{self, *};
use gpusan_ptx::op::Qualifier::{self, *};

use super::form::AluForm;
use super::scalar::{AluMode, Sources, elementwise, extend, flagged, integer, scalar, wrap};
use super::{Compute, Semantics};

pub fn select(form: &mut AluForm) -> Option<Semantics> {
    if matches!(form.opcode, Dp2a | Dp4a) {
        return dot_product(form);
    }
    let ty = form.only_type()?;
    let is_packed = matches!(ty, U16x2 | S16x2) && matches!(form.opcode, Add | Min | Max);
    if !is_packed && !matches!(ty, U16 | U32 | U64 | S16 | S32 | S64) {
        return None;
    }
    if form.has(SetCarry) || matches!(form.opcode, Addc | Subc | Madc) {
        return with_carry(form);
    }
    match form.opcode {
        Add | Sub | Mad | Mad24 => form.mode.saturates = ty == S32 && form.take(Sat),
        Min | Max => form.mode.relu = matches!(ty, S32 | S16x2) && form.take(Relu),
        _ => {}
    }
    let (compute, count) = match form.opcode {
        Mul | Mad | Mul24 | Mad24 => return product(form),
        Add => (elementwise!(|m, [a, b, ..]| m.fit(m.integer(a) + m.integer(b))), 2),
        Sub => (scalar!(|m, [a, b, ..]| m.fit(m.integer(a) - m.integer(b))), 2),
        // The ISA leaves division by zero to the machine; the card gives all ones.
        Div => (
            scalar!(|m, [a, b, ..]| m.fit(m.integer(a).checked_div(m.integer(b)).unwrap_or(-1))),
            2,
        ),
        Rem => (
            scalar!(|m, [a, b, ..]| m.fit(m.integer(a).checked_rem(m.integer(b)).unwrap_or(-1))),
            2,
        ),
        Abs if ty.is_signed() => (scalar!(|m, [a, ..]| m.fit(m.integer(a).abs())), 1),
        Neg if ty.is_signed() => (scalar!(|m, [a, ..]| m.fit(-m.integer(a))), 1),
        Min => (elementwise!(|m, [a, b, ..]| rectify(m, m.integer(a).min(m.integer(b)))), 2),
        Max => (elementwise!(|m, [a, b, ..]| rectify(m, m.integer(a).max(m.integer(b)))), 2),
        Sad => (
            scalar!(|m, [a, b, c, _]| m.fit((m.integer(a) - m.integer(b)).abs() + m.integer(c))),
            3,
        ),
        _ => return None,
    };
    Some(form.uniform(compute, count))
}

fn rectify(mode: &AluMode, value: i128) -> u64 {
    mode.fit(if mode.relu { value.max(0) } else { value })
}

fn low_product(mode: &AluMode, a: u64, b: u64) -> i128 {
    mode.integer(a.wrapping_mul(b))
}

fn high_product(mode: &AluMode, a: u64, b: u64) -> i128 {
    mode.integer((mode.integer(a).wrapping_mul(mode.integer(b)) >> mode.ty.bits()) as u64)
}

fn product_of_24_bits(mode: &AluMode, a: u64, b: u64) -> i128 {
    extend(a, 24, mode.ty.is_signed()) * extend(b, 24, mode.ty.is_signed())
}

/// A `mul` is a `mad` whose absent addend reads as zero.
fn product(form: &mut AluForm) -> Option<Semantics> {
    let ty = form.mode.ty;
    let is_24_bit = matches!(form.opcode, Mul24 | Mad24);
    let part = form.take_any(&[Low, High, Wide])?;
    if (is_24_bit && ty.bits() != 32) || (form.mode.saturates && part != High) {
        return None;
    }
    let compute = match (part, is_24_bit) {
        (Low, false) => scalar!(|m, [a, b, c, _]| m.fit(low_product(m, a, b) + m.integer(c))),
        (High, false) => scalar!(|m, [a, b, c, _]| m.fit(high_product(m, a, b) + m.integer(c))),
        (Low, true) => {
            scalar!(|m, [a, b, c, _]| m.fit(product_of_24_bits(m, a, b) + m.integer(c)))
        }
        (High, true) => {
            scalar!(|m, [a, b, c, _]| m.fit((product_of_24_bits(m, a, b) >> 16) + m.integer(c)))
        }
        (_, false) => {
            form.mode.ty = doubled(ty)?;
            scalar!(|m, [a, b, c, _]| m.fit(integer(m.from, a) * integer(m.from, b) + m.integer(c)))
        }
        (_, true) => return None,
    };
    let result = form.mode.ty;
    let count = if matches!(form.opcode, Mul | Mul24) { 2 } else { 3 };
    Some(form.semantics(compute, &[result], &[ty, ty, result][..count]))
}

fn doubled(ty: Type) -> Option<Type> {
    match ty {
        U16 => Some(U32),
        S16 => Some(S32),
        U32 => Some(U64),
        S32 => Some(S64),
        _ => None,
    }
}

fn add_with_carry(mode: &AluMode, a: u64, b: u64, carry: u64) -> (u64, bool) {
    let width = mode.ty.bits();
    let sum = extend(a, width, false) + extend(b, width, false) + i128::from(carry);
    (wrap(mode.ty, sum), sum >> width != 0)
}

/// The card subtracts by adding the complement, so its flag is set when there is no borrow. Code
/// that follows `sub.cc` with `addc` sees that.
fn with_carry(form: &mut AluForm) -> Option<Semantics> {
    let ty = Some(form.mode.ty).filter(|ty| matches!(ty, U32 | S32 | U64 | S64))?;
    let (compute, count) = match form.opcode {
        Add | Addc => (flagged!(|m, [a, b, carry, _]| add_with_carry(m, a, b, carry)), 2),
        Sub => (flagged!(|m, [a, b, ..]| add_with_carry(m, a, !b, 1)), 2),
        Subc => (flagged!(|m, [a, b, carry, _]| add_with_carry(m, a, !b, carry)), 2),
        Mad | Madc => (product_with_carry(form.take_any(&[Low, High])?), 3),
        _ => return None,
    };
    let reads_carry = matches!(form.opcode, Addc | Subc | Madc);
    let writes_carry = form.take(SetCarry);
    let mut sources = vec![ty; count];
    sources.extend(reads_carry.then_some(Pred));
    let mode = form.mode.pack(&[ty, Pred][..1 + usize::from(writes_carry)], &sources);
    Some(Semantics { mode, reads_carry, writes_carry, ..form.uniform(compute, count) })
}

fn product_with_carry(part: Qualifier) -> Compute {
    if part == High {
        flagged!(|m, [a, b, c, carry]| add_with_carry(m, high_product(m, a, b) as u64, c, carry))
    } else {
        flagged!(|m, [a, b, c, carry]| add_with_carry(m, low_product(m, a, b) as u64, c, carry))
    }
}

fn dot_product(form: &mut AluForm) -> Option<Semantics> {
    let [a @ (U32 | S32), b @ (U32 | S32)] = form.types[..] else { return None };
    let compute = match (form.opcode, form.take_any(&[Low, High])) {
        (Dp4a, None) => scalar!(|m, sources| dot(m, sources, 8)),
        (Dp2a, Some(Low)) => scalar!(|m, sources| dot(m, sources, 16)),
        (Dp2a, Some(_)) => scalar!(|m, [a, b, c, _]| dot(m, [a, b >> 16, c, 0], 16)),
        _ => return None,
    };
    let sum = if a == U32 && b == U32 { U32 } else { S32 };
    Some(form.semantics(compute, &[sum], &[a, b, sum]))
}

/// `c` plus the products of the `width`-bit parts of `a` with the low bytes of `b`.
fn dot(mode: &AluMode, [a, b, c, _]: Sources, width: u32) -> u64 {
    let term = |i| {
        extend(a >> (width * i), width, mode.ty.is_signed())
            * extend(b >> (8 * i), 8, mode.from.is_signed())
    };
    mode.fit((0..32 / width).map(term).sum::<i128>() + i128::from(c))
}
