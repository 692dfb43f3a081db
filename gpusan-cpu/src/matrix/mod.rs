//! The instructions that treat a warp's registers as matrices.
//!
//! A matrix is spread over the lanes as a *fragment*. The ISA gives the layouts for `mma` and
//! leaves those for `wmma` to the card; here they are the H100's, since kernels do index them.

mod band;
mod descriptor;
mod element;
mod fragment;
mod product;
mod tiles;
mod transfer;

use gpusan_ptx::instruction::Type;
use gpusan_ptx::op::{MatrixElement, MatrixOp};

pub use self::band::BandProduct;
pub use self::descriptor::SharedOperand;
use self::product::WarpProduct;
pub use self::transfer::{FragmentPart, split};
use crate::registers::{ALL_LANES, Lanes, Registers, Slot, per_lane};

/// How many products one instruction can make.
const MOST_PRODUCTS: usize = 4;

/// A computation on the registers of a whole warp.
pub struct WarpOperation {
    /// The types of the registers of each operand, the destination first.
    pub operands: Vec<Vec<Type>>,
    /// The elements of those operands. Empty for a transposition.
    pub elements: Vec<MatrixElement>,
    work: WarpWork,
}

enum WarpWork {
    Transpose,
    Product(WarpProduct),
    Band(BandProduct),
}

impl WarpOperation {
    /// The meaning of an `mma`, `wmma.mma` or `movmatrix`, if it is implemented.
    pub fn of(matrix: MatrixOp) -> Option<Self> {
        match matrix {
            MatrixOp::Access(_) | MatrixOp::SparseProduct(_) => None,
            MatrixOp::Transpose => Some(Self {
                operands: vec![vec![Type::B32]; 2],
                elements: Vec::new(),
                work: WarpWork::Transpose,
            }),
            MatrixOp::Product(product) => {
                let (elements, product) = (product.elements.into(), WarpProduct::of(product)?);
                let operands = product.fragments().map(fragment::Fragment::register_types).into();
                Some(Self { operands, elements, work: WarpWork::Product(product) })
            }
        }
    }

    pub fn of_band(band: BandProduct) -> Self {
        Self { operands: band.operands(), elements: band.elements(), work: WarpWork::Band(band) }
    }

    /// The row and the column of a lane's element of an operand, and which of the warp's products it is in.
    fn place(&self, operand: usize, element: usize, lane: usize) -> Option<[usize; 3]> {
        let (fragment, height) = match &self.work {
            WarpWork::Product(it) => {
                (it.fragments()[operand], it.heights()[usize::from(operand == 2)])
            }
            WarpWork::Band(band) => (band.fragments()[operand], usize::MAX),
            WarpWork::Transpose => return None,
        };
        let place = usize::from(fragment.places.get(element)?[lane]);
        let row = place / fragment.columns;
        Some([row, place % fragment.columns, row / height])
    }

    /// Numbers the row of `A` (factor 0) or the column of `B` (factor 1) that has a lane's element. `None`
    /// where the registers only repeat one.
    pub fn line_of_factor(&self, factor: usize, element: usize, lane: usize) -> Option<usize> {
        let [row, column, product] = self.place(1 + factor, element, lane)?;
        Some(if factor == 0 { row } else { column * MOST_PRODUCTS + product })
    }

    /// The lines of the two factors from which a lane's element of the result is computed.
    pub fn lines_of_result(&self, element: usize, lane: usize) -> [usize; 2] {
        let [row, column, product] = self.place(0, element, lane).unwrap_or_default();
        [row, column * MOST_PRODUCTS + product]
    }

    /// Computes all lanes, given a slot for each register. A result may share a source's.
    pub fn run(&self, registers: &mut Registers, results: &[Slot], sources: &[Slot]) {
        match &self.work {
            WarpWork::Product(product) => return product.run(registers, results, sources),
            WarpWork::Band(band) => return band.run(registers, results, sources),
            WarpWork::Transpose => {}
        }
        registers.set(results[0], transposed(registers.get(sources[0])), ALL_LANES);
    }
}

/// The transpose of an 8 x 8 matrix of 16-bit elements, of which each lane has two, by rows.
#[inline(always)]
pub fn transposed(words: &Lanes<u32>) -> Lanes<u32> {
    let at = |row: usize, column: usize| words[row * 4 + column / 2] >> (column % 2 * 16) & 0xffff;
    per_lane(|lane| at(lane % 4 * 2, lane / 4) | at(lane % 4 * 2 + 1, lane / 4) << 16)
}
