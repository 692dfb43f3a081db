//! Executes and checks CUDA kernel launches on the CPU.

pub mod alu;
pub mod matrix;
pub mod registers;

use std::sync::Arc;

use gpusan_core::launch::{Launch, LaunchHost, Outcome};
use gpusan_ptx::ir::{FunctionId, Module};

/// The address that stands for a device function in tables and indirect calls.
pub fn function_address(function: FunctionId) -> u64 {
    0x00f0_0000_0000_0000 + u64::from(function.as_u32()) * 16
}

/// A kernel, lowered once and then launched any number of times, from any thread.
pub struct Kernel {}

impl Kernel {
    /// Lowers a kernel and all that it calls. What cannot be executed is refused when it is reached.
    pub fn lower(_module: Arc<Module>, _kernel: FunctionId) -> Self {
        Self {}
    }

    /// The bytes of shared memory that the kernel declares.
    pub fn static_shared_bytes(&self) -> u64 {
        0
    }

    /// The bytes of local memory in the kernel's own frame.
    pub fn local_bytes(&self) -> u64 {
        0
    }

    /// Runs a launch to its end.
    pub fn run(&self, _launch: &Launch, _host: &dyn LaunchHost) -> Outcome {
        unimplemented!()
    }
}
