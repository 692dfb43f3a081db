//! The routines that give one number. The arguments have their names in BLAS.

use std::sync::{Arc, OnceLock};

use super::operands::{BlasCall, check_vector_types, numbered_element, sole_vector, vector};
use crate::abi::Out;
use crate::api::call::Call;
use crate::api::sessions::is_hidden_from_host;
use crate::error::{Result, require};
use crate::routines::element::RoutineElement;
use crate::routines::operand::Vector;
use crate::routines::reduction::{BlasReduction, Measure, ResultPlace};

/// Waits for the stream unless the pointer mode is the device's.
fn reduce(
    call: &Call,
    handle: u64,
    measure: Measure,
    vector: Option<Vector>,
    (result, element): (Out<u8>, RoutineElement),
) -> Result {
    let work = BlasCall::of(call, handle)?;
    // Only a dot product is copied out, so that device memory does for it in either pointer mode.
    let is_copied = matches!(measure, Measure::DotProductWith(_));
    require!(CUDA_ERROR_MAP_FAILED: !(is_copied && result.is_null()), "the result's address is null");
    let is_hidden = is_hidden_from_host(call, result.address())?;
    require!(
        work.has_scalars_on_device() || is_copied || !is_hidden,
        "the result is in device memory, but the pointer mode is the host's"
    );
    let target = match work.has_scalars_on_device() || is_hidden {
        true => ResultPlace::Device(Vector::scalar(result.address(), element)),
        false => ResultPlace::Host(OnceLock::new()),
    };
    let reduction = Arc::new(BlasReduction { measure, vector, target });
    work.submit_reduction(reduction.clone())?;
    if !work.has_scalars_on_device() {
        work.wait()?;
    }
    let ResultPlace::Host(value) = &reduction.target else { return Ok(()) };
    result.set_all(element.encode([value.get().copied().unwrap_or_default()].into_iter()))
}

fn dot(
    call: &Call,
    handle: u64,
    [x, y]: [Option<Vector>; 2],
    result: (Out<u8>, RoutineElement),
) -> Result {
    // Without elements, each measure gives 0.
    reduce(call, handle, y.map_or(Measure::Norm, Measure::DotProductWith), x, result)
}

routines! { call, element;
    fn cublasSdot_v2: F32 | cublasDdot_v2: F64 (handle: u64, n: i32, x: u64, incx: i32, y: u64, incy: i32, result: Out<u8>) {
        dot(call, handle, [vector(x, element, n, incx), vector(y, element, n, incy)], (result, element))
    }

    fn cublasDotEx(
        handle: u64, n: i32, x: u64, x_type: u32, incx: i32, y: u64, y_type: u32, incy: i32,
        result: Out<u8>, result_type: u32, execution: u32,
    ) {
        check_vector_types(&[x_type, y_type, result_type], &[execution])?;
        let vectors = [vector(x, numbered_element(x_type)?, n, incx), vector(y, numbered_element(y_type)?, n, incy)];
        dot(call, handle, vectors, (result, numbered_element(result_type)?))
    }

    fn cublasSnrm2_v2: F32 | cublasDnrm2_v2: F64 (handle: u64, n: i32, x: u64, incx: i32, result: Out<u8>) {
        reduce(call, handle, Measure::Norm, sole_vector(x, element, n, incx), (result, element))
    }

    fn cublasNrm2Ex(handle: u64, n: i32, x: u64, x_type: u32, incx: i32, result: Out<u8>, result_type: u32, execution: u32) {
        check_vector_types(&[x_type, result_type], &[execution])?;
        let x = sole_vector(x, numbered_element(x_type)?, n, incx);
        reduce(call, handle, Measure::Norm, x, (result, numbered_element(result_type)?))
    }

    fn cublasSasum_v2: F32 | cublasDasum_v2: F64 (handle: u64, n: i32, x: u64, incx: i32, result: Out<u8>) {
        reduce(call, handle, Measure::SumOfMagnitudes, sole_vector(x, element, n, incx), (result, element))
    }

    fn cublasIsamax_v2: F32 | cublasIdamax_v2: F64 (handle: u64, n: i32, x: u64, incx: i32, result: Out<u8>) {
        let x = sole_vector(x, element, n, incx);
        reduce(call, handle, Measure::PlaceOfLargest, x, (result, RoutineElement::I32))
    }

    fn cublasIsamin_v2: F32 | cublasIdamin_v2: F64 (handle: u64, n: i32, x: u64, incx: i32, result: Out<u8>) {
        let x = sole_vector(x, element, n, incx);
        reduce(call, handle, Measure::PlaceOfSmallest, x, (result, RoutineElement::I32))
    }
}
