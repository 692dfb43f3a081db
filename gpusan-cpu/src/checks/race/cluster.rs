//! The order among a cluster's blocks, and the lifetime of each one's shared memory.
//!
//! A block's shared memory exists from its start until its last thread exits. An access by another block
//! must be ordered after a barrier of the cluster. Such an access, and any by asynchronous work, must also
//! be ordered before some thread of the owner exits. A `.relaxed` arrival is enough for both, though it
//! orders no data.

use std::sync::{Arc, Mutex};

use gpusan_core::fault::{self, AccessMode, Fault};
use gpusan_core::hopper::{Absence, HopperFault};
use rustc_hash::FxHashMap;

use super::clock::VectorClock;
use super::history::Accessor;
use super::order::Epoch;
use super::proxies::{LastStores, ProxyFences};
use super::{BlockRaces, LaunchRaces, is_arrival};
use crate::address::Tag;
use crate::checks::{CheckContext, HopperEvent};
use crate::launch::faults::FaultyThreads;
use crate::launch::grid::{Grid, Thread};
use crate::launch::paths::ProgramPoint;
use crate::lock;
use crate::memory::access::{AccessBacking, AccessPurpose, ObjectAccess};
use crate::program::{Scope, Strength};
use crate::registers::{ALL_LANES, LaneMask, first_lane, lanes_in};

/// What a cluster's blocks share.
#[derive(Default)]
pub struct ClusterOrder {
    /// For the barrier's present phase and its last, what the arrivals released and all that came before.
    arrived: [VectorClock; 2],
    completed: [VectorClock; 2],
    /// What has been released through an address, which for shared memory comes with its block.
    released: FxHashMap<(Option<u64>, u64), VectorClock>,
    pub fences: ProxyFences,
}

/// The cluster that started last. The blocks of one start in a row, the first before the others.
pub type LastCluster = Mutex<Arc<Mutex<ClusterOrder>>>;

/// A site, and a block, a warp and its lanes.
type Visitors = (ProgramPoint, u32, u8, LaneMask);

/// What goes with a block's shared memory when it is lent to another.
#[derive(Default)]
pub struct SharedLifetime {
    owner: u64,
    has_exited: bool,
    /// The last access of each site and set of threads that the owner's exit must follow.
    visits: FxHashMap<Visitors, (Accessor, Epoch, Tag)>,
    pub stores: LastStores,
}

#[derive(Default)]
pub struct ClusterMember {
    pub common: Arc<Mutex<ClusterOrder>>,
    pub memory: SharedLifetime,
    pub global_stores: LastStores,
    /// What each warp has fenced for the cluster, and what any had at the last barrier.
    fenced: FxHashMap<usize, VectorClock>,
    all_fenced: VectorClock,
    /// All that came before the arrivals that its threads have waited for.
    outlived: VectorClock,
    /// The warps that know that every block has started.
    settled_warps: u32,
}

/// A key that is no thread's. Whoever has passed a barrier of this cluster knows it.
fn start_key(grid: &Grid, block: u64) -> u64 {
    1 << 62 | grid.clusters.leader(block)
}

/// Whether a strong access's scope holds the whole cluster.
pub fn reaches_cluster(grid: &Grid, by: Accessor) -> bool {
    by.class.strength != Strength::Scoped(Scope::Block)
        || grid.program.cluster_wide.contains(&by.site.pc)
}

impl ClusterMember {
    pub fn new(grid: &Grid, block: u64, last: &LastCluster) -> Self {
        let mut last = lock(last);
        if grid.clusters.rank(block) == 0 {
            *last = Arc::default();
        }
        let memory = SharedLifetime { owner: block, ..SharedLifetime::default() };
        Self { common: last.clone(), memory, ..Self::default() }
    }

    /// Whether the access is to another block's shared memory.
    pub fn is_visit(&self, cx: &CheckContext, part: &ObjectAccess) -> bool {
        self.memory.owner != cx.block && matches!(part.backing, AccessBacking::Shared { .. })
    }

