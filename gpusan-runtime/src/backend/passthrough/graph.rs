//! Graphs. The program's stay as it built them, so it can inspect and update them, and a launch
//! submits their nodes one by one, each checked like the call that it stands for.

use std::sync::Arc;

use gpusan_core::memory::{MemoryKind, Region};
use rustc_hash::FxHashMap;

use super::graph_memory::GRAPH_FAMILY;
use super::read_graph::{Reading, nodes};
use super::real::{self, get};
use super::views::CapturedViews;
use super::{Card, CardState};
use crate::backend::ApiCall;
use crate::error::Result;
use crate::model::allocations::{Family, NewAllocation};
use crate::model::command::Command;
use crate::model::graph::{Node, Plan};
use crate::model::order::{Position, StreamRef};
use crate::model::submit::Timing;
use crate::model::{CallSite, ContextId, EventId, GraphExecId, GraphId, NodeId, StreamId};

/// What is known of an executable graph.
struct Followed {
    plan: Reading<Arc<Plan>>,
    /// Behind its latest launch, since its launches never overlap.
    latest: Option<EventId>,
}

#[derive(Default)]
pub struct Graphs {
    executables: FxHashMap<GraphExecId, Followed>,
    /// The calls that added nodes.
    pub origins: FxHashMap<NodeId, CallSite>,
    pub(super) views: FxHashMap<NodeId, CapturedViews>,
}

impl CardState {
    /// Follows a change to a node of an executable graph.
    pub fn change_node(
        &mut self,
        id: GraphExecId,
        node: NodeId,
        change: impl FnOnce(&mut Node) -> Reading<()>,
    ) {
        let Some(Followed { plan: held, .. }) = self.graphs.executables.get_mut(&id) else {
            return;
        };
        let Ok(plan) = held else { return };
        let found = Arc::make_mut(plan).node(node);
        if let Err(obstacle) =
            found.map_or(Err("a change to one of its nodes was not followed"), change)
        {
            *held = Err(obstacle);
        }
    }

    /// A graph's memory stays known from launch to launch, and counts as written. Where its
    /// allocations use the same addresses in turn, they count as one.
    pub(super) fn note_graph_memory(
        &mut self,
        address: u64,
        size: u64,
        context: ContextId,
        by: &CallSite,
    ) {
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
        let (family, call) = (GRAPH_FAMILY, by.clone());
        let request = NewAllocation::new(end - start, MemoryKind::Device, family, context, call);
        self.insert(start, 0, request, false);
    }

    /// Notes the call that has added a node.
    pub fn note_node(&mut self, node: NodeId, by: CallSite) {
        self.graphs.origins.insert(node, by);
    }

    pub fn forget_graph(&mut self, graph: GraphId) {
        for node in nodes(graph).iter().flatten() {
            self.graphs.origins.remove(node);
            self.graphs.views.remove(node);
        }
    }

    /// Notes the call that has just added a node to a stream's capture.
    pub fn note_captured(&mut self, stream: StreamId, by: CallSite) {
        self.graphs.origins.extend(last_captured(stream).map(|node| (node, by)));
    }
}

/// The node that has just been added to a stream's capture.
pub(super) fn last_captured(stream: StreamId) -> Option<NodeId> {
    let (mut tails, mut count, mut graph) = (std::ptr::null(), 0, Default::default());
    let asked =
        real::cuStreamGetCaptureInfo_v2(stream, &mut 0, &mut 0, &mut graph, &mut tails, &mut count);
    // SAFETY: the driver keeps the array until the stream is next used.
    (asked.is_ok() && count == 1).then(|| unsafe { *tails })
}

impl Card {
    /// Reads back the graph that the driver has just made or updated an executable one from.
    pub fn follow_graph(&self, id: GraphExecId, graph: GraphId, by: &CallSite) {
        let plan = self.read_plan(graph, by).map(Arc::new);
        let executables = &mut self.lock().graphs.executables;
        let latest = executables.remove(&id).and_then(|old| old.latest);
        executables.insert(id, Followed { plan, latest });
    }

    pub fn forget_plan(&self, id: GraphExecId) {
        let Some(Followed { plan, latest }) = self.lock().graphs.executables.remove(&id) else {
            return;
        };
        if let Some(latest) = latest {
            // The driver does not know that its nodes are running, and takes back what they use.
            _ = real::cuEventSynchronize(latest);
            _ = real::cuEventDestroy_v2(latest);
            let mut state = self.lock();
            state.set_event(latest, None);
            for (address, _) in plan.iter().flat_map(|plan| plan.allocations()) {
                let known = state.host.allocations.live_at(address).map(|found| found.region.id);
                known.into_iter().for_each(|id| state.vacate(id));
            }
        }
    }

    /// The nodes run one after another, but count as ordered only by their dependencies.
    pub fn launch_graph(
        &self,
        id: GraphExecId,
        stream: StreamRef,
        call: &ApiCall,
        by: &CallSite,
    ) -> Result {
        const UNTIMED: u32 = 2;
        if self.reporter.is_dormant() {
            return self.launch_dormant(stream, call, by);
        }
        let known =
            self.lock().graphs.executables.get(&id).map(|own| (own.plan.clone(), own.latest));
        let (plan, latest) = known.unwrap_or((Err("its origin is unknown"), None));
        let plan = match plan {
            Ok(plan) => plan,
            Err(why) => {
                let what = format!("a graph ran unchecked, since {why}");
                return self.launch_opaque(what, stream, call, by);
            }
        };
        let latest = latest.map_or_else(|| get(|out| real::cuEventCreate(out, UNTIMED)), Ok)?;
        self.lock().graphs.executables.entry(id).and_modify(|own| own.latest = Some(latest));
        let position = Position::end_of(stream);
        let run = |command| self.forwarder(None).submit(command, by, &position, Timing::InGraph);
        run(Command::WaitEvent(latest))?;
        if plan.allocations().next().is_some() {
            // This maps the memory of all its allocations.
            real::cuGraphUpload(id, stream.handle)?;
        }
        run(Command::Graph(plan))?;
        run(Command::RecordEvent(latest)).map(drop)
    }
}
