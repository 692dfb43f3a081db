//! Where a factor of `wgmma` lies in shared memory, by its descriptor.

use std::array;

use gpusan_ptx::op::{MatrixElement, MatrixRole};

use super::fragment::Fragment;
use crate::memory::tensor_box::{PIECE, swizzled};
use crate::registers::WARP;

/// The part of a factor that one warp reads, as pieces of 16 bytes. A *line* is a row of `A` or a column
/// of `B`. A piece lies along one line, or across eight if the factor is transposed.
#[derive(Clone, Copy)]
pub struct SharedOperand {
    pub role: MatrixRole,
    pub element: MatrixElement,
    pub lines: usize,
    pub depth: usize,
    pub is_transposed: bool,
}

impl SharedOperand {
    fn per_piece(self) -> usize {
        128 / self.element.bits() as usize
    }

    pub fn pieces(self) -> usize {
        self.lines * self.depth / self.per_piece()
    }

    /// The line and the depth of a piece's first element. Past the last piece they start again.
    fn start(self, piece: usize) -> (usize, usize) {
        let element = piece % self.pieces() * self.per_piece();
        match self.is_transposed {
            true => (element % self.lines, element / self.lines),
            false => (element / self.depth, element % self.depth),
        }
    }

    /// The shared address of a piece, for this warp of a warpgroup.
    pub fn address(self, descriptor: u64, warp: usize, piece: usize) -> u64 {
        let [start, leading, stride] = [0, 16, 32].map(|at| (descriptor >> at & 0x3fff) * PIECE);
        let swizzle = [0, 3, 2, 1][(descriptor >> 62) as usize];
        let (line, depth) = self.start(piece);
        let line = line + if self.role == MatrixRole::A { warp * self.lines } else { 0 };
        // Memory holds tiles of eight rows, each as long as the swizzle's span.
        let (row, along, between_rows, between_spans) = match (self.is_transposed, swizzle) {
            (false, _) => (line, depth, stride, leading),
            (true, 0) => (depth, line, leading, stride),
            (true, _) => (depth, line, stride, leading),
        };
        let (row, byte, span) =
            (row as u64, (along / self.per_piece()) as u64 * PIECE, PIECE << swizzle);
        let tile = start + row / 8 * between_rows + byte / span * between_spans;
        swizzled(tile + row % 8 * span + byte % span, swizzle, descriptor >> 49 & 7)
    }

    /// The registers once each lane has loaded one piece of every 32.
    pub(super) fn fragment(self) -> Fragment {
        let (per_piece, loads) = (self.per_piece(), self.pieces().div_ceil(WARP));
        let columns = if self.role == MatrixRole::A { self.depth } else { self.lines };
        let place = |i: usize, lane: usize| {
            let (line, depth) = self.start(i / per_piece * WARP + lane);
            let (line, depth) = match self.is_transposed {
                true => (line + i % per_piece, depth),
                false => (line, depth + i % per_piece),
            };
            let (row, column) =
                if self.role == MatrixRole::A { (line, depth) } else { (depth, line) };
            (row * columns + column) as u16
        };
        let places = (0..loads * per_piece).map(|i| array::from_fn(|lane| place(i, lane)));
        Fragment { element: self.element, columns, places: places.collect(), registers: 4 * loads }
    }
}
