//! Copies of vectors and matrices between the host and the device.

use super::Cublas;
use crate::api::call::Call;
use crate::error::{Code, Result, require};
use crate::model::StreamId;
use crate::model::transfer::{Copy, Extent, Pitch, Side};

/// The stream, if the call has one, and whether it copies to the device.
type Route = (Option<StreamId>, bool);

/// Each side has its address and step.
fn vector(
    call: &Call,
    route: Route,
    [count, bytes]: [i32; 2],
    from: (u64, i32),
    to: (u64, i32),
) -> Result {
    // cuBLAS leaves that to the driver's copy, and so has another status for it than for a matrix.
    require!(CUDA_ERROR_MAP_FAILED: count >= 0 || bytes.min(from.1).min(to.1) <= 0, "the count is negative");
    matrix(call, route, [1, count, bytes], from, to)
}

/// Copies `columns` columns of `rows` elements. Each side has its address and leading dimension.
fn matrix(
    call: &Call,
    (stream, is_upload): Route,
    [rows, columns, bytes]: [i32; 3],
    from: (u64, i32),
    to: (u64, i32),
) -> Result {
    require!(
        rows >= 0 && columns >= 0 && bytes > 0,
        "a size is negative, or an element has no bytes"
    );
    let leading = from.1.min(to.1);
    require!(leading > 0, "a step or leading dimension is {leading}");
    require!(CUDA_ERROR_MAP_FAILED: leading >= rows || columns == 0, "there are {rows} rows, and a leading dimension is {leading}");
    let side = |(address, leading): (u64, i32), may_be_pageable| Side {
        pitch: Pitch { row: leading as u64 * bytes as u64, slice: 0 },
        may_be_pageable,
        ..Side::device(address)
    };
    let extent = Extent { width: rows as u64 * bytes as u64, height: columns as u64, depth: 1 };
    let copy = Copy { to: side(to, !is_upload), from: side(from, is_upload), extent };
    call.transfer(stream, copy).map_err(|refusal| refusal.with_code(Code::CUDA_ERROR_MAP_FAILED))
}

entry_points! { Cublas, call;
    fn cublasSetVector(count: i32, bytes: i32, from: u64, from_step: i32, to: u64, to_step: i32) as Work {
        vector(call, (None, true), [count, bytes], (from, from_step), (to, to_step))
    }

    fn cublasGetVector(count: i32, bytes: i32, from: u64, from_step: i32, to: u64, to_step: i32) as Work {
        vector(call, (None, false), [count, bytes], (from, from_step), (to, to_step))
    }

    fn cublasSetVectorAsync(count: i32, bytes: i32, from: u64, from_step: i32, to: u64, to_step: i32, stream: StreamId) as Work {
        vector(call, (Some(stream), true), [count, bytes], (from, from_step), (to, to_step))
    }

    fn cublasGetVectorAsync(count: i32, bytes: i32, from: u64, from_step: i32, to: u64, to_step: i32, stream: StreamId) as Work {
        vector(call, (Some(stream), false), [count, bytes], (from, from_step), (to, to_step))
    }

    fn cublasSetMatrix(m: i32, n: i32, bytes: i32, from: u64, from_leading: i32, to: u64, to_leading: i32) as Work {
        matrix(call, (None, true), [m, n, bytes], (from, from_leading), (to, to_leading))
    }

    fn cublasGetMatrix(m: i32, n: i32, bytes: i32, from: u64, from_leading: i32, to: u64, to_leading: i32) as Work {
        matrix(call, (None, false), [m, n, bytes], (from, from_leading), (to, to_leading))
    }

    fn cublasSetMatrixAsync(m: i32, n: i32, bytes: i32, from: u64, from_leading: i32, to: u64, to_leading: i32, stream: StreamId) as Work {
        matrix(call, (Some(stream), true), [m, n, bytes], (from, from_leading), (to, to_leading))
    }

    fn cublasGetMatrixAsync(m: i32, n: i32, bytes: i32, from: u64, from_leading: i32, to: u64, to_leading: i32, stream: StreamId) as Work {
        matrix(call, (Some(stream), false), [m, n, bytes], (from, from_leading), (to, to_leading))
    }
}
