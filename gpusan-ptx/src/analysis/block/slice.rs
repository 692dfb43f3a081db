//! The part of a kernel that decides its shared addresses, its barriers and who takes part in them.

use std::collections::{BTreeSet, HashSet};

use cranelift_entity::{EntitySet, SecondaryMap};

use super::control::ControlGraph;
use super::operation::{Formula, IntegerOp};
use super::steps::{LaunchValue, SliceStep, StepInput, StepKind, Translator, UNIFORM};
use super::variables::SharedVariables;
use super::{BlockKernel, SharedEffect};
use crate::op::Op;
use crate::syntax::instruction::{Guard, Operand};
use crate::syntax::ir::{RegisterId, Statement};

/// The position of threads that do nothing more of interest.
pub const EXIT: usize = usize::MAX;
/// Bounds the memory for the registers that are live in each node.
const MOST_LIVE_REGISTERS: usize = 1 << 22;

pub enum NodeEnd {
    Jump(usize),
    /// The launch ends.
    Trap,
    Branch(SliceBranch),
    /// The node is a loop's latch, where threads wait for each other before the next round.
    Repeat(usize),
}

pub struct SliceBranch {
    pub guard: Guard,
    /// Where it leads if the guard fails, and if it holds.
    pub targets: [usize; 2],
    /// Whether it decides on a barrier or a store, so that its two sides are worth keeping apart.
    pub forks: bool,
    /// The step that gives the guard, if that compares inputs which still stand at the branch.
    pub comparison: Option<usize>,
    /// The latches of the loops that it may leave.
    pub leaves: Vec<usize>,
}

pub struct SliceNode {
    pub steps: Vec<SliceStep>,
    pub transfer: NodeEnd,
    /// The registers whose values matter at its start.
    pub live: Vec<RegisterId>,
    /// If it starts a loop, the loop's latch.
    pub latch: Option<usize>,
}

/// Only a latch leads to an earlier node.
pub struct BlockSlice {
    pub nodes: Vec<SliceNode>,
    pub widths: SecondaryMap<RegisterId, u32>,
    pub has_counted_barriers: bool,
}

impl NodeEnd {
    fn targets(&mut self) -> &mut [usize] {
        match self {
            Self::Jump(target) | Self::Repeat(target) => std::slice::from_mut(target),
            Self::Branch(branch) => &mut branch.targets,
            Self::Trap => &mut [],
        }
    }
}

impl BlockSlice {
    pub fn of(kernel: &BlockKernel, variables: &SharedVariables) -> Option<Self> {
        let (graph, body) = (ControlGraph::of(kernel.function)?, kernel.function.body.as_ref()?);
        let translator = Translator::new(kernel, variables);
        let mut steps = Vec::new();
        for node in &graph.nodes {
            let mut own = Vec::new();
            for index in node.statements.clone() {
                match &body[index] {
                    Statement::Instruction(instruction) if !(kernel.is_pseudo)(instruction) => {
                        own.extend(translator.steps(index, instruction)?)
                    }
                    _ => {}
                }
            }
            steps.push(own);
        }
        let mut nodes = keep_relevant(kernel, &graph, steps)?;
        add_latches(&mut nodes);
        find_live(&mut nodes)?;
        let mut widths = SecondaryMap::new();
        kernel.function.registers.iter().for_each(|(id, own)| widths[id] = own.ty.bits().min(64));
        Some(Self { nodes, widths, has_counted_barriers: has_counted_barriers(kernel)? })
    }

    pub fn givens(&self) -> impl Iterator<Item = LaunchValue> {
        let inputs = self.nodes.iter().flat_map(|node| &node.steps).flat_map(|step| &step.inputs);
        inputs.filter_map(|input| if let StepInput::Given(own) = *input { Some(own) } else { None })
    }
}

/// `None` if an arrival at one could count towards a barrier for the whole block.
fn has_counted_barriers(kernel: &BlockKernel) -> Option<bool> {
    let (mut whole, mut counted) = (HashSet::new(), HashSet::new());
    for (_, instruction) in kernel.function.instructions() {
        if let Op::Barrier(barrier) = instruction.op() {
            let id = if let Operand::Integer(id) = *barrier.id { Some(id) } else { None };
            (if barrier.threads.is_some() { &mut counted } else { &mut whole }).insert(id);
        }
    }
    let is_apart = whole.is_disjoint(&counted) && (whole.is_empty() || !counted.contains(&None));
    (is_apart && !whole.contains(&None)).then_some(!counted.is_empty())
}

