//! Reads a product out of its descriptors. The checks are in cuBLASLt's order, which decides the
//! status of a call with several mistakes.

use super::descriptors::{LAYOUTS, LtAttributes, MATMULS, NO_TYPE, WHOLE_MATRIX, layout, matmul};
use crate::api::cublas::kernels::{
    ComputeType, Strictness, check_fp8_product, check_integer_product, multiplies_fp8,
};
use crate::api::cublas::operands::{AS_STORED, is_transpose, numbered_element};
use crate::error::{Code, Refusal, Result, require};
use crate::routines::element::RoutineElement;
use crate::routines::epilogue::{Activation, Epilogue};
use crate::routines::gemm::Gemm;
use crate::routines::operand::{BlasMatrix, Factor, Vector};

pub struct Problem {
    /// Column-major, so a row-major product is there as its transpose. Its factors are not yet set.
    pub gemm: Gemm,
    /// The type of `alpha` and `beta`.
    pub factor_type: RoutineElement,
    pub has_factors_on_device: bool,
    /// Whether `A` and `B` have changed places for that.
    pub is_row_major: bool,
}

fn by_name<T>(what: &str) -> Result<T> {
    Err(Refusal::unsupported(what))
}

fn as_unsupported(refusal: Refusal) -> Refusal {
    refusal.with_code(Code::CUDA_ERROR_NOT_SUPPORTED)
}

fn element_of(attributes: &LtAttributes, attribute: u32) -> Result<RoutineElement> {
    numbered_element(attributes.get(attribute) as u32)
}

/// The matrix that a layout describes, before any operation.
fn matrix(attributes: &LtAttributes, address: u64) -> Result<BlasMatrix> {
    if attributes.get(layout::ORDER) > 1 {
        return by_name("the tiled orders of a matrix");
    }
    if attributes.get(layout::BATCH_MODE) != 0 {
        return by_name("a batch given as a list of addresses");
    }
    Ok(BlasMatrix {
        address,
        element: element_of(attributes, layout::TYPE)?,
        shape: [layout::ROWS, layout::COLUMNS].map(|it| attributes.get(it)),
        leading: attributes.get(layout::LEADING),
        stride: attributes.get(layout::STRIDE) as i64,
        is_transposed: attributes.get(layout::ORDER) == 1,
        is_reversed: false,
    })
}

/// Gives the compute type, and the type of `alpha` and `beta`.
fn check_types(
    operation: &LtAttributes,
    elements @ [a, b, c, d]: [RoutineElement; 4],
    arch: u32,
) -> Result<(ComputeType, RoutineElement)> {
    let number = operation.get(matmul::COMPUTE_TYPE);
    let Some(compute) = ComputeType::numbered(number as u32) else {
        return Err(as_unsupported(Refusal::invalid(format!("there is no compute type {number}"))));
    };
    let sums = compute.sums;
    if compute.strictness == Strictness::Fast
        && [a, b] == [RoutineElement::F32; 2]
        && c == d
        && d != a
    {
        return by_name("TF32 products into another type, whose result cuBLASLt does not define");
    }
    let is_requantized =
        [a, sums, d] == [RoutineElement::I8, RoutineElement::I32, RoutineElement::I8];
    let is_known = match a.is_fp8() {
        true => multiplies_fp8(elements, compute, arch),
        false => compute.multiplies(a, d) || is_requantized,
    };
    require!(CUDA_ERROR_NOT_SUPPORTED: is_known, "on sm_{arch}, cuBLASLt does not multiply {a:?} and {b:?} into {d:?} with {sums:?} sums and a C of {c:?}");
    require!(a == b || a.is_fp8() && b.is_fp8(), "A holds {a:?}, and B {b:?}");
    require!(c == d || d.is_fp8(), "C holds {c:?}, and D {d:?}");
    let wanted = if is_requantized { RoutineElement::F32 } else { sums };
    let given = element_of(operation, matmul::SCALE_TYPE)?;
    require!(given == wanted, "the scale type is {given:?}, and {sums:?} sums need {wanted:?}");
    Ok((compute, wanted))
}

