//! The pattern that new host memory is filled with, and which of it the host has left alone.
//!
//! A store leaves no trace if it stores what the pattern has there. For a whole word that is very
//! unlikely, so only whole words count as unwritten. A lone byte meets its part of the pattern one time
//! in 256, so no word counts where the host is seen to store lone bytes.

use gpusan_core::ranges::RangeSet;

pub const WORD: u64 = 4;
/// How far apart two words may lie and still tell something of each other.
pub const REACH: u64 = 1024;
/// Up to this size, random data is too unlikely to equal the pattern in even one word.
const SMALL: u64 = 256 << 10;

/// How much shows that stores are narrow: two words with one changed byte, or six with two or three.
/// Wide stores of random data leave less than that to chance.
const NARROW_PROOF: u32 = 6;
/// So many narrow stores show where in each record they lie, and the other members can be judged.
const STRIDE_PROOF: usize = 16;

/// The bits that all words share. They rule out a repeated byte, text, a small integer and an address.
const FIXED_BITS: u32 = 0xe0a0_e090;
const VARYING_BITS: u32 = 0x0f0f_0f0f;

/// The word at this offset of an allocation. It varies, so that no constant matches in many places.
#[inline]
pub fn word_at(offset: u64) -> u32 {
    let mixed = (offset + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    FIXED_BITS | (mixed ^ mixed >> 28) as u32 & VARYING_BITS
}

/// The top bit of each byte that is zero.
#[inline]
fn zero_bytes(word: u32) -> u32 {
    const LOW: u32 = 0x7f7f_7f7f;
    !((word & LOW).wrapping_add(LOW) | word | LOW)
}

/// Compares consecutive words of an allocation with the pattern.
#[derive(Default)]
pub struct PatternComparison {
    offset: u64,
    /// The words that equal the pattern.
    unchanged: RangeSet,
    /// Those of their runs that directly follow bytes of any value, by their offsets.
    after_bytes: Vec<u64>,
    /// The offsets of the words that were changed only in part, each with how much that proves.
    narrow: Vec<(u64, u32)>,
    /// What [`zero_bytes`] said of the previous word's difference.
    last_kept: u32,
    /// Up to here, a byte that looks like the pattern's first may be data.
    arbitrary_until: u64,
}

impl PatternComparison {
    pub fn starting_at(offset: u64) -> Self {
        Self { offset, ..Self::default() }
    }

    pub fn add(&mut self, words: &[u32]) {
        const ALL: u32 = 0x8080_8080;
        const LAST: u32 = 0x8000_0000;
        for &word in words {
            let (at, kept) = (self.offset, zero_bytes(word ^ word_at(self.offset)));
            if kept == ALL {
                self.unchanged.insert(at..at + WORD);
                if self.last_kept & LAST == 0 && at < self.arbitrary_until {
                    self.after_bytes.push(at);
                }
            } else if kept != 0 && (!kept.is_power_of_two() || kept == self.last_kept) {
                self.narrow.push((at, if kept.count_ones() == 3 { NARROW_PROOF / 2 } else { 1 }));
            }
            // Hardly any number has such a top byte, so these are bytes of any value.
            if word >> 28 == FIXED_BITS >> 4 & 0xf {
                self.arbitrary_until = at + REACH;
            }
            (self.offset, self.last_kept) = (at + WORD, kept);
        }
    }

    /// The bytes that were never written, in an allocation with `size` bytes of pattern.
    pub fn unwritten(self, size: u64) -> RangeSet {
        let runs = self.unchanged.ranges();
        let sure = runs.iter().enumerate().filter_map(|(index, run)| {
            let before = index.checked_sub(1).is_some_and(|it| run.start - runs[it].end <= REACH);
            let after = runs.get(index + 1).is_some_and(|next| next.start - run.end <= REACH);
            if before || after {
                return Some(run.clone());
            }
            let is_at_an_end = run.start == 0 || run.end == size;
            let may_end_data = self.after_bytes.binary_search(&run.start).is_ok();
            (size <= SMALL || run.end - run.start > WORD || is_at_an_end)
                .then(|| run.start + u64::from(may_end_data)..run.end)
        });
        sure.collect::<RangeSet>().difference(&self.among_narrow_stores())
    }

    /// The words that may be narrow members of records, with room for one more record at each end.
    fn among_narrow_stores(&self) -> RangeSet {
        let stretch = |words: &[(u64, u32)]| {
            let gaps = words.windows(2).map(|pair| pair[1].0 - pair[0].0);
            let record = gaps.clone().max()?;
            let step =
                if words.len() < STRIDE_PROOF { WORD } else { gaps.fold(record, common_divisor) };
            let first = words[0].0 - record.min(words[0].0 / step * step);
            let starts = (first..=words[words.len() - 1].0 + record).step_by(step as usize);
            let is_proved = words.iter().map(|&(_, proof)| proof).sum::<u32>() >= NARROW_PROOF;
            is_proved.then(|| starts.map(|start| start..start + WORD))
        };
        let stretches = self.narrow.chunk_by(|one, next| next.0 - one.0 <= REACH);
        stretches.filter_map(stretch).flatten().collect()
    }
}

fn common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unwritten(size: u64, store: impl FnOnce(&mut [u8])) -> Vec<(u64, u64)> {
        let offsets = (0..size).step_by(WORD as usize);
        let mut bytes = Vec::from_iter(offsets.flat_map(|at| word_at(at).to_le_bytes()));
        store(&mut bytes);
        let words = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
        let mut comparison = PatternComparison::starting_at(0);
        comparison.add(&Vec::from_iter(words));
        comparison.unwritten(size).ranges().iter().map(|run| (run.start, run.end)).collect()
    }

    fn noise(mut state: u64) -> impl FnMut() -> u8 {
        move || {
            state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            (state >> 56) as u8
        }
    }

    #[test]
    fn missed_words_are_found_exactly() {
        let floats = |bytes: &mut [u8], stride: usize| {
            for (index, record) in bytes.chunks_mut(stride).enumerate() {
                record[..4].copy_from_slice(&(index as f32 * -0.37).to_le_bytes());
            }
        };
        assert_eq!(unwritten(64, |_| {}), [(0, 64)]);
        assert_eq!(unwritten(4000, |all| floats(&mut all[..3996], 4)), [(3996, 4000)]);
        assert_eq!(unwritten(4000, |all| floats(&mut all[4..], 4)), [(0, 4)]);
        assert_eq!(unwritten(24, |all| floats(all, 8)), [(4, 8), (12, 16), (20, 24)]);
        assert_eq!(unwritten(64, |all| all[..5].copy_from_slice(b"hello")), [(8, 64)]);
    }

    #[test]
    fn no_memset_goes_unseen() {
        for byte in 0..=u8::MAX {
            assert_eq!(unwritten(4096, |all| all.fill(byte)), [], "{byte}");
        }
    }

    #[test]
    fn no_byte_that_ends_arbitrary_data_goes_unseen() {
        for last in 0..=u8::MAX {
            let holes = unwritten(1024, |all| {
                all[..512].fill_with(noise(last.into()));
                all[512] = last;
            });
            assert!(matches!(holes[..], [(513 | 516, 1024)]), "{last}: {holes:?}");
        }
    }

    #[test]
    fn narrow_members_are_written_and_the_rest_of_their_records_is_not() {
        for (stride, width) in [(4, 1), (4, 2), (4, 3), (16, 1), (24, 2), (512, 1)] {
            let holes = unwritten(4096 * stride as u64, |all| {
                let mut next = noise(7);
                all.chunks_mut(stride).for_each(|record| record[..width].fill_with(&mut next));
            });
            let stride = stride as u64;
            let rests = (0..4096).map(|record| (record * stride + WORD, (record + 1) * stride));
            let rests = rests.filter(|(start, end)| start < end);
            assert!(holes.into_iter().eq(rests), "{width} of {stride} bytes");
        }
    }

    #[test]
    fn padding_between_random_members_repeats_exactly() {
        let holes = unwritten(4 << 20, |all| {
            let mut next = noise(3);
            all.chunks_mut(16).for_each(|record| record[..12].fill_with(&mut next));
        });
        assert!(holes.into_iter().eq((12..4 << 20).step_by(16).map(|at| (at, at + 4))));
    }

    #[test]
    fn a_lone_word_of_a_large_buffer_may_be_chance() {
        let but_for = |size: u64, word: usize| {
            unwritten(size, |all| {
                all[..word].fill(0);
                all[word + 4..].fill(0);
            })
        };
        assert_eq!(but_for(SMALL, 4000), [(4000, 4004)]);
        assert_eq!(but_for(2 * SMALL, 4000), []);
        assert_eq!(but_for(2 * SMALL, 2 * SMALL as usize - 4), [(2 * SMALL - 4, 2 * SMALL)]);
    }
}
