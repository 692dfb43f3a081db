//! One pinned, registered or managed allocation: what the device has claimed of it, and its pages.

use std::ops::Range;

use gpusan_core::fault::{AccessMode, Object};
use gpusan_core::memory::AllocationId;
use gpusan_core::ranges::RangeSet;

use crate::model::clock::{Clock, Stamp};
use crate::model::{CallOrigin, CallSite};
use crate::os::mapping::{self, page_size};
use crate::os::traps::Manner;

/// Beyond this, the oldest claims are merged under the earliest time, or dropped.
const MOST_CLAIMS: usize = 64;
/// The pages of a claim with more runs than this are closed from its first byte to its last.
const MOST_RUNS: usize = 64;

/// The bytes that an operation touched in one way, while the host has not waited for it.
pub struct Claim {
    pub stamp: Stamp,
    pub origin: CallOrigin,
    pub mode: AccessMode,
    /// Whether the host may poll these bytes to learn that the operation is done.
    pub is_flag: bool,
    /// Addresses.
    pub bytes: RangeSet,
    /// The allocations that the operation wrote to, if these are bytes that it read.
    pub results: Vec<AllocationId>,
    /// The bytes that it read on pages that cannot be closed, by their address.
    pub copies: Vec<(u64, Vec<u8>)>,
}

impl Claim {
    pub fn is_in(&self, work: &Clock) -> bool {
        self.stamp.seq <= work.get(self.stamp.chain)
    }

    fn pages(&self) -> RangeSet {
        match self.bytes.ranges() {
            all @ [first, .., last] if all.len() > MOST_RUNS => {
                set(pages_of(first.start..last.end))
            }
            all => all.iter().cloned().map(pages_of).collect(),
        }
    }

    fn conflicts_with(&self, is_write: bool, manner: &Manner) -> bool {
        match self.mode {
            AccessMode::Read => is_write,
            AccessMode::Write => true,
            AccessMode::Atomic => *manner != Manner::Atomic,
        }
    }

    /// The first run of its copied bytes that the host has changed since.
    pub fn changed(&self) -> Option<Range<u64>> {
        self.copies.iter().find_map(|(start, old)| {
            let new = mapping::read_bytes(*start..start + old.len() as u64)?;
            let first = old.iter().zip(&new).position(|(old, new)| old != new)?;
            let len = old.iter().zip(&new).skip(first).take_while(|(old, new)| old != new).count();
            Some(start + first as u64..start + (first + len) as u64)
        })
    }
}

pub fn set(range: Range<u64>) -> RangeSet {
    std::iter::once(range).collect()
}

pub fn pages_of(bytes: Range<u64>) -> Range<u64> {
    let page = page_size();
    bytes.start / page * page..bytes.end.checked_next_multiple_of(page).unwrap_or(u64::MAX)
}

fn meets(bytes: &RangeSet, range: Range<u64>) -> bool {
    !set(range).intersection(bytes).is_empty()
}

pub struct WatchedBuffer {
    pub object: Object,
    pub allocated: CallSite,
    pub bytes: Range<u64>,
    /// The pages that hold nothing else, and so may be closed.
    pub own_pages: Range<u64>,
    /// Oldest first.
    pub claims: Vec<Claim>,
    /// Open for our own accesses, until the call or the operation ends.
    pub lifted: RangeSet,
    /// Open for the program until the next claim.
    pub waived: RangeSet,
    /// Open for good, since they hold a lock on which the kernel may be asked to wait.
    pub with_locks: RangeSet,
    unreadable: RangeSet,
    /// Includes `unreadable`.
    unwritable: RangeSet,
}

impl WatchedBuffer {
    pub fn new(object: Object, allocated: CallSite, bytes: Range<u64>, pages: Range<u64>) -> Self {
        let (claims, lifted, waived, with_locks, unreadable, unwritable) = Default::default();
        let own_pages = pages;
        Self {
            object,
            allocated,
            bytes,
            own_pages,
            claims,
            lifted,
            waived,
            with_locks,
            unreadable,
            unwritable,
        }
    }

    /// Copies what a claim reads outside of the buffer's own pages, unless the device may change it.
    pub fn copy_edges(&self, claim: &mut Claim) {
        let is_read = |claim: &Claim| claim.mode == AccessMode::Read;
        if is_read(claim) && self.claims.iter().all(is_read) {
            let edges = claim.bytes.difference(&set(self.own_pages.clone()));
            let copy = |edge: &Range<u64>| Some((edge.start, mapping::read_bytes(edge.clone())?));
            claim.copies = edges.ranges().iter().take(MOST_RUNS).filter_map(copy).collect();
        }
    }

    /// Its parts outside of its own pages that have claims.
    pub fn claimed_edges(&self) -> impl Iterator<Item = Range<u64>> {
        let edges = set(self.bytes.clone()).difference(&set(self.own_pages.clone()));
        edges.ranges().to_vec().into_iter().filter(|edge| self.is_claimed(edge.clone()))
    }

    pub fn forget_copies(&mut self) {
        self.claims.iter_mut().for_each(|claim| claim.copies.clear());
    }

