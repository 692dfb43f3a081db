//! A kernel of the program, and the instrumented variants of it that have been compiled.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use gpusan_core::launch::{Checks, DeviceStack};
use gpusan_core::omission::{Obstacle, Omission};
use gpusan_ptx::analysis::calls::reachable;
use gpusan_ptx::analysis::merged::merged_accesses;
use gpusan_ptx::ir::{FunctionId, Module};

use super::proofs::KernelProofs;
use crate::Placement;
use crate::device::{Device, DeviceError, LoadedCode};
use crate::emit::{Interface, emit};
use crate::normalize::FlatKernel;
use crate::optimize::optimize;
use crate::plan::{KernelVariant, RootKind, plan};

/// What a kernel that is too large to compile falls back on, in turn.
static FALLBACKS: [(Checks, Omission); 3] = [
    (Checks { init: false, ..Checks::ALL }, Omission::TooLargeForInit),
    (Checks { init: false, race: false, ..Checks::ALL }, Omission::TooLargeForInitAndRace),
    (Checks { memory: true, ..Checks::NONE }, Omission::TooLargeForAllButMemory),
];

pub struct CheckedKernel {
    module: Arc<Module>,
    id: FunctionId,
    placement: Arc<Placement>,
    pub(crate) registers: Option<u32>,
    frames: Arc<[u32]>,
    flat: Product<FlatKernel>,
    variants: HashMap<KernelVariant, Product<Instrumented>>,
    /// Made at its first launch.
    proofs: Option<KernelProofs>,
    /// How many of the [`FALLBACKS`] it has needed.
    fallbacks: usize,
    is_optimized: bool,
    /// How many launches have found their variant compiled, and when the first did.
    launches: Option<(u64, Instant)>,
}

/// Where a [`Compilation`] leaves its result.
pub(super) type Product<T> = Arc<OnceLock<Result<Arc<T>, Obstacle>>>;

pub struct Instrumented {
    source: (Arc<Module>, FunctionId),
    merged_lines: OnceLock<HashSet<u32>>,
    pub flat: Arc<FlatKernel>,
    pub variant: KernelVariant,
    pub interface: Interface,
    pub code: LoadedCode,
    /// Whether what it leaves unchecked has been reported.
    pub has_warned: AtomicBool,
}

impl Instrumented {
    /// Whether the access at this line of PTX may stand for several of the source.
    pub fn is_merged(&self, ptx_line: u32) -> bool {
        let (module, kernel) = &self.source;
        let lines_of = |id| {
            let function = &module.functions[id];
            let merged = merged_accesses(module, function);
            function
                .instructions()
                .filter_map(move |(index, own)| merged.contains(&index).then_some(own.ptx_line))
        };
        let find = || reachable(module, *kernel).into_iter().flat_map(lines_of).collect();
        self.merged_lines.get_or_init(find).contains(&ptx_line)
    }
}

/// Slow work that a launch needs first. It borrows nothing, so no lock need be held while it runs.
#[must_use]
pub struct Compilation(Box<dyn FnOnce() + Send>);

impl Compilation {
    /// Leaves the result with the kernel. If another thread is doing the same work, waits for that.
    pub fn run(self) {
        self.0();
    }
}

/// Why a launch cannot be checked yet, or at all.
pub(crate) enum Unready {
    Needs(Compilation),
    Failed(Obstacle),
}

impl From<DeviceError> for Unready {
    fn from(DeviceError(message): DeviceError) -> Self {
        Self::Failed(Obstacle::NoMemory(message))
    }
}

/// The product if it is there, or else the work that makes it.
pub(super) fn obtain<T: Send + Sync + 'static>(
    product: &Product<T>,
    make: impl FnOnce() -> Result<T, Obstacle> + Send + 'static,
) -> Result<Arc<T>, Unready> {
    if let Some(made) = product.get() {
        return made.clone().map_err(Unready::Failed);
    }
    let product = product.clone();
    let work = move || _ = product.get_or_init(|| make().map(Arc::new));
    Err(Unready::Needs(Compilation(Box::new(work))))
}

impl CheckedKernel {
    pub fn new(module: Arc<Module>, id: FunctionId, placement: Arc<Placement>) -> Self {
        let (flat, variants) = Default::default();
        Self {
            module,
            id,
            placement,
            registers: None,
            frames: Arc::default(),
            flat,
            variants,
            proofs: None,
            fallbacks: 0,
            is_optimized: true,
            launches: None,
        }
    }

    /// Says how many registers the original uses, so that its occupancy can be nearly kept.
    pub fn with_registers(self, registers: u32) -> Self {
        Self { registers: Some(registers), ..self }
    }

    /// Gives a recursive original's frames, as in [`DeviceStack`], so that an overflow is found.
    pub fn with_frames(self, frames: Arc<[u32]>) -> Self {
        Self { frames, ..self }
    }

