//! The routines that scale, add and copy. The arguments have their names in BLAS.

use super::operands::{
    AS_STORED, BlasCall, check_vector_types, given, numbered_element, sole_vector, vector,
};
use crate::abi::In;
use crate::error::{Refusal, Result, require};
use crate::routines::element::RoutineElement;
use crate::routines::elementwise::{DiagonalProduct, MatrixSum, VectorUpdate};
use crate::routines::operand::Vector;

fn axpy(
    work: BlasCall,
    (alpha, of): (In<u8>, RoutineElement),
    [x, y]: [Option<Vector>; 2],
) -> Result {
    let Some((x, y)) = x.zip(y) else { return Ok(()) };
    work.submit(VectorUpdate::Add { alpha: work.factor(alpha, of)?, x, y })
}

fn scal(work: BlasCall, (alpha, of): (In<u8>, RoutineElement), x: Option<Vector>) -> Result {
    x.map_or(Ok(()), |x| work.submit(VectorUpdate::Scale { alpha: work.factor(alpha, of)?, x }))
}

routines! { call, element;
    fn cublasSaxpy_v2: F32 | cublasDaxpy_v2: F64 (handle: u64, n: i32, alpha: In<u8>, x: u64, incx: i32, y: u64, incy: i32) {
        axpy(BlasCall::of(call, handle)?, (alpha, element), [vector(x, element, n, incx), vector(y, element, n, incy)])
    }

    fn cublasAxpyEx(
        handle: u64, n: i32, alpha: In<u8>, alpha_type: u32,
        x: u64, x_type: u32, incx: i32, y: u64, y_type: u32, incy: i32, execution: u32,
    ) {
        check_vector_types(&[x_type, y_type], &[alpha_type, execution])?;
        let vectors = [vector(x, numbered_element(x_type)?, n, incx), vector(y, numbered_element(y_type)?, n, incy)];
        axpy(BlasCall::of(call, handle)?, (alpha, numbered_element(alpha_type)?), vectors)
    }

    fn cublasSscal_v2: F32 | cublasDscal_v2: F64 (handle: u64, n: i32, alpha: In<u8>, x: u64, incx: i32) {
        scal(BlasCall::of(call, handle)?, (alpha, element), sole_vector(x, element, n, incx))
    }

    fn cublasScalEx(handle: u64, n: i32, alpha: In<u8>, alpha_type: u32, x: u64, x_type: u32, incx: i32, execution: u32) {
        check_vector_types(&[x_type], &[alpha_type, execution])?;
        let x = sole_vector(x, numbered_element(x_type)?, n, incx);
        scal(BlasCall::of(call, handle)?, (alpha, numbered_element(alpha_type)?), x)
    }

    fn cublasScopy_v2: F32 | cublasDcopy_v2: F64 (handle: u64, n: i32, x: u64, incx: i32, y: u64, incy: i32) {
        let work = BlasCall::of(call, handle)?;
        let vectors = vector(x, element, n, incx).zip(vector(y, element, n, incy));
        vectors.map_or(Ok(()), |(x, y)| work.submit(VectorUpdate::Copy { x, y }))
    }

    fn cublasSswap_v2: F32 | cublasDswap_v2: F64 (handle: u64, n: i32, x: u64, incx: i32, y: u64, incy: i32) {
        let work = BlasCall::of(call, handle)?;
        let vectors = vector(x, element, n, incx).zip(vector(y, element, n, incy));
        vectors.map_or(Ok(()), |(x, y)| work.submit(VectorUpdate::Swap { x, y }))
    }

    fn cublasSgeam: F32 | cublasDgeam: F64 (
        handle: u64, transa: u32, transb: u32, m: i32, n: i32,
        alpha: In<u8>, a: u64, lda: i32, beta: In<u8>, b: u64, ldb: i32, c: u64, ldc: i32,
    ) {
        let work = BlasCall::of(call, handle)?;
        let a = given(a, transa, lda, 0).check('A', [m, n], element)?;
        let b = given(b, transb, ldb, 0).check('B', [m, n], element)?;
        let sum = given(c, AS_STORED, ldc, 0).check('C', [m, n], element)?;
        if sum.size() == 0 {
            return Ok(());
        }
        if alpha.is_null() || beta.is_null() {
            return Err(Refusal::unsupported("a null `alpha` or `beta`, whose result cuBLAS does not define"));
        }
        for term in [a, b].iter().filter(|term| term.address == sum.address) {
            require!(!term.is_transposed && term.leading == sum.leading, "C is also a term, which is stored in another way");
        }
        work.submit(MatrixSum { terms: [(work.factor(alpha, element)?, a), (work.factor(beta, element)?, b)], sum })
    }

    fn cublasSdgmm: F32 | cublasDdgmm: F64 (
        handle: u64, side: u32, m: i32, n: i32, a: u64, lda: i32, x: u64, incx: i32, c: u64, ldc: i32,
    ) {
        let work = BlasCall::of(call, handle)?;
        require!(side <= 1, "there is no side {side}");
        let matrix = given(a, AS_STORED, lda, 0).check('A', [m, n], element)?;
        let product = given(c, AS_STORED, ldc, 0).check('C', [m, n], element)?;
        let is_diagonal_on_left = side == 0;
        let diagonal = vector(x, element, if is_diagonal_on_left { m } else { n }, incx);
        let Some(diagonal) = diagonal.filter(|_| product.size() > 0) else { return Ok(()) };
        work.submit(DiagonalProduct { matrix, diagonal, is_diagonal_on_left, product })
    }
}
