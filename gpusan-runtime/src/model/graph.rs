//! Graphs of commands, and the order in which a launch submits their nodes.

use std::collections::BTreeSet;
use std::mem::discriminant;

use cudarc::driver::sys::CUgraphExecUpdateResult as UpdateResult;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::command::Command;
use super::{CallSite, NodeId, new_handle};
use crate::error::{Refusal, Result, require};

/// `CUgraphEdgeData`. All zeros is a full dependency; any other lets the later kernel start early.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub struct EdgeData {
    from_port: u8,
    to_port: u8,
    kind: u8,
    reserved: [u8; 5],
}

impl EdgeData {
    pub const PROGRAMMATIC: Self = Self { from_port: 1, to_port: 0, kind: 1, reserved: [0; 5] };

    pub fn is_full(self) -> bool {
        self == Self::default()
    }
}

#[derive(Clone)]
pub struct Node {
    pub command: Command,
    /// The call that added or last changed it, where its faults are reported.
    pub call: CallSite,
    pub dependencies: Vec<NodeId>,
    /// Those of them that are not full.
    loose_edges: Vec<(NodeId, EdgeData)>,
    pub is_enabled: bool,
    /// The node that it is a clone of.
    pub original: Option<NodeId>,
}

impl Node {
    pub fn new(command: Command, call: CallSite, dependencies: Vec<NodeId>) -> Self {
        Self {
            command,
            call,
            dependencies,
            loose_edges: Vec::new(),
            is_enabled: true,
            original: None,
        }
    }

    pub fn edge_from(&self, from: NodeId) -> EdgeData {
        self.loose_edges.iter().find(|edge| edge.0 == from).map(|edge| edge.1).unwrap_or_default()
    }

    /// Gives it other parameters.
    pub fn set(&mut self, command: Command, call: CallSite) -> Result {
        let is_alike = discriminant(&self.command) == discriminant(&command);
        require!(is_alike, "the node is of another type");
        (self.command, self.call) = (command, call);
        Ok(())
    }
}

#[derive(Clone, Default)]
pub struct Graph {
    /// In the order in which they were added.
    pub nodes: IndexMap<NodeId, Node, FxBuildHasher>,
}

/// A graph in which each node comes after its dependencies.
#[derive(Clone)]
pub struct Plan(Graph);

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
        let dependencies = &mut self.nodes[&to].dependencies;
        require!(
            from != to && !dependencies.contains(&from),
            "the dependency exists, or joins a node to itself"
        );
        dependencies.push(from);
        self.nodes[&to].loose_edges.retain(|edge| edge.0 != from);
        Ok(())
    }

    /// Whether an edge between the two may be other than full.
    pub fn are_kernels(&self, nodes: [NodeId; 2]) -> bool {
        let is_kernel =
            |node: &Node| matches!(node.command, Command::Kernel(_) | Command::Routine(_));
        nodes.iter().all(|id| self.nodes.get(id).is_some_and(is_kernel))
    }

    /// Gives a new edge its data. If that is not valid, the edge is taken out again.
    pub fn describe_edge(&mut self, from: NodeId, to: NodeId, data: EdgeData) -> Result {
        if data.is_full() {
            return Ok(());
        }
        let EdgeData { from_port, to_port, kind, reserved } = data;
        let is_known = from_port <= 2 && to_port == 0 && kind <= 1 && reserved == [0; 5];
        if !is_known || !self.are_kernels([from, to]) {
            self.remove_edge(from, to)?;
            return Err(Refusal::invalid(
                "an edge has no such port or type, or does not join two kernels",
            ));
        }
        self.nodes[&to].loose_edges.push((from, data));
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
        self.nodes.shift_remove(&id);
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

    fn index_of(&self, node: &NodeId) -> usize {
        self.nodes.get_index_of(node).expect("an edge joins nodes of its graph")
    }

    pub fn duplicate(&self) -> Graph {
        let ids: Vec<NodeId> = self.nodes.keys().map(|_| new_handle()).collect();
        let nodes = self.nodes.iter().zip(&ids).map(|((old, node), new)| {
            let dependencies = node.dependencies.iter().map(|from| ids[self.index_of(from)]);
            let edges = node.dependencies.iter().map(|&from| node.edge_from(from));
            let loose_edges =
                dependencies.clone().zip(edges).filter(|it| !it.1.is_full()).collect();
            let (dependencies, original) = (dependencies.collect(), Some(*old));
            (*new, Node { dependencies, loose_edges, original, ..node.clone() })
        });
        Graph { nodes: nodes.collect() }
    }

    /// Keeps the order in which nodes were added as far as their dependencies allow.
    pub fn plan(&self) -> Result<Plan> {
        let mut dependents = vec![Vec::new(); self.nodes.len()];
        for (from, to) in self.edges() {
            dependents[self.index_of(&from)].push(self.index_of(&to));
        }
        let mut missing: Vec<_> = self.nodes.values().map(|node| node.dependencies.len()).collect();
        let mut ready: BTreeSet<_> = (0..missing.len()).filter(|&at| missing[at] == 0).collect();
        let mut sorted = Graph::default();
        while let Some(index) = ready.pop_first() {
            sorted.nodes.extend(self.nodes.get_index(index).map(|(id, node)| (*id, node.clone())));
            for &dependent in &dependents[index] {
                missing[dependent] -= 1;
                ready.extend((missing[dependent] == 0).then_some(dependent));
            }
        }
        require!(sorted.nodes.len() == self.nodes.len(), "the graph has a cycle");
        Ok(Plan(sorted))
    }
}

impl Plan {
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.0.nodes.values()
    }

    /// The indices of the nodes that one of its nodes depends on.
    pub fn dependencies(&self, node: &Node) -> impl Iterator<Item = usize> {
        node.dependencies.iter().map(|id| self.0.index_of(id))
    }

    /// Whether each node depends on the one before it, as in a stream.
    pub fn is_chain(&self) -> bool {
        let mut pairs = self.0.nodes.keys().zip(self.nodes().skip(1));
        pairs.all(|(before, node)| node.dependencies.contains(before))
    }

    /// The address and size of the memory that each of its allocation nodes makes.
    pub fn allocations(&self) -> impl Iterator<Item = (u64, u64)> {
        self.nodes().filter_map(|node| match node.command {
            Command::Allocate { address, size } => Some((address, size)),
            _ => None,
        })
    }

    /// Its copy of a node of the graph that it was made from.
    pub fn node(&mut self, id: NodeId) -> Result<&mut Node> {
        let found = self.0.nodes.get_mut(&id);
        found.ok_or_else(|| Refusal::invalid("the node is not in the executable graph"))
    }

    /// Takes the parameters of a graph of the same shape, or says where the shape differs.
    pub fn update(&mut self, new: &Plan) -> std::result::Result<(), (UpdateResult, NodeId)> {
        let topology = |plan: &Plan| -> Vec<Vec<usize>> {
            plan.nodes().map(|node| plan.dependencies(node).collect()).collect()
        };
        if topology(self) != topology(new) {
            let why = UpdateResult::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
            return Err((why, NodeId::default()));
        }
        let mut updated = self.clone();
        for (old, (id, new)) in updated.0.nodes.values_mut().zip(&new.0.nodes) {
            let why = UpdateResult::CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
            old.set(new.command.clone(), new.call.clone()).map_err(|_| (why, *id))?;
        }
        *self = updated;
        Ok(())
    }
}
