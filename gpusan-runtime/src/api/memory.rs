//! Allocating and freeing, other than in stream order.

use gpusan_core::memory::MemoryKind;

use super::call::Cuda;
use crate::abi::Out;
use crate::backend::emulated::Driver;
use crate::backend::emulated::memory::out_of_memory;
use crate::backend::emulated::profile::{MEMORY_BYTES, TEXTURE_ALIGNMENT};
use crate::error::{Result, require};
use crate::model::CallSite;
use crate::model::allocations::{Family, Release};

const HOST_ALLOC_FLAGS: u32 = 0x7;
const HOST_REGISTER_FLAGS: u32 = 0xf;
const ATTACH_GLOBAL: u32 = 1;
const ATTACH_HOST: u32 = 2;

fn allocate(
    driver: &mut Driver,
    size: u64,
    kind: MemoryKind,
    family: Family,
    call: CallSite,
) -> Result<u64> {
    driver.current()?;
    require!(size > 0 || kind == MemoryKind::Pinned, "the size is 0");
    if size == 0 { Ok(0) } else { driver.allocate_now(size, kind, family, call) }
}

entry_points! { Cuda, call;
    fn cuMemGetInfo_v2, cudaMemGetInfo(free: Out<u64>, total: Out<u64>) {
        let mut driver = call.driver()?;
        let context = driver.current()?;
        free.set_if_given(driver.free_bytes(driver.device_of(context)))?;
        total.set_if_given(MEMORY_BYTES)
    } passthrough(card) {
        card.forward_without_quarantine(call)
    }

    fn cuMemAlloc_v2(out: Out<u64>, size: u64) {
        let mut driver = call.driver()?;
        out.make(|| allocate(&mut driver, size, MemoryKind::Device, Family::Plain, call.site()))
    } passthrough(card) {
        card.allocate(out, (size, MemoryKind::Device, Family::Plain), None, call)
    }

    fn cuMemAllocPitch_v2(out: Out<u64>, pitch_out: Out<u64>, width: u64, height: u64, element_bytes: u32) {
        let mut driver = call.driver()?;
        require!(matches!(element_bytes, 4 | 8 | 16), "the element size is 4, 8 or 16, not {element_bytes}");
        let pitch = width.checked_next_multiple_of(TEXTURE_ALIGNMENT).ok_or_else(out_of_memory)?;
        pitch_out.set(pitch)?;
        out.make(|| allocate(&mut driver, pitch.saturating_mul(height), MemoryKind::Device, Family::Plain, call.site()))?;
        out.get().map(|address| driver.host.note_rows(address, width, pitch))
    } passthrough(card) {
        let is_valid = matches!(element_bytes, 4 | 8 | 16);
        if is_valid { card.allocate_rows([out, pitch_out], [width, height], call) } else { call.forward() }
    }

    fn cuMemAllocManaged(out: Out<u64>, size: u64, flags: u32) {
        let mut driver = call.driver()?;
        require!(matches!(flags, ATTACH_GLOBAL | ATTACH_HOST), "managed memory is attached globally or to the host");
        out.make(|| allocate(&mut driver, size, MemoryKind::Managed, Family::Plain, call.site()))
    } passthrough(card) {
        card.allocate(out, (size, MemoryKind::Managed, Family::Plain), None, call)
    }

    fn cuMemAllocHost_v2, cudaMallocHost(out: Out<u64>, size: u64) {
        let mut driver = call.driver()?;
        out.make(|| allocate(&mut driver, size, MemoryKind::Pinned, Family::Pinned { flags: 0 }, call.site()))
    } passthrough(card) {
        card.allocate(out, (size, MemoryKind::Pinned, Family::Pinned { flags: 0 }), None, call)
    }

    fn cuMemHostAlloc, cudaHostAlloc(out: Out<u64>, size: u64, flags: u32) {
        let mut driver = call.driver()?;
        require!(flags <= HOST_ALLOC_FLAGS, "{flags:#x} is no valid set of flags");
        out.make(|| allocate(&mut driver, size, MemoryKind::Pinned, Family::Pinned { flags }, call.site()))
    } passthrough(card) {
        card.allocate(out, (size, MemoryKind::Pinned, Family::Pinned { flags }), None, call)
    }

    fn cuMemHostRegister_v2 | cuMemHostRegister, cudaHostRegister(address: u64, size: u64, flags: u32) {
        let mut driver = call.driver()?;
        require!(flags <= HOST_REGISTER_FLAGS, "{flags:#x} is no valid set of flags");
        // SAFETY: the API has the caller keep the memory valid while it is registered.
        unsafe { driver.register(address, size, flags, call.site()) }
    } passthrough(card) {
        call.forward()?;
        card.note_registered(address, size, flags, &call.site())
    }

    fn cuMemFree_v2, cudaFree(address: u64) {
        let mut driver = call.driver()?;
        let freed = if address == 0 { Ok(()) } else { driver.free_now(address, Release::Free, call.site()) };
        freed.inspect_err(|_| driver.host.note_refused_free(address, call.site()))
    } passthrough(card) {
        card.free(address, Release::Free, None, call).inspect_err(|_| call.note_refused_free(address))
    }

    fn cuMemFreeHost, cudaFreeHost(address: u64) {
        let mut driver = call.driver()?;
        if address == 0 { Ok(()) } else { driver.free_now(address, Release::FreeHost, call.site()) }
    } passthrough(card) {
        card.free(address, Release::FreeHost, None, call)
    }

    fn cuMemHostUnregister, cudaHostUnregister(address: u64) {
        let mut driver = call.driver()?;
        require!(address != 0, "the pointer is null");
        driver.free_now(address, Release::Unregister, call.site())
    } passthrough(card) {
        card.free(address, Release::Unregister, None, call)
    }
}
