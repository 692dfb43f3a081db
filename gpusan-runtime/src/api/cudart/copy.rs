//! Copies and memsets, in streams and in graphs.

use super::error::{CudartError, CudartResult, INVALID_DIRECTION, INVALID_PITCH};
use super::{Cudart, registry};
use crate::abi::{Describe, In, Out};
use crate::api::call::Call;
use crate::error::Refusal;
use crate::model::StreamId;
use crate::model::arrays::{ArrayCopy, CopyEnd};
use crate::model::transfer::{Copy, Extent, Fill, Pitch, Side};
use crate::model::{GraphExecId, GraphId, NodeId};

/// The numbers of `cudaMemcpyKind`.
const HOST_TO_HOST: u32 = 0;
const HOST_TO_DEVICE: u32 = 1;
const DEVICE_TO_HOST: u32 = 2;
const DEVICE_TO_DEVICE: u32 = 3;
const BY_ADDRESS: u32 = 4;

/// `cudaExtent`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Extent3d {
    pub width: u64,
    pub height: u64,
    pub depth: u64,
}

/// `cudaPitchedPtr`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PitchedPointer {
    pub address: u64,
    pub pitch: u64,
    pub width: u64,
    pub height: u64,
}

/// One side of a `cudaMemcpy3DParms`.
#[repr(C)]
struct SideParameters {
    array: u64,
    position: [u64; 3],
    pointer: PitchedPointer,
}

#[repr(C)]
pub struct CopyParameters {
    from: SideParameters,
    to: SideParameters,
    extent: Extent3d,
    kind: u32,
}

/// `cudaMemcpy3DPeerParms`
#[repr(C)]
struct PeerParameters {
    from: SideParameters,
    from_device: i32,
    to: SideParameters,
    to_device: i32,
    extent: Extent3d,
}

impl From<Extent3d> for Extent {
    fn from(Extent3d { width, height, depth }: Extent3d) -> Self {
        Self { width, height, depth }
    }
}

/// An address with its pitch.
type PitchedAddress = (u64, Pitch);

fn flat(address: u64) -> PitchedAddress {
    (address, Pitch::default())
}

fn pitched(address: u64, pitch: u64, extent: Extent) -> CudartResult<PitchedAddress> {
    if extent.width > pitch && extent.height.max(extent.depth) > 1 {
        let reason = format!("a row has {} bytes, and the pitch is {pitch}", extent.width);
        return Err(CudartError::misuse(INVALID_PITCH, reason));
    }
    Ok((address, Pitch { row: pitch, slice: 0 }))
}

impl PitchedPointer {
    fn rows(self, [x, y, z]: [u64; 3], extent: Extent) -> CudartResult<PitchedAddress> {
        pitched(
            self.address,
            self.pitch,
            Extent { width: x.saturating_add(extent.width), ..extent },
        )?;
        let end = y.saturating_add(extent.height);
        if end > self.height && (extent.depth > 1 || z > 0) {
            let reason = format!("a slice ends at row {end}, and its height is {}", self.height);
            return Err(Refusal::invalid(reason).into());
        }
        let pitch = Pitch { row: self.pitch, slice: self.pitch.saturating_mul(self.height) };
        let offsets = [x, y.wrapping_mul(pitch.row), z.wrapping_mul(pitch.slice)];
        Ok((offsets.into_iter().fold(self.address, u64::wrapping_add), pitch))
    }
}

/// Whether the target and the source of such a copy may be ordinary host memory.
fn host_sides(kind: u32) -> CudartResult<[bool; 2]> {
    match kind {
        HOST_TO_HOST | BY_ADDRESS => Ok([true, true]),
        HOST_TO_DEVICE => Ok([false, true]),
        DEVICE_TO_HOST => Ok([true, false]),
        DEVICE_TO_DEVICE => Ok([false, false]),
        _ => {
            Err(CudartError::misuse(INVALID_DIRECTION, format!("there is no kind of copy {kind}")))
        }
    }
}

