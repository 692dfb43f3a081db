//! The products of a batch of matrices, rounded as a card rounds them.

use std::ops::Range;

use super::element::RoutineElement;
use super::operand::{BlasMatrix, Packed};
use crate::model::routine::{BlasMemory, RoutineFault};
use crate::model::routine_notes::InputReach;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    /// That of f32, or of f64 where the result needs it.
    Full,
    /// The factors are rounded to ten bits after the point.
    Tf32,
    /// The sum is rounded to f16 each time that this many terms were added.
    Half { terms: usize },
}

/// Adds `alpha * A * B` to each matrix in `sums`. Neither factor may be empty.
pub fn add_products<T: Summand>(
    sums: &mut [T],
    alpha: f64,
    [a, b]: [BlasMatrix; 2],
    (batch, precision): (u64, Precision),
    operands: &mut BlasMemory,
) -> Result<(), RoutineFault> {
    let sizes @ [m, n, k] = [a.shape[0], b.shape[1], a.shape[1]].map(|size| size as usize);
    let narrow = |it| T::narrow(if precision == Precision::Tf32 { to_tf32(it) } else { it });
    let mut read = |name, matrix: BlasMatrix, reach| {
        operands.notes.name(name);
        matrix.read((batch, reach), narrow, operands)
    };
    let factors = [&read('A', a, InputReach::Row)?, &read('B', b, InputReach::Column)?];
    for (index, sums) in sums.chunks_exact_mut(m * n).enumerate() {
        let Precision::Half { terms } = precision else {
            add_terms(sizes, 0..k, alpha, factors, index, sums);
            continue;
        };
        // A sum that is too large for a half is infinite, whatever `alpha` is.
        let mut products = vec![T::narrow(0.0); sums.len()];
        for first in (0..k).step_by(terms) {
            add_terms(sizes, first..k.min(first + terms), 1.0, factors, index, &mut products);
            products
                .iter_mut()
                .for_each(|it| *it = T::narrow(RoutineElement::F16.round((*it).into())));
        }
        for (sum, product) in sums.iter_mut().zip(products) {
            *sum = T::narrow(alpha * product.into() + (*sum).into());
        }
    }
    Ok(())
}

/// Rounds an f32 to the nearest, and ties to even.
fn to_tf32(value: f64) -> f64 {
    const LAST_BIT: u32 = 1 << 13;
    let bits = (value as f32).to_bits();
    let nudged = bits.wrapping_add(LAST_BIT / 2 - u32::from(bits & LAST_BIT == 0));
    if value.is_nan() { value } else { f32::from_bits(nudged & !(LAST_BIT - 1)).into() }
}

/// Adds `alpha` times some of the `k` terms of the batch's product number `index` to `sums`.
fn add_terms<T: Summand>(
    [m, n, k]: [usize; 3],
    terms: Range<usize>,
    alpha: f64,
    [a, b]: [&Packed<T>; 2],
    index: usize,
    sums: &mut [T],
) {
    let [(a, [a_row, a_column]), (b, [b_row, b_column])] =
        [(a, m * k, a.steps[1]), (b, k * n, b.steps[0])].map(|(packed, size, to_next_term)| {
            let start = index * size % packed.values.len();
            let values = &packed.values[start..start + size][terms.start * to_next_term..];
            (values, packed.steps.map(|step| step as isize))
        });
    assert!(sums.len() == m * n && terms.end <= k);
    let (a, b, c, k) = (a.as_ptr(), b.as_ptr(), sums.as_mut_ptr(), terms.len());
    let (alpha, one) = (T::narrow(alpha), T::narrow(1.0));
    // SAFETY: each matrix has the elements that its sizes and steps reach.
    unsafe {
        T::GEMM(m, k, n, alpha, a, a_row, a_column, b, b_row, b_column, one, c, 1, m as isize)
    }
}

#[rustfmt::skip]
type Multiply<T> = unsafe fn(
    usize, usize, usize, T, *const T, isize, isize, *const T, isize, isize, T, *mut T, isize, isize,
);

pub trait Summand: Copy + Into<f64> {
    const GEMM: Multiply<Self>;

    fn narrow(value: f64) -> Self;
}

impl Summand for f32 {
    const GEMM: Multiply<Self> = matrixmultiply::sgemm;

    fn narrow(value: f64) -> Self {
        value as f32
    }
}

impl Summand for f64 {
    const GEMM: Multiply<Self> = matrixmultiply::dgemm;

    fn narrow(value: f64) -> Self {
        value
    }
}
