//! `cvt`.

use gpusan_ptx::instruction::Type::{self, *};
use gpusan_ptx::op::Qualifier::*;
use gpusan_ptx::op::Rounding;

use super::Semantics;
use super::form::AluForm;
use super::real::{Format, Real};
use super::scalar::{AluMode, Sources, clamp, clamp_to_width, element, integer, scalar, wrap};

fn is_integer(ty: Type) -> bool {
    matches!(ty, U8 | U16 | U32 | U64 | S8 | S16 | S32 | S64)
}

fn is_scalar_float(ty: Type) -> bool {
    matches!(ty, F16 | Bf16 | F32 | F64)
}

pub fn select(form: &mut AluForm) -> Option<Semantics> {
    if form.take(Pack) {
        return pack_integers(form);
    }
    let [to, from] = form.types[..] else { return None };
    let is_plain = |ty| is_integer(ty) || is_scalar_float(ty);
    if !is_plain(to) || !is_plain(from) || form.has(Relu) || form.has(SatFinite) {
        return narrow_floats(form);
    }
    // On the way to `f16`, the card takes no notice of `.ftz`.
    form.mode.flushes = (to == F32 || from == F32) && form.take(Ftz) && to != F16;
    form.mode.saturates = form.take(Sat);
    let compute = match (is_integer(to), is_integer(from)) {
        (true, true) => scalar!(|m, [a, ..]| m.fit(integer(m.from, a))),
        (true, false) if form.take_rounding(RoundToInteger) => scalar!(float_to_integer),
        (false, true) if form.take_rounding(Round) => scalar!(|m, [a, ..]| {
            m.finish(m.format().encode(Real::from_integer(integer(m.from, a)), m.rounding))
        }),
        (false, false) if form.take_rounding(RoundToInteger) => {
            scalar!(|m, [a, ..]| to_float(m, a, source(m, a).round(m.rounding)))
        }
        (false, false) if form.take_rounding(Round) || to.bits() >= from.bits() => {
            scalar!(float_to_float)
        }
        _ => return None,
    };
    Some(form.semantics(compute, &[to], &[from]))
}

/// In a conversion, `.ftz` applies only to the side that is an `f32`.
fn source(mode: &AluMode, bits: u64) -> Real {
    let format = Format::of(mode.from);
    format.decode(if mode.flushes && mode.from == F32 { format.flush(bits) } else { bits })
}

fn float_to_integer(mode: &AluMode, [a, ..]: Sources) -> u64 {
    let for_nan =
        if mode.from == F64 || mode.ty.bits() == 64 { 1 << (mode.ty.bits() - 1) } else { 0 };
    let value = source(mode, a).to_integer(mode.rounding);
    wrap(mode.ty, value.map_or(for_nan, |value| clamp(mode.ty, value)))
}

fn float_to_float(mode: &AluMode, [a, ..]: Sources) -> u64 {
    match (mode.ty, mode.from) {
        // These only move bits, so a NaN stays as it is.
        (F32, Bf16) if !mode.flushes && !mode.saturates => a << 16,
        (F32, F32) | (F64, F64) if !mode.flushes && !mode.saturates => a,
        // The card flushes with an `f32` operation, which makes every NaN the same.
        (F64, F32) if mode.flushes && Format::F32.is_nan(a) => {
            to_float(mode, Format::F32.nan(), Real::NAN)
        }
        _ => to_float(mode, a, source(mode, a)),
    }
}

/// The result for `value`, which came from the source `bits`.
fn to_float(mode: &AluMode, bits: u64, value: Real) -> u64 {
    let (to, from) = (mode.format(), Format::of(mode.from));
    let rounded = if value.is_nan() && (to == Format::F64 || from == Format::F64) {
        // The card's double-precision unit keeps a NaN's sign and leading payload.
        let payload = bits << (64 - from.fraction_bits) >> (64 - to.fraction_bits);
        let sign = if value.negative { to.sign() } else { 0 };
        sign | to.infinity() | to.least_normal() >> 1 | payload
    } else if mode.flushes && mode.ty == F32 {
        to.encode_flushing(value, mode.rounding)
    } else {
        to.encode(value, mode.rounding)
    };
    AluMode { flushes: false, ..*mode }.finish(rounded)
}

