//! Notes that the passes leave in a kernel, for `plan` to turn into checks.

use gpusan_ptx::instruction::{Instruction, Operand};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PassMark {
    // These are pseudo-instructions, which never run.
    /// A frame becomes unwritten: its variable, its size, and its offset if it is one of a stack.
    EnterFrame = 1,
    /// This register is a variable that has not been set.
    Unset,
    /// This register is an argument of `printf`.
    Printed,
    /// This register was called, and points to no function.
    BadCall,
    /// The recursion has used up our own stack.
    TooDeep,
    /// A call with a frame of so many bytes would overflow the original kernel's stack.
    StackOverflow,
    /// So would an `alloca`: the bytes that are in use, and those that it asks for.
    AllocaOverflow,
    /// The thread looks at the stop flag.
    Look,

    // These are put on real instructions.
    /// A load or store that is checked but not made.
    Probe,
    /// A `mov` whose result counts as defined.
    Defined,
    /// A store that stands for an asynchronous copy.
    InFlight,
    /// The load before such a store, where the two stand for the whole of the copy.
    CopySource,
    /// A `__syncwarp` that stands before or after the probes of a matrix.
    TileSync,
}

impl PassMark {
    pub fn of(instruction: &Instruction) -> Option<Self> {
        use PassMark::*;
        let all = [
            EnterFrame,
            Unset,
            Printed,
            BadCall,
            TooDeep,
            StackOverflow,
            AllocaOverflow,
            Look,
            Probe,
            Defined,
            InFlight,
            CopySource,
            TileSync,
        ];
        all.into_iter().find(|&mark| mark as u8 == instruction.mark)
    }

    pub fn on(self, mnemonic: &str, operands: impl IntoIterator<Item = Operand>) -> Instruction {
        Instruction { mark: self as u8, ..Instruction::new(mnemonic, Vec::from_iter(operands)) }
    }

    /// A pseudo-instruction. The analyses take a first operand for a result, so it starts with `_`.
    pub fn with(self, operands: impl IntoIterator<Item = Operand>) -> Instruction {
        self.on("", [Operand::Sink].into_iter().chain(operands))
    }
}
