//! The data-race check: happens-before under the PTX memory model (Lustig, Sahasrabuddhe and
//! Giroux, ASPLOS 2019).
//!
//! Two accesses race if they share a byte, one writes, they come from different threads, they are
//! not both strong in a scope that holds both, and nothing orders them. [`order`] knows what is
//! ordered before a thread; [`history`] keeps the earlier accesses that a later one could still
//! race with. The verdict depends on neither which came first nor whether harm was done.
//!
//! Where the check departs from the model, it is for code that works on every card:
//! - A relaxed read acquires; only the writer needs a fence.
//! - What threads fenced before a barrier, any of them may release after it.
//!
//! Where it is stricter than the model, it is for code that is seldom meant: `volatile` accesses race with
//! each other, unless their word is a flag, which is one that some thread polls. [`signals`] tells
//! whether a flag without a fence lay between them.
//!
//! A load through the read-only cache races with every earlier store of the launch, ordered or not.
//!
//! What it can miss:
//! - A race that this run's lock order hides. Seeds vary that order.
//! - In kernels that order threads by fences, named barriers or partial warps: a race with only
//!   some of more than 128 unordered accesses that one line makes to one byte.
//! - Further pairs of sites, where one access races with more than 16 others.
//!
//! Each shortcut drops only accesses that cannot race, or that another stands for. An allocation has no
//! history if no two of the kernel's instructions could conflict in it ([`global`]). A shared variable
//! has none while no two of its accesses since the last barrier can race ([`shared`]). The property test
//! in `tests/engine/race_model.rs` holds all of this to a plain model.

mod agents;
mod clock;
mod cluster;
mod copies;
mod global;
mod groups;
mod history;
mod in_flight;
mod order;
mod owners;
mod proxies;
mod report;
mod shared;
mod signals;

use std::collections::{HashMap, HashSet};
use std::num::NonZeroU16;
use std::sync::{Arc, Mutex};

use gpusan_core::fault::AccessMode;
use gpusan_ptx::ir::FunctionId;

use self::agents::{AgentNames, BlockAgents};
use self::cluster::{ClusterMember, LastCluster};
use self::copies::AsyncCopies;
use self::global::{GlobalHistories, GlobalHistory};
use self::history::{AccessRecord, Accessor, Collision};
use self::order::{BlockOrder, GridOrder, OrderView};
use self::report::Racers;
use self::shared::SharedHistory;
use self::signals::{BlockSignals, GridSignals, WarpSignal};
use super::{CheckContext, KernelCheck, SyncEvent};
use crate::launch::grid::Grid;
use crate::launch::paths::ProgramPoint;
use crate::memory::access::{AccessBacking, AccessPurpose, GroupAccess, ObjectAccess};
use crate::memory::runs::{LINE, LaneRun, LaneRuns};
use crate::program::{AccessClass, Atomic, Scope, Strength, Update};
use crate::registers::{LaneMask, first_lane, lanes_in};
use crate::{lock, mbarrier};

/// Whether two unordered accesses to one byte are a race.
#[inline]
fn conflict(a: AccessClass, b: AccessClass, same_block: bool) -> bool {
    a.clash(b, same_block).is_some()
}

#[derive(Default)]
pub struct RaceCheck {
    launch: Arc<LaunchRaces>,
    block: BlockRaces,
}

/// What all the blocks of a launch share.
#[derive(Default)]
struct LaunchRaces {
    order: GridOrder,
    signals: GridSignals,
    histories: GlobalHistories,
    agents: AgentNames,
    last_cluster: LastCluster,
    racers: Mutex<Racers>,
    /// The faults that have poisoned threads. A record holds an index here, to stay small.
    causes: Mutex<Vec<ProgramPoint>>,
    /// For each function that has raced, its loads that decide who comes to a barrier.
    steering_loads: Mutex<HashMap<FunctionId, HashSet<u32>>>,
}

#[derive(Default)]
struct BlockRaces {
    order: BlockOrder,
    signals: BlockSignals,
    shared: SharedHistory,
    copies: AsyncCopies,
    /// These two are used only if the launch [runs clusters](Grid::runs_clusters).
    agents: BlockAgents,
    cluster: ClusterMember,
    /// What the run under way races with.
    conflicts: Vec<Collision>,
    /// Whether the access under way has sent a signal with no fence.
    has_sent: bool,
    /// A bit for each of the first objects that is known to need no history.
    raceless: u64,
    /// Whether any thread has used a strong read, which hints at what a race lacks.
    has_observed: bool,
}

