//! All watched buffers, what the host has waited for, and the judgement of its accesses.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gpusan_core::fault::{AccessMode, BytePattern, Fault, Gap};
use gpusan_core::memory::AllocationId;
use gpusan_core::policy::cascade::ObservationId;
use gpusan_core::ranges::RangeSet;

use super::buffer::{Claim, WatchedBuffer, pages_of, set};
use crate::model::clock::{Clock, Seq, Stamp};
use crate::model::kernel::Signalling;
use crate::model::reporter::{Calls, Reporter};
use crate::model::{CallOrigin, CallSite};
use crate::os::mapping;
use crate::os::traps::{HostAccess, Manner, Resume};

/// How many harmless accesses to closed pages are let through singly: at first, and for each claim.
/// Each costs two signals.
const FIRST_STEPS: u64 = 1 << 14;
const STEPS_EARNED: u64 = 4;
/// How many polled operations wait to be ordered, while they cannot start.
const MOST_POLLED: usize = 256;
/// How much is opened around an access of our own.
const LIFTED_BYTES: u64 = 2 << 20;

/// An unfinished operation that may set a flag for the host.
pub struct Signal {
    pub stamp: Stamp,
    pub signalling: Signalling,
    /// Whether it was given memory that the host can poll.
    pub reaches_host: bool,
}

/// A store by the host that came too late for the operation `seq`.
pub struct LateStore {
    pub seq: Seq,
    pub allocation: AllocationId,
    /// What the operation wrote to.
    pub results: Vec<AllocationId>,
    pub race: ObservationId,
}

#[derive(Default)]
pub struct Watch {
    pub reporter: Option<&'static Reporter>,
    /// Whether our handlers are in place, or why they cannot be. Only then may a page be closed.
    readiness: Option<Result<(), &'static str>>,
    /// By address.
    buffers: BTreeMap<u64, WatchedBuffer>,
    addresses: BTreeMap<AllocationId, u64>,
    /// The buffers that have claims, and those whose pages may be out of date.
    claimed: BTreeSet<u64>,
    stale: BTreeSet<u64>,
    /// The buffers that share a page with other data.
    with_edges: BTreeSet<u64>,
    /// What the host has waited for, or may have.
    seen: Clock,
    /// Work on a card that may hold up later work until the host acts. No page is closed meanwhile.
    gates: Clock,
    pub signals: Vec<Signal>,
    /// The operations whose flags the host has read, or may have, until the order is told.
    pub polled: Vec<Stamp>,
    /// Unfinished copies on a card, which have made their claims already.
    pub claimed_early: BTreeSet<Seq>,
    /// The reported stores to bytes that an operation had read, until its symptoms are linked to them.
    pub late_stores: Vec<LateStore>,
    /// What system calls are using.
    lent: Vec<Range<u64>>,
    /// The pages that are open for one instruction.
    stepping: Vec<u64>,
    steps_taken: u64,
    claims_made: u64,
    /// Grows whenever a page may have been opened.
    pub generation: u64,
    has_warned: bool,
}

impl Watch {
    pub fn add(&mut self, id: AllocationId, buffer: WatchedBuffer) {
        self.addresses.insert(id, buffer.bytes.start);
        if buffer.bytes.start < buffer.own_pages.start || buffer.own_pages.end < buffer.bytes.end {
            self.with_edges.insert(buffer.bytes.start);
        }
        self.buffers.insert(buffer.bytes.start, buffer);
    }

    pub fn remove(&mut self, id: AllocationId) {
        let Some(start) = self.addresses.remove(&id) else { return };
        self.claimed.remove(&start);
        self.with_edges.remove(&start);
        if let Some(mut buffer) = self.buffers.remove(&start) {
            buffer.claims.clear();
            buffer.protect(&RangeSet::default());
            self.generation += 1;
        }
    }

    pub fn remove_within(&mut self, bytes: &Range<u64>) {
        let ids = self.addresses.iter().filter(|(_, start)| bytes.contains(start));
        Vec::from_iter(ids.map(|(&id, _)| id)).into_iter().for_each(|id| self.remove(id));
    }

