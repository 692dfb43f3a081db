//! A kernel of the program, and the rewritten variants of it that have been compiled.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use gpusan_core::fault::Gap;
use gpusan_ptx::ir::{FunctionId, Module};

use crate::device::{Device, Loaded};
use crate::program::{Program, Unsupported};
use crate::rewrite::{Interface, rewrite};
use crate::variant::Variant;

pub struct Kernel {
    module: Arc<Module>,
    id: FunctionId,
    variables: Vec<u64>,
    pub(crate) registers: Option<u32>,
    program: Option<Result<Arc<Program>, Unsupported>>,
    variants: HashMap<Variant, Result<Arc<Compiled>, Gap>>,
}

pub(crate) struct Compiled {
    pub program: Arc<Program>,
    pub variant: Variant,
    pub interface: Interface,
    pub code: Loaded,
    /// Whether what it leaves unchecked has been reported.
    pub has_warned: AtomicBool,
}

impl Kernel {
    /// `variables` holds the device address of each of the module's global and constant variables,
    /// by its index, or 0 for one that the driver does not know by name.
    pub fn new(module: Arc<Module>, id: FunctionId, variables: &[u64]) -> Self {
        Self {
            module,
            id,
            variables: variables.to_vec(),
            registers: None,
            program: None,
            variants: HashMap::new(),
        }
    }

    /// Says how many registers the original uses, so that its twin can keep close to its occupancy.
    pub fn with_registers(self, registers: u32) -> Self {
        Self { registers: Some(registers), ..self }
    }

    pub(crate) fn program(&mut self) -> Result<Arc<Program>, Gap> {
        let program = self
            .program
            .get_or_insert_with(|| Program::new(&self.module, self.id, &self.variables));
        program.clone().map_err(|Unsupported(reason)| unchecked(reason))
    }

    pub(crate) fn compiled(
        &mut self,
        device: &Arc<dyn Device>,
        variant: Variant,
    ) -> Result<Arc<Compiled>, Gap> {
        if let Some(known) = self.variants.get(&variant) {
            return known.clone();
        }
        let compiled = self.program().and_then(|program| {
            let (ptx, interface) =
                rewrite(&program, &variant).map_err(|Unsupported(reason)| unchecked(reason))?;
            let code = Loaded::new(device, &ptx, &program.kernel.name)
                .map_err(|error| unchecked(&format!("does not compile with them ({error})")))?;
            Ok(Arc::new(Compiled {
                program,
                variant: variant.clone(),
                interface,
                code,
                has_warned: false.into(),
            }))
        });
        self.variants.entry(variant).or_insert(compiled).clone()
    }
}

/// `reason` is the rest of a sentence about the kernel.
pub(crate) fn unchecked(reason: &str) -> Gap {
    Gap::Partial { what: format!("the kernel ran without checks, since it {reason}") }
}
