//! Copies of vectors and matrices between the host and the device.

use super::Cublas;
use crate::error::{Result, require};
use crate::model::StreamId;
use crate::model::transfer::{Copy, Extent, Pitch, Side};

/// A copy of `columns` columns of `rows` elements. Each side has its address and leading dimension.
fn columns(
    is_upload: bool,
    [rows, columns, bytes]: [i32; 3],
    from: (u64, i32),
    to: (u64, i32),
) -> Result<Copy> {
    require!(
        rows >= 0 && columns >= 0 && bytes > 0,
        "a size is negative, or an element has no bytes"
    );
    require!(from.1.min(to.1) >= rows.max(1), "a step or leading dimension is too small");
    let side = |(address, leading): (u64, i32), may_be_pageable| Side {
        address,
        pitch: Pitch { row: leading as u64 * bytes as u64, slice: 0 },
        may_be_pageable,
    };
    let extent = Extent { width: rows as u64 * bytes as u64, height: columns as u64, depth: 1 };
    Ok(Copy { to: side(to, !is_upload), from: side(from, is_upload), extent })
}

entry_points! { Cublas, call;
    fn cublasSetVector(count: i32, bytes: i32, from: u64, from_step: i32, to: u64, to_step: i32) as Work {
        call.transfer(None, columns(true, [1, count, bytes], (from, from_step), (to, to_step)))
    }

    fn cublasGetVector(count: i32, bytes: i32, from: u64, from_step: i32, to: u64, to_step: i32) as Work {
        call.transfer(None, columns(false, [1, count, bytes], (from, from_step), (to, to_step)))
    }

    fn cublasSetVectorAsync(count: i32, bytes: i32, from: u64, from_step: i32, to: u64, to_step: i32, stream: StreamId) as Work {
        call.transfer(Some(stream), columns(true, [1, count, bytes], (from, from_step), (to, to_step)))
    }

    fn cublasGetVectorAsync(count: i32, bytes: i32, from: u64, from_step: i32, to: u64, to_step: i32, stream: StreamId) as Work {
        call.transfer(Some(stream), columns(false, [1, count, bytes], (from, from_step), (to, to_step)))
    }

    fn cublasSetMatrix(m: i32, n: i32, bytes: i32, from: u64, from_leading: i32, to: u64, to_leading: i32) as Work {
        call.transfer(None, columns(true, [m, n, bytes], (from, from_leading), (to, to_leading)))
    }

    fn cublasGetMatrix(m: i32, n: i32, bytes: i32, from: u64, from_leading: i32, to: u64, to_leading: i32) as Work {
        call.transfer(None, columns(false, [m, n, bytes], (from, from_leading), (to, to_leading)))
    }

    fn cublasSetMatrixAsync(m: i32, n: i32, bytes: i32, from: u64, from_leading: i32, to: u64, to_leading: i32, stream: StreamId) as Work {
        call.transfer(Some(stream), columns(true, [m, n, bytes], (from, from_leading), (to, to_leading)))
    }

    fn cublasGetMatrixAsync(m: i32, n: i32, bytes: i32, from: u64, from_leading: i32, to: u64, to_leading: i32, stream: StreamId) as Work {
        call.transfer(Some(stream), columns(false, [m, n, bytes], (from, from_leading), (to, to_leading)))
    }
}
