//! Operations that the driver has, and what is checked once they are known to have finished.
//!
//! Most of that knowledge comes free, from the program's own waits. An event of ours now and then
//! supplies the rest, so that a program that never waits has its findings reported too.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use gpusan_core::fault::{Fault, Gap};
use gpusan_core::launch::Touched;
use gpusan_core::protocol::{Event, Progress};
use gpusan_gpu::{CheckedLaunch, Findings, HolesOnCard};

use super::CardState;
use super::private::enter;
use super::real::{self, DriverCode, get};
use super::transfer::Download;
use crate::error::Code;
use crate::model::clock::{Chain, Clock, Seq, Stamp};
use crate::model::host_races;
use crate::model::order::{Position, StreamRef};
use crate::model::races::Finished;
use crate::model::{CallOrigin, ContextId, EventId};
use crate::os::mapping;

/// The least time from one marker to the next, unless the host may be watching.
pub const MARKER_PERIOD: Duration = Duration::from_millis(1);

/// What an operation leaves to be checked.
#[derive(Default)]
pub struct Deferred {
    /// A checked launch.
    pub running: Option<CheckedLaunch>,
    pub touched: Vec<Touched>,
    pub download: Option<Download>,
    /// What an upload's unwritten bytes are marked from.
    pub holes: Vec<HolesOnCard>,
    /// Whether it may wait for memory to change, and so follow work that no event orders it after.
    pub may_wait: bool,
}

impl Deferred {
    fn is_waiting_kernel(&self) -> bool {
        self.running.as_ref().is_some_and(CheckedLaunch::may_wait)
    }
}

pub struct IssuedWork {
    stamp: Stamp,
    origin: CallOrigin,
    context: ContextId,
    work: Deferred,
}

/// An event of ours, behind some work.
struct Marker {
    event: EventId,
    context: ContextId,
    work: Clock,
    /// Whether what follows it tells the host that the work is done.
    is_signal: bool,
}

#[derive(Default)]
pub struct Pending {
    /// By chain, oldest first.
    chains: Vec<VecDeque<IssuedWork>>,
    /// The first operation of each chain that has one.
    heads: BTreeMap<Seq, Chain>,
    markers: Vec<Marker>,
    signals: usize,
    last_marked: Option<Instant>,
    /// The work that may store to pinned memory unseen, or wait while the host does.
    pub may_store: Clock,
    /// Whether a kernel was cut short, after which no result means anything.
    is_stopped: bool,
}

impl Pending {
    fn oldest_unfinished(&self) -> Seq {
        self.heads.keys().next().copied().unwrap_or(Seq(u64::MAX))
    }

    pub fn is_idle(&self) -> bool {
        self.heads.is_empty()
    }

    /// Whether a kernel that may wait for memory to change is unfinished, and not among this work.
    pub fn has_waiter_beside(&self, work: &Clock, context: ContextId) -> bool {
        let is_beside =
            |own: &&IssuedWork| own.context == context && own.stamp.seq > work.get(own.stamp.chain);
        self.chains.iter().flatten().filter(is_beside).any(|own| own.work.is_waiting_kernel())
    }

    /// The oldest operation that the clock holds.
    fn take_next(&mut self, done: &Clock) -> Option<IssuedWork> {
        let (&seq, &chain) = self.heads.iter().find(|&(&seq, &chain)| seq <= done.get(chain))?;
        self.heads.remove(&seq);
        let next = self.chains[chain.0].pop_front();
        self.note_head(chain);
        next
    }

    fn note_head(&mut self, chain: Chain) {
        self.heads.extend(self.chains[chain.0].front().map(|first| (first.stamp.seq, chain)));
    }

