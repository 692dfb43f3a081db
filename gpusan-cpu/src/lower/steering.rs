//! Finds the registers on which the effects of any loop depend.
//!
//! A loop that leaves these and memory as they were is spinning, whatever else it counts.

use gpusan_ptx::flow::Flow;
use gpusan_ptx::idioms::{self, Definitions, Holder};
use gpusan_ptx::instruction::{Instruction, Opcode, Space};
use gpusan_ptx::ir::{Function, Module, Parameter, RegisterId};

/// How many calls deep, and into how long a function, a call is examined for effects.
const DEEPEST_HELPER: u32 = 3;
const LONGEST_HELPER: usize = 64;

/// Whether it does more than compute a register or an argument, or let time pass.
fn has_effect(module: &Module, instruction: &Instruction, depth: u32) -> bool {
    match instruction.opcode {
        Opcode::Nanosleep => false,
        Opcode::Atom => true,
        Opcode::St => instruction.space() != Some(Space::Param),
        Opcode::Call => !idioms::callee(instruction)
            .is_some_and(|id| is_inert(module, &module.functions[id], depth)),
        _ => instruction.written().is_empty(),
    }
}

/// Whether a function only computes its result, as the helpers of a debug build do.
fn is_inert(module: &Module, function: &Function, depth: u32) -> bool {
    if function.is_kernel
        || depth == 0
        || function.body.as_ref().is_none_or(|body| body.len() > LONGEST_HELPER)
    {
        return false;
    }
    let flow = Flow::of(function);
    function.instructions().all(|(index, instruction)| {
        let only_jumps = matches!(instruction.opcode, Opcode::Bra | Opcode::Ret);
        !flow.is_in_loop(index) && (only_jumps || !has_effect(module, instruction, depth - 1))
    })
}

pub fn steering_registers(
    module: &Module,
    function: &Function,
    flow: &Flow,
    definitions: &Definitions,
) -> Vec<RegisterId> {
    if is_inert(module, function, DEEPEST_HELPER) {
        return Vec::new();
    }
    // Any other function may be called from a loop.
    let is_repeated = |index| !function.is_kernel || flow.is_in_loop(index);
    let effects = function.instructions().filter(|&(index, instruction)| {
        is_repeated(index) && has_effect(module, instruction, DEEPEST_HELPER)
    });
    let results = function.results.iter().map(|result| match *result {
        Parameter::Register(id) => Holder::Register(id),
        Parameter::Variable(id) => Holder::Argument(id),
    });
    let wanted = effects.flat_map(|(_, effect)| idioms::inputs(effect)).chain(results);
    let registers =
        definitions.slice(wanted.collect(), |_, _| true).into_iter().filter_map(|holder| {
            match holder {
                Holder::Register(id) => Some(id),
                Holder::Argument(_) => None,
            }
        });
    registers.collect()
}
