//! Keeps shadows only where undefined bits can reach, and drops the checks of all other registers
//! and shared variables.

use std::collections::{HashMap, HashSet};

use cranelift_entity::EntitySet;
use gpusan_ptx::instruction::{Instruction, Operand, Space};
use gpusan_ptx::ir::RegisterId;
use gpusan_ptx::op::{Exchange, MemoryEffect};

use crate::normalize::{ObjectRef, PassMark};
use crate::plan::{
    AccessChecks, Check, CheckPlan, KernelVariant, SharedState, StepAction, WarpChecks,
};

/// What may hold undefined bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Carrier {
    Register(RegisterId),
    /// A shared variable that has been given some, or all of them as one.
    Shared(Option<ObjectRef>),
}

struct UndefinedFlow<'a> {
    plan: &'a CheckPlan<'a>,
    /// The plan's variant, but for the shadows of shared memory.
    outside: KernelVariant,
    /// Whether some access to shared memory finds its variable only as it runs.
    looks_up: bool,
}

/// Gives whether some load still needs the init shadow of shared memory.
pub fn keep_only_reachable(plan: &mut CheckPlan) -> bool {
    let (flat, flow) = (plan.flat, UndefinedFlow::new(plan));
    let reached = flow.reachable();
    let needs_state = |index: usize, own: &AccessChecks| {
        let is_reached = |variable: &Carrier| reached.contains(variable);
        let variable = flow.variable(own).filter(|_| flow.is_followed_read(index, own))?;
        (is_reached(&variable) || !is_written(own)).then_some(variable)
    };
    let mut followed: HashSet<_> =
        accesses(plan).filter_map(|(index, own)| needs_state(index, own)).collect();
    if flat.hopper.has_copies && plan.variant.shared.init {
        followed.insert(Carrier::Shared(None));
    }
    let mut is_shadowed = EntitySet::new();
    let registers = flat.kernel.registers.keys();
    is_shadowed.extend(registers.filter(|&id| reached.contains(&Carrier::Register(id))));
    let reads_shadow =
        |own: &Instruction| own.read().into_iter().any(|id| is_shadowed.contains(id));
    let keeps_init = |&(index, own): &(usize, &AccessChecks)| {
        let keeps_shared = match own.op.effect {
            MemoryEffect::Load if !flow.is_followed_read(index, own) => return false,
            MemoryEffect::Load => needs_state(index, own).is_some(),
            _ => flow.variable(own).is_some_and(|variable| followed.contains(&variable)),
        };
        let is_watched =
            flow.has_other_shadow(own) || flat.instruction(index).is_some_and(reads_shadow);
        keeps_shared || (is_watched && !flow.is_only_shared(own))
    };
    let with_init: HashSet<_> = accesses(plan).filter(keeps_init).map(|(index, _)| index).collect();
    // A vote may meet its partner at another instruction, so all such votes exchange shadows or none.
    let votes_need_shadows = flat.kernel.instructions().any(|(index, instruction)| {
        let StepAction::WarpCall(own) = &plan.steps[index].action else { return false };
        !is_shuffle(own) && !own.is_proved && reads_shadow(instruction)
    });
    plan.shadowed.retain(|&id| is_shadowed.contains(id));
    for (index, instruction) in flat.kernel.instructions() {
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
            StepAction::Access(own) if !with_init.contains(&index) => own.init.clear(),
            StepAction::WarpCall(own) if own.is_proved => {
                own.exchanges_shadows &= reads_shadow(instruction)
            }
            StepAction::WarpCall(own) if !is_shuffle(own) => {
                own.exchanges_shadows &= votes_need_shadows
            }
            _ => {}
        }
    }
    !followed.is_empty()
}

/// The registers whose bits an access may leave in memory.
pub fn stored(AccessChecks { op, .. }: &AccessChecks) -> impl Iterator<Item = RegisterId> {
    op.values.iter().chain(op.replacement).filter_map(|value| match *value {
        Operand::Register(id) => Some(id),
        _ => None,
    })
}

