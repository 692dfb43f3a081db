//! What the passes here leave in a kernel for the rewriter, which is no PTX.

use gpusan_ptx::instruction::{Instruction, Modifier, Opcode, Operand};

/// A pseudo-instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    /// A frame becomes unwritten: its variable, its size, and its offset if it is one of a stack.
    EnterFrame,
    /// This register is a variable that has not been set.
    Unset,
    /// This register is an argument of `printf`.
    Printed,
    /// This register was called, and points to no function.
    BadCall,
    /// The recursion has used up its stack.
    TooDeep,
    /// The thread looks at the stop flag.
    Look,
}

impl Mark {
    const WORDS: [(Mark, &str); 6] = [
        (Mark::EnterFrame, "enter_frame"),
        (Mark::Unset, "unset"),
        (Mark::Printed, "printed"),
        (Mark::BadCall, "bad_call"),
        (Mark::TooDeep, "too_deep"),
        (Mark::Look, "look"),
    ];

    pub fn with(self, operands: impl IntoIterator<Item = Operand>) -> Instruction {
        // The analyses take the first operand for a result.
        let operands = [Operand::Sink].into_iter().chain(operands).collect();
        Instruction::new(Self::WORDS[self as usize].1, operands)
    }

    pub fn of(instruction: &Instruction) -> Option<(Self, &[Operand])> {
        let word = instruction.words().next().filter(|_| instruction.opcode == Opcode::Other)?;
        let (mark, _) = Self::WORDS.into_iter().find(|&(_, own)| own == word)?;
        Some((mark, instruction.operands.get(1..)?))
    }
}

/// The modifier of a load or store that is checked but not made. On a `mov` it hides undefined bits.
pub const PROBE: &str = "probe";
/// The modifier of a store that stands for an asynchronous copy.
pub const IN_FLIGHT: &str = "in_flight";

/// Makes an instruction PTX again; `None` for one that is not to run.
pub fn without_marks(mut instruction: Instruction) -> Option<Instruction> {
    if instruction.has(PROBE) && instruction.opcode != Opcode::Mov {
        return None;
    }
    let is_mark =
        |own: &Modifier| matches!(own, Modifier::Word(word) if word == PROBE || word == IN_FLIGHT);
    instruction.modifiers.retain(|own| !is_mark(own));
    Some(instruction)
}
