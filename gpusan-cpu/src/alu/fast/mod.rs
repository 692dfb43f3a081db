//! Vectorised twins of the forms that are hot in real kernels.
//!
//! Each is a loop over all 32 lanes with no branch in it, which the compiler turns into a few vector
//! instructions. The scalar definition decides which forms exist and what their operands are; a
//! test holds each twin to its bits.

mod compare;
mod convert;
mod float;
mod integer;
mod lanes;
mod vectors;

use gpusan_ptx::instruction::{Instruction, Opcode, Type};

pub use self::vectors::Vectors;
use super::Semantics;

/// The vectorised twin of `scalar`, the meaning of `instruction`, if it has one.
pub fn replace(
    instruction: &Instruction,
    scalar: Semantics,
    vectors: Vectors,
) -> Option<Semantics> {
    if scalar.results.len() > 1 {
        return None;
    }
    // Rounding to nearest is the default, so `add.rn` and `add` go by one name.
    let words = instruction.words().filter(|word| *word != "rn");
    let name = [instruction.opcode.word()].into_iter().chain(words).collect::<Vec<_>>().join(".");
    let types: Vec<Type> = instruction.types().collect();
    let (variants, mode) = match (instruction.opcode, &types[..]) {
        (Opcode::Setp, &[ty]) => compare::select(&name, ty)?,
        (Opcode::Cvt, &[to, from]) => (convert::select(&name, to, from)?, 0),
        (Opcode::Dp4a, &[a, b]) => (integer::dot_product(a, b)?, 0),
        (_, &[ty]) => (integer::select(&name, ty).or_else(|| float::select(&name, ty))?, 0),
        _ => return None,
    };
    Some(Semantics { compute: variants.for_processor(vectors), mode, ..scalar })
}