/// Gives whether there is a bias, and the activation.
fn epilogue_kind(operation: &LtAttributes) -> Result<(bool, Option<Activation>)> {
    const BIAS: u64 = 4;
    let number = operation.get(matmul::EPILOGUE);
    let activation = match number {
        1 | 4 => None,
        2 | 6 => Some(Activation::Relu),
        32 | 36 | 160 | 164 => Some(Activation::Gelu),
        130 | 134 | 136 | 152 | 192 | 208 | 256 | 512 => {
            return by_name("the epilogues for gradients, and ReLU's mask");
        }
        _ => return Err(Refusal::invalid(format!("there is no epilogue {number}"))),
    };
    Ok((number & BIAS != 0, activation))
}

fn bias(operation: &LtAttributes, [a, _, c, d]: [BlasMatrix; 4]) -> Result<BlasMatrix> {
    let element = match (a.element, c.element) {
        (input, RoutineElement::F32) if input.is_fp8() => RoutineElement::Bf16,
        (_, RoutineElement::I8) => RoutineElement::F32,
        (_, element) => element,
    };
    if operation.get(matmul::BIAS_TYPE) != NO_TYPE {
        let given = element_of(operation, matmul::BIAS_TYPE)?;
        let refusal = Refusal::invalid(format!("the bias holds {given:?}, not {element:?}"));
        if given != element {
            return Err(if a.element.is_fp8() { as_unsupported(refusal) } else { refusal });
        }
    }
    let (address, stride) =
        (operation.get(matmul::BIAS), operation.get(matmul::BIAS_STRIDE) as i64);
    Ok(BlasMatrix { address, element, shape: [d.shape[0], 1], leading: d.shape[0], stride, ..d })
}

/// The place for GELU's inputs, if the epilogue keeps them.
fn auxiliary(
    operation: &LtAttributes,
    [a, .., d]: [BlasMatrix; 4],
    batch: u64,
    is_row_major: bool,
) -> Result<Option<BlasMatrix>> {
    const AUXILIARY: u64 = 128;
    if operation.get(matmul::EPILOGUE) & AUXILIARY == 0 {
        return Ok(None);
    }
    let [address, leading, stride] =
        [matmul::AUXILIARY, matmul::AUXILIARY_LEADING, matmul::AUXILIARY_STRIDE]
            .map(|attribute| operation.get(attribute));
    let has_own_type = operation.get(matmul::AUXILIARY_TYPE) != NO_TYPE
        && element_of(operation, matmul::AUXILIARY_TYPE)? != d.element;
    let is_plain =
        matches!(a.element, RoutineElement::F16 | RoutineElement::Bf16 | RoutineElement::F32);
    if has_own_type || !is_plain || is_row_major || batch > 1 && (stride == 0 || d.stride <= 0) {
        return by_name(
            "a second output that is not like D, or for other than column-major floats of 16 or 32 bits",
        );
    }
    require!(
        leading as i64 >= d.shape[0] as i64 && (leading | stride).is_multiple_of(8),
        "the second output's leading dimension must be at least D's rows, and it and the stride multiples of 8"
    );
    Ok(Some(BlasMatrix { address, leading, stride: stride as i64, ..d }))
}

/// An epilogue with just the scales, and the place for the largest magnitude.
fn scales(operation: &LtAttributes, [a, .., d]: [RoutineElement; 4]) -> Result<Epilogue> {
    if matmul::SCALE_MODES.iter().any(|mode| operation.get(*mode) != 0) {
        return by_name("scales for rows or blocks");
    }
    let place = |attribute| {
        let address = operation.get(attribute);
        (address != 0).then(|| Vector::scalar(address, RoutineElement::F32))
    };
    let (scales, largest) = (matmul::SCALES.map(place), place(matmul::LARGEST));
    require!(a.is_fp8() || scales.iter().all(Option::is_none), "only FP8 matrices take scales");
    require!(
        d.is_fp8() || scales[3].or(largest).is_none(),
        "only a D of FP8 takes a scale, or has its largest magnitude found"
    );
    Ok(Epilogue { scales, largest, ..Epilogue::default() })
}

