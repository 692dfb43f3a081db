//! The video instructions, which treat a word as one, two or four integers. Lowering applies
//! their selectors.
//!
//! The forms for whole words are refused with `.sat`, `.min` or `.max`, because the card does not
//! give what the ISA says for them.

use gpusan_ptx::instruction::Opcode::*;
use gpusan_ptx::instruction::Type::*;
use gpusan_ptx::op::Qualifier::*;
use gpusan_ptx::op::{Qualifier, Update};

use super::Semantics;
use super::compare::ordering_bit;
use super::form::AluForm;
use super::scalar::{AluMode, Sources, clamp_to_width, extend, scalar};

// The lowest bits of `AluMode::choice` hold a comparison's orderings, or else one of these.
const SIGNED_RESULT: u8 = 1;
const CLAMPS_SHIFT: u8 = 2;

const ACCUMULATES: u8 = 8;
/// Above those lies the logarithm of the number of parts.
const PARTS_SHIFT: u8 = 4;

pub fn select(form: &mut AluForm) -> Option<Semantics> {
    let compute = match form.opcode {
        Vmad => return select_product(form),
        Vadd | Vadd2 | Vadd4 => scalar!(|m, s| each_part(m, s, |_, a, b| a + b)),
        Vsub | Vsub2 | Vsub4 => scalar!(|m, s| each_part(m, s, |_, a, b| a - b)),
        Vavrg2 | Vavrg4 => scalar!(|m, s| each_part(m, s, average)),
        Vabsdiff | Vabsdiff2 | Vabsdiff4 => {
            scalar!(|m, s| each_part(m, s, |_, a, b| (a - b).abs()))
        }
        Vmin | Vmin2 | Vmin4 => scalar!(|m, s| each_part(m, s, |_, a, b| a.min(b))),
        Vmax | Vmax2 | Vmax4 => scalar!(|m, s| each_part(m, s, |_, a, b| a.max(b))),
        Vshl => scalar!(|m, s| each_part(m, s, |m, a, b| a << shift(m, b))),
        Vshr => scalar!(|m, s| each_part(m, s, |m, a, b| a >> shift(m, b))),
        Vset | Vset2 | Vset4 => scalar!(|m, s| each_part(m, s, compare)),
        _ => return None,
    };
    let parts: u8 = match form.opcode {
        Vadd2 | Vsub2 | Vavrg2 | Vabsdiff2 | Vmin2 | Vmax2 | Vset2 => 2,
        Vadd4 | Vsub4 | Vavrg4 | Vabsdiff4 | Vmin4 | Vmax4 | Vset4 => 4,
        _ => 1,
    };
    let compares = matches!(form.opcode, Vset | Vset2 | Vset4);
    let (result, a, b, mut choice) = match (compares, form.types) {
        (true, &[a, b]) => (U32, a, b, form.take_value(Compare, 0..ACCUMULATES)?),
        (false, &[result, a, b]) => (result, a, b, if result == S32 { SIGNED_RESULT } else { 0 }),
        _ => return None,
    };
    if matches!(form.opcode, Vshl | Vshr) && form.take_value(Clamp, [false, true])? {
        choice |= CLAMPS_SHIFT;
    }
    let accumulates = form.take(Combine(Update::Add));
    choice |= if accumulates { ACCUMULATES } else { 0 } | (parts.ilog2() as u8) << PARTS_SHIFT;
    let saturates = !compares && parts > 1 && !accumulates && form.take(Sat);
    form.mode = AluMode { ty: a, saturates, choice, ..form.mode };
    let sources = &[a, b, U32][..if parts > 1 || accumulates { 3 } else { 2 }];
    let is_typed = form.types.iter().all(|ty| matches!(ty, U32 | S32));
    is_typed.then(|| form.semantics(compute, &[result], sources))
}

/// Each has a bit of `AluMode::choice`, in this order.
const PRODUCT_OPTIONS: [Qualifier; 5] =
    [PlusOne, NegateProduct, NegateAddend, ScaleDown(7), ScaleDown(15)];

fn select_product(form: &mut AluForm) -> Option<Semantics> {
    let &[result, a @ (U32 | S32), b @ (U32 | S32)] = form.types else { return None };
    let choice = PRODUCT_OPTIONS.iter().rfold(0, |all, &it| all << 1 | u8::from(form.take(it)));
    form.mode = AluMode { ty: a, saturates: form.take(Sat), choice, ..form.mode };
    Some(form.semantics(scalar!(product), &[result], &[a, b, U32]))
}

/// Unlike the ISA, a card takes all three words as signed. The types decide only the shift and the clamp.
fn product(mode: &AluMode, [a, b, c, _]: Sources) -> u64 {
    let [plus_one, negates, subtracts, by_7, by_15] =
        std::array::from_fn(|bit| i128::from(mode.choice >> bit & 1));
    let is_signed = mode.ty.is_signed() || mode.from.is_signed() || negates + subtracts != 0;
    let [a, b, c] = [a, b, c].map(|word| extend(word, 32, true));
    let sum = a * b * (1 - 2 * negates) + c * (1 - 2 * subtracts) + plus_one;
    let sum = match 7 * by_7 + 15 * by_15 {
        0 => sum,
        shift => extend(sum as u64, 64, is_signed) >> shift,
    };
    (if mode.saturates { clamp_to_width(sum, 32, is_signed) } else { sum }) as u64
}

fn average(_: &AluMode, a: i128, b: i128) -> i128 {
    (a + b + i128::from(a + b >= 0)) >> 1
}

fn compare(mode: &AluMode, a: i128, b: i128) -> i128 {
    (mode.choice & ordering_bit(a.partial_cmp(&b)) != 0).into()
}

fn shift(mode: &AluMode, count: i128) -> i128 {
    if mode.choice & CLAMPS_SHIFT == 0 { count & 31 } else { count.clamp(0, 32) }
}

fn each_part(
    mode: &AluMode,
    [a, b, c, _]: Sources,
    operation: impl Fn(&AluMode, i128, i128) -> i128,
) -> u64 {
    let has = |flag: u8| mode.choice & flag != 0;
    let count = 1 << (mode.choice >> PARTS_SHIFT);
    let width = 32 / count;
    let parts = (0..count).map(|index| {
        let shift = index * width;
        let a = extend(a >> shift, width, mode.ty.is_signed());
        let part = operation(mode, a, extend(b >> shift, width, mode.from.is_signed()));
        let part =
            if mode.saturates { clamp_to_width(part, width, has(SIGNED_RESULT)) } else { part };
        if has(ACCUMULATES) { part } else { (part & ((1 << width) - 1)) << shift }
    });
    (parts.sum::<i128>() + if has(ACCUMULATES) { c.into() } else { 0 }) as u64
}