    /// Gives the context's operations, oldest first.
    pub fn take_all(&mut self, context: ContextId) -> Vec<IssuedWork> {
        self.markers.retain(|marker| marker.context != context);
        self.signals = self.markers.iter().filter(|marker| marker.is_signal).count();
        let mut taken = Vec::new();
        for chain in &mut self.chains {
            let (own, others): (VecDeque<_>, _) =
                chain.drain(..).partition(|operation| operation.context == context);
            taken.extend(own);
            *chain = others;
        }
        self.heads.clear();
        (0..self.chains.len()).for_each(|chain| self.note_head(Chain(chain)));
        taken.sort_by_key(|operation| operation.stamp.seq);
        taken
    }
}

impl CardState {
    /// Places an operation that the driver has just been given.
    pub(super) fn enqueue(
        &mut self,
        position: &Position,
        origin: CallOrigin,
        work: Deferred,
    ) -> Stamp {
        if self.pending.signals > 0 {
            self.poll_markers();
        }
        let is_due = self.pending.last_marked.is_none_or(|last| last.elapsed() > MARKER_PERIOD);
        let wants_marker = position.is_in_stream() && (is_due || work.is_waiting_kernel());
        let context = position.stream.context;
        let stamp = self.host.order.stamp_after(self.host.order.before(position));
        if work.may_wait || origin.kernel.is_some() {
            self.pending.may_store.join(&stamp.clock());
        }
        if work.may_wait || work.is_waiting_kernel() {
            host_races::gate(&stamp.clock());
        } else {
            self.host.claim_early(&stamp, &origin, &work.touched);
        }
        let chains = &mut self.pending.chains;
        chains.resize_with(chains.len().max(stamp.chain.0 + 1), VecDeque::new);
        chains[stamp.chain.0].push_back(IssuedWork { stamp: stamp.clone(), origin, context, work });
        self.pending.note_head(stamp.chain);
        if wants_marker {
            self.mark(position.stream, stamp.clock(), false);
        }
        stamp
    }

    /// Records an event behind this work of a stream. Without one, the work is checked at a later wait.
    pub fn mark(&mut self, stream: StreamRef, work: Clock, is_signal: bool) {
        const UNTIMED: u32 = 2;
        let Ok(context) = self.context(stream.context) else { return };
        let Ok(_entered) = enter(stream.context) else { return };
        let spare = context.spare_events.pop().map(Ok);
        let event = spare.unwrap_or_else(|| get(|out| real::cuEventCreate(out, UNTIMED)));
        if let Ok(event) = event
            && real::cuEventRecord(event, stream.handle).is_ok()
        {
            self.pending.markers.push(Marker { event, context: stream.context, work, is_signal });
            self.pending.signals += usize::from(is_signal);
            self.pending.last_marked = Some(Instant::now());
        }
    }

    pub(super) fn poll_markers(&mut self) {
        let (mut unreached, mut has_failed) = (Vec::<Marker>::new(), false);
        for marker in std::mem::take(&mut self.pending.markers) {
            let is_behind = unreached.last().is_some_and(|other| marker.work.includes(&other.work));
            let query =
                || enter(marker.context).and_then(|_entered| real::cuEventQuery(marker.event));
            let not_ready = Err(Code::CUDA_ERROR_NOT_READY.into());
            if let Err(status) = if is_behind && !marker.is_signal { not_ready } else { query() } {
                has_failed |= status.is_sticky();
                unreached.push(marker);
                continue;
            }
            self.pending.signals -= usize::from(marker.is_signal);
            if marker.is_signal {
                self.host_saw(&marker.work)
            } else {
                self.finish(&marker.work)
            }
            if let Some(context) = self.contexts.get_mut(&marker.context) {
                context.spare_events.push(marker.event);
            }
        }
        self.pending.markers = unreached;
        if has_failed {
            self.notice_failures();
        }
    }

    /// The program knows that this work is done, so all that it does next follows it.
    pub fn host_saw(&mut self, work: &Clock) {
        self.finish(work);
        self.host.host_saw(work);
    }