/// Checks the sizes of a column-major product, and gives them as cuBLASLt's kernels take them.
fn check_shapes(mut matrices: [BlasMatrix; 4]) -> Result<[BlasMatrix; 4]> {
    let shapes @ [[m, k], [terms, n], ..] = matrices.map(|it| it.shape);
    require!(
        k == terms && shapes[2..] == [[m, n]; 2],
        "after their operations, the rows and columns of A, B, C and D do not fit: {shapes:?}"
    );
    require!(m > 0, "the result has no rows");
    for (name, matrix) in ('A'..).zip(&mut matrices) {
        let (rows, leading) = (matrix.stored_rows(), matrix.leading as i64);
        let is_vector = m == 1 && name != 'B';
        if is_vector && matrix.size() as u64 == rows {
            matrix.leading = rows;
        } else if is_vector && leading < 0 {
            return by_name("a row with a negative leading dimension");
        } else {
            require!(
                is_vector || leading >= 0 && matrix.leading >= rows,
                "{name} has {rows} elements in a line as it is stored, and its leading dimension is {leading}"
            );
        }
    }
    Ok(matrices)
}

impl Problem {
    /// `operands` has the address and the layout of `A` to `D`.
    pub fn read(operation: u64, operands: [(u64, u64); 4], arch: u32) -> Result<Self> {
        let operation = MATMULS.get(operation)?;
        let [a, b, c, d] = operands.map(|(address, layout)| -> Result<_> {
            let layout = LAYOUTS.get(layout)?;
            Ok((matrix(&layout, address)?, layout.get(layout::BATCH) as i32))
        });
        let read = [a?, b?, c?, d?];
        let (mut matrices, counts) = (read.map(|it| it.0), read.map(|it| it.1));
        let elements = matrices.map(|it| it.element);
        let (compute, factor_type) = check_types(&operation, elements, arch)?;
        let (has_bias, activation) = epilogue_kind(&operation)?;
        if operation.get(matmul::POINTER_MODE) > 1 {
            return by_name("vectors for `alpha` and `beta`");
        }
        if operation.get(matmul::FILL_MODE) != WHOLE_MATRIX {
            return by_name("products that fill half of their result");
        }
        let operations = matmul::OPERATIONS.map(|it| operation.get(it) as u32);
        require!(CUDA_ERROR_NOT_SUPPORTED: operations[2] == AS_STORED, "C cannot be transposed");
        for (factor, operation) in matrices[..2].iter_mut().zip(operations) {
            if is_transpose(operation).map_err(as_unsupported)? {
                *factor = factor.transpose();
            }
        }

        let is_row_major = matrices[3].is_transposed;
        require!(CUDA_ERROR_NOT_SUPPORTED: matrices[2].is_transposed == is_row_major, "C and D have different orders");
        require!(CUDA_ERROR_NOT_SUPPORTED: !(is_row_major && has_bias), "a bias needs a column-major D");
        let mut epilogue = Epilogue { activation, ..scales(&operation, elements)? };
        // Where it multiplies the transposes, cuBLASLt does not look at the size of B's batch.
        let is_b_free = is_row_major || matrices[3].shape[0] == 1;
        require!(
            (0..3).all(|it| counts[it] == counts[3] || it == 1 && is_b_free) && counts[3] >= 0,
            "the batches of A, B, C and D have these sizes: {counts:?}"
        );
        if is_row_major {
            matrices = matrices.map(BlasMatrix::transpose);
            matrices.swap(0, 1);
        }

        let (matrices @ [a, b, _, d], batch) = (check_shapes(matrices)?, counts[3] as u64);
        epilogue.bias = has_bias.then(|| bias(&operation, matrices)).transpose()?;
        epilogue.auxiliary = auxiliary(&operation, matrices, batch, is_row_major)?;
        require!(CUDA_ERROR_NOT_SUPPORTED: epilogue.is_idle() || d.element != RoutineElement::I32, "an I32 result takes no epilogue");
        require!(CUDA_ERROR_NOT_SUPPORTED: !has_bias || d.shape[0] > 1 || b.size() > 0, "an empty product of one row takes no bias");
        if a.element.is_fp8() {
            check_fp8_product(matrices, batch, arch)?;
        } else if compute.sums == RoutineElement::I32 {
            check_integer_product([a, b, d], batch)?;
        }
        let (alpha, beta) = (Factor::Value(1.0), Factor::Value(0.0));
        let precision = compute.precision(a.element, arch);
        let gemm = Gemm { matrices, alpha, beta, precision, batch, is_listed: false, epilogue };
        let has_factors_on_device = operation.get(matmul::POINTER_MODE) == 1;
        Ok(Self { gemm, factor_type, has_factors_on_device, is_row_major })
    }
}
