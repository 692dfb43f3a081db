//! Takes a command through the host checks to the real driver.

use std::ffi::c_void;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpusan_gpu::{Code, Dispatch};
use parking_lot::MutexGuard;

use super::pending::Deferred;
use super::{Card, CardState, private, real};
use crate::abi::{Describe, Description};
use crate::backend::ApiCall;
use crate::error::{self, Cause, Refusal, Result};
use crate::model::allocations::Release;
use crate::model::arrays::CopyEnd;
use crate::model::clock::{Clock, Stamp};
use crate::model::command::{Command, HostFunction};
use crate::model::host_races;
use crate::model::launch::{LaunchAttribute, LaunchConfiguration};
use crate::model::order::{Position, StreamRef};
use crate::model::signals::Gate;
use crate::model::submit::{self, Executor, Timing, Work};
use crate::model::transfer::{Block, Copy, Extent, Fill, Side, heap_is_closed};
use crate::model::{CallOrigin, CallSite, ContextId, HostChecks, StreamId};

/// The state, locked for one command.
pub struct Forwarder<'a> {
    state: MutexGuard<'a, CardState>,
    /// The program's call that asks for the command. A graph's node has none, and is replayed.
    original: Option<&'a ApiCall>,
}

impl Card {
    pub(super) fn forwarder<'a>(&'a self, original: Option<&'a ApiCall>) -> Forwarder<'a> {
        Forwarder { state: self.lock(), original }
    }

    pub(super) fn submit_call(
        &self,
        stream: StreamRef,
        timing: Timing,
        what: Result<Description>,
        call: &ApiCall,
        by: &CallSite,
    ) -> Result {
        match what {
            Ok(Description::Kernel(given)) => self.launch(given, stream, call, by),
            Ok(Description::ArrayCopy(copy)) => {
                let resolved = self.lock().host.resolve_copy(&copy);
                match resolved {
                    Ok(copy) => self.submit_call(stream, timing, copy.describe(), call, by),
                    Err(refusal @ Refusal { cause: Cause::Fault(_), .. })
                        if !self.reporter.is_dormant() =>
                    {
                        Err(refusal)
                    }
                    // No check looks into an array that we do not know, so it is filled without a warning.
                    Err(_) if matches!(copy.to, CopyEnd::Array { .. }) => {
                        call.forward().and_then(|()| self.wait_if_synchronous(stream, timing))
                    }
                    Err(refusal) => self.submit_call(stream, timing, Err(refusal), call, by),
                }
            }
            Ok(Description::Command(command)) if command.is_empty() => call.forward(),
            Ok(Description::Command(Command::Free(address))) => {
                self.free(address, Release::Free, Some(stream), call)
            }
            Ok(Description::Command(command)) => self
                .forwarder(Some(call))
                .submit(command, by, &Position::end_of(stream), timing)
                .map(drop),
            _ => {
                self.forward_unfollowed(Some(stream), call)?;
                self.wait_if_synchronous(stream, timing)
            }
        }
    }

    /// Gives the driver each copy of a batch as a call of its own.
    pub fn submit_copy(
        &self,
        copy: Copy,
        stream: StreamRef,
        timing: Timing,
        by: &CallSite,
    ) -> Result {
        self.forwarder(None)
            .submit(Command::Copy(copy), by, &Position::end_of(stream), timing)
            .map(drop)
    }

    fn wait_if_synchronous(&self, stream: StreamRef, timing: Timing) -> Result {
        if timing != Timing::Synchronous {
            return Ok(());
        }
        let mut forwarder = self.forwarder(None);
        let work = forwarder.host.order.stream_work(stream.id);
        forwarder.wait(stream, &work)
    }

