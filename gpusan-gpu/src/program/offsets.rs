//! Gives each pointer into a shared variable a twin that holds its offset there.
//!
//! A variable's address is costly to get back once its register is gone. The compiler also knows the
//! low bits of an offset, and so drops most tests of alignment.

use std::collections::{HashMap, HashSet};

use gpusan_ptx::instruction::{Instruction, Opcode, Operand, Space};
use gpusan_ptx::ir::{Function, Module, RegisterId, Statement, Symbol};
use gpusan_ptx::provenance::{Origin, Provenance, Root};

use crate::code::Code;

/// The position of the operand that an instruction adds an integer to.
fn pointer_operand(instruction: &Instruction, provenance: &Provenance) -> Option<usize> {
    let is_pointer = |operand: &Operand| match *operand {
        Operand::Register(id) => provenance.origin(id) != Origin::INTEGER,
        Operand::Symbol(..) => true,
        _ => false,
    };
    let mut pointers =
        (1..instruction.operands.len()).filter(|&at| is_pointer(&instruction.operands[at]));
    let position = pointers.next().filter(|_| pointers.next().is_none())?;
    let is_added = match instruction.opcode {
        Opcode::Mov | Opcode::Add => true,
        Opcode::Sub => position == 1,
        Opcode::Mad => position == 3,
        _ => false,
    };
    let is_plain = instruction.words().all(|word| word == "lo")
        && matches!(instruction.operands[0], Operand::Register(_));
    (is_added && is_plain).then_some(position)
}

/// The registers that only ever hold one shared variable's address plus an integer.
fn pointers(module: &Module, kernel: &Function, provenance: &Provenance) -> HashSet<RegisterId> {
    let is_into_shared = |&id: &RegisterId| match provenance.origin(id) {
        Origin::Fixed(roots) => {
            matches!(roots[..], [Root::Variable(own)] if module.variables[own].space == Space::Shared)
        }
        _ => false,
    };
    let narrow = kernel.registers.iter().filter(|(_, register)| register.ty.bits() == 32);
    let mut pointers: HashSet<_> = narrow.map(|(id, _)| id).filter(is_into_shared).collect();
    let (mut derived, mut refused) = (HashMap::<_, Vec<_>>::new(), Vec::new());
    for (_, instruction) in kernel.instructions() {
        for result in instruction.written().into_iter().filter(|id| pointers.contains(id)) {
            match pointer_operand(instruction, provenance).map(|at| &instruction.operands[at]) {
                Some(Operand::Symbol(Symbol::Variable(_), _)) => {}
                Some(Operand::Register(source)) if pointers.contains(source) => {
                    derived.entry(*source).or_default().push(result);
                }
                _ => refused.push(result),
            }
        }
    }
    while let Some(register) = refused.pop() {
        pointers.remove(&register);
        refused.extend(derived.remove(&register).unwrap_or_default());
    }
    pointers
}

/// Gives the kernel with the twins added, and each pointer's twin.
pub fn add_twins(module: &Module, kernel: Function) -> (Function, HashMap<RegisterId, RegisterId>) {
    let provenance = Provenance::of_function(&kernel);
    let pointers = pointers(module, &kernel, &provenance);
    let (mut code, body) = Code::replacing(kernel);
    let mut twins = HashMap::new();
    for id in code.function.registers.keys().filter(|id| pointers.contains(id)) {
        twins.insert(id, code.register(code.function.registers[id].ty));
    }
    for statement in body {
        if let Statement::Instruction(instruction) = &statement
            && instruction.written().iter().any(|id| twins.contains_key(id))
            && let Some(position) = pointer_operand(instruction, &provenance)
        {
            let mut twin = instruction.clone();
            for at in [0, position] {
                twin.operands[at] = match twin.operands[at] {
                    Operand::Symbol(_, offset) => offset.into(),
                    Operand::Register(id) => twins[&id].into(),
                    ref other => other.clone(),
                };
            }
            code.push(twin);
        }
        code.statements.push(statement);
    }
    (code.finish(), twins)
}