/// The forms that tensor cores brought: pairs, `tf32`, 8-bit floats, `.relu` and `.satfinite`.
fn narrow_floats(form: &mut AluForm) -> Option<Semantics> {
    let AluMode { ty: to, from, .. } = form.mode;
    form.mode.relu = form.take(Relu);
    form.mode.saturates = form.take(SatFinite);
    if (to, from) == (Tf32, F32) && form.take(RoundTiesAway) {
        return Some(form.semantics(scalar!(to_tf32_ties_away), &[to], &[from]));
    }
    form.mode.rounding = form.take_value(Round, [Rounding::Nearest, Rounding::Zero])?;
    let is_clamped = form.mode.saturates;
    let (compute, count) = match (to, from) {
        (E4m3x2 | E5m2x2, _) if !is_clamped => return None,
        (F16 | Bf16, F32) => (scalar!(|m, [a, ..]| narrow(m, a)), 1),
        (Tf32, F32) => (scalar!(|m, [a, ..]| narrow(m, a) << 13), 1),
        (F16x2 | Bf16x2 | E4m3x2 | E5m2x2, F32) => (scalar!(|m, [a, b, ..]| pair(m, a, b)), 2),
        (E4m3x2 | E5m2x2, F16x2) | (F16x2, E4m3x2 | E5m2x2) => {
            (scalar!(|m, [a, ..]| pair(m, a >> element(m.from).bits(), a)), 1)
        }
        _ => return None,
    };
    Some(form.semantics(compute, &[to], &vec![from; count]))
}

fn narrow(mode: &AluMode, bits: u64) -> u64 {
    let (format, value) = (mode.format(), source(mode, bits));
    let rounded = format.encode(value, mode.rounding);
    match value {
        _ if value.is_nan() => rounded,
        Real { negative: true, .. } if mode.relu => 0,
        _ => rounded - u64::from(mode.saturates && format.abs(rounded) == format.infinity()),
    }
}

fn pair(mode: &AluMode, high: u64, low: u64) -> u64 {
    narrow(mode, high) << element(mode.ty).bits() | narrow(mode, low)
}

fn to_tf32_ties_away(mode: &AluMode, [a, ..]: Sources) -> u64 {
    const UNIT: u64 = 1 << 13;
    let format = Format::F32;
    let rounded = if format.abs(a) < format.infinity() { a + UNIT / 2 } else { a } & !(UNIT - 1);
    if mode.saturates && format.abs(rounded) >= format.infinity() {
        rounded - UNIT
    } else {
        rounded
    }
}

/// `cvt.pack`: the mode's choice is the width, and its type gives the signedness.
fn pack_integers(form: &mut AluForm) -> Option<Semantics> {
    let (width, is_signed) = match form.types[..] {
        [to @ (U16 | S16), S32] | [to @ (U8 | S8), S32, B32] => (to.bits() as u8, to.is_signed()),
        [S32, B32] => [(4, false), (4, true), (2, false), (2, true)]
            .into_iter()
            .find(|&(width, is_signed)| form.take(Field(width, is_signed)))?,
        _ => return None,
    };
    form.mode.choice = width;
    form.mode.ty = if is_signed { S32 } else { U32 };
    let compute = scalar!(|m, [a, b, c, _]| {
        let width = m.choice.into();
        let field = |bits| {
            clamp_to_width(integer(S32, bits), width, m.ty.is_signed()) as u64 & ((1 << width) - 1)
        };
        (c << width | field(a)) << width | field(b)
    });
    let sources = &[S32, S32, B32][..if width == 16 { 2 } else { 3 }];
    form.take(Sat).then(|| form.semantics(compute, &[U32], sources))
}
