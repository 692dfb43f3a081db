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

use self::vectors::Variants;
pub use self::vectors::Vectors;

/// The SIMD version of a form that the scalar definition accepts, with its mode.
pub fn select(alu: &Alu) -> Option<(Variants, u32)> {
    // Rounding to nearest is the default, so `add.rn` and `add` are one form.
    let (opcode, mut qualifiers) = (alu.opcode, alu.qualifiers.clone());
    qualifiers.retain(|own| *own != Qualifier::Round(Rounding::Nearest));
    let variants = match (opcode, &alu.types[..]) {
        (Opcode::Setp, &[ty]) => return compare::select(&qualifiers, ty),
        (Opcode::Cvt, &[to, from]) => convert::select(&qualifiers, to, from)?,
        (Opcode::Dp4a, &[a, b]) => integer::dot_product(a, b)?,
        (_, &[ty]) => integer::select(opcode, &qualifiers, ty)
            .or_else(|| float::select(opcode, &qualifiers, ty))?,
        _ => return None,
    };
    Some((variants, 0))
}
