//! The values of function pointers.
//!
//! A pointer that an initialiser holds has the value that the driver gave it. No call tells the
//! address of any other function, so we make one up, which all instrumented kernels of a module agree on.

use std::collections::BTreeMap;

use gpusan_core::omission::Obstacle;
use gpusan_ptx::analysis::calls::address_taken;
use gpusan_ptx::ir::{FunctionId, Module, Symbol};

use crate::Placement;

/// It is no address at all, so a jump to it faults at once.
const MADE_UP: u64 = 0x6770_7573 << 32;

/// The value of each function whose address the module takes.
pub fn values(
    module: &Module,
    placement: &Placement,
) -> Result<BTreeMap<FunctionId, u64>, Obstacle> {
    let mut values = BTreeMap::new();
    let is_callable = |id: FunctionId| {
        let function = &module.functions[id];
        !function.is_kernel && (function.body.is_some() || super::is_built_in(function))
    };
    let initializers = module.variables.values().flat_map(|variable| &variable.initializer);
    for relocation in initializers.flat_map(|initializer| &initializer.relocations) {
        if let Symbol::Function(id) = relocation.symbol
            && is_callable(id)
        {
            let unknown = Obstacle::UnknownFunctionPointers;
            values.insert(id, *placement.functions.get(&id).ok_or(unknown)?);
        }
    }
    for id in address_taken(module) {
        if is_callable(id) && !values.contains_key(&id) {
            if placement.runs_partly_unchecked {
                return Err(Obstacle::SharedFunctionPointers);
            }
            values.insert(id, MADE_UP | u64::from(id.as_u32()) << 4);
        }
    }
    Ok(values)
}
