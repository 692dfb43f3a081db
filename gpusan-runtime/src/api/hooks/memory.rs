//! Allocating, freeing and sharing memory.

use gpusan_core::memory::MemoryKind;

use super::super::arguments::Out;
use super::Hook;
use crate::backend::passthrough::memory::DEVICE_MARGIN;
use crate::backend::passthrough::stream::Stream;
use crate::backend::passthrough::{Caller, Result, real};
use crate::model::allocations::{Family, Release};
use crate::model::{PoolId, StreamId};

impl Hook<'_> {
    /// For the calls whose first arguments are the place for the address, and the size.
    fn allocate(
        &self,
        out: Out<u64>,
        what: (u64, MemoryKind, Family),
        stream: Option<Stream>,
        by: &Caller,
    ) -> Result {
        out.get()?;
        let call = |size| {
            real::get(|start: &mut u64| {
                self.forward_with(&[(0, std::ptr::from_mut(start) as u64), (1, size)])
            })
        };
        Ok(out.set(self.card.allocate(what, stream, by, call)?)?)
    }

    fn free(&self, address: u64, how: Release, stream: Option<Stream>, by: &Caller) -> Result {
        self.card.free(address, how, stream, by, |start| self.forward_with(&[(0, start)]))
    }

    /// For the calls that have mapped memory at an address.
    fn note_mapped(&self, address: u64) {
        let by = self.caller();
        self.card.lock().recognise(address, Some(&by));
    }
}

hooks! { hook;
    fn cuMemAlloc_v2(out: Out<u64>, size: u64) {
        hook.allocate(out, (size, MemoryKind::Device, Family::Plain), None, &hook.caller())
    }

    fn cuMemAllocManaged(out: Out<u64>, size: u64) {
        hook.allocate(out, (size, MemoryKind::Managed, Family::Plain), None, &hook.caller())
    }

    fn cuMemAllocHost_v2 | cuMemHostAlloc(out: Out<u64>, size: u64) {
        hook.allocate(out, (size, MemoryKind::Pinned, Family::Pinned { flags: 0 }), None, &hook.caller())
    }

    /// The margins are as wide as the driver aligns rows.
    fn cuMemAllocPitch_v2(out: Out<u64>, pitch_out: Out<u64>, width: u64, height: u64, element_bytes: u32) {
        let pitch = width.checked_next_multiple_of(DEVICE_MARGIN);
        let size = pitch.and_then(|pitch| pitch.checked_mul(height));
        let Some((pitch, size @ 1..)) = pitch.zip(size).filter(|_| matches!(element_bytes, 4 | 8 | 16)) else {
            return hook.forward();
        };
        out.get().and(pitch_out.set(pitch))?;
        let call = |size| real::get(|start| real::cuMemAlloc_v2(start, size));
        Ok(out.set(hook.card.allocate((size, MemoryKind::Device, Family::Plain), None, &hook.caller(), call)?)?)
    }

    fn cuMemAllocAsync | cuMemAllocFromPoolAsync(out: Out<u64>, size: u64, third: StreamId, fourth: StreamId) {
        let what = (size, MemoryKind::Device, Family::StreamOrdered(PoolId::default()));
        let stream = if hook.is_named("FromPool") { fourth } else { third };
        hook.submit(stream, |stream, by| hook.allocate(out, what, Some(stream), by))
    }

    fn cuMemHostRegister | cuMemHostRegister_v2(address: u64, size: u64, flags: u32) {
        hook.forward()?;
        hook.card.note_registered(address, size, flags, &hook.caller())
    }

    fn cuMemFree_v2(address: u64) {
        hook.free(address, Release::Free, None, &hook.caller())
    }

    fn cuMemFreeHost(address: u64) {
        hook.free(address, Release::FreeHost, None, &hook.caller())
    }

    fn cuMemHostUnregister(address: u64) {
        hook.free(address, Release::Unregister, None, &hook.caller())
    }

    fn cuMemFreeAsync(address: u64, stream: StreamId) {
        hook.submit(stream, |stream, by| hook.free(address, Release::Free, Some(stream), by))
    }

    /// What these tell or do depends on freed memory being really free.
    fn cuMemGetInfo_v2 | cuMemPoolGetAttribute | cuMemPoolTrimTo | cuMemPoolDestroy() {
        if !hook.caller().is_closed() {
            hook.card.end_quarantine();
        }
        hook.forward()
    }

    fn cuMemGetAddressRange_v2(base: Out<u64>, size: Out<u64>, address: u64) {
        hook.forward()?;
        let state = hook.card.lock();
        if let Some(found) = state.host.allocations.live_at(address).filter(|found| found.margin > 0) {
            base.set_if_given(found.region.base)?;
            size.set_if_given(found.region.size)?;
        }
        Ok(())
    }

    fn cuMemMap(address: u64) {
        hook.forward().map(|()| hook.note_mapped(address))
    }

    fn cuExternalMemoryGetMappedBuffer | cuGraphicsResourceGetMappedPointer_v2(out: Out<u64>) {
        hook.forward()?;
        hook.note_mapped(out.get()?);
        Ok(())
    }

    fn cuIpcGetMemHandle | cuMemPoolExportPointer(_handle: usize, address: u64) {
        hook.card.export(address);
        hook.forward()
    }

    fn cuIpcOpenMemHandle | cuIpcOpenMemHandle_v2 | cuMemPoolImportPointer(out: Out<u64>) {
        hook.forward()?;
        Ok(out.set(hook.card.import(out.get()?, &hook.caller())?)?)
    }

    fn cuIpcCloseMemHandle(address: u64) {
        let start = hook.card.lock().host.allocations.live_at(address).map(|found| found.region.base);
        hook.forward_with(&[(0, start.unwrap_or(address))])?;
        hook.card.lock().recognise(address, None);
        Ok(())
    }
}
