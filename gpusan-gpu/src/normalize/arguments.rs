//! Turns the variables that carried the arguments of inlined calls into registers.
//!
//! One whose address is taken, or that is read in other pieces than it was written in, becomes a
//! local variable.

use std::collections::{BTreeMap, HashMap, HashSet};

use gpusan_ptx::instruction::{Base, Instruction, Operand, Space, Type};
use gpusan_ptx::ir::{Function, Module, Symbol, VariableId};
use gpusan_ptx::op::{MemoryEffect, Op};

use super::inline::replace_space;
use crate::builder::{Builder, emit};

/// A load or store of a parameter variable.
struct ArgumentAccess<'a> {
    variable: VariableId,
    is_load: bool,
    ty: Type,
    offset: i64,
    values: &'a [Operand],
}

impl<'a> ArgumentAccess<'a> {
    fn of(instruction: &'a Instruction) -> Option<Self> {
        let Op::Access(access) = instruction.op() else { return None };
        let (Base::Variable(variable), Some(Space::Param)) = (access.address.base, access.space)
        else {
            return None;
        };
        let is_load = access.effect == MemoryEffect::Load;
        let values = if is_load { access.results } else { access.values };
        Some(Self { variable, is_load, ty: access.element, offset: access.address.offset, values })
    }

    /// Each value with its offset.
    fn elements(&self) -> impl Iterator<Item = (i64, &'a Operand)> + use<'a> {
        let (start, step) = (self.offset, i64::from(self.ty.bytes()));
        self.values
            .iter()
            .zip(0..)
            .map(move |(value, index)| (start.wrapping_add(index * step), value))
    }
}

/// The size of each piece that is stored to a variable, by its offset.
type StoredPieces = BTreeMap<i64, u32>;

/// Whether a piece of this size, or a longer one if `may_be_longer`, is all that overlaps it.
fn fits(pieces: &StoredPieces, offset: i64, bytes: u32, may_be_longer: bool) -> bool {
    match pieces.range(..offset.saturating_add(bytes.into())).next_back() {
        Some((&start, &own)) if start == offset => own == bytes || (may_be_longer && own > bytes),
        Some((&start, &own)) => start.saturating_add(own.into()) <= offset,
        None => true,
    }
}

/// The pieces of the variables that can be registers, and the variables that cannot.
fn classify(
    module: &Module,
    kernel: &Function,
) -> (HashMap<VariableId, StoredPieces>, HashSet<VariableId>) {
    let is_argument = |&&id: &&VariableId| module.variables[id].space == Space::Param;
    let arguments = kernel.variables.iter().filter(is_argument);
    let mut pieces: HashMap<_, _> = arguments.map(|&id| (id, StoredPieces::new())).collect();
    let mut in_memory = HashSet::new();
    for loads in [false, true] {
        for (_, instruction) in kernel.instructions() {
            let Some(access) = ArgumentAccess::of(instruction) else {
                for operand in instruction.operands.iter().flat_map(Operand::elements) {
                    let &Operand::Symbol(Symbol::Variable(id), _) = operand else { continue };
                    if pieces.remove(&id).is_some() {
                        in_memory.insert(id);
                    }
                }
                continue;
            };
            let own = pieces.get_mut(&access.variable);
            let Some(own) = own.filter(|_| loads == access.is_load) else {
                continue;
            };
            for (offset, _) in access.elements() {
                if !fits(own, offset, access.ty.bytes(), loads) || access.ty == Type::B128 {
                    in_memory.insert(access.variable);
                } else if !loads {
                    own.insert(offset, access.ty.bytes());
                }
            }
        }
    }
    pieces.retain(|id, _| !in_memory.contains(id));
    (pieces, in_memory)
}

pub fn promote(module: &mut Module, mut kernel: Function) -> Function {
    let (pieces, in_memory) = classify(module, &kernel);
    in_memory.iter().for_each(|&id| module.variables[id].space = Space::Local);
    kernel.variables.retain(|id| !pieces.contains_key(id));
    let mut registers = HashMap::new();
    Builder::expand(kernel, |code, mut instruction| match ArgumentAccess::of(&instruction) {
        Some(access) if let Some(own) = pieces.get(&access.variable) => {
            let end = code.open(instruction.guard);
            for (offset, value) in access.elements() {
                let bytes = own.get(&offset).copied().unwrap_or(access.ty.bytes());
                let ty = if bytes == 8 { Type::B64 } else { Type::B32 };
                let piece = *registers
                    .entry((access.variable, offset))
                    .or_insert_with(|| code.register(ty));
                let bits = code.bits(piece);
                match (access.is_load, value) {
                    (true, &Operand::Register(to)) => code.assign(to, piece, access.ty),
                    (true, _) => {}
                    (false, _) => {
                        emit!(code, "mov.b{bits}", piece, code.stored(value, access.ty, bits))
                    }
                }
            }
            code.close(end);
        }
        access => {
            if access.is_some_and(|access| in_memory.contains(&access.variable)) {
                replace_space(&mut instruction, Space::Param, Space::Local);
            }
            code.push(instruction);
        }
    })
}
