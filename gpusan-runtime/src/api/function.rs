//! Functions' attributes and occupancy.

use std::ffi::c_char;

use super::call::{Call, Cuda};
use super::context::{check_cache_config, check_shared_config};
use crate::abi::launch::LaunchConfig;
use crate::abi::{In, Out};
use crate::backend::emulated::function::LoadedFunction;
use crate::backend::emulated::profile::{Profile, WARP_SIZE};
use crate::error::{Code, Refusal, Result, require};
use crate::model::{FunctionHandle, ModuleId};

type SharedForBlock = Option<unsafe extern "C" fn(i32) -> usize>;

impl Call {
    pub fn with_function<T>(
        &self,
        handle: FunctionHandle,
        ask: impl FnOnce(&mut LoadedFunction, &Profile) -> Result<T>,
    ) -> Result<T> {
        ask(self.driver()?.functions.get_mut(handle)?, &self.emulated()?.profile)
    }

    fn blocks_per_multiprocessor(
        &self,
        handle: FunctionHandle,
        threads: i32,
        shared: u64,
    ) -> Result<u32> {
        self.with_function(handle, |function, profile| {
            require!(threads > 0, "a block has {threads} threads");
            function.blocks_per_multiprocessor(threads as u32, shared, profile)
        })
    }
}

entry_points! { Cuda, call;
    fn cuFuncGetAttribute | cuKernelGetAttribute(out: Out<i32>, attribute: u32, handle: FunctionHandle) {
        out.set(call.with_function(handle, |function, profile| function.attribute(attribute, profile))?)
    }

    fn cuFuncSetAttribute(handle: FunctionHandle, attribute: u32, value: i32) {
        call.with_function(handle, |function, profile| function.set_attribute(attribute, value, profile))
    }

    fn cuKernelSetAttribute(attribute: u32, value: i32, handle: FunctionHandle, device: i32) {
        call.emulated()?.ordinal(device)?;
        call.with_function(handle, |function, profile| function.set_attribute(attribute, value, profile))
    }

    /// It is only a preference.
    fn cuFuncSetCacheConfig | cuKernelSetCacheConfig(handle: FunctionHandle, config: u32) {
        call.with_function(handle, |_, _| check_cache_config(config))
    }

    fn cuFuncSetSharedMemConfig(handle: FunctionHandle, config: u32) {
        call.with_function(handle, |_, _| check_shared_config(config))
    }

    fn cuFuncGetModule | cuKernelGetLibrary(out: Out<ModuleId>, handle: FunctionHandle) {
        call.with_function(handle, |function, _| out.set(function.module))
    }

    fn cuKernelGetFunction(out: Out<FunctionHandle>, handle: FunctionHandle) {
        call.with_function(handle, |_, _| out.set(handle))
    } passthrough(card) {
        call.forward()?;
        card.lock().note_instance(out.get()?, handle);
        Ok(())
    }

    fn cuFuncGetName | cuKernelGetName(out: Out<*const c_char>, handle: FunctionHandle) {
        call.with_function(handle, |function, _| out.set(function.c_name.as_ptr()))
    }

    fn cuFuncGetParamCount | cuKernelGetParamCount(handle: FunctionHandle, out: Out<usize>) {
        call.with_function(handle, |function, _| out.set(function.kernel.source.parameters.len()))
    }

    /// Programs count the parameters by asking for each.
    fn cuFuncGetParamInfo | cuKernelGetParamInfo(handle: FunctionHandle, index: usize, offset: Out<u64>, size: Out<u64>) as Probe {
        let found = call.with_function(handle, |function, _| Ok(function.kernel.source.parameters.get(index).copied()))?;
        let parameter = found.ok_or(Refusal::expected(Code::CUDA_ERROR_INVALID_VALUE))?;
        offset.set(parameter.offset as u64)?;
        size.set_if_given(parameter.size as u64)
    }

    fn cuFuncIsLoaded(out: Out<u32>, handle: FunctionHandle) {
        call.with_function(handle, |_, _| out.set(1))
    }

    fn cuFuncLoad(handle: FunctionHandle) {
        call.with_function(handle, |function, _| Ok(function.kernel.clone()))?.resources().map(drop)
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessor | cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        out: Out<u32>, handle: FunctionHandle, threads: i32, shared: u64,
    ) {
        out.set(call.blocks_per_multiprocessor(handle, threads, shared)?)
    }

    fn cuOccupancyMaxPotentialBlockSize | cuOccupancyMaxPotentialBlockSizeWithFlags(
        grid: Out<u32>, block: Out<u32>, handle: FunctionHandle, shared_for: SharedForBlock, shared: u64, limit: i32,
    ) {
        let most = call.with_function(handle, |function, _| function.kernel.most_threads())?;
        require!(limit >= 0, "the limit on the block's size is negative");
        let most = if limit == 0 { most } else { most.min(limit as u32) };
        let (mut best_blocks, mut best_threads) = (0, 0);
        for threads in (1..=most.div_ceil(WARP_SIZE)).rev().map(|warps| (warps * WARP_SIZE).min(most)) {
            // SAFETY: the caller gave the function to be called with a block's size.
            let shared = shared_for.map_or(shared, |shared_for| unsafe { shared_for(threads as i32) } as u64);
            let blocks = call.blocks_per_multiprocessor(handle, threads as i32, shared)?;
            if blocks * threads > best_blocks * best_threads {
                (best_blocks, best_threads) = (blocks, threads);
            }
        }
        grid.set(best_blocks * call.emulated()?.profile.multiprocessors)?;
        block.set(best_threads)
    }

    fn cuOccupancyMaxActiveClusters(out: Out<u32>, handle: FunctionHandle, config: In<LaunchConfig>) {
        let configuration = config.get()?.configuration()?;
        call.with_function(handle, |function, profile| out.set(function.active_clusters(&configuration, profile)?))
    }

    fn cuOccupancyMaxPotentialClusterSize(out: Out<u32>, handle: FunctionHandle, config: In<LaunchConfig>) {
        let configuration = config.get()?.configuration()?;
        call.with_function(handle, |function, profile| out.set(function.largest_cluster(&configuration, profile)?))
    }

    fn cuOccupancyAvailableDynamicSMemPerBlock(out: Out<u64>, handle: FunctionHandle, blocks: i32, threads: i32) {
        let most = call.blocks_per_multiprocessor(handle, threads, 0)?;
        require!(blocks > 0 && blocks as u32 <= most, "{blocks} such blocks do not fit on a multiprocessor");
        call.with_function(handle, |function, profile| out.set(function.dynamic_shared_for(blocks as u32, profile)?))
    }
}
