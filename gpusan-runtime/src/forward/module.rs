//! Modules, libraries and links: which image each handle comes from, and where its variables are.

use std::ffi::CString;
use std::sync::Arc;

use gpusan_core::memory::{AllocationId, MemoryKind};
use gpusan_ptx::instruction::Space;
use gpusan_ptx::ir;
use rustc_hash::FxHashMap;
use twox_hash::XxHash3_128;

use super::context::current;
use super::image::{self, Image, Input};
use super::real::{self, Outcome, get};
use super::{Caller, Card, Result, State, triton};
use crate::device::memory::Request;
use crate::device::{FunctionHandle, LinkId, ModuleId};
use crate::host::ContextId;
use crate::host::allocations::Family;

/// A module, or a library.
struct Loaded {
    image: Arc<Image>,
    /// The hash of a cubin whose PTX has not yet been sought.
    cubin: Option<u128>,
    /// `None` for a library, which serves every context.
    context: Option<ContextId>,
    /// The address of each variable, in each context in which a kernel has needed them.
    addresses: FxHashMap<ContextId, Arc<[u64]>>,
    variables: Vec<AllocationId>,
}

/// What the handle of a function, or of a library's kernel, names.
#[derive(Clone)]
pub struct Named {
    pub owner: ModuleId,
    pub name: Arc<str>,
    pub is_library_kernel: bool,
}

#[derive(Default)]
pub struct Modules {
    loaded: FxHashMap<ModuleId, Loaded>,
    /// The library that each of these modules belongs to.
    libraries: FxHashMap<ModuleId, ModuleId>,
    names: FxHashMap<FunctionHandle, Named>,
    links: FxHashMap<LinkId, Vec<Input>>,
    /// What the linker made each cubin from, by the cubin's hash.
    linked: FxHashMap<u128, Vec<Input>>,
}

impl Modules {
    fn owner(&self, module: ModuleId) -> ModuleId {
        self.libraries.get(&module).copied().unwrap_or(module)
    }

    pub fn image(&self, owner: ModuleId) -> Option<Arc<Image>> {
        self.loaded.get(&owner).map(|loaded| loaded.image.clone())
    }

    /// Asks the driver about a handle that the program got by a call that we do not follow.
    pub fn name(&self, handle: FunctionHandle) -> Outcome<Named> {
        if let Some(named) = self.names.get(&handle) {
            return Ok(named.clone());
        }
        let (owner, name, is_library_kernel) = match get(|out| real::cuFuncGetModule(out, handle)) {
            Ok(module) => (module, real::text(|out| real::cuFuncGetName(out, handle))?, false),
            Err(_) => {
                let library = get(|out| real::cuKernelGetLibrary(out, handle))?;
                (library, real::text(|out| real::cuKernelGetName(out, handle))?, true)
            }
        };
        if !is_library_kernel {
            // An enumerated function is not yet loaded. An older driver loads them all at once.
            _ = real::cuFuncLoad(handle);
        }
        let owner = Some(self.owner(owner)).filter(|owner| self.loaded.contains_key(owner));
        let owner = owner.or_else(|| self.library_of(handle, &name)).unwrap_or_default();
        Ok(Named { owner, name: name.into(), is_library_kernel })
    }

    /// A graph's node holds the function, even if the program launched a library's kernel.
    fn library_of(&self, function: FunctionHandle, name: &str) -> Option<ModuleId> {
        let is_its = |&(&kernel, named): &(&FunctionHandle, &Named)| {
            named.is_library_kernel
                && *named.name == *name
                && get(|out| real::cuKernelGetFunction(out, kernel)) == Ok(function)
        };
        self.names.iter().find(is_its).map(|(_, named)| named.owner)
    }

    pub fn forget_context(&mut self, context: ContextId) {
        self.loaded.retain(|_, loaded| loaded.context != Some(context));
        self.loaded.values_mut().for_each(|loaded| _ = loaded.addresses.remove(&context));
        self.names.retain(|_, named| self.loaded.contains_key(&named.owner));
    }

    /// The handles through which a pointer leads into the driver's own records.
    pub fn handles(&self) -> impl Iterator<Item = u64> {
        let modules = self.loaded.keys().chain(self.libraries.keys()).map(|module| module.0);
        modules.chain(self.names.keys().map(|function| function.0))
    }
}

impl State {
    pub fn note_loaded(&mut self, id: ModuleId, bytes: &[u8], is_library: bool, by: &Caller) {
        let bytes = Some(bytes).filter(|_| !by.is_closed());
        let cubin = bytes.filter(|bytes| image::is_cubin(bytes)).map(XxHash3_128::oneshot);
        let linked = cubin.and_then(|cubin| self.modules.linked.get(&cubin)).cloned();
        let inputs = linked.unwrap_or_else(|| bytes.and_then(image::input).into_iter().collect());
        let cubin = cubin.filter(|_| inputs.is_empty());
        let image = Arc::new(Image::new(inputs, by.site.clone(), by.library.clone()));
        let (context, (addresses, variables)) =
            (current().ok().filter(|_| !is_library), Default::default());
        self.modules.libraries.remove(&id);
        self.modules.loaded.insert(id, Loaded { image, cubin, context, addresses, variables });
    }

    pub fn note_library_module(&mut self, module: ModuleId, library: ModuleId) {
        self.modules.libraries.insert(module, library);
    }

