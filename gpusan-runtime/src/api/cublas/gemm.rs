//! The forms of `gemm`, `gemv` and `ger`. The arguments have their names in BLAS.

use super::kernels::{ComputeType, Strictness, check_integer_product};
use super::operands::{
    AS_STORED, BlasCall, GivenOperand, TRANSPOSE, given, numbered_element, opposite_of,
};
use crate::abi::In;
use crate::api::call::Call;
use crate::error::{Code, Refusal, Result, require};
use crate::routines::element::RoutineElement;
use crate::routines::epilogue::Epilogue;
use crate::routines::gemm::Gemm;
use crate::routines::operand::{BlasMatrix, Factor};
use crate::routines::product::Precision;

const AUTOTUNE: i32 = 999;

#[derive(Clone, Copy, PartialEq)]
enum Batch {
    Single,
    Strided(i32),
    Listed(i32),
}

/// The types of `A`, `B` and `C`, and the compute type if it is one.
#[derive(Clone, Copy)]
struct Types([RoutineElement; 3], Option<ComputeType>);

impl Types {
    fn all(element: RoutineElement) -> Result<Self> {
        Ok(Self([element; 3], Some(ComputeType::usual(element))))
    }

    /// From three `cudaDataType`s and a `cublasComputeType_t`. No algorithm changes the result.
    fn by_number(data: [u32; 3], compute: u32, algorithm: i32) -> Result<Self> {
        require!(
            matches!(algorithm, -1..=23 | 99..=115 | AUTOTUNE),
            "there is no algorithm {algorithm}"
        );
        let [a, b, c] = data.map(numbered_element);
        Ok(Self([a?, b?, c?], ComputeType::or_data_type(compute)))
    }

    fn refusal(self) -> Refusal {
        let Self([a, b, c], compute) = self;
        let sums = compute.map_or("unknown".into(), |it| format!("{:?}", it.sums));
        let reason =
            format!("cuBLAS does not multiply {a:?} and {b:?} into {c:?} with {sums} sums");
        Refusal::misuse(Code::CUDA_ERROR_NOT_SUPPORTED, reason)
    }

    /// The compute type, if cuBLAS has kernels for these types.
    fn check(self) -> Result<ComputeType> {
        let Self([a, b, c], compute) = self;
        if a.is_fp8() {
            return Err(Refusal::unsupported("FP8 outside cuBLASLt"));
        }
        compute.filter(|it| a == b && it.multiplies(a, c)).ok_or_else(|| self.refusal())
    }

    /// The part of that which the batched forms check even for an empty product.
    fn check_early(self) -> Result {
        let Self([a, b, _], compute) = self;
        let is_never_summed =
            |it: ComputeType| matches!(it.sums, RoutineElement::Bf16 | RoutineElement::I8);
        if a != b && !a.is_fp8() || compute.is_some_and(is_never_summed) {
            return Err(self.refusal());
        }
        require!(compute.is_some(), "the compute type is unknown");
        Ok(())
    }
}

/// The checks are in cuBLAS's order, which decides the status of a call with several mistakes.
fn gemm(
    call: &Call,
    handle: u64,
    [m, n, k]: [i32; 3],
    factors: [In<u8>; 2],
    [a, b, c]: [GivenOperand; 3],
    batch: Batch,
    types: Result<Types>,
) -> Result {
    let (work, types @ Types([a_type, b_type, c_type], _)) = (BlasCall::of(call, handle)?, types?);
    let count = match batch {
        Batch::Single => 1,
        Batch::Strided(count) | Batch::Listed(count) => types.check_early().map(|()| count)?,
    };
    require!(count >= 0, "the batch's size is negative");
    let matrices @ [a, b, c] = [
        a.check('A', [m, k], a_type)?,
        b.check('B', [k, n], b_type)?,
        c.check('C', [m, n], c_type)?,
    ];
    let is_empty = m == 0 || n == 0 || count == 0;
    if is_empty && batch != Batch::Single {
        return Ok(());
    }
    let mut compute = types.check()?;
    if is_empty {
        return Ok(());
    }
    if compute.strictness == Strictness::Usual {
        compute.strictness = work.strictness();
    }
    let [alpha, beta] = factors.map(|factor| work.factor(factor, compute.sums));
    let gemm = Gemm {
        matrices: [a, b, c, c],
        alpha: alpha?,
        beta: beta?,
        precision: compute.precision(a_type, call.runtime.settings.arch),
        batch: count as u64,
        is_listed: matches!(batch, Batch::Listed(_)),
        epilogue: Epilogue::default(),
    };
    let has_product = k > 0 && !gemm.alpha.is(0.0);
    if !has_product && gemm.beta.is(1.0) {
        return Ok(());
    }
    for (name, matrix) in ('A'..).zip(matrices).skip(if has_product { 0 } else { 2 }) {
        require!(matrix.address != 0, "{name} is null");
        // A batch's kernel is launched all the same, and fails.
        let is_aligned = batch != Batch::Single || matrix.is_aligned();
        require!(CUDA_ERROR_NOT_SUPPORTED: is_aligned, "the address of {name} is not a multiple of its element's size");
    }
    if compute.sums == RoutineElement::I32 && (has_product || gemm.is_listed) {
        let unseen =
            |it: BlasMatrix| if gemm.is_listed { BlasMatrix { address: 0, ..it } } else { it };
        check_integer_product(matrices.map(unseen), gemm.batch)?;
    }
    work.submit_product(gemm)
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
    element: RoutineElement,
) -> Result {
    // Unlike `gemm`, it leaves `y` as it is if there is nothing to add up, and looks at no other argument.
    if m <= 0 || n <= 0 {
        return BlasCall::of(call, handle).map(drop);
    }
    let sizes = if a.operation == AS_STORED { [1, m, n] } else { [1, n, m] };
    let a = GivenOperand { operation: opposite_of(a.operation)?, is_vector: sizes[1] == 1, ..a };
    let [x, y] = [x, y].map(|it| GivenOperand { is_vector: true, ..it });
    gemm(call, handle, sizes, factors, [x, a, y], batch, Types::all(element))
}

