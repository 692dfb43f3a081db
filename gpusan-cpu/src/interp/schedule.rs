//! Spreads blocks over workers, and finds launches that can never go on.
//!
//! A worker runs one block at a time to its end. Only when that block waits does the worker start
//! more beside it, up to as many as a card would hold. A launch is deadlocked when all of them have
//! returned to an earlier state with global memory unchanged, and the host says that nothing outside
//! will change it.
//!
//! Timers decide only when more threads start and when findings leave, never what is found.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use gpusan_core::Kind;
use gpusan_core::fault::Fault;
use gpusan_core::launch::{End, Launch, LaunchHost, Outcome, Stall};

use super::block::{BlockProgress, ThreadBlock, WorkerEnv};
use super::call::passed_limit;
use super::deadlock::report_deadlock;
use super::head_start::HeadStarts;
use super::helpers::beside_helpers;
use crate::address::Tag;
use crate::checks::AllChecks;
use crate::launch::faults::FaultyThreads;
use crate::launch::grid::{Grid, Thread};
use crate::launch::paths::ProgramPoint;
use crate::launch::worker::Worker;
use crate::program::Program;

/// Starting a thread costs about this much, so shorter launches stay on the caller's.
const WORTH_A_THREAD: Duration = Duration::from_micros(60);
const PULSE: Duration = Duration::from_millis(250);
const STALL_PAUSE: Duration = Duration::from_millis(1);

/// Blocks that are busy for this many rounds may yet be waiting, so one more is started.
const PATIENCE: u64 = 64;
/// If they have looked for a signal that is likelier, so their number doubles after this many.
const PATIENCE_WITH_LISTENERS: u64 = 4;

/// How many blocks a seed runs side by side.
const SEEDED_RESIDENTS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum RoundEnd {
    Busy,
    Drained,
    /// Its blocks keep returning to earlier states.
    Stalled,
}

/// What the workers of a launch share.
struct Crew {
    /// Holds what the checks of all blocks share.
    checks: AllChecks,
    head_starts: HeadStarts,
    blocks_claimed: AtomicU64,
    blocks_done: AtomicU64,
    /// For each worker, the lowest block that it may still have to finish.
    progress: Box<[AtomicU64]>,
}

struct BlockScheduler<'l> {
    env: WorkerEnv<'l>,
    /// The worker as which it runs head starts, once it has run one.
    ahead: Option<Box<WorkerEnv<'l>>>,
    crew: &'l Crew,
    /// This worker's entry in the crew's.
    progress: &'l AtomicU64,
    residents: Vec<ThreadBlock>,
    spare: Vec<ThreadBlock>,
    claimed: Range<u64>,
    /// With a seed, the order of the claimed blocks.
    shuffled: Vec<u64>,
    rounds: u64,
    /// The rounds since a block last finished in which one that had looked for a signal was busy.
    listening_rounds: u64,
    /// Blocks finished since the last pulse.
    newly_done: u64,
    last_pulse: Instant,
}

/// How many blocks a card would run at once, counting each cluster as one.
fn capacity(launch: &Launch) -> usize {
    let per_multiprocessor = (2048 / launch.block.volume().next_multiple_of(32)).clamp(1, 32);
    let blocks = u64::from(launch.multiprocessors.max(1)) * per_multiprocessor;
    blocks.div_ceil(launch.cluster.map_or(1, |size| size.volume())) as usize
}

impl<'l> BlockScheduler<'l> {
    fn new(grid: &'l Grid, crew: &'l Crew, number: usize, worker: Worker) -> Self {
        crew.progress[number].store(0, SeqCst);
        Self {
            env: WorkerEnv::new(grid, worker),
            ahead: None,
            crew,
            progress: &crew.progress[number],
            residents: Vec::new(),
            spare: Vec::new(),
            claimed: 0..0,
            shuffled: Vec::new(),
            rounds: 0,
            listening_rounds: 0,
            newly_done: 0,
            last_pulse: Instant::now(),
        }
    }

    fn next_block(&mut self) -> Option<u64> {
        let grid = self.env.grid;
        if self.claimed.is_empty() {
            let blocks = grid.launch.grid.volume();
            let batch = match grid.random {
                // No block then waits for one that cannot start before it has ended.
                Some(_) => capacity(grid.launch) as u64,
                // Batches shrink towards the end, so that the workers finish together.
                None => {
                    let left = blocks.saturating_sub(self.crew.blocks_claimed.load(Relaxed));
                    (left / (4 * grid.launch.workers.max(1) as u64)).clamp(1, 64)
                }
            };
            let start = self.crew.blocks_claimed.fetch_add(batch, SeqCst).min(blocks);
            self.claimed = start..(start + batch).min(blocks);
            if let Some(random) = &grid.random {
                self.shuffled = self.claimed.clone().collect();
                random.fork(start).shuffle(&mut self.shuffled);
            }
        }
        let next = self.claimed.next()?;
        Some(self.shuffled.pop().unwrap_or(next)).filter(|&block| !is_cancelled(grid, block))
    }

