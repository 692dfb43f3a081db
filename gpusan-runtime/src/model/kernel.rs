//! What a kernel's PTX says of it: its parameters, its limits, and whether it can block.

use std::cell::LazyCell;
use std::sync::{Arc, OnceLock};

use gpusan_core::image::ImageKind;
use gpusan_core::launch::{KernelParameter, ParameterType};
use gpusan_core::memory::MemoryKind;
use gpusan_core::site::DEPENDENCY_FOLDERS;
use gpusan_core::site::Dim3;
use gpusan_ptx::analysis::calls::reachable;
use gpusan_ptx::analysis::flow::Flow;
use gpusan_ptx::analysis::idioms::reads_clock;
use gpusan_ptx::analysis::images::{ImageParameter, image_parameters};
use gpusan_ptx::instruction::{Instruction, Opcode, Space};
use gpusan_ptx::ir::{self, FunctionId};
use gpusan_ptx::op::{MemoryEffect, MemoryOrder, Op, Update};
use rustc_hash::FxHashSet;

use super::dependents::GridHabits;
use super::launch::BLOCK_THREADS;

/// A variable that cuTile's compiler puts into its modules.
pub const TILE_MARK: &str = "___NV_TILE_LAUNCH_META_DATA___";

/// The numbers of `CUfunction_attribute`.
pub mod attribute {
    pub const MOST_THREADS: u32 = 0;
    pub const SHARED_BYTES: u32 = 1;
    pub const CONSTANT_BYTES: u32 = 2;
    pub const LOCAL_BYTES: u32 = 3;
    pub const REGISTERS: u32 = 4;
    pub const PTX_VERSION: u32 = 5;
    pub const BINARY_VERSION: u32 = 6;
    pub const CACHE_MODE: u32 = 7;
    pub const DYNAMIC_SHARED_LIMIT: u32 = 8;
    pub const CARVEOUT: u32 = 9;
    pub const FIRST_OF_CLUSTERS: u32 = 10;
    pub const LAST_OF_CLUSTERS: u32 = 15;
}

/// How work may depend on things outside it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Blocking {
    /// It ends by itself, so the thread that issued it can run it.
    SelfContained,
    /// It may poll memory.
    MayStall,
    /// It runs the program's code or watches the time, and nothing should wait for it unasked.
    Detached,
}

/// How work may deal with the host through memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signalling {
    /// Its atomics, if it has any, are only for the device's threads.
    #[default]
    Never,
    /// It may read the host's flags, but sets none.
    Listens,
    /// It may set flags by volatile or atomic stores.
    ByFlags,
    /// It may set flags by whatever it stores after a fence for the whole system.
    ByFence,
}

pub struct KernelSource {
    pub code: Arc<ir::Module>,
    pub id: FunctionId,
    pub name: Arc<str>,
    pub parameters: Arc<[KernelParameter]>,
    pub is_checked: bool,
    /// Whether the views that it is given keep their bounds. A dependency's kernels get the buffer's:
    /// libraries such as candle use a view only for its start, and their users cannot change that.
    pub heeds_views: bool,
    blocking: OnceLock<Blocking>,
    signalling: OnceLock<Signalling>,
    habits: OnceLock<GridHabits>,
    images: OnceLock<Vec<ImageParameter>>,
}

impl KernelSource {
    /// `chosen` are the globs of the kernels to check; none stands for all.
    pub fn new(code: Arc<ir::Module>, id: FunctionId, chosen: &[String]) -> Self {
        let name: Arc<str> = code.functions[id].name.as_str().into();
        let is_checked = gpusan_core::pattern::selects_kernel(chosen, &name);
        let parameters = code.parameter_layout(id).into_iter().map(|(variable, bytes)| {
            let (element, size) = (code.variables[variable].element, bytes.end - bytes.start);
            let declared = match size == u64::from(element.bytes()) {
                true if element.is_float() => ParameterType::Float,
                true => ParameterType::Integer,
                false => ParameterType::Opaque,
            };
            KernelParameter { offset: bytes.start as usize, size: size as usize, declared }
        });
        let parameters = parameters.collect();
        let is_fetched = |file: &str| DEPENDENCY_FOLDERS.iter().any(|it| file.contains(it));
        let heeds_views = !defining_file(&code, id).is_some_and(is_fetched);
        Self {
            code,
            heeds_views,
            id,
            name,
            parameters,
            is_checked,
            blocking: OnceLock::new(),
            signalling: OnceLock::new(),
            habits: OnceLock::new(),
            images: OnceLock::new(),
        }
    }

    /// The size that a directive such as `.maxntid` gives.
    pub fn directive(&self, name: &str) -> Option<Dim3> {
        let (_, values) =
            self.code.functions[self.id].directives.iter().find(|(own, _)| own == name)?;
        let [x, y, z] = [0, 1, 2].map(|axis| values.get(axis).copied().unwrap_or(1));
        Some(Dim3::new(x, y, z))
    }

    /// For a kernel from cuTile's compiler, the threads of a block. Its launches ask for just one.
    pub fn tile_block(&self) -> Option<Dim3> {
        self.directive("reqntid")
            .filter(|_| self.code.variables.values().any(|it| it.name == TILE_MARK))
    }

    /// As its launch bounds have it.
    pub fn most_threads(&self) -> u32 {
        let stated = self.directive("maxntid");
        stated.map_or(u64::MAX, Dim3::volume).min(BLOCK_THREADS.into()) as u32
    }