    /// Gives the claim that the new one makes needless, being later in the same chain.
    pub fn add(&mut self, claim: Claim) -> Option<Claim> {
        let are_alike = |a: &Claim, b: &Claim| {
            (a.stamp.chain, a.mode, a.is_flag, b.is_flag) == (b.stamp.chain, b.mode, false, false)
        };
        let is_covered = |old: &Claim| {
            are_alike(old, &claim) && old.stamp.seq < claim.stamp.seq && old.bytes == claim.bytes
        };
        let covered = self.claims.iter().position(is_covered).map(|at| self.claims.remove(at));
        self.claims.push(claim);
        self.waived = RangeSet::default();
        if self.claims.len() > MOST_CLAIMS {
            let mut oldest = self.claims.remove(0);
            let is_repeat = |next: &&mut Claim| {
                are_alike(&oldest, next)
                    && oldest.origin.call == next.origin.call
                    && oldest.stamp.seq < next.stamp.seq
                    && oldest.bytes.ranges().len() <= MOST_RUNS
            };
            if let Some(next) = self.claims.iter_mut().find(is_repeat) {
                oldest.bytes = oldest.bytes.union(&next.bytes);
                *next = oldest;
            }
        }
        covered
    }

    /// The latest flag among these bytes.
    pub fn flag_in(&self, bytes: &Range<u64>) -> Option<&Claim> {
        self.claims.iter().rev().find(|claim| claim.is_flag && meets(&claim.bytes, bytes.clone()))
    }

    /// Takes out the latest claim that an access races with, and gives the bytes that both touch.
    pub fn take_rival(
        &mut self,
        bytes: &Range<u64>,
        is_write: bool,
        manner: &Manner,
    ) -> Option<(Claim, Range<u64>)> {
        let (touched, whole) = (set(bytes.clone()), set(self.bytes.clone()));
        let (index, common) = self.claims.iter().enumerate().rev().find_map(|(index, claim)| {
            let is_sure = match manner {
                Manner::Within { all, has_first } => {
                    *has_first && meets(&claim.bytes, bytes.start..bytes.start + 1)
                        || set(all.clone()).intersection(&whole).difference(&claim.bytes).is_empty()
                }
                _ => true,
            };
            let common = touched.intersection(&claim.bytes).ranges().first()?.clone();
            (is_sure && !claim.is_flag && claim.conflicts_with(is_write, manner))
                .then_some((index, common))
        })?;
        Some((self.claims.remove(index), common))
    }

    pub fn is_claimed(&self, bytes: Range<u64>) -> bool {
        self.claims.iter().any(|claim| meets(&claim.bytes, bytes.clone()))
    }

    /// The flags that the host could read without a fault, given the pages that are lent.
    pub fn exposed_flags(&self, lent: &RangeSet) -> impl Iterator<Item = &Claim> {
        let watched = self.watchable(lent);
        let flags = self.claims.iter().filter(|claim| claim.is_flag);
        flags.filter(move |flag| !flag.bytes.difference(&watched).is_empty())
    }

    fn watchable(&self, lent: &RangeSet) -> RangeSet {
        let open = [&self.waived, &self.with_locks, lent];
        open.into_iter().fold(set(self.own_pages.clone()), |rest, open| rest.difference(open))
    }

    /// What we have allowed on the page that holds `address`.
    pub fn protection(&self, address: u64) -> i32 {
        let is_in = |pages| meets(pages, address..address + 1);
        match (is_in(&self.unreadable), is_in(&self.unwritable)) {
            (true, _) => libc::PROT_NONE,
            (_, true) => libc::PROT_READ,
            _ => libc::PROT_READ | libc::PROT_WRITE,
        }
    }

    /// Closes the pages that the claims call for, except those that are lent, and opens the rest.
    pub fn protect(&mut self, lent: &RangeSet) {
        let closable = self.watchable(lent).difference(&self.lifted);
        let pages = |is_chosen: fn(&&Claim) -> bool| {
            let all = self.claims.iter().filter(is_chosen);
            let runs = all.flat_map(|claim| claim.pages().ranges().to_vec());
            runs.collect::<RangeSet>().intersection(&closable)
        };
        let (unreadable, unwritable) = (pages(|it| it.mode != AccessMode::Read), pages(|_| true));
        let was_read_only = self.unwritable.difference(&self.unreadable);
        let changes = [
            (self.unwritable.difference(&unwritable), libc::PROT_READ | libc::PROT_WRITE),
            (unwritable.difference(&unreadable).difference(&was_read_only), libc::PROT_READ),
            (unreadable.difference(&self.unreadable), libc::PROT_NONE),
        ];
        (self.unreadable, self.unwritable) = (unreadable, unwritable);
        let is_done = changes.iter().all(|(pages, protection)| {
            // SAFETY: the pages are the buffer's, and our handler lets each access to them go on.
            pages.ranges().iter().all(|run| unsafe { mapping::protect(run.clone(), *protection) })
        });
        // The kernel limits a process's mappings, and splits huge pages only at their ends.
        if !is_done {
            // SAFETY: the pages get back the access that they had.
            unsafe { mapping::protect(self.own_pages.clone(), libc::PROT_READ | libc::PROT_WRITE) };
            (self.unreadable, self.unwritable) = Default::default();
            self.waived = set(self.own_pages.clone());
        }
    }
}
