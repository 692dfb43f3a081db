//! The forms of `gemm` and `gemv`, for real numbers. The arguments have their names in BLAS.

use std::sync::Arc;

use super::{Cublas, SESSIONS};
use crate::device::command::Command;
use crate::entry::arguments::In;
use crate::entry::call::Call;
use crate::error::{Refusal, Result, require};
use crate::routines::element::Element;
use crate::routines::gemm::{Factor, Gemm, Matrix};

/// The numbers of `cublasOperation_t`. For real numbers, the conjugate transpose is the transpose.
const AS_STORED: u32 = 0;
const TRANSPOSE: u32 = 1;
const CONJUGATE_TRANSPOSE: u32 = 2;

/// A matrix as a call gives it.
struct Given {
    address: u64,
    operation: u32,
    leading: i32,
    stride: i64,
}

fn given(address: u64, operation: u32, leading: i32, stride: i64) -> Given {
    Given { address, operation, leading, stride }
}

enum Batch {
    Strided(i32),
    Listed(i32),
}

const SINGLE: Batch = Batch::Strided(1);

/// The types of `A`, `B` and `C`, and that of `alpha` and `beta`.
struct Types([Element; 3], Element);

impl Types {
    /// The one type that the letter after `cublas` names.
    fn by_name(call: &Call) -> Self {
        let element = match call.function.trim_start_matches("cublas").as_bytes() {
            [b'H', ..] => Element::F16,
            [b'D', ..] => Element::F64,
            _ => Element::F32,
        };
        Self([element; 3], element)
    }

