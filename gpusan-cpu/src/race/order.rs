//! What is ordered before each thread.
//!
//! A block has one clock, which every synchronisation advances and which stamps its accesses. The
//! common barriers each raise a *floor*: all that the block, or the warp, did below it is ordered.
//! Anything finer goes through [`Knowledge`], which most kernels never touch.

use std::collections::HashMap;
use std::sync::Mutex;

use super::knowledge::Knowledge;
use crate::lock;
use crate::program::Scope;
use crate::registers::{ALL_LANES, LaneMask, Lanes, WARP, lanes_in};

/// When and by which warp an access was made.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub block: u32,
    pub clock: u32,
    pub warp: u8,
}

impl Stamp {
    fn block_key(self) -> u64 {
        u64::from(self.block) << 11 | 0x7ff
    }

    fn warp_key(self) -> u64 {
        u64::from(self.block) << 11 | 0x400 | u64::from(self.warp)
    }

    fn thread_key(self, lane: usize) -> u64 {
        u64::from(self.block) << 11 | u64::from(self.warp) << 5 | lane as u64
    }
}

/// What a thread knows, or what some threads know together.
#[derive(Clone, Default)]
pub struct Horizon {
    known: Knowledge,
    /// What its next strong write releases to its block, and to the device.
    fenced_for_block: Knowledge,
    fenced_for_device: Knowledge,
}

impl Horizon {
    pub fn join(&mut self, other: &Horizon) {
        self.known.join(&other.known);
        self.fenced_for_block.join(&other.fenced_for_block);
        self.fenced_for_device.join(&other.fenced_for_device);
    }

    /// Lanes that have synchronised mostly share one horizon, which is then joined only once.
    fn join_lanes(&mut self, own: &Lanes<Horizon>, lanes: LaneMask) {
        let mut last = &Horizon::default();
        for lane in lanes_in(lanes).map(|lane| &own[lane]) {
            let pairs = [
                (&mut self.known, &lane.known, &last.known),
                (&mut self.fenced_for_block, &lane.fenced_for_block, &last.fenced_for_block),
                (&mut self.fenced_for_device, &lane.fenced_for_device, &last.fenced_for_device),
            ];
            for (all, its, _) in pairs.into_iter().filter(|(_, its, last)| !its.is_same(last)) {
                all.join(its);
            }
            last = lane;
        }
    }
}

/// What has been released through each address.
type Released = HashMap<u64, Knowledge>;

#[derive(Default)]
pub struct GridOrder(Mutex<Released>);

#[derive(Default)]
pub struct BlockOrder {
    number: u32,
    clock: u32,
    floor: u32,
    common: Horizon,
    released: Released,
}

#[derive(Default)]
pub struct WarpOrder {
    floor: u32,
    lanes: Option<Box<Lanes<Horizon>>>,
}

impl BlockOrder {
    pub fn new(block: u64) -> Self {
        Self { number: block as u32, ..Self::default() }
    }

    /// A barrier that every thread of the block has reached, or has exited before.
    pub fn pass_barrier<'a>(&mut self, warps: impl Iterator<Item = &'a mut WarpOrder>) {
        self.clock += 1;
        self.floor = self.clock;
        for lanes in warps.filter_map(|warp| warp.lanes.take()) {
            self.common.join_lanes(&lanes, ALL_LANES);
        }
        // The floor now covers all that was released within the block.
        self.common.fenced_for_block = Knowledge::default();
    }
}

impl WarpOrder {
    fn lane(&mut self, lane: usize) -> &mut Horizon {
        &mut self.lanes.get_or_insert_default()[lane]
    }

    pub fn learn(&mut self, lanes: LaneMask, horizon: &Horizon) {
        lanes_in(lanes).for_each(|lane| self.lane(lane).join(horizon));
    }
}

/// The order as one warp sees it.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub block: &'a BlockOrder,
    pub warp: &'a WarpOrder,
    pub now: Stamp,
}

impl<'a> View<'a> {
    #[inline(always)]
    pub fn new(block: &'a BlockOrder, warp: &'a WarpOrder, warp_number: u8) -> Self {
        let now = Stamp { block: block.number, clock: block.clock, warp: warp_number };
        Self { block, warp, now }
    }

    #[inline(always)]
    pub fn is_same_warp(&self, earlier: Stamp) -> bool {
        earlier.block == self.now.block && earlier.warp == self.now.warp
    }

    /// Whether a barrier of the whole block lies between.
    #[inline(always)]
    pub fn is_before_barrier(&self, earlier: Stamp) -> bool {
        earlier.block == self.now.block && earlier.clock < self.block.floor
    }

    /// Whether every lane of `earlier` is ordered before every lane of this warp, by a floor.
    #[inline(always)]
    pub fn is_below_floor(&self, earlier: Stamp) -> bool {
        self.is_before_barrier(earlier)
            || (self.is_same_warp(earlier) && earlier.clock < self.warp.floor)
    }

