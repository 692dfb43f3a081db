//! Tests the bounds and alignment of accesses whose object is known when the kernel is compiled.

use std::collections::HashMap;

use gpusan_ptx::instruction::{Guard, Instruction, Operand};
use gpusan_ptx::ir::RegisterId;

use super::objects::Located;
use super::{Bounds, Emitter, ExtraField};
use crate::abi::memory::WORD;
use crate::builder::{compute, unless};
use crate::normalize::{FrameShape, MemoryAccess, ObjectRef, PassMark};
use crate::plan::{AccessChecks, BoundsBatch, BoundsGroup, StepAction};

/// For each register that a hoisted statement has written, the copy that holds its value ahead.
type Renaming = HashMap<RegisterId, RegisterId>;

/// What the copy of a batch that has passed its test knows, as it is emitted.
#[derive(Default)]
pub struct BatchState {
    /// The init shadows that it has read ahead, by the statements of their loads.
    states: HashMap<usize, RegisterId>,
    /// Those of the present statement.
    pub early_states: Option<RegisterId>,
    /// The load of an asynchronous copy, if the present statement is that or the store after it.
    copy_source: Option<(usize, Instruction)>,
}

impl BatchState {
    pub(super) fn enter(&mut self, index: usize, instruction: &Instruction, bounds: Bounds) {
        self.early_states = self.states.remove(&index);
        self.copy_source.take_if(|(load, _)| *load + 1 != index || bounds != Bounds::Passed);
        if bounds == Bounds::Passed && PassMark::of(instruction) == Some(PassMark::CopySource) {
            self.copy_source = Some((index, instruction.clone()));
        }
    }
}

impl Emitter<'_> {
    /// The asynchronous copy that a store stands for, if both of its sides are known to be in bounds.
    /// The compiler drops the load before it, unless a check needs the value.
    pub(super) fn restored_copy(&mut self, store: &Instruction) -> Option<Instruction> {
        let is_copy = PassMark::of(store) == Some(PassMark::InFlight);
        let (_, load) = self.batched.copy_source.take_if(|_| is_copy)?;
        let size = WORD * store.operands[1].elements().len() as u32;
        let mut operands = vec![store.operands[0].clone(), load.operands[1].clone(), size.into()];
        operands.extend(load.guard.map(|guard| {
            let [then, otherwise] = if guard.negated { [0, size] } else { [size, 0] };
            compute!(self.code, "selp.u32", then, otherwise, guard.predicate).into()
        }));
        let cache = if size == 16 { "cg" } else { "ca" };
        Some(Instruction::new(&format!("cp.async.{cache}.shared.global"), operands))
    }

    pub(super) fn batch(&mut self, start: usize, batch: &BoundsBatch) {
        let flat = self.flat;
        let instructions =
            (start..batch.end).filter_map(|index| Some((index, flat.instruction(index)?)));
        flat.instruction(start).into_iter().for_each(|first| self.code.move_to(first));
        let (mut renaming, mut groups, mut loads) = (Renaming::new(), Vec::new(), Vec::new());
        for (index, instruction) in instructions {
            if batch.hoisted.contains(&index) {
                self.hoist(instruction.clone(), &mut renaming);
            }
            let ahead = |id| renaming.get(&id).copied().unwrap_or(id);
            let guard =
                instruction.guard.map(|own| Guard { predicate: ahead(own.predicate), ..own });
            if let Some(group) = batch.groups.iter().find(|group| group.first == index) {
                groups.push((group, ahead(group.lowest.tested()), guard));
            }
            if batch.early_loads.contains(&index) {
                loads.push((index, ahead(flat.accesses[&index].base), guard));
            }
        }
        let tests = groups.into_iter().map(|(group, base, guard)| {
            let fits = self.group_fits(group, base);
            let Some(Guard { predicate, negated }) = guard else { return fits };
            let is_off =
                if negated { predicate } else { compute!(self.code, "not.pred", predicate) };
            compute!(self.code, "or.pred", fits, is_off)
        });
        let tests = tests.collect();
        let mut fits = self.all(tests);
        if batch.is_uniform {
            fits = compute!(self.code, "vote.sync.all.pred", fits, -1);
        }
        let copy =
            |this: &mut Self, bounds| (start..batch.end).for_each(|at| this.statement(at, bounds));
        let passed = |this: &mut Self| {
            loads.into_iter().for_each(|(index, base, guard)| this.read_ahead(index, base, guard));
            copy(this, Bounds::Passed)
        };
        self.either(unless(fits), |this| copy(this, Bounds::Untested), passed);
    }

    /// States that are read too early can only say "unwritten" wrongly, and are then read again.
    fn read_ahead(&mut self, index: usize, base: RegisterId, guard: Option<Guard>) {
        let StepAction::Access(AccessChecks { access, object: Some(object), .. }) =
            self.plan.steps[index].action
        else {
            return;
        };
        let offset = self.offset_in(object, access, base, access.offset);
        if let Some(states) = self.states_at(Located::Known(object), offset, access.kind.size) {
            let all = self.read_states(&states, guard);
            self.batched.states.insert(index, all);
        }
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
        let mut tests = vec![self.is_inside(group.lowest, base, group.object, group.length)];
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

    /// Whether the object holds `length` bytes from the access's first.
    pub(super) fn is_inside(
        &mut self,
        access: &MemoryAccess,
        base: RegisterId,
        object: ObjectRef,
        length: u64,
    ) -> RegisterId {
        let array = self.flat.array_bounds(access.kind, object);
        let start = array.as_ref().map_or(0, |array| array.start as i64);
        let first = access.offset.wrapping_add(access.used.start.into()).wrapping_sub(start);
        let mut offset = self.offset_in(object, access, base, first);
        if let Some(root) = self.windowed(object) {
            offset = compute!(self.code, "sub.s64", offset, self.field(ExtraField::Lead(root)));
        }
        // No object of the kernel's own is as long as this.
        let (bits, short) = (self.code.bits(offset), length.min(1 << 30));
        let limit: Operand = match object {
            _ if let Some(array) = array => {
                (array.end + 1).saturating_sub(array.start + short).into()
            }
            ObjectRef::Outer(index) => self.field(ExtraField::Limit(index, length)).into(),
            ObjectRef::Own(index) => match self.size(index) {
                Operand::Integer(size) => (size - short as i64 + 1).max(0).into(),
                size => {
                    let spare = compute!(self.code, "sub.s32", size, short - 1);
                    let limit = compute!(self.code, "max.s32", spare, 0);
                    self.code.resized(&limit.into(), bits).into()
                }
            },
        };
        let is_inside = compute!(self.code, "setp.lt.u{bits}", offset, limit);
        let Some(FrameShape { size, step }) = self.flat.frames(object) else { return is_inside };
        let within = compute!(self.code, "rem.u32", self.code.resized(&offset.into(), 32), step);
        let limit = (size + 1).saturating_sub(length);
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
