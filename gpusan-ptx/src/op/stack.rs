//! The instructions of a stack of variable size.

use crate::syntax::instruction::{Instruction, Opcode, Operand};

#[derive(Clone, Copy, Debug)]
pub enum StackOp<'a> {
    /// `alloca`, whose result is a local address.
    Allocate {
        result: &'a Operand,
        bytes: &'a Operand,
        alignment: u32,
    },
    Save(&'a Operand),
    Restore(&'a Operand),
}

impl<'a> StackOp<'a> {
    pub(super) fn decode(instruction: &'a Instruction) -> Option<Self> {
        Some(match (instruction.opcode, &instruction.operands[..]) {
            (Opcode::Alloca, [result, bytes, rest @ ..]) => {
                let alignment = match *rest {
                    [] => 8,
                    [Operand::Integer(given)] => u32::try_from(given).ok()?.max(8),
                    _ => return None,
                };
                alignment.is_power_of_two().then_some(Self::Allocate {
                    result,
                    bytes,
                    alignment,
                })?
            }
            (Opcode::Stacksave, [result]) => Self::Save(result),
            (Opcode::Stackrestore, [saved]) => Self::Restore(saved),
            _ => return None,
        })
    }
}
