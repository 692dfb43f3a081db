//! The structures in which calls describe a launch.

use std::sync::Arc;

use gpusan_core::launch::{Arguments, KernelParameter};
use gpusan_core::site::Dim3;
use gpusan_types::signature::Signature;

use super::{Describe, Description, In, described};
use crate::error::{Refusal, Result, require};
use crate::model::launch::{LaunchAttribute, LaunchConfiguration};
use crate::model::{FunctionHandle, StreamId};

/// A launch whose arguments are still in the caller's memory.
pub struct KernelCall {
    pub function: FunctionHandle,
    pub configuration: LaunchConfiguration,
    pub arguments: PassedArguments,
    /// Set once the arguments have been checked against it.
    pub signature: Option<Arc<Signature>>,
}

impl KernelCall {
    pub fn new(
        function: FunctionHandle,
        sizes: Sizes,
        attributes: Vec<LaunchAttribute>,
        arguments: PassedArguments,
    ) -> Self {
        Self { function, configuration: sizes.with(attributes), arguments, signature: None }
    }
}

impl Describe for KernelCall {
    fn describe(self) -> Result<Description> {
        Ok(Description::Kernel(self))
    }
}

/// The two ways to pass a kernel's arguments, of which a call uses one.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PassedArguments {
    /// A pointer to each.
    pub each: In<In<u8>>,
    /// Pairs of a key and a pointer, which give one buffer and its size.
    pub extra: In<In<u8>>,
}

impl PassedArguments {
    /// Lays them out as the kernel with this name declares them.
    pub fn read(self, name: &str, parameters: &Arc<[KernelParameter]>) -> Result<Arguments> {
        let passed = described::of(self.each).and_then(|list| list.each);
        let mut arguments = Arguments::zeroed(parameters.clone()).with_passed(passed);
        let bytes = arguments.buffer_mut();
        if self.extra.get().is_ok_and(|first| !first.is_null()) {
            require!(self.each.is_null(), "the parameters are given in both ways");
            let (buffer, size) = self.buffer()?;
            let needed = bytes.len();
            require!(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES: size >= needed, "`{name}` takes {needed} bytes of parameters, and is given {size}");
            bytes.copy_from_slice(buffer.bytes(needed)?);
            return Ok(arguments);
        }
        for (index, parameter) in parameters.iter().enumerate() {
            let missing =
                |_| Refusal::invalid(format!("parameter {} of `{name}` is missing", index + 1));
            let pointer = self.each.at(index).get().map_err(missing)?;
            let value = pointer.bytes(parameter.size).map_err(missing)?;
            bytes[parameter.bytes()].copy_from_slice(value);
        }
        Ok(arguments)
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
    pub fn with(self, attributes: Vec<LaunchAttribute>) -> LaunchConfiguration {
        let [grid, block] = [self.grid, self.block].map(|[x, y, z]| Dim3::new(x, y, z));
        LaunchConfiguration { grid, block, dynamic_shared_bytes: self.shared, attributes }
    }
}

/// `CUlaunchConfig`
#[repr(C)]
pub struct LaunchConfig {
    pub sizes: Sizes,
    pub stream: StreamId,
    pub attributes: In<LaunchAttribute>,
    pub attribute_count: u32,
}

impl LaunchConfig {
    pub fn configuration(&self) -> Result<LaunchConfiguration> {
        Ok(self.sizes.with(self.attributes.all(self.attribute_count as usize)?))
    }
}
