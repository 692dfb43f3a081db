//! Graphs. The program's stay as it built them, so it can inspect and update them, and a launch
//! issues their nodes one by one, each checked like the call that it stands for.

use std::sync::Arc;

use gpusan_core::memory::{MemoryKind, Region};
use gpusan_gpu::{Code, Dispatch};
use rustc_hash::FxHashMap;

use super::launch::Launch;
use super::real::{self, NodeParameters, get};
use super::stream::Stream;
use super::{Caller, Card, Failure, Result, State, private};
use crate::backend::emulated::launch::Configuration;
use crate::backend::emulated::memory::Request;
use crate::backend::emulated::{EventId, GraphExecId, NodeId};
use crate::model::allocations::Family;
use crate::model::clock::Clock;
use crate::model::order::StreamKind;
use crate::model::transfer::{Copy, Extent, Fill, Side, Timing};
use crate::model::{PoolId, StreamId};

#[derive(Clone)]
pub enum Command {
    Kernel {
        launch: Launch,
        parameters: Vec<u8>,
    },
    /// With its `CUDA_MEMCPY3D`.
    Copy(Copy, Box<NodeParameters>),
    Fill(Fill),
    Host {
        function: usize,
        data: usize,
    },
    Record(EventId),
    Wait(EventId),
    Child(Arc<Plan>),
    /// Memory that the graph allocates, at the same address in each launch.
    Allocate {
        address: u64,
        size: u64,
    },
    Free(u64),
    Nothing,
}

#[derive(Clone)]
pub struct Node {
    pub id: NodeId,
    pub command: Command,
    /// The call that added or last changed it, where its faults are reported.
    pub by: Caller,
    /// By position.
    pub dependencies: Vec<usize>,
    pub is_enabled: bool,
}

/// A graph's nodes, each after its dependencies.
#[derive(Clone)]
pub struct Plan(pub Vec<Node>);

impl Plan {
    fn allocated(&self) -> impl Iterator<Item = u64> {
        self.0.iter().filter_map(|node| match node.command {
            Command::Allocate { address, .. } => Some(address),
            _ => None,
        })
    }

    /// Only the driver's own launch can leave memory allocated, or free that of another graph.
    pub fn frees_just_what_it_allocates(&self) -> bool {
        let freed = self.0.iter().filter_map(|node| match node.command {
            Command::Free(address) => Some(address),
            _ => None,
        });
        let mut sides = [self.allocated().collect::<Vec<_>>(), freed.collect()];
        sides.iter_mut().for_each(|side| side.sort());
        sides[0] == sides[1]
    }

    /// Kernels can use a graph's memory outside the driver's own launch, but copies and memsets cannot.
    pub fn copies_own_memory(&self) -> bool {
        let is_own = |side: Side| {
            self.0.iter().any(|node| {
                matches!(node.command, Command::Allocate { address, size } if (address..address + size).contains(&side.address))
            })
        };
        self.allocated().next().is_some() && self.has_side(&is_own)
    }

    fn has_side(&self, test: &dyn Fn(Side) -> bool) -> bool {
        self.0.iter().any(|node| match &node.command {
            Command::Copy(copy, _) => test(copy.to) || test(copy.from),
            Command::Fill(fill) => test(fill.to),
            Command::Child(plan) => plan.has_side(test),
            _ => false,
        })
    }

    fn is_chain(&self) -> bool {
        let mut followers = self.0.iter().enumerate().skip(1);
        followers.all(|(position, node)| node.dependencies.contains(&(position - 1)))
    }
}

/// Why a graph cannot be issued node by node, and so runs unchecked.
pub type Obstacle = &'static str;

struct Executable {
    plan: std::result::Result<Arc<Plan>, Obstacle>,
    /// Behind its latest launch, since its launches never overlap.
    latest: Option<EventId>,
}

#[derive(Default)]
pub struct Graphs {
    executables: FxHashMap<GraphExecId, Executable>,
    /// The calls that added nodes.
    pub origins: FxHashMap<NodeId, Caller>,
}

impl State {
    pub fn set_plan(&mut self, id: GraphExecId, plan: std::result::Result<Plan, Obstacle>) {
        let latest = self.graphs.executables.remove(&id).and_then(|old| old.latest);
        self.graphs.executables.insert(id, Executable { plan: plan.map(Arc::new), latest });
    }