    /// Whether it may wait for another stream or the host to change memory.
    pub fn may_stall(&self) -> bool {
        matches!(self.blocking(), Blocking::MayStall)
    }

    /// Only a loop that can see others' stores can wait for them.
    pub fn blocking(&self) -> Blocking {
        *self.blocking.get_or_init(|| {
            let functions = self.reachable_functions();
            let any = |test: fn(&ir::Function) -> bool| functions.iter().copied().any(test);
            match any(has_loop) {
                true if any(sees_other_stores) => Blocking::MayStall,
                true if any(watches_time) => Blocking::Detached,
                _ => Blocking::SelfContained,
            }
        })
    }

    pub fn signalling(&self) -> Signalling {
        *self.signalling.get_or_init(|| {
            let all = self.reachable_functions().into_iter().flat_map(ir::Function::instructions);
            all.map(|(_, found)| signalling(found)).max().unwrap_or_default()
        })
    }

    /// The textures and surfaces among a launch's arguments, with their handles.
    pub fn images_in(&self, arguments: &[u8]) -> Vec<(ImageKind, u64)> {
        let read = |own: &ImageParameter| {
            let kind = if own.is_surface { ImageKind::Surface } else { ImageKind::Texture };
            Some((kind, u64::from_le_bytes(*arguments.get(own.offset as usize..)?.first_chunk()?)))
        };
        self.images
            .get_or_init(|| image_parameters(&self.code, self.id))
            .iter()
            .filter_map(read)
            .collect()
    }

    pub(super) fn habits(&self) -> GridHabits {
        *self.habits.get_or_init(|| {
            let mut own =
                self.reachable_functions().into_iter().flat_map(ir::Function::instructions);
            let mut all = self.code.functions.values().flat_map(ir::Function::instructions);
            GridHabits {
                may_wait: own.any(|(_, found)| matches!(found.op(), Op::WaitForPreviousGrid)),
                is_among_dependents: all.any(|(_, found)| found.opcode == Opcode::Griddepcontrol),
            }
        })
    }

    fn reachable_functions(&self) -> Vec<&ir::Function> {
        reachable(&self.code, self.id).into_iter().map(|id| &self.code.functions[id]).collect()
    }
}

/// The file that holds the kernel itself, whatever it has inlined from others.
fn defining_file(code: &ir::Module, kernel: FunctionId) -> Option<&str> {
    let all = code.functions[kernel].instructions().filter_map(|(_, found)| found.location);
    let own = all.map(|id| &code.locations[id]).find(|place| place.inlined_at.is_none())?;
    code.files.get(own.file).map(String::as_str)
}

/// `None` for a variable that is not in device memory.
pub fn memory_kind(variable: &ir::Variable) -> Option<MemoryKind> {
    match variable.space {
        Space::Global if variable.managed => Some(MemoryKind::Managed),
        Space::Global => Some(MemoryKind::GlobalVariable),
        Space::Const => Some(MemoryKind::Constant),
        _ => None,
    }
}

fn has_loop(function: &ir::Function) -> bool {
    Flow::of(function).blocks.iter().any(|block| block.loop_header.is_some())
}

fn sees_other_stores(function: &ir::Function) -> bool {
    let read = LazyCell::new(|| {
        FxHashSet::from_iter(function.instructions().flat_map(|(_, found)| found.read()))
    });
    function.instructions().any(|(_, found)| match found.op() {
        Op::Access(access) if access.may_be_global() => match access.effect {
            MemoryEffect::Load => access.order != MemoryOrder::Weak || access.is_uncached,
            MemoryEffect::Store => false,
            MemoryEffect::Atomic(_) => found.written().iter().any(|id| read.contains(id)),
        },
        op => matches!(op, Op::Fence { .. } | Op::ProxyFence(_)),
    })
}

fn signalling(instruction: &Instruction) -> Signalling {
    match instruction.op() {
        Op::Fence { .. } if instruction.is_system_wide() => Signalling::ByFence,
        Op::Access(access) if access.may_be_global() => match access.effect {
            MemoryEffect::Atomic(Update::Exchange) => Signalling::ByFlags,
            MemoryEffect::Atomic(_) if instruction.is_system_wide() => Signalling::ByFlags,
            MemoryEffect::Store if access.order != MemoryOrder::Weak => Signalling::ByFlags,
            MemoryEffect::Load if access.order != MemoryOrder::Weak || access.is_uncached => {
                Signalling::Listens
            }
            _ => Signalling::Never,
        },
        _ => Signalling::Never,
    }
}

fn watches_time(function: &ir::Function) -> bool {
    function
        .instructions()
        .any(|(_, found)| found.opcode == Opcode::Nanosleep || reads_clock(found))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_users_own_kernels_keep_to_their_views() {
        let heeds_views = |file: &str| {
            let head = ".version 8.0\n.target sm_80\n.address_size 64";
            let header = "/home/me/.cargo/registry/src/index/tensors-1.0.0/half.cuh";
            let files = format!(".file 1 \"{file}\"\n.file 2 \"{header}\"");
            let text = format!("{head}\n.entry k() {{ .loc 1 1 1\nret; }}\n{files}");
            let code = Arc::new(gpusan_ptx::parse(&text).unwrap());
            let id = code.functions.keys().next().unwrap();
            KernelSource::new(code, id, &[]).heeds_views
        };
        assert!(heeds_views("/app/kernels/copy.cu"));
        assert!(!heeds_views("/home/me/.cargo/registry/src/index/tensors-1.0.0/copy.cu"));
    }
}
