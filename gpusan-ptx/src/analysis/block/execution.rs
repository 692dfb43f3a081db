//! Runs a slice for all of a block's threads at once, down every way that its branches may go.

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::memory::BlockMemory;
use super::number::StridedRange;
use super::operation::{Formula, IntegerOp};
use super::slice::{BlockSlice, EXIT, NodeEnd, SliceBranch, SliceNode};
use super::state::{BlockState, Cohort, Course};
use super::steps::{LaunchValue, SliceStep, StepInput, StepKind};
use super::values::{Heritage, ThreadSet, Uniformity, ValueId, Values};
use super::warps::WarpMemory;
use super::{Assumptions, SharedAccess};
use crate::op::orderings::{AT_LEAST, EQUAL, GREATER, LESS};
use crate::syntax::instruction::Guard;
use crate::syntax::ir::RegisterId;

/// A register whose value comes again within this many rounds is a stage of a pipeline, not a counter.
const LONGEST_PERIOD: usize = 7;
/// After this many rounds, even a loop whose end is known has its counters forgotten.
const MOST_ROUNDS: usize = 1024;
/// The work of a step that looks its result up.
const STEP_WORK: u64 = 2;

pub struct AbstractRun<'a> {
    pub slice: &'a BlockSlice,
    pub accesses: &'a [SharedAccess],
    pub assumptions: &'a Assumptions<'a>,
    pub values: Values,
    pub memory: BlockMemory<'a>,
    pub warps: WarpMemory,
    /// The running cohort's.
    pub registers: SecondaryMap<RegisterId, Option<ValueId>>,
    pub givens: FxHashMap<LaunchValue, ValueId>,
    /// For each access, whether its threads were taken to load one value.
    pub is_relied_on: Vec<bool>,
    /// The axes of the block's index that left some branch or address in doubt.
    pub axes: u8,
    /// The most work that it may do.
    pub limit: u64,
}