    /// Follows a change to a node of an executable graph.
    pub fn change_node(
        &mut self,
        id: GraphExecId,
        node: NodeId,
        change: impl FnOnce(&mut Node) -> std::result::Result<(), Obstacle>,
    ) {
        let Some(Executable { plan: held, .. }) = self.graphs.executables.get_mut(&id) else {
            return;
        };
        let Ok(plan) = held else { return };
        let found = Arc::make_mut(plan).0.iter_mut().find(|own| own.id == node);
        if let Err(obstacle) =
            found.map_or(Err("a change to one of its nodes was not followed"), change)
        {
            *held = Err(obstacle);
        }
    }

    /// A graph's memory stays known from launch to launch, and counts as written. Where its
    /// allocations use the same addresses in turn, they count as one.
    fn note_graph_memory(&mut self, address: u64, size: u64, stream: Stream, by: &Caller) {
        let (mut start, mut end) = (address, address + size);
        while let Some(other) = self.host.allocations.overlapping(start, end - start) {
            let Region { id, base, size, .. } = other.region;
            if other.family != Family::Mapped {
                if base <= start && end <= base + size {
                    return;
                }
                (start, end) = (start.min(base), end.max(base + size));
            }
            self.vacate(id);
        }
        let (family, call) = (Family::StreamOrdered(PoolId::default()), by.site.clone());
        let request = Request::new(end - start, MemoryKind::Device, family, stream.context, call);
        self.insert(start, 0, request, false);
    }

    pub fn origins(&mut self) -> &mut FxHashMap<NodeId, Caller> {
        &mut self.graphs.origins
    }

    /// Notes the call that has just added a node to a stream's capture.
    pub fn note_captured(&mut self, stream: StreamId, by: Caller) {
        let (mut tails, mut count, mut graph) = (std::ptr::null(), 0, Default::default());
        let asked = real::cuStreamGetCaptureInfo_v2(
            stream, &mut 0, &mut 0, &mut graph, &mut tails, &mut count,
        );
        if asked.is_ok() && count == 1 {
            // SAFETY: the driver keeps the array until the stream is next used.
            self.graphs.origins.insert(unsafe { *tails }, by);
        }
    }
}

impl Card {
    pub fn forget_plan(&self, id: GraphExecId) {
        let Some(Executable { plan, latest }) = self.lock().graphs.executables.remove(&id) else {
            return;
        };
        let allocated: Vec<u64> = plan.iter().flat_map(|plan| plan.allocated()).collect();
        if let Some(latest) = latest {
            // The driver does not know that its nodes are running, and takes back what they use.
            _ = real::cuEventSynchronize(latest);
            _ = real::cuEventDestroy_v2(latest);
            let mut state = self.lock();
            state.set_event(latest, None);
            for address in allocated {
                let known = state.host.allocations.live_at(address).map(|found| found.region.id);
                known.into_iter().for_each(|id| state.vacate(id));
            }
        }
    }

    /// `original` has the driver launch the graph. `report` takes the refusal of a node, which is left out.
    pub fn launch_graph(
        &self,
        id: GraphExecId,
        stream: Stream,
        by: &Caller,
        original: impl FnOnce() -> Result,
        report: &dyn Fn(Failure, &Caller),
    ) -> Result {
        const UNTIMED: u32 = 2;
        if self.reporter.is_dormant() {
            return self.launch_dormant(stream, by, original);
        }
        let known =
            self.lock().graphs.executables.get(&id).map(|own| (own.plan.clone(), own.latest));
        let (plan, latest) = match known.unwrap_or((Err("its origin is unknown"), None)) {
            (Ok(plan), latest) => (plan, latest),
            (Err(obstacle), _) => {
                original()?;
                self.lock().reporter.count_launch(false);
                self.note_opaque(
                    format!("a graph ran unchecked, since {obstacle}"),
                    Some(stream),
                    by,
                );
                return Ok(());
            }
        };
        let latest = latest.map_or_else(|| get(|out| real::cuEventCreate(out, UNTIMED)), Ok)?;
        self.lock().graphs.executables.entry(id).and_modify(|own| own.latest = Some(latest));
        self.run(&Command::Wait(latest), stream, by, report)?;
        if plan.allocated().next().is_some() {
            // This maps the memory of all its allocations.
            real::cuGraphUpload(id, stream.handle)?;
        }
        self.replay(&plan, stream, report)?;
        self.run(&Command::Record(latest), stream, by, report)
    }