/// The registers and the branches that the effects depend on.
fn dependencies(
    graph: &ControlGraph,
    steps: &[Vec<SliceStep>],
    follows_loads: bool,
) -> (EntitySet<RegisterId>, Vec<bool>) {
    let (mut writers, mut pending) = (SecondaryMap::<RegisterId, Vec<_>>::new(), Vec::new());
    for (node, own) in steps.iter().enumerate() {
        for step in own {
            step.results.iter().for_each(|&id| writers[id].push((node, step)));
            pending.extend(step.has_effect().then_some((node, step)));
        }
    }
    let (mut needed, mut decides) = (EntitySet::new(), vec![false; graph.exit()]);
    while let Some((node, step)) = pending.pop() {
        let follows = follows_loads || !matches!(step.kind, StepKind::Load(..));
        let mut read: Vec<_> = step.registers().filter(|_| follows).collect();
        let branches = mark_deciders(graph, node, &mut decides);
        let guards = branches.iter().map(|&own| graph.nodes[own].guard).chain([step.guard]);
        read.extend(guards.flatten().map(|guard| guard.predicate));
        for register in read {
            needed.insert(register);
            pending.append(&mut writers[register]);
        }
    }
    (needed, decides)
}

/// Marks the branches that decide whether a node runs, and gives those that are new.
fn mark_deciders(graph: &ControlGraph, node: usize, is_marked: &mut [bool]) -> Vec<usize> {
    let (mut found, mut pending) = (Vec::new(), graph.nodes[node].deciders.clone());
    while let Some(branch) = pending.pop() {
        if !std::mem::replace(&mut is_marked[branch], true) {
            found.push(branch);
            pending.extend(&graph.nodes[branch].deciders);
        }
    }
    found
}

/// `None` if a branch that matters has more than two ways.
fn keep_relevant(
    kernel: &BlockKernel,
    graph: &ControlGraph,
    steps: Vec<Vec<SliceStep>>,
) -> Option<Vec<SliceNode>> {
    let ((needed, decides), (valued, _)) =
        (dependencies(graph, &steps, true), dependencies(graph, &steps, false));
    let (mut forks, mut has_future) = (vec![false; graph.exit()], vec![false; graph.exit() + 1]);
    let mut pending = Vec::new();
    for (node, own) in steps.iter().enumerate() {
        let is_weighty = |step: &SliceStep| match step.kind {
            StepKind::Access(index) => kernel.accesses[index].effect != SharedEffect::Read,
            StepKind::Barrier | StepKind::CommitCopies | StepKind::AwaitCopies(_) => true,
            _ => false,
        };
        if own.iter().any(is_weighty) {
            mark_deciders(graph, node, &mut forks);
        }
        pending.extend(own.iter().any(SliceStep::has_effect).then_some(node));
    }
    let predecessors = graph.predecessors();
    while let Some(node) = pending.pop() {
        if !std::mem::replace(&mut has_future[node], true) {
            pending.extend(&predecessors[node]);
        }
    }
    // A thread that is about to trap does not count as one that exits.
    let traps = |node: usize| graph.nodes.get(node).is_some_and(|own| own.traps);
    let target = |node: usize| if has_future[node] || traps(node) { node } else { EXIT };
    let node = |(number, mut steps): (usize, Vec<SliceStep>)| {
        steps
            .retain(|step| step.has_effect() || step.results.iter().any(|&id| needed.contains(id)));
        // A pointer that is only loaded through would make each launch need a proof of its own.
        for step in
            steps.iter_mut().filter(|own| !own.results.iter().any(|&id| valued.contains(id)))
        {
            if let [input @ StepInput::Given(LaunchValue::Parameter { .. })] = &mut step.inputs[..]
            {
                *input = UNIFORM;
            }
        }
        let own = &graph.nodes[number];
        let transfer = match (own.guard, &own.successors[..]) {
            _ if own.traps => NodeEnd::Trap,
            (_, &[only]) => NodeEnd::Jump(target(only)),
            _ if !decides[number] => NodeEnd::Jump(target(own.rejoins_at)),
            (Some(guard), &[fails, holds]) => NodeEnd::Branch(SliceBranch {
                guard,
                targets: [fails, holds].map(target),
                forks: forks[number],
                comparison: comparison(&steps, guard.predicate),
                leaves: Vec::new(),
            }),
            _ => return None,
        };
        Some(SliceNode { steps, transfer, live: Vec::new(), latch: None })
    };
    // A table's index is not among the dependencies.
    let body = kernel.function.body.as_ref()?;
    let is_table = |index: usize| {
        let Statement::Instruction(last) = &body[index] else { return false };
        matches!(last.op(), Op::Branch { index: Some(_), .. })
    };
    let mut deciding = graph.nodes.iter().zip(&decides).filter(|(_, decides)| **decides);
    if deciding.any(|(own, _)| is_table(own.statements.end - 1)) {
        return None;
    }
    steps.into_iter().enumerate().map(node).collect()
}

