//! Recognises accesses that the optimiser merged from several, such as both arms of an `if`.
//!
//! Such an access has no line of its own, and the line table gives it that of a neighbour.

use std::collections::HashSet;

use super::flow::Flow;
use super::idioms::{Definitions, Holder};
use crate::op::{Alu, MemoryEffect, Op};
use crate::syntax::instruction::{Base, Instruction, Opcode};
use crate::syntax::ir::{Function, Module};

/// How many steps of an address's arithmetic are looked at.
const MOST_STEPS: usize = 6;

/// The statements that have no line, or an address that is chosen at run time or has no line.
/// Only a finding needs them, so callers compute this at a function's first fault and keep it.
pub fn merged_accesses(module: &Module, function: &Function) -> HashSet<usize> {
    if module.is_debug() {
        return HashSet::new();
    }
    let (flow, definitions) = (Flow::of(function), Definitions::of(function));
    let has_no_line =
        |found: &Instruction| found.location.is_some_and(|id| module.locations[id].line == 0);
    let merged = function.instructions().filter(|&(statement, access)| {
        let Some(address) = access.address() else { return false };
        let Base::Register(base) = address.base else { return has_no_line(access) };
        let own = flow.block_of(statement);
        let (mut is_merged, mut written) = (has_no_line(access), Vec::new());
        definitions.slice(vec![Holder::Register(base)], |index, step| {
            let op = step.op();
            let is_load = matches!(op, Op::Access(access) if access.effect == MemoryEffect::Load);
            // A register that a loop updates is written both before and in the loop. That is no
            // choice between addresses.
            if is_merged || is_load || flow.block_of(index).loop_header != own.loop_header {
                return false;
            }
            is_merged = matches!(op, Op::Alu(Alu { opcode: Opcode::Selp, .. }))
                || has_no_line(step) && own.statements.contains(&index)
                || written.contains(&step.written());
            written.push(step.written());
            written.len() < MOST_STEPS
        });
        is_merged
    });
    merged.map(|(statement, _)| statement).collect()
}
