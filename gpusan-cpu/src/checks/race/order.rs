//! What is ordered before each thread.
//!
//! A block has one clock, which every synchronisation advances and which stamps its accesses.
//! `__syncthreads` raises the block's *floor* to the present time: all that the block did before that
//! time is ordered before all that it does next. A full `__syncwarp` raises the warp's floor likewise.
//! Anything finer goes through a [`VectorClock`] for each thread, which most kernels never need.
//! Lanes that have synchronised alike share theirs.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use gpusan_core::fault::AccessMode;
use rustc_hash::FxHashMap;

use super::clock::{Joiner, VectorClock};
use crate::lock;
use crate::program::{LoweredAccess, Scope};
use crate::registers::{ALL_LANES, LaneMask, Lanes, WARP, first_lane, lanes_in, lanes_where};

/// When and by which warp an access was made.
#[derive(Clone, Copy, PartialEq)]
pub struct Epoch {
    pub block: u32,
    pub clock: u32,
    pub warp: u8,
}

impl Epoch {
    fn block_key(self) -> u64 {
        u64::from(self.block) << 7 | 0x40
    }

    fn warp_key(self) -> u64 {
        u64::from(self.block) << 7 | u64::from(self.warp)
    }

    /// A thread's asynchronous copies run beside it, so they have a clock of their own.
    fn copies_key(self) -> u64 {
        self.warp_key() | 0x20
    }

    /// The warp's lanes whose accesses of this time a clock holds.
    pub fn lanes_in(self, known: &VectorClock) -> LaneMask {
        match known.lanes_past(self.block_key(), self.clock) {
            0 => known.lanes_past(self.warp_key(), self.clock),
            all => all,
        }
    }

    /// A clock that holds all that the block did before this time.
    pub fn block_so_far(self) -> VectorClock {
        let mut past = VectorClock::default();
        past.raise(self.block_key(), ALL_LANES, self.clock);
        past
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

    /// Joins the horizons of some of a warp's lanes.
    fn join_lanes(&mut self, warp: &WarpOrder, key: u64, lanes: LaneMask) {
        for peers in warp.among(lanes) {
            self.known.join(&peers.horizon.known);
            peers.heard.add_to(&mut self.known, key, peers.lanes & lanes);
            let [for_block, for_device] = peers.fenced(key, lanes);
            self.fenced_for_block.join(&for_block);
            self.fenced_for_device.join(&for_device);
        }
    }
}

/// Lanes of one warp that have the same horizon, but for their own accesses.
#[derive(Clone, Default)]
struct Peers {
    lanes: LaneMask,
    horizon: Horizon,
    heard: LowerLanes,
    /// When they last fenced, for the block and for the device. Each releases what it had done and
    /// heard of until then.
    fenced_at: [u32; 2],
    heard_at_fence: [LowerLanes; 2],
}

/// Lanes that drew tickets from one word in turn. Each knows what the lower ones did until a time.
#[derive(Clone, Copy, Default, PartialEq)]
struct LowerLanes {
    lanes: LaneMask,
    until: u32,
}

impl LowerLanes {
    fn below(self, lane: usize) -> LaneMask {
        self.lanes & ((1 << lane) - 1)
    }

    /// Adds what any of `lanes` knows of them. `key` is their warp's.
    fn add_to(self, clock: &mut VectorClock, key: u64, lanes: LaneMask) {
        clock.raise(key, self.below(lanes.ilog2() as usize), self.until);
    }
}

impl Peers {
    /// What some of them release, to the block and to the device. `key` is their warp's.
    fn fenced(&self, key: u64, lanes: LaneMask) -> [VectorClock; 2] {
        let Horizon { fenced_for_block, fenced_for_device, .. } = &self.horizon;
        let (lanes, own) = (self.lanes & lanes, |at| (self.fenced_at[at], self.heard_at_fence[at]));
        let with_own = |past: &VectorClock, (time, heard): (u32, LowerLanes)| {
            let mut past = past.clone();
            past.raise(key, lanes, time);
            heard.add_to(&mut past, key, lanes);
            past
        };
        let for_block = with_own(fenced_for_block, own(0));
        if own(0) == own(1) && fenced_for_block.is_same(fenced_for_device) {
            return [for_block.clone(), for_block];
        }
        [for_block, with_own(fenced_for_device, own(1))]
    }
}

/// What has been released through each address.
pub type Released = FxHashMap<u64, VectorClock>;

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
    release_heads: FxHashMap<(u64, usize, usize), [VectorClock; 2]>,
    mbarriers: FxHashMap<u64, Phases>,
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
    /// The ends of the copies whose bytes it has yet to count, oldest first.
    copies: VecDeque<VectorClock>,
}

