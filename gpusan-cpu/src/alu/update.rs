//! What an atomic or a reduction makes of a word.

use gpusan_ptx::instruction::Type;
use gpusan_ptx::op::{Rounding, Update};

use super::real::Format;
use crate::mbarrier;
use crate::registers::extend;

/// The new value of a word. `flushes` says that subnormal `f32` values count as zero.
#[inline(always)]
pub(crate) fn apply(update: Update, ty: Type, old: u64, [a, b]: [u64; 2], flushes: bool) -> u64 {
    if ty.is_float() {
        return apply_to_floats(update, ty, old, a, flushes);
    }
    let (old, operand) = (extend(old, ty), extend(a, ty));
    let is_less = if ty.is_signed() { (operand as i64) < old as i64 } else { operand < old };
    match update {
        Update::Add => old.wrapping_add(operand),
        Update::Min if is_less => operand,
        Update::Max if !is_less => operand,
        Update::And => old & operand,
        Update::Or => old | operand,
        Update::Xor => old ^ operand,
        Update::Increment if old >= operand => 0,
        Update::Increment => old + 1,
        Update::Decrement if old == 0 || old > operand => operand,
        Update::Decrement => old - 1,
        Update::Exchange => operand,
        Update::CompareAndSwap if old == operand => b,
        Update::Min | Update::Max | Update::CompareAndSwap => old,
        Update::Arrive { drops } => mbarrier::arrive(old, a, b, drops),
    }
}

fn apply_to_floats(update: Update, ty: Type, old: u64, operand: u64, flushes: bool) -> u64 {
    let halves = |half| {
        [0, 16].map(|shift| {
            apply_to_floats(update, half, old >> shift & 0xffff, operand >> shift & 0xffff, false)
                << shift
        })
    };
    match (update, ty) {
        (Update::Exchange, _) => operand,
        (_, Type::F16x2) => halves(Type::F16).into_iter().sum(),
        (_, Type::Bf16x2) => halves(Type::Bf16).into_iter().sum(),
        (Update::Add, Type::F64) => (f64::from_bits(old) + f64::from_bits(operand)).to_bits(),
        (Update::Add, Type::F32) => {
            let flush = |value: f32| {
                if flushes && value.is_subnormal() { 0f32.copysign(value) } else { value }
            };
            let sum =
                flush(flush(f32::from_bits(old as u32)) + flush(f32::from_bits(operand as u32)));
            if sum.is_nan() { 0x7fff_ffff } else { u64::from(sum.to_bits()) }
        }
        _ => {
            let (format, operand) = (Format::of(ty), extend(operand, ty));
            let (a, b) = (format.to_f64(old), format.to_f64(operand));
            match update {
                Update::Add => format.encode(
                    format.decode(old).plus(format.decode(operand), Rounding::Nearest),
                    Rounding::Nearest,
                ),
                _ if a.is_nan() && b.is_nan() => format.nan(),
                _ if a.is_nan()
                    || (!b.is_nan() && b.total_cmp(&a).is_lt() == (update == Update::Min)) =>
                {
                    operand
                }
                _ => old,
            }
        }
    }
}
