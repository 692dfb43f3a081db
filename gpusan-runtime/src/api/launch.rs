//! Launches.

use std::ops::Range;

use gpusan_core::site::Dim3;

use super::arguments::In;
use super::call::{Call, Cuda};
use crate::backend::emulated::FunctionHandle;
use crate::backend::emulated::command::{Command, HostCall, HostFn};
use crate::backend::emulated::launch::{Attribute, Configuration};
use crate::error::{Refusal, Result, require};
use crate::model::StreamId;

/// The two ways to pass a kernel's parameters, of which a call uses one.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Parameters {
    /// A pointer to each.
    pub each: In<In<u8>>,
    /// Pairs of a key and a pointer, which give one buffer and its size.
    pub extra: In<In<u8>>,
}

impl Parameters {
    /// Lays them out as the kernel with this name declares them.
    pub fn read(self, name: &str, layout: &[Range<u64>]) -> Result<Vec<u8>> {
        let mut bytes = vec![0; layout.last().map_or(0, |last| last.end as usize)];
        if self.extra.get().is_ok_and(|first| !first.is_null()) {
            require!(self.each.is_null(), "the parameters are given in both ways");
            let (buffer, size) = self.buffer()?;
            let needed = bytes.len();
            require!(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES: size >= needed, "`{name}` takes {needed} bytes of parameters, and is given {size}");
            bytes.copy_from_slice(buffer.bytes(needed)?);
            return Ok(bytes);
        }
        for (index, range) in layout.iter().enumerate() {
            let missing =
                |_| Refusal::invalid(format!("parameter {} of `{name}` is missing", index + 1));
            let (pointer, size) =
                (self.each.at(index).get().map_err(missing)?, range.end - range.start);
            bytes[range.start as usize..range.end as usize]
                .copy_from_slice(pointer.bytes(size as usize).map_err(missing)?);
        }
        Ok(bytes)
    }

    fn buffer(self) -> Result<(In<u8>, usize)> {
        let (mut buffer, mut size) = (None, None);
        for index in (0..).step_by(2) {
            match self.extra.at(index).get()?.address() {
                0 => break,
                1 => buffer = Some(self.extra.at(index + 1).get()?),
                2 => size = Some(self.extra.at(index + 1).get()?.cast().get()?),
                key => return Err(Refusal::invalid(format!("{key:#x} is no key of `extra`"))),
            }
        }
        buffer.zip(size).ok_or_else(|| Refusal::invalid("`extra` lacks the buffer or its size"))
    }
}

/// The sizes with which `CUlaunchConfig` starts, and which a kernel node has too.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Sizes {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
}

impl Sizes {
    pub fn configuration(self, is_cooperative: bool) -> Configuration {
        let [grid, block] = [self.grid, self.block].map(|[x, y, z]| Dim3::new(x, y, z));
        Configuration { grid, block, dynamic_shared_bytes: self.shared, is_cooperative }
    }
}

/// `CUlaunchConfig`
#[repr(C)]
pub struct LaunchConfig {
    pub sizes: Sizes,
    pub stream: StreamId,
    pub attributes: In<Attribute>,
    pub attribute_count: u32,
}

impl Attribute {
    /// Whether it makes the launch cooperative. Most others only tune how a card runs it.
    fn is_cooperative(&self) -> Result<bool> {
        const PROGRAMMATIC_EVENT: u32 = 7;
        const COMPLETION_EVENT: u32 = 12;
        const LAST: u32 = 16;
        match self.id {
            Self::CLUSTER_DIMENSION if self.value[..3].iter().any(|&size| size > 1) => {
                Err(Refusal::unsupported("thread block clusters"))
            }
            PROGRAMMATIC_EVENT | COMPLETION_EVENT => {
                Err(Refusal::unsupported("events that a launch records"))
            }
            ..=LAST => Ok(self.asks_to_cooperate()),
            id => Err(Refusal::invalid(format!("there is no launch attribute {id}"))),
        }
    }
}

pub fn asks_for_cooperation(attributes: In<Attribute>, count: u32) -> Result<bool> {
    attributes.all(count as usize)?.iter().try_fold(false, |any, it| Ok(it.is_cooperative()? | any))
}

impl Call {
    pub fn launch(
        &self,
        function: FunctionHandle,
        configuration: Configuration,
        stream: StreamId,
        parameters: Parameters,
    ) -> Result {
        let (mut driver, stream) = self.stream(stream)?;
        let launch = driver.prepare_launch(function, stream.context, configuration, |kernel| {
            parameters.read(&kernel.name, &kernel.parameters)
        });
        let launch = launch.inspect_err(|_| driver.spoil_capture(stream))?;
        driver.submit(stream, Command::Kernel(launch), self.site())
    }
}

pub fn host_function(function: Option<HostFn>, data: usize) -> Result<Command> {
    let function = function.ok_or_else(|| Refusal::invalid("the host function is null"))?;
    Ok(Command::Host(HostCall::Function(function, data)))
}

entry_points! { Cuda, call;
    fn cuLaunchKernel [_ptsz] (
        function: FunctionHandle, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32,
        shared: u32, stream: StreamId, each: In<In<u8>>, extra: In<In<u8>>,
    ) {
        let sizes = Sizes { grid: [grid_x, grid_y, grid_z], block: [x, y, z], shared };
        call.launch(function, sizes.configuration(false), stream, Parameters { each, extra })
    }

    fn cuLaunchCooperativeKernel [_ptsz] (
        function: FunctionHandle, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32,
        shared: u32, stream: StreamId, each: In<In<u8>>,
    ) {
        let sizes = Sizes { grid: [grid_x, grid_y, grid_z], block: [x, y, z], shared };
        call.launch(function, sizes.configuration(true), stream, Parameters { each, extra: In::NULL })
    }

    fn cuLaunchKernelEx [_ptsz] (config: In<LaunchConfig>, function: FunctionHandle, each: In<In<u8>>, extra: In<In<u8>>) {
        let config = config.get()?;
        let is_cooperative = asks_for_cooperation(config.attributes, config.attribute_count)?;
        call.launch(function, config.sizes.configuration(is_cooperative), config.stream, Parameters { each, extra })
    }

    fn cuLaunchHostFunc | cuLaunchHostFunc_v2 [_ptsz] (stream: StreamId, function: Option<HostFn>, data: usize) {
        let (mut driver, stream) = call.stream(stream)?;
        driver.submit(stream, host_function(function, data)?, call.site())
    }
}
