//! Tests the bounds and alignment of accesses whose object is known when the kernel is compiled.

use std::collections::HashMap;

use gpusan_ptx::instruction::{Instruction, Operand};
use gpusan_ptx::ir::RegisterId;

use super::{Bounds, Emitter, ExtraField};
use crate::builder::{compute, unless};
use crate::normalize::{FrameShape, MemoryAccess, ObjectRef};
use crate::plan::{BoundsBatch, BoundsGroup};

/// For each register that a hoisted statement has written, the copy that holds its value ahead.
type Renaming = HashMap<RegisterId, RegisterId>;

impl Emitter<'_> {
    pub(super) fn batch(&mut self, start: usize, batch: &BoundsBatch) {
        let flat = self.flat;
        let instructions =
            (start..batch.end).filter_map(|index| Some((index, flat.instruction(index)?)));
        flat.instruction(start).into_iter().for_each(|first| self.code.move_to(first));
        let (mut renaming, mut groups) = (Renaming::new(), Vec::new());
        for (index, instruction) in instructions {
            if batch.hoisted.contains(&index) {
                self.hoist(instruction.clone(), &mut renaming);
            }
            if let Some(group) = batch.groups.iter().find(|group| group.first == index) {
                let ahead = |id| renaming.get(&id).copied().unwrap_or(id);
                let guard = instruction.guard.map(|guard| (ahead(guard.predicate), guard.negated));
                groups.push((group, ahead(group.extremes[0].tested()), guard));
            }
        }
        let tests = groups.into_iter().map(|(group, base, guard)| {
            let fits = self.group_fits(group, base);
            let Some((predicate, negated)) = guard else { return fits };
            let is_off =
                if negated { predicate } else { compute!(self.code, "not.pred", predicate) };
            compute!(self.code, "or.pred", fits, is_off)
        });
        let tests = tests.collect();
        let fits = self.all(tests);
        let copy = |bounds| {
            move |this: &mut Self| {
                (start..batch.end).for_each(|index| this.statement(index, bounds))
            }
        };
        self.either(unless(fits), copy(Bounds::Untested), copy(Bounds::Passed));
    }

    /// Repeats an instruction into new registers.
    fn hoist(&mut self, mut instruction: Instruction, renaming: &mut Renaming) {
        for (position, operand) in instruction.operands.iter_mut().enumerate().rev() {
            operand.for_each_leaf(&mut |leaf| {
                let (Operand::Register(id) | Operand::Not(id)) = leaf else { return };
                if position == 0 {
                    renaming.insert(*id, self.code.register(self.code.function.registers[*id].ty));
                }
                *id = renaming.get(id).copied().unwrap_or(*id);
            });
        }
        self.push_original(instruction);
    }

    fn group_fits(&mut self, group: &BoundsGroup, base: RegisterId) -> RegisterId {
        let inside = group.extremes.iter().map(|access| self.is_inside(access, base, group.object));
        let mut tests: Vec<_> = inside.collect();
        tests.extend(group.alignments.iter().filter_map(|access| self.is_aligned(access, base)));
        self.all(tests)
    }

    pub(super) fn all(&mut self, tests: Vec<RegisterId>) -> RegisterId {
        let all = tests.into_iter().reduce(|a, b| compute!(self.code, "and.pred", a, b));
        all.unwrap_or_else(|| compute!(self.code, "setp.eq.u32", 0, 0))
    }

    /// The distance from the object's start to `base` plus `offset`, as wide as the object's address.
    /// Here and below, `base` is [`MemoryAccess::tested`] or a copy of it.
    pub(super) fn offset_in(
        &mut self,
        object: ObjectRef,
        access: &MemoryAccess,
        base: RegisterId,
        offset: i64,
    ) -> RegisterId {
        if access.offset_register.is_some() {
            return compute!(self.code, "add.s32", base, offset);
        }
        let start = self.base(object, access.space);
        let bits = self.code.bits(start);
        let address = self.code.resized(&base.into(), bits);
        let distance = compute!(self.code, "sub.s{bits}", address, start);
        compute!(self.code, "add.s{bits}", distance, offset)
    }

    /// The object's root, if its pointer may be held to a window.
    pub(super) fn windowed(&self, object: ObjectRef) -> Option<usize> {
        match object {
            ObjectRef::Outer(root) if self.plan.variant.has_windows => Some(root),
            _ => None,
        }
    }

    pub(super) fn is_inside(
        &mut self,
        access: &MemoryAccess,
        base: RegisterId,
        object: ObjectRef,
    ) -> RegisterId {
        let array = self.flat.array_bounds(access.kind, object);
        let start = array.as_ref().map_or(0, |array| array.start as i64);
        let first = access.offset.wrapping_add(access.used.start.into()).wrapping_sub(start);
        let mut offset = self.offset_in(object, access, base, first);
        if let Some(root) = self.windowed(object) {
            offset = compute!(self.code, "sub.s64", offset, self.field(ExtraField::Lead(root)));
        }
        let (bits, length) = (self.code.bits(offset), access.used.len() as u32);
        let limit: Operand = match object {
            _ if let Some(array) = array => {
                (array.end + 1).saturating_sub(array.start + u64::from(length)).into()
            }
            ObjectRef::Outer(index) => self.field(ExtraField::Limit(index, length)).into(),
            ObjectRef::Own(index) => match self.size(index) {
                Operand::Integer(size) => (size - i64::from(length) + 1).max(0).into(),
                size => {
                    let spare = compute!(self.code, "sub.s32", size, length - 1);
                    let limit = compute!(self.code, "max.s32", spare, 0);
                    self.code.resized(&limit.into(), bits).into()
                }
            },
        };
        let is_inside = compute!(self.code, "setp.lt.u{bits}", offset, limit);
        let Some(FrameShape { size, step }) = self.flat.frames(object) else { return is_inside };
        let within = compute!(self.code, "rem.u32", self.code.resized(&offset.into(), 32), step);
        let limit = (size + 1).saturating_sub(length.into());
        compute!(self.code, "setp.lt.and.u32", within, limit, is_inside)
    }

    /// `None` for a single byte.
    pub(super) fn is_aligned(
        &mut self,
        access: &MemoryAccess,
        base: RegisterId,
    ) -> Option<RegisterId> {
        let size = Some(access.kind.size).filter(|&size| size > 1)?;
        let residue = compute!(self.code, "and.b32", self.code.resized(&base.into(), 32), size - 1);
        let wanted = access.offset.wrapping_neg().rem_euclid(size.into());
        Some(compute!(self.code, "setp.eq.u32", residue, wanted))
    }
}
