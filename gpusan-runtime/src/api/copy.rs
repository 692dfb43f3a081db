//! Copies and memsets.

use super::arguments::In;
use super::call::{Call, Cuda};
use crate::error::{Refusal, Result, require};
use crate::model::transfer::{Copy, Extent, Fill, Pitch, Side, Timing};
use crate::model::{ContextId, StreamId};

pub fn linear(to: Side, from: Side, size: u64) -> Copy {
    Copy { to, from, extent: Extent::linear(size) }
}

/// A memset of `width` elements in each of `height` rows.
pub fn fill(
    address: u64,
    pitch: u64,
    value: u32,
    element_bytes: u64,
    width: u64,
    height: u64,
) -> Result<Fill> {
    let width = width.saturating_mul(element_bytes);
    require!(height <= 1 || width <= pitch, "a row has {width} bytes, and the pitch is {pitch}");
    let pitch = Pitch { row: if height > 1 { pitch } else { 0 }, slice: 0 };
    let to = Side { pitch, ..Side::device(address) };
    Ok(Fill { to, extent: Extent { width, height, depth: 1 }, value, element_bytes })
}

impl Call {
    /// The synchronous calls have no stream.
    pub fn copy(&self, stream: Option<StreamId>, copy: Result<Copy>) -> Result {
        let (mut driver, on) = self.stream(stream.unwrap_or_default())?;
        driver.copy(copy?, on, timing(stream), self.site())
    }

    pub fn fill(&self, stream: Option<StreamId>, fill: Result<Fill>) -> Result {
        let (mut driver, on) = self.stream(stream.unwrap_or_default())?;
        driver.fill(fill?, on, timing(stream), self.site())
    }

    fn peer_copy(
        &self,
        stream: Option<StreamId>,
        to: u64,
        from: u64,
        contexts: [ContextId; 2],
        size: u64,
    ) -> Result {
        contexts
            .into_iter()
            .try_for_each(|context| self.driver()?.context_or_current(context).map(drop))?;
        self.copy(stream, Ok(linear(Side::device(to), Side::device(from), size)))
    }
}

fn timing(stream: Option<StreamId>) -> Timing {
    stream.map_or(Timing::Synchronous, |_| Timing::Asynchronous)
}