    pub fn pass_block_barrier(&mut self) {
        self.fenced.drain().for_each(|(_, fenced)| self.all_fenced.join(&fenced));
    }

    fn fenced_by(&self, warp: usize) -> VectorClock {
        let mut fenced = self.all_fenced.clone();
        self.fenced.get(&warp).inspect(|own| fenced.join(own));
        fenced
    }
}

impl BlockRaces {
    pub(super) fn on_hopper(
        &mut self,
        launch: &LaunchRaces,
        cx: &mut CheckContext,
        event: HopperEvent,
        lanes: LaneMask,
    ) {
        match event {
            HopperEvent::ArriveAtCluster { releases } => {
                let past = self.order.known_to(cx.warp, lanes);
                let released =
                    if releases { past.clone() } else { self.cluster.fenced_by(cx.warp) };
                let arrived = &mut lock(&self.cluster.common).arrived;
                arrived[0].join(&released);
                arrived[1].join(&past);
            }
            HopperEvent::CompleteCluster => {
                let mut common = lock(&self.cluster.common);
                common.arrived[0].raise(start_key(cx.grid, cx.block), ALL_LANES, 1);
                common.completed = common.arrived.clone();
            }
            HopperEvent::PassCluster => {
                let [released, past] = lock(&self.cluster.common).completed.clone();
                self.order.learn(cx.warp, lanes, released);
                self.cluster.outlived.join(&past);
            }
            HopperEvent::Exit => self.exit(launch, cx),
            HopperEvent::ProxyFence(space) if cx.grid.program.traits.uses_hopper => {
                self.fence_proxy(cx, lanes, space)
            }
            HopperEvent::Start(work) => self.start_work(cx, work, lanes),
            HopperEvent::Started => self.finish_start(launch, cx),
            HopperEvent::Land { barrier, ends_copy, ends_phase } => {
                self.order.land(barrier, ends_copy, ends_phase)
            }
            HopperEvent::CommitCopies => self.commit_copies(launch, cx, lanes),
            HopperEvent::WaitForCopies { pending, only_reads } => {
                self.await_copies(cx, lanes, pending, only_reads)
            }
            HopperEvent::CommitProducts => self.commit_products(launch, cx, lanes),
            HopperEvent::AwaitProducts { groups } => self.await_products(cx, lanes, groups),
            HopperEvent::ArriveAgain | HopperEvent::ProxyFence(_) | HopperEvent::Sums(_) => {}
        }
    }

    pub(super) fn fence_for_cluster(&mut self, warp: usize, lanes: LaneMask) {
        let past = self.order.known_to(warp, lanes);
        self.cluster.fenced.entry(warp).or_default().join(&past);
    }

    /// What a thread's own access adds to the checks of clusters and of proxies.
    #[inline(never)]
    pub(super) fn note_in_cluster(
        &mut self,
        launch: &LaunchRaces,
        cx: &mut CheckContext,
        part: &ObjectAccess,
    ) {
        let (by, now) = (launch.accessor(cx, part), self.order.now(cx.warp));
        if is_arrival(part) {
            let ended = std::mem::take(&mut self.agents.ended);
            if !ended.is_empty() {
                self.order.expect_copy(part.address(first_lane(part.lanes)), ended);
            }
        } else if by.class.mode != AccessMode::Read
            && cx.grid.program.traits.uses_hopper
            && !matches!(part.purpose, AccessPurpose::AsyncCopy { .. })
        {
            self.note_store(part, by, now);
        }
        if self.cluster.is_visit(cx, part) {
            self.note_visit(cx, part, by, now, part.lanes);
        }
    }

