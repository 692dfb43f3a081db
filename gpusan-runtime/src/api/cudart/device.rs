//! The device, and the calls that leave out an argument of the driver's.

use std::ffi::c_void;

use gpusan_core::protocol::Usage;

use super::Cudart;
use super::error::CudartResult;
use super::properties::properties;
use crate::abi::{In, Out, Text};
use crate::api::call::Call;
use crate::api::{context, lookup, stream};
use crate::backend::emulated::DRIVER_VERSION;
use crate::error::Result;
use crate::model::StreamId;
use crate::model::{ContextId, EventId};

const LAST_OF_CUDA_12: i32 = 12090;

fn describe(call: &Call, out: Out<u8>, device: i32, cuda_major: u32) -> CudartResult {
    call.runtime.note(Usage::Capability);
    Ok(out.set_all(properties(&call.device(device)?.device.profile, device as u32, cuda_major))?)
}

/// Makes the device's primary context current, in place of any other.
fn choose(call: &Call, device: i32) -> CudartResult {
    let mut driver = call.device(device)?;
    let primary = driver.retain_primary(device as u32);
    Ok(driver.set_current(primary)?)
}

/// The primary context of a device.
fn peer_context(call: &Call, peer: i32) -> Result<ContextId> {
    Ok(call.device(peer)?.retain_primary(peer as u32))
}

fn find(
    call: &Call,
    name: Text,
    out: Out<*const c_void>,
    version: i32,
    flags: u64,
    status: Out<u32>,
) -> CudartResult {
    const PER_THREAD_STREAM: u64 = 2;
    let flags = if flags == 0 && call.symbol.default_stream == StreamId::PER_THREAD {
        PER_THREAD_STREAM
    } else {
        flags
    };
    Ok(lookup::cuGetProcAddress_v2(call, name, out, version, flags, status)?)
}

entry_points! { Cudart, call;
    fn cudaRuntimeGetVersion(out: Out<i32>) {
        Ok(out.set(LAST_OF_CUDA_12)?)
    }

    fn cudaRuntimeGetVersion_v3(out: Out<i32>) {
        Ok(out.set(DRIVER_VERSION)?)
    }

    fn cudaGetDeviceProperties_v2(out: Out<u8>, device: i32) {
        describe(call, out, device, 12)
    }

    fn cudaGetDeviceProperties_v3(out: Out<u8>, device: i32) {
        describe(call, out, device, 13)
    }

    fn cudaGetDevice | cudaChooseDevice(out: Out<u32>) {
        Ok(out.set(call.driver()?.current_device())?)
    }

    fn cudaSetDevice(device: i32) {
        choose(call, device)
    }

    fn cudaInitDevice(device: i32) {
        call.device(device)?.retain_primary(device as u32);
        Ok(())
    }

    fn cudaSetValidDevices(devices: In<i32>, count: i32) {
        Ok(devices.all(count.max(0) as usize)?.into_iter().try_for_each(|device| call.device(device).map(drop))?)
    }

    fn cudaSetDeviceFlags(flags: u32) {
        let device = call.driver()?.current_device();
        Ok(context::cuDevicePrimaryCtxSetFlags_v2(call, device as i32, flags)?)
    }

    fn cudaDeviceReset | cudaThreadExit() {
        let device = call.driver()?.current_device();
        Ok(context::cuDevicePrimaryCtxReset_v2(call, device as i32)?)
    }

    fn cudaDeviceEnablePeerAccess(peer: i32, flags: u32) {
        Ok(context::cuCtxEnablePeerAccess(call, peer_context(call, peer)?, flags)?)
    }

    fn cudaDeviceDisablePeerAccess(peer: i32) {
        Ok(context::cuCtxDisablePeerAccess(call, peer_context(call, peer)?)?)
    }

    fn cudaGetDriverEntryPoint [_ptsz] (name: Text, out: Out<*const c_void>, flags: u64, status: Out<u32>) {
        find(call, name, out, DRIVER_VERSION, flags, status)
    }

    fn cudaGetDriverEntryPointByVersion [_ptsz] (name: Text, out: Out<*const c_void>, version: i32, flags: u64, status: Out<u32>) {
        find(call, name, out, version, flags, status)
    }

    fn cudaStreamCreate(out: Out<StreamId>) {
        Ok(stream::cuStreamCreate(call, out, 0)?)
    }

    fn cudaEventCreate(out: Out<EventId>) {
        Ok(stream::cuEventCreate(call, out, 0)?)
    }
}
