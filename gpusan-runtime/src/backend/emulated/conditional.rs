//! Conditional handles, and the graphs that are the bodies of their nodes.

use gpusan_core::memory::MemoryKind;

use super::Driver;
use crate::abi::Out;
use crate::abi::node::ConditionalNode;
use crate::error::{Refusal, Result, require};
use crate::model::allocations::{Family, NewAllocation};
use crate::model::command::Command;
use crate::model::conditional::{Conditional, ConditionalKind};
use crate::model::graph::{Graph, Plan};
use crate::model::{CallSite, ContextId, GraphId};

const ASSIGN_DEFAULT: u32 = 1;
const MOST_BODIES: u32 = 1 << 16;

pub struct Condition {
    graph: GraphId,
    default: Option<u32>,
    has_node: bool,
}

fn bodies(graph: &Graph) -> impl Iterator<Item = GraphId> {
    graph.nodes.values().flat_map(|node| match &node.command {
        Command::Conditional(own) => own.graphs.to_vec(),
        _ => Vec::new(),
    })
}

/// Whether a body may hold all of its nodes.
fn suits_body(plan: &Plan) -> bool {
    use Command::{Conditional, Copy, Fill, Graph, Kernel, Nothing, Routine};
    plan.nodes().all(|node| match &node.command {
        Graph(child) => suits_body(child),
        other => {
            matches!(other, Kernel(_) | Routine(_) | Copy(_) | Fill(_) | Conditional(_) | Nothing)
        }
    })
}

impl Driver {
    pub fn create_condition(
        &mut self,
        graph: GraphId,
        default: u32,
        flags: u32,
        call: CallSite,
    ) -> Result<u64> {
        self.graph(graph)?;
        require!(flags <= ASSIGN_DEFAULT, "{flags:#x} is no valid set of flags");
        let request = NewAllocation::new(
            4,
            MemoryKind::Condition,
            Family::Variable,
            ContextId::default(),
            call,
        );
        let (handle, default) =
            (self.allocate(request)?.base, (flags == ASSIGN_DEFAULT).then_some(default));
        self.conditions.insert(handle, Condition { graph, default, has_node: false });
        Ok(handle)
    }

    /// Makes a node's empty bodies, and tells the program of them.
    pub(super) fn conditional(&mut self, out: Out<ConditionalNode>) -> Result<Conditional> {
        let given @ ConditionalNode { handle, size, .. } = out.get()?;
        let (kind, most) = match given.kind {
            0 => (ConditionalKind::If, 2),
            1 => (ConditionalKind::While, 1),
            2 => (ConditionalKind::Switch, MOST_BODIES),
            other => {
                return Err(Refusal::invalid(format!("there is no type of condition {other}")));
            }
        };
        require!(
            (1..=most).contains(&size),
            "the node has {size} bodies, and may have 1 to {most}"
        );
        let condition = self.conditions.get_mut(&handle);
        let condition =
            condition.ok_or_else(|| Refusal::invalid("there is no such conditional handle"))?;
        require!(
            !std::mem::replace(&mut condition.has_node, true),
            "another node has the conditional handle"
        );
        let default = condition.default;
        let graphs = (0..size).map(|_| self.graphs.add(Graph::default())).collect();
        let node = Conditional { handle, default, kind, graphs, bodies: Vec::new() };
        out.set(ConditionalNode { graphs: node.graphs.as_ptr(), ..given }).map(|()| node)
    }

    /// The graph that has this one as the body of a node.
    pub(super) fn parent_of(&self, id: GraphId) -> Option<GraphId> {
        let mut graphs = self.graphs.iter().filter(|_| !self.conditions.is_empty());
        graphs.find(|(_, graph)| bodies(graph).any(|body| body == id)).map(|(parent, _)| parent)
    }

    /// Takes back a new node whose handle was made for an unrelated graph.
    pub(super) fn check_place(&mut self, node: &Conditional, graph: GraphId) -> Result {
        let root = |id| std::iter::successors(Some(id), |&id| self.parent_of(id)).last();
        if root(self.conditions[&node.handle].graph) == root(graph) {
            return Ok(());
        }
        self.conditions.entry(node.handle).and_modify(|own| own.has_node = false);
        node.graphs.iter().for_each(|&body| self.remove_graph(body));
        Err(Refusal::invalid("the conditional handle belongs to another graph"))
    }

    /// For a graph that is to be cloned, or to be the child of another.
    pub fn check_unconditional(&mut self, id: GraphId) -> Result {
        let has_none = bodies(self.graph(id)?).next().is_none();
        require!(CUDA_ERROR_NOT_SUPPORTED: has_none, "a graph with a conditional node cannot be copied");
        Ok(())
    }

    /// Orders a graph's nodes, and those of its bodies.
    pub fn plan(&mut self, id: GraphId) -> Result<Plan> {
        let has_nodes = self.conditions.values().all(|own| own.has_node || own.graph != id);
        require!(has_nodes, "a conditional handle of the graph belongs to no node");
        let mut graph = self.graph(id)?.clone();
        for node in graph.nodes.values_mut() {
            let Command::Conditional(own) = &mut node.command else { continue };
            for &body in own.graphs.iter() {
                let body = self.plan(body)?;
                require!(
                    suits_body(&body),
                    "a conditional node's body may hold only kernels, copies, memsets and graphs"
                );
                own.bodies.push(body.into());
            }
        }
        graph.plan()
    }

    /// Removes a graph, with its bodies and its handles.
    pub(super) fn remove_graph(&mut self, id: GraphId) {
        if let Ok(graph) = self.graphs.remove(id) {
            bodies(&graph).for_each(|body| self.remove_graph(body));
            self.conditions.retain(|_, condition| condition.graph != id);
        }
    }
}
