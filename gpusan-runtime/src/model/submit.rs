//! The way of a command through the host checks to a back end.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Acquire;

use gpusan_core::fault::{AccessMode, BadFree, Fault};
use gpusan_core::launch::{Arguments, PointerArgument, Touched};
use gpusan_core::memory::{AllocationId, MemoryKind};

use super::allocations::{Backing, NOW, Release};
use super::clock::Clock;
use super::command::Command;
use super::conditional::{Conditional, ConditionalKind};
use super::graph::Plan;
use super::order::{Position, StreamRef};
use super::signals::Gate;
use super::transfer::{Block, Copy, Extent, Pitch, Side};
use super::{CallOrigin, CallSite, ContextId, HostChecks, StreamId};
use crate::error::{Cause, Code, Refusal, Result};

/// The most bytes that a synchronous upload from pageable memory has delivered when it returns.
const LARGEST_DIRECT_UPLOAD: u64 = 64 << 10;
/// `CU_CTX_SYNC_MEMOPS`
const SYNC_MEMOPS: u32 = 0x80;

/// How the program asked for a command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Timing {
    /// By a copy or memset that takes no stream.
    Synchronous,
    Asynchronous,
    InGraph,
}

impl Timing {
    /// Of a copy or memset, by whether its call takes a stream.
    pub fn of(stream: Option<StreamId>) -> Self {
        stream.map_or(Self::Synchronous, |_| Self::Asynchronous)
    }
}

/// A command that has passed the host checks, with the memory that it names looked up.
pub struct Work {
    pub command: Command,
    pub origin: CallOrigin,
    pub timing: Timing,
    /// What a copy, memset or memory operation writes, or what a free ends.
    pub target: Option<Block>,
    /// What a copy reads, or a wait looks at.
    pub source: Option<Block>,
    /// The arguments of a launch that point into live allocations.
    pub pointers: Vec<PointerArgument>,
    /// What a host function must pass through first.
    pub gate: Option<Arc<Gate>>,
    /// Whether its context or its memory asks that synchronous copies and memsets always wait.
    syncs_memops: bool,
}

/// What [`submit`] needs of a back end, whose lock the caller holds.
pub trait Executor {
    fn host(&mut self) -> &mut HostChecks;

    /// Shows it a command before the host checks see it.
    fn admit(&mut self, command: &Command, call: &CallSite) -> Result;

    /// Whether a copy or memset by this call runs although the host checks find fault with it.
    fn runs_faulty(&self, call: &CallSite) -> bool;

    /// The flags of the calling thread's context.
    fn context_flags(&mut self, context: ContextId) -> u32;

    /// Hands work to the device, and gives the clock at its end.
    fn start(&mut self, work: Work, position: &Position) -> Result<Clock>;

    /// Blocks until the work has run, and orders nothing.
    fn run(&mut self, work: &Clock);

    /// Blocks until a stream has come to this clock.
    fn wait(&mut self, stream: StreamRef, work: &Clock) -> Result;
}

/// Checks a command, starts it, and waits for it where the call does. Gives the clock at its end.
pub fn submit(
    executor: &mut impl Executor,
    command: Command,
    call: &CallSite,
    position: &Position,
    timing: Timing,
) -> Result<Clock> {
    // A host function that starts during the call has not told the caller anything.
    executor.host().notice_signals();
    submit_one(executor, command, call, position, timing)
}

fn submit_one(
    executor: &mut impl Executor,
    command: Command,
    call: &CallSite,
    position: &Position,
    timing: Timing,
) -> Result<Clock> {
    match &command {
        Command::Nothing => return Ok(executor.host().order.before(position)),
        Command::Graph(plan) => return submit_nodes(executor, plan, position),
        Command::Conditional(node) => return submit_conditional(executor, node, call, position),
        _ => executor.admit(&command, call)?,
    }
    let mut work = Work::new(command, call, timing);
    if let Err(refusal) = executor.host().check(&mut work)
        && !(work.command.addresses().next().is_some() && executor.runs_faulty(call))
    {
        return Err(refusal);
    }
    if let (Command::Copy(copy), Some(source)) = (&work.command, &work.source)
        && let Some(fault) = copy.overlap(source).filter(|_| !call.is_closed())
    {
        executor.host().report(fault, work.origin.clone());
    }
    if timing == Timing::Synchronous && !work.host_waits() {
        work.syncs_memops = executor.context_flags(position.stream.context) & SYNC_MEMOPS != 0
            || executor.host().names_synchronous_memory(&work);
    }
    let (host, host_waits) = (executor.host(), work.host_waits());
    let awaited = (host_waits || work.is_staged_upload()).then(|| host.order.before(position));
    awaited.iter().for_each(|before| host.expect(before));
    let mut allocated = None;
    match work.command {
        Command::Kernel(ref launch) => {
            let place = host.place_at(position, launch.configuration.is_dependent());
            work.origin.issued = Some(host.issue(launch, place));
        }
        Command::Host(_) => work.gate = host.gate(host.order.before(position), call),
        Command::Allocate { address, size } => allocated = Some((address, size)),
        // `cuMemFree` may follow the allocation at once.
        Command::Free(_) if !position.is_in_stream() => {
            let both = host.races.as_mut().zip(work.freed());
            both.into_iter()
                .for_each(|(races, id)| races.waive_birth(id, host.order.last_issued()));
        }
        _ => {}
    }
    let announced = executor.host().announce(&work, position);
    let end = executor.start(work, position)?;
    announced.into_iter().for_each(|announced| executor.host().expect_signal(announced, &end));
    executor.host().order.wait(position.stream.id, &end);
    if let Some((address, size)) = allocated {
        executor.host().note_birth(address, size, &end);
    }
    if let Some(before) = awaited {
        executor.wait(position.stream, if host_waits { &end } else { &before })?;
    }
    Ok(end)
}

