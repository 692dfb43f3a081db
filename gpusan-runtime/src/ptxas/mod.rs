//! Asks NVIDIA's `ptxas` whether a module loads, and what its kernels need of a card.
//!
//! Every answer is kept on disk. A small module is assembled whole. A large one is only read at its
//! load, which finds nearly every error, and each kernel is assembled by itself when it is first used.

mod flags;
mod run;

use std::sync::{Arc, OnceLock};

use gpusan_core::protocol::Settings;
use gpusan_ptx::analysis::calls::{has_alloca, is_recursive, reachable};
use gpusan_ptx::ir::{self, FunctionId};
use gpusan_ptx::{Architecture, KernelSpan, Portability, kernel_spans};
use twox_hash::XxHash3_128;

pub use self::flags::AssemblyFlags;
use self::run::Assembly;
pub use self::run::NoAssembly;
use crate::cubin::RecoveredPtx;
use crate::os::cache::CacheFile;

/// Up to this size, one run for all kernels costs about as much as one for the load and one for a kernel.
const LONGEST_WHOLE: usize = 32 << 10;
/// More static shared memory than this may be too much.
const SAFE_SHARED_BYTES: u64 = 48 << 10;
const EMPTY_KERNEL: &str = "gpusan_empty_kernel";

/// What a kernel needs in machine code.
#[derive(Clone, Debug, Default)]
pub struct Resources {
    /// In each thread.
    pub registers: u32,
    pub barriers: u32,
    pub shared_bytes: u64,
    /// The stack that it is known to need.
    pub stack_bytes: u64,
    /// If it is recursive, the frame of each function of its module.
    pub frames: Option<Arc<[u32]>>,
}

/// A module's text, as `ptxas` is to see it.
pub struct Assembler {
    settings: &'static Settings,
    text: String,
    hash: u128,
    target: Architecture,
    flags: AssemblyFlags,
    at_load: OnceLock<Result<Assembly, NoAssembly>>,
}

/// What a driver compiles PTX for. It gives all PTX the device's own features and limits.
pub fn target_of(device: u32) -> Architecture {
    let portability = if device >= 90 { Portability::Exact } else { Portability::Later };
    Architecture { number: device, portability }
}

impl Assembler {
    pub fn new(
        settings: &'static Settings,
        text: String,
        target: Architecture,
        flags: AssemblyFlags,
    ) -> Self {
        let hash = XxHash3_128::oneshot(text.as_bytes());
        Self { settings, text, hash, target, flags, at_load: OnceLock::new() }
    }

