//! The earlier accesses to a stretch of memory, a list for each 128-byte line.
//!
//! One record stands for neighbouring lanes of one instruction, so a coalesced access is one
//! record. A record gives way only to a later access from the same site that is ordered after it:
//! whatever races with the old one then races with the new. So the pairs of sites that are reported
//! do not depend on the schedule.
//!
//! Unordered accesses from one site, as of many readers or many atomics, would pile up. But in a kernel
//! whose only synchronisation is `__syncthreads` and a full `__syncwarp`, two of them are enough. If
//! they come from two blocks, no later thread is ordered after both. The same holds for two warps, until
//! the next barrier. So a later write that races with any access of the site races with one of the two.
//! The second record of such a pair says so in its [`Crowd`], and further ones are dropped.

use std::num::NonZeroU16;

use gpusan_core::fault::AccessMode;
use gpusan_core::policy::race::Clash;

use super::order::{Epoch, OrderView};
use crate::launch::paths::ProgramPoint;
use crate::memory::runs::{LINE, LaneRun};
use crate::program::{AccessClass, Scope, Strength};
use crate::registers::{LaneMask, first_lane, lanes_in};

/// How many records of one site a byte keeps in a kernel with finer synchronisation.
pub const EXACT_RECORDS: usize = 128;

/// A set of a line's bytes.
pub type LineBytes = u128;

#[inline(always)]
pub fn line_bytes(start: u32, len: u32) -> LineBytes {
    (LineBytes::MAX >> (LINE as u32 - len)) << start
}

/// What all lanes of an access have in common.
#[derive(Clone, Copy, PartialEq)]
pub struct Accessor {
    pub site: ProgramPoint,
    pub class: AccessClass,
    pub size: u8,
    /// A strong read whose value is used is ordered after the strong writes before it.
    pub observes: bool,
    pub in_place: bool,
    pub is_read_only: bool,
    /// What had poisoned the lanes, as the launch numbers such faults.
    pub cause: Option<NonZeroU16>,
}

/// Who else made the same access without order.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Crowd {
    Alone,
    OtherWarp,
    OtherBlock,
}

#[derive(Clone, Copy)]
pub struct AccessRecord {
    pub bytes: LineBytes,
    pub by: Accessor,
    pub stamp: Epoch,
    lanes: LaneMask,
    /// Where the lowest lane's bytes start, if each lane has its own; else all have all the bytes.
    spread_from: Option<u8>,
    crowd: Crowd,
    /// One more than the index of the next older record of the line.
    next: u32,
}

impl AccessRecord {
    /// A run that lies within one line.
    #[inline(always)]
    pub fn new(by: Accessor, stamp: Epoch, run: LaneRun) -> Self {
        let start = (run.offset % LINE) as u8;
        let bytes = line_bytes(u32::from(start), run.len);
        let spread_from = run.is_spread.then_some(start);
        Self { bytes, by, stamp, lanes: run.lanes, spread_from, crowd: Crowd::Alone, next: 0 }
    }

    /// The lanes that touch a byte, and the byte after their access.
    fn lanes_at(&self, byte: u32) -> (LaneMask, u32) {
        let size = u32::from(self.by.size);
        let lanes = match self.spread_from {
            Some(start) => 1 << (self.lanes.trailing_zeros() + (byte - u32::from(start)) / size),
            None => self.lanes,
        };
        (lanes, (byte | (size - 1)) + 1)
    }

    /// Where lane 0's bytes would start, for comparing two spread records.
    fn lane_zero(&self) -> Option<(i32, u8)> {
        let lowest = self.lanes.trailing_zeros() as i32;
        self.spread_from
            .map(|start| (i32::from(start) - lowest * i32::from(self.by.size), self.by.size))
    }

    /// Whether it waits for or claims its bytes, which makes them a flag and not data.
    fn polls(&self) -> bool {
        self.by.observes && matches!(self.by.class.strength, Strength::Scoped(_))
    }

    fn is_strong_write(&self) -> bool {
        self.by.class.mode != AccessMode::Read && self.by.class.strength != Strength::Plain
    }
}

/// An earlier access that races with the present one.
pub struct Conflict {
    pub earlier: AccessRecord,
    pub earlier_lane: usize,
    pub lane: usize,
    pub bytes: LineBytes,
}

/// A [`Conflict`], and why it is one.
pub struct Collision {
    pub conflict: Conflict,
    pub clash: Clash,
    /// Both update a flag in place, which is sound if they take turns by it.
    pub is_on_flag: bool,
}

/// A store to `overlap`, as the conflict of a later load through the read-only cache.
#[cold]
fn stale(store: &AccessRecord, load: &AccessRecord, overlap: LineBytes) -> Collision {
    let lane_of = |record: &AccessRecord| first_lane(record.lanes_at(overlap.trailing_zeros()).0);
    let conflict = Conflict {
        earlier: *store,
        earlier_lane: lane_of(store),
        lane: lane_of(load),
        bytes: overlap,
    };
    Collision { conflict, clash: Clash::StaleRead, is_on_flag: false }
}

