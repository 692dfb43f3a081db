//! Finds the constant NaN that the toolkit's `pow` gives for a negative base.
//!
//! Any other constant NaN is the programmer's own, and no finding. This one is told by its neighbours,
//! since all the code of an inlined function has its call's line and column.

use gpusan_core::nan::FloatOperator;
use gpusan_ptx::instruction::{Opcode, Type};
use gpusan_ptx::ir::Statement;
use gpusan_ptx::op::{Op, Qualifier, Rounding};

use crate::program::{FloatRisk, OpKind, PackedFloats, Program, Width};
use crate::registers::Registers;

/// More operations than the function has.
const NEIGHBOURHOOD: usize = 256;
/// Fewer multiply-adds than its polynomials have.
const LEAST_TERMS: usize = 12;

pub fn mark(program: &mut Program) {
    for pc in 0..program.ops.len() {
        let risk = nan_constant(program, pc).filter(|_| is_in_power(program, pc));
        if let (Some(_), OpKind::Compute { flow, .. }) = (risk, &mut program.ops[pc].action) {
            flow.float_risk = risk;
        }
    }
}

fn nan_constant(program: &Program, pc: usize) -> Option<FloatRisk> {
    let OpKind::Compute { flow, .. } = &program.ops[pc].action else { return None };
    flow.alu.as_ref().filter(|alu| matches!(alu.opcode, Opcode::Mov | Opcode::Selp))?;
    let (result, constants) = (flow.results[0].0, Registers::new(&mut [], &program.constants));
    let floats = PackedFloats::of(if result.width == Width::Wide { Type::F64 } else { Type::F32 })?;
    let mut given = flow.sources.iter().filter(|(source, _)| source.slot.is_constant());
    let nan = if result.width == Width::Wide { 0xfff8_0000_0000_0000 } else { 0x7fff_ffff };
    let risk = FloatRisk { operator: FloatOperator::Power, result, floats, is_in_place: true };
    given.any(|(source, _)| source.get(&constants, 0) == nan).then_some(risk)
}

/// In single precision, `pow` is the one function that takes a reciprocal, rounds to a whole float and
/// sums long polynomials. In double precision it calls a function of its own.
fn is_in_power(program: &Program, pc: usize) -> bool {
    let (own, module) = (program.sources[pc], &program.module);
    let near = pc.saturating_sub(NEIGHBOURHOOD)..(pc + NEIGHBOURHOOD).min(program.ops.len());
    let body = module.functions[own.function].body.as_deref().unwrap_or_default();
    let near = program.sources[near]
        .iter()
        .filter(|it| it.function == own.function && it.line() == own.line());
    let instructions =
        Vec::from_iter(near.filter_map(|it| match body.get(it.statement as usize)? {
            Statement::Instruction(instruction) => Some(instruction),
            _ => None,
        }));
    let count = |opcode| instructions.iter().filter(|it| it.opcode == opcode).count();
    let rounds = instructions.iter().any(|it| {
        matches!(it.op(), Op::Alu(alu)
            if alu.has(Qualifier::RoundToInteger(Rounding::Nearest)) && alu.types[..] == [Type::F32; 2])
    });
    let mut callees = instructions.iter().filter_map(|it| it.callee());
    callees.any(|id| module.functions[id].name.starts_with("__internal_accurate_pow"))
        || own.location.is_some()
            && rounds
            && count(Opcode::Rcp) > 0
            && count(Opcode::Fma) >= LEAST_TERMS
}
