//! Graphs' structure, and executable graphs.

use super::call::{Call, Cuda};
use crate::abi::{In, Out};
use crate::backend::passthrough::Card;
use crate::error::{Code, Refusal, Result, require};
use crate::model::StreamId;
use crate::model::command::Command;
use crate::model::graph::{EdgeData, Graph};
use crate::model::{ContextId, GraphExecId, GraphId, NodeId};

/// `CUDA_GRAPH_INSTANTIATE_PARAMS`
#[repr(C)]
pub struct InstantiateParameters {
    flags: u64,
    upload_stream: StreamId,
    error_node: NodeId,
    result: u32,
}

/// `CUgraphExecUpdateResultInfo`
#[repr(C)]
pub struct UpdateInfo {
    result: u32,
    error_node: NodeId,
    error_from_node: NodeId,
}

/// Fills as much of an array as `count` says, or with no array only counts.
fn list<T: Default>(out: Out<T>, count: Out<usize>, items: Vec<T>) -> Result {
    let room = if out.is_null() { return count.set(items.len()) } else { count.get()? };
    count.set(items.len().min(room))?;
    out.set_all(items.into_iter().chain(std::iter::repeat_with(T::default)).take(room))
}

/// The data of `count` edges, which are full if none is given.
pub fn edge_data(edges: In<EdgeData>, count: usize) -> Result<impl Iterator<Item = EdgeData>> {
    let given = if edges.is_null() { Vec::new() } else { edges.all(count)? };
    Ok(given.into_iter().chain(std::iter::repeat(EdgeData::default())))
}

/// Fills in the data of the chosen edges, as far as `count` has room.
fn list_data(
    graph: &Graph,
    is_chosen: impl Fn(&(NodeId, NodeId)) -> bool,
    out: Out<EdgeData>,
    count: Out<usize>,
) -> Result {
    let all = graph.edges().filter(is_chosen).map(|(from, to)| graph.nodes[&to].edge_from(from));
    let padded = all.chain(std::iter::repeat(EdgeData::default()));
    if out.is_null() { Ok(()) } else { out.set_all(padded.take(count.get()?)) }
}

impl Call {
    fn edit_edges(
        &self,
        graph: GraphId,
        from: In<NodeId>,
        to: In<NodeId>,
        count: usize,
        mut edit: impl FnMut(&mut Graph, NodeId, NodeId) -> Result,
    ) -> Result {
        let mut driver = self.driver()?;
        let graph = driver.graph(graph)?;
        from.all(count)?
            .into_iter()
            .zip(to.all(count)?)
            .try_for_each(|(from, to)| edit(graph, from, to))
    }

    fn edges(
        &self,
        graph: GraphId,
        from: Out<NodeId>,
        to: Out<NodeId>,
        count: Out<usize>,
    ) -> Result {
        let (sources, targets) = self.driver()?.graph(graph)?.edges().unzip();
        require!(from.is_null() == to.is_null(), "only one of the two arrays is given");
        list(from, count, sources)?;
        list(to, count, targets)
    }

    fn dependencies(&self, node: NodeId, out: Out<NodeId>, count: Out<usize>) -> Result {
        list(out, count, self.driver()?.node(node)?.dependencies.clone())
    }

    fn dependents(&self, node: NodeId, out: Out<NodeId>, count: Out<usize>) -> Result {
        let mut driver = self.driver()?;
        list(
            out,
            count,
            driver
                .graph_of(node)?
                .edges()
                .filter(|edge| edge.0 == node)
                .map(|edge| edge.1)
                .collect(),
        )
    }

    /// Has a card's driver instantiate a graph, and then reads the graph back.
    fn forward_instantiation(&self, card: &Card, out: Out<GraphExecId>, graph: GraphId) -> Result {
        self.forward()?;
        card.forget_plan(out.get()?);
        card.follow_graph(out.get()?, graph, &self.site());
        Ok(())
    }

    fn update(
        &self,
        executable: GraphExecId,
        graph: GraphId,
        tell: impl FnOnce(u32, NodeId) -> Result,
    ) -> Result {
        if let Some(card) = self.card() {
            return self.forward().map(|()| card.follow_graph(executable, graph, &self.site()));
        }
        let mut driver = self.driver()?;
        let plan = driver.plan(graph)?;
        let Err((why, node)) = driver.executable(executable)?.plan().update(&plan) else {
            return tell(0, NodeId::default());
        };
        tell(why as u32, node)?;
        // Programs try an update first, and instantiate anew if it fails.
        Err(Refusal::expected(Code::CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE))
    }
}

