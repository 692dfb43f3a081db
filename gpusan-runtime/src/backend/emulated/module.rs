//! Modules and libraries: reading their PTX, placing their variables, finding their kernels.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::sync::Arc;

use gpusan_core::fault::{Fault, Gap};
use gpusan_core::launch::LineCoverage;
use gpusan_core::memory::Region;
use gpusan_core::protocol::Event;
use gpusan_core::site::SourceFrame;
use gpusan_ptx::fatbin::CodeImage;
use gpusan_ptx::instruction::Space;
use gpusan_ptx::ir::{self, FunctionId, Initializer, Symbol, VariableId};
use gpusan_ptx::{Outline, ParseError};
use rustc_hash::FxHashMap;

use super::Driver;
use super::function::LoadedFunction;
use super::profile::CONSTANT_BYTES;
use crate::error::{Code, Refusal, Result, require};
use crate::model::allocations::{Family, NewAllocation};
use crate::model::kernel::{KernelSource, memory_kind};
use crate::model::{CallSite, ContextId, FunctionHandle, ModuleId};

pub struct LoadedModule {
    /// `None` for a library, which serves every context.
    pub context: Option<ContextId>,
    code: Outline,
    /// By index; 0 for a variable that is not in global or constant memory.
    addresses: Arc<[u64]>,
    variables: FxHashMap<VariableId, Region>,
    kernels: FxHashMap<String, FunctionId>,
    handles: FxHashMap<FunctionId, FunctionHandle>,
}

/// The state of the `cuLink` calls.
#[derive(Default)]
pub struct Linker {
    pub inputs: Vec<ir::Module>,
    /// The linked PTX, which stands for the cubin.
    pub output: Option<CString>,
    pub error_log: Option<Log>,
}

/// A buffer of the program's for a compiler's messages.
#[derive(Clone, Copy)]
pub struct Log {
    pub address: usize,
    pub size: usize,
}

/// Reads the PTX of an image, for a device of this architecture.
pub fn read_image(bytes: &[u8], name: &str, arch: u32) -> Result<Outline> {
    let bad_image =
        |error: &dyn ToString| Refusal::misuse(Code::CUDA_ERROR_INVALID_IMAGE, error.to_string());
    let image = CodeImage::read(bytes).map_err(|error| bad_image(&error))?;
    let Some(text) = image.ptx_for(arch).map_err(|error| bad_image(&error))? else {
        let gap = Gap::NoPtx { name: name.to_owned(), ran: false };
        return Err(Refusal::fault(Code::CUDA_ERROR_NO_BINARY_FOR_GPU, Fault::Unchecked(gap)));
    };
    let outline = Outline::read(&text).map_err(|error| {
        let refusal = Refusal::from(error);
        let code =
            if text.contains(".version") { refusal.code } else { Code::CUDA_ERROR_INVALID_IMAGE };
        Refusal { code, ..refusal }
    })?;
    let module = outline.declarations();
    let needed = module.architecture().unwrap_or(0);
    if needed > arch {
        let gap = Gap::NewerPtx { needed, emulated: arch };
        return Err(Refusal::fault(Code::CUDA_ERROR_INVALID_PTX, Fault::Unchecked(gap)));
    }
    let bytes = constant_bytes(module);
    require!(CUDA_ERROR_INVALID_PTX: bytes <= CONSTANT_BYTES, "the module has {bytes} bytes of constants, and the limit is {CONSTANT_BYTES}");
    Ok(outline)
}

impl From<ParseError> for Refusal {
    fn from(error: ParseError) -> Self {
        Refusal::misuse(Code::CUDA_ERROR_INVALID_PTX, format!("the PTX is malformed: {error}"))
    }
}

pub fn constant_bytes(code: &ir::Module) -> u64 {
    let constants = code.variables.values().filter(|variable| variable.space == Space::Const);
    constants.filter_map(|variable| variable.size).fold(0, u64::saturating_add)
}

