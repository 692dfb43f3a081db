//! How undefined bits pass through an instruction that computes, which both back ends must agree on.

use std::collections::HashMap;

use crate::instruction::{Instruction, Opcode, Operand, Type};
use crate::ir::{Function, RegisterId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowRule {
    /// Any undefined bit spoils the whole result, or its own half of a packed one.
    Mix,
    /// An undefined bit spoils itself and those above it.
    Carry,
    /// As `Carry`, but a defined zero factor hides the other.
    Multiply,
    /// Bits only change place, as the sources after the first `data` direct.
    Rearrange {
        data: usize,
    },
    /// The same, but in steps of single bits, which is arithmetic unless they make whole bytes.
    Shift {
        data: usize,
    },
    And,
    Or,
    Xor,
}

impl FlowRule {
    pub fn of(instruction: &Instruction) -> Self {
        use Opcode::*;
        let is_plain_integer = instruction.types().all(|ty| !ty.is_float() && !is_packed(ty))
            && instruction.words().all(|word| word == "lo");
        match instruction.opcode {
            Mov => Self::Rearrange { data: 1 },
            Cvt if is_plain_integer => Self::Rearrange { data: 1 },
            Selp | Slct | Prmt | Bfi => Self::Rearrange { data: 2 },
            Shl | Shr | Bfe => Self::Shift { data: 1 },
            Shf => Self::Shift { data: 2 },
            And => Self::And,
            Or => Self::Or,
            Xor | Not => Self::Xor,
            Add | Sub | Neg if is_plain_integer => Self::Carry,
            Mul | Mad if is_plain_integer => Self::Multiply,
            _ => Self::Mix,
        }
    }
}

/// Whether it is two values of 16 bits.
pub fn is_packed(ty: Type) -> bool {
    matches!(ty, Type::F16x2 | Type::Bf16x2 | Type::U16x2 | Type::S16x2)
}

/// Whether a mask picks a few low bits, as arithmetic does. Setting a bit-field keeps the high ones.
pub fn extracts_field(mask: u64) -> bool {
    mask & mask.wrapping_add(1) == 0 && !mask.count_ones().is_multiple_of(8)
}

/// For each register that a scalar store takes, how many of its bits.
pub fn stored_bits(function: &Function) -> HashMap<RegisterId, u32> {
    let stored = function.instructions().filter_map(|(_, store)| {
        match (store.opcode, store.operands.get(1)) {
            (Opcode::St, Some(&Operand::Register(id))) => Some((id, store.types().next()?.bits())),
            _ => None,
        }
    });
    stored.collect()
}
