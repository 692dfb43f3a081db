//! Graphs. A launch issues each node behind those that it depends on, so branches can race.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;
use std::sync::Arc;

use cudarc::driver::sys::CUgraphExecUpdateResult as UpdateResult;
use rustc_hash::{FxHashMap, FxHashSet};

use super::command::Command;
use super::handles::{as_invalid_value, new_handle};
use super::stream::StreamRef;
use super::{Driver, GraphExecId, GraphId, NodeId};
use crate::error::{Refusal, Result, require};
use crate::model::clock::Clock;
use crate::model::{CallSite, ContextId, Origin};

const AUTO_FREE_ON_LAUNCH: u64 = 1;
const DEVICE_LAUNCH: u64 = 4;
const ALL_FLAGS: u64 = 15;

#[derive(Clone)]
pub struct Node {
    pub command: Command,
    /// The call that added or last changed it, where its faults are reported.
    pub call: CallSite,
    pub dependencies: Vec<NodeId>,
    pub is_enabled: bool,
    /// The node that it is a clone of.
    pub original: Option<NodeId>,
}

#[derive(Default)]
pub struct Graph {
    /// In the order in which they were added.
    pub nodes: BTreeMap<NodeId, Node>,
}

/// A graph's nodes, each after its dependencies.
#[derive(Clone)]
pub struct Plan(Vec<(NodeId, Node)>);

pub struct Executable {
    plan: Arc<Plan>,
    pub flags: u64,
    /// Its launches never overlap.
    last_launch: Clock,
}

impl Graph {
    pub fn check_nodes(&self, nodes: &[NodeId]) -> Result {
        require!(
            nodes.iter().all(|node| self.nodes.contains_key(node)),
            "a node is not in the graph"
        );
        Ok(())
    }

    /// Each dependency, as the earlier node and the later one.
    pub fn edges(&self) -> impl Iterator<Item = (NodeId, NodeId)> {
        self.nodes.iter().flat_map(|(to, node)| node.dependencies.iter().map(|from| (*from, *to)))
    }

    pub fn add_edge(&mut self, from: NodeId, to: NodeId) -> Result {
        self.check_nodes(&[from, to])?;
        let dependencies = &mut self.nodes.get_mut(&to).expect("it was just checked").dependencies;
        require!(
            from != to && !dependencies.contains(&from),
            "the dependency exists, or joins a node to itself"
        );
        dependencies.push(from);
        Ok(())
    }

    pub fn remove_edge(&mut self, from: NodeId, to: NodeId) -> Result {
        let node = self.nodes.get_mut(&to).filter(|node| node.dependencies.contains(&from));
        node.ok_or_else(|| Refusal::invalid("there is no such dependency"))?
            .dependencies
            .retain(|id| *id != from);
        Ok(())
    }

    pub fn remove_node(&mut self, id: NodeId) {
        self.nodes.remove(&id);
        self.nodes.values_mut().for_each(|node| node.dependencies.retain(|from| *from != id));
    }

    /// Whether each of `nodes` is one of `ends` or comes before one.
    pub fn all_lead_to(&self, nodes: &[NodeId], ends: &[NodeId]) -> bool {
        let (mut reached, mut pending) = (FxHashSet::default(), ends.to_vec());
        while let Some(id) = pending.pop() {
            if reached.insert(id) {
                pending.extend(self.nodes.get(&id).into_iter().flat_map(|node| &node.dependencies));
            }
        }
        nodes.iter().all(|node| reached.contains(node))
    }

    pub fn duplicate(&self) -> Graph {
        let ids: BTreeMap<NodeId, NodeId> =
            self.nodes.keys().map(|id| (*id, new_handle())).collect();
        let nodes = self.nodes.iter().map(|(id, node)| {
            let dependencies = node.dependencies.iter().map(|from| ids[from]).collect();
            (ids[id], Node { dependencies, original: Some(*id), ..node.clone() })
        });
        Graph { nodes: nodes.collect() }
    }

    /// Keeps the order in which nodes were added as far as their dependencies allow.
    pub fn plan(&self) -> Result<Arc<Plan>> {
        let mut dependents = FxHashMap::<NodeId, Vec<NodeId>>::default();
        self.edges().for_each(|(from, to)| dependents.entry(from).or_default().push(to));
        let mut missing: FxHashMap<_, _> =
            self.nodes.iter().map(|(id, node)| (*id, node.dependencies.len())).collect();
        let mut ready: BTreeSet<_> =
            self.nodes.keys().copied().filter(|id| missing[id] == 0).collect();
        let mut sorted = Vec::new();
        while let Some(id) = ready.pop_first() {
            sorted.push((id, self.nodes[&id].clone()));
            for dependent in dependents.remove(&id).unwrap_or_default() {
                if *missing.entry(dependent).and_modify(|count| *count -= 1).or_default() == 0 {
                    ready.insert(dependent);
                }
            }
        }
        require!(sorted.len() == self.nodes.len(), "the graph has a cycle");
        Ok(Arc::new(Plan(sorted)))
    }
}