    /// A call that records an event in a stream, or makes the stream wait for one.
    pub fn submit_event(
        &'static self,
        handle: StreamId,
        command: Command,
        call: &ApiCall,
    ) -> Result {
        self.in_stream(handle, call, |stream| {
            let (by, position) = (CallSite::named(call.function), Position::end_of(stream));
            self.forwarder(Some(call))
                .submit(command, &by, &position, Timing::Asynchronous)
                .map(drop)
        })
    }

    /// A call that makes a stream wait for something that we do not follow.
    pub fn forward_wait(&'static self, handle: StreamId, call: &ApiCall) -> Result {
        self.give_work(handle, call, |stream, by| {
            call.forward().map(|()| self.lock().note_memory_wait(stream, by))
        })
    }

    /// A call that may write to device memory in a way that we do not follow.
    pub fn forward_unfollowed(&self, stream: Option<StreamRef>, call: &ApiCall) -> Result {
        call.forward()?;
        let (function, by) = (call.function, call.site());
        let what =
            format!("`{function}` is not followed, so all memory counts as initialised after it");
        self.lock().note_opaque(what, stream, &by);
        Ok(())
    }
}

impl CardState {
    /// Places work that may wait for memory to change, or for something outside the process.
    pub(super) fn note_memory_wait(&mut self, stream: StreamRef, by: &CallSite) {
        let deferred = Deferred { may_wait: true, ..Deferred::default() };
        let stamp = self.enqueue(&Position::end_of(stream), CallOrigin::call(by.clone()), deferred);
        self.host.order.wait(stream.id, &stamp.clock());
    }

    /// Places work that may write anywhere, and wait for anything.
    pub(super) fn note_opaque(&mut self, what: String, stream: Option<StreamRef>, by: &CallSite) {
        self.assume_all_written();
        if !by.is_closed() {
            self.report_gap(what, by);
        }
        stream.inspect(|&stream| self.note_memory_wait(stream, by));
    }
}

impl Forwarder<'_> {
    pub fn submit(
        &mut self,
        command: Command,
        by: &CallSite,
        position: &Position,
        timing: Timing,
    ) -> Result<Clock> {
        let is_watched = self.host.has_watched(&command, false);
        let end = submit::submit(self, command, by, position, timing)?;
        if is_watched && !host_races::is_gated() {
            self.await_footprint(position.stream, &end);
        }
        Ok(end)
    }

    /// Which bytes a kernel touches is known only once it has ended, and the host's accesses to them
    /// must be judged from the start. The wait orders nothing.
    fn await_footprint(&mut self, stream: StreamRef, work: &Clock) {
        const PATIENCE: Duration = Duration::from_millis(500);
        let (start, not_ready) = (Instant::now(), Err(error::Code::CUDA_ERROR_NOT_READY.into()));
        let ask = || real::cuStreamQuery(stream.handle);
        let answer = self.unlocked(|| {
            std::iter::repeat_with(ask)
                .find(|answer| *answer != not_ready || start.elapsed() > PATIENCE)
        });
        if answer == Some(Ok(())) {
            self.finish(work);
        }
    }

    /// Follows the events that a launch's attributes record.
    fn record_launch_events(
        &mut self,
        configuration: &LaunchConfiguration,
        stream: StreamRef,
        stamp: &Stamp,
    ) -> Result {
        // It tells only that the blocks have begun, and so orders nothing that they do.
        if let Some(event) = configuration.event(LaunchAttribute::COMPLETION_EVENT) {
            self.set_event(event, Some(stamp.after.clone()));
        }
        // Recorded again, it stands for the kernel's end. So no later kernel's checks run beside these.
        if let Some(event) = configuration.event(LaunchAttribute::PROGRAMMATIC_EVENT) {
            real::cuEventRecord(event, stream.handle)?;
            self.set_event(event, Some(stamp.clock()));
        }
        Ok(())
    }

    pub fn unlocked<T>(&mut self, run: impl FnOnce() -> T) -> T {
        MutexGuard::unlocked(&mut self.state, run)
    }

    /// Gives the driver the command, without the lock.
    pub fn perform(&mut self, work: &Work, stream: StreamRef) -> Result {
        let original = self.original;
        self.unlocked(|| {
            original.map_or_else(|| Ok(replay(work, stream.handle)?), ApiCall::forward)
        })
    }
}