fn directed(
    to: PitchedAddress,
    from: PitchedAddress,
    extent: Extent,
    kind: u32,
) -> CudartResult<Copy> {
    let [to_host, from_host] = host_sides(kind)?;
    let side = |(address, pitch), may_be_pageable| Side {
        pitch,
        may_be_pageable,
        ..Side::device(address)
    };
    Ok(Copy { to: side(to, to_host), from: side(from, from_host), extent })
}

fn in_memory((address, pitch): PitchedAddress) -> CopyEnd {
    CopyEnd::Memory(Side { pitch, ..Side::device(address) })
}

fn in_array(handle: u64, x: u64, y: u64) -> CopyEnd {
    CopyEnd::Array { handle, at: [x, y, 0] }
}

/// The same as [`directed`] where a side may be an array.
fn with_arrays(mut copy: ArrayCopy, kind: u32) -> CudartResult<ArrayCopy> {
    for (end, is_host) in [&mut copy.to, &mut copy.from].into_iter().zip(host_sides(kind)?) {
        match end {
            CopyEnd::Memory(side) => side.may_be_pageable = is_host,
            CopyEnd::Array { .. } if is_host && kind != BY_ADDRESS => {
                return Err(CudartError::misuse(
                    INVALID_DIRECTION,
                    "the kind of copy has the array on the host",
                ));
            }
            CopyEnd::Array { .. } => {}
        }
    }
    Ok(copy)
}

fn to_array(
    to: CopyEnd,
    [from, pitch]: [u64; 2],
    [width, height]: [u64; 2],
    kind: u32,
) -> CudartResult<ArrayCopy> {
    let extent = Extent { width, height, depth: 1 };
    with_arrays(
        ArrayCopy { to, from: in_memory(pitched(from, pitch, extent)?), extent, wraps: false },
        kind,
    )
}

fn from_array(
    [to, pitch]: [u64; 2],
    from: CopyEnd,
    [width, height]: [u64; 2],
    kind: u32,
) -> CudartResult<ArrayCopy> {
    let extent = Extent { width, height, depth: 1 };
    with_arrays(
        ArrayCopy { to: in_memory(pitched(to, pitch, extent)?), from, extent, wraps: false },
        kind,
    )
}

fn linear(to: u64, from: u64, size: u64, kind: u32) -> CudartResult<Copy> {
    directed(flat(to), flat(from), Extent::linear(size), kind)
}

fn planar(
    [to, to_pitch]: [u64; 2],
    [from, from_pitch]: [u64; 2],
    [width, height]: [u64; 2],
    kind: u32,
) -> CudartResult<Copy> {
    let extent = Extent { width, height, depth: 1 };
    directed(pitched(to, to_pitch, extent)?, pitched(from, from_pitch, extent)?, extent, kind)
}

pub fn spatial(call: &Call, copy: In<CopyParameters>) -> CudartResult<ArrayCopy> {
    described(call, copy.get()?)
}

fn between_devices(call: &Call, copy: In<PeerParameters>) -> CudartResult<ArrayCopy> {
    let PeerParameters { from, from_device, to, to_device, extent } = copy.get()?;
    call.device(from_device)?.device.ordinal(to_device)?;
    described(call, CopyParameters { from, to, extent, kind: DEVICE_TO_DEVICE })
}

/// If it has an array, its width and that array's x count the array's elements.
fn described(
    call: &Call,
    CopyParameters { from, to, extent, kind }: CopyParameters,
) -> CudartResult<ArrayCopy> {
    let element = match if from.array != 0 { from.array } else { to.array } {
        0 => 1,
        handle => call.driver()?.host.arrays.get(handle)?.shape.format.bytes().into(),
    };
    let extent = Extent { width: extent.width.saturating_mul(element), ..extent.into() };
    let end = |SideParameters { array, position: position @ [x, y, z], pointer }| match (
        array,
        pointer.address,
    ) {
        (0, _) => pointer.rows(position, extent).map(in_memory),
        (handle, 0) => Ok(CopyEnd::Array { handle, at: [x.saturating_mul(element), y, z] }),
        _ => Err(Refusal::invalid("a side of the copy has both an array and a pointer").into()),
    };
    with_arrays(ArrayCopy { to: end(to)?, from: end(from)?, extent, wraps: false }, kind)
}

