//! The forms of `gemm`, `gemv` and `ger`. The arguments have their names in BLAS.

use std::sync::Arc;

use super::operands::{
    AS_STORED, BlasCall, GivenOperand, TRANSPOSE, given, numbered_element, opposite_of,
};
use crate::abi::In;
use crate::api::call::Call;
use crate::error::{Code, Refusal, Result, require};
use crate::routines::element::Element;
use crate::routines::gemm::Gemm;
use crate::routines::operand::Factor;

enum Batch {
    Strided(i32),
    Listed(i32),
}

const SINGLE: Batch = Batch::Strided(1);

/// The types of `A`, `B` and `C`, and that of `alpha` and `beta`.
struct Types([Element; 3], Element);

impl Types {
    fn all(element: Element) -> Self {
        Self([element; 3], element)
    }

    /// From three `cudaDataType`s and a `cublasComputeType_t`. No algorithm changes the result.
    fn by_number(data: [u32; 3], compute: u32, algorithm: i32) -> Result<Self> {
        require!(
            matches!(algorithm, -1..=23 | 99..=115 | 999),
            "there is no algorithm {algorithm}"
        );
        let factors = match compute {
            64 | 65 => Element::F16,
            68 | 69 | 74 | 75 | 77 | 78 => Element::F32,
            70 | 71 | 79 => Element::F64,
            72 | 73 => Element::I32,
            // Older code passes a data type here.
            number @ ..64 => numbered_element(number)?,
            _ => {
                return Err(Refusal::misuse(
                    Code::CUDA_ERROR_NOT_SUPPORTED,
                    format!("there is no compute type {compute}"),
                ));
            }
        };
        let [a, b, c] = data.map(numbered_element);
        let [a, b, c] = [a?, b?, c?];
        let is_known = match (a, factors) {
            (Element::I8, Element::I32 | Element::F32) => c == factors,
            (Element::F16 | Element::Bf16, Element::F32) => c == a || c == factors,
            (Element::F16 | Element::F32 | Element::F64, _) => c == a && factors == a,
            _ => false,
        };
        require!(CUDA_ERROR_NOT_SUPPORTED: a == b && is_known, "cuBLAS does not multiply {a:?} and {b:?} into {c:?} with {factors:?} sums");
        Ok(Self([a, b, c], factors))
    }
}

fn gemm(
    call: &Call,
    handle: u64,
    sizes: [i32; 3],
    factors: [In<u8>; 2],
    [a, b, c]: [GivenOperand; 3],
    batch: Batch,
    types: Types,
) -> Result {
    let ([m, n, k], work) = (sizes, BlasCall::of(call, handle)?);
    let (Batch::Strided(count) | Batch::Listed(count)) = batch;
    require!(count >= 0, "the batch's size is negative");
    let is_listed = matches!(batch, Batch::Listed(_));
    let Types([a_type, b_type, c_type], factor_type) = types;
    let matrices = [
        a.check('A', [m, k], a_type)?,
        b.check('B', [k, n], b_type)?,
        c.check('C', [m, n], c_type)?,
    ];
    if m == 0 || n == 0 || count == 0 {
        return Ok(());
    }
    if factor_type == Element::I32 {
        let starts = [&a, &b].map(|it| if is_listed { 0 } else { it.address });
        let is_aligned = (starts[0] | starts[1] | (a.leading | b.leading) as u64).is_multiple_of(4);
        require!(CUDA_ERROR_NOT_SUPPORTED: is_aligned, "with I32 sums, the addresses and leading dimensions of A and B must be multiples of 4");
    }
    let [alpha, beta] = factors.map(|factor| work.factor(factor, factor_type));
    let (alpha, beta, batch) = (alpha?, beta?, count as u64);
    work.submit_with_workspace(Arc::new(Gemm {
        matrices,
        alpha,
        beta,
        sums: factor_type,
        batch,
        is_listed,
    }))
}

/// A vector with a step is a matrix of one row.
fn row(address: u64, step: i32, stride: i64) -> GivenOperand {
    GivenOperand {
        is_reversed: step < 0,
        ..given(address, AS_STORED, step.saturating_abs(), stride)
    }
}

