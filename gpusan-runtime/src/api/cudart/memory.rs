//! Allocations, variables and questions about pointers. Here, to ask for no bytes gives null.

use gpusan_core::memory::MemoryKind;

use super::copy::{Extent3d, PitchedPointer};
use super::error::CudartResult;
use super::{Cudart, registry};
use crate::abi::Out;
use crate::api::call::Call;
use crate::api::memory::{cuMemAlloc_v2, cuMemAllocManaged, cuMemAllocPitch_v2};
use crate::api::pointer::allocation;

/// The head of `cudaPointerAttributes`.
#[repr(C)]
pub struct PointerAttributes {
    memory_type: u32,
    device: i32,
    on_device: u64,
    on_host: u64,
}

fn allocate_rows(
    call: &Call,
    out: Out<u64>,
    pitch: Out<u64>,
    width: u64,
    rows: u64,
) -> CudartResult {
    const ELEMENT_BYTES: u32 = 4;
    if width == 0 || rows == 0 {
        return Ok(out.set(0).and(pitch.set(0))?);
    }
    Ok(cuMemAllocPitch_v2(call, out, pitch, width, rows, ELEMENT_BYTES)?)
}

entry_points! { Cudart, call;
    fn cudaMalloc(out: Out<u64>, size: u64) {
        Ok(if size == 0 { out.set(0) } else { cuMemAlloc_v2(call, out, size) }?)
    }

    fn cudaMallocManaged(out: Out<u64>, size: u64, flags: u32) {
        Ok(if size == 0 { out.set(0) } else { cuMemAllocManaged(call, out, size, flags) }?)
    }

    fn cudaMallocPitch(out: Out<u64>, pitch: Out<u64>, width: u64, height: u64) {
        allocate_rows(call, out, pitch, width, height)
    }

    fn cudaMalloc3D(out: Out<PitchedPointer>, extent: Extent3d) {
        let Extent3d { width, height, depth } = extent;
        out.set(PitchedPointer { address: 0, pitch: 0, width, height })?;
        let words = out.cast::<u64>();
        allocate_rows(call, words, words.at(1), width, height.saturating_mul(depth))
    }

    fn cudaGetSymbolAddress(out: Out<u64>, symbol: u64) {
        Ok(out.set(registry::variable(call, symbol)?.0)?)
    }

    fn cudaGetSymbolSize(out: Out<u64>, symbol: u64) {
        Ok(out.set(registry::variable(call, symbol)?.1)?)
    }

    fn cudaPointerGetAttributes(out: Out<PointerAttributes>, address: u64) {
        let driver = call.driver()?;
        let found = allocation(&driver, address).ok();
        let device = found.map_or(-2, |found| driver.device_holding(found, address) as i32);
        let (memory_type, on_device, on_host) = match found.map(|found| found.region.kind) {
            None => (0, 0, address),
            Some(MemoryKind::Pinned) => (1, address, address),
            Some(MemoryKind::Managed) => (3, address, address),
            Some(_) => (2, address, 0),
        };
        Ok(out.set(PointerAttributes { memory_type, device, on_device, on_host })?)
    }
}
