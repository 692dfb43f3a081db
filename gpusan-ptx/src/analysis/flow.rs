//! A function's basic blocks and loops.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use crate::op::Op;
use crate::syntax::instruction::Instruction;
use crate::syntax::ir::{Function, Label, LabelId, Statement};

/// Loops nested deeper than this are laid out as written, which bounds time and recursion.
const DEEPEST_LOOP: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct BasicBlock {
    /// Indices into the function's body.
    pub statements: Range<usize>,
    pub successors: Vec<usize>,
    /// Whether control can run off its end, into the next block or out of the function.
    pub falls_through: bool,
    /// The first block of the innermost loop that holds it.
    pub loop_header: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Flow {
    /// As written; the first is the entry.
    pub blocks: Vec<BasicBlock>,
    /// The blocks with each loop in one piece, and each block before those it leads to. Lanes that
    /// always advance the earliest block meet again wherever their paths join.
    pub order: Vec<usize>,
    pub block_of_label: HashMap<LabelId, usize>,
    /// The headers of the loops that hold others.
    pub outer_loops: HashSet<usize>,
}

fn ends_block(instruction: &Instruction) -> bool {
    matches!(instruction.op(), Op::Branch { .. } | Op::Return | Op::Exit)
}

/// The labels that an instruction may branch to.
pub fn branch_targets(function: &Function, instruction: &Instruction) -> Vec<LabelId> {
    let Op::Branch { label, .. } = instruction.op() else { return Vec::new() };
    match &function.labels[label] {
        Label::BranchTargets(targets) => targets.clone(),
        _ => vec![label],
    }
}

impl Flow {
    pub fn of(function: &Function) -> Self {
        let body = function.body.as_deref().unwrap_or_default();
        let mut blocks = vec![BasicBlock::default()];
        let mut block_of_label = HashMap::new();
        // Debug info labels nearly every statement, and those labels start no block.
        let targets: HashSet<LabelId> = function
            .instructions()
            .flat_map(|(_, branch)| branch_targets(function, branch))
            .collect();
        let mut ended = false;
        for (index, statement) in body.iter().enumerate() {
            if ended || matches!(statement, Statement::Label(label) if targets.contains(label)) {
                blocks.push(BasicBlock { statements: index..index, ..BasicBlock::default() });
            }
            let current = blocks.len() - 1;
            blocks[current].statements.end = index + 1;
            ended = matches!(statement, Statement::Instruction(last) if ends_block(last));
            if let Statement::Label(label) = statement {
                block_of_label.insert(*label, current);
            }
        }
        let count = blocks.len();
        for (index, block) in blocks.iter_mut().enumerate() {
            block.falls_through = true;
            if let Some(Statement::Instruction(last)) = body[block.statements.clone()].last() {
                let targets = branch_targets(function, last);
                block.successors.extend(targets.iter().filter_map(|l| block_of_label.get(l)));
                block.falls_through = !ends_block(last) || last.guard.is_some();
            }
            if block.falls_through && index + 1 < count {
                block.successors.push(index + 1);
            }
        }
        let mut flow =
            Flow { blocks, order: Vec::new(), block_of_label, outer_loops: HashSet::new() };
        flow.lay_out(&Vec::from_iter(0..count), None, 0);
        flow
    }

    /// The index of the block that holds a statement.
    pub fn number_of(&self, statement: usize) -> usize {
        self.blocks.partition_point(|block| block.statements.end <= statement)
    }

    pub fn block_of(&self, statement: usize) -> &BasicBlock {
        &self.blocks[self.number_of(statement)]
    }

    pub fn is_in_loop(&self, statement: usize) -> bool {
        self.block_of(statement).loop_header.is_some()
    }

    /// Appends `members`, whose first is their entry, ignoring the edges back to `header`.
    fn lay_out(&mut self, members: &[usize], header: Option<usize>, depth: usize) {
        let position: HashMap<usize, usize> = members.iter().copied().zip(0..).collect();
        let inside = |&block: &usize| {
            let forward = self.blocks[block].successors.iter().filter(|&&to| Some(to) != header);
            forward.filter_map(|to| position.get(to).copied()).collect()
        };
        let edges: Vec<Vec<usize>> = members.iter().map(inside).collect();
        for component in components(&edges) {
            let is_loop = component.len() > 1 || edges[component[0]].contains(&component[0]);
            let blocks: Vec<usize> = component.iter().map(|&member| members[member]).collect();
            if is_loop {
                self.outer_loops.extend(header);
                blocks.iter().for_each(|&block| self.blocks[block].loop_header = Some(blocks[0]));
            }
            if is_loop && depth < DEEPEST_LOOP {
                self.lay_out(&blocks, Some(blocks[0]), depth + 1);
            } else {
                self.order.extend(blocks);
            }
        }
    }
}

/// The strongly connected components that node 0 reaches, in topological order, each with the node
/// through which it was entered first (Kosaraju's algorithm).
fn components(edges: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut finished = Vec::new();
    let mut unplaced = vec![false; edges.len()];
    let mut predecessors = vec![Vec::new(); edges.len()];
    let mut path = vec![(0, edges[0].iter())];
    unplaced[0] = true;
    while let Some((node, rest)) = path.last_mut() {
        let node = *node;
        let Some(&next) = rest.next() else {
            finished.push(node);
            path.pop();
            continue;
        };
        predecessors[next].push(node);
        if !std::mem::replace(&mut unplaced[next], true) {
            path.push((next, edges[next].iter()));
        }
    }
    let mut components = Vec::new();
    for &entry in finished.iter().rev() {
        if !std::mem::take(&mut unplaced[entry]) {
            continue;
        }
        let (mut component, mut visited) = (vec![entry], 0);
        while let Some(&node) = component.get(visited) {
            visited += 1;
            component
                .extend(predecessors[node].iter().filter(|&&n| std::mem::take(&mut unplaced[n])));
        }
        components.push(component);
    }
    components
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cold_block_written_last_is_laid_out_inside_its_loop() {
        let module = crate::parse(
            ".version 8.0\n.target sm_80\n.address_size 64\n.entry k() { .reg .pred p;
             head: @p bra cold;
             latch: @p bra head;
             ret;
             cold: bra latch; }",
        )
        .unwrap();
        let flow = Flow::of(module.functions.values().next().unwrap());
        assert_eq!(flow.order, [0, 1, 4, 2, 3]);
        let in_loop: Vec<_> = flow.blocks.iter().map(|block| block.loop_header).collect();
        assert_eq!(in_loop, [None, Some(1), Some(1), None, Some(1)]);
    }
}
