//! Finds the loops that must watch the stop flag.

use std::collections::{HashMap, HashSet};

use gpusan_ptx::flow::Flow;
use gpusan_ptx::instruction::{Instruction, Opcode, Operand, Type};
use gpusan_ptx::ir::{Function, RegisterId};

pub struct Loop {
    /// A statement with which it waits for other threads, if it may.
    pub waits_at: Option<usize>,
}

/// The instructions that write each register, each with the header of its innermost loop.
type Writers<'a> = HashMap<RegisterId, Vec<(Option<usize>, &'a Instruction)>>;

/// By their first instruction. `waits` holds the statements that may wait for other threads.
///
/// An innermost loop that counts an `int` up to a bound is left out: it ends by itself, and is where
/// a kernel spends its time.
pub fn watched(kernel: &Function, flow: &Flow, waits: &HashSet<usize>) -> HashMap<usize, Loop> {
    let (mut writers, mut members) = (Writers::new(), HashMap::<usize, Vec<_>>::new());
    for (index, instruction) in kernel.instructions() {
        let header = flow.block_of(index).loop_header;
        for register in instruction.written() {
            writers.entry(register).or_default().push((header, instruction));
        }
        header
            .into_iter()
            .for_each(|header| members.entry(header).or_default().push((index, instruction)));
    }
    let outer = outer_loops(flow);
    let watch = |(header, members): (usize, Vec<(usize, &Instruction)>)| {
        let mut indices = members.iter().map(|&(index, _)| index);
        let first = indices.clone().find(|&index| index >= flow.blocks[header].statements.start)?;
        let waits_at = indices.find(|index| waits.contains(index));
        let counter = Counter { writers: &writers, header };
        let ends = members.iter().any(|&(index, branch)| {
            let leaves = |&to: &usize| flow.blocks[to].loop_header != Some(header);
            let is_exit =
                branch.opcode == Opcode::Bra && flow.block_of(index).successors.iter().any(leaves);
            is_exit && branch.guard.is_some_and(|guard| counter.decides(guard.predicate))
        });
        (!ends || waits_at.is_some() || outer.contains(&header))
            .then_some((first, Loop { waits_at }))
    };
    members.into_iter().filter_map(watch).collect()
}

/// The headers of the loops that hold others.
fn outer_loops(flow: &Flow) -> HashSet<usize> {
    let position: HashMap<_, _> = flow.order.iter().copied().zip(0..).collect();
    let mut outer = HashSet::new();
    let mut spans = HashMap::new();
    for (&block, index) in flow.order.iter().zip(0usize..) {
        let own = flow.blocks[block].loop_header;
        // A loop lies in one piece, so another's block within it, or leading back to it, is nested.
        if let Some(header) = own
            && spans.insert(header, index).is_some_and(|previous| previous + 1 != index)
        {
            outer.insert(header);
        }
        let is_backward = |to: &&usize| position.get(*to).is_some_and(|&at| at <= index);
        outer.extend(
            flow.blocks[block].successors.iter().filter(is_backward).filter(|&&to| Some(to) != own),
        );
    }
    outer
}

struct Counter<'a> {
    writers: &'a Writers<'a>,
    header: usize,
}

impl<'a> Counter<'a> {
    fn writers_within(&self, operand: &Operand) -> Vec<&'a Instruction> {
        let Operand::Register(register) = operand else { return Vec::new() };
        let all = self.writers.get(register).into_iter().flatten();
        all.filter(|(header, _)| *header == Some(self.header)).map(|&(_, writer)| writer).collect()
    }

    fn only_writer(&self, operand: &Operand) -> Option<&'a Instruction> {
        match self.writers_within(operand)[..] {
            [only] if only.guard.is_none() => Some(only),
            _ => None,
        }
    }

    /// Whether the predicate compares a counter with a bound that the loop does not change.
    fn decides(&self, predicate: RegisterId) -> bool {
        let Some(test) = self.only_writer(&predicate.into()) else { return false };
        let is_ordered = ["lt", "le", "gt", "ge"].iter().any(|word| test.has(word));
        let (Opcode::Setp, Some(Type::S32), [_, a, b]) =
            (test.opcode, test.types().next(), &test.operands[..])
        else {
            return false;
        };
        let counts =
            |(counter, bound)| self.steps(counter) && self.writers_within(bound).is_empty();
        is_ordered && [(a, b), (b, a)].into_iter().any(counts)
    }

    /// Whether each round adds the same amount to a register, perhaps by way of a copy.
    fn steps(&self, counter: &Operand) -> bool {
        let through_copy = |operand: &'a Operand| match self.only_writer(operand) {
            Some(Instruction { opcode: Opcode::Mov, operands, .. }) => {
                operands.get(1).unwrap_or(operand)
            }
            _ => operand,
        };
        let Some(sum) = self
            .only_writer(counter)
            .and_then(|first| self.only_writer(through_copy(first.operands.first()?)))
        else {
            return false;
        };
        let (Opcode::Add, [result, a, b]) = (sum.opcode, &sum.operands[..]) else { return false };
        [(a, b), (b, a)]
            .into_iter()
            .any(|(old, step)| through_copy(old) == result && self.is_nonzero(step, 4))
    }

    /// Whether it is a constant other than zero, or a product of such and of the launch's sizes.
    fn is_nonzero(&self, operand: &Operand, depth: u32) -> bool {
        match operand {
            Operand::Integer(value) => *value != 0,
            Operand::Special(name) => name.starts_with("ntid.") || name.starts_with("nctaid."),
            Operand::Register(register) if depth > 0 => {
                match self.writers.get(register).map(|all| &all[..]) {
                    Some(
                        [
                            (
                                _,
                                Instruction {
                                    opcode: Opcode::Mov | Opcode::Mul | Opcode::Shl,
                                    operands,
                                    ..
                                },
                            ),
                        ],
                    ) => operands[1..].iter().all(|factor| self.is_nonzero(factor, depth - 1)),
                    _ => false,
                }
            }
            _ => false,
        }
    }
}