impl Driver {
    pub fn load_module(
        &mut self,
        mut outline: Outline,
        context: Option<ContextId>,
        call: CallSite,
    ) -> Result<ModuleId> {
        if self.device.settings.coverage {
            self.device.reporter.send(Event::Coverage(all_lines(&*outline.whole()?)));
        }
        let code = outline.declarations();
        let mut variables = FxHashMap::default();
        for (id, variable) in &code.variables {
            let Some(kind) = memory_kind(variable) else { continue };
            let (size, owner) = (variable.size.unwrap_or(0), context.unwrap_or_default());
            let request = NewAllocation::new(size, kind, Family::Variable, owner, call.clone());
            variables.insert(
                id,
                self.allocate(NewAllocation {
                    name: Some(variable.name.as_str().into()),
                    ..request
                })?,
            );
        }
        let addresses: Arc<[u64]> =
            code.variables.keys().map(|id| variables.get(&id).map_or(0, |r| r.base)).collect();
        for (id, region) in &mut variables {
            // The registry alone keeps the storage alive.
            let storage = region.storage.take().expect("a new allocation has storage");
            if let Some(initializer) = &code.variables[*id].initializer {
                // SAFETY: the storage has this size, and nothing else uses it yet.
                let bytes = unsafe {
                    std::slice::from_raw_parts_mut(storage.as_ptr(), storage.size() as usize)
                };
                initialize(bytes, initializer, &addresses);
            }
        }
        let (kernels, code, handles) = (outline.kernels().collect(), outline, FxHashMap::default());
        Ok(self.modules.add(LoadedModule { context, code, addresses, variables, kernels, handles }))
    }

    pub fn module(&mut self, id: ModuleId) -> Result<&mut LoadedModule> {
        if let Some(context) = self.modules.get(id)?.context {
            self.context(context)?;
        }
        self.modules.get_mut(id)
    }

    pub fn unload_module(&mut self, id: ModuleId, call: &CallSite) -> Result {
        self.module(id)?;
        self.remove_module(id, call);
        Ok(())
    }

    pub(super) fn remove_module(&mut self, id: ModuleId, call: &CallSite) {
        let Ok(module) = self.modules.remove(id) else { return };
        let seq = self.host.order.next_seq();
        module
            .variables
            .values()
            .for_each(|region| self.host.allocations.free(region.id, seq, call.clone()));
        module.handles.values().for_each(|handle| _ = self.functions.remove(*handle));
        self.retire();
    }

    pub fn find_function(&mut self, module: ModuleId, name: &str) -> Result<FunctionHandle> {
        let found = self.module(module)?.kernels.get(name).copied();
        self.function_handle(module, found.ok_or(Refusal::expected(Code::CUDA_ERROR_NOT_FOUND))?)
    }

    pub fn all_functions(&mut self, module: ModuleId) -> Result<Vec<FunctionHandle>> {
        let ids: BTreeSet<_> = self.module(module)?.kernels.values().copied().collect();
        ids.into_iter().map(|id| self.function_handle(module, id)).collect()
    }

    fn function_handle(&mut self, module_id: ModuleId, id: FunctionId) -> Result<FunctionHandle> {
        let settings = self.device.settings;
        let module = self.module(module_id)?;
        if let Some(handle) = module.handles.get(&id) {
            return Ok(*handle);
        }
        let source = KernelSource::new(module.code.with_kernel(id)?, id, &settings.kernels);
        let function =
            LoadedFunction::new(module_id, module.context, source, module.addresses.clone());
        let handle = self.functions.add(function);
        self.module(module_id)?.handles.insert(id, handle);
        Ok(handle)
    }

    pub fn find_variable(&mut self, module: ModuleId, name: &str) -> Result<&Region> {
        let found = self
            .module(module)?
            .variables
            .values()
            .find(|region| region.name.as_deref() == Some(name));
        found.ok_or(Refusal::expected(Code::CUDA_ERROR_NOT_FOUND))
    }
}

fn initialize(bytes: &mut [u8], initializer: &Initializer, addresses: &[u64]) {
    let mut put = |offset: u64, source: &[u8]| {
        bytes.iter_mut().skip(offset as usize).zip(source).for_each(|(to, from)| *to = *from);
    };
    put(0, &initializer.bytes);
    for relocation in &initializer.relocations {
        let address = match relocation.symbol {
            Symbol::Variable(id) => addresses[id.as_u32() as usize],
            Symbol::Function(id) => gpusan_cpu::function_address(id),
        };
        let value = address.wrapping_add_signed(relocation.addend).to_le_bytes();
        match relocation.byte {
            Some(index) => put(relocation.offset, &[value[usize::from(index) % 8]]),
            None => put(relocation.offset, &value),
        }
    }
}

/// Every source line that has an instruction, as reached by no thread.
fn all_lines(code: &ir::Module) -> Vec<LineCoverage> {
    let mut lines = BTreeSet::new();
    for function in code.functions.values() {
        let locations = function.instructions().filter_map(|(_, instruction)| instruction.location);
        for at in locations.map(|id| &code.locations[id]).filter(|at| at.line != 0) {
            lines.insert((at.file, at.line, at.inlined_at.is_none().then_some(&function.name)));
        }
    }
    let unreached = lines.into_iter().map(|(file, line, function)| {
        let (file, function) = (code.files[file].clone(), function.cloned());
        let frame = SourceFrame { file, line, column: 0, function };
        LineCoverage { frame, threads: 0, branches: Vec::new() }
    });
    unreached.collect()
}
