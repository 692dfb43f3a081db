//! Spares race checks that could find nothing new.

use gpusan_core::fault::AccessMode;
use gpusan_ptx::analysis::strength::{AccessClass, Strength};

use crate::abi::memory::{ObjectSpace, WORD};
use crate::plan::{AccessChecks, CheckPlan, RaceCondition, StepAction};

fn loads<'p, 'a>(plan: &'p mut CheckPlan<'a>) -> impl Iterator<Item = &'p mut AccessChecks<'a>> {
    plan.steps.iter_mut().filter_map(|step| match &mut step.action {
        StepAction::Access(own) if own.access.kind.class.mode == AccessMode::Read => Some(own),
        _ => None,
    })
}

/// The plain load in `*p += 1` races with nothing that the store after it does not.
pub fn drop_loads_of_updates(plan: &mut CheckPlan) {
    let plain = AccessClass { mode: AccessMode::Read, strength: Strength::Plain };
    for load in loads(plan).filter(|own| own.access.kind.in_place && own.access.kind.class == plain)
    {
        load.races.clear();
    }
}

/// A cell of shared memory has room for two readers. Once it holds two of the present time, a third
/// read can neither race with them nor be remembered. Tiles are read that way again and again.
pub fn skip_full_cells(plan: &mut CheckPlan) {
    // An asynchronous copy keeps its group where the second reader would be.
    if plan.variant.shared.awaited {
        return;
    }
    for check in loads(plan).filter(|own| own.object.is_some()).flat_map(|own| &mut own.races) {
        if check.part.size == WORD && matches!(check.classes[..], [(ObjectSpace::Shared, _)]) {
            check.condition = RaceCondition::CellHasRoom;
        }
    }
}
