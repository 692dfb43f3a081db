//! The nodes of graphs: adding them, and reading and changing their parameters.

use super::call::{Call, Cuda};
use crate::abi::copy::Copy3d;
use crate::abi::node::{
    AllocateNode, AnyNode, FillNode, HostNode, KernelNode, KernelNodeOut, describe_kernel, kind,
};
use crate::abi::{Describe, In, Out};
use crate::error::{Refusal, Result};
use crate::model::command::{Command, HostFunction};
use crate::model::graph::EdgeData;
use crate::model::{EventId, GraphExecId, GraphId, NodeId};

impl Call {
    pub fn add(
        &self,
        out: Out<NodeId>,
        graph: GraphId,
        after: In<NodeId>,
        count: usize,
        node: impl Describe,
    ) -> Result {
        if let Some(card) = self.card() {
            self.forward()?;
            card.lock().note_node(out.get()?, self.site());
            return Ok(());
        }
        let mut driver = self.driver()?;
        out.make(|| driver.add_node(graph, &after.all(count)?, node.describe()?, self.site()))
    }

    /// Gives the edges of a node that was just added their data, or else takes the node out again.
    pub fn describe_edges(&self, node: Out<NodeId>, edges: In<EdgeData>) -> Result {
        if edges.is_null() || self.card().is_some() {
            return Ok(());
        }
        let (mut driver, to) = (self.driver()?, node.get()?);
        let graph = driver.graph_of(to)?;
        let sources = graph.nodes[&to].dependencies.clone();
        let mut all = edges.all(sources.len())?.into_iter().zip(sources);
        all.try_for_each(|(data, from)| graph.describe_edge(from, to, data))
            .inspect_err(|_| graph.remove_node(to))
    }

    pub fn set(&self, within: Option<GraphExecId>, id: NodeId, node: impl Describe) -> Result {
        match within {
            Some(within) => self.runtime.backend().set_node(within, id, node.describe(), self),
            None => self.driver()?.set_node(None, id, node.describe()?, self.site()),
        }
    }

    fn get<T>(
        &self,
        node: NodeId,
        out: Out<T>,
        read: impl FnOnce(&Command) -> Option<T>,
    ) -> Result {
        out.set(
            read(&self.driver()?.node(node)?.command)
                .ok_or_else(|| Refusal::invalid("the node is of another type"))?,
        )
    }
}