    /// Notes an access that the owner's exit must follow.
    pub(super) fn note_visit(
        &mut self,
        cx: &mut CheckContext,
        part: &ObjectAccess,
        by: Accessor,
        time: Epoch,
        lanes: LaneMask,
    ) {
        let (grid, traits) = (cx.grid, cx.grid.program.traits);
        if self.cluster.is_visit(cx, part) {
            // A flag in global memory may also tell that a block has started.
            let is_settled = self.cluster.settled_warps >> cx.warp & 1 == 1
                || (traits.communicates && traits.listens)
                || self.order.known_to(cx.warp, ALL_LANES).lanes_past(start_key(grid, cx.block), 0)
                    != 0;
            self.cluster.settled_warps |= u32::from(is_settled) << cx.warp;
            let why =
                if self.cluster.memory.has_exited { Absence::Exited } else { Absence::NotStarted };
            if self.cluster.memory.has_exited || !is_settled {
                let fault = self.absence(grid, by, part.tag, why);
                cx.report_in(part.tag, by.site, fault.kind(), part.lanes, &(), |_| fault.clone());
            }
        }
        // The owner may wait for a signal that releases nothing, and then knows that it has come.
        let is_bare_signal = by.is_strong_write()
            && u64::from(time.block) == cx.block
            && !part.access.releases
            && (traits.listens || is_arrival(part));
        if !is_bare_signal {
            let key = (by.site, time.block, time.warp, lanes);
            self.cluster.memory.visits.insert(key, (by, time, part.tag));
        }
    }

    fn absence(&self, grid: &Grid, by: Accessor, tag: Tag, why: Absence) -> Fault {
        Fault::Hopper(HopperFault::OutsideLifetime {
            access: fault::Access { mode: by.class.mode, bytes: by.size.into() },
            object: grid.describe(tag).expect("shared memory is made of objects"),
            owner: grid.launch.grid.index(self.cluster.memory.owner),
            why,
        })
    }

    fn exit(&mut self, launch: &LaunchRaces, cx: &mut CheckContext) {
        self.cluster.memory.has_exited = true;
        let mut known = self.cluster.outlived.clone();
        for warp in 0..cx.grid.warps_per_block() {
            known.join(&self.order.known_to(warp, ALL_LANES));
        }
        for ((.., lanes), (by, time, tag)) in std::mem::take(&mut self.cluster.memory.visits) {
            let late @ 1.. = lanes & !time.lanes_in(&known) else { continue };
            let (lowest, why) = match launch.agents.of(time.block.into()) {
                Some((thread, _)) => (thread, Absence::ExitedInFlight),
                None => (
                    Thread::new(time.block.into(), time.warp.into(), first_lane(late)),
                    Absence::Exited,
                ),
            };
            let (fault, count) = (self.absence(cx.grid, by, tag, why), late.count_ones().into());
            let cause = by.cause.map(|number| launch.cause(number));
            let threads = FaultyThreads { point: by.site, lowest, count, cause };
            cx.worker.faults.add(cx.grid, (fault.kind(), tag), threads, None, || fault);
        }
    }

    /// What strong accesses whose scope holds the cluster do to the order among its blocks.
    pub(super) fn signal_cluster(
        &mut self,
        launch: &LaunchRaces,
        cx: &CheckContext,
        part: &ObjectAccess,
        lanes: LaneMask,
        written: LaneMask,
    ) {
        if is_arrival(part) || !reaches_cluster(cx.grid, launch.accessor(cx, part)) {
            return;
        }
        let (access, is_shared) =
            (part.access, matches!(part.backing, AccessBacking::Shared { .. }));
        let mut common = lock(&self.cluster.common);
        for lane in lanes_in(lanes) {
            let key = (is_shared.then_some(self.cluster.memory.owner), part.address(lane));
            if let Some(past) =
                common.released.get(&key).filter(|_| access.observes && !access.is_ignored)
            {
                self.order.learn(cx.warp, 1 << lane, past.clone());
            }
            let past = match written >> lane & 1 {
                0 => continue,
                _ if access.releases => self.order.known_to(cx.warp, 1 << lane),
                _ => self.cluster.fenced_by(cx.warp),
            };
            if !past.is_empty() {
                common.released.entry(key).or_default().join(&past);
            }
        }
    }
}
