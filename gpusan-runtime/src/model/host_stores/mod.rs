//! Which bytes of pinned and managed memory the host has written.
//!
//! The host's stores make no call. So a new allocation, whose contents the driver leaves undefined, is
//! filled with a [`pattern`]. Just before the device reads it, the bytes that no longer hold the pattern
//! are marked as written, for good. That sees every way to store, at no cost to the store.

mod pattern;

use std::ops::Range;

use gpusan_core::definedness::Definedness;
use gpusan_core::fault::{Fault, Gap};
use gpusan_core::memory::{AllocationId, Storage};
use gpusan_core::ranges::RangeSet;
use rustc_hash::FxHashMap;

use self::pattern::{PatternComparison, REACH, WORD};
use super::allocations::{Family, NewAllocation};
use super::clock::Seq;
use super::transfer::Block;
use super::{CallOrigin, HostChecks};

/// The pattern makes pages resident, so all allocations together get no more of it than this.
const MOST_FILLED: u64 = 1 << 30;
/// An allocation counts as written once this many times its pattern, or the least, has been compared.
const MOST_ROUNDS: u64 = 8;
const LEAST_COMPARED: u64 = 128 << 20;
/// How wide a member the host may have stored, which decides what can be padding.
pub const WIDEST_HOST_STORE: u64 = 8;

struct Filled {
    /// How many of its first bytes got the pattern.
    size: u64,
    /// How many more bytes may be compared.
    budget: u64,
    /// The latest launch for which all of it was compared.
    compared_for: Option<Seq>,
}

/// An allocation stays here once it is all written, since a kernel may move unwritten bytes into it.
#[derive(Default)]
pub(super) struct HostStores {
    filled: FxHashMap<AllocationId, Filled>,
    total: u64,
}

impl HostStores {
    pub fn forget(&mut self, id: AllocationId) {
        self.total -= self.filled.remove(&id).map_or(0, |filled| filled.size);
    }
}

/// Which of these whole words were never written.
fn compare(storage: &Storage, words: Range<u64>, filled: u64) -> RangeSet {
    const CHUNK: u64 = 4096;
    let (mut comparison, mut copy) =
        (PatternComparison::starting_at(words.start), [0u32; (CHUNK / WORD) as usize]);
    for start in words.clone().step_by(CHUNK as usize) {
        let len = CHUNK.min(words.end - start);
        // SAFETY: the words lie within the storage, and fit into the copy. Write-combined memory is
        // far quicker to copy than to read word by word.
        unsafe {
            storage.as_ptr().add(start as usize).copy_to(copy.as_mut_ptr().cast(), len as usize)
        };
        comparison.add(&copy[..(len / WORD) as usize]);
    }
    comparison.unwritten(filled)
}

impl HostChecks {
    /// The state to give new pinned or managed memory, which [`Self::fill_new`] must then be told of.
    pub fn state_of_new(&self, request: &NewAllocation) -> Option<Definedness> {
        let is_new = matches!(request.family, Family::Plain | Family::Pinned { .. });
        (is_new && !request.call.is_closed() && !self.reporter.is_dormant())
            .then(|| Definedness::unwritten(request.size))
    }

    /// Puts the pattern into at most `most` bytes of a new allocation. The rest counts as written.
    pub fn fill_new(&mut self, id: AllocationId, most: u64) {
        let storage = self.allocations.get(id).and_then(|found| found.region.storage.as_deref());
        let Some((storage, state)) = storage.and_then(|it| Some((it, it.definedness.as_ref()?)))
        else {
            return;
        };
        let size = storage.size().min(most).min(MOST_FILLED - self.stores.total) / WORD * WORD;
        // SAFETY: the words lie within the storage, which is aligned, and which the program has not been given yet.
        let words = unsafe {
            std::slice::from_raw_parts_mut(storage.as_ptr().cast::<u32>(), (size / WORD) as usize)
        };
        for (word, offset) in words.iter_mut().zip((0..).step_by(WORD as usize)) {
            *word = pattern::word_at(offset);
        }
        state.mark_written(size..storage.size());
        let budget = (size * MOST_ROUNDS).max(LEAST_COMPARED);
        self.stores.total += size;
        self.stores.filled.insert(id, Filled { size, budget, compared_for: None });
    }

