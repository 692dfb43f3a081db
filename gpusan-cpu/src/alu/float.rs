//! Floating-point arithmetic whose result the ISA defines exactly.

use gpusan_ptx::instruction::Opcode::*;
use gpusan_ptx::instruction::Type::*;
use gpusan_ptx::op::FloatClass;
use gpusan_ptx::op::Qualifier::*;
use gpusan_ptx::op::Rounding::Nearest;

use super::form::AluForm;
use super::real::{Format, Real};
use super::scalar::{AluMode, Sources, elementwise, scalar};
use super::{Compute, Semantics};

// The `AluMode::choice` of `min` and `max`.
const GREATEST: u8 = 1;
const KEEPS_NAN: u8 = 2;
const XOR_SIGN: u8 = 4;

pub fn select(form: &mut AluForm) -> Option<Semantics> {
    let ty = form.only_type().filter(|ty| matches!(ty, F16 | F16x2 | Bf16 | Bf16x2 | F32 | F64))?;
    let is_half = !matches!(ty, F32 | F64);
    if !matches!(form.opcode, Copysign | Testp) {
        form.mode.flushes = matches!(ty, F16 | F16x2 | F32) && form.take(Ftz);
    }
    if matches!(form.opcode, Add | Sub | Mul | Mad | Fma | Div | Rcp | Sqrt) {
        let is_rounded =
            if is_half { form.take(Round(Nearest)) } else { form.take_rounding(Round) };
        if !is_rounded && !matches!(form.opcode, Add | Sub | Mul) {
            return None;
        }
    }
    if matches!(form.opcode, Add | Sub | Mul | Mad | Fma) {
        form.mode.saturates = matches!(ty, F16 | F16x2 | F32) && form.take(Sat);
        form.mode.relu = is_half && form.opcode == Fma && form.take(Relu);
    }
    let (compute, count) = match form.opcode {
        Add => (elementwise!(add), 2),
        Sub => (elementwise!(|m, s| arithmetic(m, s, |m, [a, b, _]| a.plus(-b, m.rounding))), 2),
        Mul => (elementwise!(|m, s| arithmetic(m, s, |_, [a, b, _]| a * b)), 2),
        Mad | Fma => (elementwise!(multiply_add), 3),
        Div if !is_half => (scalar!(|m, s| arithmetic(m, s, |_, [a, b, _]| a / b)), 2),
        Rcp if !is_half => {
            (scalar!(|m, s| arithmetic(m, s, |_, [a, ..]| Real::from_integer(1) / a)), 1)
        }
        Sqrt if !is_half => (scalar!(|m, s| arithmetic(m, s, |_, [a, ..]| a.sqrt())), 1),
        Abs => (elementwise!(|m, [a, ..]| with_sign(m, a, 0)), 1),
        Neg => (elementwise!(|m, [a, ..]| with_sign(m, a, !a)), 1),
        Min | Max => (extremum_of(form)?, 2),
        Copysign if !is_half => {
            (scalar!(|m, [a, b, ..]| a & m.format().sign() | m.format().abs(b)), 2)
        }
        Testp if !is_half => {
            form.mode.choice = form.take_value(Class, FloatClass::ALL.iter().copied())? as u8;
            return Some(form.semantics(scalar!(is_in_class), &[Pred], &[ty]));
        }
        _ => return None,
    };
    Some(form.uniform(compute, count))
}

impl AluMode {
    pub fn format(&self) -> Format {
        Format::of(self.ty)
    }

    /// A float of the instruction's type, after `.ftz`.
    pub fn flush(&self, bits: u64) -> u64 {
        if self.flushes { self.format().flush(bits) } else { self.format().trim(bits) }
    }

    /// A rounded result, after `.ftz`, `.sat` and `.relu`.
    pub fn finish(&self, bits: u64) -> u64 {
        let format = self.format();
        let bits = self.flush(bits);
        let is_negative = bits & format.sign() != 0;
        match (self.saturates, self.relu) {
            (true, _) if is_negative || format.is_nan(bits) => 0,
            (true, _) => bits.min(format.one()),
            (_, true) if is_negative => 0,
            _ => bits,
        }
    }
}

/// An `f64` result keeps the payload of a NaN among its sources; no other type's does.
fn nan_from(format: Format, sources: &[u64]) -> u64 {
    let kept = sources.iter().find(|&&bits| format == Format::F64 && format.is_nan(bits));
    kept.map_or(format.nan(), |bits| bits | 1 << 51)
}

fn arithmetic(
    mode: &AluMode,
    [a, b, c, _]: Sources,
    exact: fn(&AluMode, [Real; 3]) -> Real,
) -> u64 {
    let format = mode.format();
    let value = exact(mode, [a, b, c].map(|bits| format.decode(mode.flush(bits))));
    mode.finish(match value {
        _ if value.is_nan() => nan_from(format, &[a, b, c]),
        _ if mode.flushes => format.encode_flushing(value, mode.rounding),
        _ => format.encode(value, mode.rounding),
    })
}

fn add(mode: &AluMode, sources: Sources) -> u64 {
    arithmetic(mode, sources, |mode, [a, b, _]| a.plus(b, mode.rounding))
}

fn multiply_add(mode: &AluMode, sources: Sources) -> u64 {
    arithmetic(mode, sources, |mode, [a, b, c]| (a * b).plus(c, mode.rounding))
}

fn with_sign(mode: &AluMode, bits: u64, sign: u64) -> u64 {
    let format = mode.format();
    if format.is_nan(bits) {
        return nan_from(format, &[bits]);
    }
    format.abs(mode.flush(bits)) | sign & format.sign()
}

fn extremum_of(form: &mut AluForm) -> Option<Compute> {
    form.mode.choice = if form.opcode == Max { GREATEST } else { 0 };
    if form.mode.ty != F64 {
        form.mode.choice |= if form.take(KeepNan) { KEEPS_NAN } else { 0 };
        if form.take(XorSign) {
            form.mode.choice |= form.take(Magnitude).then_some(XOR_SIGN)?;
        }
    }
    Some(elementwise!(extremum))
}

fn extremum(mode: &AluMode, [a, b, ..]: Sources) -> u64 {
    let format = mode.format();
    let has = |flag: u8| mode.choice & flag != 0;
    let sign = if has(XOR_SIGN) { (a ^ b) & format.sign() } else { 0 };
    let [a, b] = [a, b].map(|bits| mode.flush(if has(XOR_SIGN) { format.abs(bits) } else { bits }));
    let chosen = match (format.is_nan(a), format.is_nan(b)) {
        (true, true) => return nan_from(format, &[a, b]),
        (true, _) | (_, true) if has(KEEPS_NAN) => return format.nan(),
        (true, _) => b,
        (_, true) => a,
        // The total order puts -0 below +0.
        _ if format.to_f64(a).total_cmp(&format.to_f64(b)).is_gt() == has(GREATEST) => a,
        _ => b,
    };
    chosen | sign
}

fn is_in_class(mode: &AluMode, [a, ..]: Sources) -> u64 {
    let format = mode.format();
    let is_finite = format.abs(a) < format.infinity();
    let is_subnormal = (1..format.least_normal()).contains(&format.abs(a));
    u64::from(match FloatClass::ALL[usize::from(mode.choice)] {
        FloatClass::Finite => is_finite,
        FloatClass::Infinite => format.abs(a) == format.infinity(),
        FloatClass::Number => !format.is_nan(a),
        FloatClass::Nan => format.is_nan(a),
        FloatClass::Normal => is_finite && !is_subnormal,
        FloatClass::Subnormal => is_subnormal,
    })
}
