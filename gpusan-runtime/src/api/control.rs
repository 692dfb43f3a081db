//! The entry points through which the `gpusan` crate drives the runtime.

use std::time::Duration;

use super::call::{Call, Library};
use crate::model::clock::Seq;
use crate::model::leaks::ThreadRoots;

/// How long these calls wait for work that waits in turn for the program.
const PATIENCE: Duration = Duration::from_millis(1500);

struct Control;

/// Each call returns a mark that is later than all allocations so far.
impl Library for Control {
    type Outcome = Seq;
    type Returned = u64;
    const AFTER_PANIC: u64 = 0;

    fn finish(_: &Call, mark: Seq) -> u64 {
        mark.0
    }
}

entry_points! { Control, call;
    /// Runs the queued work, without ordering it, and sends all findings and counts.
    fn gpusan_sync() {
        call.runtime.backend().settle(PATIENCE, None)
    }

    /// After it, a fault that was seen before is sent anew.
    fn gpusan_begin_check() {
        let mark = call.runtime.backend().settle(PATIENCE, None);
        call.runtime.reporter.forget_sent();
        mark
    }

    /// Reports the leaks since `mark`. The caller's stack counts from `stack` upwards.
    fn gpusan_end_check(mark: u64, stack: usize) {
        call.runtime.backend().settle(PATIENCE, Some((Seq(mark), ThreadRoots::from_address(stack))))
    }
}
