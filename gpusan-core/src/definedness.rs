//! Which bytes of an allocation were ever written.
//!
//! One bit stands for each byte. Above the bits, a flag per page says "all written", so that a
//! large copy or memset touches no bit, and the lazily mapped bits cost memory only where kernels
//! write. Threads may update different bytes at once.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use crate::ranges::RangeSet;

const PAGE: u64 = 32 * 1024;

/// The state of an allocation's bytes from some offset on.
pub struct Definedness {
    start: u64,
    map: Arc<Map>,
}

struct Map {
    size: u64,
    all_written: AtomicBool,
    widest_store: AtomicU64,
    /// One bit per page; where it is set, the page's own bits mean nothing.
    written_pages: Box<[AtomicU64]>,
    bits: Box<[AtomicU64]>,
    /// Held while a page's flag is turned back into bits.
    expanding: Mutex<()>,
}

fn zeroed_words(bits: u64) -> Box<[AtomicU64]> {
    // SAFETY: zero is a valid `AtomicU64`.
    unsafe { Box::new_zeroed_slice(bits.div_ceil(64) as usize).assume_init() }
}

/// Each word that `range` touches, with the bits of it that lie in the range.
#[inline]
pub fn word_masks(range: Range<u64>) -> impl Iterator<Item = (usize, u64)> {
    let words = if range.is_empty() { 0..0 } else { range.start / 64..range.end.div_ceil(64) };
    words.map(move |word| {
        let low = range.start.saturating_sub(word * 64);
        let high = (word * 64 + 64).saturating_sub(range.end);
        (word as usize, (u64::MAX << low) & (u64::MAX >> high))
    })
}

/// Adds the set bits of `word`, which stands for the 64 offsets from `first`, to `set`.
pub fn insert_bits(set: &mut RangeSet, first: u64, mut word: u64) {
    while word != 0 {
        let start = word.trailing_zeros();
        let end = start + (word >> start).trailing_ones();
        set.insert(first + u64::from(start)..first + u64::from(end));
        word &= u64::MAX.checked_shl(end).unwrap_or(0);
    }
}

#[inline]
fn set_bits(words: &[AtomicU64], range: Range<u64>) {
    for (word, mask) in word_masks(range) {
        if mask == u64::MAX {
            words[word].store(mask, Relaxed);
        } else if words[word].load(Relaxed) & mask != mask {
            words[word].fetch_or(mask, Relaxed);
        }
    }
}

impl Map {
    fn unwritten(size: u64) -> Self {
        Self {
            size,
            all_written: AtomicBool::new(false),
            widest_store: AtomicU64::new(0),
            written_pages: zeroed_words(size.div_ceil(PAGE)),
            bits: zeroed_words(size),
            expanding: Mutex::new(()),
        }
    }

    #[inline]
    fn is_known_written(&self) -> bool {
        self.all_written.load(Relaxed)
    }

    #[inline]
    fn is_page_written(&self, page: u64) -> bool {
        self.written_pages[(page / 64) as usize].load(Acquire) >> (page % 64) & 1 == 1
    }

    #[inline]
    fn unwritten_bits(&self, word: usize) -> u64 {
        if self.is_page_written(word as u64 * 64 / PAGE) {
            0
        } else {
            !self.bits[word].load(Relaxed)
        }
    }

    #[inline]
    fn is_written(&self, range: Range<u64>) -> bool {
        self.is_known_written()
            || word_masks(range).all(|(word, mask)| self.unwritten_bits(word) & mask == 0)
    }

    #[inline]
    fn mark_written(&self, range: Range<u64>) {
        if self.is_known_written() {
            return;
        }
        let pages = range.start.div_ceil(PAGE)..range.end / PAGE;
        if pages.is_empty() {
            set_bits(&self.bits, range.clone());
        } else {
            set_bits(&self.bits, range.start..pages.start * PAGE);
            set_bits(&self.bits, pages.end * PAGE..range.end);
            set_bits(&self.written_pages, pages);
        }
        if range == (0..self.size) {
            self.all_written.store(true, Relaxed);
        }
    }

    fn mark_unwritten(&self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        self.all_written.store(false, Relaxed);
        for page in range.start / PAGE..range.end.div_ceil(PAGE) {
            self.expand(page);
        }
        for (word, mask) in word_masks(range) {
            // The test keeps pages of bits that were never set unmapped.
            if self.bits[word].load(Relaxed) & mask != 0 {
                self.bits[word].fetch_and(!mask, Relaxed);
            }
        }
    }