    /// From three `cudaDataType`s and a `cublasComputeType_t`.
    fn by_number(data: [u32; 3], compute: u32) -> Result<Self> {
        let element = |number| match number {
            0 => Ok(Element::F32),
            1 => Ok(Element::F64),
            2 => Ok(Element::F16),
            3 => Ok(Element::I8),
            10 => Ok(Element::I32),
            14 => Ok(Element::Bf16),
            _ => Err(Refusal::unsupported(format!("matrices of the data type {number}"))),
        };
        let factors = match compute {
            64 | 65 => Element::F16,
            68 | 69 | 74 | 75 | 77 | 78 => Element::F32,
            70 | 71 | 79 => Element::F64,
            72 | 73 => Element::I32,
            // Older code passes a data type here.
            number => element(number)?,
        };
        let [a, b, c] = [element(data[0])?, element(data[1])?, element(data[2])?];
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

impl Given {
    /// `name` is its letter, and the sizes are those of what is multiplied.
    fn check(&self, name: char, [rows, columns]: [i32; 2], element: Element) -> Result<Matrix> {
        let Given { address, operation, leading, stride } = *self;
        require!(operation <= CONJUGATE_TRANSPOSE, "there is no operation {operation}");
        let is_transposed = operation != AS_STORED;
        let stored_rows = if is_transposed { columns } else { rows };
        require!(
            leading >= stored_rows.max(1),
            "{name} has {stored_rows} rows as it is stored, and its leading dimension is {leading}"
        );
        let stride = stride.try_into().map_err(|_| Refusal::unsupported("negative strides"))?;
        Ok(Matrix { address, element, leading: leading as u64, stride, is_transposed })
    }
}

fn gemm(
    call: &Call,
    handle: u64,
    sizes: [i32; 3],
    factors: [In<u8>; 2],
    [a, b, c]: [Given; 3],
    batch: Batch,
    types: Types,
) -> Result {
    let ([m, n, k], session) = (sizes, SESSIONS.get(handle)?);
    let (Batch::Strided(count) | Batch::Listed(count)) = batch;
    require!(m.min(n).min(k).min(count) >= 0, "a size is negative");
    let Types([a_type, b_type, c_type], factor_type) = types;
    let matrices = [
        a.check('A', [m, k], a_type)?,
        b.check('B', [k, n], b_type)?,
        c.check('C', [m, n], c_type)?,
    ];
    if m == 0 || n == 0 || count == 0 {
        return Ok(());
    }
    let [alpha, beta] = factors.map(|factor| {
        let address = factor.address();
        if session.has_factors_on_device {
            return Ok(Factor::OnDevice(address, factor_type));
        }
        let driver = call.driver()?;
        let is_on_device = driver
            .host
            .allocations
            .live_at(address)
            .is_some_and(|it| !it.region.kind.is_host_visible());
        require!(
            !is_on_device,
            "`alpha` or `beta` is in device memory, but the pointer mode is the host's"
        );
        Ok(Factor::Value(
            factor_type.decode(factor.bytes(factor_type.bytes() as usize)?, |it| it)[0],
        ))
    });
    let (sizes, is_listed) = (sizes.map(|size| size as u64), matches!(batch, Batch::Listed(_)));
    let gemm = Gemm { sizes, matrices, alpha: alpha?, beta: beta?, batch: count as u64, is_listed };
    let (mut driver, stream) = call.stream(session.stream)?;
    driver.submit(stream, Command::Routine(Arc::new(gemm)), call.site())
}

entry_points! { Cublas, call;
    fn cublasSgemm_v2 | cublasDgemm_v2 | cublasHgemm(
        handle: u64, transa: u32, transb: u32, m: i32, n: i32, k: i32,
        alpha: In<u8>, a: u64, lda: i32, b: u64, ldb: i32, beta: In<u8>, c: u64, ldc: i32,
    ) {
        let matrices = [given(a, transa, lda, 0), given(b, transb, ldb, 0), given(c, AS_STORED, ldc, 0)];
        gemm(call, handle, [m, n, k], [alpha, beta], matrices, SINGLE, Types::by_name(call))
    }

    fn cublasSgemmBatched | cublasDgemmBatched | cublasHgemmBatched(
        handle: u64, transa: u32, transb: u32, m: i32, n: i32, k: i32,
        alpha: In<u8>, a: u64, lda: i32, b: u64, ldb: i32, beta: In<u8>, c: u64, ldc: i32, count: i32,
    ) {
        let matrices = [given(a, transa, lda, 0), given(b, transb, ldb, 0), given(c, AS_STORED, ldc, 0)];
        gemm(call, handle, [m, n, k], [alpha, beta], matrices, Batch::Listed(count), Types::by_name(call))
    }

    fn cublasSgemmStridedBatched | cublasDgemmStridedBatched | cublasHgemmStridedBatched(
        handle: u64, transa: u32, transb: u32, m: i32, n: i32, k: i32,
        alpha: In<u8>, a: u64, lda: i32, stride_a: i64, b: u64, ldb: i32, stride_b: i64,
        beta: In<u8>, c: u64, ldc: i32, stride_c: i64, count: i32,
    ) {
        let matrices = [given(a, transa, lda, stride_a), given(b, transb, ldb, stride_b), given(c, AS_STORED, ldc, stride_c)];
        gemm(call, handle, [m, n, k], [alpha, beta], matrices, Batch::Strided(count), Types::by_name(call))
    }

    fn cublasSgemmEx(
        handle: u64, transa: u32, transb: u32, m: i32, n: i32, k: i32,
        alpha: In<u8>, a: u64, a_type: u32, lda: i32, b: u64, b_type: u32, ldb: i32,
        beta: In<u8>, c: u64, c_type: u32, ldc: i32,
    ) {
        const IN_F32: u32 = 68;
        cublasGemmEx(call, handle, transa, transb, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, IN_F32)
    }

    fn cublasGemmEx(
        handle: u64, transa: u32, transb: u32, m: i32, n: i32, k: i32,
        alpha: In<u8>, a: u64, a_type: u32, lda: i32, b: u64, b_type: u32, ldb: i32,
        beta: In<u8>, c: u64, c_type: u32, ldc: i32, compute: u32,
    ) {
        let matrices = [given(a, transa, lda, 0), given(b, transb, ldb, 0), given(c, AS_STORED, ldc, 0)];
        let types = Types::by_number([a_type, b_type, c_type], compute)?;
        gemm(call, handle, [m, n, k], [alpha, beta], matrices, SINGLE, types)
    }

    fn cublasGemmBatchedEx(
        handle: u64, transa: u32, transb: u32, m: i32, n: i32, k: i32,
        alpha: In<u8>, a: u64, a_type: u32, lda: i32, b: u64, b_type: u32, ldb: i32,
        beta: In<u8>, c: u64, c_type: u32, ldc: i32, count: i32, compute: u32,
    ) {
        let matrices = [given(a, transa, lda, 0), given(b, transb, ldb, 0), given(c, AS_STORED, ldc, 0)];
        let types = Types::by_number([a_type, b_type, c_type], compute)?;
        gemm(call, handle, [m, n, k], [alpha, beta], matrices, Batch::Listed(count), types)
    }

    fn cublasGemmStridedBatchedEx(
        handle: u64, transa: u32, transb: u32, m: i32, n: i32, k: i32,
        alpha: In<u8>, a: u64, a_type: u32, lda: i32, stride_a: i64, b: u64, b_type: u32, ldb: i32, stride_b: i64,
        beta: In<u8>, c: u64, c_type: u32, ldc: i32, stride_c: i64, count: i32, compute: u32,
    ) {
        let matrices = [given(a, transa, lda, stride_a), given(b, transb, ldb, stride_b), given(c, AS_STORED, ldc, stride_c)];
        let types = Types::by_number([a_type, b_type, c_type], compute)?;
        gemm(call, handle, [m, n, k], [alpha, beta], matrices, Batch::Strided(count), types)
    }

    /// A vector with a step is a matrix of one row, so this computes the transpose of `A * x`.
    fn cublasSgemv_v2 | cublasDgemv_v2(
        handle: u64, trans: u32, m: i32, n: i32,
        alpha: In<u8>, a: u64, lda: i32, x: u64, incx: i32, beta: In<u8>, y: u64, incy: i32,
    ) {
        require!(trans <= CONJUGATE_TRANSPOSE, "there is no operation {trans}");
        if incx.min(incy) < 0 {
            return Err(Refusal::unsupported("negative steps"));
        }
        let (sizes, flipped) = if trans == AS_STORED { ([1, m, n], TRANSPOSE) } else { ([1, n, m], AS_STORED) };
        let matrices = [given(x, AS_STORED, incx, 0), given(a, flipped, lda, 0), given(y, AS_STORED, incy, 0)];
        gemm(call, handle, sizes, [alpha, beta], matrices, SINGLE, Types::by_name(call))
    }
}