entry_points! { Cuda, call;
    fn cuGraphCreate, cudaGraphCreate(out: Out<GraphId>, flags: u32) {
        let mut driver = call.driver()?;
        require!(flags == 0, "the flags must be 0");
        out.make(|| Ok(driver.graphs.add(Graph::default())))
    }

    fn cuGraphDestroy, cudaGraphDestroy(graph: GraphId) {
        call.driver()?.destroy_graph(graph)
    } passthrough(card) {
        card.lock().forget_graph(graph);
        call.forward()
    }

    fn cuGraphClone, cudaGraphClone(out: Out<GraphId>, graph: GraphId) {
        let mut driver = call.driver()?;
        driver.check_unconditional(graph)?;
        let clone = driver.graph(graph)?.duplicate();
        out.make(|| Ok(driver.graphs.add(clone)))
    }

    fn cuGraphConditionalHandleCreate(out: Out<u64>, graph: GraphId, context: ContextId, default: u32, flags: u32) {
        let mut driver = call.driver()?;
        driver.context_or_current(context)?;
        out.make(|| driver.create_condition(graph, default, flags, call.site()))
    }

    fn cuGraphNodeFindInClone, cudaGraphNodeFindInClone(out: Out<NodeId>, original: NodeId, clone: GraphId) {
        let mut driver = call.driver()?;
        let found = driver.graph(clone)?.nodes.iter().find(|(_, node)| node.original == Some(original));
        out.set(*found.ok_or_else(|| Refusal::invalid("the graph holds no clone of the node"))?.0)
    }

    fn cuGraphDestroyNode, cudaGraphDestroyNode(node: NodeId) {
        call.driver()?.graph_of(node)?.remove_node(node);
        Ok(())
    }

    fn cuGraphGetNodes, cudaGraphGetNodes(graph: GraphId, out: Out<NodeId>, count: Out<usize>) {
        list(out, count, call.driver()?.graph(graph)?.nodes.keys().copied().collect())
    }

    fn cuGraphGetRootNodes, cudaGraphGetRootNodes(graph: GraphId, out: Out<NodeId>, count: Out<usize>) {
        let mut driver = call.driver()?;
        let roots = driver.graph(graph)?.nodes.iter().filter(|(_, node)| node.dependencies.is_empty());
        list(out, count, roots.map(|(id, _)| *id).collect())
    }

    fn cuGraphGetEdges, cudaGraphGetEdges(graph: GraphId, from: Out<NodeId>, to: Out<NodeId>, count: Out<usize>) {
        call.edges(graph, from, to, count)
    }

    fn cuGraphGetEdges_v2, cudaGraphGetEdges_v2(graph: GraphId, from: Out<NodeId>, to: Out<NodeId>, edges: Out<EdgeData>, count: Out<usize>) {
        list_data(call.driver()?.graph(graph)?, |_| true, edges, count)?;
        call.edges(graph, from, to, count)
    }

    fn cuGraphNodeGetDependencies, cudaGraphNodeGetDependencies(node: NodeId, out: Out<NodeId>, count: Out<usize>) {
        call.dependencies(node, out, count)
    }

    fn cuGraphNodeGetDependencies_v2, cudaGraphNodeGetDependencies_v2(node: NodeId, out: Out<NodeId>, edges: Out<EdgeData>, count: Out<usize>) {
        list_data(call.driver()?.graph_of(node)?, |edge| edge.1 == node, edges, count)?;
        call.dependencies(node, out, count)
    }

    fn cuGraphNodeGetDependentNodes, cudaGraphNodeGetDependentNodes(node: NodeId, out: Out<NodeId>, count: Out<usize>) {
        call.dependents(node, out, count)
    }

    fn cuGraphNodeGetDependentNodes_v2, cudaGraphNodeGetDependentNodes_v2(node: NodeId, out: Out<NodeId>, edges: Out<EdgeData>, count: Out<usize>) {
        list_data(call.driver()?.graph_of(node)?, |edge| edge.0 == node, edges, count)?;
        call.dependents(node, out, count)
    }

    fn cuGraphAddDependencies, cudaGraphAddDependencies(graph: GraphId, from: In<NodeId>, to: In<NodeId>, count: usize) {
        call.edit_edges(graph, from, to, count, Graph::add_edge)
    }

    fn cuGraphAddDependencies_v2, cudaGraphAddDependencies_v2(graph: GraphId, from: In<NodeId>, to: In<NodeId>, edges: In<EdgeData>, count: usize) {
        let mut data = edge_data(edges, count)?;
        call.edit_edges(graph, from, to, count, |graph, from, to| {
            graph.add_edge(from, to)?;
            graph.describe_edge(from, to, data.next().unwrap_or_default())
        })
    }

    fn cuGraphRemoveDependencies, cudaGraphRemoveDependencies(graph: GraphId, from: In<NodeId>, to: In<NodeId>, count: usize) {
        call.edit_edges(graph, from, to, count, Graph::remove_edge)
    }

    fn cuGraphRemoveDependencies_v2, cudaGraphRemoveDependencies_v2(graph: GraphId, from: In<NodeId>, to: In<NodeId>, edges: usize, count: usize) {
        call.edit_edges(graph, from, to, count, Graph::remove_edge)
    }

    fn cuGraphInstantiateWithFlags, cudaGraphInstantiate, cudaGraphInstantiateWithFlags(out: Out<GraphExecId>, graph: GraphId, flags: u64) {
        let mut driver = call.driver()?;
        const UPLOAD: u64 = 2;
        require!(flags & UPLOAD == 0, "only `cuGraphInstantiateWithParams` can upload");
        out.make(|| driver.instantiate(graph, flags))
    } passthrough(card) {
        call.forward_instantiation(card, out, graph)
    }

    fn cuGraphInstantiate_v2 | cuGraphInstantiate(out: Out<GraphExecId>, graph: GraphId) {
        let mut driver = call.driver()?;
        out.make(|| driver.instantiate(graph, 0))
    } passthrough(card) {
        call.forward_instantiation(card, out, graph)
    }

    fn cuGraphInstantiateWithParams, cudaGraphInstantiateWithParams [_ptsz] (out: Out<GraphExecId>, graph: GraphId, parameters: Out<InstantiateParameters>) {
        let (mut driver, given) = (call.driver()?, parameters.get()?);
        let made = out.make(|| driver.instantiate(graph, given.flags));
        parameters.set(InstantiateParameters { error_node: NodeId::default(), result: made.is_err().into(), ..given })?;
        made
    } passthrough(card) {
        call.forward_instantiation(card, out, graph)
    }

    fn cuGraphExecDestroy, cudaGraphExecDestroy(executable: GraphExecId) {
        let mut driver = call.driver()?;
        driver.executable(executable)?;
        driver.executables.remove(executable).map(drop)
    } passthrough(card) {
        card.forget_plan(executable);
        call.forward()
    }

    fn cuGraphExecGetFlags, cudaGraphExecGetFlags(executable: GraphExecId, out: Out<u64>) {
        out.set(call.driver()?.executable(executable)?.flags)
    }

    /// An executable graph is already where it runs.
    fn cuGraphUpload, cudaGraphUpload [_ptsz] (executable: GraphExecId, stream: StreamId) {
        call.stream(stream)?.0.executable(executable).map(drop)
    }

    fn cuGraphLaunch, cudaGraphLaunch [_ptsz] (executable: GraphExecId, stream: StreamId) as Launch {
        let (mut driver, stream) = call.stream(stream)?;
        driver.launch_graph(executable, stream, call.site())
    } passthrough(card) {
        card.give_work(call.explicit(stream), call, |stream, by| card.launch_graph(executable, stream, call, by))
    }

    fn cuGraphExecUpdate(executable: GraphExecId, graph: GraphId, node: Out<NodeId>, result: Out<u32>) as Shared {
        call.update(executable, graph, |why, at| result.set(why).and(node.set_if_given(at)))
    }

    fn cuGraphExecUpdate_v2, cudaGraphExecUpdate(executable: GraphExecId, graph: GraphId, info: Out<UpdateInfo>) as Shared {
        call.update(executable, graph, |result, error_node| {
            info.set(UpdateInfo { result, error_node, error_from_node: NodeId::default() })
        })
    }

    fn cuGraphNodeSetEnabled, cudaGraphNodeSetEnabled(executable: GraphExecId, node: NodeId, enabled: u32) {
        let mut driver = call.driver()?;
        let node = driver.executable(executable)?.plan().node(node)?;
        let can_be = matches!(node.command, Command::Kernel(_) | Command::Copy(_) | Command::Fill(_));
        require!(can_be, "only kernels, copies and memsets can be disabled");
        node.is_enabled = enabled != 0;
        Ok(())
    } passthrough(card) {
        call.forward()?;
        card.lock().change_node(executable, node, |node| {
            node.is_enabled = enabled != 0;
            Ok(())
        });
        Ok(())
    }

    fn cuGraphNodeGetEnabled, cudaGraphNodeGetEnabled(executable: GraphExecId, node: NodeId, out: Out<u32>) {
        out.set(call.driver()?.executable(executable)?.plan().node(node)?.is_enabled.into())
    }
}