impl KernelCheck for RaceCheck {
    fn for_block(&self, grid: &Grid) -> Self {
        let (order, shared) = (BlockOrder::new(grid.warps_per_block()), SharedHistory::new(grid));
        Self {
            launch: self.launch.clone(),
            block: BlockRaces { order, shared, ..Default::default() },
        }
    }

    fn start_block(&mut self, grid: &Grid, block: u64) {
        if grid.runs_clusters() {
            self.block.agents = BlockAgents::default();
            self.block.cluster = ClusterMember::new(grid, block, &self.launch.last_cluster);
        }
        self.block.order.restart(block);
        self.block.signals.restart(block, &self.launch.signals);
        self.block.shared.clear();
        self.block.copies.clear();
        self.block.has_observed = false;
    }

    fn trade_shared(&mut self, Self { block: peer, .. }: &mut Self) {
        self.block.order.trade_mbarriers(&mut peer.order);
        std::mem::swap(&mut self.block.shared, &mut peer.shared);
        std::mem::swap(&mut self.block.copies, &mut peer.copies);
        std::mem::swap(&mut self.block.cluster.memory, &mut peer.cluster.memory);
    }

    #[inline(always)]
    fn after_read(&mut self, cx: &mut CheckContext, part: &ObjectAccess) {
        self.block.check(&self.launch, cx, part, |_, _| false);
    }

    #[inline(always)]
    fn follows_group(&self, cx: &CheckContext, access: &GroupAccess) -> bool {
        let BlockRaces { shared, copies, .. } = &self.block;
        cx.grid.launch.checks.race
            && (Some(access.variable) == cx.grid.objects.reserved
                || copies.may_write(access.bytes.clone())
                || !shared.can_log_group(access))
    }

    #[inline(always)]
    fn after_group(&mut self, cx: &mut CheckContext, access: &GroupAccess) {
        if cx.grid.launch.checks.race {
            let (by, now) = (self.launch.accessor(cx, access.first), self.block.order.now(cx.warp));
            self.block.shared.log_group(access, by, now);
        }
    }

    #[inline(always)]
    fn interleave_write(
        &mut self,
        cx: &mut CheckContext,
        part: &ObjectAccess,
        write: impl FnMut(&mut CheckContext, LaneRun) -> bool,
    ) -> bool {
        self.block.check(&self.launch, cx, part, write)
    }

    fn on_sync(&mut self, cx: &mut CheckContext, event: &SyncEvent, lanes: LaneMask) {
        let BlockRaces { order, signals, shared, copies, cluster, .. } = &mut self.block;
        match *event {
            _ if !cx.grid.launch.checks.race => {}
            SyncEvent::Fence(scope) => {
                order.fence(cx.warp, lanes, scope);
                if scope != Scope::Block && cx.grid.runs_clusters() {
                    self.block.fence_for_cluster(cx.warp, lanes);
                }
            }
            SyncEvent::Hopper(event) => self.block.on_hopper(&self.launch, cx, event, lanes),
            SyncEvent::Warp { is_whole } => {
                order.sync_warp(cx.warp, lanes, is_whole);
                if is_whole {
                    shared.sync_warp(cx.warp);
                }
            }
            SyncEvent::Arrive(barrier) => {
                order.arrive(cx.warp, lanes, barrier);
                if cx.grid.program.traits.has_bare_signals() {
                    signals.set_time(order.tick());
                    signals.arrive(cx.warp, &self.launch.signals);
                }
            }
            SyncEvent::PassPartial(barrier) => order.pass_partial(cx.warp, lanes, barrier),
            SyncEvent::Complete { barrier, is_whole } => {
                order.complete(barrier, is_whole);
                signals.pass_barrier(is_whole);
                // Neither other blocks nor asynchronous work take part in it.
                if is_whole && cx.grid.runs_clusters() {
                    cluster.pass_block_barrier();
                } else if is_whole {
                    shared.clear();
                }
            }
            SyncEvent::CommitCopies => copies.commit(cx.warp, lanes),
            SyncEvent::WaitForCopies(groups) => copies.wait(order, cx.warp, groups, lanes, shared),
            SyncEvent::TieCopies(barriers) => {
                copies.tie(cx.warp, lanes, order.tie_copies(cx.warp, lanes, barriers))
            }
            SyncEvent::PassMbarrier(barriers) => order.pass_mbarrier(cx.warp, lanes, barriers),
            SyncEvent::BrokenExchange(..)
            | SyncEvent::Scattered { .. }
            | SyncEvent::WaitForPreviousGrid
            | SyncEvent::TriggerNextGrid => {}
        }
    }
}

