//! Launches.

use gpusan_core::binding::ArgumentRecord;

use super::call::{Call, Cuda};
use crate::abi::launch::{KernelCall, LaunchConfig, PassedArguments, Sizes};
use crate::abi::{In, described};
use crate::error::Result;
use crate::model::command::{Command, HostFn};
use crate::model::launch::LaunchAttribute;
use crate::model::{FunctionHandle, StreamId};

impl Call {
    fn launch(&self, stream: StreamId, mut launch: KernelCall) -> Result {
        self.check_arguments(&mut launch)?;
        self.submit(stream, launch)
    }
}

entry_points! { Cuda, call;
    fn cuLaunchKernel [_ptsz] (
        function: FunctionHandle, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32,
        shared: u32, stream: StreamId, each: In<In<u8>>, extra: In<In<u8>>,
    ) as Launch {
        let sizes = Sizes { grid: [grid_x, grid_y, grid_z], block: [x, y, z], shared };
        call.launch(stream, KernelCall::new(function, sizes, Vec::new(), PassedArguments { each, extra }))
    }

    fn cuLaunchCooperativeKernel [_ptsz] (
        function: FunctionHandle, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32,
        shared: u32, stream: StreamId, each: In<In<u8>>,
    ) as Launch {
        let sizes = Sizes { grid: [grid_x, grid_y, grid_z], block: [x, y, z], shared };
        let arguments = PassedArguments { each, extra: In::NULL };
        call.launch(stream, KernelCall::new(function, sizes, vec![LaunchAttribute::cooperative()], arguments))
    }

    fn cuLaunchKernelEx [_ptsz] (config: In<LaunchConfig>, function: FunctionHandle, each: In<In<u8>>, extra: In<In<u8>>) as Launch {
        let config = config.get()?;
        let attributes = config.attributes.all(config.attribute_count as usize)?;
        call.launch(config.stream, KernelCall::new(function, config.sizes, attributes, PassedArguments { each, extra }))
    }

    fn gpusan_describe_arguments(list: In<In<u8>>, count: usize, each: In<ArgumentRecord>) as Shared {
        described::describe(list, count, each)
    }

    fn cuLaunchHostFunc | cuLaunchHostFunc_v2, cudaLaunchHostFunc [_ptsz] (stream: StreamId, function: Option<HostFn>, data: usize) as Work {
        call.submit(stream, Command::host_function(function, data))
    }
}
