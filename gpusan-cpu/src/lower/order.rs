//! Chooses the order in which a block's statements are lowered.
//!
//! The inner loop of a tiled kernel loads from one shared address plus many constants, and does some
//! arithmetic after every few loads. If those loads stand together they are checked as one. The
//! multiply-adds of each sum can then stand together too, so that the sum stays in a register.
//!
//! A statement only moves up past arithmetic and plain loads, and never past one that it depends on. So
//! no value changes, and no access crosses a store or a synchronisation.

use std::collections::VecDeque;
use std::ops::Range;

use gpusan_ptx::analysis::flow::Flow;
use gpusan_ptx::instruction::{Base, Instruction, Opcode, Operand, Space, Type};
use gpusan_ptx::ir::{Function, RegisterId, Statement};
use gpusan_ptx::op::{MemoryEffect, MemoryOrder, Op};
use rustc_hash::{FxHashMap, FxHashSet};

/// Fewer loads would gain little, and lose where they have to be done one by one after all.
const LEAST_LOADS: usize = 3;
/// A group fills at most this many registers, so that they stay in the cache.
const MOST_RESULTS: usize = 32;

pub struct StatementOrder {
    /// The statement to lower at each position. A block keeps its own.
    pub statements: Vec<usize>,
    /// The position after each group of loads, by the position of its first.
    pub groups: FxHashMap<usize, usize>,
}

/// What the loads of a group have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct GroupKey {
    base: Base,
    /// The step that gave the base its value.
    writer: Option<usize>,
    element: Type,
    size: u32,
}

/// A statement of a stretch. Steps are numbered from the stretch's start.
struct StretchStep<'a> {
    instruction: &'a Instruction,
    /// The steps that have to come before it.
    needs: Vec<usize>,
    group: Option<GroupKey>,
    /// The multiply-add that adds to its result.
    next_term: Option<usize>,
}

impl StatementOrder {
    pub fn as_written(function: &Function) -> Self {
        let count = function.body.as_deref().unwrap_or_default().len();
        Self { statements: (0..count).collect(), groups: FxHashMap::default() }
    }

    /// `is_ordinary` says of a statement that no idiom gives it more meaning than its text has.
    /// `sets_tags` says that it changes the object which some pointer is bound to.
    pub fn with_groups(
        function: &Function,
        flow: &Flow,
        is_ordinary: impl Fn(usize, &Op) -> bool,
        sets_tags: impl Fn(usize) -> bool,
    ) -> Self {
        let (mut order, body) =
            (Self::as_written(function), function.body.as_deref().unwrap_or_default());
        let instruction = |index: usize| match &body[index] {
            Statement::Instruction(instruction) => Some(instruction),
            _ => None,
        };
        let has_enough_loads = |statements: Range<usize>| {
            let loads = statements.filter_map(instruction).filter(|own| own.opcode == Opcode::Ld);
            loads.filter(|own| own.space() == Some(Space::Shared)).count() >= LEAST_LOADS
        };
        let can_be_passed = |index: usize| {
            instruction(index).map(Instruction::op).is_some_and(|op| {
                let is_plain_load = matches!(&op, Op::Access(access)
                    if access.effect == MemoryEffect::Load && access.order == MemoryOrder::Weak);
                (is_plain_load || matches!(op, Op::Alu(_))) && is_ordinary(index, &op)
            })
        };
        for block in flow.blocks.iter().filter(|it| has_enough_loads(it.statements.clone())) {
            let mut start = block.statements.start;
            while start < block.statements.end {
                let end = (start..block.statements.end).find(|&index| !can_be_passed(index));
                let stretch = start..end.unwrap_or(block.statements.end);
                if has_enough_loads(stretch.clone()) {
                    let instructions = stretch.clone().filter_map(instruction);
                    order.rearrange(start, &steps(instructions, |step| !sets_tags(start + step)));
                }
                start = stretch.end + 1;
            }
        }
        order
    }

