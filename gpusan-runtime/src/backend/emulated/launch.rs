//! The checks that a launch must pass before it is queued.

use std::sync::{Arc, OnceLock};

use gpusan_core::site::Dim3;

use super::function::{Function, Kernel};
use super::profile::{BLOCK_SIZE, BLOCK_THREADS, DEFAULT_SHARED_BYTES, GRID_SIZE, Profile};
use super::{Driver, FunctionHandle};
use crate::error::{Refusal, Result, require};
use crate::model::{ContextId, Shape};

#[derive(Clone, Copy)]
pub struct Configuration {
    pub grid: Dim3,
    pub block: Dim3,
    pub dynamic_shared_bytes: u32,
    pub is_cooperative: bool,
}

/// `CUlaunchAttribute`
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct Attribute {
    pub id: u32,
    _padding: u32,
    pub value: [u32; 16],
}

impl Attribute {
    pub const COOPERATIVE: u32 = 2;
    pub const CLUSTER_DIMENSION: u32 = 4;

    pub fn new(id: u32, value: [u32; 16]) -> Self {
        Self { id, _padding: 0, value }
    }

    pub fn cooperative() -> Self {
        Self::new(Self::COOPERATIVE, std::array::from_fn(|index| (index == 0).into()))
    }

    pub fn asks_to_cooperate(&self) -> bool {
        self.id == Self::COOPERATIVE && self.value[0] != 0
    }
}

pub struct KernelLaunch {
    pub function: FunctionHandle,
    pub kernel: Arc<Kernel>,
    pub shape: Shape,
    pub dynamic_shared_bytes: u32,
    pub is_cooperative: bool,
    pub parameters: Vec<u8>,
    parameter_addresses: OnceLock<Vec<usize>>,
}

impl KernelLaunch {
    /// Where each parameter lies, for as long as the launch exists.
    pub fn parameter_addresses(&self) -> &[usize] {
        let address =
            |range: &std::ops::Range<u64>| self.parameters.as_ptr() as usize + range.start as usize;
        self.parameter_addresses
            .get_or_init(|| self.kernel.parameters.iter().map(address).collect())
    }
}

impl Driver {
    /// `read_parameters` gives the kernel's parameters as it lays them out.
    pub fn prepare_launch(
        &self,
        handle: FunctionHandle,
        context: ContextId,
        configuration: Configuration,
        read_parameters: impl FnOnce(&Kernel) -> Result<Vec<u8>>,
    ) -> Result<Arc<KernelLaunch>> {
        let function = self.functions.get(handle)?;
        let is_own = function.context.is_none_or(|own| own == context);
        require!(CUDA_ERROR_INVALID_HANDLE: is_own, "the kernel and the stream are of different contexts");
        if let Err(refusal) = check(function, configuration, &self.device.profile) {
            self.host.forgive_arguments(&read_parameters(&function.kernel).unwrap_or_default());
            return Err(refusal);
        }
        let Configuration { grid, block, dynamic_shared_bytes, is_cooperative } = configuration;
        let kernel = function.kernel.clone();
        let (shape, parameters) =
            (Shape { name: kernel.name.clone(), grid, block }, read_parameters(&kernel)?);
        Ok(Arc::new(KernelLaunch {
            function: handle,
            kernel,
            shape,
            dynamic_shared_bytes,
            is_cooperative,
            parameters,
            parameter_addresses: OnceLock::new(),
        }))
    }
}

/// The limits that hold for every kernel.
pub fn check_sizes(name: &str, Configuration { grid, block, .. }: Configuration) -> Result {
    for (what, size, [x, y, z]) in [("grid", grid, GRID_SIZE), ("block", block, BLOCK_SIZE)] {
        require!(size.volume() > 0, "the {what} of `{name}` is {size}, which is empty");
        let fits = size.x <= x && size.y <= y && size.z <= z;
        require!(fits, "the {what} of `{name}` is {size}, and the limit is ({x},{y},{z})");
    }
    let threads = block.volume();
    require!(
        threads <= BLOCK_THREADS.into(),
        "a block of `{name}` has {threads} threads, and the limit is {BLOCK_THREADS}"
    );
    Ok(())
}

/// The kernel's own limits too, by which a block may have `most` threads.
pub fn check_block(kernel: &Kernel, configuration: Configuration, most: u32) -> Result {
    let (block, name) = (configuration.block, &kernel.name);
    check_sizes(name, configuration)?;
    let threads = block.volume();
    require!(
        threads <= most.into(),
        "a block of `{name}` has {threads} threads, and the limit is {most}"
    );
    if let Some(required) = kernel.directive("reqntid") {
        require!(block == required, "the block of `{name}` is {block}, but it must be {required}");
    }
    Ok(())
}

pub fn check_shared(name: &str, shared: u32, limit: u32) -> Result {
    require!(
        shared <= limit,
        "`{name}` is given {shared} bytes of dynamic shared memory, and its limit is {limit}; \
         raise that with the attribute `MAX_DYNAMIC_SHARED_SIZE_BYTES`"
    );
    Ok(())
}

fn check(function: &Function, configuration: Configuration, profile: &Profile) -> Result {
    let Configuration { grid, block, dynamic_shared_bytes: shared, is_cooperative } = configuration;
    let (kernel, name) = (&function.kernel, &function.kernel.name);
    check_block(kernel, configuration, kernel.most_threads())?;
    if kernel.directive("reqnctapercluster").is_some_and(|cluster| cluster.volume() > 1) {
        return Err(Refusal::unsupported("thread block clusters"));
    }
    let declared = function.static_shared_bytes();
    require!(
        declared <= DEFAULT_SHARED_BYTES.into(),
        "`{name}` declares {declared} bytes of shared memory, and the limit is {DEFAULT_SHARED_BYTES}"
    );
    check_shared(name, shared, function.dynamic_shared_limit())?;
    if is_cooperative {
        let room =
            function.blocks_per_multiprocessor(block.volume() as u32, shared.into(), profile)
                * profile.multiprocessors;
        require!(
            CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE: grid.volume() <= room.into(),
            "the grid of `{name}` has {} blocks, and only {room} fit on the device at once", grid.volume()
        );
    }
    Ok(())
}
