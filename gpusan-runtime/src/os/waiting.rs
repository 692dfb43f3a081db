//! Tells from outside whether one of the program's threads has begun to wait for something.
//!
//! A thread waits if it blocks, or if it polls: by sleeping or yielding again and again, or by
//! spinning. One sleep is no wait, however long. Spinning is measured in the thread's own CPU time,
//! so a busy machine makes the answer come later but does not change it.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::threads::{ThreadActivity, Tid};

/// How often [`WaitWatch::is_waiting`] is to be asked.
pub const SAMPLING_PERIOD: Duration = Duration::from_millis(1);
const SPINS_AFTER: Duration = Duration::from_millis(100);
const POLLS_AFTER_SLEEPS: u32 = 3;
/// On a busy machine a thread that yields gets almost no CPU time. It shows by turns this short.
const SHORT_TURN: Duration = Duration::from_micros(50);
const YIELDS_AFTER_SHORT_TURNS: u32 = 8;

thread_local! {
    /// Odd while the thread is in a call of ours. Only a thread that has been watched has one.
    static CROSSINGS: Cell<Option<&'static AtomicU64>> = const { Cell::new(None) };
}

/// Marks the time in which a thread is in a call of ours, where what it does is not the program's doing.
pub struct InCall(());

impl InCall {
    pub fn begin() -> Self {
        cross();
        Self(())
    }
}

impl Drop for InCall {
    fn drop(&mut self) {
        cross();
    }
}

fn cross() {
    CROSSINGS.get().inspect(|crossings| _ = crossings.fetch_add(1, SeqCst));
}

pub struct WaitWatch {
    tid: Tid,
    cpu_clock: libc::clockid_t,
    crossings: &'static AtomicU64,
    /// The last value of `crossings`, and when it was first seen.
    last_crossing: (u64, Instant),
    last_cpu_time: Option<Duration>,
    busy: Duration,
    /// How many of its latest turns on a core were all short.
    short_turns: u32,
    sleeps: u32,
    last_sleep: Option<u64>,
}

impl WaitWatch {
    /// Watches the calling thread, which must be in a call.
    pub fn on_caller() -> Self {
        let crossings = CROSSINGS.get().unwrap_or_else(|| Box::leak(Box::new(AtomicU64::new(1))));
        CROSSINGS.set(Some(crossings));
        let mut cpu_clock = 0;
        // SAFETY: the thread is the calling one, and the place is valid.
        unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut cpu_clock) };
        Self {
            tid: Tid::current(),
            cpu_clock,
            crossings,
            last_crossing: (0, Instant::now()),
            last_cpu_time: None,
            busy: Duration::ZERO,
            short_turns: 0,
            sleeps: 0,
            last_sleep: None,
        }
    }

    /// `None` once the thread has ended.
    fn cpu_time(&self) -> Option<Duration> {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the place is valid, and a clock that is gone is only an error.
        let is_read = unsafe { libc::clock_gettime(self.cpu_clock, &mut time) } == 0;
        is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    /// Takes a sample. A thread that has ended counts as waiting, and so does one that has been in
    /// one call for `longest_call`.
    pub fn is_waiting(&mut self, longest_call: Duration) -> bool {
        let Some(cpu_time) = self.cpu_time() else { return true };
        let spent =
            cpu_time.saturating_sub(self.last_cpu_time.replace(cpu_time).unwrap_or(cpu_time));
        let crossing = self.crossings.load(SeqCst);
        let is_in_call = crossing % 2 == 1;
        if crossing != self.last_crossing.0 {
            self.last_crossing = (crossing, Instant::now());
        } else if is_in_call {
            return self.last_crossing.1.elapsed() >= longest_call;
        }
        // A late sample may span a whole kernel that the thread has run for us.
        self.busy += spent.min(2 * SAMPLING_PERIOD);
        let activity = self.tid.activity();
        match activity {
            _ if is_in_call || self.crossings.load(SeqCst) != crossing => {}
            ThreadActivity::Runs if spent.is_zero() => {}
            ThreadActivity::Runs if spent < SHORT_TURN => self.short_turns += 1,
            ThreadActivity::Runs => self.short_turns = 0,
            ThreadActivity::Sleeps => {
                let sleep = self.tid.times_blocked();
                self.sleeps += u32::from(sleep.is_none() || sleep != self.last_sleep);
                self.last_sleep = sleep;
            }
            // Where the system does not tell, time must.
            ThreadActivity::Unknown => self.busy += SAMPLING_PERIOD,
            _ => return true,
        }
        self.busy >= SPINS_AFTER
            || self.short_turns >= YIELDS_AFTER_SHORT_TURNS
            || self.sleeps >= POLLS_AFTER_SLEEPS
    }
}
