//! Modules, libraries and links: which image each handle comes from.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use twox_hash::XxHash3_128;

use super::context::current;
use super::image::{self, KeptImage, LinkInput};
use super::real::{self, DriverResult, get};
use super::variables::PlacedSymbols;
use super::{Card, CardState, triton};
use crate::error::Result;
use crate::model::{CallSite, ContextId, FunctionHandle, LinkId, ModuleId};

/// A module, or a library.
pub struct Loaded {
    pub image: Arc<KeptImage>,
    /// The hash of a cubin whose PTX has not yet been sought.
    cubin: Option<u128>,
    /// `None` for a library, which serves every context.
    pub context: Option<ContextId>,
    pub placed: PlacedSymbols,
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
    pub(super) loaded: FxHashMap<ModuleId, Loaded>,
    /// The library that each of these modules belongs to.
    libraries: FxHashMap<ModuleId, ModuleId>,
    names: FxHashMap<FunctionHandle, Named>,
    links: FxHashMap<LinkId, Vec<LinkInput>>,
    /// What the linker made each cubin from, by the cubin's hash.
    linked: FxHashMap<u128, Vec<LinkInput>>,
}

impl Modules {
    pub(super) fn owner(&self, module: ModuleId) -> ModuleId {
        self.libraries.get(&module).copied().unwrap_or(module)
    }

    pub fn image(&self, owner: ModuleId) -> Option<Arc<KeptImage>> {
        self.loaded.get(&owner).map(|loaded| loaded.image.clone())
    }

    /// Asks the driver about a handle that the program got by a call that we do not follow.
    pub fn name(&self, handle: FunctionHandle) -> DriverResult<Named> {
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
        self.loaded.values_mut().for_each(|loaded| loaded.placed.forget(context));
        self.names.retain(|_, named| self.loaded.contains_key(&named.owner));
    }

    /// The handles through which a pointer leads into the driver's own records.
    pub fn handles(&self) -> impl Iterator<Item = u64> {
        let modules = self.loaded.keys().chain(self.libraries.keys()).map(|module| module.0);
        modules.chain(self.names.keys().map(|function| function.0))
    }
}

impl CardState {
    /// `parts` are what nvcc's device linker made the image from.
    pub fn note_loaded(
        &mut self,
        id: ModuleId,
        bytes: &[u8],
        parts: &[&[u8]],
        is_library: bool,
        by: &CallSite,
    ) {
        let bytes = Some(bytes).filter(|_| !by.is_closed());
        let cubin = bytes.filter(|bytes| image::is_cubin(bytes)).map(XxHash3_128::oneshot);
        let linked = cubin.and_then(|cubin| self.modules.linked.get(&cubin)).cloned();
        let from_parts = || parts.iter().copied().filter_map(image::input).collect();
        let linked = linked.or_else(|| (bytes.is_some() && !parts.is_empty()).then(from_parts));
        let is_linked = linked.is_some();
        let inputs = linked.unwrap_or_else(|| bytes.and_then(image::input).into_iter().collect());
        let cubin = cubin.filter(|_| !is_linked || inputs.is_empty());
        let image = Arc::new(KeptImage::new(inputs, is_linked, by.clone()));
        let (context, placed) = (current().ok().filter(|_| !is_library), PlacedSymbols::default());
        self.modules.libraries.remove(&id);
        self.modules.loaded.insert(id, Loaded { image, cubin, context, placed });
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
            *image = Arc::new(KeptImage::new(vec![ptx.into()], false, image.loaded.clone()));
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
}

impl Card {
    pub fn unload(&self, id: ModuleId, call: impl FnOnce() -> Result) -> Result {
        // The driver does not know that checked launches use the module's variables.
        if self.lock().modules.loaded.get(&id).is_some_and(|loaded| loaded.placed.is_in_use()) {
            self.drain(None);
        }
        let mut state = self.lock();
        for context in state.contexts.values_mut() {
            context.functions.retain(|_, function| function.owner != id);
        }
        state.modules.names.retain(|_, named| named.owner != id);
        state.modules.libraries.retain(|_, library| *library != id);
        for variable in
            state.modules.loaded.remove(&id).into_iter().flat_map(|loaded| loaded.placed.variables)
        {
            state.vacate(variable);
        }
        drop(state);
        call()
    }
}
