//! Races between the host's own loads and stores and the device's work.
//!
//! An operation *claims* the bytes of pinned, registered or managed memory that it touches, until the
//! host has waited for it. The pages under a claim are closed, so the host's access faults. If it
//! conflicts with a claimed byte it is reported, and otherwise it is let through alone.
//!
//! A host that reads a flag which an operation has set has waited for that operation. Where such a
//! read could go unseen, it is taken to have happened. `docs/host-memory.md` lists what is missed.

mod buffer;
mod traffic;
mod watch;

use std::ops::Range;

use gpusan_core::fault::AccessMode;
use gpusan_core::launch::Touched;
use gpusan_core::memory::{AllocationId, MemoryKind};

use self::buffer::{Claim, WatchedBuffer, pages_of};
pub use self::traffic::{during_call, during_host_function};
use self::traffic::{is_active, is_in_call, with_watch};
pub use self::watch::LateStore;
use self::watch::{Signal, Watch};
use super::allocations::Family;
use super::clock::{Clock, Stamp};
use super::command::Command;
use super::kernel::Signalling;
use super::launch::KernelLaunch;
use super::order::Position;
use super::races::Finished;
use super::submit::Work;
use super::{CallOrigin, CallSite, HostChecks};
use crate::os::threads::{ThreadActivity, Tid, program_threads};
use crate::os::traps::Manner;
use crate::os::{malloc, mapping};

/// What is known of a signalling operation before it has its place in the order.
pub struct Announced {
    before: Clock,
    signalling: Signalling,
    reaches_host: bool,
    /// Whether another thread may read the flag before its page is closed.
    has_company: bool,
}

/// The pages of registered memory that hold nothing else, and that we may make writable again.
///
/// A shared page may hold a stack, a lock, or `malloc`'s and `stdio`'s own records.
fn own_pages(bytes: &Range<u64>) -> Range<u64> {
    let page = mapping::page_size();
    let pages = match malloc::own_mapping(bytes.start as usize..bytes.end as usize) {
        Some(_) => pages_of(bytes.clone()),
        None => bytes.start.next_multiple_of(page)..bytes.end / page * page,
    };
    let is_data = |found: &mapping::Mapping| {
        found.is_data
            || found.range.end as u64 <= pages.start
            || pages.end <= found.range.start as u64
    };
    let is_closable =
        !pages.is_empty() && mapping::mappings().is_ok_and(|all| all.iter().all(is_data));
    if is_closable { pages } else { 0..0 }
}

/// A test's main thread only waits for the test's own.
fn has_company() -> bool {
    let is_idle = |tid: Tid| {
        use ThreadActivity::*;
        tid.is_main() && matches!(tid.activity(), WaitsForThread | WaitsWithTimeout)
    };
    !program_threads()
        .is_ok_and(|all| all.into_iter().all(|tid| tid == Tid::current() || is_idle(tid)))
}

/// Stops watching an allocation, whose addresses may now be used for anything.
pub fn forget(id: AllocationId) {
    with_watch(|watch| watch.remove(id));
}

/// The program frees a block of the heap, which counts as a last write to all of it.
pub fn note_free(block: &Range<u64>, site: impl Fn() -> CallSite) {
    if !is_in_call() {
        with_watch(|watch| {
            watch.judge(block, true, &Manner::Plain, site);
            watch.remove_within(block);
        });
    }
}

/// The host has waited for this work.
pub fn waited(work: &Clock) {
    with_watch(|watch| {
        watch.waited(work);
        watch.refresh();
    });
}

/// A host function is about to run after this work, and may tell any thread so.
pub fn excuse(work: &Clock) {
    with_watch(|watch| {
        watch.excuse(work);
        watch.refresh();
    });
}

/// Opens all pages, for a search of memory or for a thread that may not take our signals.
pub fn drop_claims() {
    with_watch(Watch::drop_claims);
}

/// Says of work on a card that later work may wait behind it for the host, which is then free to
/// prepare that work's memory.
pub fn gate(work: &Clock) {
    with_watch(|watch| watch.gate(work));
}

/// The stores that were reported since the last call, and that came too late for an operation.
pub fn take_late_stores() -> Vec<LateStore> {
    with_watch(|watch| std::mem::take(&mut watch.late_stores)).unwrap_or_default()
}

fn is_watched(id: AllocationId) -> bool {
    with_watch(|watch| watch.buffer(id).is_some()) == Some(true)
}

pub fn is_gated() -> bool {
    with_watch(|watch| watch.is_gated()) == Some(true)
}

impl HostChecks {
    /// Starts to watch an allocation that the host reaches at its own address.
    pub fn watch(&self, id: AllocationId) {
        let registered =
            self.allocations.get(id).filter(|it| matches!(it.family, Family::Registered { .. }));
        // Bytes past the block are the heap's, which writes to them at any time.
        if registered.is_some_and(|it| !self.check_registration(&it.region, &it.allocated)) {
            return;
        }
        let Some(found) = self.allocations.get(id).filter(|_| self.checks_order()) else { return };
        let bytes = found.region.base..found.region.base + found.region.size;
        let pages = match found.family {
            _ if found.allocated.is_closed() => return,
            Family::Registered { .. } => own_pages(&bytes),
            _ => pages_of(bytes.clone()),
        };
        traffic::include(bytes.clone());
        with_watch(|watch| {
            watch.reporter = Some(self.reporter);
            watch.add(
                id,
                WatchedBuffer::new(found.region.object(), found.allocated.clone(), bytes, pages),
            );
        });
    }

    pub fn is_given_watched_memory(&self, launch: &KernelLaunch) -> bool {
        is_active() && self.resolve(&launch.arguments).iter().any(|it| is_watched(it.allocation))
    }