entry_points! { Cuda, call;
    fn cuGraphAddNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, node: In<AnyNode>) as Shared {
        call.add(out, graph, after, count, node)
    }

    fn cuGraphAddNode_v2(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, edges: In<EdgeData>, count: usize, node: In<AnyNode>) as Shared {
        call.add(out, graph, after, count, node)?;
        call.describe_edges(out, edges)
    }

    fn cuGraphAddKernelNode | cuGraphAddKernelNode_v2(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, node: In<KernelNode>) as Shared {
        call.add(out, graph, after, count, node)
    }

    fn cuGraphAddMemcpyNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, node: In<Copy3d>) as Shared {
        call.add(out, graph, after, count, node)
    }

    fn cuGraphAddMemsetNode, cudaGraphAddMemsetNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, node: In<FillNode>) as Shared {
        call.add(out, graph, after, count, node)
    }

    fn cuGraphAddHostNode, cudaGraphAddHostNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, node: In<HostNode>) as Shared {
        call.add(out, graph, after, count, node)
    }

    fn cuGraphAddChildGraphNode, cudaGraphAddChildGraphNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, child: GraphId) as Shared {
        call.add(out, graph, after, count, child)
    }

    fn cuGraphAddEmptyNode, cudaGraphAddEmptyNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize) as Shared {
        call.add(out, graph, after, count, Command::Nothing)
    }

    fn cuGraphAddEventRecordNode, cudaGraphAddEventRecordNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, event: EventId) as Shared {
        call.add(out, graph, after, count, Command::RecordEvent(event))
    }

    fn cuGraphAddEventWaitNode, cudaGraphAddEventWaitNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, event: EventId) as Shared {
        call.add(out, graph, after, count, Command::WaitEvent(event))
    }

    fn cuGraphAddMemAllocNode, cudaGraphAddMemAllocNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, node: Out<AllocateNode>) as Shared {
        call.add(out, graph, after, count, node)
    }

    fn cuGraphAddMemFreeNode, cudaGraphAddMemFreeNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, address: u64) as Shared {
        call.add(out, graph, after, count, Command::Free(address))
    }

    fn cuGraphNodeSetParams(id: NodeId, node: In<AnyNode>) {
        call.set(None, id, node)
    }

    fn cuGraphKernelNodeSetParams | cuGraphKernelNodeSetParams_v2(id: NodeId, node: In<KernelNode>) {
        call.set(None, id, node)
    }

    fn cuGraphMemcpyNodeSetParams(id: NodeId, node: In<Copy3d>) {
        call.set(None, id, node)
    }

    fn cuGraphMemsetNodeSetParams, cudaGraphMemsetNodeSetParams(id: NodeId, node: In<FillNode>) {
        call.set(None, id, node)
    }

    fn cuGraphHostNodeSetParams, cudaGraphHostNodeSetParams(id: NodeId, node: In<HostNode>) {
        call.set(None, id, node)
    }

    fn cuGraphEventRecordNodeSetEvent(id: NodeId, event: EventId) {
        call.set(None, id, Command::RecordEvent(event))
    }

    fn cuGraphEventWaitNodeSetEvent(id: NodeId, event: EventId) {
        call.set(None, id, Command::WaitEvent(event))
    }

    fn cuGraphExecNodeSetParams(within: GraphExecId, id: NodeId, node: In<AnyNode>) as Shared {
        call.set(Some(within), id, node)
    }

    fn cuGraphExecKernelNodeSetParams | cuGraphExecKernelNodeSetParams_v2(within: GraphExecId, id: NodeId, node: In<KernelNode>) as Shared {
        call.set(Some(within), id, node)
    }

    fn cuGraphExecMemcpyNodeSetParams(within: GraphExecId, id: NodeId, node: In<Copy3d>) as Shared {
        call.set(Some(within), id, node)
    }

    fn cuGraphExecMemsetNodeSetParams, cudaGraphExecMemsetNodeSetParams(within: GraphExecId, id: NodeId, node: In<FillNode>) as Shared {
        call.set(Some(within), id, node)
    }

    fn cuGraphExecHostNodeSetParams, cudaGraphExecHostNodeSetParams(within: GraphExecId, id: NodeId, node: In<HostNode>) as Shared {
        call.set(Some(within), id, node)
    }

    fn cuGraphExecChildGraphNodeSetParams, cudaGraphExecChildGraphNodeSetParams(within: GraphExecId, id: NodeId, child: GraphId) as Shared {
        call.set(Some(within), id, child)
    }

    fn cuGraphExecEventRecordNodeSetEvent, cudaGraphExecEventRecordNodeSetEvent(within: GraphExecId, id: NodeId, event: EventId) as Shared {
        call.set(Some(within), id, Command::RecordEvent(event))
    }

    fn cuGraphExecEventWaitNodeSetEvent, cudaGraphExecEventWaitNodeSetEvent(within: GraphExecId, id: NodeId, event: EventId) as Shared {
        call.set(Some(within), id, Command::WaitEvent(event))
    }

    fn cuGraphNodeGetType, cudaGraphNodeGetType(id: NodeId, out: Out<u32>) {
        call.get(id, out, |command| Some(match command {
            Command::Kernel(_) | Command::Routine(_) => kind::KERNEL,
            Command::Copy(_) => kind::COPY,
            Command::Fill(_) => kind::FILL,
            Command::Host(_) => kind::HOST,
            Command::Write(_) | Command::Wait(..) => kind::MEMORY_OPERATION,
            Command::Allocate { .. } => kind::ALLOCATE,
            Command::Free(_) => kind::FREE,
            Command::RecordEvent(_) => kind::RECORD_EVENT,
            Command::WaitEvent(_) => kind::WAIT_EVENT,
            Command::Graph(_) => kind::GRAPH,
            Command::Conditional(_) => kind::CONDITIONAL,
            Command::Nothing => kind::EMPTY,
        }))
    }

    fn cuGraphKernelNodeGetParams, cudaGraphKernelNodeGetParams(id: NodeId, out: Out<KernelNodeOut>) {
        call.get(id, out, describe_kernel)
    }

    fn cuGraphKernelNodeGetParams_v2(id: NodeId, out: Out<KernelNodeOut>) {
        call.get(id, out, describe_kernel)?;
        out.at(1).cast().set([0usize; 2])
    }

    fn cuGraphMemcpyNodeGetParams(id: NodeId, out: Out<Copy3d>) {
        call.get(id, out, |command| if let Command::Copy(copy) = *command { Some(copy.into()) } else { None })
    }

    fn cuGraphMemsetNodeGetParams, cudaGraphMemsetNodeGetParams(id: NodeId, out: Out<FillNode>) {
        call.get(id, out, |command| if let Command::Fill(fill) = command { Some(FillNode::of(fill)) } else { None })
    }

    fn cuGraphHostNodeGetParams, cudaGraphHostNodeGetParams(id: NodeId, out: Out<HostNode>) {
        call.get(id, out, |command| match *command {
            Command::Host(HostFunction::Plain(function, data)) => Some(HostNode { function: Some(function), data }),
            _ => None,
        })
    }

    fn cuGraphEventRecordNodeGetEvent(id: NodeId, out: Out<EventId>) {
        call.get(id, out, |command| if let Command::RecordEvent(event) = *command { Some(event) } else { None })
    }

    fn cuGraphEventWaitNodeGetEvent(id: NodeId, out: Out<EventId>) {
        call.get(id, out, |command| if let Command::WaitEvent(event) = *command { Some(event) } else { None })
    }

    fn cuGraphMemFreeNodeGetParams(id: NodeId, out: Out<u64>) {
        call.get(id, out, |command| if let Command::Free(address) = *command { Some(address) } else { None })
    }
}
