//! The four sorts of call: inlined, recursive, through a pointer, and of the driver's functions.

use gpusan_core::omission::Obstacle;
use gpusan_ptx::instruction::{Address, Base, Instruction, Opcode, Operand, Type};
use gpusan_ptx::ir::{Function, FunctionId, Parameter, RegisterId, Symbol, Variable, VariableId};
use gpusan_ptx::op::Op;

use super::{Inliner, Instance, is_built_in};
use crate::builder::{compute, emit, symbol, unless, when};
use crate::normalize::marks::PassMark;
use crate::normalize::recursion::RecursiveCall;

/// The parts of a result or an argument: their offsets and types.
type ValueParts = Vec<(i64, Type)>;

/// A result or an argument of a call, in the output.
struct Actual {
    operand: Operand,
    /// As the caller loads or stores them.
    pieces: ValueParts,
    bytes: Option<u64>,
}

struct CallOperands {
    results: Vec<Actual>,
    arguments: Vec<Actual>,
}

fn within(variable: VariableId, offset: i64) -> Operand {
    Operand::Address(Address { base: Base::Variable(variable), offset })
}

/// The pieces that these instructions move in or out of a variable, until they come to a call.
fn pieces<'a>(variable: VariableId, near: impl Iterator<Item = &'a Instruction>) -> ValueParts {
    let mut pieces = ValueParts::new();
    for instruction in near.take_while(|instruction| instruction.opcode != Opcode::Call) {
        let offset = instruction.operands.iter().find_map(|operand| match operand {
            Operand::Address(own) if own.base == Base::Variable(variable) => Some(own.offset),
            _ => None,
        });
        if let Some((offset, ty)) = offset.zip(instruction.types().next()) {
            let offsets = (offset..).step_by(ty.bytes() as usize);
            pieces.extend(offsets.take(instruction.vector_length() as usize).map(|at| (at, ty)));
        }
    }
    pieces
}

