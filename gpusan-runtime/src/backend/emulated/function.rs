//! Kernels: what the driver tells of them, and how many of their blocks fit on a multiprocessor.

use std::ffi::CString;
use std::sync::{Arc, OnceLock};

use super::module::constant_bytes;
use super::profile::{DEFAULT_SHARED_BYTES, Profile, WARP_SIZE};
use crate::error::{Refusal, Result, require};
use crate::model::kernel::{KernelSource, attribute};
use crate::model::launch::KernelLaunch;
use crate::model::{ContextId, ModuleId};

/// What the kernel is said to use. So few never limit a launch.
const REGISTERS: i32 = 32;
const SHARED_GRANULE: u64 = 128;

/// The part of a kernel that its launches keep alive.
pub struct LoadedKernel {
    pub source: KernelSource,
    /// The address of each of its module's variables.
    pub variables: Arc<[u64]>,
    lowered: OnceLock<gpusan_cpu::Kernel>,
}

impl LoadedKernel {
    pub fn of(launch: &KernelLaunch) -> &Self {
        launch.code.as_deref().and_then(|code| code.downcast_ref()).expect("this back end made it")
    }

    pub fn lowered(&self) -> &gpusan_cpu::Kernel {
        let KernelSource { code, id, .. } = &self.source;
        self.lowered.get_or_init(|| gpusan_cpu::Kernel::lower(code.clone(), *id))
    }
}

/// A kernel as its handle names it, with the attributes that can be set.
pub struct LoadedFunction {
    pub module: ModuleId,
    pub context: Option<ContextId>,
    pub kernel: Arc<LoadedKernel>,
    pub c_name: CString,
    dynamic_shared_limit: Option<u32>,
    carveout: i32,
}

impl LoadedFunction {
    pub fn new(
        module: ModuleId,
        context: Option<ContextId>,
        source: KernelSource,
        variables: Arc<[u64]>,
    ) -> Self {
        let c_name = CString::new(&*source.name).unwrap_or_default();
        let kernel = Arc::new(LoadedKernel { source, variables, lowered: OnceLock::new() });
        Self { module, context, kernel, c_name, dynamic_shared_limit: None, carveout: -1 }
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
        let code = &self.kernel.source.code;
        Ok(match number {
            MOST_THREADS => self.kernel.source.most_threads() as i32,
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
        if threads > self.kernel.source.most_threads()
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