    pub fn note_function(
        &mut self,
        handle: FunctionHandle,
        module: ModuleId,
        name: &str,
        is_library_kernel: bool,
    ) {
        let named =
            Named { owner: self.modules.owner(module), name: name.into(), is_library_kernel };
        if let Some(Loaded { image, cubin, .. }) = self.modules.loaded.get_mut(&named.owner)
            && let Some(ptx) = cubin.take().and_then(|cubin| triton::ptx_of(name, cubin))
        {
            *image = Arc::new(Image::new(vec![ptx.into()], image.loaded.clone(), None));
        }
        self.modules.names.insert(handle, named);
    }

    /// Notes the function that a library's kernel has in the current context.
    pub fn note_instance(&mut self, function: FunctionHandle, kernel: FunctionHandle) {
        if let Ok(named) = self.modules.name(kernel) {
            self.modules
                .names
                .entry(function)
                .insert_entry(Named { is_library_kernel: false, ..named });
        }
    }

    pub fn note_link_input(&mut self, link: LinkId, bytes: &[u8]) {
        self.modules.links.entry(link).or_default().extend(image::input(bytes));
    }

    /// `cubin` is `None` when the link is destroyed.
    pub fn note_link_end(&mut self, link: LinkId, cubin: Option<&[u8]>) {
        if let Some((cubin, inputs)) = cubin.zip(self.modules.links.remove(&link)) {
            self.modules.linked.insert(XxHash3_128::oneshot(cubin), inputs);
        }
    }

    /// Notes a variable whose address the program or a launch has asked for, and gives that address.
    pub fn place_variable(
        &mut self,
        module: ModuleId,
        name: &str,
        context: ContextId,
    ) -> Option<u64> {
        let (owner, arch) = (self.modules.owner(module), self.context(context).ok()?.private.arch);
        let loaded = self.modules.loaded.get(&owner)?;
        let (address, size) = locate(owner, loaded.context.is_none(), name)?;
        let known = self.host.allocations.live_at(address);
        if size == 0 || known.is_some_and(|found| found.family == Family::Variable) {
            return Some(address);
        }
        let parsed = loaded.image.parsed(arch).ok().flatten();
        let declared =
            parsed.and_then(|parsed| parsed.code.variables.values().find(|v| v.name == name));
        let kind = declared.and_then(kind_of).unwrap_or(MemoryKind::GlobalVariable);
        let request =
            Request::new(size, kind, Family::Variable, context, loaded.image.loaded.clone());
        let id = self.insert(address, 0, Request { name: Some(name.into()), ..request }, false);
        self.modules.loaded.get_mut(&owner)?.variables.push(id);
        Some(address)
    }

    /// The address of each of the code's variables; 0 for one that the driver does not know.
    pub(super) fn place_variables(
        &mut self,
        owner: ModuleId,
        code: &ir::Module,
        context: ContextId,
    ) -> Arc<[u64]> {
        let known =
            self.modules.loaded.get(&owner).and_then(|loaded| loaded.addresses.get(&context));
        if let Some(addresses) = known {
            return addresses.clone();
        }
        let place = |variable: &ir::Variable| {
            kind_of(variable).and_then(|_| self.place_variable(owner, &variable.name, context))
        };
        let addresses: Arc<[u64]> =
            code.variables.values().map(place).map(Option::unwrap_or_default).collect();
        if let Some(loaded) = self.modules.loaded.get_mut(&owner) {
            loaded.addresses.insert(context, addresses.clone());
        }
        addresses
    }
}

fn kind_of(variable: &ir::Variable) -> Option<MemoryKind> {
    match variable.space {
        Space::Global if variable.managed => Some(MemoryKind::Managed),
        Space::Global => Some(MemoryKind::GlobalVariable),
        Space::Const => Some(MemoryKind::Constant),
        _ => None,
    }
}

/// A variable's address and size in the current context.
fn locate(owner: ModuleId, is_library: bool, name: &str) -> Option<(u64, u64)> {
    let (name, mut address, mut size) = (CString::new(name).ok()?, 0, 0);
    let ways: &[_] = match is_library {
        true => &[real::cuLibraryGetManaged, real::cuLibraryGetGlobal],
        false => &[real::cuModuleGetGlobal_v2],
    };
    // SAFETY: the name is terminated.
    let is_found = ways
        .iter()
        .any(|ask| unsafe { ask(&mut address, &mut size, owner, name.as_ptr()) }.is_ok());
    is_found.then_some((address, size))
}

impl Card {
    pub fn unload(&self, id: ModuleId, call: impl FnOnce() -> Result) -> Result {
        // The driver does not know that checked launches use the module's variables.
        if self.lock().modules.loaded.get(&id).is_some_and(|loaded| !loaded.addresses.is_empty()) {
            self.drain(None);
        }
        let mut state = self.lock();
        for context in state.contexts.values_mut() {
            context.functions.retain(|_, function| function.owner != id);
        }
        state.modules.names.retain(|_, named| named.owner != id);
        state.modules.libraries.retain(|_, library| *library != id);
        for variable in
            state.modules.loaded.remove(&id).into_iter().flat_map(|loaded| loaded.variables)
        {
            state.vacate(variable);
        }
        drop(state);
        call()
    }
}