impl<'a> Inliner<'a> {
    /// Copies the call at this index of the instance's instructions.
    pub(super) fn copy_call(
        &mut self,
        instance: &mut Instance<'a>,
        instructions: &[&'a Instruction],
        index: usize,
    ) -> Result<(), Obstacle> {
        let original = instructions[index];
        let Op::Call { results, target, arguments } = original.op() else {
            return Err(Obstacle::CallWithoutCallee);
        };
        let (before, after) = (&instructions[..index], &instructions[index + 1..]);
        let mut call = CallOperands { results: Vec::new(), arguments: Vec::new() };
        for result in results {
            call.results.push(self.actual(instance, result, after.iter().copied())?);
        }
        for argument in arguments {
            call.arguments.push(self.actual(instance, argument, before.iter().rev().copied())?);
        }
        let guard = self.guard(instance, original);
        let end = self.code.open(guard);
        match *target {
            Operand::Symbol(Symbol::Function(id), _) => self.call(&call, id)?,
            Operand::Register(pointer) => {
                let pointer = self.register(instance, pointer);
                self.call_through(&call, pointer.into())?;
            }
            _ => return Err(Obstacle::CallWithoutCallee),
        }
        self.code.close(end);
        Ok(())
    }

    fn actual(
        &mut self,
        instance: &mut Instance<'a>,
        original: &Operand,
        near: impl Iterator<Item = &'a Instruction>,
    ) -> Result<Actual, Obstacle> {
        let (pieces, bytes) = match *original {
            Operand::Symbol(Symbol::Variable(id), _) => {
                (pieces(id, near), self.source.variables[id].size)
            }
            _ => (ValueParts::new(), None),
        };
        let mut operand = original.clone();
        self.rename(instance, &mut operand)?;
        Ok(Actual { operand, pieces, bytes })
    }

    /// Whether the counts agree, and with `exactly` the sizes too.
    fn suits(&self, call: &CallOperands, function: &Function, exactly: bool) -> bool {
        let agree = |(formal, actual): (&Parameter, &Actual)| match (*formal, actual.bytes) {
            (Parameter::Variable(id), Some(bytes)) if exactly => {
                self.source.variables[id].size.is_none_or(|own| own == bytes)
            }
            _ => true,
        };
        [(&function.results, &call.results), (&function.parameters, &call.arguments)]
            .iter()
            .all(|(formals, own)| formals.len() == own.len() && formals.iter().zip(*own).all(agree))
    }

    fn call(&mut self, call: &CallOperands, id: FunctionId) -> Result<(), Obstacle> {
        let (function, position) = (&self.source.functions[id], self.code.position);
        if !self.suits(call, function, false) {
            return Err(Obstacle::CallMismatch);
        }
        let (counted, saved) = (self.count_frame(id), self.save_for(function));
        match self.path.iter().position(|active| active.id == id) {
            _ if function.body.is_none() => self.call_built_in(call, id)?,
            Some(depth) => self.recurse(call, depth),
            None => self.inline(call, id)?,
        }
        self.code.position = position;
        if let Some([saved, blocks]) = saved {
            self.restore_stack(saved, blocks);
        }
        if let Some((used, frame)) = counted {
            emit!(self.code, "sub.u32", used, used, frame);
        }
        Ok(())
    }

    /// Adds a callee's frame to the original kernel's stack. Gives the counter and the frame's size.
    fn count_frame(&mut self, callee: FunctionId) -> Option<(RegisterId, u32)> {
        let (used, frame) = (self.stack_used?, self.stack.frames[callee.as_u32() as usize]);
        emit!(self.code, "add.u32", used, used, frame);
        let is_full =
            compute!(self.code, "setp.gt.u32", self.with_blocks(used), self.stack.limit as u32);
        let overflow = PassMark::StackOverflow.with([frame.into()]);
        self.code.push(Instruction { guard: Some(when(is_full)), ..overflow });
        Some((used, frame))
    }

    /// Compares the pointer with each function that it could point to.
    fn call_through(&mut self, call: &CallOperands, pointer: Operand) -> Result<(), Obstacle> {
        let (pointer, done) = (self.code.resized(&pointer, 64), self.code.label());
        for (id, value) in self.pointer_values()?.clone() {
            if self.suits(call, &self.source.functions[id], true) {
                let differs = compute!(self.code, "setp.ne.u64", pointer, value);
                let next = self.code.open(unless(differs));
                self.call(call, id)?;
                self.code.branch(None, done);
                self.code.close(next);
            }
        }
        self.code.push(PassMark::BadCall.with([pointer.into()]));
        for result in &call.results {
            let zeros =
                self.pieces_between(&result.operand, result).into_iter().map(|(offset, ty)| {
                    (offset, ty, self.code.resized(&0.into(), ty.bits().max(16)).into())
                });
            let zeros = zeros.collect();
            self.give(&result.operand, zeros);
        }
        self.code.put(done);
        Ok(())
    }

    fn inline(&mut self, call: &CallOperands, id: FunctionId) -> Result<(), Obstacle> {
        let (function, position) = (&self.source.functions[id], self.code.position);
        let mut instance = self.instance(function);
        let mut formals = Vec::new();
        let all = function.results.iter().chain(&function.parameters);
        for (&formal, actual) in all.zip(call.results.iter().chain(&call.arguments)) {
            formals.push(match (formal, &actual.operand) {
                // The callee uses the caller's variable, so nothing is copied.
                (Parameter::Variable(formal), &Operand::Symbol(Symbol::Variable(actual), _)) => {
                    instance.arguments.insert(formal, actual);
                    symbol(actual)
                }
                (Parameter::Variable(id), _) => symbol(self.variable(&mut instance, id)?),
                (Parameter::Register(id), _) => self.register(&mut instance, id).into(),
            });
        }
        self.pass_arguments(call, &formals);
        self.copy_body(id, &mut instance, formals.clone())?;
        self.code.position = position;
        self.pass_results(call, &formals);
        Ok(())
    }

    /// Calls the copy that is at this depth of the path. [`crate::normalize::recursion`] adds the rest.
    fn recurse(&mut self, call: &CallOperands, depth: usize) {
        let (body, formals) = (self.path[depth].body, self.path[depth].formals.clone());
        let between = &self.path[depth..];
        let arguments = between.iter().flat_map(|active| &active.formals).filter_map(|formal| {
            if let Operand::Symbol(Symbol::Variable(id), _) = *formal { Some(id) } else { None }
        });
        let frames = between.iter().flat_map(|own| own.frames.clone()).chain(arguments).collect();
        let [save, jump, restore] = [(); 3].map(|()| self.code.label());
        self.code.put(save);
        self.pass_arguments(call, &formals);
        self.code.put(jump);
        self.pass_results(call, &formals);
        self.code.put(restore);
        let position = self.code.position;
        self.recursive_calls.push(RecursiveCall { body, save, jump, restore, frames, position });
    }

    /// Passes all in registers, so that the analyses can follow it.
    fn call_built_in(&mut self, call: &CallOperands, id: FunctionId) -> Result<(), Obstacle> {
        let function = &self.source.functions[id];
        let all = function.results.iter().chain(&function.parameters);
        let types = all.map(|&formal| match formal {
            Parameter::Variable(id) => self.source.variables[id].element,
            Parameter::Register(id) => function.registers[id].ty,
        });
        let formals: Vec<Operand> = types.map(|ty| self.code.register(ty).into()).collect();
        self.pass_arguments(call, &formals);
        let (results, arguments) = formals.split_at(call.results.len());
        let results = (!results.is_empty()).then(|| Operand::List(results.to_vec()));
        let rest = [Operand::Symbol(self.built_in(id)?, 0), Operand::List(arguments.to_vec())];
        self.code.push(Instruction::new("call", results.into_iter().chain(rest).collect()));
        self.pass_results(call, &formals);
        Ok(())
    }

    fn built_in(&mut self, id: FunctionId) -> Result<Symbol, Obstacle> {
        if let Some(&own) = self.symbols.get(&Symbol::Function(id)) {
            return Ok(own);
        }
        let mut function = self.source.functions[id].clone();
        if !is_built_in(&function) {
            return Err(Obstacle::UndefinedCallee);
        }
        let owner = Some(self.module.functions.next_key());
        for parameter in function.parameters.iter_mut().chain(&mut function.results) {
            if let Parameter::Variable(id) = parameter {
                let variable = Variable { owner, ..self.source.variables[*id].clone() };
                *id = self.module.variables.push(variable);
            }
        }
        let own = Symbol::Function(self.module.functions.push(function));
        self.symbols.insert(Symbol::Function(id), own);
        Ok(own)
    }

    /// `formals` has the results first. All are read before any is written.
    fn pass_arguments(&mut self, call: &CallOperands, formals: &[Operand]) {
        let pairs = formals[call.results.len()..].iter().zip(&call.arguments);
        let apart = pairs.filter(|(formal, actual)| **formal != actual.operand);
        let taken: Vec<_> = apart
            .map(|(formal, actual)| {
                (formal, self.take(&actual.operand, self.pieces_between(formal, actual)))
            })
            .collect();
        taken.into_iter().for_each(|(formal, values)| self.give(formal, values));
    }

    fn pass_results(&mut self, call: &CallOperands, formals: &[Operand]) {
        for (formal, actual) in formals.iter().zip(&call.results) {
            if *formal != actual.operand {
                let values = self.take(formal, self.pieces_between(formal, actual));
                self.give(&actual.operand, values);
            }
        }
    }

    fn pieces_between(&self, formal: &Operand, actual: &Actual) -> ValueParts {
        match (formal, &actual.operand) {
            (&Operand::Register(id), _) | (_, &Operand::Register(id)) => {
                vec![(0, self.code.function.registers[id].ty)]
            }
            (_, Operand::Symbol(..)) => actual.pieces.clone(),
            (&Operand::Symbol(Symbol::Variable(id), _), _) => {
                vec![(0, self.module.variables[id].element)]
            }
            _ => ValueParts::new(),
        }
    }

    fn take(&mut self, from: &Operand, pieces: ValueParts) -> Vec<(i64, Type, Operand)> {
        let take = |(offset, ty): (i64, Type)| {
            let word = ty.word();
            let value = match *from {
                Operand::Symbol(Symbol::Variable(id), _) => {
                    compute!(self.code, "ld.param.{word}", within(id, offset))
                }
                _ => self.code.copy(ty, from),
            };
            (offset, ty, value.into())
        };
        pieces.into_iter().map(take).collect()
    }

    fn give(&mut self, to: &Operand, values: Vec<(i64, Type, Operand)>) {
        for (offset, ty, value) in values {
            let word = ty.word();
            match *to {
                Operand::Symbol(Symbol::Variable(id), _) => {
                    emit!(self.code, "st.param.{word}", within(id, offset), value);
                }
                _ => emit!(self.code, "mov.{word}", to.clone(), value),
            }
        }
    }
}
