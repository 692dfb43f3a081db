//! Which functions a kernel may call.

use std::cell::LazyCell;
use std::collections::HashSet;

use crate::syntax::instruction::{Opcode, Operand};
use crate::syntax::ir::{Function, FunctionId, Module, Symbol};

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

/// Whether some function that the kernel may call may be running twice at once.
///
/// Only then can no compiler tell how much stack it needs.
pub fn is_recursive(module: &Module, kernel: FunctionId) -> bool {
    let taken = LazyCell::new(|| HashSet::<_>::from_iter(address_taken(module)));
    let callees = |id: FunctionId| {
        let calls = module.functions[id].instructions().filter(|(_, i)| i.opcode == Opcode::Call);
        let direct: HashSet<_> = calls.map(|(_, call)| call.callee()).collect();
        let indirect = direct.contains(&None).then(|| taken.iter().copied());
        Vec::from_iter(direct.into_iter().flatten().chain(indirect.into_iter().flatten()))
    };
    let (mut running, mut done) = (HashSet::from([kernel]), HashSet::new());
    let mut path = vec![(kernel, callees(kernel))];
    while let Some((caller, pending)) = path.last_mut() {
        match pending.pop() {
            Some(callee) if done.contains(&callee) || module.functions[callee].is_kernel => {}
            Some(callee) if !running.insert(callee) => return true,
            Some(callee) => path.push((callee, callees(callee))),
            None => {
                done.insert(*caller);
                path.pop();
            }
        }
    }
    false
}

/// The name by which programs know a function of the CUDA runtime for kernels, if it is one.
pub fn device_runtime_name(function: &Function) -> Option<String> {
    /// Those that keep their names in machine code.
    const UNRENAMED: [&str; 3] = ["cudaLaunchDevice", "cudaGetParameterBuffer", "cudaGraph"];
    let Function { name, body, .. } = function;
    let is_own = body.is_none() && UNRENAMED.iter().any(|start| name.starts_with(start));
    let renamed = name.strip_prefix("__cudaCDP2").map(|rest| format!("cuda{rest}"));
    renamed.or_else(|| is_own.then(|| name.clone()))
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

/// Whether a kernel, or any function that it may call, has an `alloca`.
pub fn has_alloca(module: &Module, kernel: FunctionId) -> bool {
    let functions = reachable(module, kernel).into_iter().map(|id| &module.functions[id]);
    functions
        .flat_map(|function| function.instructions())
        .any(|(_, own)| own.opcode == Opcode::Alloca)
}
