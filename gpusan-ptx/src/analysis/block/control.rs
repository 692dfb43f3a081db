//! Which branches decide whether a basic block runs.

use crate::analysis::flow::Flow;
use crate::op::Op;
use crate::syntax::instruction::Guard;
use crate::syntax::ir::{Function, Statement};

/// A function's basic blocks, numbered in the order of [`Flow`]. One more number stands for its exit.
pub struct ControlGraph {
    pub nodes: Vec<ControlNode>,
}

pub struct ControlNode {
    pub statements: std::ops::Range<usize>,
    /// With a guard, where it leads if that fails and if that holds.
    pub successors: Vec<usize>,
    pub guard: Option<Guard>,
    /// Whether it ends the launch.
    pub traps: bool,
    /// Its immediate post-dominator: the first node on all paths from it to the exit.
    pub rejoins_at: usize,
    /// The nodes whose branches it is control dependent on.
    pub deciders: Vec<usize>,
}

impl ControlGraph {
    /// `None` if some loop has no way out.
    pub fn of(function: &Function) -> Option<Self> {
        let (flow, body) = (Flow::of(function), function.body.as_deref()?);
        let exit = flow.order.len();
        let mut numbers = vec![exit; flow.blocks.len() + 1];
        flow.order.iter().enumerate().for_each(|(number, &block)| numbers[block] = number);
        let node = |&block: &usize| {
            let statements = flow.blocks[block].statements.clone();
            let mut instructions = body[statements.clone()].iter().filter_map(|own| match own {
                Statement::Instruction(own) => Some((own.op(), own.guard)),
                _ => None,
            });
            let traps = instructions.clone().any(|own| matches!(own, (Op::Trap, None)));
            let listed = flow.blocks[block].successors.iter().map(|&own| numbers[own]);
            let (successors, guard) = match instructions.next_back() {
                _ if traps => (vec![exit], None),
                Some((Op::Branch { index: Some(_), .. }, _)) => (listed.collect(), None),
                Some((Op::Branch { label, .. }, guard)) => {
                    (vec![numbers[*flow.block_of_label.get(&label)?]], guard)
                }
                Some((Op::Return | Op::Exit, guard)) => (vec![exit], guard),
                _ => (vec![numbers[block + 1]], None),
            };
            let successors =
                guard.map(|_| numbers[block + 1]).into_iter().chain(successors).collect();
            let (rejoins_at, deciders) = (exit, Vec::new());
            Some(ControlNode { statements, successors, guard, traps, rejoins_at, deciders })
        };
        let mut graph = Self { nodes: flow.order.iter().map(node).collect::<Option<_>>()? };
        graph.find_post_dominators()?;
        for branch in 0..exit {
            for mut node in graph.nodes[branch].successors.clone() {
                while node != graph.nodes[branch].rejoins_at {
                    graph.nodes[node].deciders.push(branch);
                    node = graph.nodes[node].rejoins_at;
                }
            }
        }
        Some(graph)
    }

    pub fn exit(&self) -> usize {
        self.nodes.len()
    }

    /// By node, the exit included.
    pub fn predecessors(&self) -> Vec<Vec<usize>> {
        let mut predecessors = vec![Vec::new(); self.exit() + 1];
        for (from, node) in self.nodes.iter().enumerate() {
            node.successors.iter().for_each(|&to| predecessors[to].push(from));
        }
        predecessors
    }

    /// Cooper, Harvey and Kennedy's algorithm for dominators, on the reversed graph.
    fn find_post_dominators(&mut self) -> Option<()> {
        let (exit, predecessors) = (self.exit(), self.predecessors());
        let (mut postorder, mut is_seen) = (Vec::new(), vec![false; exit + 1]);
        let mut path = vec![(exit, predecessors[exit].iter())];
        while let Some((node, rest)) = path.last_mut() {
            match rest.next() {
                Some(&next) if std::mem::replace(&mut is_seen[next], true) => {}
                Some(&next) => path.push((next, predecessors[next].iter())),
                None => {
                    postorder.push(*node);
                    path.pop();
                }
            }
        }
        let mut ranks = vec![0; exit + 1];
        postorder.iter().enumerate().for_each(|(rank, &node)| ranks[node] = rank);
        let mut parents = vec![None; exit + 1];
        parents[exit] = Some(exit);
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for &node in postorder.iter().rev().skip(1) {
                let known = self.nodes[node].successors.iter().filter(|&&to| parents[to].is_some());
                let parent = known.copied().reduce(|mut a, mut b| {
                    while a != b {
                        let lower = if ranks[a] < ranks[b] { &mut a } else { &mut b };
                        *lower = parents[*lower].unwrap_or(exit);
                    }
                    a
                });
                has_changed |= std::mem::replace(&mut parents[node], parent) != parent;
            }
        }
        for (node, parent) in self.nodes.iter_mut().zip(parents) {
            node.rejoins_at = parent?;
        }
        Some(())
    }
}
