//! Decides whether work that waits for memory to change can still be released.
//!
//! Other work can release it as long as any is running or ready. A host thread can unless it waits
//! for the device, or for another thread. Some threads could but are unlikely to: one that only
//! polls the device, and one that has never called the driver and would have to.

use std::time::{Duration, Instant};

use gpusan_core::launch::Stall;

use super::Device;
use super::thread::HostThread;
use crate::model::clock::Seq;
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

fn chance(caller: Option<Caller>, is_main: bool, activity: ThreadActivity, stall: Stall) -> Chance {
    match (caller, activity) {
        (Some(Caller { is_waiting: true, .. }), _) | (_, ThreadActivity::WaitsForThread) => {
            Chance::None
        }
        (Some(Caller { is_polling: true, .. }), _) => Chance::Slight,
        (Some(_), _) => Chance::Real,
        // A test harness waits like this for the test's own thread.
        (None, ThreadActivity::WaitsWithTimeout | ThreadActivity::Unknown) if is_main => {
            Chance::None
        }
        (None, _) if stall.reads_host_visible_memory => Chance::Real,
        (None, _) => Chance::Slight,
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
        device.progress.notify_all();
        let now = Instant::now();
        let best = if device.deadlocks == Deadlocks::Wait || !driver.queue.is_stuck() {
            Chance::Real
        } else if now - self.last_sample < SAMPLING_PERIOD {
            return true;
        } else {
            let callers: Vec<(Tid, Caller)> =
                driver.threads.iter().map(|(tid, t)| (*tid, Caller::new(t))).collect();
            drop(driver);
            let of_thread = |tid: Tid| {
                let caller = callers.iter().find(|(known, _)| *known == tid).map(|found| found.1);
                chance(caller, tid.is_main(), tid.activity(), stall)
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
