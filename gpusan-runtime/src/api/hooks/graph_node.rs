//! Reads a graph back from the driver.

use std::ptr::null_mut;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::super::arguments::In;
use super::super::copy::Copy3d;
use super::super::node_parameters::{AllocateNode, FillNode, KernelNode, kind};
use super::launch::describe;
use crate::backend::emulated::launch::Attribute;
use crate::backend::emulated::{GraphId, NodeId};
use crate::backend::passthrough::graph::{Command, Node, Obstacle, Plan};
use crate::backend::passthrough::real::{self, NodeParameters, Outcome, get};
use crate::backend::passthrough::{Caller, Card, current_context};
use crate::error::Refusal;

pub type Reading<T> = Result<T, Obstacle>;

fn unreadable<E>(_: E) -> Obstacle {
    "one of its nodes cannot be read"
}

pub fn nodes(graph: GraphId) -> Outcome<Vec<NodeId>> {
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
fn edges(graph: GraphId) -> Outcome<Vec<(NodeId, NodeId)>> {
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

/// `by` stands for the calls that added nodes out of our sight.
pub fn plan(card: &Card, graph: GraphId, by: &Caller) -> Reading<Plan> {
    let (ids, edges) = (nodes(graph).map_err(unreadable)?, edges(graph).map_err(unreadable)?);
    let mut dependencies = FxHashMap::<NodeId, Vec<NodeId>>::default();
    edges.iter().for_each(|&(from, to)| dependencies.entry(to).or_default().push(from));
    let (mut positions, mut sorted) = (FxHashMap::default(), Vec::new());
    let mut waiting: Vec<NodeId> = ids.into_iter().rev().collect();
    while let Some(&id) = waiting.last() {
        let own = dependencies.get(&id).map_or(&[][..], Vec::as_slice);
        if positions.contains_key(&id) {
            waiting.pop();
        } else if own.iter().all(|earlier| positions.contains_key(earlier)) {
            let by = card.lock().origins().get(&id).unwrap_or(by).clone();
            let dependencies = own.iter().map(|earlier| positions[earlier]).collect();
            positions.insert(id, sorted.len());
            sorted.push(Node {
                id,
                command: command(card, id, &by)?,
                by,
                dependencies,
                is_enabled: true,
            });
        } else {
            waiting.extend(own);
        }
    }
    match Plan(sorted) {
        plan if !plan.frees_just_what_it_allocates() => {
            Err("memory that it allocates or frees lives outside it too")
        }
        plan if plan.copies_own_memory() => Err("it copies or sets memory that it allocates"),
        plan => Ok(plan),
    }
}

fn command(card: &Card, id: NodeId, by: &Caller) -> Reading<Command> {
    let mut room = NodeParameters::default();
    let mut parameters = |ask: fn(NodeId, &mut NodeParameters) -> Outcome| {
        // SAFETY: there is room for any node's parameters, and they are read before this returns.
        ask(id, &mut room).map(|()| unsafe { In::of(&room) }).map_err(unreadable)
    };
    match get(|out| real::cuGraphNodeGetType(id, out)).map_err(unreadable)? {
        kind::KERNEL => {
            let given = parameters(real::cuGraphKernelNodeGetParams_v2)
                .or_else(|_| parameters(real::cuGraphKernelNodeGetParams))?;
            kernel(card, given.cast(), attributes(id))
        }
        kind::COPY => copy(parameters(real::cuGraphMemcpyNodeGetParams)?.cast()),
        kind::FILL => fill(parameters(real::cuGraphMemsetNodeGetParams)?.cast()),
        kind::HOST => host(parameters(real::cuGraphHostNodeGetParams)?.cast()),
        kind::GRAPH => child(
            card,
            get(|out| real::cuGraphChildGraphNodeGetGraph(id, out)).map_err(unreadable)?,
            by,
        ),
        kind::EMPTY => Ok(Command::Nothing),
        kind::WAIT_EVENT => get(|out| real::cuGraphEventWaitNodeGetEvent(id, out))
            .map(Command::Wait)
            .map_err(unreadable),
        kind::RECORD_EVENT => get(|out| real::cuGraphEventRecordNodeGetEvent(id, out))
            .map(Command::Record)
            .map_err(unreadable),
        kind::ALLOCATE => {
            let node = parameters(real::cuGraphMemAllocNodeGetParams)?.cast().get();
            let AllocateNode { address, size, .. } = node.map_err(unreadable)?;
            Ok(Command::Allocate { address, size })
        }
        kind::FREE => get(|out| real::cuGraphMemFreeNodeGetParams(id, out))
            .map(Command::Free)
            .map_err(unreadable),
        _ => Err("it has a conditional, semaphore or batched node"),
    }
}

/// Those that the kernel's meaning depends on.
fn attributes(node: NodeId) -> Vec<Attribute> {
    let ask = |id| {
        get(|out| real::cuGraphKernelNodeGetAttribute(node, id, out))
            .map(|value| Attribute::new(id, value))
    };
    let all = [Attribute::COOPERATIVE, Attribute::CLUSTER_DIMENSION].into_iter().flat_map(ask);
    all.filter(|attribute| attribute.value[0] != 0).collect()
}

pub fn kernel(card: &Card, given: In<KernelNode>, attributes: Vec<Attribute>) -> Reading<Command> {
    let KernelNode { function, sizes, parameters } = KernelNode::read(given).map_err(unreadable)?;
    let context = current_context().map_err(unreadable)?;
    let signature = card.lock().signature(function, context);
    let (name, layout) = signature.ok_or("the parameters of one of its kernels are unknown")?;
    let parameters = parameters.read(&name, &layout).map_err(unreadable)?;
    Ok(Command::Kernel { launch: describe(function, sizes, attributes), parameters })
}

pub fn copy(given: In<Copy3d>) -> Reading<Command> {
    let copy = given
        .get()
        .and_then(|given| given.read())
        .map_err(|_: Refusal| "it copies a CUDA array")?;
    let mut description = NodeParameters::default();
    let words =
        given.cast::<u64>().all(size_of::<Copy3d>() / size_of::<u64>()).map_err(unreadable)?;
    description[..words.len()].copy_from_slice(&words);
    Ok(Command::Copy(copy, Box::new(description)))
}

pub fn fill(given: In<FillNode>) -> Reading<Command> {
    given.get().and_then(FillNode::read).map(Command::Fill).map_err(unreadable)
}

pub fn host(given: In<[usize; 2]>) -> Reading<Command> {
    given.get().map(|[function, data]| Command::Host { function, data }).map_err(unreadable)
}

pub fn child(card: &Card, graph: GraphId, by: &Caller) -> Reading<Command> {
    plan(card, graph, by).map(|plan| Command::Child(Arc::new(plan)))
}
