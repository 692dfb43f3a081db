//! Gives each pointer into a shared variable a second register that holds its offset there.
//!
//! A variable's address is costly to get back once its register is gone. The compiler also knows the
//! low bits of an offset, and so drops most tests of alignment.

use std::collections::{HashMap, HashSet};

use gpusan_ptx::analysis::provenance::{Provenance, Root, TagOrigin};
use gpusan_ptx::instruction::{Instruction, Opcode, Operand, Space};
use gpusan_ptx::ir::{Function, Module, Register, RegisterId, Symbol};
use gpusan_ptx::op::{Op, Qualifier};

use crate::builder::Builder;

/// The position of the operand that an instruction adds an integer to.
fn pointer_operand(instruction: &Instruction, provenance: &Provenance) -> Option<usize> {
    let is_pointer = |operand: &Operand| match *operand {
        Operand::Register(id) => provenance.origin(id) != TagOrigin::INTEGER,
        Operand::Symbol(..) => true,
        _ => false,
    };
    let mut pointers =
        (1..instruction.operands.len()).filter(|&at| is_pointer(&instruction.operands[at]));
    let position = pointers.next().filter(|_| pointers.next().is_none())?;
    let Op::Alu(alu) = instruction.op() else { return None };
    let is_added = match alu.opcode {
        Opcode::Mov | Opcode::Add => true,
        Opcode::Sub => position == 1,
        Opcode::Mad => position == 3,
        _ => false,
    };
    let is_plain = matches!(alu.qualifiers[..], [] | [Qualifier::Low])
        && matches!(instruction.operands[0], Operand::Register(_));
    (is_added && is_plain).then_some(position)
}

/// The registers that only ever hold one shared variable's address plus an integer.
fn pointers(module: &Module, kernel: &Function, provenance: &Provenance) -> HashSet<RegisterId> {
    let is_into_shared = |&id: &RegisterId| match provenance.origin(id) {
        TagOrigin::Fixed(roots) => {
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

/// Gives the new kernel, and each pointer's offset register.
pub fn add_registers(
    module: &Module,
    mut kernel: Function,
) -> (Function, HashMap<RegisterId, RegisterId>) {
    let provenance = Provenance::of_function(&kernel);
    let (pointers, mut offsets) = (pointers(module, &kernel, &provenance), HashMap::new());
    for id in kernel.registers.keys().filter(|id| pointers.contains(id)) {
        let register = Register { name: String::new(), ..kernel.registers[id] };
        offsets.insert(id, kernel.registers.push(register));
    }
    let kernel = Builder::expand(kernel, |code, instruction| {
        if instruction.written().iter().any(|id| offsets.contains_key(id))
            && let Some(position) = pointer_operand(&instruction, &provenance)
        {
            let mut copy = instruction.clone();
            for at in [0, position] {
                copy.operands[at] = match copy.operands[at] {
                    Operand::Symbol(_, offset) => offset.into(),
                    Operand::Register(id) => offsets[&id].into(),
                    ref other => other.clone(),
                };
            }
            code.push(copy);
        }
        code.push(instruction);
    });
    (kernel, offsets)
}
