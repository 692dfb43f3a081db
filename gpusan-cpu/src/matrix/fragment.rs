//! Which element of a matrix each part of each lane's registers holds.

use std::array;

use gpusan_ptx::instruction::Type;
use gpusan_ptx::op::{Major, MatrixElement, MatrixRole, MatrixShape};

use super::element::{decode, encode};
use crate::registers::{ALL_LANES, Lanes, Registers, Slot, WARP};

/// Whether `wmma` or `mma` has this shape for factors of this type.
pub fn has_shape(shape: MatrixShape, factor: MatrixElement, is_wmma: bool) -> bool {
    let MatrixShape { m, n, k } = shape;
    let depth = k.saturating_mul(factor.bits() as usize);
    match factor {
        MatrixElement::F32 | MatrixElement::S32 => false,
        MatrixElement::F64 => {
            matches!((m, n, k, is_wmma), (8, 8, 4, _) | (16, 8, 4 | 8 | 16, false))
        }
        MatrixElement::Float(Type::E4m3 | Type::E5m2) => {
            !is_wmma && (m, n) == (16, 8) && matches!(k, 16 | 32)
        }
        MatrixElement::Float(Type::Tf32) if is_wmma => (m, n, k) == (16, 16, 8),
        _ if is_wmma && factor.bits() >= 8 => {
            matches!((m, n, k), (16, 16, 16) | (32, 8, 16) | (8, 32, 16))
        }
        MatrixElement::Integer { .. } if (m, n, depth) == (8, 8, 128) => true,
        MatrixElement::F16 if shape == QUAD_PAIR => true,
        _ => !is_wmma && (m, n) == (16, 8) && matches!(depth, 128 | 256),
    }
}

/// With `f16` factors, a warp computes four such products, each on two quads of lanes.
pub const QUAD_PAIR: MatrixShape = MatrixShape { m: 8, n: 8, k: 4 };

/// One matrix as a warp holds it.
pub struct Fragment {
    pub element: MatrixElement,
    pub columns: usize,
    /// For each of a lane's elements in register order, its index in the matrix by rows.
    pub places: Vec<Lanes<u16>>,
    /// More than the elements need where the registers repeat them.
    pub registers: usize,
}

impl Fragment {
    fn new(
        element: MatrixElement,
        (rows, columns): (usize, usize),
        place: impl Fn(usize, usize) -> (usize, usize),
    ) -> Self {
        let count = rows * columns / 32;
        let index = |(row, column)| (row * columns + column) as u16;
        let places = (0..count).map(|i| array::from_fn(|lane| index(place(lane, i)))).collect();
        Self { element, columns, places, registers: count / element.per_register() }
    }

    /// The layout of every form but the quad pair.
    ///
    /// The matrix is cut into tiles of eight lines. A quad of lanes holds one line of a tile, and each
    /// of its lanes a run of neighbours. Successive runs in a lane belong to successive tiles.
    pub fn tiled(
        role: MatrixRole,
        shape: MatrixShape,
        element: MatrixElement,
        is_wmma: bool,
    ) -> Self {
        let (rows, columns) = shape.size_of(role);
        let run = if role == MatrixRole::Accumulator { 2 } else { element.per_register() };
        // The card computes a wide product as the transpose of a tall one.
        let is_wide = shape.n > shape.m;
        let lines_are_columns =
            role == MatrixRole::B || (role == MatrixRole::Accumulator && is_wide);
        let (lines, length) = if lines_are_columns { (columns, rows) } else { (rows, columns) };
        // Tiles go across this many lines, then along them, then on to the next lines.
        let band = if role == MatrixRole::B && !is_wide { 1 } else { (lines / 8).min(2) };
        let along = length / (4 * run);
        let mut fragment = Self::new(element, (rows, columns), |lane, i| {
            let tile = i / run;
            let line = (tile % band + tile / (band * along) * band) * 8 + lane / 4;
            let position = (tile / band % along * 4 + lane % 4) * run + i % run;
            if lines_are_columns { (position, line) } else { (line, position) }
        });
        if is_wmma && element == MatrixElement::F16 && role != MatrixRole::Accumulator {
            fragment.registers = 8;
        }
        fragment
    }

    /// The layout of [`QUAD_PAIR`], with the four matrices one below the other.
    pub fn of_quad_pairs(role: MatrixRole, element: MatrixElement, major: Major) -> Self {
        let (rows, columns) = QUAD_PAIR.size_of(role);
        Self::new(element, (4 * rows, columns), |lane, i| {
            let (own, upper) = (lane % 4, lane / 16 * 4);
            let (row, column) = match (role, major) {
                (MatrixRole::Accumulator, _) if element == MatrixElement::F32 => {
                    (upper + (own & 1) + (i & 2), (i & 5) + (own & 2))
                }
                (MatrixRole::Accumulator, _) | (MatrixRole::A, Major::Row) => (upper + own, i),
                (MatrixRole::A, Major::Column) => (upper + i, own),
                (MatrixRole::B, Major::Row) => (own, upper + i),
                (MatrixRole::B, Major::Column) => (i, upper + own),
            };
            (lane / 4 % 4 * rows + row, column)
        })
    }

    pub fn register_types(&self) -> Vec<Type> {
        vec![if self.element == MatrixElement::F64 { Type::F64 } else { Type::B32 }; self.registers]
    }

    /// The number of elements in the matrix.
    pub fn size(&self) -> usize {
        self.places.len() * 32
    }

    /// Fills `matrix`, by rows, from the registers in `slots`.
    pub fn gather(&self, registers: &Registers, slots: &[Slot], matrix: &mut [f64]) {
        let element = self.element;
        for (parts, &slot) in self.places.chunks(element.per_register()).zip(slots) {
            for (places, shift) in parts.iter().zip((0..).step_by(element.bits() as usize)) {
                let mut values = [0.0; WARP];
                match element {
                    MatrixElement::F64 => values = registers.get::<u64>(slot).map(f64::from_bits),
                    _ => decode(element, registers.get(slot), shift, &mut values),
                }
                for (&place, &value) in places.iter().zip(&values) {
                    matrix[usize::from(place)] = value;
                }
            }
        }
    }

    /// The reverse of [`Self::gather`], for an accumulator.
    pub fn scatter(
        &self,
        matrix: &[f64],
        saturates: bool,
        registers: &mut Registers,
        slots: &[Slot],
    ) {
        let element = self.element;
        for (parts, &slot) in self.places.chunks(element.per_register()).zip(slots) {
            let value = |places: &Lanes<u16>, lane: usize| matrix[usize::from(places[lane])];
            if element == MatrixElement::F64 {
                registers.set(
                    slot,
                    array::from_fn(|lane| value(&parts[0], lane).to_bits()),
                    ALL_LANES,
                );
            } else {
                let parts = [&parts[0], &parts[parts.len() - 1]]
                    .map(|places| array::from_fn(|lane| value(places, lane)));
                encode(element, &parts, saturates, registers.get_mut(slot));
            }
        }
    }
}
