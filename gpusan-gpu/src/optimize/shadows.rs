//! Keeps shadow registers only where undefined bits can reach, and drops the checks of all others.

use cranelift_entity::{EntitySet, SecondaryMap};
use gpusan_ptx::instruction::Instruction;
use gpusan_ptx::ir::RegisterId;
use gpusan_ptx::op::Exchange;

use crate::plan::{AccessChecks, Check, CheckPlan, StepAction, WarpChecks};

pub fn keep_only_reachable(plan: &mut CheckPlan) {
    let (flat, shadowed) = (plan.flat, reachable(plan));
    let mut is_shadowed = EntitySet::new();
    is_shadowed.extend(shadowed.iter().copied());
    plan.shadowed = shadowed;
    let reads_shadow =
        |own: &Instruction| own.read().into_iter().any(|id| is_shadowed.contains(id));
    // A vote may meet its partner at another instruction, so all exchange shadows or none does.
    let votes_need_shadows = flat.kernel.instructions().any(|(index, instruction)| {
        matches!(&plan.steps[index].action, StepAction::WarpCall(own) if !is_shuffle(own))
            && reads_shadow(instruction)
    });
    for (index, instruction) in flat.kernel.instructions() {
        let has_init_shadow = matches!(&plan.steps[index].action, StepAction::Access(own) if has_init_shadow(plan, own));
        let step = &mut plan.steps[index];
        for checks in [&mut step.unguarded, &mut step.before] {
            checks.retain(
                |check| !matches!(*check, Check::Defined(id, _) if !is_shadowed.contains(id)),
            );
        }
        match &mut step.action {
            StepAction::Compute { .. } if !reads_shadow(instruction) => {
                step.action = StepAction::Run
            }
            StepAction::Access(own) if !has_init_shadow && !reads_shadow(instruction) => {
                own.init.clear()
            }
            StepAction::WarpCall(own) if !is_shuffle(own) => {
                own.exchanges_shadows &= votes_need_shadows
            }
            _ => {}
        }
    }
}

fn is_shuffle(call: &WarpChecks) -> bool {
    matches!(call.op.exchange, Exchange::Shuffle(_))
}

fn has_init_shadow(plan: &CheckPlan, access: &AccessChecks) -> bool {
    let variant = plan.variant;
    match access.object {
        Some(object) => variant.shadows(plan.flat, object).init,
        None => variant.possible_shadows(plan.flat, access.access.space).init,
    }
}

/// The registers that a load, a shuffle or an unset variable may pass undefined bits to, on any path.
fn reachable(plan: &CheckPlan) -> Vec<RegisterId> {
    let mut readers = SecondaryMap::<RegisterId, Vec<&Instruction>>::new();
    let mut pending = Vec::new();
    for (index, instruction) in plan.flat.kernel.instructions() {
        let step = &plan.steps[index];
        match (&step.action, &step.before[..]) {
            (StepAction::Access(own), _) if has_init_shadow(plan, own) => {
                pending.extend(instruction.written())
            }
            (StepAction::WarpCall(own), _) if is_shuffle(own) && own.exchanges_shadows => {
                pending.extend(instruction.written());
            }
            (_, &[Check::Unset(register)]) => pending.push(register),
            _ => {}
        }
        if matches!(step.action, StepAction::Compute { .. } | StepAction::WarpCall(_)) {
            instruction.read().into_iter().for_each(|read| readers[read].push(instruction));
        }
    }
    let (mut reached, mut is_reached) = (Vec::new(), EntitySet::new());
    while let Some(register) = pending.pop() {
        if is_reached.insert(register) {
            reached.push(register);
            pending.extend(readers[register].iter().flat_map(|reader| reader.written()));
        }
    }
    reached
}
