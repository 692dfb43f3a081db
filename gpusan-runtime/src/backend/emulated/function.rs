//! Kernels: what the driver tells of them, and how many of their blocks fit on a multiprocessor.

use std::cell::LazyCell;
use std::ffi::CString;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gpusan_core::site::Dim3;
use gpusan_ptx::flow::Flow;
use gpusan_ptx::idioms::{callee, reads_clock};
use gpusan_ptx::instruction::{Opcode, Space};
use gpusan_ptx::ir::{self, FunctionId};
use rustc_hash::FxHashSet;

use super::ModuleId;
use super::module::constant_bytes;
use super::profile::{BLOCK_THREADS, DEFAULT_SHARED_BYTES, Profile, WARP_SIZE};
use super::queue::Manner;
use crate::error::{Refusal, Result, require};
use crate::model::ContextId;

/// What the kernel is said to use. So few never limit a launch.
const REGISTERS: i32 = 32;
const SHARED_GRANULE: u64 = 128;

/// The part of a kernel that its launches keep alive.
pub struct Kernel {
    code: Arc<ir::Module>,
    id: FunctionId,
    pub name: Arc<str>,
    pub variables: Arc<[u64]>,
    pub parameters: Vec<Range<u64>>,
    pub is_checked: bool,
    lowered: OnceLock<gpusan_cpu::Kernel>,
    manner: OnceLock<Manner>,
}

impl Kernel {
    /// `chosen` are the globs of the kernels to check; none stands for all.
    pub fn new(
        code: Arc<ir::Module>,
        id: FunctionId,
        variables: Arc<[u64]>,
        chosen: &[String],
    ) -> Self {
        let name: Arc<str> = code.functions[id].name.as_str().into();
        let is_checked = chosen.is_empty() || chosen.iter().any(|glob| matches_glob(glob, &name));
        let parameters = code.parameter_layout(id).into_iter().map(|(_, range)| range).collect();
        let (lowered, manner) = Default::default();
        Self { code, id, name, variables, parameters, is_checked, lowered, manner }
    }

    pub fn lowered(&self) -> &gpusan_cpu::Kernel {
        self.lowered.get_or_init(|| gpusan_cpu::Kernel::lower(self.code.clone(), self.id))
    }

    /// The size that a directive such as `.maxntid` gives.
    pub fn directive(&self, name: &str) -> Option<Dim3> {
        let (_, values) =
            self.code.functions[self.id].directives.iter().find(|(own, _)| own == name)?;
        let [x, y, z] = [0, 1, 2].map(|axis| values.get(axis).copied().unwrap_or(1));
        Some(Dim3::new(x, y, z))
    }

    pub fn most_threads(&self) -> u32 {
        let stated = self.directive("maxntid").or(self.directive("reqntid"));
        stated.map_or(u64::MAX, Dim3::volume).min(BLOCK_THREADS.into()) as u32
    }

    /// Whether it may wait for another stream or the host to change memory.
    pub fn may_stall(&self) -> bool {
        matches!(self.manner(), Manner::MayStall)
    }

    /// Only a loop that can see others' stores can wait for them.
    pub(super) fn manner(&self) -> Manner {
        *self.manner.get_or_init(|| {
            let functions = self.reachable_functions();
            let any = |test: fn(&ir::Function) -> bool| functions.iter().copied().any(test);
            match any(has_loop) {
                true if any(sees_other_stores) => Manner::MayStall,
                true if any(watches_time) => Manner::Detached,
                _ => Manner::SelfContained,
            }
        })
    }

    fn reachable_functions(&self) -> Vec<&ir::Function> {
        let (mut reached, mut pending) = (FxHashSet::default(), vec![self.id]);
        while let Some(id) = pending.pop() {
            if !reached.insert(id) {
                continue;
            }
            for (_, call) in
                self.code.functions[id].instructions().filter(|(_, i)| i.opcode == Opcode::Call)
            {
                let Some(callee) = callee(call) else {
                    return self.code.functions.values().collect();
                };
                pending.push(callee);
            }
        }
        reached.into_iter().map(|id| &self.code.functions[id]).collect()
    }
}

fn matches_glob(glob: &str, name: &str) -> bool {
    let (Ok(glob), Ok(name)) = (CString::new(glob), CString::new(name)) else { return false };
    // SAFETY: both strings are terminated.
    unsafe { libc::fnmatch(glob.as_ptr(), name.as_ptr(), 0) == 0 }
}

fn has_loop(function: &ir::Function) -> bool {
    Flow::of(function).blocks.iter().any(|block| block.loop_header.is_some())
}

