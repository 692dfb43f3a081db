//! What the instructions that only compute, lane by lane, mean.

use gpusan_ptx::instruction::{Instruction, Type};

use crate::registers::{LaneMask, Registers, Slot};

/// The registers of one operation. Slots that it does not use are arbitrary.
#[derive(Clone, Copy, Debug, Default)]
pub struct Operands {
    pub results: [Slot; 2],
    pub sources: [Slot; 4],
    /// [`Semantics::mode`]
    pub mode: u32,
}

/// Computes the lanes in the mask and leaves the others. A result may share a source's slot.
pub type Compute = fn(&mut Registers, &Operands, LaneMask);

/// How to execute one instruction.
#[derive(Clone, Debug)]
pub struct Semantics {
    pub compute: Compute,
    /// Modifiers that `compute` reads at run time.
    pub mode: u32,
    /// The type of each destination, in the order written; `p|q` is two. An integer narrower than
    /// its row is extended to fill it, by its own signedness.
    pub results: Vec<Type>,
    /// The type of each source, in the order written. The caller resolves `!p`.
    pub sources: Vec<Type>,
    /// Whether one more source follows: the carry flag, as a predicate.
    pub reads_carry: bool,
    /// Whether one more result follows: the carry flag.
    pub writes_carry: bool,
}

/// The meaning of `instruction`, or `None` if it is no lane-wise computation that is implemented.
///
/// It reads the opcode and the modifiers, and of the operands only their number and whether the
/// first is a pair. `mov` with a vector operand, `cvta` and `isspacep` are the caller's.
pub fn select(_instruction: &Instruction) -> Option<Semantics> {
    None
}
