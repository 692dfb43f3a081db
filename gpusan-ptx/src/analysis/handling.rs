//! What a kernel does with a parameter, and with the memory behind it.
//!
//! A declared type alone does not say whether another one would do: a kernel may take `unsigned *` only
//! to move floats about. This gathers evidence and ignores control flow. What it cannot follow is no evidence.

use std::collections::{HashMap, HashSet};

use super::provenance::{Provenance, Root, TagOrigin};
use crate::op::{MemoryEffect, MemoryOp, Op, Update};
use crate::syntax::instruction::{Base, Instruction, Opcode, Operand, Space};
use crate::syntax::ir::{FunctionId, Module, RegisterId, VariableId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Handling {
    #[default]
    Unknown,
    /// The parameter is computed with, and is never an address.
    Number,
    /// Its elements are only loaded and stored as they are.
    Moved,
    /// Its elements meet only atomics that do not add, as when floats are compared by their bits.
    AtomicBits,
    /// Its elements go into integer arithmetic, or come from it.
    Integers,
    /// The same for floats.
    Floats,
}

/// For each of the kernel's parameters, in order.
pub fn of_parameters(module: &Module, kernel: FunctionId) -> Vec<Handling> {
    let instructions = module.functions[kernel].instructions().map(|(_, it)| it);
    let code = KernelUses::new(instructions.collect(), Provenance::of(module, kernel));
    module.parameter_layout(kernel).into_iter().map(|(id, _)| code.handling(id)).collect()
}

struct KernelUses<'a> {
    accesses: Vec<MemoryOp<'a>>,
    provenance: Provenance,
    readers: HashMap<RegisterId, Vec<&'a Instruction>>,
    writers: HashMap<RegisterId, Vec<&'a Instruction>>,
}

impl<'a> KernelUses<'a> {
    fn new(instructions: Vec<&'a Instruction>, provenance: Provenance) -> Self {
        let (accesses, readers, writers) = Default::default();
        let mut code = Self { accesses, provenance, readers, writers };
        for it in instructions {
            it.read().into_iter().for_each(|id| code.readers.entry(id).or_default().push(it));
            it.written().into_iter().for_each(|id| code.writers.entry(id).or_default().push(it));
            if let Op::Access(access) = it.op() {
                code.accesses.push(access);
            }
        }
        code
    }

    fn handling(&self, parameter: VariableId) -> Handling {
        let root = Root::Parameter { variable: parameter, offset: 0 };
        let is_own =
            |id| matches!(self.provenance.origin(id), TagOrigin::Fixed(all) if all.contains(&root));
        let own = Vec::from_iter(
            self.accesses
                .iter()
                .filter(|it| matches!(it.address.base, Base::Register(id) if is_own(id))),
        );
        if own.is_empty() {
            let loads =
                self.accesses.iter().filter(|it| it.address.base == Base::Variable(parameter));
            let users = self.neighbours(loads.flat_map(|it| it.results), true);
            // A sum may be an address that reaches memory by a way that is not followed here.
            let is_number = |it: &&Instruction| {
                matches!(
                    it.opcode,
                    Opcode::Setp | Opcode::Mul | Opcode::Div | Opcode::Rem | Opcode::Min
                )
            };
            let is_certain = !users.is_empty() && users.iter().all(is_number);
            return if is_certain { Handling::Number } else { Handling::Unknown };
        }
        let adds = |it: &&&MemoryOp| {
            matches!(
                it.effect,
                MemoryEffect::Atomic(Update::Add | Update::Increment | Update::Decrement)
            )
        };
        if let Some(atomic) = own.iter().find(adds) {
            return if atomic.element.is_float() { Handling::Floats } else { Handling::Integers };
        }
        if own.iter().all(|it| matches!(it.effect, MemoryEffect::Atomic(_))) {
            return Handling::AtomicBits;
        }
        let users = self.neighbours(own.iter().flat_map(|it| it.results), true);
        let makers = self.neighbours(own.iter().flat_map(|it| it.values), false);
        let sides = users.iter().map(|it| (it, true)).chain(makers.iter().map(|it| (it, false)));
        let sorts = Vec::from_iter(sides.map(|(it, is_source)| sort_of(it, is_source)));
        let stores_constant =
            own.iter().flat_map(|it| it.values).any(|it| !matches!(it, Operand::Register(_)));
        match [Handling::Integers, Handling::Floats].map(|sort| sorts.contains(&sort)) {
            [true, false] => Handling::Integers,
            [false, true] => Handling::Floats,
            _ if !stores_constant && sorts.iter().all(|&it| it == Handling::Moved) => {
                Handling::Moved
            }
            _ => Handling::Unknown,
        }
    }

    /// The instructions that use these values, or else that make them, past any that only copy a register.
    fn neighbours<'o>(
        &self,
        values: impl Iterator<Item = &'o Operand>,
        is_forward: bool,
    ) -> Vec<&'a Instruction> {
        let mut pending = Vec::new();
        values.for_each(|value| value.collect_registers(&mut pending));
        let (mut seen, mut found) = (HashSet::new(), Vec::new());
        let edges = if is_forward { &self.readers } else { &self.writers };
        while let Some(id) = pending.pop() {
            for &it in edges.get(&id).filter(|_| seen.insert(id)).into_iter().flatten() {
                match (it.opcode, &it.operands[..]) {
                    (Opcode::Mov, &[Operand::Register(to), Operand::Register(from)]) => {
                        pending.push(if is_forward { to } else { from });
                    }
                    _ => found.push(it),
                }
            }
        }
        found
    }
}

/// What an instruction takes one of its sources for, or else its result.
fn sort_of(instruction: &Instruction, is_source: bool) -> Handling {
    use Opcode::{Add, Cvt, Div, Fma, Mad, Mov, Mul, Rem, Sub};
    match instruction.op() {
        Op::Access(access) if access.space != Some(Space::Param) => match access.effect {
            MemoryEffect::Atomic(_) => Handling::Unknown,
            _ => Handling::Moved,
        },
        Op::Alu(alu) => {
            let own = if is_source { alu.types.last() } else { alu.types.first() };
            match (alu.opcode, own.is_some_and(|ty| ty.is_float())) {
                (Add | Sub | Mul | Mad | Fma | Div | Cvt, true) => Handling::Floats,
                (Add | Sub | Mul | Mad | Div | Rem | Cvt, false) => Handling::Integers,
                (Mov, _) if matches!(instruction.operands.last(), Some(Operand::Special(_))) => {
                    Handling::Integers
                }
                _ => Handling::Unknown,
            }
        }
        _ => Handling::Unknown,
    }
}
