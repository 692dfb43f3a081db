//! `C = alpha * A * B + beta * C`, for a batch of column-major matrices.

use super::element::Element;
use super::operand::{BlasMatrix, Factor, Packed};
use crate::model::routine::{BlasMemory, Routine, RoutineFault};
use crate::model::transfer::{Extent, Side};

#[derive(Clone, Copy)]
pub struct Gemm {
    /// `A`, `B` and `C`.
    pub matrices: [BlasMatrix; 3],
    pub alpha: Factor,
    pub beta: Factor,
    /// The type in which a card adds up the products.
    pub sums: Element,
    pub batch: u64,
    /// Whether each address leads to a list of the batch's addresses, in device memory.
    pub is_listed: bool,
}

impl Routine for Gemm {
    fn run(&self, operands: &mut BlasMemory) -> Result<(), RoutineFault> {
        let factors = [self.alpha.read(operands)?, self.beta.read(operands)?];
        if factors == [0.0, 1.0] {
            return Ok(());
        }
        if !self.is_listed {
            return self.multiply(factors, operands);
        }
        let mut lists = Vec::new();
        let is_product_used = factors[0] != 0.0 && self.matrices[0].size() > 0;
        for (place, matrix) in
            self.matrices.iter().enumerate().skip(if is_product_used { 0 } else { 2 })
        {
            let (side, entry) = (Side::device(matrix.address), size_of::<u64>() as u64);
            lists.push((place, operands.read(side, Extent::linear(self.batch * entry), entry)?));
        }
        (0..self.batch as usize).try_for_each(|index| {
            let mut one = Gemm { batch: 1, ..*self };
            for (place, list) in &lists {
                one.matrices[*place].address = u64::from_le_bytes(list.as_chunks().0[index]);
            }
            one.multiply(factors, operands)
        })
    }
}

impl Gemm {
    fn multiply(&self, factors: [f64; 2], operands: &mut BlasMemory) -> Result<(), RoutineFault> {
        match self.matrices[2].element {
            Element::F64 | Element::I32 => self.multiply_in::<f64>(factors, operands),
            _ => self.multiply_in::<f32>(factors, operands),
        }
    }

    fn multiply_in<T: Summand>(
        &self,
        [alpha, beta]: [f64; 2],
        operands: &mut BlasMemory,
    ) -> Result<(), RoutineFault> {
        let ([a, b, c], batch) = (self.matrices, self.batch);
        operands.notes.name('C');
        let output = c.output(batch, operands)?;
        // An operand whose factor is zero is not read, and may hold anything.
        let mut sums = match beta == 0.0 {
            true => vec![T::narrow(0.0); c.size() * c.distinct(batch) as usize],
            false => {
                operands
                    .in_place(true, |it| c.read(batch, |value| T::narrow(value * beta), it))?
                    .values
            }
        };
        let sizes = [c.shape[0], c.shape[1], a.shape[1]].map(|size| size as usize);
        if alpha != 0.0 && a.size() > 0 {
            operands.notes.name('A');
            let a = a.read(batch, T::narrow, operands)?;
            operands.notes.name('B');
            let b = b.read(batch, T::narrow, operands)?;
            for (index, sums) in sums.chunks_exact_mut(c.size()).enumerate() {
                if self.sums != Element::F16 {
                    add_product(sizes, alpha, [&a, &b], index, sums);
                    continue;
                }
                // A sum that is too large for a half is infinite, whatever `alpha` is.
                let mut products = vec![T::narrow(0.0); sums.len()];
                add_product(sizes, 1.0, [&a, &b], index, &mut products);
                for (sum, product) in sums.iter_mut().zip(products) {
                    *sum = T::narrow(alpha * self.sums.round(product.into()) + (*sum).into());
                }
            }
        }
        c.reorder(&mut sums);
        operands.write(output, &c.element.encode(sums.into_iter().map(Into::into)));
        Ok(())
    }
}

/// Adds `alpha` times the product of the factors' matrices number `index` to `sums`.
fn add_product<T: Summand>(
    [m, n, k]: [usize; 3],
    alpha: f64,
    [a, b]: [&Packed<T>; 2],
    index: usize,
    sums: &mut [T],
) {
    let [(a, [a_row, a_column]), (b, [b_row, b_column])] =
        [(a, m * k), (b, k * n)].map(|(packed, size)| {
            let start = index * size % packed.values.len();
            (&packed.values[start..start + size], packed.steps.map(|step| step as isize))
        });
    assert_eq!(sums.len(), m * n);
    let (a, b, c) = (a.as_ptr(), b.as_ptr(), sums.as_mut_ptr());
    let (alpha, one) = (T::narrow(alpha), T::narrow(1.0));
    // SAFETY: each matrix has just the elements that its sizes and steps reach.
    unsafe {
        T::GEMM(m, k, n, alpha, a, a_row, a_column, b, b_row, b_column, one, c, 1, m as isize)
    }
}

#[rustfmt::skip]
type Multiply<T> = unsafe fn(
    usize, usize, usize, T, *const T, isize, isize, *const T, isize, isize, T, *mut T, isize, isize,
);

trait Summand: Copy + Into<f64> {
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
