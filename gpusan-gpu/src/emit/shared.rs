//! Finds and readies the checks' part of a block's shared memory, as [`SharedState`] draws it.

use gpusan_ptx::instruction::{Operand, Space, Type};
use gpusan_ptx::ir::{RegisterId, Variable, VariableId};

use super::{Emitter, ExtraField, call};
use crate::abi::hopper::PIECE;
use crate::abi::sync::{SHARED_ALIGNMENT, WARP};
use crate::builder::{Builder, bytes_variable, compute, emit, special, symbol};
use crate::plan::SharedState;

/// Shared addresses.
#[derive(Clone, Copy)]
pub struct SharedParts {
    pub barrier_slots: RegisterId,
    /// The offset of the slot for the next barrier. Two alternate, so that none is reused too soon.
    pub slot: RegisterId,
    pub awaited: RegisterId,
    pub init: RegisterId,
    pub race: RegisterId,
    pub hopper: RegisterId,
    /// No address, but the bytes that each shadow covers.
    pub shadowed: RegisterId,
}

impl SharedParts {
    pub fn new(code: &mut Builder) -> Self {
        let [barrier_slots, awaited, init, race, hopper, shadowed] =
            [(); 6].map(|()| code.register(Type::U32));
        Self {
            barrier_slots,
            slot: compute!(code, "mov.u32", 0),
            awaited,
            init,
            race,
            hopper,
            shadowed,
        }
    }
}

fn warps_per_block(code: &mut Builder) -> RegisterId {
    let [x, y, z] =
        ["ntid.x", "ntid.y", "ntid.z"].map(|own| compute!(code, "mov.u32", special(own)));
    let threads = compute!(code, "mad.lo.u32", compute!(code, "mul.lo.u32", x, y), z, WARP - 1);
    compute!(code, "shr.u32", threads, WARP.ilog2())
}

impl Emitter<'_> {
    /// The one variable that stands for all of the dynamic shared memory.
    fn dynamic_variable(&mut self) -> VariableId {
        let own = self.flat.dynamic_shared().map(|index| self.flat.objects[index].variable);
        let variables = &mut self.module.variables;
        let is_dynamic =
            |variable: &&Variable| variable.space == Space::Shared && variable.size.is_none();
        let alignments = variables.values().filter(is_dynamic).map(|variable| variable.alignment);
        let alignment = alignments.fold(SHARED_ALIGNMENT, u32::max);
        let dynamic = own.unwrap_or_else(|| {
            variables.push(bytes_variable("gpusan_shared", Space::Shared, None))
        });
        variables[dynamic].alignment = alignment;
        dynamic
    }

    pub(super) fn prepare_shared(&mut self) {
        let (layout, is_dynamic) = (self.plan.variant.shared, self.flat.dynamic_shared().is_some());
        let is_needed = layout != SharedState::default();
        let dynamic = (is_needed || is_dynamic).then(|| self.dynamic_variable());
        let Some(dynamic) = dynamic.filter(|_| is_needed) else { return };

        let asked = self.field(ExtraField::DynamicBytes);
        let SharedParts { barrier_slots: start, awaited, init, race, hopper, shadowed, .. } =
            self.shared;
        let (code, rounding) = (&mut self.code, SHARED_ALIGNMENT - 1);
        let asked =
            compute!(code, "and.b32", compute!(code, "add.u32", asked, rounding), !rounding);
        emit!(code, "add.u32", start, compute!(code, "mov.u32", symbol(dynamic)), asked);
        let (warps, (fixed, each)) = (warps_per_block(code), layout.gate_bytes());
        emit!(code, "mad.lo.u32", awaited, warps, each, compute!(code, "add.u32", start, fixed));
        emit!(code, "mad.lo.u32", init, warps, layout.awaited_bytes(), awaited);
        let declared = self.flat.static_shared_bytes();
        emit!(code, "mad.lo.u32", shadowed, asked, u32::from(is_dynamic), declared);
        emit!(code, "mad.lo.u32", race, shadowed, u32::from(layout.init), init);
        if layout.gates || layout.factor() > 0 {
            emit!(code, "mad.lo.u32", hopper, shadowed, layout.factor(), init);
            let mut end = hopper;
            if layout.has_hopper_cells() {
                let (fixed, each) = layout.hopper_bytes();
                let pieces = compute!(code, "shr.u32", shadowed, PIECE.ilog2());
                end = compute!(
                    code,
                    "mad.lo.u32",
                    pieces,
                    each,
                    compute!(code, "add.u32", end, fixed)
                );
            }
            let [from, to, end] = [init, race, end].map(|at| compute!(code, "sub.u32", at, start));
            call!(
                self,
                "gpusan_enter_block",
                self.code.generic(start, Space::Shared),
                from,
                to,
                end
            );
            emit!(self.code, "bar.sync", 0);
        }
    }

    /// The generic address of the gates, or zero.
    pub(super) fn gates(&mut self) -> Operand {
        if !self.plan.variant.shared.gates {
            return 0.into();
        }
        let gates = compute!(self.code, "add.u32", self.shared.barrier_slots, SHARED_ALIGNMENT);
        self.code.generic(gates, Space::Shared).into()
    }
}
