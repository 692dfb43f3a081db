//! Bulk copies and `wgmma`, which run beside the threads that start them.
//!
//! Their accesses enter the histories as those of *agents*: made-up blocks, which no barrier holds. An
//! agent is ordered after what its thread knew when it started the work. A thread is ordered after the
//! agent only once it has learnt the agent's time, from an `mbarrier`'s phase or by waiting for a group.
//! So one rule finds a read before the wait, a refill too early, and two copies to one place.
//!
//! A thread has an agent for each `mbarrier`, and one each for the reads and the writes of its grouped
//! copies. A warp has one for its products.

use std::collections::VecDeque;
use std::sync::Mutex;

use gpusan_core::fault::AccessMode;
use gpusan_core::policy::race::Clash;
use rustc_hash::FxHashMap;

use super::clock::VectorClock;
use super::history::{AccessRecord, Accessor, Collision};
use super::order::{BlockOrder, Epoch};
use super::report::{RacePair, RacingAccess};
use super::{BlockRaces, LaunchRaces};
use crate::checks::{AsyncWork, CheckContext};
use crate::launch::grid::Thread;
use crate::lock;
use crate::memory::access::{AccessBacking, ObjectAccess};
use crate::memory::runs::{LINE, LaneRun};
use crate::registers::{LaneMask, WARP, first_lane, lanes_in};

/// An agent's successive writes count as those of this many warps in turn, since nothing orders them.
const TURNS: u8 = 8;
/// How many groups of products a warp may commit before another of its warpgroup has waited for them.
const KEPT_GROUPS: usize = 64;

/// The thread and the work of each agent. Their numbers count down from the last that a block can have.
#[derive(Default)]
pub struct AgentNames(Mutex<Vec<(Thread, AsyncWork)>>);

impl AgentNames {
    pub fn of(&self, block: u64) -> Option<(Thread, AsyncWork)> {
        lock(&self.0).get(!(block as u32) as usize).copied()
    }

    /// Puts threads in the place of agents, and says why the two sides clash.
    pub fn identify(&self, sides: &mut [RacingAccess; 2], clash: Clash) -> Clash {
        let works = sides.each_mut().map(|side| {
            let (thread, work) = self.of(side.thread.block)?;
            side.thread = thread;
            Some(work)
        });
        match works {
            _ if clash == Clash::OtherProxy => clash,
            [_, Some(AsyncWork::Product)] => Clash::ProductInFlight,
            [_, Some(_)] => Clash::BulkInFlight,
            [Some(_), None] if clash != Clash::CopyInFlight => Clash::BeforeAsyncWork,
            _ => clash,
        }
    }
}

struct Started {
    work: AsyncWork,
    lane: usize,
    past: VectorClock,
    /// An order that holds just that past.
    order: BlockOrder,
}

#[derive(Default)]
pub struct BlockAgents {
    /// By a thread's index, its work, and whether this is the agent of a grouped copy's reads.
    times: FxHashMap<(u32, AsyncWork, bool), Epoch>,
    started: Option<Started>,
    /// The end of a copy, which its thread is about to bring to an `mbarrier`.
    pub ended: VectorClock,
    /// For each warp, how many groups of products it has committed, and the ends of the last ones.
    groups: FxHashMap<usize, (u32, VecDeque<VectorClock>)>,
}

impl BlockAgents {
    #[inline(always)]
    pub fn is_at_work(&self) -> bool {
        self.started.is_some()
    }

    fn time(
        &mut self,
        names: &AgentNames,
        thread: Thread,
        work: AsyncWork,
        reads: bool,
    ) -> &mut Epoch {
        let key = (thread.index, work, reads && work == AsyncWork::Grouped);
        self.times.entry(key).or_insert_with(|| {
            let mut names = lock(&names.0);
            names.push((thread, work));
            Epoch { block: !(names.len() as u32 - 1), clock: 0, warp: 0 }
        })
    }

    /// Starts an agent's next stretch of time, and gives a clock that holds all before it.
    fn end(
        &mut self,
        names: &AgentNames,
        thread: Thread,
        work: AsyncWork,
        reads: bool,
    ) -> VectorClock {
        let time = self.time(names, thread, work, reads);
        time.clock += 1;
        time.block_so_far()
    }
}

impl BlockRaces {
    pub(super) fn start_work(&mut self, cx: &CheckContext, work: AsyncWork, lanes: LaneMask) {
        let past = self.order.known_to(cx.warp, lanes);
        let order = BlockOrder::knowing(past.clone());
        self.agents.started = Some(Started { work, lane: first_lane(lanes), past, order });
    }

    pub(super) fn finish_start(&mut self, launch: &LaunchRaces, cx: &CheckContext) {
        let Some(Started { work, lane, .. }) = self.agents.started.take() else { return };
        let thread = cx.thread(1 << lane);
        let time = self.agents.time(&launch.agents, thread, work, false);
        time.warp = (time.warp + 1) % TURNS;
        if let AsyncWork::Counted { .. } = work {
            self.agents.ended = self.agents.end(&launch.agents, thread, work, false);
        }
    }

    pub(super) fn commit_copies(
        &mut self,
        launch: &LaunchRaces,
        cx: &CheckContext,
        lanes: LaneMask,
    ) {
        for (lane, reads) in lanes_in(lanes).flat_map(|lane| [(lane, false), (lane, true)]) {
            self.agents.end(&launch.agents, cx.thread(1 << lane), AsyncWork::Grouped, reads);
        }
    }