/// Submits each node behind those that it depends on, so that branches can race.
///
/// A node that the host checks refuse, as when its memory is freed by now, is reported and left out.
fn submit_nodes(executor: &mut impl Executor, plan: &Plan, start: &Position) -> Result<Clock> {
    let first = executor.host().order.before(start);
    let has_branches = start.after.is_some() || !plan.is_chain();
    let (mut ends, mut last) = (Vec::<Clock>::new(), first.clone());
    for node in plan.nodes() {
        let mut before = first.clone();
        let mut loosely_after = Vec::new();
        for (index, &from) in plan.dependencies(node).zip(&node.dependencies) {
            match node.edge_from(from).is_full() {
                true => before.join(&ends[index]),
                false => loosely_after.push(ends[index].clone()),
            }
        }
        loosely_after.retain(|end| !before.includes(end));
        loosely_after.iter().for_each(|end| before.join(end));
        let (after, is_join) =
            (has_branches.then(|| before.clone()), plan.dependencies(node).count() != 1);
        let position = Position { stream: start.stream, after, is_join, loosely_after };
        let command = if node.is_enabled { node.command.clone() } else { Command::Nothing };
        let end = match submit_one(executor, command, &node.call, &position, Timing::InGraph) {
            Ok(end) => end,
            Err(refusal @ Refusal { cause: Cause::Driver { .. }, .. }) => return Err(refusal),
            Err(refusal) => {
                if let Some(fault) = refusal.to_fault("cuGraphLaunch", true) {
                    executor.host().report_refused(
                        fault,
                        CallOrigin::call(node.call.clone()),
                        &refusal.targets,
                    );
                }
                before
            }
        };
        last.join(&end);
        ends.push(end);
    }
    Ok(last)
}

/// Reads the condition once the work before it has run, and submits the body that it chooses.
fn submit_conditional(
    executor: &mut impl Executor,
    node: &Conditional,
    call: &CallSite,
    start: &Position,
) -> Result<Clock> {
    let mut position =
        Position { after: start.after.clone(), is_join: true, ..Position::end_of(start.stream) };
    loop {
        // A context that has failed copies nothing, which ends a loop.
        let value = AtomicU32::new(0);
        let read = Copy::linear(Side::any(value.as_ptr() as u64), Side::device(node.handle), 4);
        let decided = submit_one(executor, Command::Copy(read), call, &position, Timing::InGraph)?;
        executor.run(&decided);
        let Some(body) = node.body(value.load(Acquire)) else { return Ok(decided) };
        position.after = position.after.map(|_| decided);
        let end = submit_nodes(executor, body, &position)?;
        if node.kind != ConditionalKind::While {
            return Ok(end);
        }
        position.after = position.after.map(|_| end);
    }
}

impl Work {
    pub fn new(command: Command, call: &CallSite, timing: Timing) -> Self {
        let kernel =
            if let Command::Kernel(launch) = &command { Some(launch.shape()) } else { None };
        let origin = CallOrigin::new(call.clone(), kernel);
        let (target, source, pointers, gate, syncs_memops) = Default::default();
        Self { command, origin, timing, target, source, pointers, gate, syncs_memops }
    }

    /// Whether the call returns only when the work is done, by the driver's documentation.
    pub fn host_waits(&self) -> bool {
        match (self.timing, &self.target, &self.source) {
            (Timing::Synchronous, Some(to), from) => {
                self.syncs_memops
                    || to.is_host_visible()
                    || from.as_ref().is_some_and(Block::is_host_visible) && !self.is_staged_upload()
            }
            (Timing::Asynchronous, Some(to), Some(from)) => {
                to.region().is_none() || to.is_host_memory() && from.is_host_memory()
            }
            _ => false,
        }
    }

