//! The routines in which each result comes from the operands' elements at its own place.

use super::operand::{BlasMatrix, Factor, Vector};
use crate::model::routine::{BlasMemory, Routine, RoutineFault};
use crate::model::routine_notes::InputReach;

pub enum VectorUpdate {
    /// `y += alpha * x`
    Add {
        alpha: Factor,
        x: Vector,
        y: Vector,
    },
    /// `x *= alpha`
    Scale {
        alpha: Factor,
        x: Vector,
    },
    Copy {
        x: Vector,
        y: Vector,
    },
    Swap {
        x: Vector,
        y: Vector,
    },
}

impl Routine for VectorUpdate {
    fn run(&self, operands: &mut BlasMemory) -> Result<(), RoutineFault> {
        match *self {
            VectorUpdate::Add { alpha, x, y } => {
                let alpha = alpha.read(operands)?;
                if alpha == 0.0 {
                    return Ok(());
                }
                y.assign(operands, |operands| {
                    let pairs = x.read_for(y, operands)?.into_iter().zip(y.read_for(y, operands)?);
                    Ok(pairs.map(|(x, y)| alpha.mul_add(x, y)).collect())
                })
            }
            VectorUpdate::Scale { alpha, x } => x.assign(operands, |operands| {
                let alpha = alpha.read(operands)?;
                Ok(x.read_for(x, operands)?.into_iter().map(|x| alpha * x).collect())
            }),
            VectorUpdate::Copy { x, y } => y.assign(operands, |operands| x.read_for(y, operands)),
            VectorUpdate::Swap { x, y } if x.is(y) => x.read(operands).map(drop),
            VectorUpdate::Swap { x, y } => x.assign(operands, |operands| {
                let was_in_y = y.read_for(y, operands)?;
                y.assign(operands, |operands| x.read_for(x, operands))?;
                Ok(was_in_y)
            }),
        }
    }
}

/// The sum of matrices of one shape, each times its factor.
pub struct MatrixSum {
    pub terms: [(Factor, BlasMatrix); 2],
    pub sum: BlasMatrix,
}

impl Routine for MatrixSum {
    fn run(&self, operands: &mut BlasMemory) -> Result<(), RoutineFault> {
        let output = self.sum.output(1, operands)?;
        let (rows, mut sums) = (self.sum.shape[0] as usize, vec![0.0; self.sum.size()]);
        for (factor, matrix) in self.terms {
            let factor = factor.read(operands)?;
            // Such a matrix is not read, and need not exist.
            if factor == 0.0 {
                continue;
            }
            let term = operands.in_place(matrix.is(self.sum), |it| {
                matrix.read((1, InputReach::Element), |value| factor * value, it)
            })?;
            for (index, sum) in sums.iter_mut().enumerate() {
                *sum += term.values[index % rows * term.steps[0] + index / rows * term.steps[1]];
            }
        }
        operands.write(output, &self.sum.element.encode(sums.into_iter()));
        Ok(())
    }
}

/// The product of a matrix and a diagonal one. Neither matrix is transposed.
pub struct DiagonalProduct {
    pub matrix: BlasMatrix,
    pub diagonal: Vector,
    pub is_diagonal_on_left: bool,
    pub product: BlasMatrix,
}

impl Routine for DiagonalProduct {
    fn run(&self, operands: &mut BlasMemory) -> Result<(), RoutineFault> {
        let output = self.product.output(1, operands)?;
        let reach =
            if self.is_diagonal_on_left { InputReach::Row } else { InputReach::ColumnOfRow };
        self.diagonal.relate(reach, operands);
        let (rows, diagonal) = (self.product.shape[0] as usize, self.diagonal.read(operands)?);
        let values = operands
            .in_place(self.matrix.is(self.product), |it| {
                self.matrix.read((1, InputReach::Element), |value| value, it)
            })?
            .values;
        let products = values.into_iter().enumerate().map(|(index, value)| {
            value * diagonal[if self.is_diagonal_on_left { index % rows } else { index / rows }]
        });
        operands.write(output, &self.product.element.encode(products));
        Ok(())
    }
}
