//! Graphs: who added each node, and what each executable graph does.

use super::super::arguments::{In, Out};
use super::Hook;
use super::graph_node::{self as node, Reading};
use crate::backend::emulated::{EventId, GraphExecId, GraphId, NodeId};
use crate::backend::passthrough::Result;
use crate::backend::passthrough::graph::Command;
use crate::model::StreamId;

impl Hook<'_> {
    fn follow_graph(&self, executable: GraphExecId, graph: GraphId) {
        let plan = node::plan(self.card, graph, &self.caller());
        self.card.lock().set_plan(executable, plan);
    }

    /// Forwards a change to a node of an executable graph, and makes it to the plan too.
    fn set_node(
        &self,
        executable: GraphExecId,
        id: NodeId,
        read: impl FnOnce() -> Reading<Command>,
    ) -> Result {
        self.forward()?;
        let (command, by) = (read(), self.caller());
        self.card.lock().change_node(executable, id, |node| {
            (node.command, node.by) = (command?, by);
            Ok(())
        });
        Ok(())
    }
}

hooks! { hook;
    fn cuGraphAddKernelNode | cuGraphAddKernelNode_v2 | cuGraphAddMemcpyNode | cuGraphAddMemsetNode | cuGraphAddHostNode
        | cuGraphAddMemAllocNode | cuGraphAddNode | cuGraphAddNode_v2(out: Out<NodeId>)
    {
        hook.forward()?;
        let by = hook.caller();
        hook.card.lock().origins().insert(out.get()?, by);
        Ok(())
    }

    fn cuGraphDestroy(graph: GraphId) {
        for id in node::nodes(graph).unwrap_or_default() {
            hook.card.lock().origins().remove(&id);
        }
        hook.forward()
    }

    fn cuGraphInstantiate | cuGraphInstantiate_v2 | cuGraphInstantiateWithFlags | cuGraphInstantiateWithParams(
        out: Out<GraphExecId>, graph: GraphId,
    ) {
        hook.forward()?;
        hook.card.forget_plan(out.get()?);
        hook.follow_graph(out.get()?, graph);
        Ok(())
    }

    fn cuGraphExecUpdate | cuGraphExecUpdate_v2(executable: GraphExecId, graph: GraphId) {
        hook.forward().map(|()| hook.follow_graph(executable, graph))
    }

    fn cuGraphExecDestroy(executable: GraphExecId) {
        hook.card.forget_plan(executable);
        hook.forward()
    }

    fn cuGraphLaunch(executable: GraphExecId, stream: StreamId) {
        hook.submit(stream, |stream, by| {
            let report = &|failure, by: &_| hook.report(failure, by);
            hook.card.launch_graph(executable, stream, by, || hook.forward(), report)
        })
    }

    fn cuGraphExecKernelNodeSetParams | cuGraphExecKernelNodeSetParams_v2(executable: GraphExecId, id: NodeId, given: In<u8>) {
        hook.forward()?;
        let (command, by) = (node::kernel(hook.card, given.cast(), Vec::new()), hook.caller());
        hook.card.lock().change_node(executable, id, |node| {
            let mut command = command?;
            // The node keeps its attributes.
            if let (Command::Kernel { launch: new, .. }, Command::Kernel { launch: old, .. }) = (&mut command, &node.command) {
                (new.attributes, new.configuration.is_cooperative) = (old.attributes.clone(), old.configuration.is_cooperative);
            }
            (node.command, node.by) = (command, by);
            Ok(())
        });
        Ok(())
    }

    fn cuGraphExecMemcpyNodeSetParams(executable: GraphExecId, id: NodeId, given: In<u8>) {
        hook.set_node(executable, id, || node::copy(given.cast()))
    }

    fn cuGraphExecMemsetNodeSetParams(executable: GraphExecId, id: NodeId, given: In<u8>) {
        hook.set_node(executable, id, || node::fill(given.cast()))
    }

    fn cuGraphExecHostNodeSetParams(executable: GraphExecId, id: NodeId, given: In<u8>) {
        hook.set_node(executable, id, || node::host(given.cast()))
    }

    fn cuGraphExecEventRecordNodeSetEvent(executable: GraphExecId, id: NodeId, event: EventId) {
        hook.set_node(executable, id, || Ok(Command::Record(event)))
    }

    fn cuGraphExecEventWaitNodeSetEvent(executable: GraphExecId, id: NodeId, event: EventId) {
        hook.set_node(executable, id, || Ok(Command::Wait(event)))
    }

    fn cuGraphExecChildGraphNodeSetParams(executable: GraphExecId, id: NodeId, child: GraphId) {
        hook.set_node(executable, id, || node::child(hook.card, child, &hook.caller()))
    }

    fn cuGraphExecNodeSetParams(executable: GraphExecId, id: NodeId) {
        hook.set_node(executable, id, || Err("`cuGraphExecNodeSetParams` has changed it"))
    }

    fn cuGraphNodeSetEnabled(executable: GraphExecId, id: NodeId, is_enabled: u32) {
        hook.forward()?;
        hook.card.lock().change_node(executable, id, |node| {
            node.is_enabled = is_enabled != 0;
            Ok(())
        });
        Ok(())
    }
}
