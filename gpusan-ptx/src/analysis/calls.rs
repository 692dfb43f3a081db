//! Which functions a kernel may call.

use std::collections::HashSet;

use crate::syntax::instruction::{Opcode, Operand};
use crate::syntax::ir::{FunctionId, Module, Symbol};

/// The kernel, then each defined function that it may call, nearest first.
pub fn reachable(module: &Module, kernel: FunctionId) -> Vec<FunctionId> {
    let (mut functions, mut visited) = (vec![kernel], 0);
    let mut known = HashSet::from([kernel]);
    let mut calls_indirectly = false;
    while let Some(&function) = functions.get(visited) {
        visited += 1;
        for (_, call) in
            module.functions[function].instructions().filter(|(_, i)| i.opcode == Opcode::Call)
        {
            let targets = match call.callee() {
                Some(target) => vec![target],
                None if !std::mem::replace(&mut calls_indirectly, true) => address_taken(module),
                None => Vec::new(),
            };
            let callable = |&id: &FunctionId| {
                module.functions[id].body.is_some() && !module.functions[id].is_kernel
            };
            functions.extend(targets.into_iter().filter(callable).filter(|&id| known.insert(id)));
        }
    }
    functions
}

/// The functions that a call through a pointer may reach, once for each place that names one.
pub fn address_taken(module: &Module) -> Vec<FunctionId> {
    let initializers =
        module.variables.values().filter_map(|variable| variable.initializer.as_ref());
    let in_tables = initializers
        .flat_map(|initializer| &initializer.relocations)
        .map(|relocation| relocation.symbol);
    let instructions = module.functions.values().flat_map(|function| function.instructions());
    let operands =
        instructions.filter(|(_, i)| i.opcode != Opcode::Call).flat_map(|(_, i)| &i.operands);
    let in_code = operands.filter_map(|operand| match operand {
        Operand::Symbol(symbol, _) => Some(*symbol),
        _ => None,
    });
    let functions = in_tables.chain(in_code).filter_map(|symbol| match symbol {
        Symbol::Function(function) => Some(function),
        Symbol::Variable(_) => None,
    });
    functions.collect()
}
