//! Groups a warp's addresses, so that a coalesced access is checked and moved in one piece.

use std::ops::RangeInclusive;

use crate::registers::{LaneMask, Lanes, WARP, first_lane, in_lanes, lanes_where, per_lane};

/// The bytes that a warp's coalesced words cover. The race check keeps its history by such lines.
pub const LINE: u64 = 128;

/// Neighbouring lanes that touch one stretch of memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LaneRun {
    pub offset: u64,
    pub len: u32,
    pub lanes: LaneMask,
    /// Each lane's access size.
    pub size: u8,
    /// Whether each lane's bytes follow the last one's; else all have the same.
    pub is_spread: bool,
}

#[inline(always)]
fn lane_range(first: u32, count: u32) -> LaneMask {
    (LaneMask::MAX >> (WARP as u32 - count)) << first
}

impl LaneRun {
    #[inline(always)]
    pub fn single(lane: usize, offset: u64, size: u8) -> LaneRun {
        LaneRun { offset, len: u32::from(size), lanes: 1 << lane, size, is_spread: false }
    }

    #[inline(always)]
    pub fn bytes(self) -> std::ops::Range<u64> {
        self.offset..self.offset + u64::from(self.len)
    }

    /// Where the bytes that it stores lie, in a buffer that holds each lane's in turn.
    #[inline(always)]
    pub fn staged(self) -> std::ops::Range<usize> {
        let lane = if self.is_spread { self.lanes.trailing_zeros() } else { self.lanes.ilog2() };
        let start = lane as usize * usize::from(self.size);
        start..start + self.len as usize
    }

    /// The run, cut where it crosses from one line to the next.
    #[inline(always)]
    pub fn lines(mut self) -> impl Iterator<Item = LaneRun> {
        std::iter::from_fn(move || {
            let len = self.len.min((LINE - self.offset % LINE) as u32);
            if len == self.len {
                return (len != 0)
                    .then_some(LaneRun { len: std::mem::take(&mut self.len), ..self });
            }
            let lanes = lane_range(self.lanes.trailing_zeros(), len >> self.size.trailing_zeros());
            let part = LaneRun { len, lanes, ..self };
            self = LaneRun {
                offset: self.offset + u64::from(len),
                len: self.len - len,
                lanes: self.lanes & !lanes,
                ..self
            };
            Some(part)
        })
    }
}

#[derive(Clone, Copy)]
pub struct LaneRuns<'a> {
    offsets: &'a Lanes<u64>,
    rest: LaneMask,
    /// The lanes whose bytes follow those of the lane before, and those whose bytes are the same.
    follows: LaneMask,
    repeats: LaneMask,
    size: u8,
}

#[inline(always)]
pub fn runs(offsets: &Lanes<u64>, lanes: LaneMask, size: u8) -> LaneRuns<'_> {
    let paired = lanes & (lanes << 1);
    let (follows, repeats) = if paired == 0 { (0, 0) } else { neighbours(offsets, size) };
    LaneRuns { offsets, rest: lanes, follows: paired & follows, repeats: paired & repeats, size }
}

/// The lanes whose offset is `size` more than that of the lane before, and those whose offset is the
/// same. Lane 0 may be among either.
#[inline(always)]
fn neighbours(offsets: &Lanes<u64>, size: u8) -> (LaneMask, LaneMask) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        return unsafe { x86::neighbours(offsets, size) };
    }
    plain_neighbours(offsets, size)
}

fn plain_neighbours(offsets: &Lanes<u64>, size: u8) -> (LaneMask, LaneMask) {
    let steps = per_lane(|lane| offsets[lane].wrapping_sub(offsets[lane.saturating_sub(1)]));
    (lanes_where(|lane| steps[lane] == u64::from(size)), lanes_where(|lane| steps[lane] == 0))
}

/// From the lowest to the highest offset of some lanes.
#[inline(always)]
pub fn extent(offsets: &Lanes<u32>, lanes: LaneMask) -> RangeInclusive<u32> {
    let offsets = &in_lanes(lanes, |lane| offsets[lane], offsets[first_lane(lanes)]);
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        return unsafe { x86::extent(offsets) };
    }
    plain_extent(offsets)
}

fn plain_extent(offsets: &Lanes<u32>) -> RangeInclusive<u32> {
    offsets.iter().copied().fold(u32::MAX, u32::min)..=offsets.iter().copied().fold(0, u32::max)
}

