//! Gets findings out without the program's help: as it runs, at its timeout and at its end.

use std::sync::mpsc;
use std::time::Duration;

use gpusan_core::memory::{MemoryKind, Storage};
use gpusan_gpu::Device;

use super::private::enter;
use super::{Card, CardState, real};
use crate::model::clock::Seq;
use crate::model::leaks::{DriverMemory, ThreadRoots};
use crate::model::{ContextId, libraries};
use crate::os::{exit, threads};

const TICK: Duration = Duration::from_millis(20);
/// How long `exit` waits for kernels before it stops them.
pub const EXIT_PATIENCE: Duration = Duration::from_secs(10);
/// How long stopped kernels get to end. One that runs unchecked does not.
const STOP_PATIENCE: Duration = Duration::from_secs(2);

/// Whether all of the contexts' work ended in time, if only by their failure.
fn wait_for(contexts: Vec<ContextId>, patience: Option<Duration>) -> bool {
    let wait = move || {
        let synchronize = |&id| enter(id).and_then(|_entered| real::cuCtxSynchronize());
        contexts
            .iter()
            .map(synchronize)
            .all(|result| result.err().is_none_or(real::DriverCode::is_sticky))
    };
    let Some(patience) = patience else { return wait() };
    let (sender, receiver) = mpsc::channel();
    let spawned = threads::spawn("wait", move || _ = sender.send(wait()));
    spawned.is_ok() && receiver.recv_timeout(patience) == Ok(true)
}

impl Card {
    /// Called after each successful `cuInit`.
    pub fn watch(&'static self) {
        let stop_file = self.settings.stop_file();
        let watch = move || loop {
            std::thread::sleep(TICK);
            if stop_file.as_ref().is_some_and(|file| file.exists()) {
                self.stop();
                // SAFETY: the call has no preconditions. The command was about to do the same.
                unsafe { libc::raise(libc::SIGKILL) };
            }
            // The driver may be ending too.
            if let Some(mut state) = self.state.try_lock().filter(|_| !exit::is_exiting()) {
                state.poll_markers();
                state.reporter.flush();
            }
        };
        self.watcher.call_once(|| self.reporter.spawn("watcher", watch));
    }

    /// Waits for all work and checks it, without ordering it. Returns whether it has all ended.
    pub(super) fn drain(&self, patience: Option<Duration>) -> bool {
        let mut state = self.lock();
        state.host.expect_all();
        state.poll_markers();
        // A wait for a context would break its captures.
        if state.pending.is_idle() || state.has_captures() {
            return state.pending.is_idle();
        }
        let (contexts, work) =
            (state.contexts.keys().copied().collect(), state.host.order.all_work().clone());
        drop(state);
        let has_ended = wait_for(contexts, patience);
        let mut state = self.lock();
        state.notice_failures();
        if has_ended {
            state.finish(&work);
        }
        has_ended
    }

    /// Makes the running kernels end themselves, and reports where they were.
    pub(super) fn stop(&self) {
        // Whoever holds the lock may be waiting for such a kernel.
        let state = self.state.try_lock_for(STOP_PATIENCE / 10);
        self.stop_flags.lock().values().for_each(gpusan_gpu::StopFlag::raise);
        if let Some(mut state) = state.or_else(|| self.state.try_lock_for(STOP_PATIENCE)) {
            wait_for(state.contexts.keys().copied().collect(), Some(STOP_PATIENCE));
            state.collect_all();
            state.host.flush();
        }
    }
}

impl CardState {
    pub(super) fn check_leaks(&mut self, since: Seq, roots: ThreadRoots) {
        if !self.host.allocations.iter().any(|found| found.owed) {
            return;
        }
        let contexts = self.contexts.keys().map(|context| context.0);
        let handles = contexts.chain(self.stream_handles()).chain(self.modules.handles()).collect();
        let contents = self.pointer_tables().collect();
        let libraries = libraries::loaded_libraries().chain(self.settings.driver.clone()).collect();
        let driver = DriverMemory { libraries, handles, contents };
        self.host.check_leaks(since, roots, &driver);
    }

    /// Copies of the allocations that are small enough to be tables of pointers.
    fn pointer_tables(&self) -> impl Iterator<Item = (gpusan_core::memory::AllocationId, Storage)> {
        const LARGEST: u64 = 1 << 20;
        const MOST: usize = 1024;
        let live = self.host.allocations.iter().filter(|found| found.freed.is_none());
        let small = live.filter(|found| {
            found.region.kind != MemoryKind::Pinned
                && !found.is_placeless()
                && found.region.size <= LARGEST
        });
        small.take(MOST).filter_map(|found| {
            let (region, context) = (&found.region, self.contexts.get(&found.context)?);
            let copy = Storage::on_heap(region.size, None);
            // SAFETY: the storage has this size, and nothing else uses it.
            let bytes =
                unsafe { std::slice::from_raw_parts_mut(copy.as_ptr(), region.size as usize) };
            context.private.read(region.base, bytes).ok().map(|()| (region.id, copy))
        })
    }
}