    fn expand(&self, page: u64) {
        if !self.is_page_written(page) {
            return;
        }
        let _alone = self.expanding.lock();
        if self.is_page_written(page) {
            set_bits(&self.bits, page * PAGE..(page + 1) * PAGE);
            self.written_pages[(page / 64) as usize].fetch_and(!(1 << (page % 64)), Release);
        }
    }

    fn holes(&self, range: Range<u64>) -> RangeSet {
        let mut holes = RangeSet::default();
        if !self.is_known_written() {
            for (word, mask) in word_masks(range) {
                insert_bits(&mut holes, word as u64 * 64, self.unwritten_bits(word) & mask);
            }
        }
        holes
    }
}

impl Definedness {
    /// The state of `size` bytes, none of them written.
    pub fn unwritten(size: u64) -> Self {
        Self { start: 0, map: Arc::new(Map::unwritten(size)) }
    }

    /// The same state, shared, with offsets that count from `start`.
    pub fn window(&self, start: u64) -> Self {
        Self { start: self.start + start, map: self.map.clone() }
    }

    #[inline]
    fn in_map(&self, range: Range<u64>) -> Range<u64> {
        self.start + range.start..self.start + range.end
    }

    /// A quick test that may say no though every byte was written piecemeal.
    #[inline]
    pub fn is_known_written(&self) -> bool {
        self.map.is_known_written()
    }

    #[inline]
    pub fn is_written(&self, range: Range<u64>) -> bool {
        self.map.is_written(self.in_map(range))
    }

    #[inline]
    pub fn mark_written(&self, range: Range<u64>) {
        self.map.mark_written(self.in_map(range));
    }

    pub fn mark_unwritten(&self, range: Range<u64>) {
        self.map.mark_unwritten(self.in_map(range));
    }

    /// The most bytes that a thread has stored at once, here or where these were copied from. It tells
    /// [padding](crate::policy::padding) from missed elements.
    pub fn widest_store(&self) -> u64 {
        self.map.widest_store.load(Relaxed)
    }

    #[inline]
    pub fn note_store(&self, bytes: u64) {
        if self.map.widest_store.load(Relaxed) < bytes {
            self.map.widest_store.fetch_max(bytes, Relaxed);
        }
    }

    /// The unwritten bytes within `range`.
    pub fn holes(&self, range: Range<u64>) -> RangeSet {
        let (holes, start) = (self.map.holes(self.in_map(range)), self.start);
        if start == 0 {
            return holes;
        }
        holes.ranges().iter().map(|hole| hole.start - start..hole.end - start).collect()
    }

    /// Gives the `len` bytes at `to` the state of those at `from` in `source`, as a copy does.
    pub fn copy_from(&self, to: u64, source: Option<&Definedness>, from: u64, len: u64) {
        let holes = source.map(|source| source.holes(from..from + len)).unwrap_or_default();
        self.note_store(source.map_or(0, Self::widest_store));
        let mut start = to;
        for hole in holes.ranges() {
            let hole = hole.start - from + to..hole.end - from + to;
            self.mark_written(start..hole.start);
            start = hole.end;
            self.mark_unwritten(hole);
        }
        self.mark_written(start..to + len);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holes_are_exact_across_flagged_pages() {
        let size = 3 * PAGE + 5;
        let state = Definedness::unwritten(size);
        state.mark_written(3..size - 2);
        state.mark_unwritten(PAGE + 63..PAGE + 66);
        assert_eq!(state.holes(0..size).ranges(), [0..3, PAGE + 63..PAGE + 66, size - 2..size]);
        assert!(state.is_written(3..PAGE + 63));
        assert!(!state.is_written(3..PAGE + 64));
    }

    #[test]
    fn a_window_shares_the_state_at_its_own_offsets() {
        let whole = Definedness::unwritten(PAGE);
        whole.mark_written(0..PAGE);
        let window = whole.window(100);
        window.mark_unwritten(0..50);
        window.mark_written(10..40);
        assert_eq!(window.holes(0..50).ranges(), [0..10, 40..50]);
        assert_eq!(whole.holes(0..PAGE).ranges(), [100..110, 140..150]);
    }

    #[test]
    fn a_copy_moves_holes_into_written_memory() {
        let (source, target) = (Definedness::unwritten(100), Definedness::unwritten(PAGE));
        source.mark_written(10..90);
        target.mark_written(0..PAGE);
        target.copy_from(1000, Some(&source), 5, 90);
        assert_eq!(target.holes(0..PAGE).ranges(), [1000..1005, 1085..1090]);
    }
}
