//! Gives each narrow atomic a register with the address of its field, which the checks then test in
//! place of its word's. See [`gpusan_ptx::analysis::narrow`].

use std::collections::HashMap;

use gpusan_ptx::analysis::flow::Flow;
use gpusan_ptx::analysis::idioms::{Definitions, Idioms};
use gpusan_ptx::analysis::narrow::{self, NarrowField};
use gpusan_ptx::instruction::Base;
use gpusan_ptx::ir::{Function, RegisterId, Statement};
use gpusan_ptx::op::Op;

use crate::builder::{Builder, compute};

/// By statement, each field and the register that takes the place of its address's base.
pub type FieldAddresses = HashMap<usize, (NarrowField, RegisterId)>;

pub fn add_addresses(kernel: Function) -> (Function, FieldAddresses) {
    let (flow, definitions) = (Flow::of(&kernel), Definitions::of(&kernel));
    let idioms = Idioms::of(&kernel, &flow, &definitions, &Default::default());
    let fields = narrow::fields(&kernel, &flow, &definitions, &idioms);
    let ((mut code, body), mut addresses) = (Builder::replacing(kernel), HashMap::new());
    for (index, statement) in body.into_iter().enumerate() {
        if let (Some(&field), Statement::Instruction(instruction)) =
            (fields.get(&index), &statement)
            && let Op::Access(access) = instruction.op()
            && let Base::Register(mut base) = access.address.base
        {
            code.move_to(instruction);
            if let Some(position) = field.position {
                let (bits, low) = (code.bits(base), code.resized(&position.register.into(), 32));
                let bytes = compute!(code, "shr.u32", low, position.shift);
                let offset = compute!(code, "and.b32", bytes, access.size - field.width);
                base = compute!(code, "add.u{bits}", base, code.resized(&offset.into(), bits));
            }
            addresses.insert(code.statements.len(), (field, base));
        }
        code.statements.push(statement);
    }
    (code.finish(), addresses)
}
