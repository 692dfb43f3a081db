//! The products of 16 rows that `mma` cannot make: one warp's share of a `wgmma`, and `mma.sp`.
//!
//! As in [`super::product`], sums are made in `f64` and rounded once.

use std::array;

use gpusan_ptx::instruction::{Operand, Type};
use gpusan_ptx::op::{
    MatrixElement, MatrixProduct, MatrixRole, MatrixShape, ProductStep, WarpgroupProduct,
};

use super::descriptor::SharedOperand;
use super::fragment::Fragment;
use crate::registers::{Lanes, Registers, Slot};

const ROWS: usize = 16;

/// Its sources are the registers of `A`, `B` and `C`, one that says where a sparse `A`'s elements lie,
/// and one that is zero if `C` does not count.
pub struct BandProduct {
    shape: MatrixShape,
    /// `D`, `A`, `B` and `C`.
    fragments: [Fragment; 4],
    /// Set if `A` is sparse, and so holds only half of its elements.
    selector: Option<u32>,
    negates: bool,
    saturates: bool,
}

/// Each quad of lanes holds two rows, and each of its lanes two neighbours in every eight columns.
fn sums(element: MatrixElement, columns: usize) -> Fragment {
    let place = |i: usize, lane: usize| {
        ((lane / 4 + i / 2 % 2 * 8) * columns + i / 4 * 8 + lane % 4 * 2 + i % 2) as u16
    };
    let places = Vec::from_iter((0..columns / 2).map(|i| array::from_fn(|lane| place(i, lane))));
    Fragment { element, columns, registers: places.len() / element.per_register(), places }
}

fn in_registers(role: MatrixRole, k: usize, element: MatrixElement) -> Fragment {
    Fragment::tiled(role, MatrixShape { m: ROWS, n: 8, k }, element, false)
}

fn goes_together(sum: MatrixElement, a: MatrixElement, b: MatrixElement) -> bool {
    let sums_it = |factor| match factor {
        MatrixElement::Integer { bits, .. } => bits <= 8 && sum == MatrixElement::S32,
        MatrixElement::F32 | MatrixElement::F64 => false,
        MatrixElement::Float(_) => matches!(sum, MatrixElement::F16 | MatrixElement::F32),
    };
    a.bits() == b.bits() && sums_it(a) && sums_it(b)
}

impl BandProduct {
    pub fn of_sparse(product: MatrixProduct, selector: u32) -> Option<Self> {
        let MatrixProduct { shape, elements: [d, a, b, c], step, .. } = product;
        let MatrixShape { m, n, k } = shape;
        let is_valid = (m, n) == (ROWS, 8)
            && matches!(k * a.bits() as usize, 256 | 512)
            && a.bits() >= 4
            && [d, c].iter().all(|&sum| goes_together(sum, a, b));
        is_valid.then(|| {
            let (a, b) = (in_registers(MatrixRole::A, k / 2, a), in_registers(MatrixRole::B, k, b));
            Self {
                shape,
                fragments: [sums(d, n), a, b, sums(c, n)],
                selector: Some(selector),
                negates: false,
                saturates: step == ProductStep::MultiplySaturating,
            }
        })
    }

    /// Also gives the layouts of `A`, unless that is in registers, and of `B`.
    pub fn of_warpgroup(
        product: &WarpgroupProduct,
    ) -> Option<(Self, Option<SharedOperand>, SharedOperand)> {
        let &WarpgroupProduct { shape, elements: [d, a, b], transposes, negates, .. } = product;
        let (MatrixShape { m, n, k }, selector) = (shape, product.sparsity.map(|(_, it)| it));
        let held = if selector.is_some() { k / 2 } else { k };
        let is_valid = m == 4 * ROWS
            && (8..=256).contains(&n)
            && n % 8 == 0
            && held * a.bits() as usize == 256
            && (a.bits() >= 8 || selector.is_none())
            && goes_together(d, a, b);
        is_valid.then_some(())?;
        let shared = |role, element, lines, depth, is_transposed| SharedOperand {
            role,
            element,
            lines,
            depth,
            is_transposed,
        };
        let shared_a = (!matches!(product.a, Operand::Vector(_)))
            .then(|| shared(MatrixRole::A, a, ROWS, held, transposes[0]));
        let shared_b = shared(MatrixRole::B, b, n, k, transposes[1]);
        let a = shared_a.map_or_else(|| in_registers(MatrixRole::A, held, a), |it| it.fragment());
        let fragments = [sums(d, n), a, shared_b.fragment(), sums(d, n)];
        let own = Self { shape, fragments, selector, negates, saturates: product.saturates };
        Some((own, shared_a, shared_b))
    }

    /// The types of the registers of each operand, the destination first.
    pub fn operands(&self) -> Vec<Vec<Type>> {
        self.fragments.iter().map(Fragment::register_types).collect()
    }

    /// In the order of the operands.
    pub fn fragments(&self) -> [&Fragment; 4] {
        self.fragments.each_ref()
    }

    pub fn elements(&self) -> Vec<MatrixElement> {
        self.fragments.iter().map(|fragment| fragment.element).collect()
    }

    /// The column in the whole `A` of the element at a position of a sparse row.
    fn column(&self, places: &Lanes<u32>, selector: u32, row: usize, position: usize) -> usize {
        // Each pair of bits places one unit among four. A unit is half a `tf32`, or two 4-bit elements.
        let bits = self.fragments[1].element.bits() as usize;
        let unit_bits = bits.clamp(8, 16);
        let (unit, units) = (position * bits / unit_bits, self.shape.k / 2 * bits / unit_bits);
        let (lane, shift) = match unit_bits {
            16 => (unit / 8, row / 8 * 16 + unit % 8 * 2),
            _ => (unit / 16 * 2 + row / 8, unit % 16 * 2),
        };
        let lane = row % 8 * 4 + (selector as usize * units / 8 + lane) % 4;
        let whole_unit = unit / 2 * 4 + (places[lane] >> shift & 3) as usize;
        (whole_unit * unit_bits + position * bits % unit_bits) / bits
    }

    pub fn run(&self, registers: &mut Registers, results: &[Slot], mut sources: &[Slot]) {
        let ([d, factors @ ..], n) = (&self.fragments, self.shape.n);
        let [a, b, mut sums] = factors.each_ref().map(|fragment| {
            let mut matrix = vec![0.0; fragment.size()];
            fragment.gather(registers, sources, &mut matrix);
            sources = &sources[fragment.registers..];
            matrix
        });
        let [places, counts] = [0, 1].map(|index| *registers.get::<u32>(sources[index]));
        if counts[0] == 0 {
            sums.fill(0.0);
        }
        let rows = a.chunks_exact(factors[0].columns).zip(sums.chunks_exact_mut(n));
        for (row, (a, sums)) in rows.enumerate() {
            for (position, &a) in a.iter().enumerate() {
                let depth =
                    self.selector.map_or(position, |it| self.column(&places, it, row, position));
                let a = if self.negates { -a } else { a };
                sums.iter_mut().zip(&b[depth * n..]).for_each(|(sum, b)| *sum += a * b);
            }
        }
        d.scatter(&sums, self.saturates, registers, results);
    }
}