/// The address in a variable. `inward` is the kind of copy between it and the host.
fn in_symbol(call: &Call, symbol: u64, offset: u64, kind: u32, inward: u32) -> CudartResult<u64> {
    if ![inward, DEVICE_TO_DEVICE, BY_ADDRESS].contains(&kind) {
        return Err(CudartError::misuse(
            INVALID_DIRECTION,
            "the kind of copy has the symbol on the host",
        ));
    }
    Ok(registry::variable(call, symbol)?.0.wrapping_add(offset))
}

fn to_symbol(
    call: &Call,
    symbol: u64,
    from: u64,
    size: u64,
    offset: u64,
    kind: u32,
) -> CudartResult<Copy> {
    linear(in_symbol(call, symbol, offset, kind, HOST_TO_DEVICE)?, from, size, kind)
}

fn from_symbol(
    call: &Call,
    to: u64,
    symbol: u64,
    size: u64,
    offset: u64,
    kind: u32,
) -> CudartResult<Copy> {
    linear(to, in_symbol(call, symbol, offset, kind, DEVICE_TO_HOST)?, size, kind)
}

/// The synchronous calls have no stream.
fn copy(call: &Call, stream: Option<StreamId>, copy: CudartResult<impl Describe>) -> CudartResult {
    Ok(call.transfer(stream, copy?)?)
}

fn fill(
    call: &Call,
    stream: Option<StreamId>,
    (address, pitch): PitchedAddress,
    value: i32,
    extent: Extent,
) -> CudartResult {
    let to = Side { pitch, ..Side::device(address) };
    Ok(call.transfer(stream, Fill { to, extent, value: (value as u8).into(), element_bytes: 1 })?)
}

