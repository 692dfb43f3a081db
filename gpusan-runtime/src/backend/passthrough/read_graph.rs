//! Reads a graph back from the driver.

use std::ptr::null_mut;
use std::sync::Arc;

use super::Card;
use super::context::current;
use super::real::{self, DriverResult, NodeParameters, get};
use crate::abi::node::{AnyNode, kind};
use crate::abi::{Describe, Description, In};
use crate::error;
use crate::model::command::Command;
use crate::model::graph::{Graph, Node, Plan};
use crate::model::host_buffers;
use crate::model::launch::LaunchAttribute;
use crate::model::{CallSite, GraphId, NodeId};

/// The error says why a graph cannot be submitted node by node, and so runs unchecked.
pub type Reading<T> = Result<T, &'static str>;

fn unreadable<E>(_: E) -> &'static str {
    "one of its nodes cannot be read"
}

pub fn nodes(graph: GraphId) -> DriverResult<Vec<NodeId>> {
    // SAFETY: the first call only counts, and the second has room for that many.
    unsafe {
        let mut count = get(|count| real::cuGraphGetNodes(graph, null_mut(), count))?;
        let mut nodes = vec![NodeId::default(); count];
        if count > 0 {
            real::cuGraphGetNodes(graph, nodes.as_mut_ptr(), &mut count)?;
        }
        Ok(nodes)
    }
}

/// Each dependency, as the earlier node and the later one.
fn edges(graph: GraphId) -> DriverResult<Vec<(NodeId, NodeId)>> {
    // Only the newer call gives the edges that carry data, which a launch in order satisfies too.
    let ask = |from, to, data, count: &mut usize| {
        // SAFETY: the arrays are null, or have room for `count`.
        unsafe {
            real::cuGraphGetEdges_v2(graph, from, to, data, count)
                .or_else(|_| real::cuGraphGetEdges(graph, from, to, count))
        }
    };
    let mut count = get(|count| ask(null_mut(), null_mut(), null_mut(), count))?;
    let [mut from, mut to] = [(); 2].map(|()| vec![NodeId::default(); count]);
    if count > 0 {
        ask(from.as_mut_ptr(), to.as_mut_ptr(), vec![0; count].as_mut_ptr(), &mut count)?;
    }
    Ok(from.into_iter().zip(to).collect())
}

impl Card {
    /// `by` stands for the calls that added nodes out of our sight.
    pub(super) fn read_plan(&self, id: GraphId, by: &CallSite) -> Reading<Plan> {
        let (mut graph, mut freed) = (Graph::default(), Vec::new());
        for node in nodes(id).map_err(unreadable)? {
            let by = self.lock().graphs.origins.get(&node).unwrap_or(by).clone();
            let mut command = self.read_node(node, &by)?;
            self.lock().graphs.views.get(&node).inspect(|views| views.restore(&mut command));
            // A graph's memory stays known from launch to launch.
            if let Command::Free(address) = command {
                freed.push(address);
                command = Command::Nothing;
            }
            graph.nodes.insert(node, Node::new(command, by, Vec::new()));
        }
        for (from, to) in edges(id).map_err(unreadable)? {
            // Two edges that differ only in their data are one dependency.
            _ = graph.add_edge(from, to);
        }
        let plan = graph.plan().map_err(unreadable)?;
        check_memory(&plan, freed).map(|()| plan)
    }

    /// Has the driver fill in a `CUgraphNodeParams`, by the call for the node's type.
    fn read_node(&self, id: NodeId, by: &CallSite) -> Reading<Command> {
        type Ask = fn(NodeId, &mut NodeParameters) -> DriverResult;
        let kind = get(|out| real::cuGraphNodeGetType(id, out)).map_err(unreadable)?;
        let ask: Ask = match kind {
            kind::KERNEL => |id, out| {
                real::cuGraphKernelNodeGetParams_v2(id, out)
                    .or_else(|_| real::cuGraphKernelNodeGetParams(id, out))
            },
            kind::COPY => real::cuGraphMemcpyNodeGetParams,
            kind::FILL => real::cuGraphMemsetNodeGetParams,
            kind::HOST => real::cuGraphHostNodeGetParams,
            kind::GRAPH => real::cuGraphChildGraphNodeGetGraph,
            kind::EMPTY => return Ok(Command::Nothing),
            kind::WAIT_EVENT => real::cuGraphEventWaitNodeGetEvent,
            kind::RECORD_EVENT => real::cuGraphEventRecordNodeGetEvent,
            kind::ALLOCATE => real::cuGraphMemAllocNodeGetParams,
            kind::FREE => real::cuGraphMemFreeNodeGetParams,
            _ => return Err("it has a conditional, semaphore or batched node"),
        };
        let mut room = [0; 2 * size_of::<NodeParameters>() / size_of::<u64>()];
        room[0] = kind.into();
        let parameters = &mut room[AnyNode::parameters_offset(kind) / size_of::<u64>()..];
        ask(id, parameters.first_chunk_mut().expect("the room is twice as large"))
            .map_err(unreadable)?;
        // SAFETY: the room holds a node's head and parameters, which are read before this returns.
        let what = unsafe { In::of(&room) }.cast::<AnyNode>().describe();
        self.node_command(id, what, by)
    }

    pub(super) fn node_command(
        &self,
        id: NodeId,
        what: error::Result<Description>,
        by: &CallSite,
    ) -> Reading<Command> {
        match what.map_err(unreadable)? {
            Description::Command(mut command) => {
                host_buffers::keep_buffers_of(&mut command);
                Ok(command)
            }
            Description::Kernel(mut given) => {
                given.configuration.attributes = attributes(id);
                let (context, mut forwarder) =
                    (current().map_err(unreadable)?, self.forwarder(None));
                let function = forwarder.function(given.function, context).ok();
                let function = function.filter(|function| function.layout.is_some());
                let function =
                    function.ok_or("the parameters of one of its kernels are unknown")?;
                function.launch(given).map_err(unreadable)
            }
            Description::Child(graph) => Ok(Command::Graph(Arc::new(self.read_plan(graph, by)?))),
            Description::ArrayCopy(_) => Err("it copies a CUDA array"),
            Description::Conditional(_) => Err("it has a conditional node"),
            Description::Allocate(node) => {
                let node = node.get().map_err(unreadable)?;
                Ok(Command::Allocate { address: node.address, size: node.size })
            }
        }
    }
}

/// Refuses a graph whose memory only the driver's own launch of it could handle.
fn check_memory(plan: &Plan, mut freed: Vec<u64>) -> Reading<()> {
    let mut allocated = Vec::from_iter(plan.allocations().map(|(address, _)| address));
    allocated.sort();
    freed.sort();
    match allocated == freed {
        true => Ok(()),
        false => Err("memory that it allocates or frees lives outside it too"),
    }
}

/// Those that the kernel's meaning depends on.
fn attributes(node: NodeId) -> Vec<LaunchAttribute> {
    let ask = |id| {
        get(|out| real::cuGraphKernelNodeGetAttribute(node, id, out))
            .map(|value| LaunchAttribute::new(id, value))
    };
    let all = [LaunchAttribute::COOPERATIVE, LaunchAttribute::CLUSTER_DIMENSION]
        .into_iter()
        .flat_map(ask);
    all.filter(|attribute| attribute.value[0] != 0).collect()
}
