//! Turns what calls ask for into commands, and commands into queued jobs.

use std::cell::Cell;
use std::sync::Arc;

use gpusan_core::memory::MemoryKind;

use super::memory::out_of_memory;
use super::queue::Job;
use super::{Driver, State};
use crate::abi::Description;
use crate::error::{Code, Result, require};
use crate::model::allocations::{Backing, Family, NewAllocation};
use crate::model::clock::Clock;
use crate::model::command::{Command, HostFunction};
use crate::model::launch::LaunchAttribute;
use crate::model::order::{Position, StreamRef};
use crate::model::submit::{self, Executor, Timing, Work};
use crate::model::{CallSite, ContextId, HostChecks, PoolId, host_buffers};

thread_local! {
    /// Set while this thread runs a stream's host function.
    pub static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

impl HostFunction {
    pub(super) fn run(self, failure: Option<Code>) {
        IN_CALLBACK.set(true);
        // SAFETY: the program gave the function and its argument to be called like this.
        unsafe {
            match (self, failure) {
                (Self::Plain(function, data), None) => function(data as *mut _),
                (Self::Plain(..), Some(_)) => {}
                (Self::Callback(callback, stream, data), _) => {
                    callback(stream, failure.unwrap_or(Code::CUDA_SUCCESS), data as *mut _);
                }
            }
        }
        IN_CALLBACK.set(false);
    }
}

impl Driver {
    /// A launch is for `context`, or else for the current one.
    pub(super) fn command(
        &mut self,
        what: Description,
        context: Option<ContextId>,
    ) -> Result<Command> {
        match what {
            Description::Command(command) => Ok(command),
            Description::Kernel(given) => {
                let context = context.map_or_else(|| self.current(), Ok)?;
                self.prepare_launch(given, context)
            }
            Description::ArrayCopy(copy) => self.host.resolve_copy(&copy).map(Command::Copy),
            Description::Child(graph) => {
                self.check_unconditional(graph)?;
                Ok(Command::Graph(Arc::new(self.plan(graph)?)))
            }
            Description::Conditional(out) => self.conditional(out).map(Command::Conditional),
            Description::Allocate(out) => {
                let mut node = out.get()?;
                self.pool_device(&node.properties)?;
                require!(node.size > 0, "the size is 0");
                let (address, size) = (self.promise_graph_memory(node.size)?, node.size);
                node.address = address;
                out.set(node)?;
                Ok(Command::Allocate { address, size })
            }
        }
    }

    /// Adds a command to a stream, or to the graph that the stream is being captured into.
    pub(super) fn submit(
        &mut self,
        stream: StreamRef,
        command: Command,
        call: CallSite,
        timing: Timing,
    ) -> Result {
        let event = |attribute| match &command {
            Command::Kernel(launch) => launch.configuration.event(attribute),
            _ => None,
        };
        let [started, triggered] =
            [LaunchAttribute::COMPLETION_EVENT, LaunchAttribute::PROGRAMMATIC_EVENT].map(event);
        // It tells only that the blocks have begun, and so orders nothing that they do.
        started.into_iter().try_for_each(|id| self.record_event(id, stream, false))?;
        self.enqueue(stream, command, call, timing)?;
        triggered.into_iter().try_for_each(|id| self.record_trigger(id, stream))
    }

    fn enqueue(
        &mut self,
        stream: StreamRef,
        command: Command,
        call: CallSite,
        timing: Timing,
    ) -> Result {
        if command.is_empty() {
            return Ok(());
        }
        if matches!(command, Command::Host(HostFunction::Callback(..))) {
            self.forbid_if_captured(stream)?;
        }
        if self.is_capturing(stream) {
            return self.capture(stream, command, call);
        }
        self.check_implicit_capture(stream)?;
        let is_watched = self.host.has_watched(&command, true);
        let joined = self.joined_by(&command, stream, timing);
        for &context in &joined {
            let earlier = self.host.order.context_work(context);
            self.host.order.wait(stream.id, &earlier);
        }
        let end = submit::submit(self, command, &call, &Position::end_of(stream), timing)?;
        self.hold_back(&joined, &end);
        self.advance(&end);
        if is_watched {
            self.await_footprint(&end);
        }
        Ok(())
    }

    /// Checks what can be checked of a command when it is put into a graph.
    pub(super) fn check_for_graph(&mut self, command: &mut Command, call: &CallSite) -> Result {
        host_buffers::keep_buffers_of(command);
        match &*command {
            // Such memory exists only once its graph is launched.
            _ if command.addresses().any(|at| self.addresses.promised_at(at).is_some()) => Ok(()),
            Command::Copy(_) | Command::Fill(_) => {
                let what = if matches!(command, Command::Copy(_)) { "copy" } else { "memset" };
                require!(!command.is_empty(), "the {what} is empty");
                self.host.check(&mut Work::new(command.clone(), call, Timing::InGraph))
            }
            Command::Free(address) => {
                let is_graphs = self.addresses.promised.contains_key(address);
                require!(is_graphs, "a graph can free only memory that a graph allocated");
                Ok(())
            }
            Command::RecordEvent(event) | Command::WaitEvent(event) => {
                self.events.get(*event).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Counts as waited for the work whose flags the host has read.
    pub(super) fn notice_polls(&mut self) {
        let State { host, queue, .. } = &mut **self;
        host.notice_polls(|stamp| queue.is_done(&stamp.after));
    }

    /// Keeps the pageable source of a copy that may run after its call, whose caller may reuse it.
    fn stage(&self, work: &mut Work) -> Vec<u8> {
        // On an idle device the call itself does the copy.
        let may_run_later =
            work.timing != Timing::InGraph && !work.host_waits() && !self.queue.is_idle();
        let Some(from) = work.source.as_mut().filter(|_| may_run_later) else { return Vec::new() };
        let Backing::Pageable { address } = &mut from.place else { return Vec::new() };
        let span = from.extent.span(from.pitch) as usize;
        // SAFETY: the range is mapped, and the caller gave it to be read.
        let staged = unsafe { std::slice::from_raw_parts(*address as *const u8, span) }.to_vec();
        *address = staged.as_ptr() as u64;
        staged
    }
}

/// Only `run` and `wait` let go of the lock.
impl Executor for Driver {
    fn host(&mut self) -> &mut HostChecks {
        &mut self.host
    }

    fn admit(&mut self, command: &Command, _: &CallSite) -> Result {
        self.notice_polls();
        if let Command::Free(address) = command { self.check_launched(*address) } else { Ok(()) }
    }

    fn runs_faulty(&self, _: &CallSite) -> bool {
        false
    }

    fn context_flags(&mut self, context: ContextId) -> u32 {
        self.contexts.find(context).map_or(0, |context| context.flags)
    }

    fn start(&mut self, mut work: Work, position: &Position) -> Result<Clock> {
        let (mut before, mut context) = (self.host.order.before(position), position.stream.context);
        let mut time = None;
        match work.command {
            // Outside a graph, the call has made the memory already.
            Command::Allocate { address, size } if work.timing == Timing::InGraph => {
                let is_free = self.host.allocations.live_at(address).is_none();
                require!(is_free, "the graph's memory from its last launch is not freed");
                if size > self.free_bytes(self.device_of(context)) {
                    return Err(out_of_memory());
                }
                let (kind, family) = (MemoryKind::Device, Family::StreamOrdered(PoolId::default()));
                self.allocate_at(
                    address,
                    NewAllocation::new(size, kind, family, context, work.origin.call.clone()),
                );
            }
            Command::WaitEvent(event) => {
                let (work, is_loose) =
                    (self.event_work(event)?, self.events.get(event)?.is_programmatic);
                self.host.note_event_wait(position.stream.id, &before, &work, is_loose);
                before.join(&work);
                return Ok(before);
            }
            // Recording queues a job only if a time is wanted.
            Command::RecordEvent(event) => {
                (context, time) =
                    self.events.get(event).map(|own| (own.context, own.new_time()))?;
                if time.is_none() {
                    return self.note_record(event, before, None);
                }
            }
            _ => {}
        }
        let (_staged, stamp) = (self.stage(&mut work), self.host.order.stamp_after(before));
        let end = stamp.clock();
        if let Command::RecordEvent(event) = work.command {
            self.note_record(event, end.clone(), time.clone())?;
            // A query of it has nothing to tell the host, and so need not be turned down.
            if self.host.order.seen_by_host().includes(&stamp.after) {
                self.host.order.host_saw(&end);
            }
        } else if let Some(id) = work.freed() {
            self.host.allocations.free(id, stamp.seq, work.origin.call.clone());
        }
        self.queue.push(Job { work, context, stamp, time, _staged });
        Ok(end)
    }

    fn run(&mut self, work: &Clock) {
        self.run_until(work, |_| true);
    }

    fn wait(&mut self, stream: StreamRef, work: &Clock) -> Result {
        self.synchronize(stream.context, work)
    }
}