/// The compiler makes scalar code of the plain versions.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::*;

    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn neighbours(offsets: &Lanes<u64>, size: u8) -> (LaneMask, LaneMask) {
        // SAFETY: the sizes are equal, and any bits are vectors.
        let fours = unsafe { transmute::<Lanes<u64>, [__m256i; 8]>(*offsets) };
        let (mut earlier, size, mut follows, mut repeats) =
            (fours[0], _mm256_set1_epi64x(size.into()), 0, 0);
        for (number, four) in fours.into_iter().enumerate() {
            let before =
                _mm256_alignr_epi8::<8>(four, _mm256_permute2x128_si256::<0x21>(earlier, four));
            let equal_to = |other| {
                _mm256_movemask_pd(_mm256_castsi256_pd(_mm256_cmpeq_epi64(four, other))) as u32
            };
            follows |= equal_to(_mm256_add_epi64(before, size)) << (4 * number);
            repeats |= equal_to(before) << (4 * number);
            earlier = four;
        }
        (follows, repeats)
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn extent(offsets: &Lanes<u32>) -> RangeInclusive<u32> {
        // SAFETY: the sizes are equal, and any bits are vectors.
        let [a, b, c, d] = unsafe { transmute::<Lanes<u32>, [__m256i; 4]>(*offsets) };
        let low = _mm256_min_epu32(_mm256_min_epu32(a, b), _mm256_min_epu32(c, d));
        let high = _mm256_max_epu32(_mm256_max_epu32(a, b), _mm256_max_epu32(c, d));
        // The highest has the lowest complement, so each half of one vector can find one of the two.
        let high = _mm256_xor_si256(high, _mm256_set1_epi32(-1));
        let both = _mm256_min_epu32(
            _mm256_permute2x128_si256::<0x20>(low, high),
            _mm256_permute2x128_si256::<0x31>(low, high),
        );
        let both = _mm256_min_epu32(both, _mm256_shuffle_epi32::<0x4e>(both));
        let both = _mm256_min_epu32(both, _mm256_shuffle_epi32::<0xb1>(both));
        _mm256_extract_epi32::<0>(both) as u32..=!_mm256_extract_epi32::<4>(both) as u32
    }
}

impl<'a> LaneRuns<'a> {
    /// The runs of a whole warp, for a caller that knows which lanes follow the one before.
    #[inline(always)]
    pub fn spread(offsets: &'a Lanes<u64>, follows: LaneMask, size: u8) -> Self {
        Self { offsets, rest: LaneMask::MAX, follows, repeats: 0, size }
    }

    /// Each lane as a run of its own.
    #[inline(always)]
    pub fn singly(offsets: &'a Lanes<u64>, lanes: LaneMask, size: u8) -> Self {
        Self { offsets, rest: lanes, follows: 0, repeats: 0, size }
    }

    /// Whether it is quicker to move each run than each lane.
    #[inline(always)]
    pub fn are_long(&self) -> bool {
        self.repeats == 0 && self.are_few()
    }

    #[inline(always)]
    pub fn are_few(&self) -> bool {
        (self.rest & !self.follows & !self.repeats).count_ones() <= 4
    }
}

impl Iterator for LaneRuns<'_> {
    type Item = LaneRun;

    #[inline(always)]
    fn next(&mut self) -> Option<LaneRun> {
        let first = (self.rest != 0).then(|| self.rest.trailing_zeros())?;
        let (following, repeating) = (
            (self.follows >> first >> 1).trailing_ones(),
            (self.repeats >> first >> 1).trailing_ones(),
        );
        let lanes = lane_range(first, 1 + following + repeating);
        self.rest &= !lanes;
        let (offset, len) =
            (self.offsets[first as usize % WARP], (1 + following) * u32::from(self.size));
        Some(LaneRun { offset, len, lanes, size: self.size, is_spread: following != 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::SplitMix;
    use crate::registers::lanes_in;

    #[test]
    fn pieces_hold_each_lane_once_at_its_own_offset() {
        let mut random = SplitMix::new(2);
        for _ in 0..2000 {
            let size = 1 << random.below(6);
            let mut offset = 0;
            let offsets = std::array::from_fn(|_| {
                offset += size * [0, 1, 1, 1, 1, 5][random.below(6) as usize];
                offset
            });
            let lanes = (random.below(1 << 32) | random.below(1 << 32)) as LaneMask;
            let paired = |(follows, repeats): (LaneMask, LaneMask)| (follows >> 1, repeats >> 1);
            assert_eq!(
                paired(neighbours(&offsets, size as u8)),
                paired(plain_neighbours(&offsets, size as u8))
            );
            let words = std::array::from_fn(|_| random.below(1 << 32) as u32);
            assert_eq!(extent(&words, LaneMask::MAX), plain_extent(&words));
            let mut seen = Vec::new();
            for run in runs(&offsets, lanes, size as u8).flat_map(LaneRun::lines) {
                assert_eq!(run.offset / LINE, (run.bytes().end - 1) / LINE);
                let step = if run.is_spread { size } else { 0 };
                seen.extend(
                    lanes_in(run.lanes).zip(0..).map(|(lane, n)| (lane, run.offset + n * step)),
                );
            }
            assert_eq!(seen, Vec::from_iter(lanes_in(lanes).map(|lane| (lane, offsets[lane]))));
        }
    }
}