    /// Whether the call waits for the stream's earlier work, but may return while its own bytes are
    /// still on their way from the driver's staging buffer.
    fn is_staged_upload(&self) -> bool {
        let (Timing::Synchronous, Some(to), Some(from)) = (self.timing, &self.target, &self.source)
        else {
            return false;
        };
        from.region().is_none()
            && !to.is_host_visible()
            && to.extent.bytes() > LARGEST_DIRECT_UPLOAD
    }

    /// The allocation that it frees. The back end ends its life, once the free has its place.
    pub fn freed(&self) -> Option<AllocationId> {
        Some(
            self.target.as_ref().filter(|_| matches!(self.command, Command::Free(_)))?.region()?.id,
        )
    }

    /// The bytes in which it can race. A launch tells its own once it has run.
    pub fn touched(&self) -> Vec<Touched> {
        let modes = match self.command {
            Command::Write(_) | Command::Wait(..) => [AccessMode::Atomic; 2],
            _ => [AccessMode::Read, AccessMode::Write],
        };
        let sides = [&self.source, &self.target].into_iter().zip(modes);
        sides.filter_map(|(side, mode)| side.as_ref()?.touched(mode)).collect()
    }
}

impl HostChecks {
    /// Looks up and checks the memory that a command names.
    pub fn check(&mut self, work: &mut Work) -> Result {
        use AccessMode::{Read, Write};
        let memory = &self.allocations;
        match &work.command {
            Command::Kernel(launch) => {
                work.pointers = self.resolve(&launch.arguments);
                if !work.origin.call.is_closed() {
                    self.look_for_pools(&work.pointers, launch.arguments.passed());
                }
            }
            Command::Copy(copy) => {
                self.check_host_buffers(copy, &work.origin)?;
                let blocks = copy.to.block(copy.extent, Write, memory).and_then(|to| {
                    Ok((Some(to), Some(copy.from.block(copy.extent, Read, memory)?)))
                });
                (work.target, work.source) =
                    blocks.map_err(|why| why.with_targets(copy.to.span(copy.extent, memory)))?;
                if let (Some(to), Some(from)) = (&work.target, &mut work.source) {
                    self.type_copy(to, from);
                }
            }
            Command::Fill(fill) => {
                let block = fill.block(memory);
                work.target =
                    Some(block.map_err(|why| why.with_targets(fill.to.span(fill.extent, memory)))?);
            }
            Command::Write(word) => work.target = Some(word.block(Write, memory)?),
            Command::Wait(word, _) => work.source = Some(word.block(Read, memory)?),
            Command::Free(address) => work.target = Some(self.check_ordered_free(*address)?),
            _ => {}
        }
        Ok(())
    }

    fn names_synchronous_memory(&self, work: &Work) -> bool {
        let mut named = work.command.addresses().filter_map(|at| self.allocations.live_at(at));
        named.any(|found| found.syncs_memops)
    }

    fn note_birth(&mut self, address: u64, size: u64, end: &Clock) {
        // On a card, a graph's allocations that use the same addresses in turn are known as one.
        let found = self.allocations.live_at(address).map(|found| &found.region);
        let exact = found.filter(|region| (region.base, region.size) == (address, size));
        if let Some((races, region)) = self.races.as_mut().zip(exact) {
            races.note_birth(region.id, end);
        }
    }

    /// A launch's pointers, as the latest call sees them.
    pub fn resolve(&self, arguments: &Arguments) -> Vec<PointerArgument> {
        arguments.resolve(|address| Some(self.allocations.live_at(address)?.region.id))
    }

    /// A launch that is refused might have written all that its pointers lead into.
    pub fn refuse_launch(&self, why: Refusal, pointers: &[PointerArgument]) -> Refusal {
        why.with_targets(
            pointers.iter().filter_map(|pointer| self.allocations.span(pointer.allocation, NOW)),
        )
    }

    /// A stream-ordered free counts as a write of all the bytes, so unordered work races with it.
    fn check_ordered_free(&mut self, address: u64) -> Result<Block> {
        let region = self.allocations.check_call_to_free(address, Release::Free)?.region.clone();
        if region.kind == MemoryKind::Managed {
            self.allocations.excuse(region.id);
            let why = BadFree::WrongFunction { expected: "cuMemFree".into() };
            let fault = Fault::InvalidFree { object: Some(region.object()), why };
            return Err(Refusal::fault(Code::CUDA_ERROR_NOT_SUPPORTED, fault));
        }
        let extent = Extent::linear(region.size);
        Ok(Block {
            layout: None,
            place: Backing::Allocated { region, offset: 0 },
            pitch: Pitch::default(),
            extent,
        })
    }
}
