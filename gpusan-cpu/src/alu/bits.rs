//! Moves, logic, shifts and bit fields.

use gpusan_ptx::instruction::Opcode::*;
use gpusan_ptx::instruction::Type::*;
use gpusan_ptx::op::Permutation;
use gpusan_ptx::op::Qualifier::*;

use super::form::AluForm;
use super::scalar::{AluMode, Sources, extend, scalar, wrap};
use super::{Compute, Semantics};

pub fn select(form: &mut AluForm) -> Option<Semantics> {
    let ty = form.only_type()?;
    if matches!(form.opcode, Shf | Bmsk | Szext) {
        form.mode.choice = form.take_value(Clamp, [false, true])?.into();
    }
    let (compute, result, sources): (Compute, _, &[_]) = match (form.opcode, ty) {
        (Mov, _) => (scalar!(|m, [a, ..]| wrap(m.ty, a.into())), ty, &[ty]),
        (And, Pred | B16 | B32 | B64) => {
            (scalar!(|m, [a, b, ..]| m.fit((a & b).into())), ty, &[ty, ty])
        }
        (Or, Pred | B16 | B32 | B64) => {
            (scalar!(|m, [a, b, ..]| m.fit((a | b).into())), ty, &[ty, ty])
        }
        (Xor, Pred | B16 | B32 | B64) => {
            (scalar!(|m, [a, b, ..]| m.fit((a ^ b).into())), ty, &[ty, ty])
        }
        (Not, Pred | B16 | B32 | B64) => (scalar!(|m, [a, ..]| m.fit((!a).into())), ty, &[ty]),
        (Cnot, B16 | B32 | B64) => (scalar!(|m, [a, ..]| (m.integer(a) == 0).into()), ty, &[ty]),
        (Lop3, B32) => (scalar!(look_up), ty, &[ty; 4]),
        (Shl, B16 | B32 | B64) => {
            (scalar!(|m, [a, n, ..]| m.fit(m.integer(a) << n.min(64))), ty, &[ty, U32])
        }
        (Shr, B16 | B32 | B64 | U16 | U32 | U64 | S16 | S32 | S64) => {
            (scalar!(|m, [a, n, ..]| m.fit(m.integer(a) >> n.min(64))), ty, &[ty, U32])
        }
        (Shf, B32) => {
            let left = scalar!(|m, [a, b, n, _]| (b << 32 | a) << amount(m, n) >> 32);
            let right = scalar!(|m, [a, b, n, _]| (b << 32 | a) >> amount(m, n));
            (if form.take_any(&[Left, Right])? == Left { left } else { right }, ty, &[ty, ty, U32])
        }
        (Prmt, B32) => (permutation(form), ty, &[ty; 3]),
        (Popc, B32 | B64) => (scalar!(|_, [a, ..]| a.count_ones().into()), U32, &[ty]),
        (Clz, B32 | B64) => {
            (scalar!(|m, [a, ..]| (a.leading_zeros() + m.ty.bits() - 64).into()), U32, &[ty])
        }
        (Brev, B32 | B64) => {
            (scalar!(|m, [a, ..]| a.reverse_bits() >> (64 - m.ty.bits())), ty, &[ty])
        }
        (Bfind, U32 | U64 | S32 | S64) => {
            form.mode.choice = form.take(ShiftAmount).into();
            (scalar!(find_highest), U32, &[ty])
        }
        (Fns, B32) => (scalar!(find_nth), ty, &[ty, U32, S32]),
        (Bfe, U32 | U64 | S32 | S64) => (scalar!(extract), ty, &[ty, U32, U32]),
        (Bfi, B32 | B64) => (scalar!(insert), ty, &[ty, ty, U32, U32]),
        (Bmsk, B32) => {
            (scalar!(|m, [at, n, ..]| ((1 << amount(m, n)) - 1) << amount(m, at)), ty, &[U32, U32])
        }
        (Szext, U32 | S32) => (scalar!(extend_low_bits), ty, &[ty, U32]),
        _ => return None,
    };
    Some(form.semantics(compute, &[result], sources))
}