entry_points! { Cuda, call;
    fn cuMemcpy [_ptds] (to: u64, from: u64, size: u64) {
        call.copy(None, Ok(linear(Side::any(to), Side::any(from), size)))
    }

    fn cuMemcpyAsync [_ptsz] (to: u64, from: u64, size: u64, stream: StreamId) {
        call.copy(Some(stream), Ok(linear(Side::any(to), Side::any(from), size)))
    }

    fn cuMemcpyHtoD_v2 [_ptds] (to: u64, from: u64, size: u64) {
        call.copy(None, Ok(linear(Side::device(to), Side::any(from), size)))
    }

    fn cuMemcpyHtoDAsync_v2 [_ptsz] (to: u64, from: u64, size: u64, stream: StreamId) {
        call.copy(Some(stream), Ok(linear(Side::device(to), Side::any(from), size)))
    }

    fn cuMemcpyDtoH_v2 [_ptds] (to: u64, from: u64, size: u64) {
        call.copy(None, Ok(linear(Side::any(to), Side::device(from), size)))
    }

    fn cuMemcpyDtoHAsync_v2 [_ptsz] (to: u64, from: u64, size: u64, stream: StreamId) {
        call.copy(Some(stream), Ok(linear(Side::any(to), Side::device(from), size)))
    }

    fn cuMemcpyDtoD_v2 [_ptds] (to: u64, from: u64, size: u64) {
        call.copy(None, Ok(linear(Side::device(to), Side::device(from), size)))
    }

    fn cuMemcpyDtoDAsync_v2 [_ptsz] (to: u64, from: u64, size: u64, stream: StreamId) {
        call.copy(Some(stream), Ok(linear(Side::device(to), Side::device(from), size)))
    }

    fn cuMemcpyPeer [_ptds] (to: u64, to_context: ContextId, from: u64, from_context: ContextId, size: u64) {
        call.peer_copy(None, to, from, [to_context, from_context], size)
    }

    fn cuMemcpyPeerAsync [_ptsz] (to: u64, to_context: ContextId, from: u64, from_context: ContextId, size: u64, stream: StreamId) {
        call.peer_copy(Some(stream), to, from, [to_context, from_context], size)
    }

    fn cuMemcpy2D_v2 | cuMemcpy2DUnaligned_v2 [_ptds] (copy: In<Copy2d>) {
        call.copy(None, copy.get().and_then(|copy| Copy3d::from(copy).read()))
    }

    fn cuMemcpy2DAsync_v2 [_ptsz] (copy: In<Copy2d>, stream: StreamId) {
        call.copy(Some(stream), copy.get().and_then(|copy| Copy3d::from(copy).read()))
    }

    fn cuMemcpy3D_v2 | cuMemcpy3DPeer [_ptds] (copy: In<Copy3d>) {
        call.copy(None, copy.get().and_then(|copy| copy.read()))
    }

    fn cuMemcpy3DAsync_v2 | cuMemcpy3DPeerAsync [_ptsz] (copy: In<Copy3d>, stream: StreamId) {
        call.copy(Some(stream), copy.get().and_then(|copy| copy.read()))
    }

    fn cuMemsetD8_v2 [_ptds] (to: u64, value: u8, count: u64) {
        call.fill(None, fill(to, 0, value.into(), 1, count, 1))
    }

    fn cuMemsetD16_v2 [_ptds] (to: u64, value: u16, count: u64) {
        call.fill(None, fill(to, 0, value.into(), 2, count, 1))
    }

    fn cuMemsetD32_v2 [_ptds] (to: u64, value: u32, count: u64) {
        call.fill(None, fill(to, 0, value, 4, count, 1))
    }

    fn cuMemsetD8Async [_ptsz] (to: u64, value: u8, count: u64, stream: StreamId) {
        call.fill(Some(stream), fill(to, 0, value.into(), 1, count, 1))
    }

    fn cuMemsetD16Async [_ptsz] (to: u64, value: u16, count: u64, stream: StreamId) {
        call.fill(Some(stream), fill(to, 0, value.into(), 2, count, 1))
    }

    fn cuMemsetD32Async [_ptsz] (to: u64, value: u32, count: u64, stream: StreamId) {
        call.fill(Some(stream), fill(to, 0, value, 4, count, 1))
    }

    fn cuMemsetD2D8_v2 [_ptds] (to: u64, pitch: u64, value: u8, width: u64, height: u64) {
        call.fill(None, fill(to, pitch, value.into(), 1, width, height))
    }

    fn cuMemsetD2D16_v2 [_ptds] (to: u64, pitch: u64, value: u16, width: u64, height: u64) {
        call.fill(None, fill(to, pitch, value.into(), 2, width, height))
    }

    fn cuMemsetD2D32_v2 [_ptds] (to: u64, pitch: u64, value: u32, width: u64, height: u64) {
        call.fill(None, fill(to, pitch, value, 4, width, height))
    }

    fn cuMemsetD2D8Async [_ptsz] (to: u64, pitch: u64, value: u8, width: u64, height: u64, stream: StreamId) {
        call.fill(Some(stream), fill(to, pitch, value.into(), 1, width, height))
    }

    fn cuMemsetD2D16Async [_ptsz] (to: u64, pitch: u64, value: u16, width: u64, height: u64, stream: StreamId) {
        call.fill(Some(stream), fill(to, pitch, value.into(), 2, width, height))
    }

    fn cuMemsetD2D32Async [_ptsz] (to: u64, pitch: u64, value: u32, width: u64, height: u64, stream: StreamId) {
        call.fill(Some(stream), fill(to, pitch, value, 4, width, height))
    }
}
