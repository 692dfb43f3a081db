//! `cp.async`. The interpreter moves the bytes at once, but here they count as being written until
//! their thread has waited for them. Copies that are tied to an `mbarrier` end only for the threads that
//! are ordered after that barrier's phase.

use std::collections::BTreeMap;
use std::ops::Range;

use gpusan_core::policy::race::Clash;

use super::history::Accessor;
use super::in_flight::InFlight;
use super::order::BlockOrder;
use super::report::{RacePair, RacingAccess};
use super::shared::SharedHistory;
use super::{BlockRaces, LaunchRaces};
use crate::checks::CheckContext;
use crate::launch::grid::Thread;
use crate::memory::access::{AccessPurpose, ObjectAccess};
use crate::memory::runs::runs;
use crate::registers::{LaneMask, Lanes, lanes_in, lanes_where};

/// The words that an access touches. Copies are aligned to a word at least.
fn words(offset: u64, size: u8) -> Range<u64> {
    offset / 4..(offset + u64::from(size)).div_ceil(4)
}

/// The copies of one instruction into one variable.
struct CopyBatch {
    by: Accessor,
    variable: usize,
    offsets: Lanes<u64>,
    lanes: LaneMask,
    /// How many groups each lane had committed when it started the copy.
    committed: Lanes<u32>,
}

#[derive(Default)]
struct WarpCopies {
    batches: Vec<CopyBatch>,
    /// When each lane last tied its copies to a barrier, or zero.
    tied_at: Lanes<u32>,
    committed: Lanes<u32>,
}

#[derive(Default)]
pub struct AsyncCopies {
    in_flight: InFlight,
    warps: BTreeMap<usize, WarpCopies>,
}

impl AsyncCopies {
    #[inline(always)]
    pub fn any(&self) -> bool {
        self.in_flight.any()
    }

    /// A quick test that says no only if no copy is writing any of these bytes.
    #[inline(always)]
    pub fn may_write(&self, bytes: Range<u32>) -> bool {
        self.any() && self.in_flight.may_write(bytes)
    }

    #[inline(always)]
    pub fn may_meet(&self, part: &ObjectAccess) -> bool {
        self.any() && self.in_flight.may_meet(part.offsets, part.lanes, part.access.size)
    }

    pub fn clear(&mut self) {
        self.in_flight.clear();
        self.warps.clear();
    }

    pub fn commit(&mut self, warp: usize, lanes: LaneMask) {
        let committed = &mut self.warps.entry(warp).or_default().committed;
        lanes_in(lanes).for_each(|lane| committed[lane] = committed[lane].wrapping_add(1));
    }

    /// Leaves it to a barrier to end the lanes' copies so far.
    pub fn tie(&mut self, warp: usize, lanes: LaneMask, time: u32) {
        let own = self.warps.entry(warp).or_default();
        lanes_in(lanes).for_each(|lane| own.tied_at[lane] = time);
        own.batches.retain_mut(|batch| {
            batch.lanes &= !lanes;
            batch.lanes != 0
        });
    }

    /// Completes the lanes' copies, but for the newest `groups` groups of those that are not tied.
    pub fn wait(
        &mut self,
        order: &mut BlockOrder,
        warp: usize,
        groups: Option<u32>,
        lanes: LaneMask,
        shared: &mut SharedHistory,
    ) {
        let Some(own) = self.warps.get_mut(&warp) else { return };
        for lane in lanes_in(lanes & lanes_where(|lane| own.tied_at[lane] != 0)) {
            order.await_copies(warp, lane, own.tied_at[lane]);
        }
        let now = order.now(warp);
        own.batches.retain_mut(|batch| {
            let age = |lane: usize| own.committed[lane].wrapping_sub(batch.committed[lane]);
            let is_awaited = |lane| groups.is_none_or(|groups| age(lane) > groups);
            let (done, by) = (batch.lanes & lanes & lanes_where(is_awaited), batch.by);
            // The write lasted until now, so only what follows the wait is ordered after it.
            if done != 0 && !shared.try_log(batch.variable, by, now, &batch.offsets, done) {
                shared.record(by, runs(&batch.offsets, done, by.size), now);
            }
            self.in_flight.end(&batch.offsets, done, by.size);
            batch.lanes &= !done;
            batch.lanes != 0
        });
    }
}

impl BlockRaces {
    /// Puts a copy in flight, or reports any other access to shared memory that meets one. Two copies
    /// to one place are left to the history, which judges them by their values as it does two stores.
    #[inline(never)]
    pub(super) fn check_copies(
        &mut self,
        launch: &LaunchRaces,
        cx: &mut CheckContext,
        part: ObjectAccess,
        variable: usize,
        by: Accessor,
    ) {
        let ObjectAccess { offsets, lanes, .. } = part;
        let is_copy = matches!(part.purpose, AccessPurpose::AsyncCopy { .. });
        if is_copy {
            self.copies.in_flight.start(by, self.order.now(cx.warp), offsets, lanes);
        }
        let may_meet = !is_copy && self.copies.in_flight.may_meet(offsets, lanes, by.size);
        for lane in lanes_in(if may_meet { lanes } else { 0 }) {
            let own = RacingAccess { by, thread: cx.thread(1 << lane) };
            let view = self.order.view(cx.warp);
            let under_way = words(offsets[lane], by.size)
                .filter_map(|word| self.copies.in_flight.get(word))
                .find(|&(_, started, copier)| !view.follows_copy(started, copier, lane));
            if let Some((by, started, copier)) = under_way {
                let copy =
                    RacingAccess { by, thread: Thread::new(cx.block, started.warp.into(), copier) };
                let (sides, offset) = ([own, copy], part.offset_in_object(lane));
                self.report(launch, cx, &part, RacePair::new(sides, Clash::CopyInFlight, offset));
            }
        }
        if is_copy {
            let WarpCopies { batches, committed, .. } =
                self.copies.warps.entry(cx.warp).or_default();
            batches.push(CopyBatch {
                by,
                variable,
                offsets: *offsets,
                lanes,
                committed: *committed,
            });
        }
    }
}