/// A count of bits under `.wrap`, which is the choice 0, or `.clamp`.
fn amount(mode: &AluMode, count: u64) -> u32 {
    (if mode.choice == 0 { count % 32 } else { count.min(32) }) as u32
}

fn look_up(_: &AluMode, [a, b, c, table]: Sources) -> u64 {
    let entry = |bit: u32| (a >> bit & 1) << 2 | (b >> bit & 1) << 1 | c >> bit & 1;
    (0..32).map(|bit| (table >> entry(bit) & 1) << bit).sum()
}

/// For each [`Permutation`], the selectors that the two low bits of the third source stand for.
const PERMUTATIONS: [[u16; 4]; 6] = [
    [0x3210, 0x4321, 0x5432, 0x6543],
    [0x5670, 0x6701, 0x7012, 0x0123],
    [0x0000, 0x1111, 0x2222, 0x3333],
    [0x3210, 0x3211, 0x3222, 0x3333],
    [0x0000, 0x1110, 0x2210, 0x3210],
    [0x1010, 0x3232, 0x1010, 0x3232],
];

fn permutation(form: &mut AluForm) -> Compute {
    let Some(named) = form.take_value(Permute, Permutation::ALL.iter().copied()) else {
        return scalar!(|_, [a, b, selectors, _]| permute(b << 32 | a, selectors));
    };
    form.mode.choice = named as u8;
    scalar!(|m, [a, b, c, _]| {
        permute(b << 32 | a, PERMUTATIONS[usize::from(m.choice)][c as usize % 4].into())
    })
}

/// Each of four selectors picks a byte, or with its high bit set, that byte's sign.
fn permute(bytes: u64, selectors: u64) -> u64 {
    let pick = |selector: u64| {
        let byte = (bytes >> (selector % 8 * 8)) as i8;
        u64::from(if selector & 8 == 0 { byte } else { byte >> 7 } as u8)
    };
    (0..4).map(|i| pick(selectors >> (4 * i)) << (8 * i)).sum()
}

/// The highest bit that differs from the sign: its position, or under `.shiftamt` its distance
/// from the top.
fn find_highest(mode: &AluMode, [a, ..]: Sources) -> u64 {
    let value = mode.integer(a);
    let found = value.max(!value).checked_ilog2();
    let found = found.map(|bit| if mode.choice == 0 { bit } else { mode.ty.bits() - 1 - bit });
    found.unwrap_or(u32::MAX).into()
}

/// The position of the `offset`th set bit, counting up or down from `base`.
fn find_nth(_: &AluMode, [mask, base, offset, _]: Sources) -> u64 {
    let offset = offset as i32;
    if offset == i32::MIN {
        // As on the card, where negating it overflows.
        return 0;
    }
    let steps = if offset == 0 { 1 } else { 32 };
    let found = (0..steps)
        .map(|step| base as i64 + step * i64::from(offset.signum()))
        .take_while(|position| (0..32).contains(position))
        .filter(|position| mask >> position & 1 == 1)
        .nth(offset.unsigned_abs().saturating_sub(1) as usize);
    found.unwrap_or(-1) as u64
}

/// A bit field's position or length. The ISA allows up to 255; past that, this follows the card.
fn field_bound(mode: &AluMode, operand: u64) -> u32 {
    (if mode.ty.bits() == 32 { operand & 0xff } else { operand }).min(64) as u32
}

fn extract(mode: &AluMode, [a, position, length, _]: Sources) -> u64 {
    low_bits(
        mode,
        (mode.integer(a) >> field_bound(mode, position)) as u64,
        field_bound(mode, length),
    )
}

fn insert(mode: &AluMode, [field, base, position, length]: Sources) -> u64 {
    let position = field_bound(mode, position);
    let mask = (((1u128 << field_bound(mode, length)) - 1) << position) as u64;
    base & !mask | field.unbounded_shl(position) & mask
}

fn extend_low_bits(mode: &AluMode, [a, count, ..]: Sources) -> u64 {
    low_bits(mode, a, amount(mode, count))
}

fn low_bits(mode: &AluMode, bits: u64, count: u32) -> u64 {
    if count == 0 { 0 } else { mode.fit(extend(bits, count, mode.ty.is_signed())) }
}
