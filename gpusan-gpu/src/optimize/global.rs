//! Has the common cases of the checks of global memory made inline.

use crate::abi::memory::{WIDEST_SPAN, WORD};
use crate::normalize::ObjectRef;
use crate::plan::{CheckPlan, StepAction};

/// The inline code comes on top of the calls. With more accesses it takes too long to compile.
const MOST_ACCESSES: usize = 400;

/// Whatever the inline code cannot show to be clean still goes to the device code.
pub fn inline(plan: &mut CheckPlan) {
    let accesses = plan.steps.iter().filter_map(|step| match &step.action {
        StepAction::Access(own) if !matches!(own.object, Some(ObjectRef::Own(_))) => Some(own),
        _ => None,
    });
    let costly = accesses.clone().filter(|own| own.object.is_none() || !own.races.is_empty());
    // A debug build keeps its pointers in local memory, and so looks nearly all of them up.
    plan.inlines_global_checks = !plan.flat.module.is_debug() && costly.count() <= MOST_ACCESSES;
    // Bulk copies expect the cells to lie in order.
    if plan.inlines_global_checks
        && plan.variant.has_aligned_shadows
        && !plan.flat.hopper.has_copies
    {
        let sizes = accesses.filter(|own| !own.races.is_empty()).map(|own| own.access.kind.size);
        plan.widest_visit = sizes.fold(WORD, u32::max).min(WIDEST_SPAN);
    }
}
