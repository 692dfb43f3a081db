//! Finds and readies the checks' part of a block's shared memory, as [`SharedLayout`] draws it.

use gpusan_ptx::instruction::{Operand, Space, Type};
use gpusan_ptx::ir::{RegisterId, Variable, VariableId};

use super::{Rewriter, call};
use crate::code::{Code, bytes_variable, compute, emit, symbol};
use crate::layout::WARP;
use crate::variant::{Field, SharedLayout};

/// Shared addresses.
#[derive(Clone, Copy)]
pub struct SharedParts {
    pub barrier_slots: RegisterId,
    /// The offset of the slot for the next barrier. Two alternate, so that none is reused too soon.
    pub slot: RegisterId,
    pub waits: RegisterId,
    pub states: RegisterId,
    pub cells: RegisterId,
}

impl SharedParts {
    pub fn new(code: &mut Code) -> Self {
        let [barrier_slots, waits, states, cells] = [(); 4].map(|()| code.register(Type::U32));
        Self { barrier_slots, slot: compute!(code, "mov.u32", 0), waits, states, cells }
    }
}

fn warps_per_block(code: &mut Code) -> RegisterId {
    let [x, y, z] = ["ntid.x", "ntid.y", "ntid.z"]
        .map(|own| compute!(code, "mov.u32", Operand::Special(own.into())));
    let threads = compute!(code, "mad.lo.u32", compute!(code, "mul.lo.u32", x, y), z, WARP - 1);
    compute!(code, "shr.u32", threads, WARP.ilog2())
}

impl Rewriter<'_> {
    /// The one variable that stands for all of the dynamic shared memory.
    fn dynamic_variable(&mut self) -> VariableId {
        let own = self.program.dynamic_shared().map(|index| self.program.objects[index].variable);
        let variables = &mut self.module.variables;
        let is_dynamic =
            |variable: &&Variable| variable.space == Space::Shared && variable.size.is_none();
        let alignments = variables.values().filter(is_dynamic).map(|variable| variable.alignment);
        let alignment = alignments.fold(SharedLayout::ALIGNMENT as u32, u32::max);
        let dynamic = own.unwrap_or_else(|| {
            variables.push(bytes_variable("gpusan_shared", Space::Shared, None))
        });
        variables[dynamic].alignment = alignment;
        dynamic
    }

    pub(super) fn prepare_shared(&mut self) {
        let (layout, is_dynamic) = (self.variant.shared, self.program.dynamic_shared().is_some());
        let is_needed = layout != SharedLayout::default();
        let dynamic = (is_needed || is_dynamic).then(|| self.dynamic_variable());
        let Some(dynamic) = dynamic.filter(|_| is_needed) else { return };

        let asked = self.narrow_field(Field::DynamicBytes);
        let SharedParts { barrier_slots: start, waits, states, cells, .. } = self.shared;
        let (code, rounding) = (&mut self.code, SharedLayout::ALIGNMENT as u32 - 1);
        let asked =
            compute!(code, "and.b32", compute!(code, "add.u32", asked, rounding), !rounding);
        emit!(code, "add.u32", start, compute!(code, "mov.u32", symbol(dynamic)), asked);
        let (warps, (fixed, each)) = (warps_per_block(code), layout.gate_bytes());
        emit!(code, "mad.lo.u32", waits, warps, each, compute!(code, "add.u32", start, fixed));
        emit!(code, "mad.lo.u32", states, warps, layout.wait_bytes(), waits);
        let declared = self.program.static_shared_bytes();
        let shadowed = compute!(code, "mad.lo.u32", asked, u32::from(is_dynamic), declared);
        emit!(code, "mad.lo.u32", cells, shadowed, u32::from(layout.states), states);
        if layout.gates || layout.factor() > 0 {
            let end = compute!(code, "mad.lo.u32", shadowed, layout.factor(), states);
            let [from, to, end] =
                [states, cells, end].map(|at| compute!(code, "sub.u32", at, start));
            call!(self, "gpusan_enter_block", self.generic(start, Space::Shared), from, to, end);
            emit!(self.code, "bar.sync", 0);
        }
    }

    /// The generic address of the `struct Gates`, or zero.
    pub(super) fn gates(&mut self) -> Operand {
        if !self.variant.shared.gates {
            return 0.into();
        }
        let gates =
            compute!(self.code, "add.u32", self.shared.barrier_slots, SharedLayout::ALIGNMENT);
        self.generic(gates, Space::Shared).into()
    }
}