impl Executor for Forwarder<'_> {
    fn host(&mut self) -> &mut HostChecks {
        &mut self.host
    }

    /// Learns of the foreign memory that the command names.
    fn admit(&mut self, command: &Command, call: &CallSite) -> Result {
        if command.addresses().any(|address| self.is_in_heap(address)) {
            return Err(heap_is_closed());
        }
        self.host.notice_polls(|_| true);
        command.addresses().for_each(|address| self.recognise(address, Some(call)));
        if let Command::Kernel(launch) = command
            && !call.is_closed()
        {
            launch.arguments.possible_pointers().for_each(|(_, at)| self.recognise(at, Some(call)));
        }
        Ok(())
    }

    /// We may not know all of a closed library's memory, and a dormant program runs as it would alone.
    fn runs_faulty(&self, call: &CallSite) -> bool {
        call.is_closed() || self.reporter.is_dormant()
    }

    fn context_flags(&mut self, _: ContextId) -> u32 {
        real::get(real::cuCtxGetFlags).unwrap_or(0)
    }

    fn start(&mut self, work: Work, position: &Position) -> Result<Clock> {
        let (stream, by) = (position.stream, &work.origin.call);
        let mut deferred = Deferred::default();
        deferred.touched.extend(work.touched().into_iter().filter(|_| !by.is_closed()));
        // The checkers' records change in the stream, just before the bytes do.
        match &work.command {
            Command::Kernel(launch) => {
                deferred = self.start_kernel(launch, &work, position)?;
                let stamp = self.enqueue(position, work.origin.clone(), deferred);
                self.pass_images(launch, stream.context, &stamp, &work.origin);
                self.record_launch_events(&launch.configuration, stream, &stamp)?;
                return Ok(stamp.clock());
            }
            Command::Free(_) => return Ok(self.start_free(work, position, deferred)),
            &Command::Allocate { address, size } => {
                // Outside a graph, the call has made the memory already.
                if work.timing == Timing::InGraph {
                    self.note_graph_memory(address, size, stream.context, by);
                }
                return Ok(self.enqueue(position, work.origin, deferred).clock());
            }
            &Command::RecordEvent(event) => {
                let before = self.host.order.before(position);
                self.perform(&work, stream)?;
                self.set_event(event, Some(before.clone()));
                return Ok(before);
            }
            &Command::WaitEvent(event) => {
                let mut end = self.event_work(event);
                self.perform(&work, stream)?;
                end.join(&self.host.order.before(position));
                return Ok(end);
            }
            Command::Copy(copy) => {
                if let Some(sides) = work.target.as_ref().zip(work.source.as_ref()) {
                    self.follow_copy(copy, sides, stream, by, &mut deferred)?;
                }
            }
            Command::Fill(fill) if work.target.is_some() => {
                work.target.iter().for_each(Block::mark_written);
                self.mark_written(fill.to, fill.extent, stream, by)?;
            }
            Command::Host(_) => {
                // The driver's thread may block the signal by which a closed page is handled.
                host_races::drop_claims();
                if let Some(gate) = work.gate.clone() {
                    let gate = Arc::into_raw(gate) as usize;
                    // SAFETY: the function is called once, and takes the reference back.
                    self.unlocked(|| unsafe { real::cuLaunchHostFunc(stream.handle, pass, gate) })?;
                }
            }
            // It may tell the host how far the stream has come.
            Command::Write(word) => {
                let before = self.host.order.before(position);
                self.mark(stream, before, true);
                if let Some(to) = &work.target {
                    to.mark_written();
                    self.mark_written(Side::device(word.address), to.extent, stream, by)?;
                }
            }
            Command::Wait(..) => deferred.may_wait = true,
            _ => {}
        }
        match self.names_graph_memory(&work) {
            true => self.perform_by_kernel(&work, stream)?,
            false => self.perform(&work, stream)?,
        }
        let end = self.enqueue(position, work.origin, deferred).clock();
        if matches!(work.command, Command::Host(_)) {
            host_races::gate(&end);
            self.pending.may_store.join(&end);
        }
        Ok(end)
    }

    fn run(&mut self, _: &Clock) {
        unreachable!("a graph with a conditional node runs unchecked")
    }

    fn wait(&mut self, stream: StreamRef, work: &Clock) -> Result {
        self.host.expect(work);
        self.unlocked(|| real::cuStreamSynchronize(stream.handle))?;
        self.host_saw(work);
        Ok(())
    }
}