/// Where within `overlap` the two records are unordered, and the lowest such pair of lanes.
fn unordered(
    earlier: &AccessRecord,
    new: &AccessRecord,
    overlap: LineBytes,
    view: &OrderView,
) -> Option<Conflict> {
    let is_same_warp = view.is_same_warp(earlier.stamp);
    let is_same_threads =
        is_same_warp && new.lane_zero().is_some() && earlier.lane_zero() == new.lane_zero();
    if is_same_threads || view.is_below_floor(earlier.stamp) {
        return None;
    }
    let mut found: Option<Conflict> = None;
    let mut rest = overlap;
    while rest != 0 {
        let byte = rest.trailing_zeros();
        let ((earlier_lanes, earlier_end), (lanes, end)) =
            (earlier.lanes_at(byte), new.lanes_at(byte));
        let bytes = rest & line_bytes(byte, earlier_end.min(end) - byte);
        rest &= !bytes;
        let mut pairs =
            lanes_in(lanes).map(|lane| (view.unordered(earlier.stamp, earlier_lanes, lane), lane));
        let Some((others, lane)) = pairs.find(|&(others, _)| others != 0) else { continue };
        let earlier_lane = others.trailing_zeros() as usize;
        found.get_or_insert(Conflict { earlier: *earlier, earlier_lane, lane, bytes }).bytes |=
            bytes;
        if !is_same_warp && !view.knows_more_than_floors() {
            return found.map(|conflict| Conflict { bytes: overlap, ..conflict });
        }
    }
    found
}

#[derive(Default)]
pub struct History {
    /// For each line, the bytes that any record holds, and one more than its newest record's index.
    touched: Vec<LineBytes>,
    newest: Vec<u32>,
    records: Vec<AccessRecord>,
    /// The list of records that are no longer in use.
    spare: u32,
    /// How many records of one site a byte keeps before a crowd stands for the rest.
    exact_records: usize,
}

impl History {
    pub fn new(lines: usize, orders_finely: bool) -> Self {
        let exact_records = if orders_finely { EXACT_RECORDS } else { 0 };
        let (touched, newest) = (vec![0; lines], vec![0; lines]);
        Self { touched, newest, records: Vec::new(), spare: 0, exact_records }
    }

    pub fn clear(&mut self) {
        if !self.records.is_empty() {
            self.touched.fill(0);
            self.newest.fill(0);
            self.records.clear();
            self.spare = 0;
        }
    }

    /// Adds an access, and the earlier ones that it races with to `conflicts`.
    #[inline(always)]
    pub fn visit(
        &mut self,
        line: usize,
        new: AccessRecord,
        view: &OrderView,
        conflicts: &mut Vec<Collision>,
    ) {
        if self.holds_any(line, new.bytes) {
            self.revisit(line, new, view, conflicts);
        } else {
            self.insert(line, new);
        }
    }

    #[inline(always)]
    pub fn holds_any(&self, line: usize, bytes: LineBytes) -> bool {
        self.touched[line] & bytes != 0
    }

    /// Adds an access that is known to race with none before it.
    #[inline(always)]
    pub fn insert(&mut self, line: usize, mut record: AccessRecord) {
        self.touched[line] |= record.bytes;
        record.next = self.newest[line];
        if self.spare == 0 {
            if self.records.is_empty() {
                self.records.reserve(self.newest.len());
            }
            self.records.push(record);
            self.newest[line] = self.records.len() as u32;
        } else {
            self.newest[line] = self.spare;
            self.spare = std::mem::replace(&mut self.records[self.spare as usize - 1], record).next;
        }
    }

    fn line(&self, line: usize) -> impl Iterator<Item = &AccessRecord> {
        let at = |link: u32| self.records.get((link as usize).wrapping_sub(1));
        std::iter::successors(at(self.newest[line]), move |record| at(record.next))
    }

    /// The bytes of a line that some access, the new one included, has polled.
    #[inline(never)]
    fn flag_bytes(&self, line: usize, new: &AccessRecord) -> LineBytes {
        let polls = self.line(line).chain([new]).filter(|record| record.polls());
        polls.fold(0, |bytes, record| bytes | record.bytes)
    }