    /// A cubin is assembled already, so `ptxas` is not asked. Like relocatable code, it lists each
    /// function once and leaves the shared memory to be added up.
    pub fn of_cubin(settings: &'static Settings, cubin: RecoveredPtx) -> Self {
        let flags = AssemblyFlags { is_relocatable: true, ..AssemblyFlags::default() };
        let unasked = Self::new(settings, cubin.text, target_of(cubin.arch), flags);
        Self { at_load: OnceLock::from(Ok(cubin.figures.into())), ..unasked }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn flags(&self) -> AssemblyFlags {
        self.flags
    }

    /// Whether the module loads.
    pub fn check(&self) -> Result<(), &NoAssembly> {
        self.at_load().map(drop)
    }

    fn at_load(&self) -> Result<&Assembly, &NoAssembly> {
        let assemble = || match kernel_spans(&self.text) {
            spans if spans.len() <= 1 || self.text.len() <= LONGEST_WHOLE => {
                self.run(&self.text, "")
            }
            spans => self.read_through(&spans),
        };
        self.at_load.get_or_init(|| self.cached(None, assemble)).as_ref()
    }

    /// Makes machine code only for the kernels that may have too much shared memory.
    fn read_through(&self, spans: &[KernelSpan]) -> Result<Assembly, NoAssembly> {
        if self.flags.is_relocatable {
            // There `ptxas` makes every kernel's machine code or none.
            let target = self.target.to_string().replace("sm_", "compute_");
            return self.run_for(&target, &self.text, "").map(|_| Assembly::default());
        }
        let large = spans
            .iter()
            .filter(|it| shared_bytes(&self.text[it.bytes.clone()]) > SAFE_SHARED_BYTES);
        let names = Vec::from_iter(large.map(|span| span.name).chain([EMPTY_KERNEL]));
        self.run(&format!("{}\n.entry {EMPTY_KERNEL}() {{ ret; }}\n", self.text), &names.join(","))
    }

    /// `code` is this module, with the bodies of the kernel and its callees.
    pub fn resources(
        &self,
        code: &ir::Module,
        kernel: FunctionId,
    ) -> Result<Resources, NoAssembly> {
        let (name, apart) = (&code.functions[kernel].name, OnceLock::new());
        let assembly = match self.at_load().map_err(Clone::clone)? {
            whole if whole.kernels.contains_key(name) => whole,
            _ => {
                let own =
                    self.cached(Some(name), || self.assemble_kernel(name, code.is_debug()))?;
                apart.get_or_init(|| own)
            }
        };
        let unlisted = || NoAssembly::Unjudged(Some(format!("`ptxas` does not list `{name}`")));
        let own = assembly.kernels.get(name).ok_or_else(unlisted)?;
        let shares_callees = self.flags.is_relocatable || code.is_debug();
        let frames = if shares_callees { &assembly.frames } else { &own.frames };
        let frame = |function: &ir::Function| frames.get(&function.name).copied().unwrap_or(0);
        // The linker gives a kernel as many registers as any of its callees needs.
        let linked =
            self.flags.is_relocatable.then(|| reachable(code, kernel)).into_iter().flatten();
        let linked = linked.filter_map(|id| assembly.registers.get(&code.functions[id].name));
        Ok(Resources {
            registers: linked.copied().fold(own.registers, u32::max),
            barriers: own.barriers,
            shared_bytes: own.shared_bytes.into(),
            stack_bytes: own.stack_bytes.max(frame(&code.functions[kernel])).into(),
            frames: (is_recursive(code, kernel) || has_alloca(code, kernel))
                .then(|| code.functions.values().map(frame).collect()),
        })
    }

    /// Leaves the other kernels out, since merely reading them costs a second for each 10 MB. If the
    /// rest names them, as debugging information does, or has an error, the whole text decides.
    fn assemble_kernel(&self, name: &str, is_debug: bool) -> Result<Assembly, NoAssembly> {
        let alone = (!is_debug).then(|| {
            let (mut kept, mut from) = (String::new(), 0);
            for other in kernel_spans(&self.text).into_iter().filter(|span| span.name != name) {
                kept += &self.text[from..other.bytes.start];
                from = other.bytes.end;
            }
            self.run(&(kept + &self.text[from..]), name).ok()
        });
        alone.flatten().map_or_else(|| self.run(&self.text, name), Ok)
    }

    /// `kernels` has commas between its names, and is empty for all.
    fn run(&self, text: &str, kernels: &str) -> Result<Assembly, NoAssembly> {
        self.run_for(&self.target.to_string(), text, kernels)
    }

    fn run_for(&self, target: &str, text: &str, kernels: &str) -> Result<Assembly, NoAssembly> {
        let ptxas = self.settings.ptxas.as_deref().ok_or(NoAssembly::Unjudged(None))?;
        let chosen = (!kernels.is_empty()).then(|| format!("--entry={kernels}"));
        let arguments = self.flags.words().chain(chosen).chain([format!("--gpu-name={target}")]);
        run::run(ptxas, text, &Vec::from_iter(arguments))
    }

    fn cached(
        &self,
        kernel: Option<&str>,
        assemble: impl FnOnce() -> Result<Assembly, NoAssembly>,
    ) -> Result<Assembly, NoAssembly> {
        let Settings { cache, ptxas, .. } = self.settings;
        let key = (self.hash, self.target, self.flags, kernel);
        let place = cache.as_ref().zip(ptxas.as_ref());
        let file =
            place.and_then(|(cache, ptxas)| CacheFile::new(&cache.join("ptxas"), ptxas, key));
        file.as_ref().and_then(CacheFile::read).unwrap_or_else(|| {
            let answer = assemble();
            if let Some(file) = file.filter(|_| !matches!(answer, Err(NoAssembly::Unjudged(_)))) {
                file.write(&answer);
            }
            answer
        })
    }
}

/// Roughly the shared memory that a kernel's text declares, in arrays of bytes as compilers write them.
fn shared_bytes(kernel: &str) -> u64 {
    let length = |rest: &str| {
        let declaration = rest.split(';').next().filter(|it| it.trim_start().starts_with(".align"));
        declaration?.split(['[', ']']).nth(1)?.parse::<u32>().ok()
    };
    kernel.split(".shared").skip(1).filter_map(length).map(u64::from).sum()
}
