//! Spreads blocks over workers, and finds launches that can never go on.
//!
//! A worker runs one block at a time to its end. Only when that block waits does the worker start
//! more beside it, up to as many as a card would hold. A launch is deadlocked when all of them have
//! returned to an earlier state with global memory unchanged, and the host says that nothing outside
//! will change it.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gpusan_core::launch::{Launch, LaunchHost, Outcome, Stall, Touched};

use super::block::{Block, Progress};
use super::deadlock::report_deadlock;
use super::grid::Grid;
use super::machine::Worker;
use super::pace::Activity;
use crate::program::Program;

/// Starting a thread costs about this much, so shorter launches stay on the caller's.
const WORTH_A_THREAD: Duration = Duration::from_micros(60);
const PULSE: Duration = Duration::from_millis(250);
/// For how long an unwritten read waits for a fault that would explain it.
const LONGEST_HOLD: Duration = Duration::from_secs(4);
const STALL_PAUSE: Duration = Duration::from_millis(1);

/// Blocks that are busy for this many rounds may yet be waiting, so one more is started.
const PATIENCE: u64 = 64;
/// If they have looked for a signal that is likelier, so their number doubles after this many.
const PATIENCE_WITH_LISTENERS: u64 = 4;

/// How many blocks a seed runs side by side.
const SEEDED_RESIDENTS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Busy,
    Drained,
    /// Its blocks go round and round.
    Stalled,
}

struct Scheduler {
    worker: Worker,
    residents: Vec<Block>,
    spare: Vec<Block>,
    claimed: Range<u64>,
    /// With a seed, the order of the claimed blocks.
    shuffled: Vec<u64>,
    rounds: u64,
    /// The rounds since a block last finished in which one that had looked for a signal was busy.
    listening_rounds: u64,
    /// Blocks finished since the last pulse.
    newly_done: u64,
    started: Instant,
    last_pulse: Instant,
}

/// How many blocks a card would run at once.
fn capacity(launch: &Launch) -> usize {
    let per_multiprocessor = (2048 / launch.block.volume().next_multiple_of(32)).clamp(1, 32);
    launch.multiprocessors.max(1) as usize * per_multiprocessor as usize
}

impl Scheduler {
    fn new(worker: Worker) -> Self {
        let (started, (residents, spare, shuffled)) = (Instant::now(), Default::default());
        Self {
            worker,
            residents,
            spare,
            claimed: 0..0,
            shuffled,
            rounds: 0,
            listening_rounds: 0,
            newly_done: 0,
            started,
            last_pulse: started,
        }
    }