#[derive(Default)]
pub struct WarpOrder {
    floor: u32,
    /// A lane that is in none of these knows nothing more than its block does.
    peers: Vec<Peers>,
}

impl WarpOrder {
    fn among(&self, lanes: LaneMask) -> impl Iterator<Item = &Peers> {
        self.peers.iter().filter(move |peers| peers.lanes & lanes != 0)
    }

    /// Parts `lanes` from their peers, and changes them.
    fn change(&mut self, lanes: LaneMask, change: impl FnMut(&mut Peers)) {
        let mut rest = lanes;
        for index in 0..self.peers.len() {
            let peers = &mut self.peers[index];
            rest &= !peers.lanes;
            if peers.lanes & lanes != 0 && peers.lanes & !lanes != 0 {
                let others = Peers { lanes: peers.lanes & !lanes, ..peers.clone() };
                peers.lanes &= lanes;
                self.peers.push(others);
            }
        }
        self.peers.extend((rest != 0).then(|| Peers { lanes: rest, ..Peers::default() }));
        self.peers.iter_mut().filter(|peers| peers.lanes & lanes != 0).for_each(change);
    }

    fn learn(&mut self, lanes: LaneMask, past: VectorClock) {
        if !past.is_empty() {
            let mut past = Joiner::new(past);
            self.change(lanes, |peers| past.join_into(&mut peers.horizon.known));
        }
    }
}

/// The addresses that some lanes name, each with its lanes.
fn by_address(addresses: &Lanes<u64>, mut rest: LaneMask) -> impl Iterator<Item = (u64, LaneMask)> {
    std::iter::from_fn(move || {
        let address = addresses[first_lane(rest)];
        let lanes = rest & lanes_where(|lane| addresses[lane] == address);
        rest &= !lanes;
        (lanes != 0).then_some((address, lanes))
    })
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

    /// Whether `lane` is ordered after the end of a copy that another lane started at that time.
    pub fn follows_copy(&self, started: Epoch, copier: usize, lane: usize) -> bool {
        let own = self.warp.among(1 << lane).map(|peers| &peers.horizon.known);
        let mut all = own.chain([&self.block.common.known]);
        all.any(|known| known.lanes_past(started.copies_key(), started.clock) >> copier & 1 != 0)
    }

    /// For each of `lanes`, those of `earlier_lanes`, above the floors, that are not ordered before it.
    /// `None` says that all are.
    pub fn unordered(
        &self,
        earlier: Epoch,
        earlier_lanes: LaneMask,
        lanes: LaneMask,
    ) -> Option<Lanes<LaneMask>> {
        let unknown = earlier_lanes & !earlier.lanes_in(&self.block.common.known);
        let (mut each, mut unordered) = ([unknown; WARP], if unknown == 0 { 0 } else { lanes });
        for peers in self.warp.among(unordered) {
            match unknown & !earlier.lanes_in(&peers.horizon.known) {
                0 if unordered & !peers.lanes == 0 => return None,
                own => {
                    unordered &= if own == 0 { !peers.lanes } else { ALL_LANES };
                    lanes_in(peers.lanes & lanes).for_each(|lane| each[lane] = own);
                }
            }
        }
        if self.is_same_warp(earlier) {
            lanes_in(unordered).for_each(|lane| each[lane] &= !(1 << lane));
            for peers in self.warp.among(unordered).filter(|it| earlier.clock < it.heard.until) {
                lanes_in(peers.lanes).for_each(|lane| each[lane] &= !peers.heard.below(lane));
            }
        }
        (unordered != 0).then_some(each)
    }
}

impl BlockOrder {
    pub fn new(warps: usize) -> Self {
        Self { warps: (0..warps).map(|_| WarpOrder::default()).collect(), ..Self::default() }
    }

    /// The order for work that is no thread's, and follows this past.
    pub fn knowing(past: VectorClock) -> Self {
        Self { common: Horizon { known: past, ..Horizon::default() }, ..Self::new(1) }
    }