entry_points! { Cudart, call;
    fn cudaMemcpy [_ptds] (to: u64, from: u64, size: u64, kind: u32) as Work {
        copy(call, None, linear(to, from, size, kind))
    }

    fn cudaMemcpyAsync [_ptsz] (to: u64, from: u64, size: u64, kind: u32, stream: StreamId) as Work {
        copy(call, Some(stream), linear(to, from, size, kind))
    }

    fn cudaMemcpyPeer(to: u64, to_device: i32, from: u64, from_device: i32, size: u64) as Work {
        call.device(from_device)?.device.ordinal(to_device)?;
        copy(call, None, linear(to, from, size, DEVICE_TO_DEVICE))
    }

    fn cudaMemcpyPeerAsync(to: u64, to_device: i32, from: u64, from_device: i32, size: u64, stream: StreamId) as Work {
        call.device(from_device)?.device.ordinal(to_device)?;
        copy(call, Some(stream), linear(to, from, size, DEVICE_TO_DEVICE))
    }

    fn cudaMemcpy3DPeer [_ptds] (parameters: In<PeerParameters>) as Work {
        copy(call, None, between_devices(call, parameters))
    }

    fn cudaMemcpy3DPeerAsync [_ptsz] (parameters: In<PeerParameters>, stream: StreamId) as Work {
        copy(call, Some(stream), between_devices(call, parameters))
    }

    fn cudaMemcpy2D [_ptds] (to: u64, to_pitch: u64, from: u64, from_pitch: u64, width: u64, height: u64, kind: u32) as Work {
        copy(call, None, planar([to, to_pitch], [from, from_pitch], [width, height], kind))
    }

    fn cudaMemcpy2DAsync [_ptsz] (to: u64, to_pitch: u64, from: u64, from_pitch: u64, width: u64, height: u64, kind: u32, stream: StreamId) as Work {
        copy(call, Some(stream), planar([to, to_pitch], [from, from_pitch], [width, height], kind))
    }

    fn cudaMemcpy3D [_ptds] (parameters: In<CopyParameters>) as Work {
        copy(call, None, spatial(call, parameters))
    }

    fn cudaMemcpy3DAsync [_ptsz] (parameters: In<CopyParameters>, stream: StreamId) as Work {
        copy(call, Some(stream), spatial(call, parameters))
    }

    fn cudaMemcpy2DToArray [_ptds] (to: u64, x: u64, y: u64, from: u64, pitch: u64, width: u64, height: u64, kind: u32) as Work {
        copy(call, None, to_array(in_array(to, x, y), [from, pitch], [width, height], kind))
    }

    fn cudaMemcpy2DToArrayAsync [_ptsz] (to: u64, x: u64, y: u64, from: u64, pitch: u64, width: u64, height: u64, kind: u32, stream: StreamId) as Work {
        copy(call, Some(stream), to_array(in_array(to, x, y), [from, pitch], [width, height], kind))
    }

    fn cudaMemcpy2DFromArray [_ptds] (to: u64, pitch: u64, from: u64, x: u64, y: u64, width: u64, height: u64, kind: u32) as Work {
        copy(call, None, from_array([to, pitch], in_array(from, x, y), [width, height], kind))
    }

    fn cudaMemcpy2DFromArrayAsync [_ptsz] (to: u64, pitch: u64, from: u64, x: u64, y: u64, width: u64, height: u64, kind: u32, stream: StreamId) as Work {
        copy(call, Some(stream), from_array([to, pitch], in_array(from, x, y), [width, height], kind))
    }

    fn cudaMemcpyToArray [_ptds] (to: u64, x: u64, y: u64, from: u64, size: u64, kind: u32) as Work {
        copy(call, None, with_arrays(ArrayCopy::linear(in_array(to, x, y), in_memory(flat(from)), size), kind))
    }

    fn cudaMemcpyToArrayAsync [_ptsz] (to: u64, x: u64, y: u64, from: u64, size: u64, kind: u32, stream: StreamId) as Work {
        copy(call, Some(stream), with_arrays(ArrayCopy::linear(in_array(to, x, y), in_memory(flat(from)), size), kind))
    }

    fn cudaMemcpyFromArray [_ptds] (to: u64, from: u64, x: u64, y: u64, size: u64, kind: u32) as Work {
        copy(call, None, with_arrays(ArrayCopy::linear(in_memory(flat(to)), in_array(from, x, y), size), kind))
    }

    fn cudaMemcpyFromArrayAsync [_ptsz] (to: u64, from: u64, x: u64, y: u64, size: u64, kind: u32, stream: StreamId) as Work {
        copy(call, Some(stream), with_arrays(ArrayCopy::linear(in_memory(flat(to)), in_array(from, x, y), size), kind))
    }

    fn cudaMemcpyArrayToArray [_ptds] (to: u64, to_x: u64, to_y: u64, from: u64, x: u64, y: u64, size: u64, kind: u32) as Work {
        copy(call, None, with_arrays(ArrayCopy::linear(in_array(to, to_x, to_y), in_array(from, x, y), size), kind))
    }

    fn cudaMemcpy2DArrayToArray [_ptds] (to: u64, to_x: u64, to_y: u64, from: u64, x: u64, y: u64, width: u64, height: u64, kind: u32) as Work {
        let (to, from, extent) = (in_array(to, to_x, to_y), in_array(from, x, y), Extent { width, height, depth: 1 });
        copy(call, None, with_arrays(ArrayCopy { to, from, extent, wraps: false }, kind))
    }

    fn cudaMemcpyToSymbol [_ptds] (symbol: u64, from: u64, size: u64, offset: u64, kind: u32) as Work {
        copy(call, None, to_symbol(call, symbol, from, size, offset, kind))
    }

    fn cudaMemcpyToSymbolAsync [_ptsz] (symbol: u64, from: u64, size: u64, offset: u64, kind: u32, stream: StreamId) as Work {
        copy(call, Some(stream), to_symbol(call, symbol, from, size, offset, kind))
    }

    fn cudaMemcpyFromSymbol [_ptds] (to: u64, symbol: u64, size: u64, offset: u64, kind: u32) as Work {
        copy(call, None, from_symbol(call, to, symbol, size, offset, kind))
    }

    fn cudaMemcpyFromSymbolAsync [_ptsz] (to: u64, symbol: u64, size: u64, offset: u64, kind: u32, stream: StreamId) as Work {
        copy(call, Some(stream), from_symbol(call, to, symbol, size, offset, kind))
    }

    fn cudaMemset [_ptds] (to: u64, value: i32, size: u64) as Work {
        fill(call, None, flat(to), value, Extent::linear(size))
    }

    fn cudaMemsetAsync [_ptsz] (to: u64, value: i32, size: u64, stream: StreamId) as Work {
        fill(call, Some(stream), flat(to), value, Extent::linear(size))
    }

    fn cudaMemset2D [_ptds] (to: u64, pitch: u64, value: i32, width: u64, height: u64) as Work {
        let extent = Extent { width, height, depth: 1 };
        fill(call, None, pitched(to, pitch, extent)?, value, extent)
    }

    fn cudaMemset2DAsync [_ptsz] (to: u64, pitch: u64, value: i32, width: u64, height: u64, stream: StreamId) as Work {
        let extent = Extent { width, height, depth: 1 };
        fill(call, Some(stream), pitched(to, pitch, extent)?, value, extent)
    }

    fn cudaMemset3D [_ptds] (to: PitchedPointer, value: i32, extent: Extent3d) as Work {
        fill(call, None, to.rows([0; 3], extent.into())?, value, extent.into())
    }

    fn cudaMemset3DAsync [_ptsz] (to: PitchedPointer, value: i32, extent: Extent3d, stream: StreamId) as Work {
        fill(call, Some(stream), to.rows([0; 3], extent.into())?, value, extent.into())
    }

    fn cudaGraphAddMemcpyNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, parameters: In<CopyParameters>) {
        Ok(call.add(out, graph, after, count, spatial(call, parameters)?)?)
    }

    fn cudaGraphAddMemcpyNode1D(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, to: u64, from: u64, size: u64, kind: u32) {
        Ok(call.add(out, graph, after, count, linear(to, from, size, kind)?)?)
    }

    fn cudaGraphAddMemcpyNodeToSymbol(
        out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, symbol: u64, from: u64, size: u64, offset: u64, kind: u32,
    ) {
        Ok(call.add(out, graph, after, count, to_symbol(call, symbol, from, size, offset, kind)?)?)
    }

    fn cudaGraphAddMemcpyNodeFromSymbol(
        out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, to: u64, symbol: u64, size: u64, offset: u64, kind: u32,
    ) {
        Ok(call.add(out, graph, after, count, from_symbol(call, to, symbol, size, offset, kind)?)?)
    }

    fn cudaGraphMemcpyNodeSetParams(id: NodeId, parameters: In<CopyParameters>) {
        Ok(call.set(None, id, spatial(call, parameters)?)?)
    }

    fn cudaGraphMemcpyNodeSetParams1D(id: NodeId, to: u64, from: u64, size: u64, kind: u32) {
        Ok(call.set(None, id, linear(to, from, size, kind)?)?)
    }

    fn cudaGraphExecMemcpyNodeSetParams(within: GraphExecId, id: NodeId, parameters: In<CopyParameters>) {
        Ok(call.set(Some(within), id, spatial(call, parameters)?)?)
    }

    fn cudaGraphExecMemcpyNodeSetParams1D(within: GraphExecId, id: NodeId, to: u64, from: u64, size: u64, kind: u32) {
        Ok(call.set(Some(within), id, linear(to, from, size, kind)?)?)
    }
}
