//! The SIMD video instructions, which treat a word as two or four integers, without selectors.

use gpusan_ptx::instruction::Type::*;

use super::Semantics;
use super::compare::{ORDERED_COMPARISONS, ordering_bit};
use super::form::Form;
use super::scalar::{Mode, Sources, clamp_to_width, extend, scalar};

// `Mode::choice` holds a comparison's orderings, and these above them.
const SIGNED_RESULT: u8 = 8;
const ACCUMULATES: u8 = 16;
const BYTES: u8 = 32;

pub fn select(form: &mut Form) -> Option<Semantics> {
    let (name, parts) = ["vadd", "vsub", "vavrg", "vabsdiff", "vmin", "vmax", "vset"]
        .into_iter()
        .flat_map(|name| [(name, 2), (name, 4)])
        .find(|(name, parts)| form.take(&format!("{name}{parts}")))?;
    if !form.types.iter().all(|ty| matches!(ty, U32 | S32)) {
        return None;
    }
    let (result, a, b, choice) = match (name, &form.types[..]) {
        ("vset", &[a, b]) => (U32, a, b, form.choose(&ORDERED_COMPARISONS)?),
        ("vset", _) => return None,
        (_, &[result, a, b]) => (result, a, b, if result == S32 { SIGNED_RESULT } else { 0 }),
        _ => return None,
    };
    let accumulates = form.choose(&[("add", ACCUMULATES)]);
    form.mode.saturates = accumulates.is_none() && name != "vset" && form.take("sat");
    form.mode.choice = choice | accumulates.unwrap_or(0) | if parts == 4 { BYTES } else { 0 };
    form.mode.ty = a;
    let compute = match name {
        "vadd" => scalar!(|m, s| each_part(m, s, |_, a, b| a + b)),
        "vsub" => scalar!(|m, s| each_part(m, s, |_, a, b| a - b)),
        "vavrg" => scalar!(|m, s| each_part(m, s, |_, a, b| (a + b + i128::from(a + b >= 0)) >> 1)),
        "vabsdiff" => scalar!(|m, s| each_part(m, s, |_, a, b| (a - b).abs())),
        "vmin" => scalar!(|m, s| each_part(m, s, |_, a, b| a.min(b))),
        "vmax" => scalar!(|m, s| each_part(m, s, |_, a, b| a.max(b))),
        _ => scalar!(|m, s| each_part(m, s, |m, a, b| (m.choice
            & ordering_bit(a.partial_cmp(&b))
            != 0)
            .into())),
    };
    Some(form.semantics(compute, &[result], &[a, b, U32]))
}

fn each_part(mode: &Mode, [a, b, c, _]: Sources, operation: fn(&Mode, i128, i128) -> i128) -> u64 {
    let has = |flag: u8| mode.choice & flag != 0;
    let width = if has(BYTES) { 8 } else { 16 };
    let parts = (0..32).step_by(width as usize).map(|shift| {
        let a = extend(a >> shift, width, mode.ty.is_signed());
        let part = operation(mode, a, extend(b >> shift, width, mode.from.is_signed()));
        let part =
            if mode.saturates { clamp_to_width(part, width, has(SIGNED_RESULT)) } else { part };
        if has(ACCUMULATES) { part } else { (part & ((1 << width) - 1)) << shift }
    });
    (parts.sum::<i128>() + if has(ACCUMULATES) { c.into() } else { 0 }) as u64
}
