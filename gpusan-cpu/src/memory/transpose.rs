//! Turns each lane's bytes in turn into a row for each word of them, and back.

use crate::alu::Vectors;
use crate::registers::{Lanes, WARP, per_lane};

/// Gives `rows[n]` the `n`th word of each lane's `size` bytes. Fewer than four are zero-extended.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub fn into_rows(vectors: Vectors, data: &[u8; 32 * WARP], size: u8, rows: &mut [Lanes<u32>; 8]) {
    let (halves, words) = (data.as_chunks().0, data.as_chunks().0);
    match size {
        1 => rows[0] = per_lane(|lane| data[lane].into()),
        2 => rows[0] = per_lane(|lane| u16::from_le_bytes(halves[lane]).into()),
        4 => rows[0] = per_lane(|lane| u32::from_le_bytes(words[lane])),
        // SAFETY: the processor has AVX2.
        #[cfg(target_arch = "x86_64")]
        8 | 16 if vectors.has_avx2() => unsafe { x86::into_rows(data, size, rows) },
        _ => {
            let count = usize::from(size / 4);
            for (number, row) in rows[..count].iter_mut().enumerate() {
                *row = per_lane(|lane| u32::from_le_bytes(words[lane * count + number]));
            }
        }
    }
}

/// The inverse of [`into_rows`].
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub fn from_rows(vectors: Vectors, rows: &[Lanes<u32>; 8], size: u8, data: &mut [u8; 32 * WARP]) {
    let first = &rows[0];
    match size {
        1 => data[..WARP].copy_from_slice(&per_lane(|lane| first[lane] as u8)),
        2 => data[..2 * WARP]
            .copy_from_slice(per_lane(|lane| (first[lane] as u16).to_le_bytes()).as_flattened()),
        4 => data[..4 * WARP]
            .copy_from_slice(per_lane(|lane| first[lane].to_le_bytes()).as_flattened()),
        // SAFETY: the processor has AVX2.
        #[cfg(target_arch = "x86_64")]
        8 | 16 if vectors.has_avx2() => unsafe { x86::from_rows(rows, size, data) },
        _ => {
            let count = usize::from(size / 4);
            for (at, word) in data.as_chunks_mut().0[..count * WARP].iter_mut().enumerate() {
                *word = rows[at % count][at / count].to_le_bytes();
            }
        }
    }
}

/// The compiler makes scalar code of these, however they are written.
#[cfg(target_arch = "x86_64")]
pub mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::*;

    /// Transposes the four-by-four matrix in each half of the vectors.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn transposed([a, b, c, d]: [__m256; 4]) -> [__m256; 4] {
        let (low, high) = (
            [_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d)],
            [_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d)],
        );
        [
            _mm256_shuffle_ps::<0x44>(low[0], low[1]),
            _mm256_shuffle_ps::<0xee>(low[0], low[1]),
            _mm256_shuffle_ps::<0x44>(high[0], high[1]),
            _mm256_shuffle_ps::<0xee>(high[0], high[1]),
        ]
    }

    /// Eight lanes at a time. Each vector takes 16 bytes of the first four and 16 of the others.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn into_rows(data: &[u8; 32 * WARP], size: u8, rows: &mut [Lanes<u32>; 8]) {
        let pieces = data.as_chunks::<16>().0;
        // SAFETY: the sizes are equal, and any bits are a vector.
        let join = |low: usize, high: usize| unsafe {
            let [low, high] = transmute::<[[u8; 16]; 2], [__m128; 2]>([pieces[low], pieces[high]]);
            _mm256_set_m128(high, low)
        };
        for eighth in 0..WARP / 8 {
            // SAFETY: the sizes are equal, and any bits are words.
            let mut put = |row: usize, words| unsafe {
                rows[row].as_chunks_mut().0[eighth] = transmute::<__m256, [u32; 8]>(words)
            };
            if size == 8 {
                let at = 4 * eighth;
                let (a, b) = (join(at, at + 2), join(at + 1, at + 3));
                put(0, _mm256_shuffle_ps::<0x88>(a, b));
                put(1, _mm256_shuffle_ps::<0xdd>(a, b));
            } else {
                let lane = |lane: usize| join(8 * eighth + lane, 8 * eighth + lane + 4);
                let [a, b, c, d] = transposed([lane(0), lane(1), lane(2), lane(3)]);
                put(0, a);
                put(1, b);
                put(2, c);
                put(3, d);
            }
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn from_rows(rows: &[Lanes<u32>; 8], size: u8, data: &mut [u8; 32 * WARP]) {
        let pieces = data.as_chunks_mut::<32>().0;
        // Stores the low halves of two vectors as one piece, and their high halves as another.
        let mut put = |low: usize, high: usize, a: __m256, b: __m256| {
            let both = [_mm256_permute2f128_ps::<0x20>(a, b), _mm256_permute2f128_ps::<0x31>(a, b)];
            // SAFETY: the sizes are equal, and any bits are bytes.
            [pieces[low], pieces[high]] = unsafe { transmute::<[__m256; 2], [[u8; 32]; 2]>(both) };
        };
        for eighth in 0..WARP / 8 {
            // SAFETY: the sizes are equal, and any bits are a vector.
            let row = |row: usize| unsafe {
                transmute::<[u32; 8], __m256>(rows[row].as_chunks().0[eighth])
            };
            if size == 8 {
                let (a, b) = (row(0), row(1));
                put(2 * eighth, 2 * eighth + 1, _mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            } else {
                let [a, b, c, d] = transposed([row(0), row(1), row(2), row(3)]);
                put(4 * eighth, 4 * eighth + 2, a, b);
                put(4 * eighth + 1, 4 * eighth + 3, c, d);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::SplitMix;

    #[test]
    fn each_row_holds_one_word_of_each_lane() {
        let mut random = SplitMix::new(3);
        let data: [u8; 32 * WARP] = std::array::from_fn(|_| random.below(256) as u8);
        for (vectors, size) in Vectors::available().flat_map(|v| (0..6).map(move |n| (v, 1 << n))) {
            let (mut rows, mut back) = ([[0; WARP]; 8], [0; 32 * WARP]);
            into_rows(vectors, &data, size as u8, &mut rows);
            for (at, &byte) in data[..size * WARP].iter().enumerate() {
                assert_eq!(rows[at % size / 4][at / size].to_le_bytes()[at % size % 4], byte);
            }
            from_rows(vectors, &rows, size as u8, &mut back);
            assert_eq!(back[..size * WARP], data[..size * WARP]);
        }
    }
}