    pub fn view_at(&self, now: Epoch) -> OrderView<'_> {
        OrderView { now, ..self.view(0) }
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
        known.raise(now.block_key(), ALL_LANES, self.floor);
        known.raise(now.warp_key(), ALL_LANES, self.warps[warp].floor);
        (now, known)
    }

    /// All that `lanes` know and have done, for others to learn.
    fn past_of(&mut self, warp: usize, lanes: LaneMask) -> Horizon {
        let (now, known) = self.common_past(warp);
        let mut past = Horizon { known, ..Horizon::default() };
        past.join_lanes(&self.warps[warp], now.warp_key(), lanes);
        past.known.raise(now.warp_key(), lanes, now.clock);
        past
    }

    pub fn known_to(&mut self, warp: usize, lanes: LaneMask) -> VectorClock {
        self.past_of(warp, lanes).known
    }

    pub fn learn(&mut self, warp: usize, lanes: LaneMask, past: VectorClock) {
        self.warps[warp].learn(lanes, past);
    }

    /// Advances the clock, and gives it with the time of the block's last barrier.
    pub fn tick(&mut self) -> (u32, u32) {
        self.clock += 1;
        (self.clock, self.floor)
    }

    pub fn arrive(&mut self, warp: usize, lanes: LaneMask, barrier: usize) {
        let past = self.past_of(warp, lanes);
        self.arrived.entry(barrier).or_default().join(&past);
    }

    pub fn pass_partial(&mut self, warp: usize, lanes: LaneMask, barrier: usize) {
        if let Some(past) = self.arrived.get(&barrier) {
            self.warps[warp].change(lanes, |peers| peers.horizon.join(past));
        }
    }

    /// `is_whole` says that every thread of the block has reached the barrier, or has exited before.
    pub fn complete(&mut self, barrier: usize, is_whole: bool) {
        self.arrived.remove(&barrier);
        if is_whole {
            self.clock += 1;
            self.floor = self.clock;
            for warp in 0..self.warps.len() {
                let key = self.now(warp).warp_key();
                self.common.join_lanes(&self.warps[warp], key, ALL_LANES);
                self.warps[warp].peers.clear();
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
        if !is_whole || !self.warps[warp].peers.is_empty() {
            // It holds all that each of them knew.
            let horizon = self.past_of(warp, lanes);
            let all = &mut self.warps[warp].peers;
            all.retain_mut(|peers| {
                peers.lanes &= !lanes;
                peers.lanes != 0
            });
            all.push(Peers { lanes, horizon, ..Peers::default() });
        }
    }

    pub fn fence(&mut self, warp: usize, lanes: LaneMask, scope: Scope) {
        let (now, common) = self.common_past(warp);
        let mut common = Joiner::new(common);
        self.warps[warp].change(
            lanes,
            |Peers { horizon, heard, fenced_at, heard_at_fence, .. }| {
                // What they know takes it in, so that the next fence finds it there.
                common.join_into(&mut horizon.known);
                horizon.fenced_for_block = horizon.known.clone();
                (fenced_at[0], heard_at_fence[0]) = (now.clock, *heard);
                if scope == Scope::Device {
                    horizon.fenced_for_device = horizon.known.clone();
                    (fenced_at[1], heard_at_fence[1]) = (now.clock, *heard);
                }
            },
        );
    }

    /// A strong read. `grid` is given if its scope is the device.
    pub fn acquire(
        &mut self,
        warp: usize,
        lanes: LaneMask,
        address: u64,
        grid: Option<&GridOrder>,
    ) {
        let mut past = self.released.get(&address).cloned().unwrap_or_default();
        if let Some(grid) = grid {
            lock(&grid.0).get(&address).inspect(|released| past.join(released));
        }
        self.warps[warp].learn(lanes, past);
    }

    /// Relaxed atomics on one word whose results are used, all in one step. That can be done if the
    /// lanes are peers: each then learns from those before it only what they did themselves.
    pub fn try_draw_tickets(
        &mut self,
        warp: usize,
        lanes: LaneMask,
        address: u64,
        grid: Option<&GridOrder>,
        access: &LoweredAccess,
    ) -> bool {
        let are_peers = |it: &Peers| lanes & !it.lanes == 0 && it.heard.lanes & !lanes == 0;
        if access.releases
            || !self.release_heads.is_empty()
            || !self.warps[warp].among(lanes).any(are_peers)
        {
            return false;
        }
        self.acquire(warp, lanes, address, grid);
        self.release(warp, lanes, address, grid, access);
        self.warps[warp]
            .change(lanes, |it| it.heard = LowerLanes { lanes, until: it.fenced_at[0] });
        true
    }

    /// Whether a strong read could learn anything. `grid` is given if its scope is the device.
    pub fn has_released(&self, grid: Option<&GridOrder>) -> bool {
        !self.released.is_empty() || grid.is_some_and(|grid| !lock(&grid.0).is_empty())
    }

    /// The lanes whose strong write releases anything.
    pub fn releasing_lanes(&self, warp: usize, access: &LoweredAccess) -> LaneMask {
        if access.releases
            || !self.common.fenced_for_device.is_empty()
            || !self.release_heads.is_empty()
        {
            return ALL_LANES;
        }
        let has_fenced = |peers: &&Peers| {
            let Horizon { fenced_for_block, fenced_for_device, .. } = &peers.horizon;
            peers.fenced_at != [0; 2]
                || !fenced_for_block.is_empty()
                || !fenced_for_device.is_empty()
        };
        self.warps[warp].peers.iter().filter(has_fenced).fold(0, |all, peers| all | peers.lanes)
    }

    /// Strong writes to one address. A store ends what earlier writes released there; an atomic
    /// carries it on. Only atomics with no release of their own may come several lanes at a time.
    pub fn release(
        &mut self,
        warp: usize,
        lanes: LaneMask,
        address: u64,
        grid: Option<&GridOrder>,
        access: &LoweredAccess,
    ) {
        let [mut fenced_for_block, mut fenced_for_device] = self.fenced(warp, lanes, access);
        for lane in lanes_in(lanes) {
            if access.releases {
                let for_device = grid.map(|_| fenced_for_device.clone()).unwrap_or_default();
                let head = self.release_heads.entry((address, warp, lane)).or_default();
                head[0] = fenced_for_block.clone();
                head[1].join(&for_device);
            } else if let Some(head) = self.release_heads.get(&(address, warp, lane)) {
                fenced_for_block.join(&head[0]);
                fenced_for_device.join(&head[1]);
            }
        }
        // A word mostly holds the same for its block as for the device, and then needs only one join.
        let is_same = fenced_for_block.is_same(&fenced_for_device);
        let publish = |released: &mut Released, past: &mut Joiner| {
            if access.class.mode == AccessMode::Write {
                released.remove(&address);
            }
            if !past.is_empty() {
                past.join_into(released.entry(address).or_default());
            }
        };
        let mut past = Joiner::new(fenced_for_block);
        publish(&mut self.released, &mut past);
        if let Some(grid) = grid {
            let mut past = if is_same { past } else { Joiner::new(fenced_for_device) };
            publish(&mut lock(&grid.0), &mut past);
        }
    }

    /// What the lanes' strong writes release to their block, and to the device.
    fn fenced(&mut self, warp: usize, lanes: LaneMask, access: &LoweredAccess) -> [VectorClock; 2] {
        let mut own = Horizon::default();
        if access.releases {
            own.fenced_for_block = self.past_of(warp, lanes).known;
            own.fenced_for_device = own.fenced_for_block.clone();
        } else {
            own.join_lanes(&self.warps[warp], self.now(warp).warp_key(), lanes);
        }
        own.fenced_for_device.join(&self.common.fenced_for_device);
        [own.fenced_for_block, own.fenced_for_device]
    }

    /// Arrivals at an `mbarrier`, of which the last may be the one that `ends_phase`.
    pub fn arrive_at_mbarrier(
        &mut self,
        warp: usize,
        lanes: LaneMask,
        address: u64,
        access: &LoweredAccess,
        ends_phase: bool,
    ) {
        let [past, _] = self.fenced(warp, lanes, access);
        let phases = self.mbarriers.entry(address).or_default();
        phases.arrived.join(&past);
        if ends_phase {
            phases.completed = phases.arrived.clone();
        }
    }

    pub fn expect_copy(&mut self, address: u64, end: VectorClock) {
        self.mbarriers.entry(address).or_default().copies.push_back(end);
    }

    /// A copy is over only with the phase that counts its last byte.
    pub fn land(&mut self, address: u64, ends_copy: bool, ends_phase: bool) {
        let phases = self.mbarriers.entry(address).or_default();
        if ends_copy && let Some(end) = phases.copies.pop_front() {
            phases.arrived.join(&end);
        }
        if ends_phase {
            phases.completed = phases.arrived.clone();
        }
    }

    pub fn trade_mbarriers(&mut self, peer: &mut Self) {
        std::mem::swap(&mut self.mbarriers, &mut peer.mbarriers);
    }

    pub fn pass_mbarrier(&mut self, warp: usize, lanes: LaneMask, addresses: &Lanes<u64>) {
        for (address, lanes) in by_address(addresses, lanes) {
            if let Some(phases) = self.mbarriers.get(&address) {
                self.warps[warp].learn(lanes, phases.completed.clone());
            }
        }
    }

    /// Makes the end of the lanes' copies so far a part of each one's barrier's phase. Gives the time.
    pub fn tie_copies(&mut self, warp: usize, lanes: LaneMask, addresses: &Lanes<u64>) -> u32 {
        self.clock += 1;
        let now = self.now(warp);
        for (address, lanes) in by_address(addresses, lanes) {
            let phases = self.mbarriers.entry(address).or_default();
            phases.arrived.raise(now.copies_key(), lanes, now.clock);
        }
        now.clock
    }

    /// The lane has itself waited for the copies that it started before `time`.
    pub fn await_copies(&mut self, warp: usize, lane: usize, time: u32) {
        let key = self.now(warp).copies_key();
        let is_known =
            |peers: &Peers| peers.horizon.known.lanes_past(key, time - 1) >> lane & 1 != 0;
        if !self.warps[warp].among(1 << lane).any(is_known) {
            self.warps[warp].change(1 << lane, |it| it.horizon.known.raise(key, 1 << lane, time));
        }
    }
}