impl LaunchRaces {
    /// Past 65,535 causes a race goes untagged, which can only make it show.
    #[cold]
    fn number_of(&self, cause: ProgramPoint) -> Option<NonZeroU16> {
        let mut causes = lock(&self.causes);
        let index = causes.iter().position(|&known| known == cause).unwrap_or_else(|| {
            causes.push(cause);
            causes.len() - 1
        });
        NonZeroU16::new(u16::try_from(index + 1).ok()?)
    }

    fn cause(&self, number: NonZeroU16) -> ProgramPoint {
        lock(&self.causes)[usize::from(number.get()) - 1]
    }

    #[inline(always)]
    fn accessor(&self, cx: &CheckContext, part: &ObjectAccess) -> Accessor {
        let (access, is_global) =
            (part.access, matches!(part.backing, AccessBacking::Global { .. }));
        Accessor {
            site: cx.point_of(access.site),
            class: access.class,
            size: access.size,
            observes: access.observes && (is_global || access.class.strength != Strength::Volatile),
            in_place: access.in_place,
            is_read_only: access.is_read_only,
            cause: cx.poison.of_first(part.lanes).0.and_then(|cause| self.number_of(cause)),
        }
    }
}

/// Which history must see an access run by run.
#[derive(Clone, Copy)]
enum Recorder<'a> {
    Global(&'a GlobalHistory),
    Shared,
    Nobody,
}

impl BlockRaces {
    /// Checks an access, and says whether it has called `write` for all its runs.
    ///
    /// A run is written after it is checked, while memory still holds the other side's value. In global
    /// memory both happen under one lock, so that the history is in the order in which things happened.
    #[inline(always)]
    fn check(
        &mut self,
        launch: &LaunchRaces,
        cx: &mut CheckContext,
        part: &ObjectAccess,
        mut write: impl FnMut(&mut CheckContext, LaneRun) -> bool,
    ) -> bool {
        let (grid, access) = (cx.grid, part.access);
        if !grid.launch.checks.race {
            return false;
        }
        if grid.runs_clusters() {
            if self.agents.is_at_work() {
                self.check_work(launch, cx, part);
                return false;
            }
            self.note_in_cluster(launch, cx, part);
        }
        let recorder = match part.backing {
            AccessBacking::Global { index, object, .. } => {
                let bit = 1u64.unbounded_shl(index as u32);
                let is_raceless = self.raceless & bit != 0;
                let history =
                    if is_raceless { None } else { launch.histories.of(grid, index, object) };
                self.raceless |= if history.is_none() { bit } else { 0 };
                history.map_or(Recorder::Nobody, Recorder::Global)
            }
            AccessBacking::Shared { index } if Some(index) != grid.objects.reserved => {
                let by = launch.accessor(cx, part);
                if matches!(part.purpose, AccessPurpose::AsyncCopy { .. })
                    || self.copies.may_meet(part)
                {
                    self.check_copies(launch, cx, *part, index, by);
                }
                let now = self.order.now(cx.warp);
                let is_logged = self.shared.try_log(index, by, now, part.offsets, part.lanes);
                if is_logged { Recorder::Nobody } else { Recorder::Shared }
            }
            AccessBacking::Shared { .. } => Recorder::Nobody,
            AccessBacking::Local => return false,
        };
        self.has_observed |= access.observes;
        let is_strong = access.observes || access.class.strength != Strength::Plain;
        let signals = is_strong
            && (grid.program.traits.orders_finely || grid.program.traits.has_bare_signals());
        match recorder {
            Recorder::Nobody if !signals => return false,
            Recorder::Nobody => self.signal_only(launch, cx, part, &mut write),
            Recorder::Global(history)
                if !is_strong && !matches!(part.purpose, AccessPurpose::Atomic(_)) =>
            {
                self.check_plain(launch, cx, part, history)
            }
            _ => self.check_runs(launch, cx, (part, part.runs()), recorder, signals, &mut write),
        }
        true
    }

