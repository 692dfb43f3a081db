//! What a stream or a graph's node can be asked to do, and the work that this becomes.

use std::ffi::c_void;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use gpusan_core::fault::AccessMode;
use gpusan_core::launch::Touched;
use gpusan_core::memory::MemoryKind;

use super::graph::Plan;
use super::launch::KernelLaunch;
use super::memory::{Request, out_of_memory};
use super::routine::Routine;
use super::stream::StreamRef;
use super::transfer::{Comparison, Word};
use super::{Driver, EventId};
use crate::error::{Code, Result, require};
use crate::model::allocations::Family;
use crate::model::clock::Clock;
use crate::model::transfer::{Block, Copy, Fill};
use crate::model::{CallSite, ContextId, Origin, PoolId, StreamId};
use crate::process::IN_CALLBACK;

pub type HostFn = unsafe extern "C" fn(*mut c_void);
pub type StreamCallback = unsafe extern "C" fn(StreamId, Code, *mut c_void);

/// A function of the program, with the address that it is to be given.
#[derive(Clone, Copy)]
pub enum HostCall {
    Function(HostFn, usize),
    /// Unlike a function, it is also called after a failure.
    Callback(StreamCallback, StreamId, usize),
}

impl HostCall {
    pub fn run(self, failure: Option<Code>) {
        IN_CALLBACK.set(true);
        // SAFETY: the program gave the function and its argument to be called like this.
        unsafe {
            match (self, failure) {
                (HostCall::Function(function, data), None) => function(data as *mut _),
                (HostCall::Function(..), Some(_)) => {}
                (HostCall::Callback(callback, stream, data), _) => {
                    callback(stream, failure.unwrap_or(Code::CUDA_SUCCESS), data as *mut _);
                }
            }
        }
        IN_CALLBACK.set(false);
    }
}

/// A request whose addresses are looked up each time that it is issued.
#[derive(Clone)]
pub enum Command {
    Kernel(Arc<KernelLaunch>),
    Routine(Arc<dyn Routine>),
    Copy(Copy),
    Fill(Fill),
    Host(HostCall),
    Write(Word),
    Wait(Word, Comparison),
    Allocate { address: u64, size: u64 },
    Free(u64),
    RecordEvent(EventId),
    WaitEvent(EventId),
    Graph(Arc<Plan>),
    Nothing,
}

/// A checked request, ready to run.
pub enum Work {
    Kernel(Arc<KernelLaunch>),
    Routine(Arc<dyn Routine>),
    Copy { to: Block, from: Block, _staged: Vec<u8> },
    Fill(Block, Fill),
    Host(HostCall),
    Write(Block, Word),
    Wait(Block, Word, Comparison),
    Free(Touched),
    Timestamp(Arc<OnceLock<Instant>>),
}

impl Driver {
    /// Adds a command to a stream, or to the graph that the stream is being captured into.
    pub fn submit(&mut self, stream: StreamRef, command: Command, call: CallSite) -> Result {
        if self.is_capturing(stream) {
            return self.capture(stream, command, call);
        }
        self.check_implicit_capture(stream)?;
        let done =
            self.issue(&command, &call, stream.context, self.host.order.frontier(stream.id))?;
        self.host.order.wait(stream.id, &done);
        self.advance(&done);
        Ok(())
    }

    /// Queues a command behind `after`, and gives the clock at its end. Never lets go of the lock.
    pub(super) fn issue(
        &mut self,
        command: &Command,
        call: &CallSite,
        context: ContextId,
        mut after: Clock,
    ) -> Result<Clock> {
        let mut origin = Origin::call(call.clone());
        let work = match command {
            Command::Kernel(launch) => {
                origin.kernel = Some(launch.shape.clone());
                self.host.look_for_pools(&launch.parameters);
                Work::Kernel(launch.clone())
            }
            Command::Copy(copy) => {
                let (to, from) = self.copy_blocks(copy)?;
                Work::Copy { to, from, _staged: Vec::new() }
            }
            Command::Fill(fill) => Work::Fill(self.fill_block(fill)?, *fill),
            Command::Routine(routine) => Work::Routine(routine.clone()),
            Command::Host(function) => Work::Host(*function),
            Command::Write(word) => Work::Write(self.word_block(word, AccessMode::Write)?, *word),
            Command::Wait(word, how) => {
                Work::Wait(self.word_block(word, AccessMode::Read)?, *word, *how)
            }
            Command::Allocate { address, size } => {
                let is_free = self.host.allocations.live_at(*address).is_none();
                require!(is_free, "the graph's memory from its last launch is not freed");
                if *size > self.free_bytes() {
                    return Err(out_of_memory());
                }
                let family = Family::StreamOrdered(PoolId::default());
                self.allocate_at(
                    *address,
                    Request::new(*size, MemoryKind::Device, family, context, call.clone()),
                );
                return Ok(after);
            }
            Command::Free(address) => return self.issue_free(*address, call, context, after),
            Command::RecordEvent(event) => return self.issue_record(*event, after),
            Command::WaitEvent(event) => {
                after.join(&self.event_work(*event)?);
                return Ok(after);
            }
            Command::Graph(plan) => return Ok(self.issue_plan(plan, context, after)),
            Command::Nothing => return Ok(after),
        };
        Ok(self.enqueue(work, origin, context, after).clock())
    }

    /// Checks what can be checked of a command when it is put into a graph.
    pub(super) fn check_for_graph(&mut self, command: &Command) -> Result {
        let is_promised = |address| self.addresses.promised_at(address).is_some();
        match command {
            Command::Copy(copy)
                if !is_promised(copy.to.address) && !is_promised(copy.from.address) =>
            {
                require!(copy.extent.bytes() > 0, "the copy is empty");
                self.copy_blocks(copy).map(drop)
            }
            Command::Fill(fill) if !is_promised(fill.to.address) => {
                require!(fill.extent.bytes() > 0, "the memset is empty");
                self.fill_block(fill).map(drop)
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
}
