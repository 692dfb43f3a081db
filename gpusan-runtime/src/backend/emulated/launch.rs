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
        given: KernelCall,
        context: ContextId,
    ) -> Result<Command> {
        let function = self.functions.get(given.function)?;
        let is_own = function.context.is_none_or(|own| own == context);
        require!(CUDA_ERROR_INVALID_HANDLE: is_own, "the kernel and the stream are of different contexts");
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
        launch.heeds_views = function.kernel.source.heeds_views;
        launch.signalling = function.kernel.source.signalling();
        launch.cluster = cluster;
        launch.signature = signature;
        launch.ptx = Some((function.kernel.source.code.clone(), function.kernel.source.id));
        launch.code = Some(function.kernel.clone());
        // A driver raises the limit to what a kernel is known to need, and leaves it there.
        let limit = &mut self.contexts.get_mut(context)?.limits[STACK_LIMIT];
        *limit = (*limit).max(stack as usize);
        Ok(Command::Kernel(Arc::new(launch)))
    }
}

/// Most attributes only tune how a card runs a launch.
fn check_attribute(attribute: &LaunchAttribute) -> Result {
    const PROGRAMMATIC_EVENT: u32 = 7;
    const COMPLETION_EVENT: u32 = 12;
    const LAST: u32 = 16;
    match attribute.id {
        PROGRAMMATIC_EVENT | COMPLETION_EVENT => {
            Err(Refusal::unsupported("events that a launch records"))
        }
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
    let most = if profile.arch >= 90 { profile.shared_per_block } else { DEFAULT_SHARED_BYTES };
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
