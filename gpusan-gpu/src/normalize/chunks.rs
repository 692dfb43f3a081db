//! Runs counted innermost loops in chunks, and looks at the stop flag only between those.
//!
//! Such loops are where a kernel spends its time, and any addition to them keeps the compiler from
//! unrolling. So the loop stays as it is, with a nearer bound:
//!
//! ```text
//! head:  limit = min(bound, counter + ROUNDS * step)
//! inner: ...; if counter < limit goto inner
//!        if counter < bound { look at the flag; goto head }
//! ```

use std::collections::HashSet;

use gpusan_ptx::analysis::flow::{Flow, branch_targets};
use gpusan_ptx::instruction::{Guard, Instruction, Opcode, Operand, Type};
use gpusan_ptx::ir::{Function, LabelId, RegisterId, Statement};
use gpusan_ptx::op::orderings::{AT_LEAST, AT_MOST, GREATER, LESS};
use gpusan_ptx::op::{Op, Qualifier};

use super::loops;
use super::marks::PassMark;
use crate::builder::{Builder, compute, emit};

const ROUNDS: u32 = 1 << 16;

/// A loop whose one way back depends on a comparison of a counter with a bound.
struct CountedLoop {
    head: LabelId,
    /// The statements of the comparison and of the branch.
    test: usize,
    branch: usize,
    /// The bound's place among the comparison's operands.
    bound: usize,
    /// The counter as a round starts.
    counter: Operand,
    step: Operand,
    /// Whether the loop goes on while the counter is the smaller.
    ascends: bool,
}

/// The instructions of one loop, with their statements.
struct LoopBody<'a>(Vec<(usize, &'a Instruction)>);

impl<'a> LoopBody<'a> {
    fn writers(&self, operand: &Operand) -> Vec<(usize, &'a Instruction)> {
        let Operand::Register(register) = operand else { return Vec::new() };
        self.0.iter().copied().filter(|(_, own)| own.written().contains(register)).collect()
    }

    fn only_writer(&self, operand: &Operand) -> Option<(usize, &'a Instruction)> {
        match self.writers(operand)[..] {
            [only] if only.1.guard.is_none() => Some(only),
            _ => None,
        }
    }

    fn is_steady(&self, operand: &Operand) -> bool {
        matches!(operand, Operand::Register(_) | Operand::Integer(_))
            && self.writers(operand).is_empty()
    }

    /// The old value and the step, if each round adds that to the register, perhaps by way of a copy.
    fn steps(&self, counter: &'a Operand) -> Option<(&'a Operand, &'a Operand)> {
        let through_copy = |operand: &'a Operand| match self.only_writer(operand) {
            Some((_, copy)) if copy.opcode == Opcode::Mov => {
                copy.operands.get(1).unwrap_or(operand)
            }
            _ => operand,
        };
        let (_, sum) = self.only_writer(through_copy(counter))?;
        let (Opcode::Add, [result, a, b]) = (sum.opcode, &sum.operands[..]) else { return None };
        let mut orders = [(a, b), (b, a)].into_iter();
        orders.find(|&(old, step)| through_copy(old) == result && self.is_steady(step))
    }

    fn counted(&self, kernel: &Function, flow: &Flow, header: usize) -> Option<CountedLoop> {
        let is_head = |label: &LabelId| flow.block_of_label.get(label) == Some(&header);
        let goes_back = |own: &Instruction| branch_targets(kernel, own).iter().any(is_head);
        let backs: Vec<_> = self.0.iter().filter(|(_, own)| goes_back(own)).collect();
        let [&(branch, back)] = backs[..] else { return None };
        let (Some(guard), [Operand::Label(head)]) = (back.guard, &back.operands[..]) else {
            return None;
        };
        // Chunks could split a warp before it synchronises, and slow rounds would make them too long.
        let is_unfit = |own: &Instruction| {
            matches!(own.op(), Op::Sleep | Op::Mbarrier(_) | Op::Call { .. }) || own.is_convergent()
        };
        let is_member = |block: usize| flow.blocks[block].loop_header == Some(header);
        let edges = flow
            .blocks
            .iter()
            .enumerate()
            .flat_map(|(from, own)| own.successors.iter().map(move |&to| (from, to)));
        // The way back must be the only edge that is neither forward within it nor into its head.
        let odd_edges =
            edges.filter(|&(from, to)| is_member(to) && is_member(from) == (to == header));
        if odd_edges.count() != 1 || self.0.iter().any(|(_, own)| is_unfit(own)) {
            return None;
        }
        let (test, comparison) = self.only_writer(&guard.predicate.into())?;
        let (Op::Alu(alu), [Operand::Register(_), a, b]) =
            (comparison.op(), &comparison.operands[..])
        else {
            return None;
        };
        let is_less = match (&alu.types[..], &alu.qualifiers[..]) {
            ([Type::S32 | Type::U32], [Qualifier::Compare(LESS | AT_MOST)]) => true,
            ([Type::S32 | Type::U32], [Qualifier::Compare(GREATER | AT_LEAST)]) => false,
            _ => return None,
        };
        let is_last = flow.block_of(branch).statements.contains(&test);
        [(a, b, 2), (b, a, 1)].into_iter().find_map(|(counter, limit, bound)| {
            let (counter, step) =
                self.steps(counter).filter(|_| is_last && self.is_steady(limit))?;
            let (counter, step) = (counter.clone(), step.clone());
            let ascends = is_less ^ guard.negated ^ (bound == 1);
            Some(CountedLoop { head: *head, test, branch, bound, counter, step, ascends })
        })
    }
}

