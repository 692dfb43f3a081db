//! The third stage: passes that make a plan cheaper, and leave its findings as they are.
//!
//! Each pass drops, merges or hoists checks, and says why that is sound. None needs another to have
//! run, and none writes PTX.

mod bounds;
mod global;
mod proof;
mod races;
mod shadows;
mod tiles;

use gpusan_ptx::op::Op;

pub use self::proof::prover;
use crate::abi::memory::ObjectSpace;
use crate::normalize::{FlatKernel, PassMark};
use crate::plan::{CheckPlan, KernelVariant, SharedState, StepAction, plan};

pub fn optimize(plan: &mut CheckPlan) {
    proof::apply(plan);
    shadows::keep_only_reachable(plan);
    proof::drop_bounds(plan);
    races::drop_loads_of_updates(plan);
    races::skip_full_cells(plan);
    global::inline(plan);
    tiles::drop_repeated_syncs(plan);
    bounds::batch(plan);
    defer_reports(plan);
}

/// The part of a variant's shared memory that its optimised plan would use.
pub fn needed_shared_state(flat: &FlatKernel, variant: &KernelVariant) -> SharedState {
    let (mut plan, all) = (plan(flat, variant), variant.shared);
    proof::apply(&mut plan);
    let init = shadows::keep_only_reachable(&mut plan);
    let may_race = |&(index, _): &(usize, _)| {
        let StepAction::Access(own) = &plan.steps[index].action else { return false };
        own.races
            .iter()
            .flat_map(|check| &check.classes)
            .any(|class| class.0 == ObjectSpace::Shared)
    };
    let racing: Vec<_> =
        flat.kernel.instructions().filter(may_race).map(|(_, own)| PassMark::of(own)).collect();
    SharedState {
        barrier_slots: all.barrier_slots && variant.proof.is_none(),
        gates: all.gates
            && (flat.sync.has_named_barriers
                || variant.proof.as_ref().is_none_or(|own| !own.doubtful_calls.is_empty())),
        awaited: all.awaited && racing.contains(&Some(PassMark::InFlight)),
        init,
        race: all.race && !racing.is_empty(),
    }
}

/// A call costs a kernel registers even if it is never made, which is most of the price of checking
/// bounds. So where no other check needs calls, faults wait until the thread exits.
fn defer_reports(plan: &mut CheckPlan) {
    let (flat, checks) = (plan.flat, plan.variant.checks);
    // One thread's trap would take with it what the others have kept.
    let may_trap = !flat.assertions.is_empty()
        || flat.stack_bytes.is_some()
        || flat.kernel.instructions().any(|(_, own)| matches!(own.op(), Op::Trap));
    plan.defers_reports = !(checks.init || checks.race || checks.sync || may_trap);
}
