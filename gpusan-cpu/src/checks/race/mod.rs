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
//!   some of more than [`history::EXACT_RECORDS`] unordered accesses that one line makes to one byte.
//!
//! Each shortcut drops only accesses that cannot race, or that another stands for. An allocation has no
//! history if no two of the kernel's instructions could conflict in it ([`global`]). A shared variable
//! has none while no two of its accesses since the last barrier can race ([`shared`]). The property test
//! in `tests/engine/race_model.rs` holds all of this to a plain model.

mod clock;
mod copies;
mod global;
mod history;
mod in_flight;
mod order;
mod owners;
mod report;
mod shared;
mod signals;
mod singles;

use std::collections::{HashMap, HashSet};
use std::num::NonZeroU16;
use std::sync::{Arc, Mutex};

use gpusan_ptx::ir::FunctionId;

use self::copies::AsyncCopies;
use self::global::{GlobalHistories, GlobalHistory};
use self::history::{Accessor, Collision};
use self::order::{BlockOrder, GridOrder};
use self::shared::SharedHistory;
use self::signals::{BlockSignals, GridSignals};
use super::{CheckContext, KernelCheck, SyncEvent};
use crate::launch::grid::Grid;
use crate::launch::paths::ProgramPoint;
use crate::memory::access::{AccessBacking, AccessPurpose, ObjectAccess};
use crate::memory::runs::{LINE, LaneRun, LaneRuns};
use crate::program::{AccessClass, Atomic, Scope, Strength, Update};
use crate::registers::{LaneMask, lanes_in};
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
    /// What the run under way races with.
    conflicts: Vec<Collision>,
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

    fn start_block(&mut self, _grid: &Grid, block: u64) {
        self.block.order.restart(block);
        self.block.signals = BlockSignals::default();
        self.block.shared.clear();
        self.block.copies.clear();
        self.block.has_observed = false;
    }

    #[inline(always)]
    fn after_read(&mut self, cx: &mut CheckContext, part: &ObjectAccess) {
        self.block.check(&self.launch, cx, part, |_, _| false);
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
        let BlockRaces { order, signals, shared, copies, .. } = &mut self.block;
        match *event {
            _ if !cx.grid.launch.checks.race => {}
            SyncEvent::Fence(scope) => order.fence(cx.warp, lanes, scope),
            SyncEvent::Warp { is_whole } => {
                order.sync_warp(cx.warp, lanes, is_whole);
                if is_whole {
                    shared.sync_warp(cx.warp);
                }
            }
            SyncEvent::Arrive(barrier) => {
                order.arrive(cx.warp, lanes, barrier);
                if cx.grid.program.traits.has_bare_signals() {
                    signals.arrive(&order.deeds_of(cx.warp));
                }
            }
            SyncEvent::PassPartial(barrier) => order.pass_partial(cx.warp, lanes, barrier),
            SyncEvent::Complete { barrier, is_whole } => {
                order.complete(barrier, is_whole);
                signals.pass_barrier();
                if is_whole {
                    shared.clear();
                }
            }
            SyncEvent::CommitCopies => copies.commit(cx.warp, lanes),
            SyncEvent::WaitForCopies(groups) => copies.wait(order, cx.warp, groups, lanes, shared),
            SyncEvent::TieCopies(barriers) => {
                copies.tie(cx.warp, lanes, order.tie_copies(cx.warp, lanes, barriers))
            }
            SyncEvent::PassMbarrier(barriers) => order.pass_mbarrier(cx.warp, lanes, barriers),
            SyncEvent::BrokenExchange(..) | SyncEvent::Scattered { .. } => {}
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
        let recorder = match part.backing {
            AccessBacking::Global { index, object, .. } => {
                launch.histories.of(grid, index, object).map_or(Recorder::Nobody, Recorder::Global)
            }
            AccessBacking::Shared { index } if Some(index) != grid.objects.reserved => {
                let by = launch.accessor(cx, part);
                if self.copies.any() || matches!(part.purpose, AccessPurpose::AsyncCopy { .. }) {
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
        if matches!(recorder, Recorder::Nobody) && !signals {
            return false;
        }

        let by = launch.accessor(cx, part);
        let skew = if let Recorder::Global(history) = recorder { history.skew } else { 0 };
        let runs = match part.purpose {
            AccessPurpose::Atomic(_) => LaneRuns::singly(part.offsets, part.lanes, access.size),
            _ => part.runs(),
        };
        for run in runs {
            for piece in (LaneRun { offset: run.offset + skew, ..run }).lines() {
                let view = self.order.view(cx.warp);
                let page = match recorder {
                    Recorder::Global(history) => {
                        let mut page = history.page(piece.offset);
                        page.visit(by, piece, &view, &mut self.conflicts);
                        Some(page)
                    }
                    Recorder::Shared => {
                        self.shared.visit(by, piece, &view, &mut self.conflicts);
                        None
                    }
                    Recorder::Nobody => None,
                };
                let run = LaneRun { offset: piece.offset - skew, ..piece };
                let lanes_collide = !run.is_spread
                    && !run.lanes.is_power_of_two()
                    && conflict(by.class, by.class, true)
                    && !matches!(recorder, Recorder::Nobody);
                if lanes_collide || !self.conflicts.is_empty() {
                    self.report_run(launch, cx, *part, run, piece.offset % LINE, lanes_collide);
                }
                let parity = if signals { mbarrier_parity(cx, part, run) } else { None };
                let has_written = write(cx, run);
                drop(page);
                if signals {
                    self.signal(launch, cx, *part, run, has_written, parity);
                }
            }
        }
        true
    }

    /// What a strong access does to the order: a read acquires, and a write releases. `parity` is what
    /// [`mbarrier_parity`] gave before the access.
    #[inline(never)]
    fn signal(
        &mut self,
        launch: &LaunchRaces,
        cx: &CheckContext,
        part: ObjectAccess,
        run: LaneRun,
        has_written: bool,
        parity: Option<u8>,
    ) {
        let (warp, access, traits) = (cx.warp, part.access, cx.grid.program.traits);
        // Each block has its own shared memory, at the same addresses.
        let is_global = matches!(part.backing, AccessBacking::Global { .. });
        let is_for_device = is_global && access.class.strength != Strength::Scoped(Scope::Block);
        let grid = is_for_device.then_some(&launch.order);
        let grid_signals = is_global.then_some(&launch.signals);
        for lane in lanes_in(run.lanes) {
            let address = part.address(lane);
            if parity.is_some() {
                let ends_phase = mbarrier_parity(cx, &part, run) != parity;
                self.order.arrive_at_mbarrier(warp, lane, address, access, ends_phase);
            } else if traits.orders_finely {
                if access.observes && !access.is_ignored {
                    self.order.acquire(warp, lane, address, grid);
                }
                if has_written {
                    self.order.release(warp, lane, address, grid, access);
                }
            }
            if traits.has_bare_signals() {
                if access.observes && access.class.strength != Strength::Volatile {
                    self.signals.receive(warp, address, grid_signals);
                }
                if has_written {
                    self.signals.send(warp, address, &self.order.deeds_of(warp), grid_signals);
                }
            }
        }
    }
}

/// The parity of the present phase, if the access is an arrival at an `mbarrier`.
#[inline(always)]
fn mbarrier_parity(cx: &CheckContext, part: &ObjectAccess, run: LaneRun) -> Option<u8> {
    let arrives =
        matches!(part.purpose, AccessPurpose::Atomic(Atomic { update: Update::Arrive { .. }, .. }));
    (arrives && matches!(part.backing, AccessBacking::Shared { .. }))
        .then(|| mbarrier::parity(cx.scratch.shared, run.offset))
}
