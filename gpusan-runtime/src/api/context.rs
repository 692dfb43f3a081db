//! Contexts.

use super::call::Cuda;
use super::unsupported::refuse;
use crate::abi::{In, Out};
use crate::backend::emulated::context::{STACK_LIMIT, check_flags};
use crate::backend::emulated::profile::PRIORITIES;
use crate::backend::passthrough::current_context;
use crate::error::{Refusal, Result, require};
use crate::model::ContextId;
use crate::model::EventId;

const API_VERSION: u32 = 3020;
const LAST_CACHE_CONFIG: u32 = 3;
const LAST_SHARED_CONFIG: u32 = 2;
const FOUR_BYTE_BANKS: u32 = 1;

/// `CUctxCreateParams`
#[repr(C)]
struct CreateParameters {
    affinities: usize,
    affinity_count: i32,
    graphics: usize,
}

pub fn check_cache_config(config: u32) -> Result {
    require!(config <= LAST_CACHE_CONFIG, "there is no cache configuration {config}");
    Ok(())
}

pub fn check_shared_config(config: u32) -> Result {
    require!(config <= LAST_SHARED_CONFIG, "there is no shared memory configuration {config}");
    Ok(())
}

fn limit(limits: &mut [usize], which: u32) -> Result<&mut usize> {
    limits
        .get_mut(which as usize)
        .ok_or_else(|| Refusal::invalid(format!("there is no limit {which}")))
}

