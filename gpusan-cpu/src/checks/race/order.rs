//! What is ordered before each thread.
//!
//! A block has one clock, which every synchronisation advances and which stamps its accesses.
//! `__syncthreads` raises the block's *floor* to the present time: all that the block did before that
//! time is ordered before all that it does next. A full `__syncwarp` raises the warp's floor likewise.
//! Anything finer goes through a [`VectorClock`] for each thread, which most kernels never need.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use gpusan_core::fault::AccessMode;

use super::clock::VectorClock;
use crate::lock;
use crate::program::{LoweredAccess, Scope};
use crate::registers::{ALL_LANES, LaneMask, Lanes, lanes_in};

/// When and by which warp an access was made.
#[derive(Clone, Copy)]
pub struct Epoch {
    pub block: u32,
    pub clock: u32,
    pub warp: u8,
}

impl Epoch {
    fn block_key(self) -> u64 {
        u64::from(self.block) << 11 | 0x7ff
    }

    fn warp_key(self) -> u64 {
        u64::from(self.block) << 11 | 0x400 | u64::from(self.warp)
    }

    fn thread_key(self, lane: usize) -> u64 {
        u64::from(self.block) << 11 | u64::from(self.warp) << 5 | lane as u64
    }

    /// A thread's asynchronous copies run beside it, so they have a clock of their own.
    pub fn copies_key(self, lane: usize) -> u64 {
        self.thread_key(lane) | 1 << 63
    }

    /// Whether a clock holds all that the warp did at this time.
    pub fn is_in(self, known: &VectorClock) -> bool {
        self.clock < known.get(self.block_key()) || self.clock < known.get(self.warp_key())
    }
}

/// The accesses that a thread *knows*, that is, is ordered after; or that any of several threads does.
#[derive(Clone, Default)]
struct Horizon {
    known: VectorClock,
    /// What its next strong write releases to its block, and to the device.
    fenced_for_block: VectorClock,
    fenced_for_device: VectorClock,
}

impl Horizon {
    fn join(&mut self, other: &Horizon) {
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
pub type Released = HashMap<u64, VectorClock>;

#[derive(Default)]
pub struct GridOrder(Mutex<Released>);

#[derive(Default)]
pub struct BlockOrder {
    number: u32,
    clock: u32,
    floor: u32,
    common: Horizon,
    released: Released,
    /// What each thread's last releasing write to an address released, to its block and to the device.
    /// Its later strong writes there release the same.
    release_heads: HashMap<(u64, usize, usize), [VectorClock; 2]>,
    mbarriers: HashMap<u64, Phases>,
    warps: Vec<WarpOrder>,
    /// What the threads that have arrived at each barrier with a thread count know.
    arrived: BTreeMap<usize, Horizon>,
}

/// What has been released to an `mbarrier`. Only those who find a phase over learn of it.
#[derive(Default)]
struct Phases {
    arrived: VectorClock,
    /// What had arrived when the last phase ended.
    completed: VectorClock,
}

#[derive(Default)]
pub struct WarpOrder {
    floor: u32,
    lanes: Option<Box<Lanes<Horizon>>>,
}

impl WarpOrder {
    fn lane(&mut self, lane: usize) -> &mut Horizon {
        &mut self.lanes.get_or_insert_default()[lane]
    }
}

/// The order as one warp sees it.
#[derive(Clone, Copy)]
pub struct OrderView<'a> {
    pub block: &'a BlockOrder,
    pub warp: &'a WarpOrder,
    pub now: Epoch,
}

impl OrderView<'_> {
    #[inline(always)]
    pub fn is_same_warp(&self, earlier: Epoch) -> bool {
        earlier.block == self.now.block && earlier.warp == self.now.warp
    }

    /// Whether a barrier of the whole block lies between.
    #[inline(always)]
    pub fn is_before_barrier(&self, earlier: Epoch) -> bool {
        earlier.block == self.now.block && earlier.clock < self.block.floor
    }

    /// Whether every lane of `earlier` is ordered before every lane of this warp, by a floor.
    #[inline(always)]
    pub fn is_below_floor(&self, earlier: Epoch) -> bool {
        self.is_before_barrier(earlier)
            || (self.is_same_warp(earlier) && earlier.clock < self.warp.floor)
    }

    #[inline(always)]
    pub fn knows_more_than_floors(&self) -> bool {
        self.warp.lanes.is_some() || !self.block.common.known.is_empty()
    }