    /// [`Self::check_runs`] for a plain load or store in global memory, which is by far the commonest. It
    /// moves a store's bytes itself.
    #[inline(never)]
    fn check_plain(
        &mut self,
        launch: &LaunchRaces,
        cx: &mut CheckContext,
        part: &ObjectAccess,
        history: &GlobalHistory,
    ) {
        cx.grid.program.vectors.run(
            #[inline(always)]
            || {
                let (by, now, mut held) =
                    (launch.accessor(cx, part), self.order.now(cx.warp), None);
                let (is_store, skew) = (by.class.mode == AccessMode::Write, history.skew);
                let runs = part.runs();
                let is_scattered = !runs.are_few();
                for whole in runs {
                    for piece in (LaneRun { offset: whole.offset + skew, ..whole }).lines() {
                        let record = AccessRecord::of_piece(by, now, piece, whole);
                        let (page, line) = history.line(piece.offset, &mut held);
                        let run = LaneRun { offset: piece.offset - skew, ..piece };
                        let view = self.order.view(cx.warp);
                        let is_kept = page.try_cells(line, &record, Some(&view)).is_some()
                            || is_scattered && page.try_finer_cells(line, &record, &view).is_some();
                        if !is_kept {
                            page.record(line, record, Some((&view, &mut self.conflicts)));
                            let collide =
                                is_store && !run.is_spread && !run.lanes.is_power_of_two();
                            if collide || !self.conflicts.is_empty() {
                                self.report_run(
                                    launch,
                                    cx,
                                    *part,
                                    run,
                                    piece.offset % LINE,
                                    collide,
                                );
                            }
                        }
                        if is_store {
                            cx.store(part.backing, run);
                        }
                    }
                }
            },
        )
    }

    /// A strong access that races with none, but may change the order.
    #[inline(never)]
    fn signal_only(
        &mut self,
        launch: &LaunchRaces,
        cx: &mut CheckContext,
        part: &ObjectAccess,
        write: &mut dyn FnMut(&mut CheckContext, LaneRun) -> bool,
    ) {
        self.has_sent = false;
        if let AccessPurpose::Atomic(_) = part.purpose {
            return self.update(launch, cx, part, part.lanes, true, write);
        }
        let written = part.runs().filter(|&run| write(cx, run)).fold(0, |all, run| all | run.lanes);
        self.signal(launch, cx, part, part.lanes, written);
    }

    /// `signals` says that the access may change the order.
    #[inline(never)]
    fn check_runs(
        &mut self,
        launch: &LaunchRaces,
        cx: &mut CheckContext,
        (part, runs): (&ObjectAccess, LaneRuns),
        recorder: Recorder,
        signals: bool,
        write: &mut dyn FnMut(&mut CheckContext, LaneRun) -> bool,
    ) {
        let (by, mut page) = (launch.accessor(cx, part), None);
        let skew = if let Recorder::Global(history) = recorder { history.skew } else { 0 };
        let may_collide = conflict(by.class, by.class, true);
        let is_atomic = matches!(part.purpose, AccessPurpose::Atomic(_));
        // All runs have one time, so that the warp's deeds need working out only once.
        let now = self.order.now(cx.warp);
        self.has_sent = false;
        for whole in runs {
            for piece in (LaneRun { offset: whole.offset + skew, ..whole }).lines() {
                let view = OrderView { now, ..self.order.view(cx.warp) };
                match recorder {
                    Recorder::Global(history) => {
                        let record = AccessRecord::of_piece(by, view.now, piece, whole);
                        let (page, line) = history.line(piece.offset, &mut page);
                        page.visit(line, record, &view, &mut self.conflicts);
                    }
                    Recorder::Shared => self.shared.visit(by, piece, &view, &mut self.conflicts),
                    Recorder::Nobody => {}
                }
                let run = LaneRun { offset: piece.offset - skew, ..piece };
                let lanes_collide = may_collide && !run.is_spread && !run.lanes.is_power_of_two();
                if lanes_collide || !self.conflicts.is_empty() {
                    self.report_run(launch, cx, *part, run, piece.offset % LINE, lanes_collide);
                }
                if is_atomic {
                    self.update(launch, cx, part, run.lanes, signals, write);
                    continue;
                }
                let written = if write(cx, run) { run.lanes } else { 0 };
                if signals {
                    self.signal(launch, cx, part, run.lanes, written);
                }
            }
        }
    }

    /// Carries out atomics, lane by lane.
    #[inline(always)]
    fn update(
        &mut self,
        launch: &LaunchRaces,
        cx: &mut CheckContext,
        part: &ObjectAccess,
        lanes: LaneMask,
        signals: bool,
        write: &mut dyn FnMut(&mut CheckContext, LaneRun) -> bool,
    ) {
        let (mut written, mut arrived) = (0, 0);
        for lane in lanes_in(lanes) {
            let run = LaneRun::single(lane, part.offsets[lane], part.access.size);
            let parity = if signals { mbarrier_parity(cx, part, run) } else { None };
            written |= u32::from(write(cx, run)) << lane;
            if parity.is_some() {
                arrived |= run.lanes;
                let (ends_phase, rest) =
                    (mbarrier_parity(cx, part, run) != parity, lanes & !written);
                if ends_phase || rest == 0 || part.offsets[first_lane(rest)] != run.offset {
                    let (lanes, address) = (std::mem::take(&mut arrived), part.address(lane));
                    self.order.arrive_at_mbarrier(cx.warp, lanes, address, part.access, ends_phase);
                }
            }
        }
        if signals {
            self.signal(launch, cx, part, lanes, written);
        }
    }

