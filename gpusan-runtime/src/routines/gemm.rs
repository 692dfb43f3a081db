//! `C = alpha * A * B + beta * C`, for a batch of column-major matrices.
//!
//! Sums are made in `f32` or `f64`, so never less exactly than cuBLAS makes them.

use super::element::Element;
use crate::device::routine::{Operands, Routine, Stopped};
use crate::host::transfer::{Extent, Pitch, Side};

#[derive(Clone, Copy)]
pub struct Matrix {
    /// Of its first element, or of the list of a listed batch.
    pub address: u64,
    pub element: Element,
    /// The elements from one stored column to the next.
    pub leading: u64,
    /// The elements from one matrix of the batch to the next.
    pub stride: u64,
    /// Whether it is stored as the transpose of what is multiplied.
    pub is_transposed: bool,
}

#[derive(Clone, Copy)]
pub enum Factor {
    Value(f64),
    OnDevice(u64, Element),
}

#[derive(Clone, Copy)]
pub struct Gemm {
    /// `C` is `m` by `n`, and each of its elements sums `k` products.
    pub sizes: [u64; 3],
    pub matrices: [Matrix; 3],
    pub alpha: Factor,
    pub beta: Factor,
    pub batch: u64,
    /// Whether each address leads to a list of the batch's addresses, in device memory.
    pub is_listed: bool,
}

impl Routine for Gemm {
    fn run(&self, operands: &mut Operands) -> Result<(), Stopped> {
        let factors = [self.alpha.read(operands)?, self.beta.read(operands)?];
        if !self.is_listed {
            return self.multiply(factors, operands);
        }
        let mut lists = Vec::new();
        for matrix in self.matrices {
            let extent = Extent::linear(self.batch * size_of::<u64>() as u64);
            lists.push(operands.read(Side::device(matrix.address), extent)?);
        }
        (0..self.batch as usize).try_for_each(|index| {
            let mut one = Gemm { batch: 1, ..*self };
            for (matrix, list) in one.matrices.iter_mut().zip(&lists) {
                matrix.address = u64::from_le_bytes(list.as_chunks().0[index]);
            }
            one.multiply(factors, operands)
        })
    }
}

impl Factor {
    fn read(self, operands: &mut Operands) -> Result<f64, Stopped> {
        match self {
            Factor::Value(value) => Ok(value),
            Factor::OnDevice(address, element) => {
                let bytes =
                    operands.read(Side::device(address), Extent::linear(element.bytes()))?;
                Ok(element.decode(&bytes, |value| value)[0])
            }
        }
    }
}

impl Gemm {
    fn multiply(&self, factors: [f64; 2], operands: &mut Operands) -> Result<(), Stopped> {
        match self.matrices[2].element {
            Element::F64 | Element::I32 => self.multiply_in::<f64>(factors, operands),
            _ => self.multiply_in::<f32>(factors, operands),
        }
    }

    fn multiply_in<T: Real>(
        &self,
        [alpha, beta]: [f64; 2],
        operands: &mut Operands,
    ) -> Result<(), Stopped> {
        let ([m, n, k], [a, b, c]) = (self.sizes, self.matrices);
        let (side, extent) = c.stored([m, n], self.batch);
        let output = operands.output(side, extent)?;
        // An operand whose factor is zero is not read, and may hold anything.
        let mut sums = match beta == 0.0 {
            true => vec![T::narrow(0.0); (extent.bytes() / c.element.bytes()) as usize],
            false => c.read([m, n], self.batch, operands)?.values,
        };
        sums.iter_mut().for_each(|sum| *sum = T::narrow((*sum).into() * beta));
        if alpha != 0.0 && k > 0 {
            let a = a.read([m, k], self.batch, operands)?;
            let b = b.read([k, n], self.batch, operands)?;
            for (index, sums) in sums.chunks_exact_mut((m * n) as usize).enumerate() {
                add_product([m, n, k].map(|size| size as usize), alpha, [&a, &b], index, sums);
            }
        }
        operands.write(output, &c.element.encode(sums.into_iter().map(Into::into)));
        Ok(())
    }
}

/// A batch of matrices without gaps. One that the whole batch shares is there once.
struct Packed<T> {
    values: Vec<T>,
    matrix_len: usize,
    /// From one row to the next, and from one column to the next.
    steps: [isize; 2],
}

impl Matrix {
    /// Where a batch of matrices lies, given the rows and columns that are multiplied.
    fn stored(self, [rows, columns]: [u64; 2], batch: u64) -> (Side, Extent) {
        let (rows, columns) = if self.is_transposed { (columns, rows) } else { (rows, columns) };
        let bytes = |elements: u64| elements.saturating_mul(self.element.bytes());
        let pitch = Pitch { row: bytes(self.leading), slice: bytes(self.stride) };
        let depth = if self.stride == 0 { 1 } else { batch };
        (
            Side { pitch, ..Side::device(self.address) },
            Extent { width: bytes(rows), height: columns, depth },
        )
    }

    fn read<T: Real>(
        self,
        [rows, columns]: [u64; 2],
        batch: u64,
        operands: &mut Operands,
    ) -> Result<Packed<T>, Stopped> {
        let (side, extent) = self.stored([rows, columns], batch);
        let values = self.element.decode(&operands.read(side, extent)?, T::narrow);
        let steps = if self.is_transposed { [columns as isize, 1] } else { [1, rows as isize] };
        Ok(Packed { values, matrix_len: (rows * columns) as usize, steps })
    }
}

/// Adds `alpha` times the product of the factors' matrices number `index` to `sums`.
fn add_product<T: Real>(
    [m, n, k]: [usize; 3],
    alpha: f64,
    factors: [&Packed<T>; 2],
    index: usize,
    sums: &mut [T],
) {
    let [(a, [a_row, a_column]), (b, [b_row, b_column])] = factors.map(|packed| {
        let start = index * packed.matrix_len % packed.values.len();
        (&packed.values[start..start + packed.matrix_len], packed.steps)
    });
    assert!([a.len(), b.len(), sums.len()] == [m * k, k * n, m * n]);
    let (a, b, c) = (a.as_ptr(), b.as_ptr(), sums.as_mut_ptr());
    let (alpha, one) = (T::narrow(alpha), T::narrow(1.0));
    // SAFETY: each matrix has just the elements that its sizes and steps reach.
    unsafe {
        T::GEMM(m, k, n, alpha, a, a_row, a_column, b, b_row, b_column, one, c, 1, m as isize)
    }
}

#[rustfmt::skip]
type Kernel<T> = unsafe fn(
    usize, usize, usize, T, *const T, isize, isize, *const T, isize, isize, T, *mut T, isize, isize,
);

trait Real: Copy + Into<f64> {
    const GEMM: Kernel<Self>;

    fn narrow(value: f64) -> Self;
}

impl Real for f32 {
    const GEMM: Kernel<Self> = matrixmultiply::sgemm;

    fn narrow(value: f64) -> Self {
        value as f32
    }
}

impl Real for f64 {
    const GEMM: Kernel<Self> = matrixmultiply::dgemm;

    fn narrow(value: f64) -> Self {
        value
    }
}
