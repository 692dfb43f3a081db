//! Rewrites a flat kernel with fewer forms of instruction, so that the checks meet only those.
//!
//! - Constant memory is read as global memory, since the variables stay in the original module.
//! - Every address but a parameter's has a register as its base.
//! - An asynchronous copy is a load and a store, and a matrix is moved only after probes of it.
//! - Warp-level calls have a mask.
//! - A branch to a `ret` is a `ret`, so that what the checks add there makes no thread wait to exit.

use std::collections::HashSet;

use gpusan_ptx::instruction::{Base, Instruction, Modifier, Opcode, Operand, Space};
use gpusan_ptx::ir::{Function, LabelId, Module, Statement, Symbol};

use super::async_copy::AsyncCopy;
use super::inline::replace_space;
use super::tiles::Tile;
use crate::code::{Code, compute};

pub fn simplify(module: &mut Module, kernel: Function) -> Function {
    for variable in module.variables.values_mut().filter(|own| own.space == Space::Const) {
        variable.space = Space::Global;
    }
    let (mut code, body) = Code::replacing(kernel);
    let exits = labels_of_returns(&body);
    for statement in body {
        let Statement::Instruction(mut instruction) = statement else {
            code.statements.push(statement);
            continue;
        };
        code.place = (instruction.location, instruction.ptx_line);
        if let (Opcode::Bra, [Operand::Label(target)]) =
            (instruction.opcode, &instruction.operands[..])
            && exits.contains(target)
        {
            (instruction.opcode, instruction.modifiers, instruction.operands) =
                (Opcode::Ret, vec![], vec![]);
        }
        replace_space(&mut instruction, Space::Const, Space::Global);
        base_on_registers(&mut code, module, &mut instruction);
        if matches!(instruction.opcode, Opcode::Shfl | Opcode::Vote) && !instruction.has("sync") {
            instruction.modifiers.insert(0, Modifier::Word("sync".into()));
            instruction.operands.push(compute!(code, "activemask.b32").into());
        }
        match (Tile::of(&instruction), AsyncCopy::of(&instruction)) {
            (Some(tile), _) => tile.emit(&mut code),
            (_, Some(copy)) => copy.emit(&mut code, &instruction),
            _ => code.statements.push(Statement::Instruction(instruction)),
        }
    }
    code.finish()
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

fn base_on_registers(code: &mut Code, module: &Module, instruction: &mut Instruction) {
    let is_generic = instruction.space().is_none();
    for operand in &mut instruction.operands {
        let Operand::Address(address) = operand else { continue };
        let base = match address.base {
            Base::Register(_) => continue,
            Base::Absolute => compute!(code, "mov.u64", 0),
            Base::Variable(id) => {
                let symbol = Operand::Symbol(Symbol::Variable(id), 0);
                match module.variables[id].space {
                    Space::Param => continue,
                    space if is_generic => {
                        compute!(code, &format!("cvta.{}.u64", space.word()), symbol)
                    }
                    Space::Shared => compute!(code, "mov.u32", symbol),
                    _ => compute!(code, "mov.u64", symbol),
                }
            }
        };
        address.base = Base::Register(base);
    }
}
