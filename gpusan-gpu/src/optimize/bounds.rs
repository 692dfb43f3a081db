//! Merges the bounds tests of straight code into one.
//!
//! A branch before every access would keep the compiler from issuing loads together. So a batch
//! computes its addresses ahead, and tests the whole span from each base at once. Nothing is
//! lost, since a batch whose test fails runs with each access's own test.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use gpusan_ptx::instruction::{Base, Instruction, Opcode, Operand, Space};
use gpusan_ptx::ir::{RegisterId, Statement};
use gpusan_ptx::op::{MemoryEffect, Op, Qualifier};

use crate::normalize::{MemoryAccess, ObjectRef, PassMark, SyncEffect};
use crate::plan::{BoundsBatch, BoundsGroup, CheckPlan, PlanStep, StepAction, number_of};

const LONGEST_BATCH: usize = 512;
/// Each address that is computed ahead may hold two registers until it is used.
const MOST_BASES: usize = 16;
/// A batch is emitted twice. Past this many accesses with shadows that takes too long to compile, and
/// so batches leave out all work on shadows.
const MOST_SHADOWED_ACCESSES: usize = 100;

pub fn batch(plan: &mut CheckPlan) {
    let is_shadowed_access =
        |step: &&PlanStep| matches!(step.action, StepAction::Access(_)) && has_shadows(step);
    let copies_shadows =
        plan.steps.iter().filter(is_shadowed_access).count() <= MOST_SHADOWED_ACCESSES;
    let mut start = 0;
    while start < plan.steps.len() {
        let end = extent(plan, start, copies_shadows);
        if let Some(end) = end {
            let hoisted = hoisted(plan, start..end);
            let groups = groups(plan, start..end, &hoisted);
            let is_uniform =
                (start..end).filter_map(|at| plan.flat.instruction(at)).any(is_of_whole_warp);
            let early_loads = early_loads(plan, start..end);
            plan.batches
                .insert(start, BoundsBatch { end, hoisted, groups, is_uniform, early_loads });
        }
        start = end.unwrap_or(start + 1);
    }
}

fn has_shadows(step: &PlanStep) -> bool {
    match &step.action {
        StepAction::Access(own) => !own.races.is_empty() || !own.init.is_empty(),
        action => matches!(action, StepAction::Compute { .. }),
    }
}

/// Whether it is a matrix instruction that all lanes of one warp run together.
fn is_of_whole_warp(instruction: &Instruction) -> bool {
    use Opcode::{Ldmatrix, Mma, Stmatrix, Wmma};
    matches!(instruction.opcode, Ldmatrix | Stmatrix | Mma | Wmma) && instruction.guard.is_none()
}

/// The loads of global memory that come before any store there, which might change their states.
fn early_loads(plan: &CheckPlan, batch: Range<usize>) -> Vec<usize> {
    let global = batch.filter_map(|index| match &plan.steps[index].action {
        StepAction::Access(own) if matches!(own.object, Some(ObjectRef::Outer(_))) => {
            Some((index, own))
        }
        _ => None,
    });
    let loads = global.take_while(|(_, own)| own.op.effect == MemoryEffect::Load);
    let tracked = loads.filter(|(_, own)| !own.init.is_empty() && own.access.is_whole());
    tracked.map(|(index, _)| index).collect()
}

fn known_access<'a>(plan: &CheckPlan<'a>, index: usize) -> Option<(&'a MemoryAccess, ObjectRef)> {
    let StepAction::Access(checks) = &plan.steps[index].action else { return None };
    Some((checks.access, checks.object?))
}

/// Whether an instruction may have a copy on each side of a batch's test.
fn may_be_copied(instruction: &Instruction) -> bool {
    let op = instruction.op();
    let is_control =
        matches!(op, Op::Branch { .. } | Op::Return | Op::Exit | Op::Trap | Op::Call { .. });
    let needs_warp = matches!(op, Op::ActiveMask) || instruction.is_convergent();
    !is_control && (!needs_warp || is_of_whole_warp(instruction)) && SyncEffect::of(&op).is_none()
}

/// Whether an instruction is cheap, gives the same result whenever it runs, and does nothing else.
fn is_pure(instruction: &Instruction) -> bool {
    use Opcode::*;
    const CHEAP: &[Opcode] = &[
        Mov, Add, Sub, Mul, Mad, Div, Rem, Neg, Abs, Min, Max, Shl, Shr, And, Or, Xor, Not, Bfe,
        Prmt, Lop3, Cvt, Selp, Setp,
    ];
    let is_steady = |operand: &Operand| match operand {
        Operand::Special(name) => {
            name.contains("tid.") || name.contains("ctaid.") || name == "laneid"
        }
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
fn extent(plan: &CheckPlan, start: usize, copies_shadows: bool) -> Option<usize> {
    known_access(plan, start)?;
    let (mut unforeseeable, mut bases, mut end) = (HashSet::new(), HashSet::new(), None);
    for (index, statement) in plan.flat.body().iter().enumerate().skip(start).take(LONGEST_BATCH) {
        let step = &plan.steps[index];
        let instruction = match statement {
            Statement::Instruction(_) if matches!(step.action, StepAction::Skip) => {
                match step.before[..] {
                    [] => continue,
                    _ => break,
                }
            }
            _ if matches!(step.action, StepAction::Hopper(_)) => break,
            _ if has_shadows(step) && !copies_shadows => break,
            _ if matches!(&step.action, StepAction::Access(own) if own.object.is_none()) => break,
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
        // Within the batch a matrix needs no vote of its own, and a copy can be asynchronous.
        if matches!(step.action, StepAction::MoveTile)
            || PassMark::of(instruction) == Some(PassMark::InFlight)
        {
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
            let alignments = Vec::new();
            groups.push(BoundsGroup {
                object,
                first: index,
                lowest: access,
                length: 0,
                alignments,
            });
        }
        add(&mut groups[number], access);
    }
    groups
}

fn add<'a>(group: &mut BoundsGroup<'a>, access: &'a MemoryAccess) {
    let start = |own: &MemoryAccess| i128::from(own.offset) + i128::from(own.used.start);
    let residue = |own: &MemoryAccess| (own.kind.size, own.offset.rem_euclid(own.kind.size.into()));
    let end = start(access) + access.used.len() as i128;
    let end = end.max(start(group.lowest) + i128::from(group.length));
    if start(access) < start(group.lowest) {
        group.lowest = access;
    }
    group.length = u64::try_from(end - start(group.lowest)).unwrap_or(u64::MAX);
    if group.alignments.iter().all(|known| residue(known) != residue(access)) {
        group.alignments.push(access);
    }
}
