//! Follows undefined bits from loads and shuffles to where they matter.
//!
//! Each register that such a value can reach has a twin with its undefined bits, and another with
//! their origin: the site of the load, and whether they have been computed on since. The rules are
//! those of the CPU back end, or more lenient. The compiler drops the twins that nothing reads.

use std::collections::HashMap;

use cranelift_entity::SecondaryMap;
use gpusan_core::fault::Use;
use gpusan_ptx::instruction::{Instruction, Opcode, Operand};
use gpusan_ptx::ir::RegisterId;
use gpusan_ptx::taint::stored_bits;

use super::objects::Target;
use super::taint_rules::passes_taint;
use super::{Rewriter, Role};
use crate::code::{compute, emit, when};
use crate::layout::{COMPUTED, Kind};
use crate::program::marks::Mark;
use crate::program::sync::mask_of;

#[derive(Default)]
pub struct Taints {
    pub of: SecondaryMap<RegisterId, Option<Taint>>,
    /// See [`stored_bits`].
    pub stored_bits: HashMap<RegisterId, u32>,
    /// Whether any vote, match or reduction may be given undefined bits.
    pub reach_votes: bool,
    /// The greatest origin that may decide a branch.
    may_steer: u32,
}

#[derive(Clone, Copy)]
pub struct Taint {
    /// At most [`COMPUTED`] if every bit is defined.
    pub origin: RegisterId,
    /// As wide as the register. `None` where it is undefined as a whole or not at all.
    pub bits: Option<RegisterId>,
}

/// The origin of a value that comes from this site.
pub fn origin_at(site: u32) -> u32 {
    (site + 1) * 2
}

impl Rewriter<'_> {
    pub(super) fn prepare_taints(&mut self) {
        let kernel = &self.program.kernel;
        let mut readers = SecondaryMap::<RegisterId, Vec<&Instruction>>::new();
        let mut pending = Vec::new();
        for (index, instruction) in kernel.instructions() {
            if self.is_source(index, instruction) {
                pending.extend(instruction.written());
            } else if self.variant.checks.init
                && matches!(Mark::of(instruction), Some((Mark::Unset, _)))
            {
                // These get the lowest sites, and so the lowest origins.
                self.code.place = (instruction.location, instruction.ptx_line);
                self.site(Role::Unset);
                pending.extend(instruction.read());
            }
            if passes_taint(instruction) {
                instruction.read().into_iter().for_each(|read| readers[read].push(instruction));
            }
        }
        while let Some(register) = pending.pop() {
            if self.taints.of[register].is_none() {
                let width = Some(self.code.bits(register)).filter(|bits| (16..=64).contains(bits));
                let bits = width.map(|bits| compute!(self.code, &format!("mov.b{bits}"), 0));
                self.taints.of[register] =
                    Some(Taint { origin: compute!(self.code, "mov.u32", 0), bits });
                pending.extend(readers[register].iter().flat_map(|reader| reader.written()));
            }
        }
        // An optimiser may hoist a branch on an unset variable above the test that makes it harmless.
        let is_debug = self.program.module.target.iter().any(|word| word == "debug");
        let unset_sites = if is_debug { 0 } else { self.interface.sites.len() as u32 };
        self.taints.may_steer = origin_at(unset_sites) - 1;
        self.taints.stored_bits = stored_bits(kernel);
        self.taints.reach_votes = kernel.instructions().any(|(_, own)| {
            own.opcode != Opcode::Shfl && mask_of(own).is_some() && self.reads_taint(own)
        });
    }

    fn is_source(&self, index: usize, instruction: &Instruction) -> bool {
        match self.program.accesses.get(&index).map(|access| self.target(access)) {
            Some(Target::Known(place)) => self.shadows(place).states,
            Some(Target::Sought) => self.variant.checks.init,
            _ => instruction.opcode == Opcode::Shfl && self.follows_shuffles(),
        }
    }

    pub(super) fn follows_shuffles(&self) -> bool {
        self.variant.checks.init || self.variant.checks.sync
    }

    pub(super) fn mark_unset(&mut self, register: RegisterId) {
        let Some(Taint { origin, bits }) = self.taints.of[register] else { return };
        if self.variant.checks.init {
            emit!(self.code, "mov.u32", origin, origin_at(self.site(Role::Unset)));
            if let Some(bits) = bits {
                emit!(self.code, &format!("mov.b{}", self.code.bits(bits)), bits, -1);
            }
        }
    }

    pub(super) fn taint_of(&self, operand: &Operand) -> Option<Taint> {
        match *operand {
            Operand::Register(id) | Operand::Not(id) => self.taints.of[id],
            _ => None,
        }
    }

    pub(super) fn reads_taint(&self, instruction: &Instruction) -> bool {
        instruction.read().into_iter().any(|id| self.taints.of[id].is_some())
    }

    /// A predicate, or `None` for a register that is always defined.
    pub(super) fn is_undefined(&mut self, register: RegisterId) -> Option<RegisterId> {
        Some(self.has_origin(self.taints.of[register]?.origin))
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
        let origins: Vec<_> = leaves.filter_map(|leaf| Some(self.taint_of(leaf)?.origin)).collect();
        let merged = origins.into_iter().reduce(|a, b| compute!(self.code, "max.u32", a, b));
        merged.unwrap_or_else(|| compute!(self.code, "mov.u32", 0))
    }

    pub(super) fn require_defined(&mut self, register: RegisterId, used: Use) {
        let Some(Taint { origin, .. }) = self.taints.of[register] else { return };
        let harmless = if used == Use::Branch { self.taints.may_steer } else { COMPUTED };
        let undefined = compute!(self.code, "setp.gt.u32", origin, harmless);
        self.rarely(when(undefined), |this| {
            let source =
                compute!(this.code, "sub.u32", compute!(this.code, "shr.u32", origin, 1), 1);
            let site = this.site(Role::Use(used));
            this.report(Kind::UndefinedUse, site, source.into(), [0.into(), 0.into()]);
        });
    }

    pub(super) fn make_defined(&mut self, instruction: &Instruction) {
        for Taint { origin, bits } in
            instruction.written().into_iter().filter_map(|id| self.taints.of[id])
        {
            emit!(self.code, "mov.u32", origin, 0);
            if let Some(bits) = bits {
                emit!(self.code, &format!("mov.b{}", self.code.bits(bits)), bits, 0);
            }
        }
    }

    /// Makes these bits of a register undefined, with the origin if there are any.
    pub(super) fn set_bits(
        &mut self,
        register: RegisterId,
        origin: RegisterId,
        undefined: RegisterId,
    ) {
        let Some(taint) = self.taints.of[register] else { return };
        let width = self.code.bits(undefined);
        let any = compute!(self.code, &format!("setp.ne.b{width}"), undefined, 0);
        emit!(self.code, "selp.u32", taint.origin, origin, 0, any);
        if let Some(bits) = taint.bits {
            emit!(self.code, &format!("mov.b{width}"), bits, undefined);
        }
    }

    /// Makes all of a register undefined, if the origin is one.
    pub(super) fn set_whole(&mut self, register: RegisterId, origin: RegisterId) {
        let Some(taint) = self.taints.of[register] else { return };
        emit!(self.code, "or.b32", taint.origin, origin, COMPUTED);
        if let Some(bits) = taint.bits {
            let any = self.has_origin(taint.origin);
            emit!(self.code, &format!("selp.b{}", self.code.bits(bits)), bits, -1, 0, any);
        }
    }
}
