//! Recognises accesses that the optimiser made of several, as from the two arms of an `if`.
//!
//! Such an access has no line of its own, and the line table gives it that of a neighbour.

use crate::flow::Flow;
use crate::idioms::{Definitions, Holder, address_of};
use crate::instruction::{Base, Instruction, Opcode};
use crate::ir::{Function, Module, Statement};

/// How many steps of an address's arithmetic are looked at.
const MOST_STEPS: usize = 6;

/// Whether the statement has no line, or an address that is chosen at run time or has no line.
pub fn may_be_merged(module: &Module, function: &Function, statement: usize) -> bool {
    let Some(Statement::Instruction(access)) = function.body.iter().flatten().nth(statement) else {
        return false;
    };
    let is_optimised = !module.target.iter().any(|word| word == "debug");
    let Some(address) = address_of(access).filter(|_| is_optimised) else { return false };
    let has_no_line =
        |found: &Instruction| found.location.is_some_and(|id| module.locations[id].line == 0);
    let Base::Register(base) = address.base else { return has_no_line(access) };

    let flow = Flow::of(function);
    let own = flow.block_of(statement);
    let (mut is_merged, mut steps, mut written) = (has_no_line(access), 0, Vec::new());
    Definitions::of(function).slice(vec![Holder::Register(base)], |index, step| {
        // What a loop carries round is written both before and in it, and is no choice.
        if flow.block_of(index).loop_header != own.loop_header || step.opcode == Opcode::Ld {
            return false;
        }
        is_merged |= step.opcode == Opcode::Selp
            || has_no_line(step) && own.statements.contains(&index)
            || written.contains(&step.written());
        written.push(step.written());
        steps += 1;
        steps < MOST_STEPS
    });
    is_merged
}