    fn next_block(&mut self, grid: &Grid) -> Option<u64> {
        if self.claimed.is_empty() {
            let blocks = grid.launch.grid.volume();
            let batch = match grid.random {
                // No block then waits for one that cannot start before it has ended.
                Some(_) => capacity(grid.launch) as u64,
                // Batches shrink towards the end, so that the workers finish together.
                None => {
                    let left = blocks.saturating_sub(grid.blocks_claimed.load(Relaxed));
                    (left / (4 * grid.launch.workers.max(1) as u64)).clamp(1, 64)
                }
            };
            let start = grid.blocks_claimed.fetch_add(batch, Relaxed).min(blocks);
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
    fn admit(&mut self, grid: &Grid, count: usize) -> bool {
        let before = self.residents.len();
        while self.residents.len() < capacity(grid.launch).min(before + count)
            && let Some(index) = self.next_block(grid)
        {
            let mut block = self.spare.pop().unwrap_or_else(|| Block::new(grid));
            block.start(grid, index);
            self.residents.push(block);
        }
        self.residents.len() > before
    }

    /// Gives each resident block one turn.
    fn step(&mut self, grid: &Grid) -> Step {
        let wanted = if grid.random.is_some() { SEEDED_RESIDENTS } else { 1 };
        self.admit(grid, wanted.saturating_sub(self.residents.len()));
        if self.residents.is_empty() {
            return Step::Drained;
        }
        let (mut all_poll, mut position) = (true, 0);
        while let Some(block) = self.residents.get_mut(position) {
            let index = block.common.index;
            match if is_cancelled(grid, index) {
                None
            } else {
                Some(block.run(grid, &mut self.worker))
            } {
                Some(Progress::Paused { is_polling }) => {
                    all_poll &= is_polling;
                    position += 1;
                    continue;
                }
                Some(Progress::Finished) => {
                    self.newly_done += 1;
                    self.listening_rounds = 0;
                    self.worker.has_observed |= block.common.has_observed;
                    self.spare.push(self.residents.remove(position));
                }
                Some(Progress::Blocked) => {
                    report_deadlock(grid, &mut self.worker, [&self.residents.remove(position)])
                }
                Some(Progress::Ended(end)) => {
                    grid.finish_early(index, end);
                    self.residents.remove(position);
                }
                None => drop(self.residents.remove(position)),
            }
            self.worker.activity.has_changed = true;
        }
        self.pulse(grid);
        self.judge_round(grid, all_poll)
    }

    fn judge_round(&mut self, grid: &Grid, all_poll: bool) -> Step {
        self.rounds = if self.residents.is_empty() { 0 } else { self.rounds + 1 };
        let listens = |block: &Block| block.common.has_observed;
        if !all_poll && grid.program.traits.communicates && self.residents.iter().any(listens) {
            self.listening_rounds += 1;
        }
        let more = if self.listening_rounds == PATIENCE_WITH_LISTENERS {
            self.listening_rounds = 0;
            self.residents.len()
        } else {
            usize::from(self.rounds % PATIENCE == PATIENCE - 1)
        };
        if self.admit(grid, more) {
            return Step::Busy;
        }
        if self.worker.activity.is_moving() {
            self.worker.activity = Activity::default();
            self.residents.iter_mut().for_each(Block::forget_states);
            return Step::Busy;
        }
        if all_poll && self.admit(grid, self.residents.len()) {
            return Step::Busy;
        }
        let mut all_repeat = true;
        for block in &mut self.residents {
            all_repeat &= block.repeats(grid);
        }
        let could_be_released = self.worker.activity.reads_global_memory;
        if !all_repeat || (could_be_released && self.admit(grid, self.residents.len())) {
            Step::Busy
        } else {
            Step::Stalled
        }
    }

    /// Lets findings and progress out of a launch that may yet be killed.
    fn pulse(&mut self, grid: &Grid) {
        if self.last_pulse.elapsed() < PULSE {
            return;
        }
        self.last_pulse = Instant::now();
        self.worker.flush(grid, self.started.elapsed() < LONGEST_HOLD);
        let mut groups = self
            .residents
            .iter()
            .flat_map(|block| &block.warps)
            .flat_map(|warp| &warp.groups.aside);
        let place = groups.next().map_or(self.worker.last_place, |group| group.place);
        let done = grid.blocks_done.fetch_add(self.newly_done, Relaxed)
            + std::mem::take(&mut self.newly_done);
        grid.host.still_running(grid.site(place), done);
    }

    fn drive(&mut self, grid: &Grid, mut goes_on: impl FnMut() -> bool) -> Step {
        loop {
            let step = self.step(grid);
            if step != Step::Busy || !goes_on() {
                return step;
            }
        }
    }
}

fn is_cancelled(grid: &Grid, block: u64) -> bool {
    grid.has_ended() && (grid.is_serial() || grid.is_after_end(block))
}

/// Runs the rest of the grid on several threads. Each stops when it is drained or stalled.
fn spread(grid: &Grid, first: &mut Scheduler) -> Vec<Scheduler> {
    let unclaimed = grid.launch.grid.volume().saturating_sub(grid.blocks_claimed.load(Relaxed));
    std::thread::scope(|scope| {
        let start = |number| {
            let work = || {
                let mut scheduler = Scheduler::new(Worker::default());
                scheduler.drive(grid, || true);
                scheduler
            };
            // Without the thread, the others do its share.
            std::thread::Builder::new()
                .name(format!("[gpusan] cpu {number}"))
                .spawn_scoped(scope, work)
                .ok()
        };
        let helpers: Vec<_> =
            (1..grid.launch.workers.min(unclaimed as usize + 1)).filter_map(start).collect();
        first.drive(grid, || true);
        helpers
            .into_iter()
            .map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// Runs stalled blocks for as long as something may release them.
fn outwait(grid: &Grid, schedulers: &mut [Scheduler]) {
    let mut stalled_since = None;
    loop {
        let steps: Vec<Step> =
            schedulers.iter_mut().map(|scheduler| scheduler.step(grid)).collect();
        if steps.contains(&Step::Busy) {
            stalled_since = None;
            continue;
        }
        let stalled = || {
            schedulers
                .iter()
                .filter(|scheduler| !scheduler.residents.is_empty())
                .map(|s| s.worker.activity)
        };
        if stalled().next().is_none() {
            return;
        }
        let stall = Stall {
            elapsed: stalled_since.get_or_insert_with(Instant::now).elapsed(),
            reads_global_memory: stalled().all(|activity| activity.reads_global_memory),
            reads_host_visible_memory: stalled().any(|activity| activity.reads_host_visible_memory),
        };
        if grid.has_ended() || !grid.host.may_be_released(stall) {
            let blocks: Vec<Block> =
                schedulers.iter_mut().flat_map(|scheduler| scheduler.residents.drain(..)).collect();
            return report_deadlock(grid, &mut schedulers[0].worker, &blocks);
        }
        std::thread::sleep(STALL_PAUSE);
    }
}

pub fn run(program: &Program, launch: &Launch, host: &dyn LaunchHost) -> Outcome {
    let mut worker = Worker::default();
    let grid = Grid::new(program, launch, host, &mut worker.known);
    let mut first = Scheduler::new(worker);
    let (started, stays_alone) = (first.started, grid.is_serial() || launch.workers < 2);
    let step = first.drive(&grid, || stays_alone || started.elapsed() < WORTH_A_THREAD);
    let mut worker = if step == Step::Drained {
        first.worker
    } else {
        let mut schedulers =
            if step == Step::Busy { spread(&grid, &mut first) } else { Vec::new() };
        schedulers.push(first);
        outwait(&grid, &mut schedulers);
        schedulers
            .into_iter()
            .map(|scheduler| scheduler.worker)
            .reduce(Worker::absorb)
            .unwrap_or_default()
    };
    worker.flush(&grid, false);
    worker.forgive_holes_from_races(&grid);
    let touched = Vec::from_iter(worker.footprints.into_ranges());
    grid.aftermath.forgive_outputs(&grid.objects, &touched);
    let touched = touched.into_iter().filter_map(|(object, mode, bytes)| {
        Some(Touched { allocation: grid.objects.get(object).description.allocation?, mode, bytes })
    });
    let coverage = if launch.coverage { worker.hits.lines(program) } else { Vec::new() };
    Outcome {
        end: grid.end(),
        touched: touched.collect(),
        effects: Default::default(),
        has_observed: worker.has_observed,
        coverage,
    }
}
