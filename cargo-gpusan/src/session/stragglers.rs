//! Waits for the processes that a test or program has started and not waited for, so that their
//! work is checked too.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use gpusan_report::Transcript;

use crate::process::table::Process;

/// The longest wait. A process that uses CUDA and is still there by then fails its test.
const LIMIT: Duration = Duration::from_secs(30);
/// Processes that have not used CUDA, and have all slept for this long, are taken for daemons.
const IDLE: Duration = Duration::from_secs(2);

pub struct Vigil {
    began: Instant,
    last_active: Instant,
    ticks: u64,
}

impl Vigil {
    pub fn begin() -> Self {
        Self { began: Instant::now(), last_active: Instant::now(), ticks: 0 }
    }

    /// Whether to go on waiting for those that are `left`. `on_cuda` have called the runtime.
    pub fn goes_on(&mut self, left: &[Process], on_cuda: &[u32]) -> bool {
        let ticks = left.iter().map(|process| process.ticks).sum();
        // One that a busy machine keeps from running is not idle.
        let is_active = |process: &Process| process.is_runnable || on_cuda.contains(&process.id);
        if std::mem::replace(&mut self.ticks, ticks) != ticks || left.iter().any(is_active) {
            self.last_active = Instant::now();
        }
        !left.is_empty() && self.began.elapsed() < LIMIT && self.last_active.elapsed() < IDLE
    }
}

/// Fails the test for each process that still uses CUDA, and gives the names of the others.
pub fn account_for(left: Vec<Process>, transcript: &mut Transcript) -> Vec<String> {
    let mut others = BTreeSet::new();
    for Process { id, name, .. } in left {
        if transcript.started.contains(&id) {
            transcript.add_problem(format!(
                "`{name}` (process {id}) uses CUDA and was left running, so the rest of its work \
                 is not checked; wait for it, or kill it"
            ));
        } else {
            others.insert(name);
        }
    }
    others.into_iter().collect()
}
