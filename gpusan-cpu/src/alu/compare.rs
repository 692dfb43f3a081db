//! Comparisons and selections.

use std::cmp::Ordering;

use gpusan_ptx::instruction::Opcode::*;
use gpusan_ptx::instruction::Type::*;
use gpusan_ptx::op::Qualifier::*;
use gpusan_ptx::op::Update;
use gpusan_ptx::op::orderings::*;

use super::Semantics;
use super::form::AluForm;
use super::real::Format;
use super::scalar::{AluMode, Sources, flagged, integer, scalar, wrap};

// The low bits of `AluMode::choice` hold a comparison's orderings, and these say how it joins a third
// source.
const AND: u8 = 1 << 4;
const OR: u8 = 2 << 4;
const XOR: u8 = 3 << 4;

pub fn select(form: &mut AluForm) -> Option<Semantics> {
    let AluMode { ty, from, .. } = form.mode;
    let is_plain =
        |ty| matches!(ty, B16 | B32 | B64 | U16 | U32 | U64 | S16 | S32 | S64 | F32 | F64);
    match (form.opcode, form.types.len()) {
        (Selp, 1) if is_plain(ty) => {
            let compute = scalar!(|m, [a, b, p, _]| wrap(m.ty, if p == 1 { a } else { b }.into()));
            Some(form.semantics(compute, &[ty], &[ty, ty, Pred]))
        }
        (Slct, 2) if is_plain(ty) && matches!(from, S32 | F32) => {
            form.mode.flushes = from == F32 && form.take(Ftz);
            form.mode.choice = AT_LEAST;
            let compute =
                scalar!(|m, [a, b, c, _]| wrap(m.ty, if holds(m, c, 0) { a } else { b }.into()));
            Some(form.semantics(compute, &[ty], &[ty, ty, from]))
        }
        (Setp | Set, _) if is_plain(from) || matches!(from, F16 | F16x2 | Bf16 | Bf16x2) => {
            comparison(form)
        }
        _ => None,
    }
}

fn comparison(form: &mut AluForm) -> Option<Semantics> {
    let AluMode { ty, from, .. } = form.mode;
    let orderings = form.take_value(Compare, 0..AND)?;
    let combinations = [(Update::And, AND), (Update::Or, OR), (Update::Xor, XOR)];
    let combination = combinations.into_iter().find(|&(update, _)| form.take(Combine(update)));
    form.mode.choice = orderings | combination.map_or(0, |(_, bits)| bits);
    form.mode.flushes = matches!(from, F32 | F16 | F16x2) && form.take(Ftz);
    let sources = &[from, from, Pred][..2 + usize::from(combination.is_some())];
    if form.opcode == Setp {
        form.only_type()?;
        let results = &[Pred; 2][..1 + usize::from(form.has_pair)];
        return Some(form.semantics(flagged!(set_predicates), results, sources));
    }
    let fits = match ty {
        U32 | S32 => true,
        F16x2 | Bf16x2 => ty == from,
        U16 | S16 | F16 | Bf16 | F32 => !from.is_packed(),
        _ => false,
    };
    (fits && form.types.len() == 2).then(|| form.semantics(scalar!(set), &[ty], sources))
}

/// The member of a comparison's set that stands for `ordering`.
pub fn ordering_bit(ordering: Option<Ordering>) -> u8 {
    match ordering {
        Some(Ordering::Less) => LESS,
        Some(Ordering::Equal) => EQUAL,
        Some(Ordering::Greater) => GREATER,
        None => UNORDERED,
    }
}

fn holds(mode: &AluMode, a: u64, b: u64) -> bool {
    let ordering = if mode.from.is_float() {
        let format = Format::of(mode.from);
        let value = |bits| format.to_f64(if mode.flushes { format.flush(bits) } else { bits });
        value(a).partial_cmp(&value(b))
    } else {
        integer(mode.from, a).partial_cmp(&integer(mode.from, b))
    };
    mode.choice & ordering_bit(ordering) != 0
}

/// The second predicate is the high halves' comparison, or else the first's opposite.
fn set_predicates(mode: &AluMode, [a, b, c, _]: Sources) -> (u64, bool) {
    let combine = |outcome: bool| match mode.choice & XOR {
        AND => outcome & (c == 1),
        OR => outcome | (c == 1),
        XOR => outcome ^ (c == 1),
        _ => outcome,
    };
    let first = holds(mode, a, b);
    let second = if mode.from.is_packed() { holds(mode, a >> 16, b >> 16) } else { !first };
    (combine(first).into(), combine(second))
}

fn set(mode: &AluMode, sources: Sources) -> u64 {
    let truth = if mode.ty.is_float() { Format::of(mode.ty).one() } else { wrap(mode.ty, -1) };
    let (low, high) = set_predicates(mode, sources);
    if mode.from.is_packed() {
        (low | u64::from(high) << 16) * (truth & 0xffff)
    } else {
        low * truth
    }
}
