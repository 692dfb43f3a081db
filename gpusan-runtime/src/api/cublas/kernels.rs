//! Which products cuBLAS and cuBLASLt have kernels for.
//!
//! NVIDIA documents only a part of these rules. They are those of cuBLAS 13.1 on an H200, as
//! `tests/real_libraries` has recorded it.

use super::operands::numbered_element;
use crate::error::{Result, require};
use crate::routines::element::RoutineElement;
use crate::routines::operand::BlasMatrix;
use crate::routines::product::Precision;

/// The terms that a tensor core adds up before it rounds.
const TERMS_AT_ONCE: usize = 16;
const FIRST_WITH_TF32: u32 = 80;
const FIRST_WITH_FP8: u32 = 89;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strictness {
    Usual,
    Pedantic,
    /// Allows TF32 in place of f32.
    Fast,
}

/// A `cublasComputeType_t`.
#[derive(Clone, Copy)]
pub struct ComputeType {
    /// The type in which the products are added up.
    pub sums: RoutineElement,
    pub strictness: Strictness,
}

impl ComputeType {
    pub fn usual(sums: RoutineElement) -> Self {
        Self { sums, strictness: Strictness::Usual }
    }

    pub fn numbered(number: u32) -> Option<Self> {
        let sums = match number {
            64 | 65 => RoutineElement::F16,
            68 | 69 | 74 | 75 | 77 | 78 => RoutineElement::F32,
            70 | 71 | 79 => RoutineElement::F64,
            72 | 73 => RoutineElement::I32,
            _ => return None,
        };
        let strictness = match number {
            65 | 69 | 71 | 73 => Strictness::Pedantic,
            74 | 75 | 77 => Strictness::Fast,
            _ => Strictness::Usual,
        };
        Some(Self { sums, strictness })
    }

    /// Older code gives cuBLAS a data type in its place.
    pub fn or_data_type(number: u32) -> Option<Self> {
        Self::numbered(number).or_else(|| numbered_element(number).ok().map(Self::usual))
    }

    /// Whether it multiplies `input`s into a `result`, where neither is FP8.
    pub fn multiplies(self, input: RoutineElement, result: RoutineElement) -> bool {
        match (input, self.sums) {
            (RoutineElement::I8, RoutineElement::I32 | RoutineElement::F32) => result == self.sums,
            (RoutineElement::F16 | RoutineElement::Bf16, RoutineElement::F32) => {
                result == input || result == self.sums
            }
            (RoutineElement::F16 | RoutineElement::F32 | RoutineElement::F64, _) => {
                result == input && self.sums == input
            }
            _ => false,
        }
    }

    pub fn precision(self, input: RoutineElement, arch: u32) -> Precision {
        match (self.sums, self.strictness) {
            (RoutineElement::F16, Strictness::Pedantic) => Precision::Half { terms: 1 },
            (RoutineElement::F16, _) => Precision::Half { terms: TERMS_AT_ONCE },
            (_, Strictness::Fast) if input == RoutineElement::F32 && arch >= FIRST_WITH_TF32 => {
                Precision::Tf32
            }
            _ => Precision::Full,
        }
    }
}

/// For i8 factors with i32 sums, whose kernels load four bytes at once.
pub fn check_integer_product([a, b, result]: [BlasMatrix; 3], batch: u64) -> Result {
    let is_aligned = |it: BlasMatrix| it.address.is_multiple_of(4) && it.has_steps_of(4, batch);
    require!(CUDA_ERROR_NOT_SUPPORTED: is_aligned(a) && is_aligned(b), "with I32 sums, the addresses, leading dimensions and strides of A and B must be multiples of 4");
    let ([m, k], n) = (a.shape, b.shape[1]);
    let fours = |sizes: &[u64]| sizes.iter().all(|size| size.is_multiple_of(4));
    let is_dense_row = m == 1 && result.leading == 1;
    let has_even_stride = batch == 1 || result.stride % 4 == 0;
    let is_narrow = n <= 16
        && has_even_stride
        && !is_dense_row
        && (!b.is_transposed || !a.is_transposed && n.is_multiple_of(8));
    let is_tiled = result.has_steps_of(16, batch)
        && match [a.is_transposed, b.is_transposed] {
            [true, false] => fours(&[k]),
            [false, false] => fours(&[m, k]),
            [false, true] => fours(&[m]),
            [true, true] => false,
        };
    require!(CUDA_ERROR_NOT_SUPPORTED: fours(&[m, n, k]) || is_narrow || is_tiled, "cuBLAS has no kernel with I32 sums for m = {m}, n = {n} and k = {k} in this layout; multiples of 4 always work");
    Ok(())
}

/// Whether there are kernels for these types of `A` to `D`, of which the first is FP8.
pub fn multiplies_fp8([a, b, c, d]: [RoutineElement; 4], compute: ComputeType, arch: u32) -> bool {
    let is_result_known = match d {
        RoutineElement::F16 | RoutineElement::Bf16 | RoutineElement::F32 => true,
        RoutineElement::E4m3 => c.bytes() == 2,
        RoutineElement::E5m2 => c.bytes() == 2 && [a, b].contains(&d),
        _ => false,
    };
    let has_kernels = arch >= FIRST_WITH_FP8 && compute.sums == RoutineElement::F32;
    has_kernels && [a, b] != [RoutineElement::E5m2; 2] && is_result_known
}

/// The kernels for FP8 move 16 bytes at once.
pub fn check_fp8_product(matrices: [BlasMatrix; 4], batch: u64, arch: u32) -> Result {
    let [a, b, ..] = matrices;
    let takes_any_layout = (100..120).contains(&arch);
    require!(CUDA_ERROR_NOT_SUPPORTED: takes_any_layout || a.is_transposed && !b.is_transposed, "with FP8, A must be transposed and B must not");
    for (name, matrix) in ('A'..).zip(matrices) {
        let is_aligned = matrix.address.is_multiple_of(16) && matrix.widest_load(batch) == 16;
        require!(CUDA_ERROR_NOT_SUPPORTED: is_aligned && matrix.size() > 0, "with FP8, the address, columns, leading dimension and stride of {name} must be multiples of 16 bytes");
    }
    Ok(())
}
