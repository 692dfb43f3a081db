//! Merges the bounds tests of straight code into one.
//!
//! A branch before every access would keep the compiler from issuing loads together. So a batch
//! computes its addresses ahead, and tests only the lowest and the highest from each base. Nothing is
//! lost, since a batch whose test fails runs with each access's own test.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use gpusan_ptx::instruction::{Base, Instruction, Opcode, Operand, Space};
use gpusan_ptx::ir::{RegisterId, Statement};
use gpusan_ptx::op::{MemoryEffect, Op, Qualifier};

use crate::normalize::{MemoryAccess, ObjectRef, SyncEffect};
use crate::plan::{BoundsBatch, BoundsGroup, CheckPlan, StepAction, number_of};

const LONGEST_BATCH: usize = 256;
/// Each address that is computed ahead may hold two registers until it is used.
const MOST_BASES: usize = 16;
/// A batch is emitted twice. With shadows, a larger kernel takes much longer to compile and gains nothing.
const MOST_SHADOWED_ACCESSES: usize = 100;

pub fn batch(plan: &mut CheckPlan) {
    let checks = plan.variant.checks;
    if (checks.init || checks.race) && plan.flat.accesses.len() > MOST_SHADOWED_ACCESSES {
        return;
    }
    let mut start = 0;
    while start < plan.steps.len() {
        let end = extent(plan, start);
        if let Some(end) = end {
            let hoisted = hoisted(plan, start..end);
            let groups = groups(plan, start..end, &hoisted);
            plan.batches.insert(start, BoundsBatch { end, hoisted, groups });
        }
        start = end.unwrap_or(start + 1);
    }
}

fn known_access<'a>(plan: &CheckPlan<'a>, index: usize) -> Option<(&'a MemoryAccess, ObjectRef)> {
    let StepAction::Access(checks) = &plan.steps[index].action else { return None };
    Some((checks.access, checks.object?))
}

/// Whether threads of one warp may run different copies of an instruction.
fn may_be_copied(instruction: &Instruction) -> bool {
    let op = instruction.op();
    let is_control =
        matches!(op, Op::Branch { .. } | Op::Return | Op::Exit | Op::Trap | Op::Call { .. });
    let needs_warp = matches!(op, Op::ActiveMask) || instruction.is_convergent();
    !is_control && !needs_warp && SyncEffect::of(&op).is_none()
}

/// Whether an instruction is cheap, gives the same result whenever it runs, and does nothing else.
fn is_pure(instruction: &Instruction) -> bool {
    use Opcode::*;
    const CHEAP: &[Opcode] = &[
        Mov, Add, Sub, Mul, Mad, Div, Rem, Neg, Abs, Min, Max, Shl, Shr, And, Or, Xor, Not, Bfe,
        Prmt, Lop3, Cvt, Selp, Setp,
    ];
    let is_steady = |operand: &Operand| match operand {
        Operand::Special(name) => name.contains("tid.") || name.contains("ctaid."),
        Operand::Address(address) => !matches!(address.base, Base::Register(_)),
        _ => true,
    };
    let only_computes = match instruction.op() {
        Op::Alu(alu) => CHEAP.contains(&alu.opcode) && !alu.has(Qualifier::SetCarry),
        Op::Access(own) => own.effect == MemoryEffect::Load && own.space == Some(Space::Param),
        op => matches!(op, Op::ConvertAddress { .. }),
    };
    only_computes && instruction.guard.is_none() && instruction.operands.iter().all(is_steady)
}

/// The registers that decide where an access goes, and whether it happens.
fn deciders(instruction: &Instruction, access: &MemoryAccess) -> Vec<RegisterId> {
    instruction.guard.map(|guard| guard.predicate).into_iter().chain([access.tested()]).collect()
}

/// The end of the batch that starts here: after the last access whose address is known by now.
fn extent(plan: &CheckPlan, start: usize) -> Option<usize> {
    known_access(plan, start)?;
    let (mut unforeseeable, mut bases, mut end) = (HashSet::new(), HashSet::new(), None);
    for (index, statement) in plan.flat.body().iter().enumerate().skip(start).take(LONGEST_BATCH) {
        let instruction = match statement {
            _ if matches!(plan.steps[index].action, StepAction::Skip) => break,
            Statement::Instruction(instruction) if may_be_copied(instruction) => instruction,
            Statement::Pragma(text) if text != "nounroll" => continue,
            _ => break,
        };
        if let Some((access, _)) = known_access(plan, index) {
            bases.insert(access.base);
            let is_known =
                deciders(instruction, access).iter().all(|id| !unforeseeable.contains(id));
            if !is_known || bases.len() > MOST_BASES {
                break;
            }
            end = Some(index + 1);
        }
        if is_pure(instruction) && instruction.read().iter().all(|id| !unforeseeable.contains(id)) {
            instruction.written().iter().for_each(|id| _ = unforeseeable.remove(id));
        } else {
            unforeseeable.extend(instruction.written());
        }
    }
    end
}

/// The statements of a batch that its addresses and guards depend on.
fn hoisted(plan: &CheckPlan, batch: Range<usize>) -> Vec<usize> {
    let (mut needed, mut hoisted) = (HashSet::new(), Vec::new());
    for index in batch.rev() {
        let Some(instruction) = plan.flat.instruction(index) else { continue };
        if instruction.written().iter().filter(|&id| needed.remove(id)).count() > 0 {
            hoisted.insert(0, index);
            needed.extend(instruction.read());
        }
        if let Some((access, _)) = known_access(plan, index) {
            needed.extend(deciders(instruction, access));
        }
    }
    hoisted
}

fn groups<'a>(
    plan: &CheckPlan<'a>,
    batch: Range<usize>,
    hoisted: &[usize],
) -> Vec<BoundsGroup<'a>> {
    // Accesses share a register's value only if the same statement wrote it last.
    let (mut writers, mut keys, mut groups) = (HashMap::new(), Vec::new(), Vec::new());
    for index in batch {
        let Some(instruction) = plan.flat.instruction(index) else { continue };
        if hoisted.contains(&index) {
            writers.extend(instruction.written().into_iter().map(|id| (id, index)));
        }
        let Some((access, object)) = known_access(plan, index) else { continue };
        let values = deciders(instruction, access).into_iter().map(|id| writers.get(&id).copied());
        let key =
            (object, access.space, access.tested(), instruction.guard, Vec::from_iter(values));
        let number = number_of(&mut keys, key);
        if number == groups.len() {
            let extremes = vec![access; 2];
            groups.push(BoundsGroup { object, first: index, extremes, alignments: Vec::new() });
        }
        add(&mut groups[number], access);
    }
    for group in &mut groups {
        group.extremes.dedup_by_key(|access| (access.offset, access.used.clone()));
    }
    groups
}

fn add<'a>(group: &mut BoundsGroup<'a>, access: &'a MemoryAccess) {
    let start = |own: &MemoryAccess| own.offset.wrapping_add(own.used.start.into());
    let end = |own: &MemoryAccess| own.offset.wrapping_add(own.used.end.into());
    let residue = |own: &MemoryAccess| (own.kind.size, own.offset.rem_euclid(own.kind.size.into()));
    if start(access) < start(group.extremes[0]) {
        group.extremes[0] = access;
    }
    if end(access) >= end(group.extremes[1]) {
        group.extremes[1] = access;
    }
    if group.alignments.iter().all(|known| residue(known) != residue(access)) {
        group.alignments.push(access);
    }
}
