//! Initialisation, and what the device says of itself.

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
use cudarc::driver::sys::CUdevprop;
use gpusan_core::protocol::Usage;

use super::call::Cuda;
use crate::abi::{Out, Text};
use crate::backend::emulated::DRIVER_VERSION;
use crate::backend::emulated::check_device;
use crate::backend::emulated::profile::{self, MEMORY_BYTES};
use crate::error::{Code, Refusal, require};
use crate::model::launch::{BLOCK_SIZE, BLOCK_THREADS, GRID_SIZE, REGISTERS};

const PCI_BUS_ID: &str = "0000:00:00.0";

entry_points! { Cuda, call;
    fn cuInit(flags: u32) as Probe {
        require!(flags == 0, "the flags must be 0");
        call.emulated()?.startup.run()?;
        call.runtime.note(Usage::Device);
        Ok(())
    } passthrough(card) {
        call.forward()?;
        call.runtime.note(Usage::Device);
        card.watch();
        Ok(())
    }

    fn cuDriverGetVersion, cudaDriverGetVersion(out: Out<i32>) {
        out.set(DRIVER_VERSION)
    }

    fn cuDeviceGetCount, cudaGetDeviceCount(out: Out<i32>) as Probe {
        call.emulated()?.enter_to_probe()?;
        out.set(1)
    }

    /// Programs count the devices by trying each.
    fn cuDeviceGet(out: Out<i32>, ordinal: i32) {
        call.driver()?;
        out.make(|| check_device(ordinal).map(|()| ordinal).map_err(|refusal| Refusal::expected(refusal.code)))
    }

    fn cuDeviceGetName(out: Out<u8>, room: i32, device: i32) {
        let name = call.device(device)?.device.profile.name();
        out.set_text(&name, room.max(0) as usize).map(drop)
    }

    fn cuDeviceGetUuid | cuDeviceGetUuid_v2(out: Out<[u8; 16]>, device: i32) {
        call.device(device)?;
        out.set(profile::UUID)
    }

    fn cuDeviceGetPCIBusId, cudaDeviceGetPCIBusId(out: Out<u8>, room: i32, device: i32) {
        call.device(device)?;
        out.set_text(PCI_BUS_ID, room.max(0) as usize).map(drop)
    }

    fn cuDeviceGetByPCIBusId, cudaDeviceGetByPCIBusId(out: Out<i32>, id: Text) {
        call.driver()?;
        let is_ours = id.text()?.split([':', '.']).all(|part| u32::from_str_radix(part, 16) == Ok(0));
        require!(CUDA_ERROR_INVALID_DEVICE: is_ours, "no device has this bus id");
        out.set(0)
    }

    fn cuDeviceTotalMem_v2(out: Out<u64>, device: i32) {
        call.device(device)?;
        out.set(MEMORY_BYTES)
    }

    /// Programs ask for attributes that only newer drivers know.
    fn cuDeviceGetAttribute, cudaDeviceGetAttribute(out: Out<i32>, attribute: u32, device: i32) as Probe {
        let value = call.device(device)?.device.profile.attribute(attribute);
        if attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as u32 {
            call.runtime.note(Usage::Capability);
        }
        out.set(value.ok_or(Refusal::expected(Code::CUDA_ERROR_INVALID_VALUE))?)
    }

    fn cuDeviceComputeCapability(major: Out<u32>, minor: Out<u32>, device: i32) {
        let arch = call.device(device)?.device.profile.arch;
        call.runtime.note(Usage::Capability);
        major.set(arch / 10)?;
        minor.set(arch % 10)
    }

    fn cuDeviceGetProperties(out: Out<CUdevprop>, device: i32) {
        call.device(device)?;
        out.set(CUdevprop {
            maxThreadsPerBlock: BLOCK_THREADS as i32,
            maxThreadsDim: BLOCK_SIZE.map(|size| size as i32),
            maxGridSize: GRID_SIZE.map(|size| size as i32),
            sharedMemPerBlock: profile::DEFAULT_SHARED_BYTES as i32,
            totalConstantMemory: profile::CONSTANT_BYTES as i32,
            SIMDWidth: profile::WARP_SIZE as i32,
            memPitch: profile::LONGEST_PITCH as i32,
            regsPerBlock: REGISTERS as i32,
            clockRate: profile::CLOCK_KHZ as i32,
            textureAlign: profile::TEXTURE_ALIGNMENT as i32,
        })
    }

    fn cuDeviceCanAccessPeer, cudaDeviceCanAccessPeer(out: Out<i32>, device: i32, peer: i32) {
        call.device(device)?;
        check_device(peer)?;
        out.set(0)
    }

    fn cuDeviceGetP2PAttribute, cudaDeviceGetP2PAttribute(out: Out<i32>, attribute: u32, from: i32, to: i32) {
        call.driver()?;
        Err(Refusal::misuse(Code::CUDA_ERROR_INVALID_DEVICE, "one device is emulated, so it has no peer"))
    }

    fn cuDeviceGetExecAffinitySupport(out: Out<i32>, kind: u32, device: i32) {
        call.device(device)?;
        out.set(0)
    }

    /// No profiler is attached, so there is nothing to start or stop.
    fn cuProfilerStart | cuProfilerStop, cudaProfilerStart, cudaProfilerStop() {
        call.driver()?.current().map(drop)
    }
}
