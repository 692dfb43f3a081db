//! Runs queued work, on the calling thread where that is safe and on workers otherwise.
//!
//! A call stays until its work is done or cannot go on, so a fault is on record before the program
//! can abort. This orders nothing: only [`Driver::wait_on_host`] tells the checks of a wait.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpusan_core::clue::Clue;
use gpusan_core::fault::{Access, Fault, Gap};
use gpusan_core::launch::{Effects, Stall, Touched};
use parking_lot::{Condvar, MutexGuard};

use super::queue::{Job, PATIENCE, Queue};
use super::stall::StallWatch;
use super::transfer::{fill_bytes, move_bytes};
use super::{Device, Driver, State, kernel_host};
use crate::error::{Code, panic_message};
use crate::model::clock::{Clock, Seq};
use crate::model::command::Command;
use crate::model::kernel::Blocking;
use crate::model::nans::Delivered;
use crate::model::races::Finished;
use crate::model::routine;
use crate::model::routine_notes::RoutineNotes;
use crate::model::transfer::{Block, Extent, Side};
use crate::os::exit;

/// How often those who wait look at what changes without a signal.
const TICK: Duration = Duration::from_millis(50);
/// How long the process's exit waits for a host function or a delay that holds up unchecked work.
const EXIT_PATIENCE: Duration = Duration::from_secs(30);
/// How long a call waits for kernels that watch the time, if memory of the host's depends on them.
const FOOTPRINT_PATIENCE: Duration = Duration::from_secs(10);
/// With more than this waiting, a call blocks, as it does with a card.
const MOST_WAITING: usize = 1 << 14;

/// What running a job gave.
#[derive(Default)]
pub struct Ran {
    pub touched: Vec<Touched>,
    pub effects: Effects,
    pub has_observed: bool,
    pub fault: Option<Fault>,
    pub clues: Vec<Clue>,
    pub nans: Vec<Delivered>,
    /// The error that its context is left with.
    pub failure: Option<Code>,
}

/// A host thread that is blocked until some work is done.
struct Waiter {
    work: Clock,
    woken: Condvar,
}

/// By the latest operation that each waits for, and its address.
#[derive(Default)]
pub struct Waiters(BTreeMap<(Seq, usize), Arc<Waiter>>);

impl Driver {
    /// Gets newly issued work going.
    pub(super) fn advance(&mut self, work: &Clock) {
        let mut start = None;
        self.run_until(work, |driver| {
            let is_worth_waiting = start.get_or_insert_with(Instant::now).elapsed() < PATIENCE;
            driver.queue.waiting() > MOST_WAITING || is_worth_waiting && driver.queue.is_moving()
        });
        if exit::is_exiting() {
            self.drain(PATIENCE);
            self.host.flush();
        }
    }

    /// Stays even for work that only passes the time, since the host's accesses are judged against
    /// the bytes that finished work has touched. The wait orders nothing.
    pub(super) fn await_footprint(&mut self, work: &Clock) {
        let start = Instant::now();
        self.run_until(work, |driver| {
            driver.queue.will_get_on_with(work) && start.elapsed() < FOOTPRINT_PATIENCE
        });
    }

    /// Blocks until the work is done. All later calls are ordered after it.
    pub fn wait_on_host(&mut self, work: &Clock) {
        self.host.expect(work);
        self.run_until(work, |_| true);
        self.host.host_saw(work);
    }

    /// Runs all work, but waits only for `patience` on work that waits for something else.
    pub fn drain(&mut self, patience: Duration) {
        self.drain_while(|_, idle| idle < patience);
    }

    /// Runs all work that has something to check, and reports what it had to give up on.
    pub(super) fn drain_at_exit(&mut self) {
        let issued = self.host.order.all_work().clone();
        self.drain_while(|queue, idle| {
            idle < EXIT_PATIENCE && queue.first_unchecked().or(queue.busy_kernel()).is_some()
        });
        // Threads that nobody joined may have queued more meanwhile, which the exit cuts off as it does them.
        if self.queue.is_done(&issued) {
            return;
        }
        if let Some(origin) = self.queue.first_unchecked().cloned() {
            let what = "the time in seconds for which queued work was held up at exit".into();
            let gap = Gap::Limit { what, limit: EXIT_PATIENCE.as_secs() };
            self.host.report(Fault::Unchecked(gap), origin);
        } else if let Some(origin) = self.queue.busy_kernel().cloned() {
            let what = "a kernel was still running when the process ended".into();
            self.host.report(Fault::Unchecked(Gap::Partial { what }), origin);
        }
    }