    /// Starts up to `count` more blocks, and says whether it started any.
    fn admit(&mut self, count: usize) -> bool {
        let (grid, before) = (self.env.grid, self.residents.len());
        while self.residents.len() < capacity(grid.launch).min(before + count)
            && let Some(index) = self.next_block()
        {
            if grid.launch.cluster.is_some() && grid.clusters.rank(index) != 0 {
                continue;
            }
            if grid.has_head_start(index) {
                let new = || Box::new(WorkerEnv::new(grid, Worker::default()));
                let workers = (&mut self.env, &mut **self.ahead.get_or_insert_with(new));
                let Crew { head_starts, checks, .. } = self.crew;
                self.residents.extend(head_starts.take(index, workers, checks, &mut self.spare));
                continue;
            }
            let mut block =
                self.spare.pop().unwrap_or_else(|| ThreadBlock::new(grid, &self.crew.checks));
            block.start_cluster(grid, &self.crew.checks, index);
            self.residents.push(block);
        }
        self.residents.len() > before
    }

    /// Gives each resident block one turn.
    fn step(&mut self) -> RoundEnd {
        let grid = self.env.grid;
        let wanted = if grid.random.is_some() { SEEDED_RESIDENTS } else { 1 };
        self.admit(wanted.saturating_sub(self.residents.len()));
        if self.residents.is_empty() {
            self.progress.store(u64::MAX, SeqCst);
            return RoundEnd::Drained;
        }
        let (mut all_poll, mut position) = (true, 0);
        while let Some(block) = self.residents.get_mut(position) {
            let index = block.index;
            match (!is_cancelled(grid, index)).then(|| block.run_cluster(&mut self.env)) {
                Some(BlockProgress::Paused { is_polling }) => {
                    all_poll &= is_polling;
                    position += 1;
                    continue;
                }
                Some(BlockProgress::Finished) => {
                    self.newly_done += u64::from(grid.clusters.blocks());
                    self.listening_rounds = 0;
                    self.spare.push(self.residents.remove(position));
                }
                Some(BlockProgress::Blocked) => {
                    report_deadlock(&mut self.env, &[self.residents.remove(position)])
                }
                Some(BlockProgress::Ended(end)) => {
                    grid.finish_early(index, end);
                    self.residents.remove(position);
                }
                None => drop(self.residents.remove(position)),
            }
            self.env.activity.has_changed = true;
        }
        self.pulse();
        self.judge_round(all_poll)
    }

    fn judge_round(&mut self, all_poll: bool) -> RoundEnd {
        self.rounds = if self.residents.is_empty() { 0 } else { self.rounds + 1 };
        let listens = |block: &ThreadBlock| block.waiting.has_observed;
        if !all_poll
            && self.env.grid.program.traits.communicates
            && self.residents.iter().any(listens)
        {
            self.listening_rounds += 1;
        }
        let more = if self.listening_rounds == PATIENCE_WITH_LISTENERS {
            self.listening_rounds = 0;
            self.residents.len()
        } else {
            usize::from(self.rounds % PATIENCE == PATIENCE - 1)
        };
        if self.admit(more) {
            return RoundEnd::Busy;
        }
        if self.env.activity.is_moving() {
            self.env.activity.restart();
            self.residents.iter_mut().for_each(ThreadBlock::forget_states);
            return RoundEnd::Busy;
        }
        if all_poll && self.admit(self.residents.len()) {
            return RoundEnd::Busy;
        }
        let mut all_repeat = true;
        for block in &mut self.residents {
            all_repeat &= block.cluster_repeats(self.env.grid);
        }
        let could_be_released = self.env.activity.reads_global_memory;
        if !all_repeat || (could_be_released && self.admit(self.residents.len())) {
            RoundEnd::Busy
        } else {
            RoundEnd::Stalled
        }
    }

    /// Lets findings and progress out of a launch that may yet be killed.
    fn pulse(&mut self) {
        if self.last_pulse.elapsed() < PULSE {
            return;
        }
        self.last_pulse = Instant::now();
        // A block that is still to finish may yet end the launch before those above it would have run.
        let running = self.residents.iter().map(|block| block.index);
        self.progress.store(running.fold(self.claimed.start, u64::min), SeqCst);
        let grid = self.env.grid;
        let progress = self.crew.progress.iter().map(|progress| progress.load(SeqCst));
        let last_block = if grid.is_serial() { u64::MAX } else { progress.min().unwrap_or(0) };
        self.env.worker.faults.report(grid, last_block);

        let warps = self.residents.iter().flat_map(|block| &block.warps);
        let looping = warps.flat_map(|warp| &warp.groups.aside).next();
        let point = looping.map_or(self.env.activity.last_store, |group| group.point);
        let newly_done = std::mem::take(&mut self.newly_done);
        let done = self.crew.blocks_done.fetch_add(newly_done, Relaxed) + newly_done;
        grid.host.still_running(grid.site(point), done);
    }