    pub fn buffer(&mut self, id: AllocationId) -> Option<&mut WatchedBuffer> {
        self.buffers.get_mut(self.addresses.get(&id)?)
    }

    /// The buffers whose own pages or bytes lie in the range, by address.
    fn meeting(&self, range: &Range<u64>) -> Vec<u64> {
        let pages = pages_of(range.clone());
        let candidates = self.buffers.range(..pages.end).rev();
        let near = candidates.take_while(|(_, buffer)| pages.start < buffer.bytes.end);
        near.map(|(&start, _)| start).collect()
    }

    fn closable_at(&mut self, address: u64) -> Option<&mut WatchedBuffer> {
        let (_, buffer) =
            self.buffers.range_mut(..pages_of(address..address + 1).end).next_back()?;
        buffer.own_pages.contains(&address).then_some(buffer)
    }

    fn has_seen(&self, stamp: &Stamp) -> bool {
        stamp.seq <= self.seen.get(stamp.chain)
    }

    pub fn is_gated(&self) -> bool {
        !self.seen.includes(&self.gates)
    }

    /// `is_in_its_call` says that no later operation has been issued yet.
    pub fn claim(&mut self, id: AllocationId, mut claim: Claim, is_in_its_call: bool) {
        let (is_seen, may_copy) = (self.has_seen(&claim.stamp), is_in_its_call && !self.is_gated());
        let Some(buffer) = self.buffer(id) else { return };
        if claim.mode != AccessMode::Read {
            buffer.forget_copies();
        }
        if is_seen {
            return;
        }
        if may_copy {
            buffer.copy_edges(&mut claim);
        }
        let (start, covered) = (buffer.bytes.start, buffer.add(claim));
        covered.inspect(|claim| self.check_copies(start, claim));
        self.claimed.insert(start);
        self.stale.insert(start);
        self.claims_made += 1;
    }

    /// The host has waited for this work.
    pub fn waited(&mut self, work: &Clock) {
        for &start in &self.claimed {
            let ended = self.buffers[&start].claims.iter().filter(|claim| claim.is_in(work));
            ended.for_each(|claim| self.check_copies(start, claim));
        }
        self.excuse(work);
    }

    /// The host may know by now that this work is done.
    pub fn excuse(&mut self, work: &Clock) {
        let was_gated = self.is_gated();
        self.seen.join(work);
        self.claimed.retain(|start| {
            let Some(WatchedBuffer { claims, .. }) = self.buffers.get_mut(start) else {
                return false;
            };
            if claims.extract_if(.., |claim| claim.is_in(work)).count() > 0 || was_gated {
                self.stale.insert(*start);
            }
            !claims.is_empty()
        });
    }

    pub fn poll(&mut self, stamp: Stamp) {
        self.excuse(&stamp.clock());
        if self.polled.len() == MOST_POLLED {
            self.polled.remove(0);
        }
        self.polled.push(stamp);
    }

    /// The host may read this operation's flag unseen.
    pub fn lose_sight_of(&mut self, Signal { stamp, reaches_host, .. }: Signal) {
        if reaches_host { self.poll(stamp) } else { self.excuse(&stamp.clock()) }
    }

    pub fn gate(&mut self, work: &Clock) {
        self.gates.join(work);
        for start in &self.claimed {
            self.buffers.entry(*start).and_modify(WatchedBuffer::forget_copies);
        }
        self.stale.extend(&self.claimed);
    }

    pub fn drop_claims(&mut self) {
        for start in std::mem::take(&mut self.claimed) {
            self.buffers.entry(start).and_modify(|buffer| buffer.claims.clear());
            self.stale.insert(start);
        }
        self.refresh();
    }

    pub fn set_readiness(&mut self, readiness: Result<(), &'static str>) {
        self.readiness = Some(readiness);
        self.stale.extend(&self.claimed);
        self.refresh();
    }