    /// Whether `lane` is ordered after the end of a copy that another lane started at that time.
    pub fn follows_copy(&self, started: Epoch, copier: usize, lane: usize) -> bool {
        let own = self.warp.lanes.as_ref().map(|lanes| &lanes[lane].known);
        let mut all = own.into_iter().chain([&self.block.common.known]);
        all.any(|known| started.clock < known.get(started.copies_key(copier)))
    }

    /// The lanes among `earlier_lanes`, above the floors, that are not ordered before `lane`.
    pub fn unordered(&self, earlier: Epoch, mut earlier_lanes: LaneMask, lane: usize) -> LaneMask {
        if self.is_same_warp(earlier) {
            earlier_lanes &= !(1 << lane);
        }
        let own = self.warp.lanes.as_ref().map(|lanes| &lanes[lane].known);
        for known in
            own.into_iter().chain([&self.block.common.known]).filter(|known| !known.is_empty())
        {
            if earlier.is_in(known) {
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

impl BlockOrder {
    pub fn new(warps: usize) -> Self {
        Self { warps: (0..warps).map(|_| WarpOrder::default()).collect(), ..Self::default() }
    }

    /// Makes it the order of a block that is about to start.
    pub fn restart(&mut self, block: u64) {
        let mut warps = std::mem::take(&mut self.warps);
        warps.fill_with(WarpOrder::default);
        *self = Self { number: block as u32, warps, ..Self::default() };
    }

    #[inline(always)]
    pub fn now(&self, warp: usize) -> Epoch {
        Epoch { block: self.number, clock: self.clock, warp: warp as u8 }
    }

    #[inline(always)]
    pub fn view(&self, warp: usize) -> OrderView<'_> {
        OrderView { block: self, warp: &self.warps[warp], now: self.now(warp) }
    }

    /// Advances the clock, and gives what all of a warp's lanes know.
    fn common_past(&mut self, warp: usize) -> (Epoch, VectorClock) {
        self.clock += 1;
        let (now, mut known) = (self.now(warp), self.common.known.clone());
        known.raise(now.block_key(), self.floor);
        known.raise(now.warp_key(), self.warps[warp].floor);
        (now, known)
    }

    /// All that `lanes` know and have done, for others to learn.
    fn past_of(&mut self, warp: usize, lanes: LaneMask) -> Horizon {
        let (now, known) = self.common_past(warp);
        let mut past = Horizon { known, ..Horizon::default() };
        if lanes == ALL_LANES {
            past.known.raise(now.warp_key(), now.clock);
        } else {
            lanes_in(lanes).for_each(|lane| past.known.raise(now.thread_key(lane), now.clock));
        }
        if let Some(own) = &self.warps[warp].lanes {
            past.join_lanes(own, lanes);
        }
        past
    }

    /// What a warp has done, and its block before the last barrier. It leaves out what they know.
    pub fn deeds_of(&mut self, warp: usize) -> VectorClock {
        self.clock += 1;
        let (now, mut deeds) = (self.now(warp), VectorClock::default());
        deeds.raise(now.block_key(), self.floor);
        deeds.raise(now.warp_key(), now.clock);
        deeds
    }

    pub fn arrive(&mut self, warp: usize, lanes: LaneMask, barrier: usize) {
        let past = self.past_of(warp, lanes);
        self.arrived.entry(barrier).or_default().join(&past);
    }

    pub fn pass_partial(&mut self, warp: usize, lanes: LaneMask, barrier: usize) {
        if let Some(past) = self.arrived.get(&barrier) {
            lanes_in(lanes).for_each(|lane| self.warps[warp].lane(lane).join(past));
        }
    }

    /// `is_whole` says that every thread of the block has reached the barrier, or has exited before.
    pub fn complete(&mut self, barrier: usize, is_whole: bool) {
        self.arrived.remove(&barrier);
        if is_whole {
            self.clock += 1;
            self.floor = self.clock;
            for lanes in self.warps.iter_mut().filter_map(|warp| warp.lanes.take()) {
                self.common.join_lanes(&lanes, ALL_LANES);
            }
            // The floor now covers all that was released within the block.
            self.common.fenced_for_block = VectorClock::default();
        }
    }

    /// `__syncwarp` among `lanes`; `is_whole` says that the warp has no others.
    pub fn sync_warp(&mut self, warp: usize, lanes: LaneMask, is_whole: bool) {
        if is_whole {
            self.clock += 1;
            self.warps[warp].floor = self.clock;
        }
        if !is_whole || self.warps[warp].lanes.is_some() {
            let past = self.past_of(warp, lanes);
            // It holds all that each of them knew.
            lanes_in(lanes).for_each(|lane| self.warps[warp].lane(lane).clone_from(&past));
        }
    }

    pub fn fence(&mut self, warp: usize, lanes: LaneMask, scope: Scope) {
        let (now, common) = self.common_past(warp);
        for lane in lanes_in(lanes) {
            let own = self.warps[warp].lane(lane);
            let mut past = common.clone();
            past.join(&own.known);
            past.raise(now.thread_key(lane), now.clock);
            if scope == Scope::Device {
                own.fenced_for_device = past.clone();
            }
            own.fenced_for_block = past;
        }
    }

    /// A strong read. `grid` is given if its scope is the device.
    pub fn acquire(&mut self, warp: usize, lane: usize, address: u64, grid: Option<&GridOrder>) {
        let from_grid = grid.map(|grid| lock(&grid.0));
        for released in [&self.released].into_iter().chain(from_grid.as_deref()) {
            if let Some(past) = released.get(&address) {
                self.warps[warp].lane(lane).known.join(past);
            }
        }
    }

    /// A strong write. A store ends what earlier writes released there; an atomic carries it on.
    pub fn release(
        &mut self,
        warp: usize,
        lane: usize,
        address: u64,
        grid: Option<&GridOrder>,
        access: &LoweredAccess,
    ) {
        let [mut fenced_for_block, mut fenced_for_device] = self.fenced(warp, lane, access);
        if access.releases {
            let for_device = grid.map(|_| fenced_for_device.clone()).unwrap_or_default();
            let head = self.release_heads.entry((address, warp, lane)).or_default();
            head[0] = fenced_for_block.clone();
            head[1].join(&for_device);
        } else if let Some([for_block, for_device]) = self.release_heads.get(&(address, warp, lane))
        {
            fenced_for_block.join(for_block);
            fenced_for_device.join(for_device);
        }
        let publish = |released: &mut Released, past: VectorClock| {
            if access.class.mode == AccessMode::Write {
                released.remove(&address);
            }
            if !past.is_empty() {
                released.entry(address).or_default().join(&past);
            }
        };
        publish(&mut self.released, fenced_for_block);
        if let Some(grid) = grid {
            publish(&mut lock(&grid.0), fenced_for_device);
        }
    }

    /// What a strong write releases to its block, and to the device.
    fn fenced(&mut self, warp: usize, lane: usize, access: &LoweredAccess) -> [VectorClock; 2] {
        let own = self.warps[warp].lanes.as_ref().map(|lanes| lanes[lane].clone());
        let Horizon { mut fenced_for_block, mut fenced_for_device, .. } = own.unwrap_or_default();
        if access.releases {
            fenced_for_block = self.past_of(warp, 1 << lane).known;
            fenced_for_device = fenced_for_block.clone();
        }
        fenced_for_device.join(&self.common.fenced_for_device);
        [fenced_for_block, fenced_for_device]
    }

    /// An arrival at an `mbarrier`, which may be the one that `ends_phase`.
    pub fn arrive_at_mbarrier(
        &mut self,
        warp: usize,
        lane: usize,
        address: u64,
        access: &LoweredAccess,
        ends_phase: bool,
    ) {
        let [past, _] = self.fenced(warp, lane, access);
        let phases = self.mbarriers.entry(address).or_default();
        phases.arrived.join(&past);
        if ends_phase {
            phases.completed = phases.arrived.clone();
        }
    }

    pub fn pass_mbarrier(&mut self, warp: usize, lanes: LaneMask, addresses: &Lanes<u64>) {
        for lane in lanes_in(lanes) {
            if let Some(phases) = self.mbarriers.get(&addresses[lane]) {
                self.warps[warp].lane(lane).known.join(&phases.completed);
            }
        }
    }

    /// Makes the end of the lanes' copies so far a part of each one's barrier's phase. Gives the time.
    pub fn tie_copies(&mut self, warp: usize, lanes: LaneMask, addresses: &Lanes<u64>) -> u32 {
        self.clock += 1;
        let now = self.now(warp);
        for lane in lanes_in(lanes) {
            let phases = self.mbarriers.entry(addresses[lane]).or_default();
            phases.arrived.raise(now.copies_key(lane), now.clock);
        }
        now.clock
    }

    /// The lane has itself waited for the copies that it started before `time`.
    pub fn await_copies(&mut self, warp: usize, lane: usize, time: u32) {
        let key = self.now(warp).copies_key(lane);
        self.warps[warp].lane(lane).known.raise(key, time);
    }
}
