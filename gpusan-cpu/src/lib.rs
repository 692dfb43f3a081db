//! Executes and checks CUDA kernel launches on the CPU.
//!
//! A warp is the unit: [`Kernel::lower`] turns PTX into operations on 32-lane registers, and
//! [`Kernel::run`] interprets them, with blocks spread over the cores. The engine knows nothing of
//! the driver API or of text: a launch and a view of memory go in, typed faults come out.
//!
//! Each of these folders uses only those below it:
//!
//! | Folder | Holds |
//! |---|---|
//! | `interp` | The scheduler and the interpreter, which tells the checks what it does |
//! | `compile` | Machine code for runs of arithmetic, which the interpreter calls |
//! | `checks` | One module for each check, and the interface to them all |
//! | `launch` | The state of a running launch that both of those see, and the faults found so far |
//! | `texture` | Which texels a fetch takes, and how it blends them |
//! | `memory` | Objects and their bytes |
//! | `program` | A kernel as `lower` leaves it |

mod address;
pub mod alu;
mod checks;
mod compile;
mod interp;
mod launch;
mod lower;
pub mod matrix;
mod mbarrier;
mod memory;
mod program;
mod random;
pub mod registers;
mod texture;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use gpusan_core::launch::{Launch, LaunchHost, Outcome};
use gpusan_ptx::ir::{FunctionId, Module};

pub use crate::address::function_address;
use crate::program::Program;

/// A kernel, lowered once and then launched any number of times, from any thread.
pub struct Kernel(Program);

impl Kernel {
    /// Lowers a kernel and all that it calls. What cannot be executed is refused when it is reached.
    pub fn lower(module: Arc<Module>, kernel: FunctionId) -> Self {
        Self(lower::lower(module, kernel))
    }

    /// Decides before the first launch whether arithmetic is compiled, which otherwise happens once it
    /// pays. Says whether it now is. Tests use this to hold compiled code to the interpreter.
    pub fn set_compiled(&self, is_wanted: bool) -> bool {
        self.0
            .compiled
            .get_or_init(|| is_wanted.then(|| compile::compile(&self.0)).flatten())
            .is_some()
    }

    /// The bytes of shared memory that the kernel declares.
    pub fn static_shared_bytes(&self) -> u64 {
        self.0.shared.packed_bytes
    }

    /// The bytes of local memory in the kernel's own frame.
    pub fn local_bytes(&self) -> u64 {
        u64::from(self.0.functions[0].frame.variable_bytes)
    }

    /// Runs a launch to its end. The caller has checked its sizes against the device's limits.
    pub fn run(&self, launch: &Launch, host: &dyn LaunchHost) -> Outcome {
        interp::run(&self.0, launch, host)
    }
}

/// A worker's panic is passed on when the launch ends, so poisoning adds nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