/// Gives the labels that start the loops which now look at the stop flag by themselves.
pub fn split_loops(kernel: Function) -> (Function, HashSet<LabelId>) {
    let flow = Flow::of(&kernel);
    let members = loops::members(&kernel, &flow).into_iter();
    let innermost = members.filter(|(header, _)| !flow.outer_loops.contains(header));
    let loops: Vec<_> = innermost
        .filter_map(|(header, own)| LoopBody(own).counted(&kernel, &flow, header))
        .collect();

    let (mut code, body) = Builder::replacing(kernel);
    let mut new = |_| (code.label(), code.register(Type::B32), code.register(Type::Pred));
    let parts: Vec<_> = loops.iter().map(&mut new).collect();
    for (index, statement) in body.iter().enumerate() {
        let mut statement = Some(statement.clone());
        for (own, &(inner, limit, goes_on)) in loops.iter().zip(&parts) {
            let Statement::Instruction(test) = &body[own.test] else { continue };
            code.move_to(test);
            match statement.take() {
                Some(Statement::Label(label)) if label == own.head => {
                    code.put(label);
                    own.set_limit(&mut code, test, limit);
                    code.put(inner);
                }
                Some(Statement::Instruction(back)) if index == own.branch => {
                    own.close(&mut code, back, inner, goes_on);
                }
                other if index == own.test => {
                    let mut nearer = test.clone();
                    (nearer.operands[0], nearer.operands[own.bound]) =
                        (goes_on.into(), limit.into());
                    code.push(nearer);
                    statement = other;
                }
                other => statement = other,
            }
        }
        code.statements.extend(statement);
    }
    let labels = loops.iter().zip(parts).flat_map(|(own, (inner, ..))| [own.head, inner]).collect();
    (code.finish(), labels)
}

impl CountedLoop {
    /// The limit also keeps a step away from where the counter would wrap round.
    fn set_limit(&self, code: &mut Builder, test: &Instruction, limit: RegisterId) {
        let is_signed = test.types().any(Type::is_signed);
        let (widen, least, most) = match is_signed {
            true => ("cvt.s64.s32", i32::MIN.into(), i32::MAX.into()),
            false => ("cvt.u64.u32", 0i64, i64::from(u32::MAX)),
        };
        let [counter, bound] = [&self.counter, &test.operands[self.bound]]
            .map(|own| compute!(code, "{widen}", code.resized(own, 32)));
        let step = compute!(code, "cvt.s64.s32", code.resized(&self.step, 32));
        let step = compute!(code, "abs.s64", step);
        let (sign, nearer, end) =
            if self.ascends { (1, "min.s64", most) } else { (-1, "max.s64", least) };
        let chunk = compute!(code, "mad.lo.s64", step, sign * i64::from(ROUNDS), counter);
        let end = compute!(code, "mad.lo.s64", step, -sign, end);
        let nearest = compute!(code, "{nearer}", bound, compute!(code, "{nearer}", chunk, end));
        emit!(code, "cvt.u32.u64", limit, nearest);
    }

    fn close(&self, code: &mut Builder, back: Instruction, inner: LabelId, goes_on: RegisterId) {
        code.branch(back.guard.map(|guard| Guard { predicate: goes_on, ..guard }), inner);
        let end = code.open(back.guard);
        code.push(PassMark::Look.with([]));
        code.branch(None, self.head);
        code.close(end);
    }
}
