//! The device code in `device/`, which is written in CUDA C++ and kept beside it as PTX.

use std::sync::LazyLock;

use gpusan_ptx::analysis::calls::reachable;
use gpusan_ptx::ir::{Linkage, Module};

pub const SURVEY: &str = "gpusan_survey";
pub const SURVEY_PTX: &str = include_str!("../../device/survey.ptx");
pub const TRANSFER: &str = "gpusan_transfer";
pub const TRANSFER_PTX: &str = include_str!("../../device/transfer.ptx");

static CHECKS: LazyLock<Module> = LazyLock::new(|| {
    gpusan_ptx::parse(include_str!("../../device/checks.ptx")).expect("the checks' own PTX parses")
});

/// Adds the functions that an instrumented kernel calls.
pub fn link(module: Module) -> Result<Module, gpusan_ptx::LinkError> {
    let mut linked = gpusan_ptx::link(vec![CHECKS.clone(), module])?;
    let kernels = linked.functions.iter().filter(|(_, function)| function.is_kernel);
    let needed: Vec<_> = kernels.flat_map(|(id, _)| reachable(&linked, id)).collect();
    for (id, function) in linked.functions.iter_mut().filter(|(_, own)| !own.is_kernel) {
        // What is not called would still take time to compile.
        function.body.take_if(|_| !needed.contains(&id));
        function.linkage =
            if function.body.is_some() { Linkage::Internal } else { Linkage::Extern };
    }
    Ok(linked)
}
