//! `mma` and `wmma.mma`.
//!
//! For floats narrower than `f64`, the ISA leaves the order and the rounding of the sums open. They
//! are made in `f64` and rounded once, which is at least as accurate as any card.

use std::cell::RefCell;

use gpusan_ptx::op::{
    Major, MatrixElement, MatrixProduct, MatrixRole, MatrixShape, ProductStep, Rounding,
};

use super::fragment::{Fragment, QUAD_PAIR, has_shape};
use crate::alu::real::Format;
use crate::registers::{Registers, Slot};

pub struct WarpProduct {
    shape: MatrixShape,
    d: Fragment,
    a: Fragment,
    b: Fragment,
    c: Fragment,
    step: ProductStep,
}

thread_local! {
    /// Room for the three matrices, kept so that an instruction allocates nothing.
    static MATRICES: RefCell<Vec<f64>> = const { RefCell::new(Vec::new()) };
}

impl WarpProduct {
    /// `None` unless a card has this combination of shape and types.
    pub fn of(
        MatrixProduct { is_wmma, shape, elements, majors, step }: MatrixProduct,
    ) -> Option<Self> {
        let ([d, a, b, c], [a_major, b_major]) = (elements, majors);
        let is_quad_pair = shape == QUAD_PAIR && a == MatrixElement::F16;
        let is_valid = [a, b].iter().all(|&factor| has_shape(shape, factor, is_wmma))
            && a.bits() == b.bits()
            && [d, c].iter().all(|&sum| accumulates(sum, a) && accumulates(sum, b))
            && (is_wmma || is_quad_pair || majors == [Major::Row, Major::Column]);
        let fragment = |role, element, major| match is_quad_pair {
            true => Fragment::of_quad_pairs(role, element, major),
            false => Fragment::tiled(role, shape, element, is_wmma),
        };
        is_valid.then(|| Self {
            shape,
            d: fragment(MatrixRole::Accumulator, d, Major::Row),
            a: fragment(MatrixRole::A, a, a_major),
            b: fragment(MatrixRole::B, b, b_major),
            c: fragment(MatrixRole::Accumulator, c, Major::Row),
            step,
        })
    }

    /// In the order of the operands.
    pub fn fragments(&self) -> [&Fragment; 4] {
        [&self.d, &self.a, &self.b, &self.c]
    }

    pub fn run(&self, registers: &mut Registers, results: &[Slot], sources: &[Slot]) {
        MATRICES.with_borrow_mut(|matrices| {
            matrices.resize(self.a.size() + self.b.size() + self.c.size(), 0.0);
            let (a, rest) = matrices.split_at_mut(self.a.size());
            let (b, sums) = rest.split_at_mut(self.b.size());
            self.a.gather(registers, sources, a);
            self.b.gather(registers, &sources[self.a.registers..], b);
            self.c.gather(registers, &sources[self.a.registers + self.b.registers..], sums);
            match self.step {
                ProductStep::Multiply | ProductStep::MultiplySaturating => {
                    self.accumulate(a, b, sums, |a, b, sum| a * b + sum)
                }
                ProductStep::CountDifferent => {
                    self.accumulate(a, b, sums, |a, b, sum| (a - b).abs() + sum)
                }
                ProductStep::Fused(Rounding::Nearest) => self.accumulate(a, b, sums, f64::mul_add),
                ProductStep::Fused(rounding) => self.accumulate(a, b, sums, |a, b, sum| {
                    let [a, b, sum] = [a, b, sum].map(|x| Format::F64.decode(x.to_bits()));
                    f64::from_bits(Format::F64.encode((a * b).plus(sum, rounding), rounding))
                }),
            }
            let saturates = self.step == ProductStep::MultiplySaturating;
            self.d.scatter(sums, saturates, registers, results);
        });
    }

    fn accumulate(
        &self,
        a: &[f64],
        b: &[f64],
        sums: &mut [f64],
        step: impl Fn(f64, f64, f64) -> f64,
    ) {
        /// Every shape's width is a multiple of this, and so many sums stay in vector registers.
        const STRIP: usize = 8;
        let MatrixShape { m, n, k } = self.shape;
        for (row, (a, sums)) in a.chunks_exact(k).zip(sums.chunks_exact_mut(n)).enumerate() {
            let b = b[row / m * k * n..].as_chunks::<STRIP>().0;
            for (strip, sums) in sums.as_chunks_mut::<STRIP>().0.iter_mut().enumerate() {
                *sums = a
                    .iter()
                    .zip(b[strip..].iter().step_by(n / STRIP))
                    .fold(*sums, |sums, (&a, b)| {
                        std::array::from_fn(|column| step(a, b[column], sums[column]))
                    });
            }
        }
    }
}

/// Whether products of `factor` may be summed in `sum`.
fn accumulates(sum: MatrixElement, factor: MatrixElement) -> bool {
    match factor {
        MatrixElement::Integer { .. } => sum == MatrixElement::S32,
        MatrixElement::F64 => sum == MatrixElement::F64,
        MatrixElement::Float(_) => matches!(sum, MatrixElement::F16 | MatrixElement::F32),
    }
}
