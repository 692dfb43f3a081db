//! The third stage: passes that make a plan cheaper, and leave its findings as they are.
//!
//! Each pass drops, merges or hoists checks, and says why that is sound. The first passes leave
//! less for the later ones to do, and none writes PTX.

mod bounds;
mod global;
mod needs;
mod proof;
mod races;
mod shadows;
mod tiles;

use gpusan_ptx::op::Op;

pub use self::needs::ShadowNeeds;
pub use self::proof::prover;
use crate::plan::CheckPlan;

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