    /// Whether a command has a launch that is given watched memory, or a copy or memset that is.
    pub fn has_watched(&self, command: &Command, counts_copies: bool) -> bool {
        match command {
            _ if !is_active() => false,
            Command::Kernel(launch) => self.is_given_watched_memory(launch),
            Command::Graph(plan) => {
                plan.nodes().any(|it| self.has_watched(&it.command, counts_copies))
            }
            Command::Wait(..) => false,
            _ => {
                let mut named = command.addresses().filter_map(|at| self.allocations.live_at(at));
                counts_copies && named.any(|found| is_watched(found.region.id))
            }
        }
    }

    fn is_host_visible(&self, id: AllocationId) -> bool {
        let kind = self.allocations.get(id).map(|found| found.region.kind);
        kind.is_some_and(MemoryKind::is_host_visible)
    }

    /// Orders later work after the operations whose flags the host has read, or may have.
    ///
    /// One that cannot have started has set no flag, and later work may be what it waits for.
    pub fn notice_polls(&mut self, may_have_started: impl Fn(&Stamp) -> bool) {
        let take = |watch: &mut Watch| {
            Vec::from_iter(watch.polled.extract_if(.., |it| may_have_started(it)))
        };
        with_watch(take).iter().flatten().for_each(|stamp| self.host_saw_flag(stamp));
    }

    /// Comes before work takes its place in the order.
    pub(super) fn announce(&self, work: &Work, position: &Position) -> Option<Announced> {
        if !is_active() {
            return None;
        }
        let target = work.target.as_ref().and_then(|target| Some(target.region()?.id));
        let named = || work.pointers.iter().map(|pointer| pointer.allocation).chain(target);
        with_watch(|watch| {
            named()
                .for_each(|id| watch.buffer(id).into_iter().for_each(WatchedBuffer::forget_copies));
        });
        let signalling = match &work.command {
            Command::Kernel(launch) if launch.signalling != Signalling::Never => launch.signalling,
            Command::Write(_) => Signalling::ByFence,
            Command::Wait(..) => Signalling::Listens,
            _ => return None,
        };
        let (before, reaches_host) =
            (self.order.before(position), named().any(|id| self.is_host_visible(id)));
        let has_company = reaches_host && signalling != Signalling::Listens && has_company();
        if has_company {
            excuse(&before);
        }
        Some(Announced { before, signalling, reaches_host, has_company })
    }

    /// Comes once announced work has its place, which ends at `end`.
    pub(super) fn expect_signal(&self, announced: Announced, end: &Clock) {
        let Announced { before, signalling, reaches_host, has_company } = announced;
        let (chain, seq) = end.latest();
        let signal =
            Signal { stamp: Stamp { chain, seq, after: before }, signalling, reaches_host };
        with_watch(|watch| {
            if has_company {
                watch.lose_sight_of(signal);
            } else if !(reaches_host && watch.claimed_early.contains(&seq)) {
                watch.signals.push(signal);
            }
        });
    }

    /// Claims the bytes of a copy or memset that a card has been given, and may start at any time.
    pub fn claim_early(&self, stamp: &Stamp, origin: &CallOrigin, touched: &[Touched]) {
        if self.checks_order() && origin.kernel.is_none() {
            with_watch(|watch| {
                if touched.iter().any(|touched| watch.buffer(touched.allocation).is_some()) {
                    self.claim(watch, stamp, origin, touched, Signalling::ByFlags);
                    watch.claimed_early.insert(stamp.seq);
                }
            });
        }
    }

    /// Claims what a finished operation touched. Offsets count from the allocations' starts.
    pub(super) fn claim_finished(&self, finished: &Finished, touched: &[Touched]) {
        let Finished { stamp, origin, .. } = *finished;
        with_watch(|watch| {
            let index = watch.signals.iter().position(|signal| signal.stamp.seq == stamp.seq);
            let signalling = index.map(|index| watch.signals.swap_remove(index).signalling);
            // What released it is done too, once the host has waited for it.
            finished.released_by.iter().for_each(|work| watch.excuse(work));
            if !watch.claimed_early.remove(&stamp.seq) {
                self.claim(watch, stamp, origin, touched, signalling.unwrap_or_default());
            }
            if !is_in_call() {
                watch.refresh();
            }
        });
    }

    fn claim(
        &self,
        watch: &mut Watch,
        stamp: &Stamp,
        origin: &CallOrigin,
        touched: &[Touched],
        signalling: Signalling,
    ) {
        let has_atomics = touched.iter().any(|touched| touched.mode == AccessMode::Atomic);
        for &Touched { allocation, mode, ref bytes } in touched {
            let is_flag = match mode {
                AccessMode::Read => false,
                AccessMode::Write => signalling == Signalling::ByFence && !has_atomics,
                AccessMode::Atomic if signalling == Signalling::Listens => continue,
                AccessMode::Atomic => signalling != Signalling::Never,
            };
            let Some(start) = watch.buffer(allocation).map(|buffer| buffer.bytes.start) else {
                if is_flag && self.is_host_visible(allocation) {
                    watch.poll(stamp.clone());
                } else if is_flag && mode == AccessMode::Atomic && signalling == Signalling::ByFence
                {
                    // The host can poll device memory with copies in another stream.
                    watch.excuse(&stamp.clock());
                }
                continue;
            };
            let bytes =
                bytes.ranges().iter().map(|run| start + run.start..start + run.end).collect();
            let (stamp, origin, copies) = (stamp.clone(), origin.clone(), Vec::new());
            let written = touched.iter().filter(|it| mode == AccessMode::Read && it.mode != mode);
            let results = written.map(|it| it.allocation).collect();
            watch.claim(
                allocation,
                Claim { stamp, origin, mode, is_flag, bytes, results, copies },
                is_in_call(),
            );
        }
    }
}
