//! The checks that a launch must pass before it is queued.

use std::sync::Arc;

use super::Driver;
use super::context::STACK_LIMIT;
use super::function::LoadedFunction;
use super::profile::{DEFAULT_SHARED_BYTES, Profile};
use crate::abi::launch::KernelCall;
use crate::error::{Refusal, Result, require};
use crate::model::ContextId;
use crate::model::command::Command;
use crate::model::kernel::KernelSource;
use crate::model::launch::{KernelLaunch, LaunchAttribute, LaunchConfiguration};

impl Driver {
    pub(super) fn prepare_launch(
        &mut self,
        mut given: KernelCall,
        context: ContextId,
    ) -> Result<Command> {
        for attribute in [LaunchAttribute::PROGRAMMATIC_EVENT, LaunchAttribute::COMPLETION_EVENT] {
            let event = given.configuration.event(attribute);
            event.into_iter().try_for_each(|id| self.check_launch_event(id, context))?;
        }
        let function = self.functions.get(given.function)?;
        let is_own = function.context.is_none_or(|own| own == context);
        require!(CUDA_ERROR_INVALID_HANDLE: is_own, "the kernel and the stream are of different contexts");
        given.configuration.complete_for(&function.kernel.source);
        let KernelSource { name, parameters, .. } = &function.kernel.source;
        let arguments = given.arguments.read(name, parameters);
        let (configuration, profile) = (&given.configuration, &self.device.profile);
        let checked = check(function, configuration, profile)
            .and_then(|stack| Ok((stack, function.cluster(configuration, profile)?)));
        let (stack, cluster) = match checked {
            Ok(found) => found,
            Err(refusal) => {
                let pointers = self.host.resolve(&arguments.unwrap_or_default());
                return Err(self.host.refuse_launch(refusal, &pointers));
            }
        };
        let KernelCall { function: handle, configuration, signature, .. } = given;
        let mut launch = KernelLaunch::new(handle, name.clone(), configuration, arguments?);
        launch.describe(&function.kernel.source);
        (launch.cluster, launch.device) = (cluster, self.device_of(context));
        launch.signature = signature;
        launch.code = Some(function.kernel.clone());
        // A driver raises the limit to what a kernel is known to need, and leaves it there.
        let limit = &mut self.contexts.get_mut(context)?.limits[STACK_LIMIT];
        *limit = (*limit).max(stack as usize);
        Ok(Command::Kernel(Arc::new(launch)))
    }

    /// The same launch with other attributes, if it passes the checks with those.
    pub(super) fn relaunch(
        &self,
        launch: &KernelLaunch,
        attributes: Vec<LaunchAttribute>,
    ) -> Result<Command> {
        let (function, profile) = (self.functions.get(launch.function)?, &self.device.profile);
        let configuration = LaunchConfiguration { attributes, ..launch.configuration };
        check(function, &configuration, profile)?;
        let cluster = function.cluster(&configuration, profile)?;
        Ok(Command::Kernel(Arc::new(launch.with(configuration, cluster))))
    }
}

/// Most attributes only tune how a card runs a launch.
fn check_attribute(attribute: &LaunchAttribute) -> Result {
    const LAST: u32 = 16;
    match attribute.id {
        ..=LAST => Ok(()),
        id => Err(Refusal::invalid(format!("there is no launch attribute {id}"))),
    }
}

/// Gives the stack that each thread is known to need.
fn check(
    function: &LoadedFunction,
    configuration: &LaunchConfiguration,
    profile: &Profile,
) -> Result<u64> {
    let LaunchConfiguration { grid, block, dynamic_shared_bytes: shared, .. } = *configuration;
    let (kernel, name) = (&function.kernel.source, &function.kernel.source.name);
    configuration.attributes.iter().try_for_each(check_attribute)?;
    let needs = function.kernel.resources()?;
    configuration.check_block(kernel, needs.registers)?;
    let may_declare_all = profile.arch >= 90 || kernel.tile_block().is_some();
    let most = if may_declare_all { profile.shared_per_block } else { DEFAULT_SHARED_BYTES };
    require!(
        needs.shared_bytes <= most.into(),
        "`{name}` declares {} bytes of shared memory, and the limit is {most}",
        needs.shared_bytes
    );
    configuration.check_shared(name, function.dynamic_shared_limit(profile)?)?;
    if configuration.is_cooperative() {
        let room =
            function.blocks_per_multiprocessor(block.volume() as u32, shared.into(), profile)?
                * profile.multiprocessors;
        require!(
            CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE: grid.volume() <= room.into(),
            "the grid of `{name}` has {} blocks, and only {room} fit on the device at once", grid.volume()
        );
    }
    profile.stack_for(needs.stack_bytes)
}
