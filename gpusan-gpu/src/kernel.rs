//! A kernel of the program, and the rewritten variants of it that have been compiled.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use gpusan_core::fault::Gap;
use gpusan_core::launch::Checks;
use gpusan_ptx::ir::{FunctionId, Module};

use crate::Placement;
use crate::device::{Device, Loaded};
use crate::program::{Program, Unsupported};
use crate::rewrite::{Interface, rewrite};
use crate::variant::Variant;

/// The checks that are left, in turn, to a kernel that is too large for more, and what that loses.
const CUTS: [(Checks, &str); 3] = [
    (
        Checks { init: false, ..Checks::ALL },
        "reads of unwritten memory were not checked, since the kernel is too large",
    ),
    (
        Checks { init: false, race: false, ..Checks::ALL },
        "reads of unwritten memory and races were not checked, since the kernel is too large",
    ),
    (
        Checks { memory: true, ..Checks::NONE },
        "only the addresses of accesses were checked, since the kernel is too large",
    ),
];

pub struct Kernel {
    module: Arc<Module>,
    id: FunctionId,
    placement: Arc<Placement>,
    pub(crate) registers: Option<u32>,
    program: Option<Result<Arc<Program>, Unsupported>>,
    variants: HashMap<Variant, Result<Arc<Compiled>, Gap>>,
    /// How many of the [`CUTS`] it has needed.
    cuts: usize,
}

pub(crate) struct Compiled {
    pub source: Arc<Module>,
    pub program: Arc<Program>,
    pub variant: Variant,
    pub interface: Interface,
    pub code: Loaded,
    /// Whether what it leaves unchecked has been reported.
    pub has_warned: AtomicBool,
}

impl Kernel {
    pub fn new(module: Arc<Module>, id: FunctionId, placement: Arc<Placement>) -> Self {
        Self {
            module,
            id,
            placement,
            registers: None,
            program: None,
            variants: HashMap::new(),
            cuts: 0,
        }
    }

    /// Says how many registers the original uses, so that its twin can keep close to its occupancy.
    pub fn with_registers(self, registers: u32) -> Self {
        Self { registers: Some(registers), ..self }
    }

    /// Whether its first checked launch is yet to come, and with it a module to load.
    pub fn is_new(&self) -> bool {
        self.variants.is_empty() && !matches!(self.program, Some(Err(_)))
    }

    /// The most checks that it can have, and what is lost if that is not all.
    pub(crate) fn affordable(&self) -> Option<(Checks, &'static str)> {
        CUTS[..self.cuts].last().copied()
    }

    /// Gives up more checks after this failure, if that may cure it.
    pub(crate) fn cut_checks(&mut self, failure: &Gap) -> bool {
        let may_help = *failure == Unsupported::TOO_LARGE.into() && self.cuts < CUTS.len();
        self.cuts += usize::from(may_help);
        may_help
    }

    /// Whether its module calls `malloc`.
    pub(crate) fn may_allocate(&self) -> bool {
        self.module.functions.values().any(|function| function.name == "malloc")
    }

    /// `stack_bytes` is the program's limit at this launch.
    pub(crate) fn program(&mut self, stack_bytes: u64) -> Result<Arc<Program>, Gap> {
        if let Some(Ok(program)) = &self.program
            && program.stack_bytes.is_some_and(|own| own < stack_bytes)
        {
            (self.program, self.variants) = Default::default();
        }
        let new = || Program::new(&self.module, self.id, &self.placement, stack_bytes);
        self.program.get_or_insert_with(new).clone().map_err(Gap::from)
    }

    pub(crate) fn compiled(
        &mut self,
        device: &Arc<dyn Device>,
        program: &Arc<Program>,
        variant: Variant,
    ) -> Result<Arc<Compiled>, Gap> {
        if let Some(known) = self.variants.get(&variant) {
            return known.clone();
        }
        let compiled =
            rewrite(program, &variant).map_err(Gap::from).and_then(|(ptx, interface)| {
                let code = Loaded::new(device, &ptx, &program.kernel.name)
                    .map_err(|error| unchecked(&format!("does not compile with them ({error})")))?;
                let (program, variant) = (program.clone(), variant.clone());
                Ok(Arc::new(Compiled {
                    source: self.module.clone(),
                    program,
                    variant,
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

impl From<Unsupported> for Gap {
    fn from(Unsupported(reason): Unsupported) -> Self {
        unchecked(reason)
    }
}
