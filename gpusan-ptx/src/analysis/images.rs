//! Which of a kernel's parameters are the handles of textures and surfaces.

use std::cell::LazyCell;

use super::idioms::{Definitions, Holder};
use crate::op::{ImageAction, Op};
use crate::syntax::instruction::{Base, Opcode, Operand};
use crate::syntax::ir::{FunctionId, Module};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImageParameter {
    /// From the start of the kernel's parameters.
    pub offset: u64,
    pub is_surface: bool,
}

/// Those that the kernel's own code uses as they came. A handle that it loads from memory, chooses
/// or passes to a function is left out.
pub fn image_parameters(module: &Module, kernel: FunctionId) -> Vec<ImageParameter> {
    let function = &module.functions[kernel];
    let definitions = LazyCell::new(|| Definitions::of(function));
    let offset_of = |handle: &Operand| {
        let mut holder = handle.clone();
        // A ring of moves must not hold this up.
        for _ in 0..8 {
            let Operand::Register(id) = holder else { return None };
            let &[(_, writer)] = definitions.writers(Holder::Register(id)) else { return None };
            let Op::Access(load) = writer.op() else {
                holder = writer.operands.get(1).filter(|_| writer.opcode == Opcode::Mov)?.clone();
                continue;
            };
            let layout = module.parameter_layout(kernel);
            let (_, bytes) =
                layout.iter().find(|(own, _)| load.address.base == Base::Variable(*own))?;
            let element = load.results.iter().position(|result| *result == holder)? as i64;
            return bytes.start.checked_add_signed(load.address.offset + 8 * element);
        }
        None
    };
    let mut found = Vec::from_iter(function.instructions().filter_map(|(_, instruction)| {
        let Op::Image(image) = instruction.op() else { return None };
        let is_surface = !matches!(image.action, ImageAction::Fetch(_));
        Some(ImageParameter { offset: offset_of(image.handle)?, is_surface })
    }));
    found.sort();
    found.dedup();
    found
}
