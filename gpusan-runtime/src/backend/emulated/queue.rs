//! The work that is waiting or running, and which of it goes next.
//!
//! Ready work runs one piece at a time in the order of its calls, which makes runs repeatable. The
//! next piece starts early only if all that is running has stalled, waits outside the device, or
//! has taken so long that it may be waiting in a way that we do not recognise.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::event::EventTime;
use super::function::LoadedKernel;
use crate::model::ContextId;
use crate::model::clock::{Clock, Seq, Stamp};
use crate::model::command::Command;
use crate::model::kernel::Manner;
use crate::model::submit::Work;

/// How long running work keeps other work, and the call that issued it, waiting.
pub const PATIENCE: Duration = Duration::from_millis(500);
/// Work that has not said for this long that it is stalled is taken to run again.
const STALL_EXPIRY: Duration = Duration::from_millis(250);

pub struct Job {
    pub work: Work,
    pub context: ContextId,
    pub stamp: Stamp,
    /// Where the recording of an event leaves its time.
    pub time: Option<EventTime>,
    /// The bytes that a copy's source points to, if they were set aside.
    pub _staged: Vec<u8>,
}

impl Job {
    pub fn manner(&self) -> Manner {
        match &self.work.command {
            Command::Kernel(launch) => LoadedKernel::of(launch).source.manner(),
            Command::Host(_) => Manner::Detached,
            Command::Wait(..) => Manner::MayStall,
            _ => Manner::SelfContained,
        }
    }
}

struct Running {
    seq: Seq,
    manner: Manner,
    since: Instant,
    last_stall: Option<Instant>,
}

#[derive(Default)]
pub struct Queue {
    lanes: Vec<VecDeque<Job>>,
    waiting: usize,
    running: Vec<Running>,
    done: Clock,
    last_started: Seq,
    pub idle_workers: usize,
}

impl Queue {
    pub fn push(&mut self, job: Job) {
        let lane = job.stamp.lane.0;
        if self.lanes.len() <= lane {
            self.lanes.resize_with(lane + 1, VecDeque::new);
        }
        self.lanes[lane].push_back(job);
        self.waiting += 1;
    }

    pub fn waiting(&self) -> usize {
        self.waiting
    }

    pub fn is_idle(&self) -> bool {
        self.waiting == 0 && self.running.is_empty()
    }

    pub fn is_done(&self, work: &Clock) -> bool {
        self.done.includes(work)
    }

    fn heads(&self) -> impl Iterator<Item = &Job> {
        self.lanes.iter().filter_map(VecDeque::front)
    }

    fn first_ready(&self) -> Option<&Job> {
        self.heads().filter(|job| self.is_done(&job.stamp.after)).min_by_key(|job| job.stamp.seq)
    }

    /// Whether running work is expected to end soon.
    fn is_busy(&self) -> bool {
        self.running.iter().any(|running| {
            running.manner != Manner::Detached
                && running.last_stall.is_none()
                && running.since.elapsed() < PATIENCE
        })
    }

    /// Whether something is about to start or end.
    pub fn is_moving(&self) -> bool {
        self.is_busy() || self.first_ready().is_some()
    }

    /// Whether anything is left that the device can get on with by itself.
    pub fn is_computing(&self) -> bool {
        let computes =
            |running: &Running| running.manner != Manner::Detached && !running.is_stalled();
        self.running.iter().any(computes) || self.first_ready().is_some()
    }

    /// Whether only a host thread could make anything happen.
    pub fn is_stuck(&self) -> bool {
        self.running.iter().all(Running::is_stalled) && self.first_ready().is_none()
    }

    /// Starts the next job, if it is its turn and `accept` takes it.
    pub fn start(&mut self, accept: impl FnOnce(&Job) -> bool) -> Option<Job> {
        let lane = self.first_ready().filter(|job| !self.is_busy() && accept(job))?.stamp.lane;
        let job = self.lanes[lane.0].pop_front()?;
        self.waiting -= 1;
        let seq = job.stamp.seq;
        self.last_started = self.last_started.max(seq);
        self.running.push(Running {
            seq,
            manner: job.manner(),
            since: Instant::now(),
            last_stall: None,
        });
        Some(job)
    }

    pub fn note_stall(&mut self, seq: Seq) {
        let running = self.running.iter_mut().filter(|running| running.seq == seq);
        running.for_each(|running| running.last_stall = Some(Instant::now()));
    }

    /// Gives the last operation that may have released the job, if it had to wait for memory.
    pub fn finish(&mut self, job: &Job) -> Option<Seq> {
        let index = self.running.iter().position(|running| running.seq == job.stamp.seq)?;
        let has_stalled = self.running.swap_remove(index).last_stall.is_some();
        self.done.advance(job.stamp.lane, job.stamp.seq);
        (has_stalled || matches!(job.work.command, Command::Wait(..))).then_some(self.last_started)
    }

    pub fn oldest_unfinished(&self) -> Seq {
        let running = self.running.iter().map(|running| running.seq);
        running.chain(self.heads().map(|job| job.stamp.seq)).min().unwrap_or(Seq(u64::MAX))
    }
}

impl Running {
    fn is_stalled(&self) -> bool {
        self.last_stall.is_some_and(|at| at.elapsed() < STALL_EXPIRY)
    }
}
