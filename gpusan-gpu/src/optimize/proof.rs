//! Drops the checks that a launch is proved to pass. [`gpusan_ptx::analysis::block`] has the proof.
//!
//! An access that can be in no race need not leave a record either, since no other could race with it.

use std::collections::{HashMap, HashSet};

use gpusan_core::fault::AccessMode;
use gpusan_ptx::analysis::block::{
    AccessFacts, BlockKernel, BlockProver, SharedAccess, SharedEffect,
};
use gpusan_ptx::analysis::provenance::{Root, TagOrigin};
use gpusan_ptx::instruction::{Instruction, Operand, Space};
use gpusan_ptx::ir::RegisterId;
use gpusan_ptx::op::{Exchange, Op};

use crate::abi::memory::{ObjectSpace, WORD};
use crate::abi::sync::ALL_LANES;
use crate::normalize::{FlatKernel, MemoryAccess, PassMark};
use crate::plan::{CheckPlan, PlanStep, StepAction, WarpTick};

/// `None` if the kernel has nothing to prove, or if nothing can be proved of it.
pub fn prover(flat: &FlatKernel) -> Option<BlockProver> {
    let accesses = shared_accesses(flat);
    let is_needed = !accesses.is_empty() || flat.sync.may_diverge || flat.sync.has_warp_calls;
    if !is_needed || !flat.unmodelled.is_empty() || flat.hopper.is_any() {
        return None;
    }
    let is_pseudo =
        |own: &Instruction| PassMark::of(own).is_some() && matches!(own.op(), Op::Unknown { .. });
    BlockProver::new(&BlockKernel {
        module: &flat.module,
        function: &flat.kernel,
        accesses: &accesses,
        is_pseudo,
    })
}

/// Whether it stores a byte of a partial copy. The store before it stands for all of the copy's bytes.
fn is_part_of_copy(instruction: &Instruction, access: &MemoryAccess) -> bool {
    PassMark::of(instruction) == Some(PassMark::InFlight) && access.kind.size < WORD
}

/// The registers that are computed from a generic address of shared memory.
fn generic_addresses(flat: &FlatKernel) -> HashSet<RegisterId> {
    let (mut derived, mut pending) = (HashMap::<_, Vec<_>>::new(), Vec::new());
    for (_, instruction) in flat.kernel.instructions() {
        match instruction.op() {
            Op::ConvertAddress { space: Space::Shared, to_generic: true } => {
                pending.extend(instruction.written())
            }
            Op::Access(_) => {}
            _ => instruction
                .read()
                .into_iter()
                .for_each(|id| derived.entry(id).or_default().extend(instruction.written())),
        }
    }
    let mut found = HashSet::new();
    while let Some(register) = pending.pop() {
        found.insert(register);
        pending.extend(derived.remove(&register).unwrap_or_default());
    }
    found
}

fn shared_accesses(flat: &FlatKernel) -> Vec<SharedAccess> {
    let generic = generic_addresses(flat);
    let shared_variable = |root: &Root| match *root {
        Root::Variable(id) if flat.module.variables[id].space == Space::Shared => Some(id),
        _ => None,
    };
    let describe = |(statement, instruction): (usize, &Instruction)| {
        let access =
            flat.accesses.get(&statement).filter(|own| !is_part_of_copy(instruction, own))?;
        let roots = if let TagOrigin::Fixed(roots) = &access.origin { &roots[..] } else { &[] };
        let may_be_shared = match access.space {
            Some(space) => space == Space::Shared,
            // One with no root may have been stored and loaded again.
            None => generic.contains(&access.base) || (roots.is_empty() && !generic.is_empty()),
        };
        may_be_shared.then(|| SharedAccess {
            statement,
            effect: match access.kind.class.mode {
                _ if PassMark::of(instruction) == Some(PassMark::InFlight) => SharedEffect::Copy,
                AccessMode::Read => SharedEffect::Read,
                AccessMode::Write => SharedEffect::Write,
                AccessMode::Atomic => SharedEffect::Atomic,
            },
            base: access.base,
            offset: access.offset,
            is_generic: access.space.is_none(),
            size: access.kind.size,
            used: access.used.clone(),
            variable: if let [only] = roots { shared_variable(only) } else { None },
        })
    };
    flat.kernel.instructions().filter_map(describe).collect()
}

/// Gives each access what is proved of it, and drops the checks of races, barriers and masks.
pub fn apply(plan: &mut CheckPlan) {
    let (flat, Some(proof)) = (plan.flat, &plan.variant.proof) else { return };
    // Lanes that pass every `__syncwarp` together, and no release, always have one time.
    let is_partial = |step: &PlanStep| {
        matches!(&step.action, StepAction::WarpCall(own) if own.op.exchange == Exchange::Sync
            && !matches!(own.op.mask, Some(&Operand::Integer(lanes)) if lanes as u32 == ALL_LANES))
    };
    let warps_meet = proof.doubtful_calls.is_empty();
    let is_in_step = warps_meet && !flat.sync.releases && !plan.steps.iter().any(is_partial);
    for (index, instruction) in flat.kernel.instructions() {
        match &mut plan.steps[index].action {
            StepAction::Access(own) => {
                let proved = match is_part_of_copy(instruction, own.access) {
                    true => proof.accesses.range(..index).next_back().map(|(_, facts)| facts),
                    false => proof.accesses.get(&index),
                };
                own.in_shared = proved.copied();
                if proved.is_none_or(|facts| facts.is_race_free) {
                    for check in &mut own.races {
                        check.classes.retain(|&(space, _)| space != ObjectSpace::Shared);
                    }
                    own.races.retain(|check| !check.classes.is_empty());
                }
            }
            StepAction::Barrier(own) => {
                own.compares_sites = false;
                own.meets_lanes &= !warps_meet || own.awaits_warps;
                own.allows_split = own.meets_lanes || own.awaits_warps;
            }
            StepAction::WarpCall(own) if !proof.doubtful_calls.contains(&index) => {
                (own.meeting, own.is_proved) = (None, true);
                own.tick = own.tick.map(|tick| if is_in_step { WarpTick::InStep } else { tick });
            }
            _ => {}
        }
    }
}

/// An access to shared memory that is in bounds, and visits no shadow, runs as it is.
pub fn drop_bounds(plan: &mut CheckPlan) {
    for step in &mut plan.steps {
        if let StepAction::Access(own) = &step.action
            && matches!(own.in_shared, Some(AccessFacts { is_in_bounds: true, .. }))
            && own.races.is_empty()
            && own.init.is_empty()
        {
            step.action = StepAction::Run;
        }
    }
}
