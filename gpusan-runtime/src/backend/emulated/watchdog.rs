//! Ends the process with a message before the kernel would kill it for lack of memory.

use std::path::Path;
use std::time::Duration;

use crate::model::reporter::Reporter;
use crate::os::memory_limit::MemoryLimits;
use crate::os::threads;

/// A process with less device memory than this is not watched.
const WATCH_FROM: u64 = 32 << 20;
/// More than can be touched between two looks.
const LEAST_HEADROOM: u64 = 96 << 20;
const BYTES_PER_MILLISECOND: u64 = 16 << 20;

#[derive(Default)]
pub struct Watchdog {
    is_running: bool,
}

impl Watchdog {
    /// Called as memory is allocated, with how much there is.
    pub fn watch(&mut self, allocated: u64, reporter: &'static Reporter) {
        if !self.is_running && allocated >= WATCH_FROM {
            self.is_running = threads::spawn("memory", || run(reporter)).is_ok();
        }
    }
}

fn run(reporter: &Reporter) {
    let limits = MemoryLimits::find(Path::new("/"));
    let mut resident = limits.resident();
    loop {
        let headroom = limits.headroom();
        let before = std::mem::replace(&mut resident, limits.resident());
        // A small or idle process is not the cause, and ending it would not help.
        if headroom < LEAST_HEADROOM && resident > LEAST_HEADROOM && resident > before {
            reporter.fatal(format!(
                "out of host memory: the process holds {} MiB, and only {} MiB more are available; \
                 the CPU back end keeps all touched device memory on the host, so make the data \
                 smaller, run fewer tests at once, or use `--backend gpu`",
                resident >> 20,
                headroom >> 20,
            ));
        }
        std::thread::sleep(Duration::from_millis((headroom / BYTES_PER_MILLISECOND).clamp(5, 500)));
    }
}