entry_points! { Cuda, call;
    fn cuDevicePrimaryCtxRetain(out: Out<ContextId>, device: i32) {
        let mut driver = call.device(device)?;
        out.make(|| Ok(driver.retain_primary(device as u32)))
    } passthrough(card) {
        call.forward()?;
        card.lock().note_retain(device, out.get()?);
        Ok(())
    }

    fn cuDevicePrimaryCtxRelease_v2 | cuDevicePrimaryCtxRelease(device: i32) {
        call.device(device)?.release_primary(device as u32, call.site())
    } passthrough(card) {
        card.end_primary(device, false, call)
    }

    fn cuDevicePrimaryCtxReset_v2 | cuDevicePrimaryCtxReset(device: i32) {
        call.device(device)?.reset_primary(device as u32, call.site());
        Ok(())
    } passthrough(card) {
        card.end_primary(device, true, call)
    }

    fn cuDevicePrimaryCtxSetFlags_v2 | cuDevicePrimaryCtxSetFlags(device: i32, flags: u32) {
        call.device(device)?.set_primary_flags(device as u32, flags)
    }

    fn cuDevicePrimaryCtxGetState(device: i32, flags: Out<u32>, active: Out<i32>) {
        let state = call.device(device)?.primary_state(device as u32);
        flags.set(state.0)?;
        active.set(state.1.into())
    }

    fn cuCtxCreate_v2(out: Out<ContextId>, flags: u32, device: i32) {
        let mut driver = call.device(device)?;
        out.make(|| driver.create_context(device as u32, flags))
    }

    fn cuCtxCreate_v3(out: Out<ContextId>, affinities: usize, count: i32, flags: u32, device: i32) {
        let mut driver = call.device(device)?;
        require!(CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY: count == 0, "the device has no execution affinity");
        out.make(|| driver.create_context(device as u32, flags))
    }

    fn cuCtxCreate_v4(out: Out<ContextId>, parameters: In<CreateParameters>, flags: u32, device: i32) {
        let mut driver = call.device(device)?;
        if parameters.get().is_ok_and(|given| given.affinity_count != 0 || given.graphics != 0) {
            return Err(Refusal::unsupported("execution affinity, and contexts shared with graphics"));
        }
        out.make(|| driver.create_context(device as u32, flags))
    }

    fn cuCtxDestroy_v2 | cuCtxDestroy | cuCtxDetach(context: ContextId) {
        call.driver()?.destroy_context(context, call.site())
    } passthrough(card) {
        card.end_context(context, &call.site(), || call.forward().map(|()| true))
    }

    fn cuCtxGetCurrent(out: Out<ContextId>) as Probe {
        out.set(call.emulated()?.enter_to_probe()?.current_handle().unwrap_or_default())
    }

    fn cuCtxSetCurrent(context: ContextId) {
        call.driver()?.set_current(context)
    }

    fn cuCtxPushCurrent_v2 | cuCtxPushCurrent(context: ContextId) {
        call.driver()?.push_context(context)
    }

    fn cuCtxPopCurrent_v2 | cuCtxPopCurrent(out: Out<ContextId>) {
        out.set_if_given(call.driver()?.pop_context()?)
    }

    /// Libraries ask this to learn whether there is a current context.
    fn cuCtxGetDevice(out: Out<u32>) as Probe {
        let mut driver = call.driver()?;
        let context = driver.current_even_if_failed().map_err(|refusal| Refusal::expected(refusal.code))?;
        out.set(driver.device_of(context))
    }

    fn cuCtxGetDevice_v2(out: Out<u32>, context: ContextId) as Probe {
        let mut driver = call.driver()?;
        let context = driver.context_or_current(context)?;
        out.set(driver.device_of(context))
    }

    fn cuCtxGetApiVersion(context: ContextId, out: Out<u32>) {
        call.driver()?.context_or_current(context)?;
        out.set(API_VERSION)
    }

    fn cuCtxGetId(context: ContextId, out: Out<ContextId>) {
        out.set(call.driver()?.context_or_current(context)?)
    }

    fn cuCtxGetFlags, cudaGetDeviceFlags(out: Out<u32>) {
        out.set(call.driver()?.current_context()?.flags)
    }

    fn cuCtxSetFlags(flags: u32) {
        let mut driver = call.driver()?;
        let context = driver.current_context()?;
        check_flags(flags)?;
        context.flags = flags;
        Ok(())
    }

    fn cuCtxSynchronize, cudaDeviceSynchronize, cudaThreadSynchronize() {
        call.driver()?.synchronize_context(ContextId::default())
    } passthrough(card) {
        card.wait_for_context(ContextId::default(), call)
    }

    fn cuCtxSynchronize_v2(context: ContextId) {
        call.driver()?.synchronize_context(context)
    } passthrough(card) {
        card.wait_for_context(context, call)
    }

    fn cuCtxGetLimit, cudaDeviceGetLimit(out: Out<usize>, which: u32) {
        out.set(*limit(&mut call.driver()?.current_context()?.limits, which)?)
    }

    fn cuCtxSetLimit, cudaDeviceSetLimit(which: u32, value: usize) {
        let mut driver = call.driver()?;
        let limit = limit(&mut driver.current_context()?.limits, which)?;
        let profile = &call.emulated()?.profile;
        *limit = if which as usize == STACK_LIMIT { profile.stack_for(value as u64)? as usize } else { value };
        Ok(())
    } passthrough(card) {
        call.forward()?;
        card.lock().note_limit(current_context()?, which, value as u64)
    }

    fn cuCtxGetCacheConfig, cudaDeviceGetCacheConfig(out: Out<u32>) {
        out.set(call.driver()?.current_context()?.cache_config)
    }

    fn cuCtxSetCacheConfig, cudaDeviceSetCacheConfig(config: u32) {
        let mut driver = call.driver()?;
        let context = driver.current_context()?;
        check_cache_config(config)?;
        context.cache_config = config;
        Ok(())
    }

    fn cuCtxGetSharedMemConfig, cudaDeviceGetSharedMemConfig(out: Out<u32>) {
        call.driver()?.current()?;
        out.set(FOUR_BYTE_BANKS)
    }

    /// The size of the banks is fixed on every card since Maxwell.
    fn cuCtxSetSharedMemConfig, cudaDeviceSetSharedMemConfig(config: u32) {
        call.driver()?.current()?;
        check_shared_config(config)
    }

    /// The device has no persisting cache, so it is as good as reset.
    fn cuCtxResetPersistingL2Cache, cudaCtxResetPersistingL2Cache() {
        call.driver()?.current().map(drop)
    }

    fn cuCtxGetStreamPriorityRange, cudaDeviceGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) {
        call.driver()?.current()?;
        greatest.set_if_given(PRIORITIES.0)?;
        least.set_if_given(PRIORITIES.1)
    }

    fn cuCtxEnablePeerAccess(peer: ContextId, flags: u32) {
        call.driver()?.enable_peer(peer, flags)
    }

    fn cuCtxDisablePeerAccess(peer: ContextId) {
        call.driver()?.disable_peer(peer)
    }

    fn cuCtxRecordEvent(context: ContextId, event: EventId) {
        refuse()
    } passthrough(card) {
        let work = card.lock().host.order.context_work(context);
        call.forward().map(|()| card.lock().set_event(event, Some(work)))
    }

    fn cuCtxWaitEvent(context: ContextId, event: EventId) {
        refuse()
    } passthrough(card) {
        call.forward().map(|()| card.lock().context_waits(context, event))
    }
}
