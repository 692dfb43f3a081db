//! Gives the other cores work in a kernel whose blocks signal to each other.
//!
//! What such a kernel does depends on the order of its signals, so one worker makes them all, in the same
//! order in every run. But until its first signal a block hears from no other, and tells none anything.
//! That part is its *head start*, which any worker may run ahead of time: the summing of a reduction, or
//! the local scan before a look-back.
//!
//! A block's warps wait at the end of its head start whoever ran it, and its faults count only once its
//! turn has come. So nothing depends on whether there were other workers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use gpusan_core::launch::End;

use super::block::{BlockProgress, ThreadBlock, WorkerEnv};
use super::fuel::{Stage, WorkerActivity};
use super::helpers::beside_helpers;
use crate::checks::AllChecks;
use crate::launch::faults::FaultTable;
use crate::launch::grid::{FIRST_WITH_HEAD_START, Grid};
use crate::launch::paths::ProgramPoint;
use crate::launch::worker::Worker;
use crate::lock;

/// A head start ends after this many turns, since its block may be waiting by plain loads.
const MOST_TURNS: usize = 16;
/// How many blocks for each worker may be waiting for their turn.
const LEAD: u64 = 4;
/// Moving a block to another core costs about this much, so a worker gives up on shorter head starts.
const WORTH_A_MOVE: Duration = Duration::from_micros(8);

/// A block at the end of its head start, with what it has found.
struct StartedBlock {
    block: ThreadBlock,
    end: Option<End>,
    faults: FaultTable,
    unwritten_loads: BTreeSet<ProgramPoint>,
}

#[derive(Default)]
struct Lineup {
    /// The block whose turn is next, and the first that nobody has started.
    due: u64,
    unclaimed: u64,
    started: BTreeMap<u64, StartedBlock>,
    spare: Vec<ThreadBlock>,
    /// Whether no more blocks are wanted, or a worker has panicked.
    is_closed: bool,
}

#[derive(Default)]
pub struct HeadStarts {
    lineup: Mutex<Lineup>,
    has_room: Condvar,
    has_started: Condvar,
}

fn lead(grid: &Grid) -> u64 {
    LEAD * grid.launch.workers.max(1) as u64
}

impl Lineup {
    fn claim(&mut self, grid: &Grid) -> Option<(u64, Option<ThreadBlock>)> {
        let index = self.unclaimed.max(FIRST_WITH_HEAD_START);
        let end = (self.due.max(FIRST_WITH_HEAD_START) + lead(grid)).min(grid.launch.grid.volume());
        (index < end).then(|| {
            self.unclaimed = index + 1;
            (index, self.spare.pop())
        })
    }
}

fn start(
    env: &mut WorkerEnv,
    checks: &AllChecks,
    (index, spare): (u64, Option<ThreadBlock>),
) -> StartedBlock {
    let mut block = spare.unwrap_or_else(|| ThreadBlock::new(env.grid, checks));
    block.start(env.grid, index);
    (block.waiting.stage, env.activity) = (Stage::Ahead, WorkerActivity::default());
    let mut end = None;
    for _ in 0..MOST_TURNS {
        match block.run(env) {
            BlockProgress::Paused { is_polling: false } if block.waiting.stage == Stage::Ahead => {
                continue;
            }
            BlockProgress::Ended(own) => end = Some(own),
            _ => {}
        }
        break;
    }
    block.waiting.stage = Stage::InTurn;
    let Worker { faults, unwritten_loads, .. } = &mut env.worker;
    let (faults, unwritten_loads) = (std::mem::take(faults), std::mem::take(unwritten_loads));
    StartedBlock { block, end, faults, unwritten_loads }
}

/// Closes the lineup when dropped, so that a worker's panic leaves no other waiting.
struct Closer<'a>(&'a HeadStarts);

impl Drop for Closer<'_> {
    fn drop(&mut self) {
        lock(&self.0.lineup).is_closed = true;
        self.0.has_room.notify_all();
        self.0.has_started.notify_all();
    }
}

impl HeadStarts {
    /// Gives `env` the block whose turn has come, or nothing if that has ended the launch. Rather than
    /// wait for it, the caller runs head starts itself, as the worker `ahead`.
    pub fn take(
        &self,
        index: u64,
        (env, ahead): (&mut WorkerEnv, &mut WorkerEnv),
        checks: &AllChecks,
        spare: &mut Vec<ThreadBlock>,
    ) -> Option<ThreadBlock> {
        let (grid, mut lineup) = (env.grid, lock(&self.lineup));
        lineup.spare.append(spare);
        lineup.due = index;
        let started = loop {
            if let Some(started) = lineup.started.remove(&index) {
                break started;
            }
            if let Some(claim) = lineup.claim(grid) {
                drop(lineup);
                let started = start(ahead, checks, claim);
                lineup = lock(&self.lineup);
                lineup.started.insert(started.block.index, started);
            } else {
                assert!(!lineup.is_closed, "the worker that had this block has panicked");
                lineup = self.has_started.wait(lineup).unwrap_or_else(PoisonError::into_inner);
            }
        };
        drop(lineup);
        // Waking the others for each block would cost more than some blocks do.
        if grid.launch.workers > 1 && index.is_multiple_of(lead(grid) / 2) {
            self.has_room.notify_all();
        }
        grid.give_turn(index);
        env.worker.faults.absorb(started.faults);
        env.worker.unwritten_loads.extend(started.unwritten_loads);
        env.activity.has_changed = true;
        started.end.inspect(|&end| grid.finish_early(index, end)).is_none().then_some(started.block)
    }

    /// Runs head starts for as long as there are any, and they are worth it.
    fn help(&self, env: &mut WorkerEnv, checks: &AllChecks) {
        let (mut lineup, mut count, mut spent) = (lock(&self.lineup), 0, Duration::ZERO);
        while !lineup.is_closed && (count < 64 || spent > WORTH_A_MOVE * count) {
            let Some(claim) = lineup.claim(env.grid) else {
                lineup = self.has_room.wait(lineup).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            drop(lineup);
            let (begun, started) = (Instant::now(), start(env, checks, claim));
            (count, spent) = (count.saturating_add(1), spent + begun.elapsed());
            lineup = lock(&self.lineup);
            lineup.started.insert(started.block.index, started);
            if lineup.started.contains_key(&lineup.due) {
                self.has_started.notify_one();
            }
        }
    }

    /// Has the launch's other workers run head starts while `lead` runs. Gives their results.
    pub fn with_helpers(
        &self,
        grid: &Grid,
        checks: &AllChecks,
        lead: impl FnOnce(),
    ) -> Vec<Worker> {
        let work = || {
            let (closer, mut env) = (Closer(self), WorkerEnv::new(grid, Worker::default()));
            self.help(&mut env, checks);
            std::mem::forget(closer);
            env.worker
        };
        let blocks = grid.launch.grid.volume().saturating_sub(FIRST_WITH_HEAD_START) as usize;
        beside_helpers(
            grid.launch.workers.min(blocks + 1),
            |_| work(),
            || {
                let _closer = Closer(self);
                lead();
            },
        )
    }
}