    /// Comes before the operation `seq` reads these bytes.
    pub fn notice_stores_in(&mut self, block: &Block, seq: Seq) {
        let Some(address) = block.address().filter(|_| block.is_host_visible()) else { return };
        let Some((id, bytes)) = self.filled_at(address, seq) else { return };
        let (start, width) = (address - bytes.start, block.extent.width);
        let rows = block.extent.rows(block.pitch).map(|row| start + row..start + row + width);
        self.notice_stores(id, &rows.collect());
    }

    /// Comes before the launch `seq` first uses the allocation at an address.
    pub fn notice_stores_for_launch(&mut self, address: u64, seq: Seq) {
        let Some((id, bytes)) = self.filled_at(address, seq) else { return };
        let Some(filled) = self.stores.filled.get_mut(&id) else { return };
        if filled.compared_for.replace(seq) != Some(seq) {
            self.notice_stores(id, &RangeSet::from_iter(Some(0..bytes.end - bytes.start)));
        }
    }

    /// Comes when the launch `seq`, which may have waited for the host, finds these addresses unwritten.
    pub fn notice_stores_since(&mut self, addresses: Range<u64>, seq: Seq) {
        let Some((id, Range { start: base, .. })) = self.filled_at(addresses.start, seq) else {
            return;
        };
        self.notice_stores(
            id,
            &RangeSet::from_iter(Some(addresses.start - base..addresses.end - base)),
        );
    }

    /// The allocation and its addresses.
    fn filled_at(&self, address: u64, seq: Seq) -> Option<(AllocationId, Range<u64>)> {
        if self.stores.filled.is_empty() {
            return None;
        }
        let region = &self.allocations.nearest(address, seq)?.region;
        let bytes = region.base..region.base + region.size;
        self.stores.filled.contains_key(&region.id).then_some((region.id, bytes))
    }

    fn notice_stores(&mut self, id: AllocationId, bytes: &RangeSet) {
        let storage = self.allocations.get(id).and_then(|found| found.region.storage.as_deref());
        let state = storage.and_then(|storage| storage.definedness.as_ref());
        let (Some(storage), Some(state), Some(filled)) =
            (storage, state, self.stores.filled.get_mut(&id))
        else {
            return;
        };
        let holes = bytes.ranges().iter().map(|run| state.holes(run.clone()));
        let open = RangeSet::from_iter(holes.flat_map(|holes| holes.ranges().to_vec()));
        // Memory that is known to be written as a whole is quicker to check.
        if open.is_empty() && bytes.total() == storage.size() {
            return state.mark_written(0..storage.size());
        }
        if filled.budget == 0 && !open.is_empty() {
            state.mark_written(0..storage.size());
            return self.warn_of_budget(id);
        }
        // What lies round a word tells whether it may equal the pattern by chance.
        let around = |run: &Range<u64>| {
            let start = run.start.saturating_sub(2 * REACH) / WORD * WORD;
            start..(run.end + 2 * REACH).next_multiple_of(WORD).min(filled.size)
        };
        let compared = RangeSet::from_iter(open.ranges().iter().map(around));
        filled.budget = filled.budget.saturating_sub(compared.total());
        let found = compared.ranges().iter().map(|run| compare(storage, run.clone(), filled.size));
        let unchanged = RangeSet::from_iter(found.flat_map(|found| found.ranges().to_vec()));
        // A copy that ends within a word may have been given just those bytes.
        let words = |run: &Range<u64>| run.start.next_multiple_of(WORD)..run.end / WORD * WORD;
        let unwritten = unchanged.intersection(&bytes.ranges().iter().map(words).collect());
        let stored = open.difference(&unwritten);
        if !stored.is_empty() && !unwritten.is_empty() {
            state.note_store(WIDEST_HOST_STORE);
        }
        stored.ranges().iter().for_each(|run| state.mark_written(run.clone()));
    }

    fn warn_of_budget(&mut self, id: AllocationId) {
        let Some(allocated) = self.allocations.get(id).map(|it| it.allocated.clone()) else {
            return;
        };
        let what = "this allocation's unwritten bytes now count as written, since they have been \
            searched for the host's stores so often";
        self.report(
            Fault::Unchecked(Gap::Partial { what: what.into() }),
            CallOrigin::call(allocated),
        );
    }
}
