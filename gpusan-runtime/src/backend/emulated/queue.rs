//! The work that is waiting or running, and which of it goes next.
//!
//! Ready work runs one piece at a time in the order of its calls, which makes runs repeatable. The
//! next piece starts early only if all that is running has stalled, waits outside the device, or
//! has taken so long that it may be waiting in a way that we do not recognise.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::event::EventTime;
use super::function::LoadedKernel;
use crate::model::clock::{Chain, Clock, Seq, Stamp};
use crate::model::command::Command;
use crate::model::kernel::Blocking;
use crate::model::submit::Work;
use crate::model::{CallOrigin, ContextId};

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
    /// Whether it is a kernel that may read what the host stores while it runs.
    pub fn may_wait_for_host(&self) -> bool {
        matches!(self.work.command, Command::Kernel(_)) && self.blocking() == Blocking::MayStall
    }

    pub fn blocking(&self) -> Blocking {
        match &self.work.command {
            Command::Kernel(launch) => LoadedKernel::of(launch).source.blocking(),
            Command::Host(_) => Blocking::Detached,
            Command::Wait(..) => Blocking::MayStall,
            _ => Blocking::SelfContained,
        }
    }
}

struct RunningJob {
    stamp: Stamp,
    origin: CallOrigin,
    may_set_flag: bool,
    blocking: Blocking,
    since: Instant,
    last_stall: Option<Instant>,
}

#[derive(Default)]
pub struct Queue {
    chains: Vec<VecDeque<Job>>,
    /// The first job of each chain that has one.
    heads: BTreeMap<Seq, Chain>,
    waiting: usize,
    running: Vec<RunningJob>,
    done: Clock,
    pub idle_workers: usize,
}

impl Queue {
    pub fn push(&mut self, job: Job) {
        let chain = job.stamp.chain.0;
        if self.chains.len() <= chain {
            self.chains.resize_with(chain + 1, || VecDeque::with_capacity(1));
        }
        if self.chains[chain].is_empty() {
            self.heads.insert(job.stamp.seq, job.stamp.chain);
        }
        self.chains[chain].push_back(job);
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

    /// Of the operations that are done, the one that was issued last.
    pub fn latest_done(&self) -> Seq {
        self.done.latest().1
    }

    fn first_ready(&self) -> Option<&Job> {
        let mut heads = self.heads.values().filter_map(|chain| self.chains[chain.0].front());
        heads.find(|job| self.is_done(&job.stamp.after))
    }

    /// Whether running work is expected to end soon.
    fn is_busy(&self) -> bool {
        self.running.iter().any(|running| {
            running.blocking != Blocking::Detached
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
            |running: &RunningJob| running.blocking != Blocking::Detached && !running.is_stalled();
        self.running.iter().any(computes) || self.first_ready().is_some()
    }

    /// Whether anything is moving, or this work has a kernel running that cannot be waiting for the host.
    pub fn will_get_on_with(&self, work: &Clock) -> bool {
        let is_own = |stamp: &Stamp| stamp.seq <= work.get(stamp.chain);
        let ends = |running: &RunningJob| {
            running.origin.kernel.is_some() && running.blocking != Blocking::MayStall
        };
        self.running.iter().any(|running| is_own(&running.stamp) && ends(running))
            || self.is_moving()
    }

    /// Whether only a host thread could make anything happen.
    pub fn is_stuck(&self) -> bool {
        self.running.iter().all(RunningJob::is_stalled) && self.first_ready().is_none()
    }

    /// Starts the next job, if it is its turn and `accept` takes it.
    pub fn start(&mut self, accept: impl FnOnce(&Job) -> bool) -> Option<Job> {
        if self.is_busy() {
            return None;
        }
        let chain = self.first_ready().filter(|job| accept(job))?.stamp.chain;
        let job = self.chains[chain.0].pop_front()?;
        self.heads.remove(&job.stamp.seq);
        self.heads.extend(self.chains[chain.0].front().map(|next| (next.stamp.seq, chain)));
        self.waiting -= 1;
        self.running.push(RunningJob {
            stamp: job.stamp.clone(),
            origin: job.work.origin.clone(),
            may_set_flag: !matches!(job.work.command, Command::Host(_) | Command::Wait(..)),
            blocking: job.blocking(),
            since: Instant::now(),
            last_stall: None,
        });
        Some(job)
    }

    pub fn note_stall(&mut self, seq: Seq) {
        let running = self.running.iter_mut().filter(|running| running.stamp.seq == seq);
        running.for_each(|running| running.last_stall = Some(Instant::now()));
    }

    /// If the job may have waited for memory, gives the running work that may have released it.
    pub fn finish(&mut self, job: &Job, has_observed: bool) -> Option<Clock> {
        let index = self.running.iter().position(|own| own.stamp.seq == job.stamp.seq)?;
        let has_stalled = self.running.swap_remove(index).last_stall.is_some();
        let has_waited = has_stalled || matches!(job.work.command, Command::Wait(..));
        // Joining the whole clock makes the two share their nodes, which keeps `is_done` quick.
        self.done.join(&job.stamp.clock());
        let mut released_by = has_waited.then(Clock::default);
        // A kernel that polls for an answer has set its own flag first, so its reader need not wait.
        let may_signal = |other: &&RunningJob| {
            other.may_set_flag && (has_waited || has_observed && other.last_stall.is_some())
        };
        for other in self.running.iter().filter(may_signal) {
            released_by.get_or_insert_default().join(&other.stamp.clock());
        }
        released_by
    }

    /// The first operation that has something to check and has not started.
    pub fn first_unchecked(&self) -> Option<&CallOrigin> {
        use Command::{Copy, Fill, Kernel, Routine};
        let has_checks =
            |job: &&Job| matches!(job.work.command, Kernel(_) | Routine(_) | Copy(_) | Fill(_));
        let firsts = self.chains.iter().filter_map(|chain| chain.iter().find(has_checks));
        firsts.min_by_key(|job| job.stamp.seq).map(|job| &job.work.origin)
    }

    /// A running kernel that is not waiting for memory to change.
    pub fn busy_kernel(&self) -> Option<&CallOrigin> {
        let is_busy = |own: &&RunningJob| own.origin.kernel.is_some() && !own.is_stalled();
        self.running.iter().find(is_busy).map(|running| &running.origin)
    }

    pub fn oldest_unfinished(&self) -> Seq {
        let running = self.running.iter().map(|running| running.stamp.seq);
        running.chain(self.heads.keys().next().copied()).min().unwrap_or(Seq(u64::MAX))
    }
}

impl RunningJob {
    fn is_stalled(&self) -> bool {
        self.last_stall.is_some_and(|at| at.elapsed() < STALL_EXPIRY)
    }
}
