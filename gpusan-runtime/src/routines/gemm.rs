//! `D = alpha * A * B + beta * C`, for a batch of column-major matrices.

use gpusan_core::fault::AccessMode;

use super::element::RoutineElement;
use super::epilogue::Epilogue;
use super::operand::{BlasMatrix, Factor};
use super::product::{Precision, Summand, add_products};
use crate::model::routine::{BlasMemory, Routine, RoutineFault};
use crate::model::routine_notes::InputReach;
use crate::model::transfer::{Extent, Side};

#[derive(Clone, Copy)]
pub struct Gemm {
    /// `A` to `D`. Only in cuBLASLt do the last two differ, and neither is transposed.
    pub matrices: [BlasMatrix; 4],
    pub alpha: Factor,
    pub beta: Factor,
    pub precision: Precision,
    pub batch: u64,
    /// Whether each address leads to a list of the batch's addresses, in device memory.
    pub is_listed: bool,
    pub epilogue: Epilogue,
}

impl Routine for Gemm {
    fn run(&self, operands: &mut BlasMemory) -> Result<(), RoutineFault> {
        let factors = [self.alpha.read(operands)?, self.beta.read(operands)?];
        let [.., c, d] = self.matrices;
        if factors[1] == 1.0
            && !self.reads_factors(factors[0])
            && c.is(d)
            && self.epilogue.is_idle()
        {
            return Ok(());
        }
        if !self.is_listed {
            return self.multiply(factors, operands);
        }
        let mut lists = Vec::new();
        let unread = if self.reads_factors(factors[0]) { 0 } else { 2 };
        for (place, matrix) in self.matrices.iter().enumerate().skip(unread) {
            let (side, entry) = (Side::device(matrix.address), size_of::<u64>() as u64);
            lists.push((place, operands.read(side, Extent::linear(self.batch * entry), entry)?));
        }
        (0..self.batch as usize).try_for_each(|index| {
            let mut one = Gemm { batch: 1, ..*self };
            for (place, list) in &lists {
                let matrix = &mut one.matrices[*place];
                matrix.address = u64::from_le_bytes(list.as_chunks().0[index]);
                // cuBLAS chooses its kernel without having seen these addresses.
                if *place < 2 && self.uses_tensor_cores() {
                    matrix.require_aligned(matrix.widest_load(1), AccessMode::Read, operands)?;
                }
            }
            one.multiply(factors, operands)
        })
    }
}

impl Gemm {
    /// A product with a vector has kernels of its own.
    fn is_of_matrices(&self) -> bool {
        self.matrices[..2].iter().all(|factor| !factor.shape.contains(&1))
    }

    pub fn uses_tensor_cores(&self) -> bool {
        let is_narrow = self.matrices[0].element.bytes() == 2 || self.precision == Precision::Tf32;
        is_narrow && self.is_of_matrices()
    }

    /// An `alpha` of zero leaves `A` and `B` unread, unless it goes straight to a kernel for matrices.
    fn reads_factors(&self, alpha: f64) -> bool {
        let is_left_to_kernel = self.is_listed || matches!(self.alpha, Factor::OnDevice(_));
        self.matrices[0].size() > 0 && (alpha != 0.0 || is_left_to_kernel && self.is_of_matrices())
    }

    fn multiply(&self, factors: [f64; 2], operands: &mut BlasMemory) -> Result<(), RoutineFault> {
        match self.matrices[3].element {
            RoutineElement::F64 | RoutineElement::I32 | RoutineElement::I8 => {
                self.multiply_in::<f64>(factors, operands)
            }
            _ => self.multiply_in::<f32>(factors, operands),
        }
    }

    fn multiply_in<T: Summand>(
        &self,
        [alpha, beta]: [f64; 2],
        operands: &mut BlasMemory,
    ) -> Result<(), RoutineFault> {
        let ([a, b, c, d], batch) = (self.matrices, self.batch);
        operands.notes.name('C');
        let output = d.output(batch, operands)?;
        let [of_a, of_b, of_c] = self.epilogue.input_scales(operands)?;
        // With a `beta` of zero, `C` is not read, and may hold anything.
        let addends = match beta == 0.0 {
            true => vec![T::narrow(0.0)],
            false => {
                let scaled = |value| T::narrow(value * beta * of_c);
                operands
                    .in_place(c.is(d), |it| c.read((batch, InputReach::Element), scaled, it))?
                    .values
            }
        };
        let count = d.size() * d.distinct(batch) as usize;
        let mut sums = Vec::from_iter(addends.into_iter().cycle().take(count));
        if self.reads_factors(alpha) {
            let precision = match self.precision {
                Precision::Tf32 if !self.uses_tensor_cores() => Precision::Full,
                precision => precision,
            };
            add_products(&mut sums, alpha * of_a * of_b, [a, b], (batch, precision), operands)?;
        }
        self.epilogue.apply(&mut sums, d, batch, operands)?;
        d.reorder(&mut sums);
        operands.write(output, &d.element.encode(sums.into_iter().map(Into::into)));
        Ok(())
    }
}