    /// What the strong accesses of some lanes do to the order: a read acquires, and a write releases.
    #[inline(never)]
    fn signal(
        &mut self,
        launch: &LaunchRaces,
        cx: &CheckContext,
        part: &ObjectAccess,
        lanes: LaneMask,
        written: LaneMask,
    ) {
        let (warp, access, traits) = (cx.warp, part.access, cx.grid.program.traits);
        if cx.grid.clusters.blocks() > 1 {
            self.signal_cluster(launch, cx, part, lanes, written);
            if self.cluster.is_visit(cx, part) {
                return;
            }
        }
        // Each block has its own shared memory, at the same addresses.
        let is_global = matches!(part.backing, AccessBacking::Global { .. });
        if traits.orders_finely && !is_arrival(part) {
            let is_for_device =
                is_global && access.class.strength != Strength::Scoped(Scope::Block);
            self.order_by(warp, part, lanes, written, is_for_device.then_some(&launch.order));
        }
        if traits.has_bare_signals() {
            if written != 0 && !std::mem::replace(&mut self.has_sent, true) {
                self.signals.set_time(self.order.tick());
            }
            let receives = access.observes && access.class.strength != Strength::Volatile;
            for (address, together) in neighbours(part, if receives { lanes } else { written }) {
                let (warp, sends) = (warp as u8, together & written != 0);
                self.signals.add(WarpSignal { address, warp, is_global, receives, sends });
            }
            self.signals.end_access(is_global, &launch.signals);
        }
    }

    /// `grid` is given if the access's scope is the device.
    fn order_by(
        &mut self,
        warp: usize,
        part: &ObjectAccess,
        lanes: LaneMask,
        written: LaneMask,
        grid: Option<&GridOrder>,
    ) {
        let (access, is_store) = (part.access, part.access.class.mode == AccessMode::Write);
        let acquires = access.observes && !access.is_ignored;
        let releasing = written & self.order.releasing_lanes(warp, access);
        if releasing == 0 && !((acquires || is_store) && self.order.has_released(grid)) {
            return;
        }
        // A store that releases nothing still ends what earlier writes released.
        let releasing = if is_store { written } else { releasing };
        let is_one_by_one = acquires || access.releases || is_store;
        for (address, together) in neighbours(part, lanes) {
            let draws = acquires && !together.is_power_of_two() && together & !releasing == 0;
            let has_drawn =
                draws && self.order.try_draw_tickets(warp, together, address, grid, access);
            let mut waiting = if has_drawn { 0 } else { together };
            while waiting != 0 {
                // Up to the next lane that releases, all find the same there.
                let next = waiting & releasing;
                let lanes = waiting & if is_one_by_one { next ^ next.wrapping_sub(1) } else { !0 };
                waiting &= !lanes;
                if acquires {
                    self.order.acquire(warp, lanes, address, grid);
                }
                if next != 0 {
                    self.order.release(warp, lanes & next, address, grid, access);
                }
            }
        }
    }
}

/// Each address in turn, with the lanes that come to it one after another.
#[inline(always)]
fn neighbours(part: &ObjectAccess, lanes: LaneMask) -> impl Iterator<Item = (u64, LaneMask)> {
    let mut rest = lanes_in(lanes).peekable();
    std::iter::from_fn(move || {
        let first = rest.next()?;
        let mut together = 1 << first;
        while let Some(lane) = rest.next_if(|&lane| part.offsets[lane] == part.offsets[first]) {
            together |= 1 << lane;
        }
        Some((part.address(first), together))
    })
}

#[inline(always)]
fn is_arrival(part: &ObjectAccess) -> bool {
    matches!(part.purpose, AccessPurpose::Atomic(Atomic { update: Update::Arrive { .. }, .. }))
        && matches!(part.backing, AccessBacking::Shared { .. })
}

/// The parity of the present phase, if the access is an arrival at an `mbarrier`.
#[inline(always)]
fn mbarrier_parity(cx: &CheckContext, part: &ObjectAccess, run: LaneRun) -> Option<u8> {
    is_arrival(part).then(|| mbarrier::parity(cx.scratch.shared, run.offset))
}
