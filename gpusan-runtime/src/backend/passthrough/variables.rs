//! Where the driver has put a module's variables, and the functions that they point to.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::Arc;

use gpusan_core::memory::{AllocationId, MemoryKind};
use gpusan_gpu::{Device, Placement};
use gpusan_ptx::ir::{self, FunctionId, Symbol};
use rustc_hash::FxHashMap;

use super::{CardState, real};
use crate::model::allocations::{Family, NewAllocation};
use crate::model::kernel::memory_kind;
use crate::model::{ContextId, ModuleId};

#[derive(Default)]
pub struct PlacedSymbols {
    pub variables: Vec<AllocationId>,
    functions: FxHashMap<ContextId, HashMap<FunctionId, u64>>,
    /// For each context in which a kernel has needed them all.
    whole: FxHashMap<ContextId, Arc<Placement>>,
}

impl PlacedSymbols {
    pub fn forget(&mut self, context: ContextId) {
        self.functions.remove(&context);
        self.whole.remove(&context);
    }

    pub fn is_in_use(&self) -> bool {
        !self.whole.is_empty()
    }
}

impl CardState {
    /// Notes a variable whose address the program or a launch has asked for, and gives that address.
    pub fn place_variable(
        &mut self,
        module: ModuleId,
        name: &str,
        context: ContextId,
    ) -> Option<u64> {
        let (owner, private) =
            (self.modules.owner(module), self.context(context).ok()?.private.clone());
        let loaded = self.modules.loaded.get(&owner)?;
        let (address, size) = locate(owner, loaded.context.is_none(), name)?;
        let known = self.host.allocations.live_at(address);
        if size == 0 || known.is_some_and(|found| found.family == Family::Variable) {
            return Some(address);
        }
        let parsed = loaded.image.parsed(private.arch).ok().flatten();
        let declared =
            parsed.and_then(|parsed| parsed.code.variables.values().find(|v| v.name == name));
        let kind = declared.and_then(memory_kind).unwrap_or(MemoryKind::GlobalVariable);
        // Nothing can have changed it yet, unless kernels have run without our knowing them.
        let pointers = declared.filter(|_| !self.settings.dormant);
        let pointers = pointers.map(|own| function_pointers(&*private, own, address));
        let request =
            NewAllocation::new(size, kind, Family::Variable, context, loaded.image.loaded.clone());
        let id =
            self.insert(address, 0, NewAllocation { name: Some(name.into()), ..request }, false);
        let placed = &mut self.modules.loaded.get_mut(&owner)?.placed;
        placed.variables.push(id);
        placed.functions.entry(context).or_default().extend(pointers.into_iter().flatten());
        Some(address)
    }

    pub(super) fn place_variables(
        &mut self,
        owner: ModuleId,
        code: &ir::Module,
        context: ContextId,
    ) -> Arc<Placement> {
        let loaded = self.modules.loaded.get(&owner);
        if let Some(known) = loaded.and_then(|loaded| loaded.placed.whole.get(&context)) {
            return known.clone();
        }
        let place = |variable: &ir::Variable| {
            memory_kind(variable).and_then(|_| self.place_variable(owner, &variable.name, context))
        };
        let variables = code.variables.values().map(place).map(Option::unwrap_or_default).collect();
        let runs_partly_unchecked = self.settings.dormant || !self.settings.kernels.is_empty();
        let mut unknown = PlacedSymbols::default();
        let placed =
            self.modules.loaded.get_mut(&owner).map_or(&mut unknown, |own| &mut own.placed);
        let functions = placed.functions.get(&context).cloned().unwrap_or_default();
        let placement = Arc::new(Placement { variables, functions, runs_partly_unchecked });
        placed.whole.insert(context, placement.clone());
        placement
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

/// The functions that a variable's initialiser names, with the addresses that it still holds.
fn function_pointers(
    device: &dyn Device,
    variable: &ir::Variable,
    address: u64,
) -> Vec<(FunctionId, u64)> {
    let relocations = variable.initializer.iter().flat_map(|own| &own.relocations);
    let mut pointers = FxHashMap::<_, [Option<u8>; 8]>::default();
    let mut bytes = Vec::new();
    for relocation in relocations {
        let Symbol::Function(id) = relocation.symbol else { continue };
        if bytes.is_empty() {
            bytes.resize(variable.size.unwrap_or(0) as usize, 0);
            if device.read(address, &mut bytes).is_err() {
                return Vec::new();
            }
        }
        // In a packed structure each byte has a relocation of its own.
        let parts = relocation.byte.map_or(0..8, |byte| usize::from(byte)..usize::from(byte) + 1);
        let pointer = pointers.entry(id).or_default().iter_mut().take(parts.end).skip(parts.start);
        pointer
            .zip(bytes.iter().skip(relocation.offset as usize))
            .for_each(|(own, &byte)| *own = Some(byte));
    }
    let value = |bytes: [Option<u8>; 8]| {
        bytes.iter().rev().try_fold(0, |all, &own| Some(all << 8 | u64::from(own?)))
    };
    pointers.into_iter().filter_map(|(id, bytes)| Some((id, value(bytes)?))).collect()
}
