//! A product computed on the elements in the order in which the registers hold them.
//!
//! A quad of lanes holds a row of an 8 x 8 tile of sums: the even columns in one part of a register,
//! and the odd ones in the next. So only `B` is rearranged, to match that, and no matrix is put in
//! order by rows. Each sum takes its terms in the same order as in the plain product.

use gpusan_ptx::op::{MatrixElement, MatrixShape};

use super::element::{decode, encode};
use super::fragment::Fragment;
use crate::alu::Vectors;
use crate::registers::{Lanes, Registers, Slot, WARP, reloaded};

/// For each tile of sums, and for each of its terms, where the factors of its first sum are among
/// the decoded elements of `A` and of `B`.
pub struct TiledProduct {
    terms: Vec<Vec<[u16; 2]>>,
    vectors: Vectors,
}

/// The lane whose word of `B` goes to each place: by position in the quad, then even columns first.
const LANES_OF_B: Lanes<u32> = {
    let (mut lanes, mut place) = ([0; WARP], 0);
    while place < WARP as u32 {
        lanes[place as usize] = 4 * (place % 4 * 2 + place / 4 % 2) + place / 8;
        place += 1;
    }
    lanes
};

/// Where each element of a matrix, by rows, is among the parts of the registers.
fn positions(fragment: &Fragment) -> Vec<usize> {
    let mut positions = vec![0; fragment.size()];
    for (position, &place) in fragment.places.as_flattened().iter().enumerate() {
        positions[usize::from(place)] = position;
    }
    positions
}

impl TiledProduct {
    /// For fragments that are [`Fragment::tiled`]. `None` where the sums lie by columns, or take 64 bits.
    pub fn of(shape: MatrixShape, [a, b, c]: [&Fragment; 3]) -> Option<Self> {
        let MatrixShape { m, n, k } = shape;
        if n > m || c.element == MatrixElement::F64 {
            return None;
        }
        let (in_a, in_b) = (positions(a), positions(b));
        let tile = |parts: &[Lanes<u16>]| {
            let (row, column) = (usize::from(parts[0][0]) / n, usize::from(parts[0][0]) % n);
            let factors = |term: usize| {
                let b = in_b[term * n + column];
                [in_a[row * k + term], b - b % WARP + b % WARP * 8].map(|at| at as u16)
            };
            (0..k).map(factors).collect()
        };
        Some(Self { terms: c.places.chunks(2).map(tile).collect(), vectors: Vectors::best() })
    }

    /// `room` has the sizes of `A`, `B` and the sums.
    pub fn run(
        &self,
        [d, a, b, c]: [&Fragment; 4],
        saturates: bool,
        registers: &mut Registers,
        (results, sources): (&[Slot], &[Slot]),
        room: [&mut [f64]; 3],
    ) {
        self.vectors.run(
            #[inline(always)]
            || {
                let slots = [0, a.registers, a.registers + b.registers].map(|at| &sources[at..]);
                for (number, fragment) in [a, b, c].into_iter().enumerate() {
                    let (element, mut slots) = (fragment.element, slots[number].iter());
                    let (mut words, mut shift) = ([0; WARP], u32::BITS);
                    for values in room[number].as_chunks_mut().0 {
                        if shift == u32::BITS
                            && let Some(&slot) = slots.next()
                        {
                            let own = registers.get::<u32>(slot);
                            (words, shift) = (
                                if number == 1 {
                                    self.vectors.permuted(own, &LANES_OF_B)
                                } else {
                                    *own
                                },
                                0,
                            );
                        }
                        decode(element, reloaded(&words), shift, values);
                        shift += element.bits();
                    }
                }
                let [a, b, sums] = room;
                for (terms, tile) in self.terms.iter().zip(sums.as_chunks_mut().0) {
                    // Each product is exact, so fusing changes no bit.
                    if self.vectors.has_avx2() {
                        accumulate(terms, a, b, tile, f64::mul_add);
                    } else {
                        accumulate(terms, a, b, tile, |a, b, sum| a * b + sum);
                    }
                }
                let (parts, count) = (sums.as_chunks().0, d.element.per_register());
                for (number, &slot) in results.iter().enumerate() {
                    encode(
                        d.element,
                        &parts[number * count..][..count],
                        saturates,
                        registers.get_mut(slot),
                    );
                }
            },
        )
    }
}

/// Four rows at a time, whose sums stay in vector registers.
#[inline(always)]
fn accumulate(
    terms: &[[u16; 2]],
    a: &[f64],
    b: &[f64],
    tile: &mut [f64; 2 * WARP],
    step: impl Fn(f64, f64, f64) -> f64,
) {
    let quads = tile.as_chunks_mut::<4>().0;
    for first in [0, 4] {
        let mut sums = [[0.0; 4]; 8];
        sums[..4].copy_from_slice(&quads[first..][..4]);
        sums[4..].copy_from_slice(&quads[8 + first..][..4]);
        for &[in_a, in_b] in terms {
            let (a, b) = (&a[usize::from(in_a) + 4 * first..][..13], &b[usize::from(in_b)..][..8]);
            for (number, quad) in sums.iter_mut().enumerate() {
                for (column, sum) in quad.iter_mut().enumerate() {
                    *sum = step(a[number % 4 * 4], b[number / 4 * 4 + column], *sum);
                }
            }
        }
        quads[first..][..4].copy_from_slice(&sums[..4]);
        quads[8 + first..][..4].copy_from_slice(&sums[4..]);
    }
}
