//! A launch of a kernel, and the limits that it must keep on every device.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use gpusan_core::launch::Arguments;
use gpusan_core::site::Dim3;
use gpusan_ptx::ir::{FunctionId, Module};
use gpusan_types::signature::Signature;

use super::dependents::GridHabits;
use super::kernel::{KernelSource, Signalling};
use super::{EventId, FunctionHandle, Shape};
use crate::error::{Result, require};

pub const BLOCK_THREADS: u32 = 1024;
pub const BLOCK_SIZE: [u32; 3] = [1024, 1024, 64];
pub const GRID_SIZE: [u32; 3] = [i32::MAX as u32, 65535, 65535];
/// In a multiprocessor, and for one block.
pub const REGISTERS: u32 = 65536;

/// How many threads with so many registers a multiprocessor holds.
///
/// Each of its four parts has a quarter of the registers, and gives them out by whole warps, in eights.
pub fn threads_with_registers(registers: u32) -> u32 {
    REGISTERS / 4 / (32 * registers.max(1).next_multiple_of(8)) * 4 * 32
}

/// `CUlaunchAttribute`
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct LaunchAttribute {
    pub id: u32,
    _padding: u32,
    pub value: [u32; 16],
}

impl LaunchAttribute {
    pub const ACCESS_POLICY_WINDOW: u32 = 1;
    pub const COOPERATIVE: u32 = 2;
    pub const CLUSTER_DIMENSION: u32 = 4;
    /// `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION`
    pub const DEPENDENT: u32 = 6;
    pub const PROGRAMMATIC_EVENT: u32 = 7;
    pub const PRIORITY: u32 = 8;
    pub const COMPLETION_EVENT: u32 = 12;

    pub fn new(id: u32, value: [u32; 16]) -> Self {
        Self { id, _padding: 0, value }
    }

    pub fn cooperative() -> Self {
        Self::new(Self::COOPERATIVE, std::array::from_fn(|index| (index == 0).into()))
    }
}

#[derive(Clone)]
pub struct LaunchConfiguration {
    pub grid: Dim3,
    pub block: Dim3,
    pub dynamic_shared_bytes: u32,
    pub attributes: Vec<LaunchAttribute>,
}

impl LaunchConfiguration {
    fn is_set(&self, attribute: u32) -> bool {
        self.attributes.iter().any(|own| own.id == attribute && own.value[0] != 0)
    }

    pub fn is_cooperative(&self) -> bool {
        self.is_set(LaunchAttribute::COOPERATIVE)
    }

    /// Whether it may start before the kernel that it follows has ended.
    pub fn is_dependent(&self) -> bool {
        self.is_set(LaunchAttribute::DEPENDENT)
    }

    /// The event that an attribute has the launch record.
    pub fn event(&self, attribute: u32) -> Option<EventId> {
        let [low, high, ..] = self.attributes.iter().rfind(|own| own.id == attribute)?.value;
        Some(EventId(u64::from(high) << 32 | u64::from(low)))
    }

    /// Fills in the block of a tile kernel, as the driver does.
    pub fn complete_for(&mut self, kernel: &KernelSource) {
        if self.block.volume() == 1 {
            self.block = kernel.tile_block().unwrap_or(self.block);
        }
    }

