//! Modules and libraries: placing their variables, finding their kernels.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::sync::Arc;

use gpusan_core::fault::{Fault, Gap};
use gpusan_core::launch::LineCoverage;
use gpusan_core::memory::Region;
use gpusan_core::protocol::Event;
use gpusan_core::site::SourceFrame;
use gpusan_ptx::ir::{self, FunctionId, Initializer, Symbol, VariableId};
use rustc_hash::FxHashMap;

use super::Driver;
use super::function::{LoadedFunction, LoadedKernel};
use super::image::ModuleCode;
use crate::error::{Code, Refusal, Result};
use crate::model::allocations::{Family, NewAllocation};
use crate::model::kernel::{KernelSource, memory_kind};
use crate::model::{CallOrigin, CallSite, ContextId, FunctionHandle, ModuleId};
use crate::ptxas::{AssemblyFlags, NoAssembly};

pub struct LoadedModule {
    /// `None` for a library, which serves every context.
    pub context: Option<ContextId>,
    code: ModuleCode,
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
    pub flags: AssemblyFlags,
}

/// A buffer of the program's for a compiler's messages.
#[derive(Clone, Copy)]
pub struct Log {
    pub address: usize,
    pub size: usize,
}

impl Driver {
    pub fn load_module(
        &mut self,
        mut code: ModuleCode,
        context: Option<ContextId>,
        call: CallSite,
    ) -> Result<ModuleId> {
        if let Err(NoAssembly::Unjudged(complaint)) = code.assembler.check()
            && !std::mem::replace(&mut self.has_unjudged_module, true)
        {
            let gap = Gap::NotAssembled { complaint: complaint.clone() };
            self.host.report(Fault::Unchecked(gap), CallOrigin::call(call.clone()));
        }
        if self.device.settings.coverage {
            self.device.reporter.send(Event::Coverage(all_lines(&*code.outline.whole()?)));
        }
        let declared = code.outline.declarations();
        let mut variables = FxHashMap::default();
        for (id, variable) in &declared.variables {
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
            declared.variables.keys().map(|id| variables.get(&id).map_or(0, |r| r.base)).collect();
        for (id, region) in &mut variables {
            // The registry alone keeps the storage alive.
            let storage = region.storage.take().expect("a new allocation has storage");
            if let Some(initializer) = &declared.variables[*id].initializer {
                // SAFETY: the storage has this size, and nothing else uses it yet.
                let bytes = unsafe {
                    std::slice::from_raw_parts_mut(storage.as_ptr(), storage.size() as usize)
                };
                initialize(bytes, initializer, &addresses);
            }
        }
        let (kernels, handles) = (code.outline.kernels().collect(), FxHashMap::default());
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

    pub fn kernel_names(&self, module: ModuleId) -> Vec<String> {
        self.modules.find(module).into_iter().flat_map(|it| it.kernels.keys().cloned()).collect()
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
        // A library's errors show only now.
        module.code.check()?;
        let source = KernelSource::new(module.code.outline.with_kernel(id)?, id, &settings.kernels);
        let kernel =
            LoadedKernel::new(source, module.addresses.clone(), module.code.assembler.clone());
        let function = LoadedFunction::new(module_id, module.context, kernel);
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
