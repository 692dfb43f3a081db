//! Copies and memsets.

use super::call::{Call, Cuda};
use crate::abi::In;
use crate::abi::copy::{Copy2d, Copy3d};
use crate::error::Result;
use crate::model::arrays::{ArrayCopy, CopyEnd};
use crate::model::transfer::{Copy, Fill, Side};
use crate::model::{ContextId, StreamId};

impl Call {
    fn peer_copy(
        &self,
        stream: Option<StreamId>,
        to: u64,
        from: u64,
        contexts: [ContextId; 2],
        size: u64,
    ) -> Result {
        for context in contexts.into_iter().filter(|_| self.card().is_none()) {
            self.driver()?.context_or_current(context)?;
        }
        self.transfer(stream, Copy::linear(Side::device(to), Side::device(from), size))
    }
}

fn in_array(handle: u64, offset: u64) -> CopyEnd {
    CopyEnd::Array { handle, at: [offset, 0, 0] }
}

entry_points! { Cuda, call;
    fn cuMemcpy [_ptds] (to: u64, from: u64, size: u64) as Work {
        call.transfer(None, Copy::linear(Side::any(to), Side::any(from), size))
    }

    fn cuMemcpyAsync [_ptsz] (to: u64, from: u64, size: u64, stream: StreamId) as Work {
        call.transfer(Some(stream), Copy::linear(Side::any(to), Side::any(from), size))
    }

    fn cuMemcpyHtoD_v2 [_ptds] (to: u64, from: u64, size: u64) as Work {
        call.transfer(None, Copy::linear(Side::device(to), Side::any(from), size))
    }

    fn cuMemcpyHtoDAsync_v2 [_ptsz] (to: u64, from: u64, size: u64, stream: StreamId) as Work {
        call.transfer(Some(stream), Copy::linear(Side::device(to), Side::any(from), size))
    }

    fn cuMemcpyDtoH_v2 [_ptds] (to: u64, from: u64, size: u64) as Work {
        call.transfer(None, Copy::linear(Side::any(to), Side::device(from), size))
    }

    fn cuMemcpyDtoHAsync_v2 [_ptsz] (to: u64, from: u64, size: u64, stream: StreamId) as Work {
        call.transfer(Some(stream), Copy::linear(Side::any(to), Side::device(from), size))
    }

    fn cuMemcpyDtoD_v2 [_ptds] (to: u64, from: u64, size: u64) as Work {
        call.transfer(None, Copy::linear(Side::device(to), Side::device(from), size))
    }

    fn cuMemcpyDtoDAsync_v2 [_ptsz] (to: u64, from: u64, size: u64, stream: StreamId) as Work {
        call.transfer(Some(stream), Copy::linear(Side::device(to), Side::device(from), size))
    }

    fn cuMemcpyPeer [_ptds] (to: u64, to_context: ContextId, from: u64, from_context: ContextId, size: u64) as Work {
        call.peer_copy(None, to, from, [to_context, from_context], size)
    }

    fn cuMemcpyPeerAsync [_ptsz] (to: u64, to_context: ContextId, from: u64, from_context: ContextId, size: u64, stream: StreamId) as Work {
        call.peer_copy(Some(stream), to, from, [to_context, from_context], size)
    }

    fn cuMemcpy2D_v2 | cuMemcpy2DUnaligned_v2 [_ptds] (copy: In<Copy2d>) as Work {
        call.transfer(None, copy.get().map(Copy3d::from))
    }

    fn cuMemcpy2DAsync_v2 [_ptsz] (copy: In<Copy2d>, stream: StreamId) as Work {
        call.transfer(Some(stream), copy.get().map(Copy3d::from))
    }

    fn cuMemcpy3D_v2 | cuMemcpy3DPeer [_ptds] (copy: In<Copy3d>) as Work {
        call.transfer(None, copy.get())
    }

    fn cuMemcpy3DAsync_v2 | cuMemcpy3DPeerAsync [_ptsz] (copy: In<Copy3d>, stream: StreamId) as Work {
        call.transfer(Some(stream), copy.get())
    }

    fn cuMemcpyHtoA_v2 [_ptds] (to: u64, offset: u64, from: u64, size: u64) as Work {
        call.transfer(None, ArrayCopy::in_row(in_array(to, offset), CopyEnd::Memory(Side::any(from)), size))
    }

    fn cuMemcpyHtoAAsync_v2 [_ptsz] (to: u64, offset: u64, from: u64, size: u64, stream: StreamId) as Work {
        call.transfer(Some(stream), ArrayCopy::in_row(in_array(to, offset), CopyEnd::Memory(Side::any(from)), size))
    }

    fn cuMemcpyDtoA_v2 [_ptds] (to: u64, offset: u64, from: u64, size: u64) as Work {
        call.transfer(None, ArrayCopy::in_row(in_array(to, offset), CopyEnd::Memory(Side::device(from)), size))
    }

    fn cuMemcpyAtoH_v2 [_ptds] (to: u64, from: u64, offset: u64, size: u64) as Work {
        call.transfer(None, ArrayCopy::in_row(CopyEnd::Memory(Side::any(to)), in_array(from, offset), size))
    }

    fn cuMemcpyAtoHAsync_v2 [_ptsz] (to: u64, from: u64, offset: u64, size: u64, stream: StreamId) as Work {
        call.transfer(Some(stream), ArrayCopy::in_row(CopyEnd::Memory(Side::any(to)), in_array(from, offset), size))
    }

    fn cuMemcpyAtoD_v2 [_ptds] (to: u64, from: u64, offset: u64, size: u64) as Work {
        call.transfer(None, ArrayCopy::in_row(CopyEnd::Memory(Side::device(to)), in_array(from, offset), size))
    }

    fn cuMemcpyAtoA_v2 [_ptds] (to: u64, to_offset: u64, from: u64, from_offset: u64, size: u64) as Work {
        call.transfer(None, ArrayCopy::in_row(in_array(to, to_offset), in_array(from, from_offset), size))
    }

    fn cuMemsetD8_v2 [_ptds] (to: u64, value: u8, count: u64) as Work {
        call.transfer(None, Fill::rows(to, 0, value.into(), 1, [count, 1]))
    }

    fn cuMemsetD16_v2 [_ptds] (to: u64, value: u16, count: u64) as Work {
        call.transfer(None, Fill::rows(to, 0, value.into(), 2, [count, 1]))
    }

    fn cuMemsetD32_v2 [_ptds] (to: u64, value: u32, count: u64) as Work {
        call.transfer(None, Fill::rows(to, 0, value, 4, [count, 1]))
    }

    fn cuMemsetD8Async [_ptsz] (to: u64, value: u8, count: u64, stream: StreamId) as Work {
        call.transfer(Some(stream), Fill::rows(to, 0, value.into(), 1, [count, 1]))
    }

    fn cuMemsetD16Async [_ptsz] (to: u64, value: u16, count: u64, stream: StreamId) as Work {
        call.transfer(Some(stream), Fill::rows(to, 0, value.into(), 2, [count, 1]))
    }

    fn cuMemsetD32Async [_ptsz] (to: u64, value: u32, count: u64, stream: StreamId) as Work {
        call.transfer(Some(stream), Fill::rows(to, 0, value, 4, [count, 1]))
    }

    fn cuMemsetD2D8_v2 [_ptds] (to: u64, pitch: u64, value: u8, width: u64, height: u64) as Work {
        call.transfer(None, Fill::rows(to, pitch, value.into(), 1, [width, height]))
    }

    fn cuMemsetD2D16_v2 [_ptds] (to: u64, pitch: u64, value: u16, width: u64, height: u64) as Work {
        call.transfer(None, Fill::rows(to, pitch, value.into(), 2, [width, height]))
    }

    fn cuMemsetD2D32_v2 [_ptds] (to: u64, pitch: u64, value: u32, width: u64, height: u64) as Work {
        call.transfer(None, Fill::rows(to, pitch, value, 4, [width, height]))
    }

    fn cuMemsetD2D8Async [_ptsz] (to: u64, pitch: u64, value: u8, width: u64, height: u64, stream: StreamId) as Work {
        call.transfer(Some(stream), Fill::rows(to, pitch, value.into(), 1, [width, height]))
    }

    fn cuMemsetD2D16Async [_ptsz] (to: u64, pitch: u64, value: u16, width: u64, height: u64, stream: StreamId) as Work {
        call.transfer(Some(stream), Fill::rows(to, pitch, value.into(), 2, [width, height]))
    }

    fn cuMemsetD2D32Async [_ptsz] (to: u64, pitch: u64, value: u32, width: u64, height: u64, stream: StreamId) as Work {
        call.transfer(Some(stream), Fill::rows(to, pitch, value, 4, [width, height]))
    }
}
