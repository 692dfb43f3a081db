//! Where the driver has put the parts of the program's module.

use std::collections::HashMap;

use gpusan_ptx::ir::{FunctionId, VariableId};

#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// The address of each global and constant variable by its index, or 0 for one that the driver
    /// does not know by name.
    pub variables: Vec<u64>,
    /// The addresses that the variables' initialisers held.
    pub functions: HashMap<FunctionId, u64>,
    /// Whether some of the module's kernels are meant to run as they are. They would not understand
    /// a block of our heap, or a function pointer that we have made up.
    pub runs_partly_unchecked: bool,
}

impl Placement {
    pub(crate) fn variable(&self, id: VariableId) -> Option<u64> {
        self.variables.get(id.as_u32() as usize).copied().filter(|&address| address != 0)
    }
}

/// What the program has set for a context's threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub stack_bytes: u64,
    pub heap_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { stack_bytes: 1024, heap_bytes: 8 << 20 }
    }
}
