//! Initialisation, and what the device says of itself.

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
use cudarc::driver::sys::CUdevprop;
use gpusan_core::protocol::Usage;

use super::call::Cuda;
use crate::abi::{Out, Text};
use crate::backend::emulated::DRIVER_VERSION;
use crate::backend::emulated::profile::{self, MEMORY_BYTES};
use crate::error::{Code, Refusal, require};
use crate::model::launch::{BLOCK_SIZE, BLOCK_THREADS, GRID_SIZE, REGISTERS};

entry_points! { Cuda, call;
    fn cuInit(flags: u32) as Probe {
        require!(flags == 0, "the flags must be 0");
        call.emulated()?.start()?;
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

    fn cuDeviceGetCount, cudaGetDeviceCount(out: Out<u32>) as Probe {
        out.set(call.emulated()?.enter_to_probe()?.device.count())
    }

    /// Programs count the devices by trying each.
    fn cuDeviceGet(out: Out<i32>, ordinal: i32) {
        let device = call.driver()?.device;
        out.make(|| device.ordinal(ordinal).map(|_| ordinal).map_err(|refusal| Refusal::expected(refusal.code)))
    }

    fn cuDeviceGetName(out: Out<u8>, room: i32, device: i32) {
        let name = call.device(device)?.device.profile.name();
        out.set_text(&name, room.max(0) as usize).map(drop)
    }

    fn cuDeviceGetUuid | cuDeviceGetUuid_v2(out: Out<[u8; 16]>, device: i32) {
        call.device(device)?;
        out.set(profile::uuid(device as u32))
    }

    fn cuDeviceGetPCIBusId, cudaDeviceGetPCIBusId(out: Out<u8>, room: i32, device: i32) {
        call.device(device)?;
        out.set_text(&format!("0000:{device:02X}:00.0"), room.max(0) as usize).map(drop)
    }

    /// The domain before the bus, and the function after the slot, may be left out.
    fn cuDeviceGetByPCIBusId, cudaDeviceGetByPCIBusId(out: Out<u32>, id: Text) {
        let (count, id) = (call.driver()?.device.count(), id.text()?);
        let numbers = Vec::from_iter(id.split([':', '.']).map(|part| u32::from_str_radix(part, 16).ok()));
        let bus = id.matches(':').count().saturating_sub(1);
        let is_ours = numbers.iter().enumerate().all(|(at, number)| number.is_some_and(|it| it < if at == bus { count } else { 1 }));
        require!(CUDA_ERROR_INVALID_DEVICE: is_ours, "no device has this bus id");
        out.set(numbers[bus].unwrap_or(0))
    }

    fn cuDeviceTotalMem_v2(out: Out<u64>, device: i32) {
        call.device(device)?;
        out.set(MEMORY_BYTES)
    }

    /// Programs ask for attributes that only newer drivers know.
    fn cuDeviceGetAttribute, cudaDeviceGetAttribute(out: Out<i32>, attribute: u32, device: i32) as Probe {
        let value = call.device(device)?.device.profile.attribute(attribute, device as u32);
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
        call.device(device)?.device.ordinal(peer)?;
        out.set((device != peer).into())
    }

    fn cuDeviceGetP2PAttribute, cudaDeviceGetP2PAttribute(out: Out<i32>, attribute: u32, from: i32, to: i32) {
        call.device(from)?.device.ordinal(to)?;
        require!(CUDA_ERROR_INVALID_DEVICE: from != to, "a device is not its own peer");
        require!((1..=5).contains(&attribute), "there is no attribute {attribute} of peers");
        // These say that access, atomics and arrays work.
        out.set((2..=4).contains(&attribute).into())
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