    /// The limits that hold for every kernel.
    pub fn check_sizes(&self, name: &str) -> Result {
        let Self { grid, block, .. } = *self;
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

    /// The limits of a kernel whose threads each use so many registers too.
    pub fn check_block(&self, kernel: &KernelSource, registers: u32) -> Result {
        let (block, name, most) = (self.block, &kernel.name, kernel.most_threads());
        self.check_sizes(name)?;
        let threads = block.volume();
        require!(
            threads <= most.into(),
            "a block of `{name}` has {threads} threads, and the limit is {most}"
        );
        if let Some(required) = kernel.directive("reqntid") {
            require!(
                block == required,
                "the block of `{name}` is {block}, but it must be {required}"
            );
        }
        let room = threads_with_registers(registers);
        require!(
            CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES: threads <= room.into(),
            "a block of `{name}` has {threads} threads, and with {registers} registers each only \
             {room} threads fit; use smaller blocks, or give the kernel `__launch_bounds__({threads})`"
        );
        Ok(())
    }

    pub fn check_shared(&self, name: &str, limit: u32) -> Result {
        let shared = self.dynamic_shared_bytes;
        require!(
            shared <= limit,
            "`{name}` is given {shared} bytes of dynamic shared memory, and its limit is {limit}; \
         raise that with the attribute `MAX_DYNAMIC_SHARED_SIZE_BYTES`"
        );
        Ok(())
    }
}

/// What is read from a kernel's code at its launch's first fault. To read it for each would take time
/// that grows as the square of a kernel that has a fault on every line.
#[derive(Clone, Default)]
pub(super) struct ReadForFindings {
    pub signature: OnceLock<Arc<Signature>>,
    /// The indices of the kernel's labels, branches and barriers.
    pub control: OnceLock<Vec<usize>>,
}

#[derive(Clone)]
pub struct KernelLaunch {
    pub function: FunctionHandle,
    pub name: Arc<str>,
    pub configuration: LaunchConfiguration,
    pub arguments: Arguments,
    /// The back end's form of the kernel, if that must outlive its module.
    pub code: Option<Arc<dyn Any + Send + Sync>>,
    pub signalling: Signalling,
    pub(super) habits: GridHabits,
    /// On the CPU, the size of its clusters, whether that is the kernel's or the configuration's.
    pub cluster: Option<Dim3>,
    /// On the CPU, the device that runs it.
    pub device: u32,
    /// See [`KernelSource::heeds_views`](super::kernel::KernelSource::heeds_views).
    heeds_views: bool,
    /// What a finding names the arguments by: the signature, if it was looked up, or else the PTX.
    pub signature: Option<Arc<Signature>>,
    pub ptx: Option<(Arc<Module>, FunctionId)>,
    argument_addresses: OnceLock<Vec<usize>>,
    pub(super) for_findings: ReadForFindings,
}

impl KernelLaunch {
    pub fn new(
        function: FunctionHandle,
        name: Arc<str>,
        configuration: LaunchConfiguration,
        arguments: Arguments,
    ) -> Self {
        let (code, signature, ptx, argument_addresses, for_findings) = Default::default();
        // Until its code is known, it may do anything.
        let (signalling, heeds_views) = (Signalling::ByFlags, true);
        let habits = GridHabits { may_wait: true, is_among_dependents: false };
        Self {
            function,
            name,
            configuration,
            arguments,
            code,
            signalling,
            habits,
            cluster: None,
            device: 0,
            heeds_views,
            signature,
            ptx,
            argument_addresses,
            for_findings,
        }
    }

    /// Takes over what the kernel's code says of it.
    pub fn describe(&mut self, source: &KernelSource) {
        (self.signalling, self.habits) = (source.signalling(), source.habits());
        (self.heeds_views, self.ptx) = (source.heeds_views, Some((source.code.clone(), source.id)));
    }

    /// The same kernel and arguments, launched in another way.
    pub fn with(&self, configuration: LaunchConfiguration, cluster: Option<Dim3>) -> Self {
        Self { configuration, cluster, argument_addresses: OnceLock::new(), ..self.clone() }
    }

    /// The arguments that have the bounds of a view.
    pub fn views(&self) -> Vec<gpusan_core::launch::BoundedPointer> {
        if self.heeds_views { self.arguments.views() } else { Vec::new() }
    }

    pub fn shape(&self) -> Shape {
        let LaunchConfiguration { grid, block, .. } = self.configuration;
        Shape { name: self.name.clone(), grid, block }
    }

    /// Where each argument lies, for as long as the launch exists.
    pub fn argument_addresses(&self) -> &[usize] {
        let (start, parameters) = (self.arguments.buffer().as_ptr(), self.arguments.parameters());
        let addresses = || parameters.iter().map(|own| start as usize + own.offset).collect();
        self.argument_addresses.get_or_init(addresses)
    }
}