/// Computes the transpose of `A * x`, since that is a row.
fn gemv(
    call: &Call,
    handle: u64,
    [m, n]: [i32; 2],
    factors: [In<u8>; 2],
    [a, x, y]: [GivenOperand; 3],
    batch: Batch,
    element: Element,
) -> Result {
    // Unlike `gemm`, it leaves `y` as it is if there is nothing to add up, and looks at no other argument.
    if m == 0 || n == 0 {
        return BlasCall::of(call, handle).map(drop);
    }
    let sizes = if a.operation == AS_STORED { [1, m, n] } else { [1, n, m] };
    let a = GivenOperand { operation: opposite_of(a.operation)?, ..a };
    gemm(call, handle, sizes, factors, [x, a, y], batch, Types::all(element))
}

routines! { call, element;
    fn cublasSgemm_v2: F32 | cublasDgemm_v2: F64 | cublasHgemm: F16 (
        handle: u64, transa: u32, transb: u32, m: i32, n: i32, k: i32,
        alpha: In<u8>, a: u64, lda: i32, b: u64, ldb: i32, beta: In<u8>, c: u64, ldc: i32,
    ) {
        let matrices = [given(a, transa, lda, 0), given(b, transb, ldb, 0), given(c, AS_STORED, ldc, 0)];
        gemm(call, handle, [m, n, k], [alpha, beta], matrices, SINGLE, Types::all(element))
    }

    fn cublasSgemmBatched: F32 | cublasDgemmBatched: F64 | cublasHgemmBatched: F16 (
        handle: u64, transa: u32, transb: u32, m: i32, n: i32, k: i32,
        alpha: In<u8>, a: u64, lda: i32, b: u64, ldb: i32, beta: In<u8>, c: u64, ldc: i32, count: i32,
    ) {
        let matrices = [given(a, transa, lda, 0), given(b, transb, ldb, 0), given(c, AS_STORED, ldc, 0)];
        gemm(call, handle, [m, n, k], [alpha, beta], matrices, Batch::Listed(count), Types::all(element))
    }

    fn cublasSgemmStridedBatched: F32 | cublasDgemmStridedBatched: F64 | cublasHgemmStridedBatched: F16 (
        handle: u64, transa: u32, transb: u32, m: i32, n: i32, k: i32,
        alpha: In<u8>, a: u64, lda: i32, stride_a: i64, b: u64, ldb: i32, stride_b: i64,
        beta: In<u8>, c: u64, ldc: i32, stride_c: i64, count: i32,
    ) {
        let matrices = [given(a, transa, lda, stride_a), given(b, transb, ldb, stride_b), given(c, AS_STORED, ldc, stride_c)];
        gemm(call, handle, [m, n, k], [alpha, beta], matrices, Batch::Strided(count), Types::all(element))
    }

    fn cublasSgemmEx(
        handle: u64, transa: u32, transb: u32, m: i32, n: i32, k: i32,
        alpha: In<u8>, a: u64, a_type: u32, lda: i32, b: u64, b_type: u32, ldb: i32,
        beta: In<u8>, c: u64, c_type: u32, ldc: i32,
    ) {
        const IN_F32: u32 = 68;
        cublasGemmEx(call, handle, transa, transb, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, IN_F32, -1)
    }

    fn cublasGemmEx(
        handle: u64, transa: u32, transb: u32, m: i32, n: i32, k: i32,
        alpha: In<u8>, a: u64, a_type: u32, lda: i32, b: u64, b_type: u32, ldb: i32,
        beta: In<u8>, c: u64, c_type: u32, ldc: i32, compute: u32, algorithm: i32,
    ) {
        let matrices = [given(a, transa, lda, 0), given(b, transb, ldb, 0), given(c, AS_STORED, ldc, 0)];
        let types = Types::by_number([a_type, b_type, c_type], compute, algorithm)?;
        gemm(call, handle, [m, n, k], [alpha, beta], matrices, SINGLE, types)
    }

    fn cublasGemmBatchedEx(
        handle: u64, transa: u32, transb: u32, m: i32, n: i32, k: i32,
        alpha: In<u8>, a: u64, a_type: u32, lda: i32, b: u64, b_type: u32, ldb: i32,
        beta: In<u8>, c: u64, c_type: u32, ldc: i32, count: i32, compute: u32, algorithm: i32,
    ) {
        let matrices = [given(a, transa, lda, 0), given(b, transb, ldb, 0), given(c, AS_STORED, ldc, 0)];
        let types = Types::by_number([a_type, b_type, c_type], compute, algorithm)?;
        gemm(call, handle, [m, n, k], [alpha, beta], matrices, Batch::Listed(count), types)
    }

    fn cublasGemmStridedBatchedEx(
        handle: u64, transa: u32, transb: u32, m: i32, n: i32, k: i32,
        alpha: In<u8>, a: u64, a_type: u32, lda: i32, stride_a: i64, b: u64, b_type: u32, ldb: i32, stride_b: i64,
        beta: In<u8>, c: u64, c_type: u32, ldc: i32, stride_c: i64, count: i32, compute: u32, algorithm: i32,
    ) {
        let matrices = [given(a, transa, lda, stride_a), given(b, transb, ldb, stride_b), given(c, AS_STORED, ldc, stride_c)];
        let types = Types::by_number([a_type, b_type, c_type], compute, algorithm)?;
        gemm(call, handle, [m, n, k], [alpha, beta], matrices, Batch::Strided(count), types)
    }

    fn cublasSgemv_v2: F32 | cublasDgemv_v2: F64 (
        handle: u64, trans: u32, m: i32, n: i32,
        alpha: In<u8>, a: u64, lda: i32, x: u64, incx: i32, beta: In<u8>, y: u64, incy: i32,
    ) {
        let operands = [given(a, trans, lda, 0), row(x, incx, 0), row(y, incy, 0)];
        gemv(call, handle, [m, n], [alpha, beta], operands, SINGLE, element)
    }

    fn cublasSgemvBatched: F32 | cublasDgemvBatched: F64 (
        handle: u64, trans: u32, m: i32, n: i32,
        alpha: In<u8>, a: u64, lda: i32, x: u64, incx: i32, beta: In<u8>, y: u64, incy: i32, count: i32,
    ) {
        let operands = [given(a, trans, lda, 0), row(x, incx, 0), row(y, incy, 0)];
        gemv(call, handle, [m, n], [alpha, beta], operands, Batch::Listed(count), element)
    }

    fn cublasSgemvStridedBatched: F32 | cublasDgemvStridedBatched: F64 (
        handle: u64, trans: u32, m: i32, n: i32,
        alpha: In<u8>, a: u64, lda: i32, stride_a: i64, x: u64, incx: i32, stride_x: i64,
        beta: In<u8>, y: u64, incy: i32, stride_y: i64, count: i32,
    ) {
        let operands = [given(a, trans, lda, stride_a), row(x, incx, stride_x), row(y, incy, stride_y)];
        gemv(call, handle, [m, n], [alpha, beta], operands, Batch::Strided(count), element)
    }

    /// Adds the product of a column and a row to `A`.
    fn cublasSger_v2: F32 | cublasDger_v2: F64 (
        handle: u64, m: i32, n: i32, alpha: In<u8>, x: u64, incx: i32, y: u64, incy: i32, a: u64, lda: i32,
    ) {
        let work = BlasCall::of(call, handle)?;
        let matrices = [
            GivenOperand { operation: TRANSPOSE, ..row(x, incx, 0) }.check('x', [m, 1], element)?,
            row(y, incy, 0).check('y', [1, n], element)?,
            given(a, AS_STORED, lda, 0).check('A', [m, n], element)?,
        ];
        if m == 0 || n == 0 {
            return Ok(());
        }
        let alpha = work.factor(alpha, element)?;
        work.submit(Gemm { matrices, alpha, beta: Factor::Value(1.0), sums: element, batch: 1, is_listed: false })
    }
}
