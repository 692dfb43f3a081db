//! The device code in `device/`, which is written in CUDA C++ and kept here as PTX.

use std::sync::LazyLock;

use gpusan_ptx::ir::{Linkage, Module};

pub const TRANSFER: &str = "gpusan_transfer";
pub const TRANSFER_PTX: &str = include_str!("../device/transfer.ptx");

static CHECKS: LazyLock<Module> = LazyLock::new(|| {
    gpusan_ptx::parse(include_str!("../device/checks.ptx")).expect("the checks' own PTX parses")
});

/// Adds the functions that a rewritten kernel calls.
pub fn link(module: Module) -> Result<Module, gpusan_ptx::LinkError> {
    let mut linked = gpusan_ptx::link(vec![CHECKS.clone(), module])?;
    // The compiler drops the internal functions that are not called.
    for function in linked.functions.values_mut().filter(|f| !f.is_kernel && f.body.is_some()) {
        function.linkage = Linkage::Internal;
    }
    Ok(linked)
}