    /// The program runs on, and may read what the unfinished operations set from now on.
    pub fn end_call(&mut self) {
        let setting = self.signals.extract_if(.., |it| it.signalling != Signalling::Listens);
        Vec::from_iter(setting).into_iter().for_each(|signal| self.lose_sight_of(signal));
        self.refresh();
    }

    /// The bytes with claims that no closed page guards, and that a thread can be followed for.
    pub fn claimed_edges(&self) -> Vec<Range<u64>> {
        let is_ready = self.readiness == Some(Ok(())) && !self.is_gated();
        let claimed = self.with_edges.intersection(&self.claimed).filter(|_| is_ready);
        claimed.flat_map(|start| self.buffers[start].claimed_edges()).collect()
    }

    pub fn is_fresh(&self) -> bool {
        self.stale.is_empty()
            && self.signals.is_empty()
            && self.with_edges.is_disjoint(&self.claimed)
    }

    fn lent_pages(&self) -> RangeSet {
        match self.readiness != Some(Ok(())) || self.is_gated() {
            true => set(0..u64::MAX),
            false => self.lent.iter().cloned().map(pages_of).collect(),
        }
    }

    /// Brings the pages up to date.
    pub fn refresh(&mut self) {
        while let Some(start) = self.stale.pop_first() {
            let lent = self.lent_pages();
            let Some(buffer) = self.buffers.get_mut(&start) else { continue };
            buffer.lifted = RangeSet::default();
            buffer.protect(&lent);
            let exposed = Vec::from_iter(buffer.exposed_flags(&lent).map(|it| it.stamp.clone()));
            if let Some((claim, Err(why))) = buffer.claims.last().zip(self.readiness) {
                let origin = claim.origin.clone();
                self.warn(format!("races with the host are not checked, since {why}"), origin);
            }
            exposed.into_iter().for_each(|stamp| self.poll(stamp));
            self.generation += 1;
        }
    }

    /// Opens the pages of a system call, and says whether they must be given back.
    pub fn lend(&mut self, bytes: &Range<u64>) -> bool {
        let met = self.meeting(bytes);
        if met.is_empty() {
            return false;
        }
        self.lent.push(bytes.clone());
        self.stale.extend(met);
        self.refresh();
        true
    }

    pub fn take_back(&mut self, bytes: &Range<u64>) {
        let index = self.lent.iter().position(|lent| lent == bytes);
        index.into_iter().for_each(|index| _ = self.lent.swap_remove(index));
        self.stale.extend(self.meeting(bytes));
        self.refresh();
    }

    /// Checks an access of the program's. Returns whether that has ended a claim.
    pub fn judge(
        &mut self,
        bytes: &Range<u64>,
        is_write: bool,
        manner: &Manner,
        site: impl Fn() -> CallSite,
    ) -> bool {
        let mut has_ended = false;
        for start in self.meeting(bytes) {
            if let Some(flag) = self.buffers[&start].flag_in(bytes) {
                self.poll(flag.stamp.clone());
                has_ended = true;
            }
            let is_gated = self.is_gated();
            let Some(buffer) = self.buffers.get_mut(&start).filter(|_| !is_gated) else { continue };
            let Some((claim, common)) = buffer.take_rival(bytes, is_write, manner) else {
                continue;
            };
            // The earlier work on these bytes lacks the same wait.
            let earlier = std::iter::from_fn(|| buffer.take_rival(bytes, is_write, manner));
            let earlier = Vec::from_iter(earlier.map(|(claim, _)| claim));
            let allocation = buffer.object.allocation.filter(|_| is_write);
            let mode = if is_write { AccessMode::Write } else { AccessMode::Read };
            let race = self.report(start, &claim, common, Some((mode, site())));
            if let Some((race, allocation)) = race.zip(allocation) {
                let late = |Claim { stamp, results, .. }| LateStore {
                    seq: stamp.seq,
                    allocation,
                    results,
                    race,
                };
                self.late_stores.extend(earlier.into_iter().chain([claim]).map(late));
            }
            self.stale.insert(start);
            has_ended = true;
        }
        self.refresh();
        has_ended
    }

