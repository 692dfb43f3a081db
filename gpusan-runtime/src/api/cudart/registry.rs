//! The fatbins, kernels and variables that nvcc's code registers before `main`.
//!
//! A fatbin is read when something in it is first used, so a large one costs only then.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::activate;
use super::error::{CudartError, CudartResult, INVALID_FUNCTION, INVALID_SYMBOL};
use crate::abi::{Out, Text};
use crate::api::call::{Call, Library};
use crate::api::stand_in::Plain;
use crate::backend::emulated::image::ImageReader;
use crate::error::{Code, Result};
use crate::model::ContextId;
use crate::model::{FunctionHandle, ModuleId};

#[derive(Default)]
struct Binary {
    /// The address of the record that nvcc makes for a fatbin, which also serves as its handle.
    wrapper: u64,
    /// Its managed variables, each with the address of the host's pointer to it.
    managed: Vec<(String, usize)>,
    modules: BTreeMap<Option<ContextId>, ModuleId>,
}

/// A kernel or variable.
struct HostSymbol {
    binary: u64,
    name: String,
}

/// Outside the runtime's instance, since a forked child keeps it. It is locked before the driver.
static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { binaries: BTreeMap::new(), symbols: BTreeMap::new() });

struct Registry {
    binaries: BTreeMap<u64, Binary>,
    /// By the address of what stands for each in host code.
    symbols: BTreeMap<u64, HostSymbol>,
}

impl Binary {
    /// Its module in the current context. `wanted` names it in a finding.
    fn module(&mut self, call: &Call, wanted: &str) -> Result<ModuleId> {
        let mut driver = call.driver()?;
        // The host points to managed variables, so they must outlive every context.
        let owner = Some(driver.current()?).filter(|_| self.managed.is_empty());
        if let Some(&loaded) = self.modules.get(&owner).filter(|id| driver.module(**id).is_ok()) {
            return Ok(loaded);
        }
        drop(driver);
        let (settings, flags) = (call.runtime.settings, Default::default());
        // SAFETY: the program registered a whole image there, and has not yet unregistered it.
        let code = unsafe {
            ImageReader { settings, name: wanted, flags }.read_at(self.wrapper as *const u8)
        }?;
        code.check()?;
        let mut driver = call.driver()?;
        let module = driver.load_module(code, owner, call.site())?;
        self.modules.insert(owner, module);
        for (name, pointer) in &self.managed {
            let address = driver.find_variable(module, name)?.base;
            // SAFETY: the program registered the pointer to be set.
            unsafe { Out::at_address(*pointer) }.cast().set(address)?;
        }
        Ok(module)
    }
}

/// Finds what a host address stands for, in its module. `None` for an address that is not registered.
fn with_symbol<T>(
    call: &Call,
    address: u64,
    find: impl FnOnce(ModuleId, &str) -> Result<T>,
) -> Option<Result<T>> {
    let Registry { binaries, symbols } = &mut *REGISTRY.lock();
    let HostSymbol { binary, name } = symbols.get(&address)?;
    Some(binaries.get_mut(binary)?.module(call, name).and_then(|module| find(module, name)))
}

/// The kernel that a host function stands for. The API takes a kernel's handle in its place too.
pub fn kernel(call: &Call, address: u64) -> CudartResult<FunctionHandle> {
    let found =
        with_symbol(call, address, |module, name| call.driver()?.find_function(module, name));
    let handle = match found {
        Some(Err(refusal)) if refusal.code != Code::CUDA_ERROR_NOT_FOUND => {
            return Err(refusal.into());
        }
        Some(Ok(handle)) => return Ok(handle),
        _ => FunctionHandle(address),
    };
    match call.driver()?.functions.find(handle) {
        Some(_) => Ok(handle),
        None => Err(CudartError::misuse(
            INVALID_FUNCTION,
            "the function is no kernel that nvcc compiled",
        )),
    }
}

/// The address and size of the device variable that a host variable stands for.
pub fn variable(call: &Call, address: u64) -> CudartResult<(u64, u64)> {
    let found = with_symbol(call, address, |module, name| {
        call.driver()?.find_variable(module, name).map(|region| (region.base, region.size))
    });
    // The host names a managed variable by its one address.
    let managed = || {
        let driver = call.driver().ok()?;
        let region = &driver.host.allocations.live_at(address)?.region;
        (region.name.is_some() && region.kind.is_host_visible())
            .then_some(Ok((region.base, region.size)))
    };
    match found.or_else(managed) {
        Some(Err(refusal)) if refusal.code != Code::CUDA_ERROR_NOT_FOUND => Err(refusal.into()),
        Some(Ok(extent)) => Ok(extent),
        _ => Err(CudartError::misuse(
            INVALID_SYMBOL,
            "the symbol is no `__device__` or `__constant__` variable",
        )),
    }
}

entry_points! { Plain, call;
    fn __cudaRegisterFatBinary(wrapper: u64) {
        if wrapper != 0 {
            REGISTRY.lock().binaries.insert(wrapper, Binary { wrapper, ..Binary::default() });
        }
        wrapper as usize
    }

    /// Nothing is loaded until it is used.
    fn __cudaRegisterFatBinaryEnd(binary: u64) {
        0
    }

    /// The modules stay, since their variables may be all that reaches some allocation.
    fn __cudaUnregisterFatBinary(binary: u64) {
        let mut registry = REGISTRY.lock();
        registry.binaries.remove(&binary);
        registry.symbols.retain(|_, symbol| symbol.binary != binary);
        0
    }

    /// Each file that uses a template registers it, and any of them serves.
    fn __cudaRegisterFunction | __cudaRegisterVar(binary: u64, on_host: u64, on_device: u64, name: Text) {
        let name = name.text().unwrap_or_default().into_owned();
        REGISTRY.lock().symbols.entry(on_host).or_insert(HostSymbol { binary, name });
        0
    }

    fn __cudaRegisterManagedVar(binary: u64, pointer: usize, on_device: u64, name: Text) {
        if let Some(binary) = REGISTRY.lock().binaries.get_mut(&binary) {
            binary.managed.push((name.text().unwrap_or_default().into_owned(), pointer));
        }
        0
    }

    /// Comes before the host first uses a managed variable, and says whether it may.
    fn __cudaInitModule(binary: u64) {
        activate(call);
        let mut registry = REGISTRY.lock();
        let loaded = registry.binaries.get_mut(&binary).map(|it| it.module(call, "a managed variable"));
        loaded.is_some_and(|loaded| super::Cudart::finish(call, loaded.map(drop).map_err(CudartError::from)) == 0).into()
    }
}