    fn rearrange(&mut self, start: usize, steps: &[StretchStep]) {
        let mut waiting = FxHashMap::<GroupKey, VecDeque<usize>>::default();
        for (number, step) in steps.iter().enumerate() {
            step.group
                .into_iter()
                .for_each(|key| waiting.entry(key).or_default().push_back(number));
        }
        let (mut is_placed, mut position) = (vec![false; steps.len()], start);
        let mut loaded = FxHashSet::default();
        for first in 0..steps.len() {
            if is_placed[first] {
                continue;
            }
            let mut next = vec![first];
            if let Some(loads) = steps[first].group.and_then(|key| waiting.get_mut(&key)) {
                let most = MOST_RESULTS / steps[first].instruction.written().len().max(1);
                let is_ready = |load: &&usize| steps[**load].needs.iter().all(|&it| is_placed[it]);
                let count = loads.iter().take(most).take_while(is_ready).count();
                next = loads.drain(..if count < LEAST_LOADS { 1 } else { count }).collect();
                if next.len() > 1 {
                    self.groups.insert(position, position + count);
                    loaded.extend(next.iter().flat_map(|&it| steps[it].instruction.written()));
                }
            }
            let mut next = VecDeque::from(next);
            while let Some(number) = next.pop_front() {
                (self.statements[position], is_placed[number]) = (start + number, true);
                position += 1;
                next.extend(steps[number].next_term.filter(|&term| {
                    let StretchStep { instruction, needs, .. } = &steps[term];
                    needs.iter().all(|&it| is_placed[it])
                        && instruction.read().iter().any(|id| loaded.contains(id))
                }));
            }
        }
    }
}

fn steps<'a>(
    instructions: impl Iterator<Item = &'a Instruction>,
    may_move: impl Fn(usize) -> bool,
) -> Vec<StretchStep<'a>> {
    let mut steps: Vec<StretchStep> = Vec::new();
    let mut writers = FxHashMap::<RegisterId, usize>::default();
    let mut readers = FxHashMap::<RegisterId, Vec<usize>>::default();
    for (number, instruction) in instructions.enumerate() {
        let may_move = may_move(number) && instruction.guard.is_none();
        let group = match instruction.op() {
            Op::Access(load) if may_move && load.space == Some(Space::Shared) => {
                let base = load.address.base;
                let writer =
                    if let Base::Register(id) = base { writers.get(&id).copied() } else { None };
                Some(GroupKey { base, writer, element: load.element, size: load.size })
            }
            _ => None,
        };
        if let (Opcode::Fma, [_, _, _, Operand::Register(sum)]) =
            (instruction.opcode, &instruction.operands[..])
            && let Some(&term) = writers.get(sum)
            && may_move
            && steps[term].instruction.opcode == Opcode::Fma
        {
            steps[term].next_term.get_or_insert(number);
        }
        steps.push(StretchStep {
            group,
            ..StretchStep::new(instruction, number, &mut writers, &mut readers)
        });
    }
    steps
}

impl<'a> StretchStep<'a> {
    /// Also brings up to date the last step that wrote each register, and those that have read it since.
    fn new(
        instruction: &'a Instruction,
        number: usize,
        writers: &mut FxHashMap<RegisterId, usize>,
        readers: &mut FxHashMap<RegisterId, Vec<usize>>,
    ) -> Self {
        let mut needs = Vec::new();
        for id in instruction.read().into_iter().chain(instruction.guard.map(|it| it.predicate)) {
            needs.extend(writers.get(&id));
            readers.entry(id).or_default().push(number);
        }
        for id in instruction.written() {
            needs.extend(writers.insert(id, number));
            needs.extend(readers.remove(&id).unwrap_or_default());
        }
        needs.retain(|&step| step != number);
        Self { instruction, needs, group: None, next_term: None }
    }
}