    fn check_copies(&self, start: u64, claim: &Claim) {
        claim.changed().into_iter().for_each(|bytes| _ = self.report(start, claim, bytes, None));
    }

    /// Without the host's access, only its effect was found.
    fn report(
        &self,
        start: u64,
        claim: &Claim,
        both: Range<u64>,
        host: Option<(AccessMode, CallSite)>,
    ) -> Option<ObservationId> {
        let (buffer, length) = (&self.buffers[&start], both.end - both.start);
        let fault = Fault::HostRace {
            mode: host.as_ref().map_or(AccessMode::Write, |(mode, _)| *mode),
            device_mode: claim.mode,
            object: buffer.object.clone(),
            bytes: BytePattern { offset: both.start - start, length, stride: length, count: 1 },
            is_found_later: host.is_none(),
        };
        let (origin, other) = match host {
            Some((_, site)) => (CallOrigin::call(site), Some(claim.origin.clone())),
            None => (claim.origin.clone(), None),
        };
        let calls = Calls {
            origin,
            other,
            allocated: Some(buffer.allocated.clone()),
            freed: None,
            element: None,
        };
        self.reporter?.report(&fault, None, &calls, false)
    }

    fn warn(&mut self, what: String, origin: CallOrigin) {
        if let Some(reporter) = self.reporter.filter(|_| !self.has_warned) {
            let calls = Calls { origin, other: None, allocated: None, freed: None, element: None };
            reporter.report(&Fault::Unchecked(Gap::Partial { what }), None, &calls, false);
            self.has_warned = true;
        }
    }

    /// `None` if the page is open by now, or was never ours.
    pub fn faulted(&mut self, access: &HostAccess, is_own: bool) -> Option<Resume> {
        let HostAccess { address, ref bytes, is_write, ref manner, instruction } = *access;
        let needed = if is_write { libc::PROT_WRITE } else { libc::PROT_READ };
        let start = self
            .closable_at(address)
            .filter(|it| it.protection(address) & needed == 0)?
            .bytes
            .start;
        let site = || CallSite::interrupted_at(instruction);
        if !is_own && self.judge(bytes, is_write, manner, site) {
            return Some(Resume::Retry);
        }
        let page = pages_of(address..address + 1);
        let has_steps = self.steps_taken < FIRST_STEPS + STEPS_EARNED * self.claims_made;
        let lent = self.lent_pages();
        let buffer = self.buffers.get_mut(&start)?;
        self.generation += 1;
        if is_own {
            let first = address / LIFTED_BYTES * LIFTED_BYTES;
            buffer.lifted.insert(first..first + LIFTED_BYTES);
            buffer.protect(&lent);
            self.stale.insert(start);
            return Some(Resume::Retry);
        }
        if *manner == Manner::Atomic && !buffer.is_claimed(bytes.clone()) {
            buffer.with_locks.insert(page);
        } else if *manner == Manner::Bulk {
            buffer.waived.insert(pages_of(bytes.clone()));
        } else if !buffer.is_claimed(page.clone()) {
            buffer.waived.insert(page);
        } else if has_steps
            // SAFETY: the page is the buffer's, and gains access.
            && unsafe { mapping::protect(page.clone(), libc::PROT_READ | libc::PROT_WRITE) }
        {
            self.steps_taken += 1;
            self.stepping.push(page.start);
            return Some(Resume::Step);
        } else {
            buffer.waived.insert(page);
            if !self.has_warned {
                let what = "the host often uses pages that unfinished work uses other bytes of, \
                            so races on such pages may be missed from here on";
                self.warn(what.into(), CallOrigin::call(site()));
            }
        }
        self.stale.insert(start);
        self.refresh();
        Some(Resume::Retry)
    }

    /// Another thread's page may be among them, whose instruction then faults again.
    pub fn close_stepped_pages(&mut self) {
        while let Some(page) = self.stepping.pop() {
            if let Some(buffer) = self.closable_at(page) {
                // SAFETY: the page gets what the buffer's records say that it has.
                unsafe { mapping::protect(pages_of(page..page + 1), buffer.protection(page)) };
            }
        }
    }
}