impl AbstractRun<'_> {
    pub fn work(&self) -> u64 {
        self.values.work + self.memory.work
    }

    fn keep_to_limit(&self) -> Option<()> {
        (self.work() <= self.limit).then_some(())
    }

    /// `None` if threads may wait at different barriers, or if the work passes the limit.
    pub fn run(&mut self) -> Option<()> {
        let (mut first, entry) = (Course::default(), self.slice.nodes.first()?);
        let unset = |&id: &RegisterId| self.unknown(id, Heritage::of(Uniformity::Thread));
        let registers = entry.live.iter().map(unset).collect();
        let threads = (0..self.values.threads).collect();
        first.state.waiting.insert(0, Cohort { threads, registers, ..Cohort::default() });
        let (mut courses, mut seen, mut count) = (vec![first], FxHashSet::default(), 0);
        while let Some(mut course) = courses.pop() {
            count += 1;
            course.number = count;
            while let Some(&position) = course.state.waiting.keys().next() {
                let node = &self.slice.nodes[position];
                let is_latch = matches!(node.transfer, NodeEnd::Repeat(_));
                if is_latch {
                    self.widen(&mut course, position)?;
                }
                let is_alone = course.state.waiting.len() == 1;
                let is_known = course.may_repeat
                    && (is_latch || (is_alone && count + courses.len() > 1))
                    && !seen.insert((
                        self.copy_of(&course.state),
                        (!is_alone).then_some(course.number),
                    ));
                let (_, cohort) = course.state.waiting.pop_first()?;
                if !is_known {
                    courses.extend(self.run_node(&mut course, position, cohort)?);
                }
                self.keep_to_limit()?;
            }
        }
        Some(())
    }

    fn copy_of(&mut self, state: &BlockState) -> BlockState {
        let registers = state.waiting.values().map(|own| 32 + own.registers.len() as u64 / 4);
        self.values.work += registers.sum::<u64>();
        state.clone()
    }

    /// Forgets the counters of a loop that may go on for long, so that its states come again.
    fn widen(&mut self, course: &mut Course, latch: usize) -> Option<()> {
        let (rounds, cohort) =
            (course.loops.entry(latch).or_default(), course.state.waiting.get_mut(&latch)?);
        rounds.count += 1;
        if rounds.count > if rounds.is_unbounded { self.assumptions.patience } else { MOST_ROUNDS }
        {
            course.may_repeat = true;
            for (index, &register) in self.slice.nodes[latch].live.iter().enumerate() {
                let value = &mut cohort.registers[index];
                if rounds.history.iter().all(|earlier| earlier[index] != *value) {
                    let widen = IntegerOp::plain(Formula::Widen, self.slice.widths[register]);
                    let sources = [*value, rounds.history.last()?[index]];
                    *value = self.values.apply(widen, &sources, Uniformity::Block);
                }
            }
        }
        rounds.history.drain(..(rounds.history.len() + 1).saturating_sub(LONGEST_PERIOD));
        rounds.history.push(cohort.registers.clone());
        Some(())
    }

    /// Gives the other course, if the node's branch makes two.
    fn run_node(
        &mut self,
        course: &mut Course,
        position: usize,
        mut cohort: Cohort,
    ) -> Option<Option<Course>> {
        let node = &self.slice.nodes[position];
        self.values.work += STEP_WORK * (8 + node.steps.len() + node.live.len() / 8) as u64;
        for (&register, value) in node.live.iter().zip(std::mem::take(&mut cohort.registers)) {
            self.registers[register] = Some(value);
        }
        // Threads that a branch has parted are together again once no other cohort holds any.
        let others = course.state.waiting.values().map(|other| other.path).max();
        cohort.path = cohort.path.min(others.unwrap_or_default());
        self.confirm_stores(&mut course.state, &mut cohort);
        for step in &node.steps {
            self.step(&mut course.state, &mut cohort, step)?;
            self.keep_to_limit()?;
        }
        match node.transfer {
            NodeEnd::Jump(target) | NodeEnd::Repeat(target) => {
                self.go(course, position, cohort, target)
            }
            NodeEnd::Trap => {}
            NodeEnd::Branch(ref branch) => {
                return Some(self.branch(course, position, cohort, branch));
            }
        }
        Some(None)
    }

    fn branch(
        &mut self,
        course: &mut Course,
        position: usize,
        cohort: Cohort,
        branch: &SliceBranch,
    ) -> Option<Course> {
        let sides = self.sides(branch.guard, &cohort.threads);
        if let Some(untaken) = sides.iter().position(ThreadSet::is_empty) {
            self.go(course, position, cohort, branch.targets[1 - untaken]);
            return None;
        }
        let mut parting = cohort.threads.cut_by(&sides[0]).max(cohort.threads.cut_by(&sides[1]));
        let is_doubtful = !sides[0].and(&sides[1]).is_empty();
        if is_doubtful {
            let predicate = self.register(branch.guard.predicate);
            let Heritage { uniformity, axes, is_unbounded } = self.values[predicate].heritage;
            parting = parting.max(uniformity);
            self.axes |= axes;
            course.may_repeat = true;
            for &latch in &branch.leaves {
                course.loops.entry(latch).or_default().is_unbounded |= is_unbounded;
            }
        }
        let forks = branch.forks && parting == Uniformity::Block && course.state.waiting.is_empty();
        let mut other = forks.then(|| Course {
            state: self.copy_of(&course.state),
            loops: course.loops.clone(),
            ..*course
        });
        for (side, threads) in sides.into_iter().enumerate() {
            let [recent, tentative] = [cohort.recent, cohort.tentative]
                .map(|own| self.memory.restrict(own, threads, &self.values));
            let path = cohort.path.max(parting);
            let part = Cohort { threads, path, registers: Vec::new(), recent, tentative };
            let node = &self.slice.nodes[position];
            let before =
                if is_doubtful { self.assume(node, branch, side == 1, forks) } else { Vec::new() };
            let course = other.as_mut().filter(|_| side == 1).unwrap_or(course);
            self.go(course, position, part, branch.targets[side]);
            before
                .into_iter()
                .rev()
                .for_each(|(register, value)| self.registers[register] = Some(value));
        }
        other
    }

    /// Narrows the registers that a branch tests to one of its sides, and gives their old values.
    ///
    /// Where the sides meet again, a register that was narrowed seems to differ between them. So a
    /// uniform one is left alone, unless the sides are courses of their own.
    fn assume(
        &mut self,
        node: &SliceNode,
        branch: &SliceBranch,
        holds: bool,
        forks: bool,
    ) -> Vec<(RegisterId, ValueId)> {
        let is_true = holds != branch.guard.negated;
        let mut narrowed = vec![(
            branch.guard.predicate,
            self.values.constant(StridedRange::exact(is_true.into())),
        )];
        if let Some(step) = branch.comparison.map(|index| &node.steps[index])
            && let StepKind::Compute(IntegerOp {
                formula: Formula::Compare(wanted), format, ..
            }) = step.kind
        {
            let orderings = if is_true { wanted } else { !wanted & (LESS | AT_LEAST) };
            let mirrored = orderings & EQUAL | (orderings & LESS) << 2 | (orderings & GREATER) >> 2;
            for (own, other, orderings) in [(0, 1, orderings), (1, 0, mirrored)] {
                let StepInput::Register(register) = step.inputs[own] else { continue };
                let (formula, width) = (Formula::Restrict(orderings), self.slice.widths[register]);
                let sources = [own, other].map(|index| self.input(step.inputs[index]));
                let value = self.values.apply(
                    IntegerOp { formula, format, width },
                    &sources,
                    Uniformity::Block,
                );
                narrowed.extend((width == format.bits).then_some((register, value)));
            }
        }
        let change = |(register, value)| {
            let old = self.register(register);
            let is_worthwhile = forks || self.values[old].heritage.uniformity == Uniformity::Thread;
            is_worthwhile.then(|| self.registers[register] = Some(value)).map(|()| (register, old))
        };
        narrowed.into_iter().filter_map(change).collect()
    }

    /// Leaves a cohort waiting at a node, where it joins any other.
    fn go(&mut self, course: &mut Course, from: usize, mut cohort: Cohort, target: usize) {
        let state = &mut course.state;
        if target == EXIT {
            state.gone = state.gone.or(&cohort.threads);
            if cohort.path == Uniformity::Thread {
                state.strays = state.strays.or(&cohort.threads);
                state.stray_touches =
                    self.memory.union([state.stray_touches, cohort.recent], &self.values);
            }
            return;
        }
        let node = &self.slice.nodes[target];
        if let Some(latch) = node.latch.filter(|_| from < target) {
            course.loops.remove(&latch);
        }
        cohort.registers = node.live.iter().map(|&id| self.register(id)).collect();
        if let Some(other) = state.waiting.remove(&target) {
            cohort.path = cohort.path.max(other.path);
            for ((own, others), &id) in
                cohort.registers.iter_mut().zip(other.registers).zip(&node.live)
            {
                if *own != others {
                    let sides = [(*own, cohort.threads), (others, other.threads)];
                    *own = self.values.merge(sides, self.slice.widths[id], cohort.path);
                }
            }
            let stores = [(cohort.tentative, cohort.threads), (other.tentative, other.threads)];
            cohort.tentative = self.memory.common_stores(stores, &self.values);
            cohort.recent = self.memory.union([cohort.recent, other.recent], &self.values);
            cohort.threads = cohort.threads.or(&other.threads);
        }
        state.waiting.insert(target, cohort);
    }

    /// Those of these threads for which a guard may fail, and those for which it may hold.
    fn sides(&mut self, guard: Guard, threads: &ThreadSet) -> [ThreadSet; 2] {
        let predicate = self.register(guard.predicate);
        let [off, on] = self.values.outcomes(predicate).map(|own| own.and(threads));
        if guard.negated { [on, off] } else { [off, on] }
    }

    fn step(
        &mut self,
        state: &mut BlockState,
        cohort: &mut Cohort,
        step: &SliceStep,
    ) -> Option<()> {
        let [skipping, taking] = match step.guard {
            Some(guard) => self.sides(guard, &cohort.threads),
            None => [ThreadSet::default(), cohort.threads],
        };
        if taking.is_empty() {
            return Some(());
        }
        let inputs: Vec<_> = step.inputs.iter().map(|&input| self.input(input)).collect();
        let guard = step.guard.filter(|_| !skipping.is_empty());
        let condition = guard.map(|guard| self.register(guard.predicate));
        if step.has_effect() {
            let axes = inputs.iter().chain(&condition).map(|&own| self.values[own].heritage.axes);
            self.axes = axes.fold(self.axes, |all, own| all | own);
            return self.effect(state, cohort, &step.kind, &inputs, [skipping, taking]);
        }
        for (index, &register) in step.results.iter().enumerate() {
            let mut value = self.result(state, cohort, step, &inputs, index);
            if let Some((guard, condition)) = guard.zip(condition) {
                let old = self.register(register);
                let [a, b] = if guard.negated { [old, value] } else { [value, old] };
                let select = IntegerOp::plain(Formula::Select, self.slice.widths[register]);
                value = self.values.apply(select, &[a, b, condition], cohort.path);
            }
            self.registers[register] = Some(value);
        }
        Some(())
    }

    fn result(
        &mut self,
        state: &BlockState,
        cohort: &Cohort,
        step: &SliceStep,
        inputs: &[ValueId],
        index: usize,
    ) -> ValueId {
        let (register, path) = (step.results[index], Heritage::of(cohort.path));
        let varying = Heritage::of(Uniformity::Thread);
        let inherited = |this: &Self| {
            inputs.iter().map(|&own| this.values[own].heritage).fold(path, Heritage::join)
        };
        let heritage = match step.kind {
            StepKind::Compute(operation) => {
                return self.values.apply(operation, inputs, cohort.path);
            }
            StepKind::Load(format, access) => {
                let is_racy = access.is_some_and(|own| self.assumptions.racy.contains(&own));
                let heritage =
                    if is_racy { varying } else { Heritage::of(inherited(self).uniformity) };
                if let Some(own) = access {
                    self.is_relied_on[own] |= heritage != varying;
                }
                let width = self.slice.widths[register];
                let Some(format) = format.filter(|own| own.bits < width) else {
                    return self.unknown(register, heritage);
                };
                let loaded = self.values.add(vec![StridedRange::any(format.bits)], heritage);
                let extend = IntegerOp { formula: Formula::Convert(format), format, width };
                return self.values.apply(extend, &[loaded], cohort.path);
            }
            StepKind::Shuffle(_) | StepKind::Vote if state.is_out_of_step => varying,
            StepKind::Shuffle(mode) if index == 0 && self.slice.widths[register] == 32 => {
                return self.shuffled(mode, inputs, cohort.path);
            }
            StepKind::Vote if self.is_full_mask(inputs[0]) => {
                Heritage::of(Uniformity::Warp).join(path)
            }
            StepKind::Opaque => inherited(self),
            _ => varying,
        };
        self.unknown(register, heritage)
    }

    fn unknown(&mut self, register: RegisterId, heritage: Heritage) -> ValueId {
        self.values.add(vec![StridedRange::any(self.slice.widths[register])], heritage)
    }

    fn register(&mut self, register: RegisterId) -> ValueId {
        self.registers[register]
            .unwrap_or_else(|| self.unknown(register, Heritage::of(Uniformity::Thread)))
    }

    fn input(&mut self, input: StepInput) -> ValueId {
        match input {
            StepInput::Register(register) => self.register(register),
            StepInput::Given(given) => *self
                .givens
                .entry(given)
                .or_insert_with(|| self.assumptions.value(given, &mut self.values)),
        }
    }
}
