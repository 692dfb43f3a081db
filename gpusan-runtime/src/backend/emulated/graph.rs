//! The handles of graphs, their nodes and executable graphs.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Driver;
use super::handles::as_invalid_value;
use crate::abi::Description;
use crate::error::{Refusal, Result, require};
use crate::model::clock::Clock;
use crate::model::command::Command;
use crate::model::graph::{Graph, Node, Plan};
use crate::model::launch::{KernelLaunch, LaunchAttribute};
use crate::model::order::{Position, StreamRef};
use crate::model::submit::{Timing, submit};
use crate::model::transfer::Fill;
use crate::model::{CallSite, GraphExecId, GraphId, NodeId, new_handle};

const AUTO_FREE_ON_LAUNCH: u64 = 1;
const DEVICE_LAUNCH: u64 = 4;
const ALL_FLAGS: u64 = 15;

pub struct Executable {
    plan: Arc<Plan>,
    pub flags: u64,
    /// Its launches never overlap.
    last_launch: Clock,
}

impl Executable {
    pub fn plan(&mut self) -> &mut Plan {
        Arc::make_mut(&mut self.plan)
    }
}

impl Driver {
    pub fn graph(&mut self, id: GraphId) -> Result<&mut Graph> {
        self.graphs.get_mut(id).map_err(as_invalid_value)
    }

    pub fn destroy_graph(&mut self, id: GraphId) -> Result {
        self.graph(id)?;
        require!(CUDA_ERROR_ILLEGAL_STATE: self.capture_of(id).is_none(), "the graph is being captured into");
        require!(
            self.parent_of(id).is_none(),
            "the graph is a conditional node's body, and ends with that"
        );
        self.remove_graph(id);
        Ok(())
    }

    pub fn executable(&mut self, id: GraphExecId) -> Result<&mut Executable> {
        self.executables.get_mut(id).map_err(as_invalid_value)
    }

    /// The graph that holds a node.
    pub fn graph_of(&mut self, node: NodeId) -> Result<&mut Graph> {
        let found = self.graphs.iter().find(|(_, graph)| graph.nodes.contains_key(&node));
        let (id, _) = found
            .ok_or_else(|| Refusal::invalid("the node is null, destroyed or was never created"))?;
        self.graph(id)
    }

    pub fn node(&mut self, id: NodeId) -> Result<&mut Node> {
        Ok(&mut self.graph_of(id)?.nodes[&id])
    }

    pub fn add_node(
        &mut self,
        graph: GraphId,
        dependencies: &[NodeId],
        what: Description,
        call: CallSite,
    ) -> Result<NodeId> {
        let mut command = self.command(what, None)?;
        if let Command::Conditional(node) = &command {
            self.check_place(node, graph)?;
        }
        self.graph(graph)?.check_nodes(dependencies)?;
        let distinct: FxHashSet<_> = dependencies.iter().collect();
        require!(distinct.len() == dependencies.len(), "a dependency is given twice");
        self.check_for_graph(&mut command, &call)?;
        let id = new_handle();
        self.graph(graph)?.nodes.insert(id, Node::new(command, call, dependencies.to_vec()));
        Ok(id)
    }

    /// Changes a node of a graph, or its copy in an executable graph.
    pub fn set_node(
        &mut self,
        within: Option<GraphExecId>,
        id: NodeId,
        mut what: Description,
        call: CallSite,
    ) -> Result {
        // A kernel's attributes are no part of its parameters, and stay.
        if let Description::Kernel(given) = &mut what
            && let Command::Kernel(old) = &self.node_within(within, id)?.command
        {
            let is_event = |id| {
                matches!(
                    id,
                    LaunchAttribute::PROGRAMMATIC_EVENT | LaunchAttribute::COMPLETION_EVENT
                )
            };
            let kept = old.configuration.attributes.iter().filter(|it| !is_event(it.id));
            given.configuration.attributes = kept.copied().collect();
        }
        let mut command = self.command(what, None)?;
        self.check_for_graph(&mut command, &call)?;
        self.node_within(within, id)?.set(command, call)
    }

    fn node_within(&mut self, within: Option<GraphExecId>, id: NodeId) -> Result<&mut Node> {
        match within {
            Some(executable) => self.executable(executable)?.plan().node(id),
            None => self.node(id),
        }
    }

    pub fn kernel_node(&mut self, id: NodeId) -> Result<Arc<KernelLaunch>> {
        match &self.node(id)?.command {
            Command::Kernel(launch) => Ok(launch.clone()),
            Command::Routine(_) => {
                Err(Refusal::unsupported("the attributes of a library's kernel"))
            }
            _ => Err(Refusal::invalid("the node is no kernel")),
        }
    }

    pub fn set_attributes(&mut self, id: NodeId, attributes: Vec<LaunchAttribute>) -> Result {
        let launch = self.kernel_node(id)?;
        self.node(id)?.command = self.relaunch(&launch, attributes)?;
        Ok(())
    }

    pub fn instantiate(&mut self, graph: GraphId, flags: u64) -> Result<GraphExecId> {
        self.current()?;
        require!(CUDA_ERROR_NOT_SUPPORTED: self.parent_of(graph).is_none(), "the graph is a conditional node's body");
        let plan = Arc::new(self.plan(graph)?);
        if let Some(first) = plan.conditionals().first() {
            let has_it = |other: &Executable| {
                other.plan.conditionals().iter().any(|own| own.handle == first.handle)
            };
            require!(
                CUDA_ERROR_NOT_SUPPORTED: self.executables.handles_where(has_it).is_empty(),
                "a graph with a conditional node can have only one executable graph at a time"
            );
        }
        require!(flags <= ALL_FLAGS, "{flags:#x} is no valid set of flags");
        if flags & DEVICE_LAUNCH != 0 {
            require!(
                flags & AUTO_FREE_ON_LAUNCH == 0,
                "a graph that the device launches cannot free on launch"
            );
            return Err(Refusal::unsupported("graphs that are launched from the device"));
        }
        Ok(self.executables.add(Executable { plan, flags, last_launch: Clock::default() }))
    }

    pub fn launch_graph(&mut self, id: GraphExecId, stream: StreamRef, call: CallSite) -> Result {
        let Executable { plan, flags, last_launch } = self.executable(id)?;
        let (plan, flags, last_launch) = (plan.clone(), *flags, last_launch.clone());
        self.forbid_if_captured(stream)?;
        self.check_implicit_capture(stream)?;
        self.host.order.wait(stream.id, &last_launch);
        let position = Position::end_of(stream);
        for (address, _) in plan.allocations() {
            if self.host.allocations.live_at(address).is_some() {
                require!(
                    flags & AUTO_FREE_ON_LAUNCH != 0,
                    "the graph's memory from its last launch is not freed"
                );
                submit(self, Command::Free(address), &call, &position, Timing::InGraph)?;
            }
        }
        for node in plan.conditionals() {
            if let Some(default) = node.default {
                let fill = Fill::rows(node.handle, 0, default, 4, [1, 1])?;
                submit(self, Command::Fill(fill), &call, &position, Timing::InGraph)?;
            }
        }
        let command = Command::Graph(plan);
        let is_watched = self.host.has_watched(&command, true);
        let end = submit(self, command, &call, &position, Timing::InGraph)?;
        self.executable(id)?.last_launch = end.clone();
        self.advance(&end);
        if is_watched {
            self.await_footprint(&end);
        }
        Ok(())
    }
}
