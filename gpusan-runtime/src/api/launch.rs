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