    fn revisit(
        &mut self,
        line: usize,
        new: AccessRecord,
        view: &OrderView,
        conflicts: &mut Vec<Collision>,
    ) {
        let (mut crowded, mut observed, mut same_site) = (0, 0, 0);
        let mut flag_bytes = None;
        for earlier in self.line(line).filter(|earlier| earlier.bytes & new.bytes != 0) {
            let overlap = earlier.bytes & new.bytes;
            let is_same_block = earlier.stamp.block == new.stamp.block;
            if let Some(clash) = earlier.by.class.clash(new.by.class, is_same_block) {
                let mut open =
                    if earlier.is_strong_write() { overlap & !observed } else { overlap };
                let mut is_on_flag = false;
                if clash == Clash::Volatile {
                    let flags = *flag_bytes.get_or_insert_with(|| self.flag_bytes(line, &new));
                    is_on_flag = open & flags != 0 && earlier.by.in_place && new.by.in_place;
                    open &= if is_on_flag { flags } else { !flags };
                }
                match unordered(earlier, &new, open, view).filter(|_| open != 0) {
                    Some(conflict) => conflicts.push(Collision { conflict, clash, is_on_flag }),
                    None if new.by.is_read_only => conflicts.push(stale(earlier, &new, overlap)),
                    None => {}
                }
            }
            if earlier.by.observes && new.by.class.strength == Strength::Plain {
                observed |= overlap & !seen_by_none(earlier, &new, overlap, view);
            }
            if earlier.by.site == new.by.site {
                same_site += 1;
                let stands_for_new = match earlier.crowd {
                    Crowd::Alone => false,
                    Crowd::OtherWarp => is_same_block && !view.is_before_barrier(earlier.stamp),
                    Crowd::OtherBlock => true,
                };
                crowded |= if stands_for_new { overlap } else { 0 };
            }
        }
        let is_full = match (new.by.observes, new.by.class.mode) {
            (true, AccessMode::Atomic) => false,
            (true, _) => same_site > EXACT_RECORDS,
            (false, _) => same_site > self.exact_records,
        };
        let bytes = if is_full { new.bytes & !crowded } else { new.bytes };
        if bytes != 0 {
            self.replace(line, AccessRecord { bytes, ..new }, view);
        }
    }

    /// Inserts `new`, and removes what it stands for from the older records.
    fn replace(&mut self, line: usize, new: AccessRecord, view: &OrderView) {
        let follows_writes = new.by.observes && new.by.class.mode == AccessMode::Atomic;
        let (mut with_other_block, mut with_other_warp) = (0, 0);
        let (mut newer, mut link) = (0, self.newest[line]);
        while link != 0 {
            let earlier = &mut self.records[link as usize - 1];
            let overlap = earlier.bytes & new.bytes;
            let is_same_block = earlier.stamp.block == new.stamp.block;
            // A block's own atomics tell other blocks apart, so they cannot stand for each other.
            let is_alike =
                is_same_block || earlier.by.class.strength != Strength::Scoped(Scope::Block);
            if overlap != 0
                && follows_writes
                && earlier.is_strong_write()
                && matches!(
                    earlier.by.class.clash(new.by.class, is_same_block),
                    None | Some(Clash::Volatile)
                )
            {
                earlier.bytes &= !overlap;
            } else if overlap != 0 && earlier.by.site == new.by.site {
                let kept = if is_alike {
                    unordered(earlier, &new, overlap, view).map_or(0, |c| c.bytes)
                } else {
                    overlap
                };
                if !is_same_block {
                    with_other_block |= kept;
                } else if !view.is_same_warp(earlier.stamp) {
                    with_other_warp |= kept;
                } else if earlier.spread_from.or(new.spread_from).is_none()
                    && overlap == earlier.bytes
                {
                    earlier.lanes &= !new.lanes;
                }
                earlier.bytes &= !overlap | kept;
            }
            let next = earlier.next;
            if earlier.bytes == 0 || earlier.lanes == 0 {
                earlier.next = std::mem::replace(&mut self.spare, link);
                *if newer == 0 {
                    &mut self.newest[line]
                } else {
                    &mut self.records[newer as usize - 1].next
                } = next;
            } else {
                newer = link;
            }
            link = next;
        }
        let parts = [
            (with_other_block, Crowd::OtherBlock),
            (with_other_warp & !with_other_block, Crowd::OtherWarp),
            (new.bytes & !with_other_warp & !with_other_block, Crowd::Alone),
        ];
        for (bytes, crowd) in parts.into_iter().filter(|&(bytes, _)| bytes != 0) {
            self.insert(line, AccessRecord { bytes, crowd, ..new });
        }
    }
}

/// Where within `overlap` some lane of `new` is ordered after none of the observer's lanes.
fn seen_by_none(
    observer: &AccessRecord,
    new: &AccessRecord,
    overlap: LineBytes,
    view: &OrderView,
) -> LineBytes {
    if observer.spread_from.is_some() || view.is_below_floor(observer.stamp) {
        return unordered(observer, new, overlap, view).map_or(0, |conflict| conflict.bytes);
    }
    let (lanes, _) = new.lanes_at(overlap.trailing_zeros());
    let is_blind = |lane| view.unordered(observer.stamp, observer.lanes, lane) == observer.lanes;
    if lanes_in(lanes).any(is_blind) { overlap } else { 0 }
}