    /// The nodes run one after another, but count as ordered only by their dependencies.
    fn replay(&self, plan: &Plan, stream: Stream, report: &dyn Fn(Failure, &Caller)) -> Result {
        let run = |node: &Node, stream| {
            let command = if node.is_enabled { &node.command } else { &Command::Nothing };
            match self.run(command, stream, &node.by, report) {
                Err(refused @ Failure::Refused(_)) => report(refused, &node.by),
                other => other?,
            }
            Ok(())
        };
        if plan.is_chain() {
            return plan.0.iter().try_for_each(|node| run(node, stream));
        }
        let (start, mut ends) = (self.lock().host.order.frontier(stream.id), Vec::<Clock>::new());
        for node in &plan.0 {
            let mut state = self.lock();
            let order = &mut state.host.order;
            let branch = Stream { id: StreamId(order.next_seq().0), ..stream };
            order.add_stream(branch.id, stream.context, StreamKind::NonBlocking);
            let before = node.dependencies.iter().map(|&position| &ends[position]);
            before.chain([&start]).for_each(|clock| order.wait(branch.id, clock));
            drop(state);
            let result = run(node, branch);
            let order = &mut self.lock().host.order;
            let end = order.frontier(branch.id);
            order.remove_stream(branch.id);
            order.wait(stream.id, &end);
            ends.push(end);
            result?;
        }
        Ok(())
    }

    fn run(
        &self,
        command: &Command,
        stream: Stream,
        by: &Caller,
        report: &dyn Fn(Failure, &Caller),
    ) -> Result {
        let on = stream.handle;
        match *command {
            Command::Kernel { ref launch, ref parameters } => {
                let Configuration { grid, block, dynamic_shared_bytes, .. } = launch.configuration;
                self.launch(launch, &|_, _| Ok(parameters.clone()), stream, by, || {
                    let (code, parameters) = (Code(launch.function.0), parameters.clone());
                    let dispatch = Dispatch { code, grid, block, dynamic_shared_bytes, parameters };
                    Ok(private::launch(on, &dispatch, &launch.attributes)?)
                })
            }
            Command::Copy(copy, ref description) => {
                // A call reads pageable memory at once, and a node only when its turn comes.
                if copy.from.may_be_pageable
                    && self.lock().host.allocations.live_at(copy.from.address).is_none()
                {
                    real::cuStreamSynchronize(on)?;
                }
                // SAFETY: the program has promised that the node's memory is valid at each launch.
                let call =
                    || Ok(unsafe { real::cuMemcpy3DAsync_v2(description.as_ptr().cast(), on) }?);
                self.copy(copy, stream, Timing::Asynchronous, by, call)
            }
            Command::Fill(fill) => {
                self.fill(fill, stream, Timing::Asynchronous, by, || Ok(memset(fill, on)?))
            }
            Command::Host { function, data } => {
                // SAFETY: the program gave the function and its argument to be called like this.
                let call = || Ok(unsafe { real::cuLaunchHostFunc(on, function, data) }?);
                self.signal(None, stream, by, call)
            }
            Command::Record(event) => {
                self.record(event, stream, || Ok(real::cuEventRecord(event, on)?))
            }
            Command::Wait(event) => {
                self.join(stream, event, || Ok(real::cuStreamWaitEvent(on, event, 0)?))
            }
            Command::Child(ref plan) => self.replay(plan, stream, report),
            Command::Allocate { address, size } => {
                self.lock().note_graph_memory(address, size, stream, by);
                Ok(())
            }
            Command::Free(_) | Command::Nothing => Ok(()),
        }
    }
}

fn memset(Fill { to, extent, value, element_bytes }: Fill, on: StreamId) -> real::Outcome {
    let Extent { width, height, .. } = extent;
    let (address, pitch, count) = (to.address, to.pitch.row.max(width), width / element_bytes);
    match element_bytes {
        1 => real::cuMemsetD2D8Async(address, pitch, value as u8, count, height, on),
        2 => real::cuMemsetD2D16Async(address, pitch, value as u16, count, height, on),
        _ => real::cuMemsetD2D32Async(address, pitch, value, count, height, on),
    }
}
