//! Finds the shadows that an optimised plan would use, so that its launch is given no others.

use super::{proof, shadows};
use crate::abi::memory::ObjectSpace;
use crate::normalize::{FlatKernel, ObjectRef, PassMark};
use crate::plan::{KernelVariant, SharedState, StepAction, plan};

#[derive(Clone)]
pub struct ShadowNeeds {
    /// The part of the variant's shared memory that it uses.
    pub shared: SharedState,
    /// The roots through which it may store unwritten bytes, with `None` for a pointer that it looks up.
    pub spoilt: Vec<Option<usize>>,
}

impl ShadowNeeds {
    pub fn of(flat: &FlatKernel, variant: &KernelVariant) -> Self {
        let (mut plan, all) = (plan(flat, variant), variant.shared);
        proof::apply(&mut plan);
        let init = shadows::keep_only_reachable(&mut plan);
        let (mut race, mut awaited, mut spoilt) = (false, false, Vec::new());
        for (index, instruction) in flat.kernel.instructions() {
            let StepAction::Access(own) = &plan.steps[index].action else { continue };
            let mut classes = own.races.iter().flat_map(|check| &check.classes);
            let may_race = classes.any(|&(space, _)| space == ObjectSpace::Shared);
            race |= may_race;
            awaited |= may_race && PassMark::of(instruction) == Some(PassMark::InFlight);
            // The plan lists its registers in order.
            let is_shadowed = |id| plan.shadowed.binary_search(&id).is_ok();
            if shadows::stored(own).any(is_shadowed) {
                match own.object {
                    Some(ObjectRef::Outer(root)) => spoilt.push(Some(root)),
                    None if own.op.may_be_global() => spoilt.push(None),
                    _ => {}
                }
            }
        }
        spoilt.extend((init && flat.hopper.has_copies).then_some(None));
        spoilt.sort_unstable();
        spoilt.dedup();
        let warps_meet = variant.proof.as_ref().is_some_and(|own| own.doubtful_calls.is_empty());
        let shared = SharedState {
            barrier_slots: all.barrier_slots && variant.proof.is_none(),
            gates: all.gates && (flat.sync.has_named_barriers || !warps_meet),
            awaited: all.awaited && awaited,
            init,
            race: all.race && (race || all.has_hopper_cells()),
            ..all
        };
        Self { shared, spoilt }
    }
}
