//! Launches, kernel nodes, and questions about kernels.

use std::ffi::c_char;
use std::sync::atomic::Ordering::Relaxed;

use super::error::{CudartError, CudartResult, INVALID_CONFIGURATION};
use super::{CUDA_MAJOR, Cudart, registry};
use crate::abi::launch::{KernelCall, PassedArguments, Sizes};
use crate::abi::{In, Out};
use crate::api::call::Call;
use crate::api::function;
use crate::error::Code;
use crate::model::StreamId;
use crate::model::launch::{LaunchAttribute, LaunchConfiguration};
use crate::model::{FunctionHandle, GraphExecId, GraphId, NodeId};

/// `dim3`, which is passed by value.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Size([u32; 3]);

/// What stands between `<<<` and `>>>`, and starts a `cudaLaunchConfig_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Chevrons {
    grid: Size,
    block: Size,
    shared: usize,
    stream: StreamId,
}

/// `cudaLaunchConfig_t`
#[repr(C)]
pub struct LaunchParameters {
    shape: Chevrons,
    attributes: In<LaunchAttribute>,
    attribute_count: u32,
}

impl Chevrons {
    fn sizes(self) -> Sizes {
        let shared = self.shared.try_into().unwrap_or(u32::MAX);
        Sizes { grid: self.grid.0, block: self.block.0, shared }
    }
}

impl LaunchParameters {
    fn configuration(&self) -> CudartResult<LaunchConfiguration> {
        Ok(self.shape.sizes().with(self.attributes.all(self.attribute_count as usize)?))
    }
}

/// `cudaKernelNodeParams`
#[repr(C)]
pub struct KernelNodeParameters {
    function: u64,
    sizes: Sizes,
    arguments: PassedArguments,
}

/// The head of `cudaFuncAttributes`: three sizes, and then numbers.
#[repr(C)]
pub struct Attributes([u64; 3], [i32; 14]);

/// The driver's number for each of those.
const SIZE_ATTRIBUTES: [u32; 3] = [1, 2, 3];
const NUMBER_ATTRIBUTES: [u32; 13] = [0, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15, 14];

fn launch(
    call: &Call,
    kernel: u64,
    shape: Chevrons,
    each: In<In<u8>>,
    attributes: Vec<LaunchAttribute>,
) -> CudartResult {
    let handle = registry::kernel(call, kernel)?;
    let sizes = shape.sizes();
    let launch =
        KernelCall::new(handle, sizes, attributes, PassedArguments { each, extra: In::NULL });
    let name = call.driver()?.functions.get(handle)?.kernel.source.name.clone();
    // Before CUDA 13, the runtime has a code of its own for these limits.
    let is_misshapen =
        CUDA_MAJOR.load(Relaxed) < 13 && launch.configuration.check_sizes(&name).is_err();
    call.submit(shape.stream, launch).map_err(|refusal| match refusal.code {
        Code::CUDA_ERROR_INVALID_VALUE if is_misshapen => {
            CudartError { number: INVALID_CONFIGURATION, refusal }
        }
        _ => refusal.into(),
    })
}

pub fn node_command(call: &Call, node: In<KernelNodeParameters>) -> CudartResult<KernelCall> {
    let KernelNodeParameters { function, sizes, arguments } = node.get()?;
    Ok(KernelCall::new(registry::kernel(call, function)?, sizes, Vec::new(), arguments))
}

/// `<<<>>>` puts its shape aside, evaluates the arguments, which may launch too, and takes it back.
pub mod configuration {
    use std::cell::RefCell;
    use std::mem::ManuallyDrop;

    use super::{Chevrons, Out, Size, StreamId};
    use crate::api::cudart::error::{MISSING_CONFIGURATION, record};
    use crate::api::stand_in::Plain;

    thread_local! {
        /// Has no destructor, since the program's own destructors may launch. The shapes lie on the
        /// heap: the leak check reads thread-locals, and unused room there may hold a stale address.
        static PENDING: RefCell<ManuallyDrop<Vec<Chevrons>>> =
            const { RefCell::new(ManuallyDrop::new(Vec::new())) };
    }

    entry_points! { Plain, call;
        fn __cudaPushCallConfiguration(grid: Size, block: Size, shared: usize, stream: StreamId) {
            PENDING.with_borrow_mut(|pending| pending.push(Chevrons { grid, block, shared, stream }));
            0
        }

        fn __cudaPopCallConfiguration(grid: Out<Size>, block: Out<Size>, shared: Out<usize>, stream: Out<StreamId>) {
            let given = PENDING.with_borrow_mut(|pending| pending.pop()).and_then(|shape| {
                let sizes = grid.set(shape.grid).and(block.set(shape.block));
                sizes.and(shared.set(shape.shared)).and(stream.set(shape.stream)).ok()
            });
            given.map_or_else(|| record(MISSING_CONFIGURATION) as usize, |()| 0)
        }
    }
}