routines! { call, element;
    fn cublasSgemm_v2: F32 | cublasDgemm_v2: F64 | cublasHgemm: F16 (
        handle: u64, transa: u32, transb: u32, m: i32, n: i32, k: i32,
        alpha: In<u8>, a: u64, lda: i32, b: u64, ldb: i32, beta: In<u8>, c: u64, ldc: i32,
    ) {
        let matrices = [given(a, transa, lda, 0), given(b, transb, ldb, 0), given(c, AS_STORED, ldc, 0)];
        gemm(call, handle, [m, n, k], [alpha, beta], matrices, Batch::Single, Types::all(element))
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
        BlasCall::of(call, handle)?;
        Types::by_number([a_type, b_type, c_type], IN_F32, -1)?.check()?;
        cublasGemmEx(call, handle, transa, transb, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, IN_F32, -1)
    }

    fn cublasGemmEx(
        handle: u64, transa: u32, transb: u32, m: i32, n: i32, k: i32,
        alpha: In<u8>, a: u64, a_type: u32, lda: i32, b: u64, b_type: u32, ldb: i32,
        beta: In<u8>, c: u64, c_type: u32, ldc: i32, compute: u32, algorithm: i32,
    ) {
        let matrices = [given(a, transa, lda, 0), given(b, transb, ldb, 0), given(c, AS_STORED, ldc, 0)];
        let types = Types::by_number([a_type, b_type, c_type], compute, algorithm);
        gemm(call, handle, [m, n, k], [alpha, beta], matrices, Batch::Single, types)
    }

    fn cublasGemmBatchedEx(
        handle: u64, transa: u32, transb: u32, m: i32, n: i32, k: i32,
        alpha: In<u8>, a: u64, a_type: u32, lda: i32, b: u64, b_type: u32, ldb: i32,
        beta: In<u8>, c: u64, c_type: u32, ldc: i32, count: i32, compute: u32, algorithm: i32,
    ) {
        let matrices = [given(a, transa, lda, 0), given(b, transb, ldb, 0), given(c, AS_STORED, ldc, 0)];
        let types = Types::by_number([a_type, b_type, c_type], compute, algorithm);
        gemm(call, handle, [m, n, k], [alpha, beta], matrices, Batch::Listed(count), types)
    }

    fn cublasGemmStridedBatchedEx(
        handle: u64, transa: u32, transb: u32, m: i32, n: i32, k: i32,
        alpha: In<u8>, a: u64, a_type: u32, lda: i32, stride_a: i64, b: u64, b_type: u32, ldb: i32, stride_b: i64,
        beta: In<u8>, c: u64, c_type: u32, ldc: i32, stride_c: i64, count: i32, compute: u32, algorithm: i32,
    ) {
        let matrices = [given(a, transa, lda, stride_a), given(b, transb, ldb, stride_b), given(c, AS_STORED, ldc, stride_c)];
        let types = Types::by_number([a_type, b_type, c_type], compute, algorithm);
        require!(CUDA_ERROR_UNKNOWN: algorithm != AUTOTUNE || stride_c >= 0 || count < 2, "`CUBLAS_GEMM_AUTOTUNE` fails if C has a negative stride");
        gemm(call, handle, [m, n, k], [alpha, beta], matrices, Batch::Strided(count), types)
    }

    fn cublasSgemv_v2: F32 | cublasDgemv_v2: F64 (
        handle: u64, trans: u32, m: i32, n: i32,
        alpha: In<u8>, a: u64, lda: i32, x: u64, incx: i32, beta: In<u8>, y: u64, incy: i32,
    ) {
        let operands = [given(a, trans, lda, 0), row(x, incx, 0), row(y, incy, 0)];
        gemv(call, handle, [m, n], [alpha, beta], operands, Batch::Single, element)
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
        let [x, y, a] = [
            GivenOperand { operation: TRANSPOSE, ..row(x, incx, 0) }.check('x', [m, 1], element)?,
            row(y, incy, 0).check('y', [1, n], element)?,
            given(a, AS_STORED, lda, 0).check('A', [m, n], element)?,
        ];
        if m == 0 || n == 0 {
            return Ok(());
        }
        let (alpha, beta) = (work.factor(alpha, element)?, Factor::Value(1.0));
        let (precision, epilogue) = (Precision::Full, Epilogue::default());
        work.submit(Gemm { matrices: [x, y, a, a], alpha, beta, precision, batch: 1, is_listed: false, epilogue })
    }
}
