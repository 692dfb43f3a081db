//! SIMD versions of the forms that are hot in real kernels.
//!
//! Each is a loop over all 32 lanes with no branch in it, which the compiler turns into a few vector
//! instructions. The scalar definition decides which forms exist and what their operands are; a
//! test holds each SIMD version to its bits.

mod compare;
mod convert;
mod float;
mod integer;
mod lanes;
mod vectors;

use gpusan_ptx::instruction::Opcode;
use gpusan_ptx::op::{Alu, Qualifier, Rounding};

pub use self::vectors::Vectors;
use super::Compute;

/// The SIMD version of a form that the scalar definition accepts, with its mode.
pub fn select_simd(alu: &Alu, vectors: Vectors) -> Option<(Compute, u32)> {
    // Rounding to nearest is the default, so `add.rn` and `add` are one form.
    let (opcode, mut qualifiers) = (alu.opcode, alu.qualifiers.clone());
    qualifiers.retain(|own| *own != Qualifier::Round(Rounding::Nearest));
    let (versions, mode) = match (opcode, &alu.types[..]) {
        _ if alu.has_pair => return None,
        (Opcode::Setp, &[ty]) => compare::select(&qualifiers, ty)?,
        (Opcode::Cvt, &[to, from]) => (convert::select(&qualifiers, to, from)?, 0),
        (Opcode::Dp4a, &[a, b]) => (integer::dot_product(a, b)?, 0),
        (_, &[ty]) if let Some(found) = integer::select(opcode, &qualifiers, ty) => (found, 0),
        (_, &[ty]) => (float::select(opcode, &qualifiers, ty)?, 0),
        _ => return None,
    };
    Some((versions.for_processor(vectors), mode))
}
