//! Decides whether work that waits for memory to change can still be released.
//!
//! Other work can release it as long as any is running or ready. A host thread can unless it waits
//! for the device, or for another thread. Some threads could but are unlikely to: one that only
//! polls the device, and one that has never called the driver and would have to. Memory that the
//! host can reach may also be set by a signal handler, or by another process that shares it.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use gpusan_core::launch::Stall;

use super::thread::HostThread;
use super::{Device, Driver};
use crate::model::allocations::Family;
use crate::model::clock::Seq;
use crate::os::mapping::mappings;
use crate::os::threads::{ThreadActivity, Tid, program_threads};

const SAMPLING_PERIOD: Duration = Duration::from_millis(50);
/// For how long nothing must be able to release the work.
const CERTAIN_AFTER: Duration = Duration::from_millis(750);
/// For how long only unlikely threads must be able to.
const LIKELY_AFTER: Duration = Duration::from_secs(10);
const POLLING_PERIOD: Duration = Duration::from_secs(1);

/// What the device does with work that nothing can release.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Deadlocks {
    #[default]
    Report,
    /// As a card does.
    Wait,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Chance {
    None,
    Slight,
    Real,
}

/// What the driver knows of a thread that has called it.
#[derive(Clone, Copy)]
struct Caller {
    is_waiting: bool,
    is_polling: bool,
}

impl Caller {
    fn new(thread: &HostThread) -> Self {
        let is_polling = thread.last_poll.is_some_and(|at| at.elapsed() < POLLING_PERIOD);
        Self { is_waiting: thread.is_waiting, is_polling }
    }
}

/// Whether the main thread is a test harness's, which only waits for the test's own thread.
/// Cargo runs test programs, and no others, from the folder `deps`.
fn is_harness(tid: Tid) -> bool {
    let is_test =
        |program: PathBuf| program.parent().is_some_and(|folder| folder.ends_with("deps"));
    tid.is_main() && std::env::current_exe().is_ok_and(is_test)
}

fn chance(caller: Option<Caller>, tid: Tid, stall: Stall) -> Chance {
    match (caller, tid.activity()) {
        (Some(Caller { is_waiting: true, .. }), _) | (_, ThreadActivity::WaitsForThread) => {
            Chance::None
        }
        (Some(Caller { is_polling: true, .. }), _) => Chance::Slight,
        (Some(_), _) => Chance::Real,
        (None, ThreadActivity::WaitsWithTimeout | ThreadActivity::Unknown) if is_harness(tid) => {
            Chance::None
        }
        (None, _) if stall.reads_host_visible_memory => Chance::Real,
        (None, _) => Chance::Slight,
    }
}

impl Driver {
    /// Whether something other than the program's threads may write to memory that a kernel can reach.
    fn has_outside_writer(&self) -> bool {
        let registered = self.host.allocations.iter().filter(|found| {
            matches!(found.family, Family::Registered { .. }) && found.freed.is_none()
        });
        let starts: Vec<_> = registered.map(|found| found.region.base as usize).collect();
        let is_shared = !starts.is_empty()
            && mappings().unwrap_or_default().iter().any(|mapping| {
                mapping.is_shared && starts.iter().any(|start| mapping.range.contains(start))
            });
        // Handlers of the other signals are there to end the program, or come with its language.
        let signals = [libc::SIGALRM, libc::SIGUSR1, libc::SIGUSR2];
        is_shared || signals.into_iter().any(|signal| Tid::current().catches(signal))
    }
}

/// One stalled operation's view of the process.
pub struct StallWatch {
    last_sample: Instant,
    last_slight_chance: Instant,
    last_real_chance: Instant,
}

impl Default for StallWatch {
    fn default() -> Self {
        let now = Instant::now();
        Self { last_sample: now, last_slight_chance: now, last_real_chance: now }
    }
}

impl StallWatch {
    pub fn may_be_released(&mut self, device: &'static Device, seq: Seq, stall: Stall) -> bool {
        if !stall.reads_global_memory {
            return device.deadlocks == Deadlocks::Wait;
        }
        let mut driver = device.lock();
        driver.queue.note_stall(seq);
        driver.wake_worker();
        driver.wake_waiters();
        let now = Instant::now();
        let best = if device.deadlocks == Deadlocks::Wait || !driver.queue.is_stuck() {
            Chance::Real
        } else if now - self.last_sample < SAMPLING_PERIOD {
            return true;
        } else if stall.reads_host_visible_memory && driver.has_outside_writer() {
            Chance::Real
        } else {
            let callers: Vec<(Tid, Caller)> =
                driver.threads.iter().map(|(tid, t)| (*tid, Caller::new(t))).collect();
            drop(driver);
            let of_thread = |tid: Tid| {
                let caller = callers.iter().find(|(known, _)| *known == tid).map(|found| found.1);
                chance(caller, tid, stall)
            };
            let threads =
                program_threads().unwrap_or_else(|_| callers.iter().map(|(tid, _)| *tid).collect());
            threads.into_iter().map(of_thread).max().unwrap_or(Chance::None)
        };
        self.last_sample = now;
        if best >= Chance::Slight {
            self.last_slight_chance = now;
        }
        if best == Chance::Real {
            self.last_real_chance = now;
        }
        let since = |last: Instant| (now - last).min(stall.elapsed);
        since(self.last_slight_chance) < CERTAIN_AFTER
            && since(self.last_real_chance) < LIKELY_AFTER
    }
}
