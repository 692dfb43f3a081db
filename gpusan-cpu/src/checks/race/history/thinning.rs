//! Which of one site's records of the same bytes are worth keeping.
//!
//! Of one thread's, the newest: whatever races with an older one races with that too.
//!
//! Unordered accesses, as of many readers or many atomics, would still pile up. But in a kernel whose only
//! synchronisation is `__syncthreads` and a full `__syncwarp`, a few are enough. If they come from two
//! blocks, no later thread is ordered after both. Within one block, an access that races with any of
//! them races with the newest, with the newest from another lane, or with the newest from another warp.
//!
//! The lowest thread is kept too, and the lowest from another warp and from another block. So the
//! threads that a race is shown with do not depend on the order in which blocks ran.

use std::cmp::Reverse;

use super::record::AccessRecord;
use super::trail::TrailEntry;

/// How many records of one site a byte keeps in a kernel with finer synchronisation.
pub const EXACT_RECORDS: usize = 128;

/// Sorts like records together, then by their threads, then with the latest first.
type SortKey = (u128, u128, Reverse<u64>);

fn sort_key(record: &AccessRecord, position: usize) -> SortKey {
    let AccessRecord { by, stamp, lanes, start, len, .. } = *record;
    let [low, high] = by.cause.map_or(0, u16::from).to_le_bytes();
    let marks = [by.observes, by.is_read_only].map(u8::from);
    let shape = u64::from_le_bytes([start, len, by.size, marks[0], marks[1], low, high, 0]);
    let join = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
    let like = u128::from(join(by.site.path, by.site.pc)) << 64 | u128::from(shape);
    let threads = u128::from(join(stamp.block, stamp.warp.into())) << 64
        | u128::from(join(lanes.trailing_zeros(), lanes));
    (like, threads, Reverse(join(stamp.clock, position as u32)))
}

/// A trail with the oldest entry first, and room to work in that is kept for the next one.
#[derive(Default)]
pub struct Thinner {
    pub trail: Vec<TrailEntry>,
    keys: Vec<SortKey>,
    alike: Vec<usize>,
    is_kept: Vec<bool>,
}

impl Thinner {
    /// Drops the trail's needless entries.
    pub fn thin(&mut self, orders_finely: bool) {
        let Self { trail, keys, alike, is_kept } = self;
        keys.clear();
        keys.extend(trail.iter().enumerate().map(|(at, entry)| sort_key(&entry.record, at)));
        keys.sort_unstable();
        keys.dedup_by_key(|&mut (like, threads, _)| (like, threads));
        is_kept.resize(trail.len(), false);
        for keys in keys.chunk_by(|a, b| a.0 == b.0) {
            alike.clear();
            alike.extend(keys.iter().map(|&(_, _, Reverse(time))| time as u32 as usize));
            let crowd = choose(trail, alike, orders_finely, |at| is_kept[at] = true);
            crowd.into_iter().for_each(|at| trail[at].is_crowd = true);
        }
        let mut is_kept = is_kept.drain(..);
        trail.retain(|_| is_kept.next() == Some(true));
    }
}

/// Calls `keep` for some of the positions of like records, which come sorted by thread. Gives the one
/// that stands for higher blocks, if any does.
fn choose(
    trail: &[TrailEntry],
    alike: &mut Vec<usize>,
    orders_finely: bool,
    mut keep: impl FnMut(usize),
) -> Option<usize> {
    let record = |at: usize| &trail[at].record;
    let warp = |at: usize| (record(at).stamp.block, record(at).stamp.warp);
    let (all, lowest, by) = (|| alike.iter().copied(), alike[0], record(alike[0]).by);
    if by.takes_over() {
        keep(all().max()?);
        return None;
    }
    keep(lowest);
    let other_block = all().find(|&at| warp(at).0 != warp(lowest).0).inspect(|&at| keep(at));
    let is_exact = orders_finely || by.observes;
    if other_block.is_some() && !is_exact {
        return other_block;
    }
    let time = |&at: &usize| (if other_block.is_some() { 0 } else { record(at).stamp.clock }, at);
    let newest = all().max_by_key(time)?;
    let witnesses = [
        Some(newest),
        all().filter(|&at| warp(at) == warp(newest) && at != newest).max_by_key(time),
        all().filter(|&at| warp(at) != warp(newest)).max_by_key(time),
        all().find(|&at| warp(at) != warp(lowest)),
    ];
    witnesses.into_iter().flatten().for_each(&mut keep);
    if !is_exact {
        return None;
    }
    if alike.len() > EXACT_RECORDS {
        // What races with a record races also with one that is ordered after it.
        let bytes = record(lowest).bytes();
        let covers = |it: &TrailEntry| it.standing.follows_all && bytes & !it.record.bytes() == 0;
        let first = trail.iter().rposition(covers).unwrap_or(0);
        alike.retain(|&at| at >= first);
    }
    // A thread's poll excuses its next plain access, so of those the newest are needed.
    if by.observes {
        alike.sort_unstable_by_key(|&at| Reverse(at));
    }
    alike.iter().take(EXACT_RECORDS).for_each(|&at| keep(at));
    (alike.len() > EXACT_RECORDS && warp(newest).0 != warp(lowest).0).then_some(newest)
}
