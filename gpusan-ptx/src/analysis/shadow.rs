//! How undefined bits pass through an instruction that computes.
//!
//! Each back end evaluates these rules in its own way, and neither classifies an instruction itself.

use std::collections::HashMap;

use crate::op::orderings::{EQUAL, UNEQUAL};
use crate::op::{Alu, MemoryEffect, Op, Qualifier};
use crate::syntax::instruction::{Instruction, Opcode, Operand, Type};
use crate::syntax::ir::{Function, RegisterId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FlowRule {
    /// Any undefined bit spoils the whole result, or its own half of a packed one.
    #[default]
    Mix,
    /// An undefined bit spoils itself and those above it.
    Carry,
    /// As `Carry`, but a defined zero factor hides the other.
    Multiply,
    /// Bits only change place, as the sources after the first `data` direct.
    Rearrange {
        data: usize,
    },
    /// Bits move by a count. A count of whole bytes only packs data; any other is arithmetic.
    Shift {
        data: usize,
    },
    And,
    Or,
    Xor,
}

impl FlowRule {
    pub fn of_alu(alu: &Alu) -> Self {
        use Opcode::*;
        let is_plain_integer = alu.types.iter().all(|ty| !ty.is_float() && !ty.is_packed())
            && matches!(alu.qualifiers[..], [] | [Qualifier::Low]);
        match alu.opcode {
            Mov | Brev => Self::Rearrange { data: 1 },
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

/// What is known of an operation beyond its [`FlowRule`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refinement {
    /// A shift whose result is stored as it is: a multiplication or division, whatever its step.
    Scale,
    /// A test of integers for equality, which one defined, differing bit settles.
    Equality,
}

/// The rules for one function's instructions.
#[derive(Default)]
pub struct ShadowRules {
    /// For each register that a scalar store takes, how many of its bits.
    stored_bits: HashMap<RegisterId, u32>,
}

impl ShadowRules {
    pub fn of(function: &Function) -> Self {
        let stored = function.instructions().filter_map(|(_, store)| match store.op() {
            Op::Access(access) if access.effect == MemoryEffect::Store => match *access.values {
                [Operand::Register(id)] => Some((id, access.element.bits())),
                _ => None,
            },
            _ => None,
        });
        Self { stored_bits: stored.collect() }
    }

    /// `None` unless the instruction computes its results from its own lane's registers.
    pub fn rule(&self, instruction: &Instruction) -> Option<(FlowRule, Option<Refinement>)> {
        let alu = match instruction.op() {
            Op::Alu(alu) => alu,
            Op::ConvertAddress { .. } | Op::TestSpace(_) => return Some((FlowRule::Mix, None)),
            _ => return None,
        };
        let is_stored_whole = |ty: Type| {
            instruction.written().iter().any(|id| self.stored_bits.get(id) == Some(&ty.bits()))
        };
        let refinement = match (alu.opcode, &alu.types[..], &alu.qualifiers[..]) {
            (Opcode::Shl | Opcode::Shr, &[ty], _) if is_stored_whole(ty) => Some(Refinement::Scale),
            (Opcode::Setp, [ty], [Qualifier::Compare(EQUAL | UNEQUAL)]) if !ty.is_float() => {
                Some(Refinement::Equality)
            }
            _ => None,
        };
        Some((FlowRule::of_alu(&alu), refinement))
    }

    /// Whether a scalar store takes the register.
    pub fn is_stored(&self, register: RegisterId) -> bool {
        self.stored_bits.contains_key(&register)
    }
}

/// Whether a mask keeps only some low bits, as in `x & 7`. That is arithmetic on the value, unlike
/// the mask that updates a bit-field, which keeps the high bits.
pub fn extracts_field(mask: u64) -> bool {
    mask & mask.wrapping_add(1) == 0 && !mask.count_ones().is_multiple_of(8)
}
