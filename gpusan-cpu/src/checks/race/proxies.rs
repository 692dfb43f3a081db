//! Proxy fences. A bulk copy or a `wgmma` need not see an ordinary store, though it is ordered after it,
//! unless a `fence.proxy.async` is ordered between the two. Any thread may make the fence.
//!
//! `cp.async` counts as needing none, since CUTLASS and Triton give its bytes to `wgmma` without one. Nor does
//! [`cuda::memcpy_async`](race::is_portable_copy).
//!
//! It can miss all but the last warp's store to the same 16 bytes, a store to global memory by another
//! block, and a late fence for bytes that earlier work has already used.

use std::cell::LazyCell;
use std::collections::VecDeque;

use gpusan_core::policy::race::{self, Clash};
use gpusan_ptx::instruction::Space;
use rustc_hash::FxHashMap;

use super::clock::VectorClock;
use super::history::Accessor;
use super::order::Epoch;
use super::report::{RacePair, RacingAccess};
use super::{BlockRaces, LaunchRaces};
use crate::checks::CheckContext;
use crate::launch::grid::Thread;
use crate::lock;
use crate::memory::access::{AccessBacking, ObjectAccess};
use crate::memory::tensor_box::PIECE;
use crate::registers::{LaneMask, first_lane, lanes_in};

/// A warp's older fences count as ordered before everything.
const KEPT_FENCES: usize = 32;

/// The last ordinary store to each piece of each object, until asynchronous work has met it.
#[derive(Default)]
pub struct LastStores(FxHashMap<(usize, u64), (Accessor, Epoch, LaneMask)>);

/// A cluster's fences, for shared and for global memory.
#[derive(Default)]
pub struct ProxyFences([Fences; 2]);

/// When which lanes fenced, and what they knew then.
type PassedFence = (Epoch, LaneMask, VectorClock);

#[derive(Default)]
struct Fences {
    /// For each block and warp, the newest first.
    recent: FxHashMap<(u32, u8), VecDeque<PassedFence>>,
    old: VectorClock,
}

impl Fences {
    /// The lanes of a store that no fence parts from work that starts with this past.
    fn unfenced(&self, store: Epoch, lanes: LaneMask, past: &VectorClock) -> LaneMask {
        let own = self.recent.get(&(store.block, store.warp));
        let mut rest = lanes & !store.lanes_in(&self.old);
        for (time, fencers, fenced) in own.into_iter().chain(self.recent.values()).flatten() {
            if rest == 0 {
                break;
            }
            if time.lanes_in(past) & fencers != 0 {
                rest &= !store.lanes_in(fenced);
            }
        }
        rest
    }
}

impl BlockRaces {
    pub(super) fn fence_proxy(&mut self, cx: &CheckContext, lanes: LaneMask, space: Option<Space>) {
        let (past, now) = (self.order.known_to(cx.warp, lanes), self.order.now(cx.warp));
        let covered = [space != Some(Space::Global), matches!(space, None | Some(Space::Global))];
        let all = &mut lock(&self.cluster.common).fences.0;
        for (fences, _) in all.iter_mut().zip(covered).filter(|&(_, is_covered)| is_covered) {
            let own = fences.recent.entry((now.block, now.warp)).or_default();
            own.push_front((now, lanes, past.clone()));
            own.drain(own.len().min(KEPT_FENCES)..).for_each(|(.., past)| fences.old.join(&past));
        }
    }

    /// The stores to the access's memory, and the index of its object.
    fn stores_of(&mut self, part: &ObjectAccess) -> Option<(&mut LastStores, usize)> {
        match part.backing {
            AccessBacking::Shared { index } => Some((&mut self.cluster.memory.stores, index)),
            AccessBacking::Global { index, .. } => Some((&mut self.cluster.global_stores, index)),
            AccessBacking::Local => None,
        }
    }

    pub(super) fn note_store(&mut self, part: &ObjectAccess, by: Accessor, now: Epoch) {
        let Some((stores, object)) = self.stores_of(part) else { return };
        for lane in lanes_in(part.lanes) {
            for piece in (part.address(lane) / PIECE..).take(by.size.div_ceil(PIECE as u8).into()) {
                let last = stores.0.entry((object, piece)).or_insert((by, now, 0));
                let is_same =
                    (last.1.block, last.1.warp, last.1.clock) == (now.block, now.warp, now.clock);
                *last = (by, now, if is_same { last.2 } else { 0 } | 1 << lane);
            }
        }
    }

    /// Reports the ordered stores that asynchronous work, with this past, need not see.
    pub(super) fn check_proxy(
        &mut self,
        launch: &LaunchRaces,
        cx: &mut CheckContext,
        part: &ObjectAccess,
        work: RacingAccess,
        past: &VectorClock,
    ) {
        let is_global = matches!(part.backing, AccessBacking::Global { .. });
        let grid = cx.grid;
        let is_portable = LazyCell::new(|| race::is_portable_copy(&grid.site(work.by.site)));
        for lane in lanes_in(part.lanes) {
            let Some((stores, object)) = self.stores_of(part).filter(|it| !it.0.0.is_empty())
            else {
                return;
            };
            let Some((by, time, lanes)) = stores.0.remove(&(object, part.address(lane) / PIECE))
            else {
                continue;
            };
            // A store that is not even ordered is an ordinary race.
            let ordered = lanes & time.lanes_in(past);
            let unfenced = lock(&self.cluster.common).fences.0[usize::from(is_global)]
                .unfenced(time, ordered, past);
            if unfenced != 0 && !*is_portable {
                let thread = Thread::new(time.block.into(), time.warp.into(), first_lane(unfenced));
                let sides = [work, RacingAccess { by, thread }];
                self.report(
                    launch,
                    cx,
                    part,
                    RacePair::new(sides, Clash::OtherProxy, part.offset_in_object(lane)),
                );
            }
        }
    }
}