fn sees_other_stores(function: &ir::Function) -> bool {
    let is_fresh = |word| matches!(word, "volatile" | "relaxed" | "acquire" | "mmio" | "cv" | "cg");
    let read = LazyCell::new(|| {
        FxHashSet::from_iter(function.instructions().flat_map(|(_, found)| found.read()))
    });
    function.instructions().any(|(_, found)| {
        let may_be_global = matches!(found.space(), None | Some(Space::Global));
        match found.opcode {
            Opcode::Ld => may_be_global && found.words().any(is_fresh),
            Opcode::Atom => may_be_global && found.written().iter().any(|id| read.contains(id)),
            Opcode::Fence | Opcode::Membar => true,
            _ => false,
        }
    })
}

fn watches_time(function: &ir::Function) -> bool {
    function
        .instructions()
        .any(|(_, found)| found.opcode == Opcode::Nanosleep || reads_clock(found))
}

/// A kernel as its handle names it, with the attributes that can be set.
pub struct Function {
    pub module: ModuleId,
    pub context: Option<ContextId>,
    pub kernel: Arc<Kernel>,
    pub c_name: CString,
    dynamic_shared_limit: Option<u32>,
    carveout: i32,
}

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

impl Function {
    pub fn new(module: ModuleId, context: Option<ContextId>, kernel: Kernel) -> Self {
        let c_name = CString::new(&*kernel.name).unwrap_or_default();
        Self {
            module,
            context,
            kernel: Arc::new(kernel),
            c_name,
            dynamic_shared_limit: None,
            carveout: -1,
        }
    }

    pub fn static_shared_bytes(&self) -> u64 {
        self.kernel.lowered().static_shared_bytes()
    }

    pub fn dynamic_shared_limit(&self) -> u32 {
        let default =
            || u64::from(DEFAULT_SHARED_BYTES).saturating_sub(self.static_shared_bytes()) as u32;
        self.dynamic_shared_limit.unwrap_or_else(default)
    }

    pub fn attribute(&self, number: u32, profile: &Profile) -> Result<i32> {
        use attribute::*;
        let code = &self.kernel.code;
        Ok(match number {
            MOST_THREADS => self.kernel.most_threads() as i32,
            SHARED_BYTES => self.static_shared_bytes() as i32,
            CONSTANT_BYTES => constant_bytes(code) as i32,
            LOCAL_BYTES => self.kernel.lowered().local_bytes() as i32,
            REGISTERS => self::REGISTERS,
            PTX_VERSION => code.architecture().unwrap_or(0) as i32,
            BINARY_VERSION => profile.arch as i32,
            DYNAMIC_SHARED_LIMIT => self.dynamic_shared_limit() as i32,
            CARVEOUT => self.carveout,
            CACHE_MODE | FIRST_OF_CLUSTERS..=LAST_OF_CLUSTERS => 0,
            _ => return Err(Refusal::invalid(format!("there is no function attribute {number}"))),
        })
    }

    pub fn set_attribute(&mut self, number: u32, value: i32, profile: &Profile) -> Result {
        use attribute::*;
        match number {
            DYNAMIC_SHARED_LIMIT => {
                let room =
                    u64::from(profile.shared_per_block).saturating_sub(self.static_shared_bytes());
                let fits = u64::try_from(value).is_ok_and(|value| value <= room);
                require!(
                    fits,
                    "{value} bytes of dynamic shared memory are asked for, and the device has room for {room}"
                );
                self.dynamic_shared_limit = Some(value as u32);
            }
            CARVEOUT => {
                require!((-1..=100).contains(&value), "the carve-out is a percentage, not {value}");
                self.carveout = value;
            }
            FIRST_OF_CLUSTERS..=LAST_OF_CLUSTERS => {
                return Err(Refusal::unsupported("thread block clusters"));
            }
            _ => {
                return Err(Refusal::invalid(format!("function attribute {number} cannot be set")));
            }
        }
        Ok(())
    }

    pub fn blocks_per_multiprocessor(
        &self,
        threads: u32,
        dynamic_shared: u64,
        profile: &Profile,
    ) -> u32 {
        if threads > self.kernel.most_threads()
            || dynamic_shared > self.dynamic_shared_limit().into()
        {
            return 0;
        }
        let shared =
            self.static_shared_bytes() + dynamic_shared + u64::from(profile.reserved_shared);
        let by_shared = u64::from(profile.shared_per_multiprocessor)
            / shared.max(1).next_multiple_of(SHARED_GRANULE);
        let by_threads =
            profile.threads_per_multiprocessor / threads.max(1).next_multiple_of(WARP_SIZE);
        by_threads.min(by_shared as u32).min(profile.blocks_per_multiprocessor)
    }

    /// The most dynamic shared memory with which this many blocks fit on a multiprocessor.
    pub fn dynamic_shared_for(&self, blocks: u32, profile: &Profile) -> u64 {
        let share =
            u64::from(profile.shared_per_multiprocessor / blocks) / SHARED_GRANULE * SHARED_GRANULE;
        let room = share.saturating_sub(self.static_shared_bytes());
        room.min(self.dynamic_shared_limit().into())
    }
}