fn is_shuffle(call: &WarpChecks) -> bool {
    matches!(call.op.exchange, Exchange::Shuffle(_))
}

fn is_written(access: &AccessChecks) -> bool {
    access.in_shared.is_some_and(|facts| facts.reads_written)
}

fn accesses<'a>(plan: &'a CheckPlan) -> impl Iterator<Item = (usize, &'a AccessChecks<'a>)> {
    plan.steps.iter().enumerate().filter_map(|(index, step)| match &step.action {
        StepAction::Access(own) => Some((index, own)),
        _ => None,
    })
}

impl<'a> UndefinedFlow<'a> {
    fn new(plan: &'a CheckPlan) -> Self {
        let outside = KernelVariant { shared: SharedState::default(), ..plan.variant.clone() };
        let looks_up = plan.flat.hopper.has_copies
            || accesses(plan).any(|(_, own)| own.in_shared.is_some() && own.object.is_none());
        Self { plan, outside, looks_up }
    }

    /// The shared variable whose init shadow an access may visit.
    fn variable(&self, access: &AccessChecks) -> Option<Carrier> {
        let has_shadow = access.in_shared.is_some() && self.plan.variant.shared.init;
        has_shadow.then_some(Carrier::Shared(access.object.filter(|_| !self.looks_up)))
    }

    fn is_only_shared(&self, own: &AccessChecks) -> bool {
        let space =
            own.object.map_or(own.access.space, |object| Some(self.plan.flat.space(object)));
        space == Some(Space::Shared) || own.in_shared.is_some_and(|facts| facts.is_in_bounds)
    }

    fn has_other_shadow(&self, own: &AccessChecks) -> bool {
        let shadows = match own.object {
            Some(object) => self.outside.shadows(self.plan.flat, object),
            None => self.outside.possible_shadows(self.plan.flat, own.access.space),
        };
        shadows.init && !self.is_only_shared(own)
    }

    /// Whether it reads a state that goes anywhere. What a matrix's probe loads does not.
    fn is_followed_read(&self, index: usize, own: &AccessChecks) -> bool {
        own.op.effect != MemoryEffect::Store
            && self.plan.flat.instruction(index).and_then(PassMark::of) != Some(PassMark::Probe)
    }

    /// What a load, a shuffle or an unset variable may pass undefined bits to, on any path.
    fn reachable(&self) -> HashSet<Carrier> {
        let (mut takers, mut pending) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for (index, instruction) in self.plan.flat.kernel.instructions() {
            let [read, written] = [instruction.read(), instruction.written()]
                .map(|own| Vec::from_iter(own.into_iter().map(Carrier::Register)));
            let mut pass = |from: &[Carrier], to: &[Carrier]| {
                from.iter().for_each(|&own| takers.entry(own).or_default().extend_from_slice(to))
            };
            let step = &self.plan.steps[index];
            match (&step.action, &step.before[..]) {
                (StepAction::Access(own), _) => {
                    let variable = Vec::from_iter(self.variable(own));
                    pass(&variable, &written);
                    pass(&Vec::from_iter(stored(own).map(Carrier::Register)), &variable);
                    let may_be_unwritten = !variable.is_empty() && !is_written(own);
                    if may_be_unwritten || self.has_other_shadow(own) {
                        pending.extend(written);
                    }
                    // An atomic stores what it has computed from the old value.
                    if may_be_unwritten && matches!(own.op.effect, MemoryEffect::Atomic(_)) {
                        pending.extend(variable);
                    }
                }
                (StepAction::WarpCall(own), _) => {
                    pass(&read, &written);
                    if is_shuffle(own) && own.exchanges_shadows && !own.is_proved {
                        pending.extend(written);
                    }
                }
                (StepAction::Compute { .. }, _) => pass(&read, &written),
                (_, &[Check::Unset(register)]) => pending.push(Carrier::Register(register)),
                _ => {}
            }
        }
        let mut reached = HashSet::new();
        while let Some(carrier) = pending.pop() {
            reached.insert(carrier);
            pending.extend(takers.remove(&carrier).unwrap_or_default());
        }
        reached
    }
}
