//! Follows undefined bits from loads and shuffles to where they matter.
//!
//! As in MemorySanitizer, a register has a shadow with its undefined bits, and another with their
//! origin: the site of the load, and whether they have been computed on since. The compiler drops
//! the shadows that nothing reads.

use cranelift_entity::SecondaryMap;
use gpusan_core::fault::Use;
use gpusan_ptx::instruction::{Instruction, Operand};
use gpusan_ptx::ir::RegisterId;

use super::interface::origin_at;
use super::{Emitter, SiteRole};
use crate::abi::log::RecordKind;
use crate::abi::memory::COMPUTED;
use crate::builder::{compute, emit, when};
use crate::plan::Check;

#[derive(Default)]
pub struct ShadowRegisters {
    pub of: SecondaryMap<RegisterId, Option<ShadowRegister>>,
    /// The greatest origin on which a branch is no fault.
    may_steer: u32,
}

#[derive(Clone, Copy)]
pub struct ShadowRegister {
    /// At most [`COMPUTED`] if every bit is defined.
    pub origin: RegisterId,
    /// As wide as the register. `None` where it is undefined as a whole or not at all.
    pub bits: Option<RegisterId>,
}

impl Emitter<'_> {
    pub(super) fn prepare_shadow_registers(&mut self) {
        // Unset variables get the lowest sites, so that one comparison tells their origins from a load's.
        for (index, instruction) in self.flat.kernel.instructions() {
            if let [Check::Unset(_)] = self.plan.steps[index].before[..] {
                self.code.move_to(instruction);
                self.site(SiteRole::Unset);
            }
        }
        // An optimiser may hoist a branch on an unset variable above the test that makes it harmless.
        let unset_sites = if self.flat.module.is_debug() { 0 } else { self.interface.sites.len() };
        self.shadows.may_steer = origin_at(unset_sites as u32) - 1;
        for &register in &self.plan.shadowed {
            let width = Some(self.code.bits(register)).filter(|bits| (16..=64).contains(bits));
            let bits = width.map(|bits| compute!(self.code, "mov.b{bits}", 0));
            let origin = compute!(self.code, "mov.u32", 0);
            self.shadows.of[register] = Some(ShadowRegister { origin, bits });
        }
    }

    pub(super) fn mark_unset(&mut self, register: RegisterId) {
        let origin = origin_at(self.site(SiteRole::Unset));
        self.fill_shadow(register, origin, -1);
    }

    pub(super) fn make_defined(&mut self, instruction: &Instruction) {
        instruction.written().into_iter().for_each(|register| self.fill_shadow(register, 0, 0));
    }

    fn fill_shadow(&mut self, register: RegisterId, origin: u32, undefined: i32) {
        let Some(shadow) = self.shadows.of[register] else { return };
        emit!(self.code, "mov.u32", shadow.origin, origin);
        if let Some(bits) = shadow.bits {
            let width = self.code.bits(bits);
            emit!(self.code, "mov.b{width}", bits, undefined);
        }
    }

    pub(super) fn shadow_of(&self, operand: &Operand) -> Option<ShadowRegister> {
        match *operand {
            Operand::Register(id) | Operand::Not(id) => self.shadows.of[id],
            _ => None,
        }
    }

    pub(super) fn bits_of(&self, operand: &Operand) -> Operand {
        self.shadow_of(operand).and_then(|shadow| shadow.bits).map_or(0.into(), Operand::from)
    }

    pub(super) fn computed(&mut self, origin: RegisterId) -> RegisterId {
        compute!(self.code, "or.b32", origin, COMPUTED)
    }

    pub(super) fn has_origin(&mut self, origin: RegisterId) -> RegisterId {
        compute!(self.code, "setp.gt.u32", origin, COMPUTED)
    }

    /// One of the origins of the operands that are undefined.
    pub(super) fn merged_origin<'o>(
        &mut self,
        operands: impl IntoIterator<Item = &'o Operand>,
    ) -> RegisterId {
        let leaves = operands.into_iter().flat_map(Operand::elements);
        let origins: Vec<_> =
            leaves.filter_map(|leaf| Some(self.shadow_of(leaf)?.origin)).collect();
        let merged = origins.into_iter().reduce(|a, b| compute!(self.code, "max.u32", a, b));
        merged.unwrap_or_else(|| compute!(self.code, "mov.u32", 0))
    }

    pub(super) fn require_defined(&mut self, register: RegisterId, used: Use) {
        let Some(ShadowRegister { origin, .. }) = self.shadows.of[register] else { return };
        let harmless = if used == Use::Branch { self.shadows.may_steer } else { COMPUTED };
        let undefined = compute!(self.code, "setp.gt.u32", origin, harmless);
        self.rarely(when(undefined), |this| {
            let source =
                compute!(this.code, "sub.u32", compute!(this.code, "shr.u32", origin, 1), 1);
            let (site, poisons) = (this.site(SiteRole::Use(used)), u32::from(used != Use::Printed));
            this.report(RecordKind::UndefinedUse, site, [source.into(), 0.into(), poisons.into()]);
        });
    }

    /// Makes these bits of a register undefined, with the origin if there are any.
    pub(super) fn set_bits(
        &mut self,
        register: RegisterId,
        origin: RegisterId,
        undefined: RegisterId,
    ) {
        let Some(shadow) = self.shadows.of[register] else { return };
        let width = self.code.bits(undefined);
        let any = compute!(self.code, "setp.ne.b{width}", undefined, 0);
        emit!(self.code, "selp.u32", shadow.origin, origin, 0, any);
        if let Some(bits) = shadow.bits {
            emit!(self.code, "mov.b{width}", bits, undefined);
        }
    }

    /// Makes all of a register undefined, unless the origin says that there is nothing undefined.
    pub(super) fn set_whole(&mut self, register: RegisterId, origin: RegisterId) {
        let Some(shadow) = self.shadows.of[register] else { return };
        emit!(self.code, "or.b32", shadow.origin, origin, COMPUTED);
        if let Some(bits) = shadow.bits {
            let (any, width) = (self.has_origin(shadow.origin), self.code.bits(bits));
            emit!(self.code, "selp.b{width}", bits, -1, 0, any);
        }
    }

    /// Makes all of a result undefined if the operands that directed it are.
    pub(super) fn directed_by(&mut self, result: RegisterId, directing: RegisterId) {
        let Some(shadow) = self.shadows.of[result] else { return };
        let (undefined, origin) = (self.has_origin(directing), self.computed(directing));
        emit!(self.code, "selp.u32", shadow.origin, origin, shadow.origin, undefined);
        if let Some(bits) = shadow.bits {
            let width = self.code.bits(bits);
            emit!(self.code, "selp.b{width}", bits, -1, bits, undefined);
        }
    }
}
