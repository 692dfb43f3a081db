//! Finds the loads of which a function uses only bit-fields.

use std::collections::HashSet;

use crate::instruction::{Instruction, Opcode, Operand};
use crate::ir::{Function, RegisterId};

/// Whether it keeps less than a byte of its first source.
fn takes_field(instruction: &Instruction) -> bool {
    match (instruction.opcode, &instruction.operands[..]) {
        (Opcode::And, [_, _, Operand::Integer(mask)]) => mask.count_ones() < 8,
        (Opcode::Bfe, [_, _, Operand::Integer(_), Operand::Integer(bits)]) => *bits < 8,
        _ => false,
    }
}

/// The indices of their statements. A field may be shifted down before it is masked.
pub fn bit_field_loads(function: &Function) -> HashSet<usize> {
    let mut used_whole = HashSet::<RegisterId>::new();
    let instructions = Vec::from_iter(function.instructions());
    // Backwards, so that a shift's readers come before it.
    for &(_, instruction) in instructions.iter().rev() {
        let only_moves = matches!(instruction.opcode, Opcode::Shr | Opcode::Cvt)
            && instruction.written().iter().all(|id| !used_whole.contains(id));
        if !only_moves && !takes_field(instruction) {
            used_whole.extend(instruction.read());
        }
    }
    let is_of_fields = |load: &Instruction| {
        load.opcode == Opcode::Ld && load.written().iter().all(|id| !used_whole.contains(id))
    };
    instructions.into_iter().filter(|(_, own)| is_of_fields(own)).map(|(index, _)| index).collect()
}