    /// While the device cannot get on by itself, `keep_waiting` is told for how long that has been so.
    fn drain_while(&mut self, keep_waiting: impl Fn(&Queue, Duration) -> bool) {
        let mut last_computing = Instant::now();
        self.host.expect_all();
        self.run_until(&self.host.order.all_work().clone(), |driver| {
            let is_computing = driver.queue.is_computing();
            if is_computing {
                last_computing = Instant::now();
            }
            is_computing || keep_waiting(&driver.queue, last_computing.elapsed())
        });
    }

    pub(super) fn run_until(
        &mut self,
        work: &Clock,
        mut keep_waiting: impl FnMut(&Driver) -> bool,
    ) {
        if self.queue.is_done(work) {
            return;
        }
        self.thread().is_waiting = true;
        let is_own = |job: &Job| {
            job.blocking() == Blocking::SelfContained && job.stamp.seq <= work.get(job.stamp.chain)
        };
        while !self.queue.is_done(work) {
            if let Some(job) = self.queue.start(is_own) {
                self.run(job);
            } else if keep_waiting(self) {
                // The work may be waiting, through memory, for a host function that is held back.
                if !self.queue.is_computing() {
                    self.host.expect_all();
                }
                self.wake_worker();
                self.block_on(work);
            } else {
                break;
            }
        }
        self.thread().is_waiting = false;
        self.wake_worker();
    }

    /// Lets go of the lock until the work is done or the device stands still, or for a while.
    fn block_on(&mut self, work: &Clock) {
        let waiter = Arc::new(Waiter { work: work.clone(), woken: Condvar::new() });
        let key = (work.latest().1, Arc::as_ptr(&waiter).addr());
        self.waiters.0.insert(key, waiter.clone());
        // Hundreds of threads that each looked at every tick would keep the lock from the work.
        let tick = TICK * self.waiters.0.len() as u32;
        waiter.woken.wait_for(&mut self.state, tick);
        self.waiters.0.remove(&key);
    }

    /// Called when work stalls or ends. To wake every thread each time, or even to look at each, would
    /// cost as much as their number squared.
    pub(super) fn wake_waiters(&mut self) {
        let State { waiters: Waiters(waiters), queue, .. } = &mut **self;
        let stands_still = !waiters.is_empty() && !queue.is_moving();
        let last = if stands_still { Seq(u64::MAX) } else { queue.latest_done() };
        let is_due = |_: &_, it: &mut Arc<Waiter>| stands_still || queue.is_done(&it.work);
        for (_, waiter) in waiters.extract_if(..=(last, usize::MAX), is_due) {
            waiter.woken.notify_one();
        }
    }

    /// Sees to it that a worker looks after what is waiting.
    pub(super) fn wake_worker(&mut self) {
        if self.queue.waiting() == 0 {
            return;
        }
        if self.queue.idle_workers > 0 {
            self.device.work.notify_one();
            return;
        }
        let device = self.device;
        device.reporter.spawn("stream", || device.lock().serve());
        self.queue.idle_workers += 1;
    }

    fn serve(&mut self) {
        loop {
            if let Some(job) = self.queue.start(|_| true) {
                self.queue.idle_workers -= 1;
                self.wake_worker();
                if job.blocking() == Blocking::Detached {
                    self.wake_waiters();
                }
                self.run(job);
                self.queue.idle_workers += 1;
            } else if self.queue.waiting() > 0 {
                self.device.work.wait_for(&mut self.state, TICK);
            } else {
                self.device.work.wait(&mut self.state);
            }
        }
    }

