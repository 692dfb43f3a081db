//! Kernels, and what the driver tells of them.

use std::ffi::CString;
use std::sync::{Arc, OnceLock};

use super::cluster::ClusterSettings;
use super::image::{constant_bytes, refused_by_ptxas};
use super::profile::{DEFAULT_SHARED_BYTES, Profile};
use crate::error::{Refusal, Result, require};
use crate::model::kernel::{KernelSource, attribute};
use crate::model::launch::{KernelLaunch, threads_with_registers};
use crate::model::{ContextId, ModuleId};
use crate::ptxas::{Assembler, NoAssembly, Resources};

/// What a kernel is said to use where there is no `ptxas`. So few never limit a launch.
const ASSUMED_REGISTERS: u32 = 32;

/// The part of a kernel that its launches keep alive.
pub struct LoadedKernel {
    pub source: KernelSource,
    /// The address of each of its module's variables.
    pub variables: Arc<[u64]>,
    assembler: Arc<Assembler>,
    lowered: OnceLock<gpusan_cpu::Kernel>,
    resources: OnceLock<std::result::Result<Resources, NoAssembly>>,
}

impl LoadedKernel {
    pub fn new(source: KernelSource, variables: Arc<[u64]>, assembler: Arc<Assembler>) -> Self {
        Self { source, variables, assembler, lowered: OnceLock::new(), resources: OnceLock::new() }
    }

    pub fn of(launch: &KernelLaunch) -> &Self {
        launch.code.as_deref().and_then(|code| code.downcast_ref()).expect("this back end made it")
    }

    pub fn lowered(&self) -> &gpusan_cpu::Kernel {
        let KernelSource { code, id, .. } = &self.source;
        self.lowered.get_or_init(|| gpusan_cpu::Kernel::lower(code.clone(), *id))
    }

    /// What it needs of a card. The first call may run `ptxas`.
    pub fn resources(&self) -> Result<&Resources> {
        let known = self.resources.get_or_init(|| self.find_resources());
        known.as_ref().map_err(|why| match why {
            NoAssembly::Refused(log) => refused_by_ptxas(log, Some(&self.source.code)),
            NoAssembly::Unjudged(why) => Refusal::unsupported(why.clone().unwrap_or_default()),
        })
    }

    fn find_resources(&self) -> std::result::Result<Resources, NoAssembly> {
        // The module's load has said that it is not judged.
        if let Err(NoAssembly::Unjudged(_)) = self.assembler.check() {
            return Ok(Resources {
                registers: ASSUMED_REGISTERS,
                shared_bytes: self.lowered().static_shared_bytes(),
                stack_bytes: self.lowered().local_bytes(),
                ..Resources::default()
            });
        }
        let mut resources = self.assembler.resources(&self.source.code, self.source.id)?;
        // Only the linker adds up the shared memory of relocatable code.
        if self.assembler.flags().is_relocatable {
            resources.shared_bytes = self.lowered().static_shared_bytes();
        }
        Ok(resources)
    }

    /// The most threads that a block can have.
    pub fn most_threads(&self) -> Result<u32> {
        Ok(self.source.most_threads().min(threads_with_registers(self.resources()?.registers)))
    }
}

/// A kernel as its handle names it, with the attributes that can be set.
pub struct LoadedFunction {
    pub module: ModuleId,
    pub context: Option<ContextId>,
    pub kernel: Arc<LoadedKernel>,
    pub c_name: CString,
    dynamic_shared_limit: Option<u32>,
    pub(super) carveout: i32,
    pub(super) clusters: ClusterSettings,
}

impl LoadedFunction {
    pub fn new(module: ModuleId, context: Option<ContextId>, kernel: LoadedKernel) -> Self {
        let (c_name, kernel) =
            (CString::new(&*kernel.source.name).unwrap_or_default(), kernel.into());
        Self {
            module,
            context,
            kernel,
            c_name,
            dynamic_shared_limit: None,
            carveout: -1,
            clusters: ClusterSettings::default(),
        }
    }

    /// A kernel that declares more than the default has all of a block's shared memory unasked.
    pub fn dynamic_shared_limit(&self, profile: &Profile) -> Result<u32> {
        let declared = self.kernel.resources()?.shared_bytes;
        let left_of = |all: u32| Some(u64::from(all).checked_sub(declared)? as u32);
        let default = left_of(DEFAULT_SHARED_BYTES).or(left_of(profile.shared_per_block));
        Ok(self.dynamic_shared_limit.or(default).unwrap_or(0))
    }

    pub fn attribute(&self, number: u32, profile: &Profile) -> Result<i32> {
        use attribute::*;
        let (kernel, code) = (&self.kernel, &self.kernel.source.code);
        Ok(match number {
            MOST_THREADS => kernel.most_threads()? as i32,
            SHARED_BYTES => kernel.resources()?.shared_bytes as i32,
            CONSTANT_BYTES => constant_bytes(code) as i32,
            LOCAL_BYTES => kernel.resources()?.stack_bytes as i32,
            REGISTERS => kernel.resources()?.registers as i32,
            PTX_VERSION => code.architecture().number as i32,
            BINARY_VERSION => profile.arch as i32,
            DYNAMIC_SHARED_LIMIT => self.dynamic_shared_limit(profile)? as i32,
            CARVEOUT => self.carveout,
            CACHE_MODE => 0,
            FIRST_OF_CLUSTERS..=LAST_OF_CLUSTERS => self.cluster_attribute(number),
            _ => return Err(Refusal::invalid(format!("there is no function attribute {number}"))),
        })
    }

    pub fn set_attribute(&mut self, number: u32, value: i32, profile: &Profile) -> Result {
        use attribute::*;
        match number {
            DYNAMIC_SHARED_LIMIT => {
                let declared = self.kernel.resources()?.shared_bytes;
                let room = u64::from(profile.shared_per_block).saturating_sub(declared);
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
            FIRST_OF_CLUSTERS..=LAST_OF_CLUSTERS => self.set_cluster_attribute(number, value)?,
            _ => {
                return Err(Refusal::invalid(format!("function attribute {number} cannot be set")));
            }
        }
        Ok(())
    }
}
