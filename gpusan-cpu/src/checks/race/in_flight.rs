//! The asynchronous copy that is writing each word of a block's shared memory.

use std::ops::Range;

use super::history::Accessor;
use super::order::Epoch;
use crate::memory::bytes::each_lane;
use crate::memory::runs::extent;
use crate::registers::{LaneMask, Lanes, WARP, narrowed};

/// Words are counted by stretches of this many, so that most accesses need not look at each.
const STRETCH: usize = 64;

/// Zero for a word that no copy is writing. Otherwise, from the top: one more than an index into the
/// accessors, the clock, and the thread.
type Writer = u64;

const THREAD_BITS: u32 = 10;

#[derive(Default)]
pub struct InFlight {
    words: Vec<Writer>,
    counts: Vec<u32>,
    total: usize,
    accessors: Vec<Accessor>,
    block: u32,
}

impl InFlight {
    #[inline(always)]
    pub fn any(&self) -> bool {
        self.total != 0
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.total) != 0 {
            self.words.fill(0);
            self.counts.fill(0);
        }
    }

    /// Gives each lane's words a writer, or none. A copy is of whole words, and lies in one stretch.
    fn set(
        &mut self,
        offsets: &Lanes<u64>,
        lanes: LaneMask,
        size: u8,
        writer: impl Fn(usize) -> Writer,
    ) {
        let stretches = *extent(&narrowed(offsets), lanes).end() as usize / 4 / STRETCH + 1;
        if self.counts.len() < stretches {
            self.counts.resize(stretches, 0);
            self.words.resize(stretches * STRETCH, 0);
        }
        each_lane(
            lanes,
            size,
            #[inline(always)]
            |lane, size| {
                let (first, writer) = (offsets[lane] as usize / 4, writer(lane));
                let words = &mut self.words[first..][..size.div_ceil(4)];
                let before = words.iter().filter(|&&word| word != 0).count();
                let after = if writer == 0 { 0 } else { words.len() };
                words.fill(writer);
                let count = &mut self.counts[first / STRETCH];
                *count = *count + after as u32 - before as u32;
                self.total = self.total + after - before;
            },
        );
    }

    pub fn start(&mut self, by: Accessor, now: Epoch, offsets: &Lanes<u64>, lanes: LaneMask) {
        let known = self.accessors.iter().position(|known| *known == by);
        let number = known.unwrap_or(self.accessors.len()) as u64 + 1;
        self.accessors.extend(known.is_none().then_some(by));
        self.block = now.block;
        let copy = number << u32::BITS | u64::from(now.clock);
        let warp = (copy << THREAD_BITS) + u64::from(now.warp) * WARP as u64;
        self.set(offsets, lanes, by.size, |lane| warp | lane as u64);
    }

    pub fn end(&mut self, offsets: &Lanes<u64>, lanes: LaneMask, size: u8) {
        if lanes != 0 {
            self.set(offsets, lanes, size, |_| 0);
        }
    }

    /// A quick test that says no only if no copy is writing the bytes of an access.
    #[inline(always)]
    pub fn may_meet(&self, offsets: &Lanes<u64>, lanes: LaneMask, size: u8) -> bool {
        let (lowest, highest) = extent(&narrowed(offsets), lanes).into_inner();
        self.may_write(lowest..highest + u32::from(size))
    }

    #[inline(always)]
    pub fn may_write(&self, bytes: Range<u32>) -> bool {
        let [first, last] = [bytes.start, bytes.end - 1].map(|byte| byte as usize / 4 / STRETCH);
        self.counts.iter().take(last + 1).skip(first).any(|&count| count != 0)
    }

    /// The copy that is writing a word, when it started, and its lane.
    pub fn get(&self, word: u64) -> Option<(Accessor, Epoch, usize)> {
        let writer = *self.words.get(word as usize)?;
        let by = self.accessors[((writer >> THREAD_BITS >> u32::BITS) as usize).checked_sub(1)?];
        let (thread, clock) =
            (writer as usize % (1 << THREAD_BITS), (writer >> THREAD_BITS) as u32);
        Some((by, Epoch { block: self.block, clock, warp: (thread / WARP) as u8 }, thread % WARP))
    }
}