/// The host function of ours that goes just before one of the program's.
///
/// # Safety
///
/// `gate` must come from [`Arc::into_raw`], and is given back.
unsafe extern "C" fn pass(gate: *mut c_void) {
    /// Many of the driver's calls wait for the device unasked.
    const LONGEST_CALL: Duration = Duration::from_millis(100);
    // SAFETY: the caller promises this.
    unsafe { Arc::from_raw(gate.cast::<Gate>()) }.pass(LONGEST_CALL);
}

/// Gives the driver a graph's node as a call of its own.
fn replay(work: &Work, on: StreamId) -> real::DriverResult {
    match work.command {
        Command::Kernel(ref launch) => {
            let LaunchConfiguration { grid, block, dynamic_shared_bytes, ref attributes } =
                launch.configuration;
            let (code, parameters) = (Code(launch.function.0), launch.arguments.buffer().to_vec());
            private::launch(
                on,
                &Dispatch { code, grid, block, dynamic_shared_bytes, parameters },
                &Vec::from_iter(launch.arguments.parameters().iter().map(|own| own.offset)),
                attributes,
            )
        }
        Command::Copy(copy @ Copy { to, from, extent }) => {
            // A call reads pageable memory at once, and a node only when its turn comes.
            if work.timing == Timing::InGraph
                && work.source.as_ref().is_none_or(|source| source.region().is_none())
            {
                real::cuStreamSynchronize(on)?;
            }
            // SAFETY: the program has promised that the node's memory is valid at each launch.
            unsafe {
                match extent == Extent::linear(extent.width) {
                    true => real::cuMemcpyAsync(to.address, from.address, extent.width, on),
                    false => real::cuMemcpy3DAsync_v2(&copy.into(), on),
                }
            }
        }
        Command::Fill(fill) => memset(fill, on),
        // SAFETY: the program gave the function and its argument to be called like this.
        Command::Host(HostFunction::Plain(function, data)) => unsafe {
            real::cuLaunchHostFunc(on, function, data)
        },
        Command::RecordEvent(event) => real::cuEventRecord(event, on),
        Command::WaitEvent(event) => real::cuStreamWaitEvent(on, event, 0),
        _ => unreachable!("a graph with such a node runs unchecked"),
    }
}

fn memset(Fill { to, extent, value, element_bytes }: Fill, on: StreamId) -> real::DriverResult {
    let Extent { width, height, .. } = extent;
    let (address, pitch, count) = (to.address, to.pitch.row.max(width), width / element_bytes);
    match element_bytes {
        1 => real::cuMemsetD2D8Async(address, pitch, value as u8, count, height, on),
        2 => real::cuMemsetD2D16Async(address, pitch, value as u16, count, height, on),
        _ => real::cuMemsetD2D32Async(address, pitch, value, count, height, on),
    }
}

impl Deref for Forwarder<'_> {
    type Target = CardState;

    fn deref(&self) -> &CardState {
        &self.state
    }
}

impl DerefMut for Forwarder<'_> {
    fn deref_mut(&mut self) -> &mut CardState {
        &mut self.state
    }
}