    /// The clock of a grouped copy's agent is the number of groups that its thread has committed.
    pub(super) fn await_copies(
        &mut self,
        cx: &CheckContext,
        lanes: LaneMask,
        pending: u32,
        only_reads: bool,
    ) {
        for lane in lanes_in(lanes) {
            for reads in [true, only_reads] {
                let key = (cx.thread(1 << lane).index, AsyncWork::Grouped, reads);
                let Some(&now) = self.agents.times.get(&key) else { continue };
                let done = Epoch { clock: now.clock.saturating_sub(pending), ..now };
                self.order.learn(cx.warp, 1 << lane, done.block_so_far());
            }
        }
    }

    pub(super) fn commit_products(
        &mut self,
        launch: &LaunchRaces,
        cx: &CheckContext,
        lanes: LaneMask,
    ) {
        let mut end = self.agents.end(&launch.agents, cx.thread(lanes), AsyncWork::Product, true);
        end.join(&self.order.known_to(cx.warp, lanes));
        let (count, ends) = self.agents.groups.entry(cx.warp).or_default();
        *count += 1;
        ends.truncate(KEPT_GROUPS - 1);
        ends.push_front(end);
    }

    /// A product is one operation of four warps, so any of them that waits sees the end of all its parts.
    pub(super) fn await_products(&mut self, cx: &CheckContext, lanes: LaneMask, groups: u32) {
        for warp in (cx.warp & !3..).take(4).filter(|_| groups != 0) {
            let Some((count, ends)) = self.agents.groups.get(&warp) else { continue };
            let end = ends.get((count - groups) as usize).or(ends.back());
            self.order.learn(cx.warp, lanes, end.cloned().unwrap_or_default());
        }
    }

    /// Checks an access of the work that is being started.
    #[inline(never)]
    pub(super) fn check_work(
        &mut self,
        launch: &LaunchRaces,
        cx: &mut CheckContext,
        part: &ObjectAccess,
    ) {
        let Some(started) = self.agents.started.take() else { return };
        let (lane, by) = (started.lane, launch.accessor(cx, part));
        let reads = by.class.mode == AccessMode::Read;
        let time = *self.agents.time(&launch.agents, cx.thread(1 << lane), started.work, reads);
        let stamp = Epoch { warp: if reads { 0 } else { time.warp }, ..time };
        let view = started.order.view_at(stamp);
        let agent = Thread::new(stamp.block.into(), 0, 0);
        let global = match part.backing {
            AccessBacking::Global { index, object, .. } => {
                launch.histories.of(cx.grid, index, object)
            }
            _ => None,
        };
        let is_shared = matches!(part.backing, AccessBacking::Shared { .. });
        if is_shared {
            self.note_visit(cx, part, by, stamp, 1);
        }
        if let AccessBacking::Shared { index } = part.backing
            && self.copies.any()
        {
            for offset in lanes_in(part.lanes).map(|piece| part.offsets[piece]) {
                let piece = ObjectAccess {
                    lanes: 1 << lane,
                    offsets: &[offset; WARP],
                    known_runs: None,
                    ..*part
                };
                self.check_copies(launch, cx, piece, index, by);
            }
        }
        if !matches!(started.work, AsyncWork::Counted { is_bulk: false, .. }) {
            self.check_proxy(launch, cx, part, RacingAccess { by, thread: agent }, &started.past);
        }
        let (skew, mut page) = (global.map_or(0, |history| history.skew), None);
        let origin = part.offset_in_object(first_lane(part.lanes))
            - part.offsets[first_lane(part.lanes)] as i64;
        for (offset, size) in stretches(part, skew).filter(|_| is_shared || global.is_some()) {
            let (by, run) = (Accessor { size, ..by }, LaneRun::single(0, offset, size));
            match global {
                Some(history) => {
                    let (page, line) = history.line(offset, &mut page);
                    page.visit(line, AccessRecord::new(by, stamp, run), &view, &mut self.conflicts);
                }
                None => self.shared.visit(by, run, &view, &mut self.conflicts),
            }
            while let Some(Collision { conflict, clash, .. }) = self.conflicts.pop() {
                let Epoch { block, warp, .. } = conflict.earlier.stamp;
                let thread = Thread::new(block.into(), warp.into(), conflict.lowest[1]);
                let earlier = RacingAccess { by: conflict.earlier.by, thread };
                let byte = offset / LINE * LINE + u64::from(conflict.bytes.trailing_zeros()) - skew;
                let mut race = RacePair::new(
                    [RacingAccess { by, thread: agent }, earlier],
                    clash,
                    origin + byte as i64,
                );
                race.is_same_value =
                    [by, earlier.by].iter().all(|it| it.class.mode == AccessMode::Write)
                        && part.runs().all(|run| {
                            cx.worker.staging.equals(cx.scratch.bytes(part.backing), run, u128::MAX)
                        });
                self.report(launch, cx, part, race);
            }
        }
        self.agents.started = Some(started);
    }
}

/// The bytes of an access as few aligned stretches, each within a line and a power of two long.
fn stretches(part: &ObjectAccess, skew: u64) -> impl Iterator<Item = (u64, u8)> {
    let size = u64::from(part.access.size);
    let mut starts = Vec::from_iter(lanes_in(part.lanes).map(|lane| part.offsets[lane] + skew));
    starts.sort_unstable();
    starts.dedup();
    let mut next = 0;
    std::iter::from_fn(move || {
        let start = *starts.get(next)?;
        let is_whole = |count: &u64| {
            let (bytes, last) = (count * size, starts.get(next + *count as usize - 1));
            bytes <= LINE && start % bytes == 0 && last == Some(&(start + bytes - size))
        };
        let count = [2, 4, 8, 16, 32].into_iter().take_while(is_whole).last().unwrap_or(1);
        next += count as usize;
        Some((start, (count * size) as u8))
    })
}
