//! Finds the arrays within a function's local memory.
//!
//! NVVM and LLVM pack all of a function's local objects into one variable, the *depot*, whose address
//! they keep in `%SPL` and `%SP`. They take an object's address only by adding its offset to one of
//! those, and index it from there. So each such offset starts an object, which runs to the next.
//!
//! An object may so come to include padding, and neighbours that are reached only at fixed offsets.
//! Objects that share a slot have one start, and the largest one's size. All of that errs on the
//! side of wider bounds.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::op::{MemoryEffect, Op};
use crate::syntax::instruction::{Instruction, Opcode, Operand};
use crate::syntax::ir::{Function, RegisterId, Symbol, VariableId};

/// One of several objects in a depot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LocalArray {
    pub depot: VariableId,
    pub start: u32,
    /// `None` for the last, which ends with the depot.
    pub end: Option<u32>,
}

/// The statements that take the address of such an object, each with that object.
pub fn local_arrays(function: &Function) -> HashMap<usize, LocalArray> {
    let depots = depot_pointers(function);
    if depots.is_empty() {
        return HashMap::new();
    }
    let taken = function.instructions().filter_map(|(index, instruction)| {
        let (result, base, offset) = constant_sum(instruction)?;
        Some((index, result, *depots.get(&base)?, u32::try_from(offset).ok()?))
    });
    let taken = Vec::from_iter(taken);
    let mut starts = BTreeSet::from_iter(taken.iter().map(|&(.., depot, start)| (depot, start)));
    let biased = passed_from_before(function);
    for &(_, _, depot, start) in taken.iter().filter(|(_, result, ..)| biased.contains(result)) {
        starts.remove(&(depot, start));
    }
    let array = |&(index, _, depot, offset): &(usize, RegisterId, VariableId, u32)| {
        let start = starts.range((depot, 0)..=(depot, offset)).next_back().map_or(0, |it| it.1);
        let end = starts.range((depot, offset.checked_add(1)?)..).next().filter(|it| it.0 == depot);
        let array = LocalArray { depot, start, end: end.map(|it| it.1) };
        (start != 0 || end.is_some()).then_some((index, array))
    };
    taken.iter().filter_map(array).collect()
}

/// The result and the two operands of an instruction that adds a constant to a register.
fn constant_sum(instruction: &Instruction) -> Option<(RegisterId, RegisterId, i64)> {
    use Operand::{Integer, Register};
    match (instruction.opcode, &instruction.operands[..]) {
        (Opcode::Add, &[Register(result), Register(base), Integer(offset)]) => {
            Some((result, base, offset))
        }
        _ => None,
    }
}

/// The registers that hold a depot's address, by the compilers' convention.
fn depot_pointers(function: &Function) -> HashMap<RegisterId, VariableId> {
    let mut depots = HashMap::new();
    for (_, instruction) in function.instructions() {
        let [Operand::Register(result), source] = &instruction.operands[..] else { continue };
        let depot = match (instruction.opcode, source) {
            _ if !matches!(&*function.registers[*result].name, "%SP" | "%SPL") => None,
            (Opcode::Mov, &Operand::Symbol(Symbol::Variable(id), 0)) => Some(id),
            (Opcode::Cvta, Operand::Register(local)) => depots.get(local).copied(),
            _ => None,
        };
        depots.extend(depot.map(|depot| (*result, depot)));
    }
    depots
}

/// The pointers that are stepped back and then stored or passed, as for an array indexed from one.
/// Whoever receives that finds it in the object before, so the two must count as one.
fn passed_from_before(function: &Function) -> HashSet<RegisterId> {
    let (mut stepped_from, mut passed) = (HashMap::new(), HashSet::new());
    for (_, instruction) in function.instructions() {
        if let Some((result, base, ..0)) = constant_sum(instruction) {
            stepped_from.insert(result, base);
        } else if let Op::Access(store) = instruction.op()
            && let (MemoryEffect::Store, [Operand::Register(value)]) = (store.effect, store.values)
        {
            passed.extend(stepped_from.get(value).copied());
        }
    }
    passed
}