    fn run(&mut self, job: Job) {
        if let (Command::Copy(_), Some(source)) = (&job.work.command, &job.work.source) {
            self.host.notice_stores_in(source, job.stamp.seq);
        }
        let (device, failure) = (self.device, self.failure(job.context));
        let ran = MutexGuard::unlocked(&mut self.state, || {
            catch_unwind(AssertUnwindSafe(|| perform(device, &job, failure))).unwrap_or_else(
                |panic| {
                    let fault = Fault::Unchecked(Gap::Internal { message: panic_message(&*panic) });
                    Ran {
                        fault: Some(fault),
                        failure: Some(Code::CUDA_ERROR_UNKNOWN),
                        ..Ran::default()
                    }
                },
            )
        });
        let released_by = self.queue.finish(&job, ran.has_observed);
        if let Some(fault) = ran.fault {
            self.host.report_running_with(fault, ran.clues, job.work.origin.clone(), &job.stamp);
        }
        self.host.report_nans(ran.nans, Some(&job.work.origin.call));
        self.host.finished(
            &Finished {
                stamp: &job.stamp,
                origin: &job.work.origin,
                released_by,
                has_observed: ran.has_observed,
                effects: &ran.effects,
            },
            ran.touched,
        );
        if failure.is_some() && matches!(job.work.command, Command::Kernel(_)) {
            self.host.report_not_run(job.work.origin.clone());
        }
        if let Some(code) = ran.failure {
            self.fail_context(job.context, code);
        }
        self.retire();
        self.wake_waiters();
    }
}

/// Does a job's work, without the lock.
fn perform(device: &'static Device, job: &Job, failure: Option<Code>) -> Ran {
    let mut ran = Ran::default();
    match (&job.work.command, &job.work.target, &job.work.source) {
        (Command::Host(function), ..) => {
            job.work.gate.iter().for_each(|gate| gate.pass(Duration::MAX));
            crate::model::host_races::during_host_function(|| function.run(failure));
        }
        (Command::RecordEvent(_), ..) => _ = job.time.as_ref().map(|time| time.set(Instant::now())),
        _ if failure.is_some() => return ran,
        (Command::Kernel(launch), ..) => return kernel_host::run(device, job, launch),
        (Command::Routine(work), ..) => {
            let locate = |side: Side, extent: Extent, mode| {
                let (mut driver, access) =
                    (device.lock(), Access { mode, bytes: extent.span(side.pitch) });
                let (memory, address) = (&driver.host.allocations, side.address);
                if let Some(why) =
                    memory.live_at(address).and_then(|found| driver.bar(found, job.context))
                {
                    return Err(Fault::InvalidAddress { access, address, why }.into());
                }
                let place = memory.place_as_of(job.stamp.seq, address, access, false);
                let block = Block { place: place?, pitch: side.pitch, extent, layout: None };
                driver.host.notice_stores_in(&block, job.stamp.seq);
                Ok(block)
            };
            let mut notes = RoutineNotes::new(kernel_host::nan_actor(device, job));
            (ran.touched, ran.fault) = routine::run(&**work, &locate, &mut notes);
            (ran.clues, ran.nans) =
                (Vec::from_iter(notes.operand.map(Clue::Operand)), notes.delivered);
            return ran;
        }
        (Command::Copy(_), Some(to), Some(from)) => {
            move_bytes(to, from);
            (ran.fault, ran.nans) = (to.take_state_of(from), to.take_float_marks_of(from));
        }
        (Command::Fill(fill), Some(to), _) => {
            fill_bytes(to, fill);
            to.clear_float_marks();
            to.mark_written();
        }
        (Command::Write(word), Some(to), _) => {
            word.store(to);
            to.mark_written();
        }
        (Command::Wait(word, comparison), _, Some(at)) => {
            let (start, mut watch) = (Instant::now(), StallWatch::default());
            let reads_host_visible_memory = at.is_host_visible();
            while !word.holds(*comparison, at) {
                let stall = Stall {
                    elapsed: start.elapsed(),
                    reads_global_memory: true,
                    reads_host_visible_memory,
                };
                if !watch.may_be_released(device, job.stamp.seq, stall) {
                    ran.fault =
                        Some(Fault::Deadlock { others: Vec::new(), why: Default::default() });
                    ran.failure = Some(Code::CUDA_ERROR_LAUNCH_TIMEOUT);
                    break;
                }
                std::thread::sleep(Duration::from_micros(200));
            }
        }
        (Command::Allocate { .. } | Command::Free(_), ..) => {}
        _ => unreachable!("a command was queued that has no work, or lacks its memory"),
    }
    Ran { touched: job.work.touched(), ..ran }
}
