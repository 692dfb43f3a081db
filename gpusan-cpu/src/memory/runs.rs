//! Groups a warp's addresses, so that a coalesced access is checked and moved in one piece.

use crate::registers::{LaneMask, Lanes, WARP, bits_in_any, lanes_where, reloaded};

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
    let in_line = |lane: usize| offsets[0].wrapping_add((lane as u64) << size.trailing_zeros());
    if bits_in_any(|lane| offsets[lane] ^ in_line(lane)) == 0 {
        return LaneRuns { offsets, rest: lanes, follows: paired, repeats: 0, size };
    }
    let (offsets, mut steps) = (reloaded(offsets), [0; WARP]);
    for lane in 1..WARP {
        steps[lane] = offsets[lane].wrapping_sub(offsets[lane - 1]);
    }
    let steps = reloaded(&steps);
    let follows = paired & lanes_where(|lane| steps[lane] == u64::from(size));
    let steps = reloaded(steps);
    let repeats = if follows == paired { 0 } else { paired & lanes_where(|lane| steps[lane] == 0) };
    LaneRuns { offsets, rest: lanes, follows, repeats, size }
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