entry_points! { Cudart, call;
    /// nvcc's code keeps the answer for good, so it must be one that outlives contexts.
    fn __cudaGetKernel(out: Out<u64>, kernel: u64) {
        Ok(out.set(kernel)?)
    }

    fn cudaGetKernel | cudaGetFuncBySymbol(out: Out<FunctionHandle>, kernel: u64) {
        Ok(out.set(registry::kernel(call, kernel)?)?)
    }

    fn cudaLaunchKernel | __cudaLaunchKernel [_ptsz] (kernel: u64, grid: Size, block: Size, each: In<In<u8>>, shared: usize, stream: StreamId) as Launch {
        launch(call, kernel, Chevrons { grid, block, shared, stream }, each, Vec::new())
    }

    fn cudaLaunchCooperativeKernel [_ptsz] (kernel: u64, grid: Size, block: Size, each: In<In<u8>>, shared: usize, stream: StreamId) as Launch {
        launch(call, kernel, Chevrons { grid, block, shared, stream }, each, vec![LaunchAttribute::cooperative()])
    }

    fn cudaLaunchKernelExC [_ptsz] (config: In<LaunchParameters>, kernel: u64, each: In<In<u8>>) as Launch {
        let LaunchParameters { shape, attributes, attribute_count } = config.get()?;
        launch(call, kernel, shape, each, attributes.all(attribute_count as usize)?)
    }

    fn cudaFuncGetAttributes(out: Out<Attributes>, kernel: u64) {
        let handle = registry::kernel(call, kernel)?;
        let mut attributes = Attributes([0; 3], [0; 14]);
        let get = |number| call.with_function(handle, |function, profile| function.attribute(number, profile));
        for (size, number) in attributes.0.iter_mut().zip(SIZE_ATTRIBUTES) {
            *size = get(number)? as u64;
        }
        for (value, number) in attributes.1.iter_mut().zip(NUMBER_ATTRIBUTES) {
            *value = get(number)?;
        }
        Ok(out.set(attributes)?)
    }

    fn cudaFuncSetAttribute | cudaKernelSetAttributeForDevice(kernel: u64, attribute: u32, value: i32) {
        Ok(function::cuFuncSetAttribute(call, registry::kernel(call, kernel)?, attribute, value)?)
    }

    fn cudaFuncSetCacheConfig(kernel: u64, config: u32) {
        Ok(function::cuFuncSetCacheConfig(call, registry::kernel(call, kernel)?, config)?)
    }

    fn cudaFuncSetSharedMemConfig(kernel: u64, config: u32) {
        Ok(function::cuFuncSetSharedMemConfig(call, registry::kernel(call, kernel)?, config)?)
    }

    fn cudaFuncGetName(out: Out<*const c_char>, kernel: u64) {
        Ok(function::cuFuncGetName(call, out, registry::kernel(call, kernel)?)?)
    }

    fn cudaFuncGetParamInfo(kernel: u64, index: usize, offset: Out<u64>, size: Out<u64>) {
        Ok(function::cuFuncGetParamInfo(call, registry::kernel(call, kernel)?, index, offset, size)?)
    }

    fn cudaOccupancyMaxActiveBlocksPerMultiprocessor | cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        out: Out<u32>, kernel: u64, threads: i32, shared: u64,
    ) {
        let handle = registry::kernel(call, kernel)?;
        Ok(function::cuOccupancyMaxActiveBlocksPerMultiprocessor(call, out, handle, threads, shared)?)
    }

    fn cudaOccupancyMaxActiveClusters(out: Out<u32>, kernel: u64, config: In<LaunchParameters>) {
        let (handle, configuration) = (registry::kernel(call, kernel)?, config.get()?.configuration()?);
        Ok(call.with_function(handle, |function, profile| out.set(function.active_clusters(&configuration, profile)?))?)
    }

    fn cudaOccupancyMaxPotentialClusterSize(out: Out<u32>, kernel: u64, config: In<LaunchParameters>) {
        let (handle, configuration) = (registry::kernel(call, kernel)?, config.get()?.configuration()?);
        Ok(call.with_function(handle, |function, profile| out.set(function.largest_cluster(&configuration, profile)?))?)
    }

    fn cudaOccupancyAvailableDynamicSMemPerBlock(out: Out<u64>, kernel: u64, blocks: i32, threads: i32) {
        let handle = registry::kernel(call, kernel)?;
        Ok(function::cuOccupancyAvailableDynamicSMemPerBlock(call, out, handle, blocks, threads)?)
    }

    fn cudaGraphAddKernelNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, node: In<KernelNodeParameters>) {
        Ok(call.add(out, graph, after, count, node_command(call, node)?)?)
    }

    fn cudaGraphKernelNodeSetParams(id: NodeId, node: In<KernelNodeParameters>) {
        Ok(call.set(None, id, node_command(call, node)?)?)
    }

    fn cudaGraphExecKernelNodeSetParams(within: GraphExecId, id: NodeId, node: In<KernelNodeParameters>) {
        Ok(call.set(Some(within), id, node_command(call, node)?)?)
    }
}
