//! Rewrites a flat kernel with fewer forms of instruction, so that the checks meet only those.
//!
//! - Constant memory is read as global memory, since the variables stay in the original module.
//! - Every address but a parameter's has a register as its base.
//! - An asynchronous copy is a load and a store, and a matrix is moved only after probes of it.
//! - No warp gives up or takes registers, since the compiler allows that only without calls.
//! - Warp-level calls have a mask.
//! - A branch to a `ret` is a `ret`, so that what the checks add there makes no thread wait to exit.

use std::collections::HashSet;

use gpusan_ptx::instruction::{Base, Instruction, Opcode, Operand, Space};
use gpusan_ptx::ir::{Function, LabelId, Module, Statement};
use gpusan_ptx::op::{AsyncCopy, Collective, Op, WarpgroupOp};

use super::async_copy;
use super::inline::replace_space;
use super::tiles::Tile;
use crate::builder::{Builder, compute, symbol};

pub fn simplify(module: &mut Module, kernel: Function) -> Function {
    for variable in module.variables.values_mut().filter(|own| own.space == Space::Const) {
        variable.space = Space::Global;
    }
    let exits = labels_of_returns(kernel.body.as_deref().unwrap_or_default());
    let constants = async_copy::ConstantBits::of(&kernel);
    Builder::expand(kernel, |code, mut instruction| {
        replace_space(&mut instruction, Space::Const, Space::Global);
        base_on_registers(code, module, &mut instruction);
        let guard = instruction.guard;
        match instruction.op() {
            Op::Branch { label, index: None } if exits.contains(&label) => {
                code.push(Instruction { guard, ..Instruction::new("ret", Vec::new()) });
            }
            Op::Collective(Collective { mask: None, .. }) => {
                instruction.add_modifier("sync");
                instruction.operands.push(compute!(code, "activemask.b32").into());
                code.push(instruction);
            }
            Op::Warpgroup(WarpgroupOp::SetRegisters { .. }) => {}
            Op::AsyncCopy(AsyncCopy::Start { to, from, bytes, limit }) => {
                async_copy::spell_out(code, guard, [to, from], bytes, limit, &constants);
            }
            op if let Some(tile) = Tile::of(&op) => {
                let end = code.open(guard);
                tile.spell_out(code, &instruction);
                code.close(end);
            }
            _ => code.push(instruction),
        }
    })
}

fn labels_of_returns(body: &[Statement]) -> HashSet<LabelId> {
    let (mut labels, mut returns) = (HashSet::new(), false);
    for statement in body.iter().rev() {
        match statement {
            Statement::Instruction(next) => {
                returns = next.opcode == Opcode::Ret && next.guard.is_none()
            }
            Statement::Label(label) => labels.extend(returns.then_some(label)),
            Statement::Pragma(_) => {}
        }
    }
    labels
}

fn base_on_registers(code: &mut Builder, module: &Module, instruction: &mut Instruction) {
    let is_generic = instruction.space().is_none();
    for operand in &mut instruction.operands {
        let Operand::Address(address) = operand else { continue };
        let base = match address.base {
            Base::Register(_) => continue,
            Base::Absolute => compute!(code, "mov.u64", 0),
            Base::Variable(id) => match module.variables[id].space {
                Space::Param => continue,
                space if is_generic => code.generic(symbol(id), space),
                Space::Shared => compute!(code, "mov.u32", symbol(id)),
                _ => compute!(code, "mov.u64", symbol(id)),
            },
        };
        address.base = Base::Register(base);
    }
}