fn comparison(steps: &[SliceStep], predicate: RegisterId) -> Option<usize> {
    let index = steps.iter().rposition(|step| step.results.contains(&predicate))?;
    let step = &steps[index];
    let is_overwritten = |id| steps[index..].iter().any(|later| later.results.contains(&id));
    let compares =
        matches!(step.kind, StepKind::Compute(IntegerOp { formula: Formula::Compare(_), .. }));
    (compares && step.guard.is_none() && !step.registers().any(is_overwritten)).then_some(index)
}

/// Leads all the ways back to a node through one latch, which follows that loop and those within it.
fn add_latches(nodes: &mut Vec<SliceNode>) {
    let mut ends = vec![None; nodes.len()];
    for (from, node) in nodes.iter_mut().enumerate() {
        node.transfer
            .targets()
            .iter()
            .filter(|&&to| to <= from)
            .for_each(|&to| ends[to] = Some(from));
    }
    let headers: Vec<_> = (0..nodes.len()).rev().filter(|&own| ends[own].is_some()).collect();
    let mut closed = vec![Vec::new(); nodes.len()];
    for (rank, &header) in headers.iter().enumerate() {
        let inner = headers[..rank].iter().rev().take_while(|&&own| Some(own) <= ends[header]);
        ends[header] = inner.map(|&own| ends[own]).fold(ends[header], Option::max);
        closed[ends[header].unwrap_or(header)].push(header);
    }
    let (mut positions, mut latches, mut next) = (Vec::new(), vec![None; nodes.len()], 0);
    for own in &closed {
        positions.push(next);
        own.iter().zip(next + 1..).for_each(|(&header, latch)| latches[header] = Some(latch));
        next += 1 + own.len();
    }
    let mut open = Vec::new();
    for (from, mut node) in std::mem::take(nodes).into_iter().enumerate() {
        node.latch = latches[from];
        open.retain(|&latch| latch > positions[from]);
        open.extend(node.latch);
        for to in node.transfer.targets().iter_mut().filter(|to| **to != EXIT) {
            *to = latches[*to].filter(|_| *to <= from).unwrap_or(positions[*to]);
        }
        if let NodeEnd::Branch(SliceBranch { targets: [a, b], leaves, .. }) = &mut node.transfer {
            leaves.extend(open.iter().filter(|&&latch| latch < (*a).max(*b)));
        }
        nodes.push(node);
        nodes.extend(closed[from].iter().map(|&header| SliceNode {
            steps: Vec::new(),
            transfer: NodeEnd::Repeat(positions[header]),
            live: Vec::new(),
            latch: None,
        }));
    }
}

/// Walks back from each use of a register to its writers. `None` if too many are live.
fn find_live(nodes: &mut [SliceNode]) -> Option<()> {
    let mut predecessors = vec![Vec::new(); nodes.len()];
    let (mut uses, mut written) = (BTreeSet::new(), HashSet::new());
    for (position, node) in nodes.iter_mut().enumerate() {
        let targets = node.transfer.targets().iter().filter(|&&to| to != EXIT);
        targets.for_each(|&to| predecessors[to].push(position));
        let mut read = |id, written: &HashSet<_>| {
            uses.extend((!written.contains(&(id, position))).then_some((id, position)))
        };
        for step in &node.steps {
            // Where its guard fails, a step keeps the old values of its results.
            let kept =
                step.guard.iter().flat_map(|own| step.results.iter().chain([&own.predicate]));
            step.registers().chain(kept.copied()).for_each(|id| read(id, &written));
            written.extend(step.results.iter().map(|&id| (id, position)));
        }
        if let NodeEnd::Branch(branch) = &node.transfer {
            read(branch.guard.predicate, &written);
        }
    }
    let mut room = MOST_LIVE_REGISTERS;
    for (register, position) in uses {
        let mut pending = vec![position];
        while let Some(position) = pending.pop() {
            if nodes[position].live.last() != Some(&register) {
                room = room.checked_sub(1)?;
                nodes[position].live.push(register);
                let earlier = predecessors[position].iter();
                pending.extend(earlier.filter(|&&own| !written.contains(&(register, own))));
            }
        }
    }
    Some(())
}