    fn drive(&mut self, mut goes_on: impl FnMut() -> bool) -> RoundEnd {
        loop {
            let end = self.step();
            if end != RoundEnd::Busy || !goes_on() {
                return end;
            }
        }
    }
}

fn is_cancelled(grid: &Grid, block: u64) -> bool {
    grid.has_ended() && (grid.is_serial() || grid.is_after_end(block))
}

/// Runs the rest of the grid on several threads. Each stops when it is drained or stalled.
fn spread<'l>(first: &mut BlockScheduler<'l>) -> Vec<BlockScheduler<'l>> {
    let (grid, crew) = (first.env.grid, first.crew);
    let unclaimed = grid.launch.grid.volume().saturating_sub(crew.blocks_claimed.load(Relaxed));
    let help = |number| {
        let mut scheduler = BlockScheduler::new(grid, crew, number, Worker::default());
        scheduler.drive(|| true);
        scheduler
    };
    let workers = grid.launch.workers.min(unclaimed as usize + 1);
    beside_helpers(workers, help, || _ = first.drive(|| true))
}

/// Runs stalled blocks for as long as something may release them.
fn wait_for_release(grid: &Grid, schedulers: &mut [BlockScheduler]) {
    let mut stalled_since = None;
    loop {
        let ends = Vec::from_iter(schedulers.iter_mut().map(BlockScheduler::step));
        if ends.contains(&RoundEnd::Busy) {
            stalled_since = None;
            continue;
        }
        let waiting = schedulers.iter().filter(|scheduler| !scheduler.residents.is_empty());
        let stalled = Vec::from_iter(waiting.map(|scheduler| scheduler.env.activity));
        // Blocks that wait for one which has ended the launch are stopped with it, as on a card.
        if stalled.is_empty() || grid.has_ended() {
            return;
        }
        let stall = Stall {
            elapsed: stalled_since.get_or_insert_with(Instant::now).elapsed(),
            reads_global_memory: stalled.iter().all(|activity| activity.reads_global_memory),
            reads_host_visible_memory: stalled
                .iter()
                .any(|activity| activity.reads_host_visible_memory),
        };
        if !grid.host.may_be_released(stall) {
            let blocks: Vec<ThreadBlock> =
                schedulers.iter_mut().flat_map(|scheduler| scheduler.residents.drain(..)).collect();
            return report_deadlock(&mut schedulers[0].env, &blocks);
        }
        std::thread::sleep(STALL_PAUSE);
    }
}

pub fn run(program: &Program, launch: &Launch, host: &dyn LaunchHost) -> Outcome {
    let mut worker = Worker::default();
    let grid = Grid::new(program, launch, host, &mut worker.known);
    let crew = Crew {
        checks: AllChecks::default(),
        head_starts: HeadStarts::default(),
        blocks_claimed: AtomicU64::new(0),
        blocks_done: AtomicU64::new(0),
        progress: (0..launch.workers.max(1)).map(|_| AtomicU64::new(u64::MAX)).collect(),
    };
    if let Some(gap) = passed_limit(program, grid.paths.get(0)) {
        let lowest = Thread::new(0, 0, 0);
        let threads = FaultyThreads { point: ProgramPoint::START, lowest, count: 1, cause: None };
        worker
            .faults
            .add(&grid, (Kind::Unchecked, Tag::UNKNOWN), threads, None, || Fault::Unchecked(gap));
        grid.finish_early(0, End::Unsupported);
        return worker.finish(&grid);
    }
    let mut first = BlockScheduler::new(&grid, &crew, 0, worker);
    let has_head_starts = grid.has_head_start(launch.grid.volume().saturating_sub(1));
    let stays_alone = grid.is_serial() && !has_head_starts || launch.workers < 2;
    let started = first.last_pulse;
    let mut end = first.drive(|| stays_alone || started.elapsed() < WORTH_A_THREAD);
    if end == RoundEnd::Busy && has_head_starts {
        let helpers =
            crew.head_starts.with_helpers(&grid, &crew.checks, || end = first.drive(|| true));
        helpers.into_iter().for_each(|helper| first.env.worker.absorb(helper));
    }
    if end != RoundEnd::Drained {
        let mut all = if end == RoundEnd::Busy { spread(&mut first) } else { Vec::new() };
        all.push(first);
        wait_for_release(&grid, &mut all);
        first = all.swap_remove(0);
        all.into_iter().for_each(|other| first.env.worker.absorb(other.env.worker));
    }
    first.ahead.into_iter().for_each(|ahead| first.env.worker.absorb(ahead.worker));
    first.env.worker.finish(&grid)
}
