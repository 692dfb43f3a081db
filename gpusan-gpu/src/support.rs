//! The device code in `device/`, which is written in CUDA C++ and kept here as PTX.

use std::collections::HashSet;
use std::sync::LazyLock;

use gpusan_ptx::idioms::callee;
use gpusan_ptx::ir::{Linkage, Module};

pub const TRANSFER: &str = "gpusan_transfer";
pub const TRANSFER_PTX: &str = include_str!("../device/transfer.ptx");

static CHECKS: LazyLock<Module> = LazyLock::new(|| {
    gpusan_ptx::parse(include_str!("../device/checks.ptx")).expect("the checks' own PTX parses")
});

/// Adds the functions that a rewritten kernel calls.
pub fn link(module: Module) -> Result<Module, gpusan_ptx::LinkError> {
    let mut linked = gpusan_ptx::link(vec![CHECKS.clone(), module])?;
    let kernels = linked.functions.iter().filter(|(_, function)| function.is_kernel);
    let (mut pending, mut needed) = (Vec::from_iter(kernels.map(|(id, _)| id)), HashSet::new());
    while let Some(id) = pending.pop() {
        if needed.insert(id) {
            pending.extend(linked.functions[id].instructions().filter_map(|(_, own)| callee(own)));
        }
    }
    for (id, function) in linked.functions.iter_mut().filter(|(_, own)| !own.is_kernel) {
        // What is not called would still take time to compile.
        function.body.take_if(|_| !needed.contains(&id));
        function.linkage =
            if function.body.is_some() { Linkage::Internal } else { Linkage::Extern };
    }
    Ok(linked)
}
