//! `mma` and `wmma.mma`.
//!
//! For floats narrower than `f64`, the ISA leaves the order and the rounding of the sums open. They
//! are made in `f64` and rounded once, which is at least as accurate as any card.

use std::cell::RefCell;

use gpusan_ptx::op::{
    Major, MatrixElement, MatrixProduct, MatrixRole, MatrixShape, ProductStep, Rounding,
};

use super::fragment::{Fragment, QUAD_PAIR, has_shape};
use super::tiles::TiledProduct;
use crate::alu::real::Format;
use crate::registers::{Registers, Slot};

pub struct WarpProduct {
    shape: MatrixShape,
    d: Fragment,
    a: Fragment,
    b: Fragment,
    c: Fragment,
    step: ProductStep,
    /// A quicker way to the same bits.
    tiled: Option<TiledProduct>,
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
        if !is_valid {
            return None;
        }
        let (d, c) = (
            fragment(MatrixRole::Accumulator, d, Major::Row),
            fragment(MatrixRole::Accumulator, c, Major::Row),
        );
        let (a, b) = (fragment(MatrixRole::A, a, a_major), fragment(MatrixRole::B, b, b_major));
        let multiplies = matches!(step, ProductStep::Multiply | ProductStep::MultiplySaturating);
        let tiled =
            (multiplies && !is_quad_pair).then(|| TiledProduct::of(shape, [&a, &b, &c])).flatten();
        Some(Self { shape, d, a, b, c, step, tiled })
    }

    /// In the order of the operands.
    pub fn fragments(&self) -> [&Fragment; 4] {
        [&self.d, &self.a, &self.b, &self.c]
    }

    /// The rows of one product's `A` and `B`. Those of a quad pair's four are one below the other.
    pub fn heights(&self) -> [usize; 2] {
        [self.shape.m, self.shape.k]
    }

    pub fn run(&self, registers: &mut Registers, results: &[Slot], sources: &[Slot]) {
        MATRICES.with_borrow_mut(|matrices| {
            matrices.resize(self.a.size() + self.b.size() + self.c.size(), 0.0);
            let (a, rest) = matrices.split_at_mut(self.a.size());
            let (b, sums) = rest.split_at_mut(self.b.size());
            let saturates = self.step == ProductStep::MultiplySaturating;
            if self.tiled.is_none() || cfg!(debug_assertions) {
                self.sum_by_rows(registers, sources, [a, b, sums]);
            }
            let Some(tiled) = &self.tiled else {
                return self.d.scatter(sums, saturates, registers, results);
            };
            let plain = cfg!(debug_assertions).then(|| sums.to_vec());
            tiled.run(self.fragments(), saturates, registers, (results, sources), [a, b, sums]);
            let agrees = |plain: Vec<f64>| {
                let mut pairs = self
                    .c
                    .places
                    .as_flattened()
                    .iter()
                    .map(|&place| plain[usize::from(place)])
                    .zip(&*sums);
                pairs.all(|(plain, quick)| {
                    plain.to_bits() == quick.to_bits() || plain.is_nan() && quick.is_nan()
                })
            };
            debug_assert!(plain.is_none_or(agrees), "the tiled product and the plain one differ");
        });
    }

    /// The plain product, on matrices that are put in order by rows.
    fn sum_by_rows(&self, registers: &Registers, sources: &[Slot], [a, b, sums]: [&mut [f64]; 3]) {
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