    /// Checks the operations that have finished, whether or not the program knows.
    pub(super) fn finish(&mut self, done: &Clock) {
        while let Some(mut operation) = self.pending.take_next(done) {
            let findings = self.collect(&operation);
            if self.pending.is_stopped {
                continue;
            }
            let Findings { touched, effects, .. } = findings.unwrap_or_default();
            operation.work.touched.extend(touched);
            let IssuedWork { stamp, origin, work, .. } = operation;
            if let Some(fault) = work.download.and_then(Download::fault) {
                self.host.report_running(fault, origin.clone(), &stamp);
            }
            let released_by = work.may_wait.then(|| self.host.order.all_work().clone());
            let (stamp, origin, effects) = (&stamp, &origin, &effects);
            let finished = Finished { stamp, origin, released_by, has_observed: false, effects };
            self.host.finished(&finished, work.touched);
        }
        self.retire(self.pending.oldest_unfinished());
    }

    /// Reports what a launch has recorded.
    fn collect(
        &mut self,
        IssuedWork { stamp, origin, context, work }: &IssuedWork,
    ) -> Option<Findings> {
        let checker =
            &mut self.contexts.get_mut(context).filter(|_| !self.pending.is_stopped)?.checker;
        let findings = checker.collect(work.running.as_ref()?, &mapping::is_readable);
        for found in &findings.faults {
            self.host.report_in_kernel(found.clone(), origin.clone(), stamp);
        }
        if let Some((site, shape)) = findings.stopped_at.clone().zip(origin.kernel.as_ref()) {
            let progress = Progress { kernel: shape.resolve(), site, blocks_done: 0 };
            self.reporter.send(Event::Running(Some(progress)));
            self.pending.is_stopped = true;
        }
        Some(findings)
    }

    /// Reports what all launches have recorded, whether or not they have finished, and forgets them.
    pub(super) fn collect_all(&mut self) {
        let all = self.host.order.all_work().clone();
        let operations: Vec<_> = std::iter::from_fn(|| self.pending.take_next(&all)).collect();
        operations.iter().for_each(|operation| _ = self.collect(operation));
        // A kernel that runs unchecked does not see the stop flag.
        let mut kernels =
            operations.iter().filter_map(|operation| operation.origin.kernel.as_ref());
        if let Some(only) = kernels.next().filter(|_| !self.pending.is_stopped)
            && kernels.all(|other| other.name == only.name)
        {
            let progress =
                Progress { kernel: only.resolve(), site: Default::default(), blocks_done: 0 };
            self.reporter.send(Event::Running(Some(progress)));
        }
        // One that is still running needs its buffers.
        std::mem::forget(operations);
    }

    /// Reports what the launches of a failed context recorded, or else the failure itself.
    pub(super) fn abandon_work(&mut self, context: ContextId, status: DriverCode) {
        let operations = self.pending.take_all(context);
        let mut is_explained = false;
        for operation in &operations {
            let Some(findings) = self.collect(operation) else { continue };
            is_explained |= findings.has_refused_copy;
            let mut faults = findings.faults.into_iter();
            is_explained |= faults.any(|found| {
                matches!(
                    found.fault,
                    Fault::DeviceAssert { .. }
                        | Fault::StackOverflow { .. }
                        | Fault::AllocaOverflow { .. }
                        | Fault::Unchecked(Gap::RecursionTooDeep { .. } | Gap::Limit { .. })
                )
            });
        }
        let launches = || operations.iter().filter(|operation| operation.origin.kernel.is_some());
        let unchecked = launches().find(|launch| launch.work.running.is_none());
        let suspect = unchecked.or(launches().next()).or(operations.first());
        if let Some(suspect) = suspect.filter(|_| !is_explained) {
            let reason = format!("a kernel failed on the device: {}", status.description());
            let fault = Fault::ApiError { error: status.name(), reason, work_refused: true };
            self.host.report(fault, suspect.origin.clone());
        }
        self.host.flush();
    }
}
