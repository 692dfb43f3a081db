//! Keeps NVIDIA's compiler from running out of predicate registers in a run of ballots.
//!
//! A radix sort takes a ballot on each bit of a key. The compiler merges those tests into one
//! instruction that sets all seven predicates, and fails outright if the checks then hold another.
//! It cannot merge a test against a zero that it does not know to be one.

use gpusan_ptx::instruction::{Instruction, Opcode, Operand};
use gpusan_ptx::op::{Exchange, Op};

use super::{Emitter, ExtraField};

/// One test in this many is hidden, which leaves the checks a predicate.
const PERIOD: u32 = 4;

impl Emitter<'_> {
    /// Changes the instruction of this statement, if it is such a test and its turn has come.
    pub(super) fn break_up_bit_tests(&mut self, index: usize, instruction: &mut Instruction) {
        let (
            Opcode::Setp,
            [Operand::Register(_), Operand::Register(tested), zero @ Operand::Integer(0)],
        ) = (instruction.opcode, &mut instruction.operands[..])
        else {
            return;
        };
        let next = (index + 1 < self.flat.body().len())
            .then(|| self.flat.instruction(index + 1))
            .flatten();
        let is_voted_on = next.is_some_and(
            |own| matches!(own.op(), Op::Collective(call) if call.exchange == Exchange::Ballot),
        );
        if is_voted_on && self.code.bits(*tested) == 32 {
            self.bit_tests += 1;
            if self.bit_tests.is_multiple_of(PERIOD) {
                *zero = self.field(ExtraField::Zero).into();
            }
        }
    }
}