    #[inline(always)]
    pub fn knows_more_than_floors(&self) -> bool {
        self.warp.lanes.is_some() || !self.block.common.known.is_empty()
    }

    /// The lanes among `earlier_lanes`, above the floors, that are not ordered before `lane`.
    pub fn unordered(&self, earlier: Stamp, mut earlier_lanes: LaneMask, lane: usize) -> LaneMask {
        if self.is_same_warp(earlier) {
            earlier_lanes &= !(1 << lane);
        }
        let own = self.warp.lanes.as_ref().map(|lanes| &lanes[lane].known);
        for known in
            own.into_iter().chain([&self.block.common.known]).filter(|known| !known.is_empty())
        {
            if earlier.clock < known.get(earlier.block_key())
                || earlier.clock < known.get(earlier.warp_key())
            {
                return 0;
            }
            for other in lanes_in(earlier_lanes) {
                earlier_lanes &=
                    !(u32::from(earlier.clock < known.get(earlier.thread_key(other))) << other);
            }
        }
        earlier_lanes
    }
}

/// The order as one warp changes it.
pub struct Orderer<'a> {
    pub grid: &'a GridOrder,
    pub block: &'a mut BlockOrder,
    pub warp: &'a mut WarpOrder,
    pub warp_number: u8,
}

impl Orderer<'_> {
    /// Advances the clock, and gives what all of the warp's lanes know.
    fn common_past(&mut self) -> (Stamp, Knowledge) {
        self.block.clock += 1;
        let now =
            Stamp { block: self.block.number, clock: self.block.clock, warp: self.warp_number };
        let mut known = self.block.common.known.clone();
        known.raise(now.block_key(), self.block.floor);
        known.raise(now.warp_key(), self.warp.floor);
        (now, known)
    }

    /// All that `lanes` know and have done, for others to [`WarpOrder::learn`].
    pub fn past_of(&mut self, lanes: LaneMask) -> Horizon {
        let (now, known) = self.common_past();
        let mut past = Horizon { known, ..Horizon::default() };
        if lanes.count_ones() as usize == WARP {
            past.known.raise(now.warp_key(), now.clock);
        } else {
            lanes_in(lanes).for_each(|lane| past.known.raise(now.thread_key(lane), now.clock));
        }
        if let Some(own) = &self.warp.lanes {
            past.join_lanes(own, lanes);
        }
        past
    }

    /// `__syncwarp` among `lanes`; `whole` says that the warp has no others.
    pub fn sync_warp(&mut self, lanes: LaneMask, whole: bool) {
        if whole {
            self.block.clock += 1;
            self.warp.floor = self.block.clock;
        }
        if !whole || self.warp.lanes.is_some() {
            let past = self.past_of(lanes);
            // It holds all that each of them knew.
            lanes_in(lanes).for_each(|lane| self.warp.lane(lane).clone_from(&past));
        }
    }

    pub fn fence(&mut self, lanes: LaneMask, scope: Scope) {
        let (now, common) = self.common_past();
        for lane in lanes_in(lanes) {
            let own = self.warp.lane(lane);
            let mut past = common.clone();
            past.join(&own.known);
            past.raise(now.thread_key(lane), now.clock);
            if scope == Scope::Device {
                own.fenced_for_device = past.clone();
            }
            own.fenced_for_block = past;
        }
    }

    /// A strong read.
    pub fn acquire(&mut self, lane: usize, address: u64, scope: Scope) {
        if let Some(released) = self.block.released.get(&address) {
            self.warp.lane(lane).known.join(released);
        }
        if scope == Scope::Device
            && let Some(released) = lock(&self.grid.0).get(&address)
        {
            self.warp.lane(lane).known.join(released);
        }
    }

    /// A strong write. A store ends what earlier writes released there; an atomic carries it on.
    pub fn release(
        &mut self,
        lane: usize,
        address: u64,
        scope: Scope,
        has_own_fence: bool,
        is_store: bool,
    ) {
        let own = self.warp.lanes.as_ref().map(|lanes| lanes[lane].clone());
        let Horizon { mut fenced_for_block, mut fenced_for_device, .. } = own.unwrap_or_default();
        if has_own_fence {
            fenced_for_block = self.past_of(1 << lane).known;
            fenced_for_device = fenced_for_block.clone();
        }
        fenced_for_device.join(&self.block.common.fenced_for_device);
        let publish = |released: &mut Released, past: Knowledge| {
            if is_store {
                released.remove(&address);
            }
            if !past.is_empty() {
                released.entry(address).or_default().join(&past);
            }
        };
        publish(&mut self.block.released, fenced_for_block);
        if scope == Scope::Device {
            publish(&mut lock(&self.grid.0), fenced_for_device);
        }
    }
}
