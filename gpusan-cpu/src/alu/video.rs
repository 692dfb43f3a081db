//! The video instructions, which treat a word as one, two or four integers, without selectors.
//!
//! The forms for whole words are refused with `.sat`, `.min` or `.max`, because the card does not
//! give what the ISA says for them.

use gpusan_ptx::instruction::Type::*;

use super::compare::{ORDERED_COMPARISONS, ordering_bit};
use super::form::Form;
use super::scalar::{Mode, Sources, clamp_to_width, extend, scalar};
use super::{Compute, Semantics};

// The lowest bits of `Mode::choice` hold a comparison's orderings, or else one of these.
const SIGNED_RESULT: u8 = 1;
const CLAMPS_SHIFT: u8 = 2;

const ACCUMULATES: u8 = 8;
/// Above those lies the logarithm of the number of parts.
const PARTS_SHIFT: u8 = 4;

const NAMES: [&str; 9] =
    ["vadd", "vsub", "vavrg", "vabsdiff", "vmin", "vmax", "vshl", "vshr", "vset"];

pub fn select(form: &mut Form) -> Option<Semantics> {
    let (name, parts) = NAMES
        .into_iter()
        .flat_map(|name| [(name, 0), (name, 1), (name, 2)])
        .find(|&(name, parts)| form.opcode.word() == format!("{name}{}", ["", "2", "4"][parts]))?;
    let (result, a, b, mut choice) = match (name, &form.types[..]) {
        ("vset", &[a, b]) => (U32, a, b, form.choose(&ORDERED_COMPARISONS)?),
        ("vset", _) => return None,
        (_, &[result, a, b]) => (result, a, b, if result == S32 { SIGNED_RESULT } else { 0 }),
        _ => return None,
    };
    if matches!(name, "vshl" | "vshr") {
        choice |= form.choose(&[("wrap", 0), ("clamp", CLAMPS_SHIFT)])?;
    }
    let accumulates = form.choose(&[("add", ACCUMULATES)]);
    choice |= accumulates.unwrap_or(0) | (parts as u8) << PARTS_SHIFT;
    let saturates = name != "vset" && parts > 0 && accumulates.is_none() && form.take("sat");
    form.mode = Mode { ty: a, saturates, choice, ..form.mode };
    let sources = &[a, b, U32][..if parts > 0 || accumulates.is_some() { 3 } else { 2 }];
    let is_typed = form.types.iter().all(|ty| matches!(ty, U32 | S32));
    is_typed.then(|| form.semantics(compute(name), &[result], sources))
}

fn compute(name: &str) -> Compute {
    match name {
        "vadd" => scalar!(|m, s| each_part(m, s, |_, a, b| a + b)),
        "vsub" => scalar!(|m, s| each_part(m, s, |_, a, b| a - b)),
        "vavrg" => scalar!(|m, s| each_part(m, s, |_, a, b| (a + b + i128::from(a + b >= 0)) >> 1)),
        "vabsdiff" => scalar!(|m, s| each_part(m, s, |_, a, b| (a - b).abs())),
        "vmin" => scalar!(|m, s| each_part(m, s, |_, a, b| a.min(b))),
        "vmax" => scalar!(|m, s| each_part(m, s, |_, a, b| a.max(b))),
        "vshl" => scalar!(|m, s| each_part(m, s, |m, a, b| a << shift(m, b))),
        "vshr" => scalar!(|m, s| each_part(m, s, |m, a, b| a >> shift(m, b))),
        _ => scalar!(|m, s| each_part(m, s, |m, a, b| (m.choice
            & ordering_bit(a.partial_cmp(&b))
            != 0)
            .into())),
    }
}

fn shift(mode: &Mode, count: i128) -> i128 {
    if mode.choice & CLAMPS_SHIFT == 0 { count & 31 } else { count.clamp(0, 32) }
}

fn each_part(
    mode: &Mode,
    [a, b, c, _]: Sources,
    operation: impl Fn(&Mode, i128, i128) -> i128,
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
