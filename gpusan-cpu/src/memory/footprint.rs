//! The bytes of each allocation that a worker has touched, for the stream-race check.

use std::ops::Range;

use gpusan_core::definedness::{insert_bits, word_masks};
use gpusan_core::fault::AccessMode;
use gpusan_core::ranges::RangeSet;

use crate::registers::{LaneMask, Lanes, bits_in_any, first_lane, in_lanes, lanes_in, reloaded};

const PAGE_WORDS: usize = 512;
/// A sweep this long is kept as a range, as long as there are not too many.
const LONG_SWEEP: u64 = 512;
const MOST_SWEEPS: usize = 4096;
const MODES: [AccessMode; 3] = [AccessMode::Read, AccessMode::Write, AccessMode::Atomic];

/// Most kernels sweep memory in order, which only grows one range. Bits take what lies apart.
#[derive(Default)]
pub struct Footprint {
    sweep: Range<u64>,
    earlier_sweeps: Vec<Range<u64>>,
    pages: Vec<Option<Box<[u64; PAGE_WORDS]>>>,
}

impl Footprint {
    #[inline(always)]
    pub fn add(&mut self, bytes: Range<u64>) {
        if bytes.start <= self.sweep.end && self.sweep.start <= bytes.end {
            self.sweep = self.sweep.start.min(bytes.start)..self.sweep.end.max(bytes.end);
        } else {
            let swept = std::mem::replace(&mut self.sweep, bytes);
            self.put_aside(swept);
        }
    }

    #[inline]
    fn put_aside(&mut self, swept: Range<u64>) {
        if swept.end - swept.start >= LONG_SWEEP && self.earlier_sweeps.len() < MOST_SWEEPS {
            return self.earlier_sweeps.push(swept);
        }
        for (word, bits) in word_masks(swept) {
            *self.word(word) |= bits;
        }
    }

    /// Adds each lane's access, which is aligned and so lies within one word of bits.
    #[inline(always)]
    pub fn add_aligned(&mut self, offsets: &Lanes<u64>, lanes: LaneMask, size: u8) {
        const PAGE: u64 = 64 * PAGE_WORDS as u64;
        let (first, bits) = (offsets[first_lane(lanes)], (1u64 << size) - 1);
        let active = in_lanes(lanes, |lane| offsets[lane], first);
        if bits_in_any(|lane| active[lane] ^ first) < PAGE {
            let (page, offsets) = (self.page((first / PAGE) as usize), reloaded(offsets));
            for lane in lanes_in(lanes) {
                page[(offsets[lane] % PAGE / 64) as usize] |= bits << (offsets[lane] % 64);
            }
        } else {
            for lane in lanes_in(lanes) {
                *self.word((offsets[lane] / 64) as usize) |= bits << (offsets[lane] % 64);
            }
        }
    }

    #[inline(always)]
    fn word(&mut self, word: usize) -> &mut u64 {
        &mut self.page(word / PAGE_WORDS)[word % PAGE_WORDS]
    }

    #[inline(always)]
    fn page(&mut self, page: usize) -> &mut [u64; PAGE_WORDS] {
        if !matches!(self.pages.get(page), Some(Some(_))) {
            self.add_page(page);
        }
        self.pages[page].as_mut().expect("the page has been made")
    }

    #[cold]
    fn add_page(&mut self, page: usize) {
        self.pages.resize_with(self.pages.len().max(page + 1), || None);
        self.pages[page] = Some(Box::new([0; PAGE_WORDS]));
    }

    fn absorb(&mut self, other: Footprint) {
        self.earlier_sweeps.extend(other.earlier_sweeps.into_iter().chain([other.sweep]));
        for (page, words) in other.pages.into_iter().enumerate() {
            let Some(words) = words else { continue };
            let own = self.page(page);
            own.iter_mut().zip(*words).for_each(|(own, bits)| *own |= bits);
        }
    }

    fn into_ranges(self) -> RangeSet {
        let mut ranges = RangeSet::default();
        for (page, words) in self.pages.iter().enumerate() {
            let mut first = (page * PAGE_WORDS) as u64 * 64;
            // Neighbouring words that are full are one range.
            let alike = |a: &u64, b: &u64| a == b && matches!(*a, 0 | u64::MAX);
            for same in words.iter().flat_map(|words| words.chunk_by(alike)) {
                let end = first + same.len() as u64 * 64;
                match same[0] {
                    u64::MAX => ranges.insert(first..end),
                    bits => insert_bits(&mut ranges, first, bits),
                }
                first = end;
            }
        }
        if self.earlier_sweeps.is_empty() {
            ranges.insert(self.sweep);
            return ranges;
        }
        let swept = self.earlier_sweeps.into_iter().chain([self.sweep]);
        swept.chain(ranges.ranges().iter().cloned()).collect()
    }
}

/// Footprints by the index of their object.
#[derive(Default)]
pub struct Footprints(Vec<[Footprint; MODES.len()]>);

impl Footprints {
    #[inline(always)]
    pub fn of(&mut self, object: usize, mode: AccessMode) -> &mut Footprint {
        if self.0.len() <= object {
            self.0.resize_with(object + 1, Default::default);
        }
        &mut self.0[object][mode as usize]
    }

    fn each(self) -> impl Iterator<Item = (usize, AccessMode, Footprint)> {
        let by_mode = |(object, all): (usize, [Footprint; 3])| {
            MODES.into_iter().zip(all).map(move |(mode, one)| (object, mode, one))
        };
        self.0.into_iter().enumerate().flat_map(by_mode)
    }

    pub fn absorb(&mut self, other: Footprints) {
        other.each().for_each(|(object, mode, footprint)| self.of(object, mode).absorb(footprint));
    }

    pub fn into_ranges(self) -> impl Iterator<Item = (usize, AccessMode, RangeSet)> {
        let all =
            self.each().map(|(object, mode, footprint)| (object, mode, footprint.into_ranges()));
        all.filter(|(_, _, ranges)| !ranges.is_empty())
    }
}
