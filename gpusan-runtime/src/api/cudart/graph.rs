//! Nodes of any type, and conditional handles.

use super::Cudart;
use super::copy::spatial;
use super::error::CudartResult;
use super::kernel::node_command;
use crate::abi::node::{AnyNode, kind};
use crate::abi::{In, Out};
use crate::api::call::Call;
use crate::api::graph::cuGraphConditionalHandleCreate;
use crate::model::graph::EdgeData;
use crate::model::{ContextId, GraphId, NodeId};

/// Only kernels and copies are described otherwise than for the driver.
fn add(
    call: &Call,
    out: Out<NodeId>,
    graph: GraphId,
    after: In<NodeId>,
    count: usize,
    node: In<AnyNode>,
) -> CudartResult {
    let kind = node.get()?.kind;
    let rest = node.cast::<u8>().at(AnyNode::parameters_offset(kind));
    Ok(match kind {
        kind::KERNEL => call.add(out, graph, after, count, node_command(call, rest.cast())?),
        kind::COPY => call.add(out, graph, after, count, spatial(call, rest.cast())?),
        _ => call.add(out, graph, after, count, node),
    }?)
}

entry_points! { Cudart, call;
    fn cudaGraphAddNode(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, count: usize, node: In<AnyNode>) {
        add(call, out, graph, after, count, node)
    }

    fn cudaGraphAddNode_v2(out: Out<NodeId>, graph: GraphId, after: In<NodeId>, edges: In<EdgeData>, count: usize, node: In<AnyNode>) {
        add(call, out, graph, after, count, node)?;
        Ok(call.describe_edges(out, edges)?)
    }

    fn cudaGraphConditionalHandleCreate(out: Out<u64>, graph: GraphId, default: u32, flags: u32) {
        Ok(cuGraphConditionalHandleCreate(call, out, graph, ContextId::default(), default, flags)?)
    }
}
