//! Launches.

use super::super::arguments::In;
use super::super::launch::{LaunchConfig, Parameters, Sizes};
use super::Hook;
use crate::backend::emulated::FunctionHandle;
use crate::backend::emulated::launch::Attribute;
use crate::backend::passthrough::Result;
use crate::backend::passthrough::launch::Launch;
use crate::model::StreamId;

pub fn describe(function: FunctionHandle, sizes: Sizes, attributes: Vec<Attribute>) -> Launch {
    let is_cooperative = attributes.iter().any(Attribute::asks_to_cooperate);
    Launch { function, configuration: sizes.configuration(is_cooperative), attributes }
}

impl Hook<'_> {
    fn launch(&self, launch: Launch, stream: StreamId, parameters: Parameters) -> Result {
        self.submit(stream, |stream, by| {
            let read = &|name: &str, layout: &[_]| parameters.read(name, layout);
            self.card.launch(&launch, read, stream, by, || self.forward())
        })
    }
}

hooks! { hook;
    fn cuLaunchKernel(
        function: FunctionHandle, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32,
        shared: u32, stream: StreamId, each: In<In<u8>>, extra: In<In<u8>>,
    ) {
        let sizes = Sizes { grid: [grid_x, grid_y, grid_z], block: [x, y, z], shared };
        hook.launch(describe(function, sizes, Vec::new()), stream, Parameters { each, extra })
    }

    fn cuLaunchCooperativeKernel(
        function: FunctionHandle, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32,
        shared: u32, stream: StreamId, each: In<In<u8>>,
    ) {
        let sizes = Sizes { grid: [grid_x, grid_y, grid_z], block: [x, y, z], shared };
        let launch = describe(function, sizes, vec![Attribute::cooperative()]);
        hook.launch(launch, stream, Parameters { each, extra: In::NULL })
    }

    fn cuLaunchKernelEx(config: In<LaunchConfig>, function: FunctionHandle, each: In<In<u8>>, extra: In<In<u8>>) {
        let config = config.get()?;
        let attributes = config.attributes.all(config.attribute_count as usize)?;
        hook.launch(describe(function, config.sizes, attributes), config.stream, Parameters { each, extra })
    }
}
