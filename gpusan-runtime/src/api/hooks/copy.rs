//! Copies and memsets. Each hook serves the synchronous call too, which has no stream.

use super::super::arguments::In;
use super::super::copy::{Copy2d, Copy3d, fill, linear};
use super::Hook;
use crate::backend::passthrough::Result;
use crate::error;
use crate::model::StreamId;
use crate::model::transfer::{Copy, Side, Timing};

impl Hook<'_> {
    fn timing(&self, stream: StreamId) -> (StreamId, Timing) {
        match self.is_named("Async") {
            true => (stream, Timing::Asynchronous),
            false => (StreamId::default(), Timing::Synchronous),
        }
    }

    fn copy(&self, copy: Copy, stream: StreamId) -> Result {
        let (stream, timing) = self.timing(stream);
        self.submit(stream, |stream, by| {
            self.card.copy(copy, stream, timing, by, || self.forward())
        })
    }

    /// The driver may accept what we cannot describe, such as a copy to or from a CUDA array.
    fn described_copy(&self, description: Copy3d, stream: StreamId) -> Result {
        match description.read() {
            Ok(copy) => self.copy(copy, stream),
            Err(_) => self.copy_with_array(description.is_to_array(), stream),
        }
    }

    fn copy_with_array(&self, is_to_array: bool, stream: StreamId) -> Result {
        let (stream, timing) = self.timing(stream);
        self.submit(stream, |stream, by| {
            self.forward()?;
            if !is_to_array {
                self.card.note_opaque(unfollowed(self.call.function), Some(stream), by);
            }
            if timing == Timing::Synchronous {
                self.card.synchronize_stream(stream)
            } else {
                Ok(())
            }
        })
    }

    fn fill(
        &self,
        stream: StreamId,
        describe: impl FnOnce(u64) -> error::Result<crate::model::transfer::Fill>,
    ) -> Result {
        let element_bytes = if self.is_named("32") {
            4
        } else if self.is_named("16") {
            2
        } else {
            1
        };
        let (Ok(fill), (stream, timing)) = (describe(element_bytes), self.timing(stream)) else {
            return self.forward();
        };
        self.submit(stream, |stream, by| {
            self.card.fill(fill, stream, timing, by, || self.forward())
        })
    }
}

fn unfollowed(function: &str) -> String {
    format!("`{function}` is not followed, so all memory counts as initialised after it")
}

/// Whether a function without a hook of its own may write to device memory.
pub fn is_unfollowed_work(name: &str) -> bool {
    let is_to_array = name.contains("toA");
    ["cuMemcpy", "cuMemset", "cuLaunch", "cuMemBatchDecompress"]
        .iter()
        .any(|verb| name.starts_with(verb))
        && !is_to_array
}

pub fn unfollowed_work(hook: &Hook) -> Result {
    hook.forward()?;
    hook.card.note_opaque(unfollowed(hook.call.function), None, &hook.caller());
    Ok(())
}

hooks! { hook;
    fn cuMemcpy | cuMemcpyAsync(to: u64, from: u64, size: u64, stream: StreamId) {
        hook.copy(linear(Side::any(to), Side::any(from), size), stream)
    }

    fn cuMemcpyHtoD_v2 | cuMemcpyHtoDAsync_v2(to: u64, from: u64, size: u64, stream: StreamId) {
        hook.copy(linear(Side::device(to), Side::any(from), size), stream)
    }

    fn cuMemcpyDtoH_v2 | cuMemcpyDtoHAsync_v2(to: u64, from: u64, size: u64, stream: StreamId) {
        hook.copy(linear(Side::any(to), Side::device(from), size), stream)
    }

    fn cuMemcpyDtoD_v2 | cuMemcpyDtoDAsync_v2(to: u64, from: u64, size: u64, stream: StreamId) {
        hook.copy(linear(Side::device(to), Side::device(from), size), stream)
    }

    fn cuMemcpyPeer | cuMemcpyPeerAsync(to: u64, _its: usize, from: u64, _its: usize, size: u64, stream: StreamId) {
        hook.copy(linear(Side::device(to), Side::device(from), size), stream)
    }

    fn cuMemcpy2D_v2 | cuMemcpy2DUnaligned_v2 | cuMemcpy2DAsync_v2(copy: In<Copy2d>, stream: StreamId) {
        hook.described_copy(copy.get()?.into(), stream)
    }

    fn cuMemcpy3D_v2 | cuMemcpy3DPeer | cuMemcpy3DAsync_v2 | cuMemcpy3DPeerAsync(copy: In<Copy3d>, stream: StreamId) {
        hook.described_copy(copy.get()?, stream)
    }

    fn cuMemsetD8_v2 | cuMemsetD16_v2 | cuMemsetD32_v2 | cuMemsetD8Async | cuMemsetD16Async | cuMemsetD32Async(
        to: u64, value: u32, count: u64, stream: StreamId,
    ) {
        hook.fill(stream, |element_bytes| fill(to, 0, value, element_bytes, count, 1))
    }

    fn cuMemsetD2D8_v2 | cuMemsetD2D16_v2 | cuMemsetD2D32_v2 | cuMemsetD2D8Async | cuMemsetD2D16Async | cuMemsetD2D32Async(
        to: u64, pitch: u64, value: u32, width: u64, height: u64, stream: StreamId,
    ) {
        hook.fill(stream, |element_bytes| fill(to, pitch, value, element_bytes, width, height))
    }
}