impl Plan {
    /// Each node's dependencies, by position.
    fn topology(&self) -> Vec<Vec<usize>> {
        let positions: FxHashMap<_, _> =
            self.0.iter().enumerate().map(|(at, (id, _))| (*id, at)).collect();
        self.0
            .iter()
            .map(|(_, node)| node.dependencies.iter().map(|id| positions[id]).collect())
            .collect()
    }
}

impl Executable {
    /// The copy of a node of the graph that this was made from.
    pub fn node(&mut self, id: NodeId) -> Result<&mut Node> {
        let found = Arc::make_mut(&mut self.plan).0.iter_mut().find(|(own, _)| *own == id);
        found
            .map(|(_, node)| node)
            .ok_or_else(|| Refusal::invalid("the node is not in the executable graph"))
    }

    /// Takes the parameters of a graph of the same shape, or says where the shape differs.
    pub fn update(&mut self, new: &Plan) -> std::result::Result<(), (UpdateResult, NodeId)> {
        if self.plan.topology() != new.topology() {
            return Err((
                UpdateResult::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED,
                NodeId::default(),
            ));
        }
        let differs = |(old, new): &(&(NodeId, Node), &(NodeId, Node))| {
            discriminant(&old.1.command) != discriminant(&new.1.command)
        };
        if let Some((_, (id, _))) = self.plan.0.iter().zip(&new.0).find(differs) {
            return Err((UpdateResult::CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED, *id));
        }
        for ((_, old), (_, new)) in Arc::make_mut(&mut self.plan).0.iter_mut().zip(&new.0) {
            (old.command, old.call) = (new.command.clone(), new.call.clone());
        }
        Ok(())
    }
}

impl Driver {
    pub fn graph(&mut self, id: GraphId) -> Result<&mut Graph> {
        self.graphs.get_mut(id).map_err(as_invalid_value)
    }

    pub fn destroy_graph(&mut self, id: GraphId) -> Result {
        self.graph(id)?;
        require!(CUDA_ERROR_ILLEGAL_STATE: self.capture_of(id).is_none(), "the graph is being captured into");
        self.graphs.remove(id).map(drop)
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
        Ok(self.graph_of(id)?.nodes.get_mut(&id).expect("the graph holds the node"))
    }

    pub fn add_node(
        &mut self,
        graph: GraphId,
        dependencies: &[NodeId],
        command: Command,
        call: CallSite,
    ) -> Result<NodeId> {
        self.graph(graph)?.check_nodes(dependencies)?;
        let distinct: FxHashSet<_> = dependencies.iter().collect();
        require!(distinct.len() == dependencies.len(), "a dependency is given twice");
        self.check_for_graph(&command)?;
        let (id, dependencies) = (new_handle(), dependencies.to_vec());
        self.graph(graph)?
            .nodes
            .insert(id, Node { command, call, dependencies, is_enabled: true, original: None });
        Ok(id)
    }

    /// Changes a node of a graph, or its copy in an executable graph.
    pub fn set_node(
        &mut self,
        within: Option<GraphExecId>,
        id: NodeId,
        command: Command,
        call: CallSite,
    ) -> Result {
        self.check_for_graph(&command)?;
        let node = match within {
            Some(executable) => self.executable(executable)?.node(id)?,
            None => self.node(id)?,
        };
        require!(
            discriminant(&node.command) == discriminant(&command),
            "the node is of another type"
        );
        (node.command, node.call) = (command, call);
        Ok(())
    }

    pub fn instantiate(&mut self, graph: GraphId, flags: u64) -> Result<GraphExecId> {
        self.current()?;
        let plan = self.graph(graph)?.plan()?;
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
        let (plan, flags, mut after) = (plan.clone(), *flags, last_launch.clone());
        self.forbid_if_captured(stream)?;
        self.check_implicit_capture(stream)?;
        after.join(&self.host.order.frontier(stream.id));
        for (_, node) in &plan.0 {
            if let Command::Allocate { address, .. } = node.command
                && self.host.allocations.live_at(address).is_some()
            {
                require!(
                    flags & AUTO_FREE_ON_LAUNCH != 0,
                    "the graph's memory from its last launch is not freed"
                );
                after = self.issue_free(address, &call, stream.context, after)?;
            }
        }
        let done = self.issue_plan(&plan, stream.context, after);
        self.executable(id)?.last_launch = done.clone();
        self.host.order.wait(stream.id, &done);
        self.advance(&done);
        Ok(())
    }

    /// A node that is refused, as when its memory is freed by now, is reported and left out.
    pub(super) fn issue_plan(&mut self, plan: &Plan, context: ContextId, start: Clock) -> Clock {
        let mut ends = FxHashMap::<NodeId, Clock>::default();
        let mut end = start.clone();
        for (id, node) in &plan.0 {
            let mut clock = start.clone();
            node.dependencies.iter().for_each(|dependency| clock.join(&ends[dependency]));
            let command = if node.is_enabled { &node.command } else { &Command::Nothing };
            match self.issue(command, &node.call, context, clock.clone()) {
                Ok(done) => clock = done,
                Err(refusal) => {
                    if let Some(fault) = refusal.into_fault("cuGraphLaunch", true) {
                        self.host.report(fault, Origin::call(node.call.clone()));
                    }
                }
            }
            end.join(&clock);
            ends.insert(*id, clock);
        }
        end
    }
}