    /// Leaves its plan as it is first made, which is slow but is the reference for the optimiser.
    pub fn without_optimization(self) -> Self {
        Self { is_optimized: false, ..self }
    }

    /// Whether its first checked launch is yet to come, and with it a module to load.
    pub fn is_new(&self) -> bool {
        self.variants.values().all(|variant| variant.get().is_none())
            && !matches!(self.flat.get(), Some(Err(_)))
    }

    /// The most checks that it can have, if that is not all.
    pub(crate) fn fallback(&self) -> Option<&'static (Checks, Omission)> {
        FALLBACKS[..self.fallbacks].last()
    }

    /// Gives up more checks, and says whether there were any left to give up.
    pub(crate) fn fall_back(&mut self) -> bool {
        let has_more = self.fallbacks < FALLBACKS.len();
        self.fallbacks += usize::from(has_more);
        has_more
    }

    /// Whether it has run for long enough that a faster variant would repay its compiling.
    pub(crate) fn is_hot(&self) -> bool {
        const LAUNCHES: u64 = 200;
        const TIME: Duration = Duration::from_secs(2);
        self.launches.is_some_and(|(count, first)| count >= LAUNCHES && first.elapsed() >= TIME)
    }

    fn ready_variants(&self) -> impl Iterator<Item = &KernelVariant> {
        self.variants.values().filter_map(|own| Some(&own.get()?.as_ref().ok()?.variant))
    }

    /// Whether some compiled variant follows the init shadow of this root, or some does not.
    pub(crate) fn has_variant_with(&self, root: usize, init: bool) -> bool {
        self.ready_variants()
            .any(|own| matches!(own.roots[root], RootKind::Pointer(its) if its.init == init))
    }

    /// The leanest compiled variant that can serve for one that is not.
    pub(crate) fn stand_in(&self, wanted: &KernelVariant) -> Option<KernelVariant> {
        if self.variants.contains_key(wanted) || self.is_hot() {
            return None;
        }
        let is_followed = |root: &&RootKind| matches!(root, RootKind::Pointer(own) if own.init);
        let others = self.ready_variants().filter(|own| own.covers(wanted));
        others.min_by_key(|own| own.roots.iter().filter(is_followed).count()).cloned()
    }

    /// `None` if its plan is to stay as it is first made.
    pub(super) fn proofs(&mut self, flat: &FlatKernel) -> Option<&mut KernelProofs> {
        self.is_optimized.then(|| self.proofs.get_or_insert_with(|| KernelProofs::new(flat)))
    }

    /// Whether its module calls `malloc`.
    pub(crate) fn may_allocate(&self) -> bool {
        self.module.functions.values().any(|function| function.name == "malloc")
    }

    /// `stack_bytes` is the program's limit at this launch.
    pub(crate) fn flat(&mut self, stack_bytes: u64) -> Result<Arc<FlatKernel>, Unready> {
        if let Some(Ok(flat)) = self.flat.get()
            && flat.stack_bytes.is_some_and(|own| own != stack_bytes)
        {
            (self.flat, self.variants, self.proofs) = Default::default();
        }
        let (module, id, placement) = (self.module.clone(), self.id, self.placement.clone());
        let frames = self.frames.clone();
        obtain(&self.flat, move || {
            let stack = DeviceStack { limit: stack_bytes, frames: &frames };
            FlatKernel::new(&module, id, &placement, stack)
        })
    }

    pub(crate) fn compiled(
        &mut self,
        device: Arc<dyn Device>,
        flat: Arc<FlatKernel>,
        variant: KernelVariant,
    ) -> Result<Arc<Instrumented>, Unready> {
        let (source, is_optimized) = ((self.module.clone(), self.id), self.is_optimized);
        let compiled = obtain(self.variants.entry(variant.clone()).or_default(), move || {
            let load = |is_optimized| {
                let mut plan = plan(&flat, &variant);
                if is_optimized {
                    optimize(&mut plan);
                }
                let (ptx, interface) = emit(&plan)?;
                let code = LoadedCode::new(&device, &ptx, &flat.kernel.name);
                Ok((code.map_err(|DeviceError(text)| Obstacle::DoesNotCompile(text))?, interface))
            };
            // NVIDIA's compiler can run out of predicate registers on merged tests, as it does in
            // CUB's radix sort. Slower checks are better than none.
            let (code, interface) = match load(is_optimized) {
                Err(Obstacle::DoesNotCompile(_)) if is_optimized => load(false)?,
                loaded => loaded?,
            };
            let (merged_lines, has_warned) = Default::default();
            Ok(Instrumented { source, merged_lines, flat, variant, interface, code, has_warned })
        })?;
        self.launches.get_or_insert_with(|| (0, Instant::now())).0 += 1;
        Ok(compiled)
    }
}
