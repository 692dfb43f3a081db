//! The second stage: lists the checks that each operation needs.
//!
//! It looks at one operation at a time and saves nothing. The plan is complete and can be emitted as
//! it is, so it is also the reference that the optimised plan is tested against.

mod access;
mod checks;
mod variant;

use std::collections::BTreeMap;

use gpusan_core::fault::Use;
use gpusan_ptx::analysis::provenance::Root;
use gpusan_ptx::analysis::shadow::ShadowRules;
use gpusan_ptx::instruction::{Instruction, Operand, Space};
use gpusan_ptx::ir::Symbol;
use gpusan_ptx::op::{
    AsyncCopy, Barrier, BulkOp, BulkRoute, Collective, Exchange, MbarrierAction, Op, ProxyFence,
    Scope,
};

pub use self::checks::*;
pub use self::variant::{KernelVariant, RootKind, Shadows, SharedState, StaticTag};
use crate::abi::memory::WORD;
use crate::abi::sync::{ALL_LANES, BARRIER};
use crate::normalize::{FlatKernel, PassMark, SyncEffect, Tile, arguments_of};

pub fn plan<'a>(flat: &'a FlatKernel, variant: &'a KernelVariant) -> CheckPlan<'a> {
    let rules = ShadowRules::of(&flat.kernel);
    let mut planner = Planner { flat, variant, rules, exchanges: Vec::new() };
    let step = |index| flat.instruction(index).map(|own| planner.step(index, own));
    let steps = (0..flat.body().len()).map(step).map(Option::unwrap_or_default).collect();
    let shadowed = flat.kernel.registers.keys().collect();
    CheckPlan {
        flat,
        variant,
        steps,
        shadowed,
        batches: BTreeMap::new(),
        defers_reports: false,
        inlines_global_checks: false,
        widest_visit: WORD,
    }
}

struct Planner<'a> {
    flat: &'a FlatKernel,
    variant: &'a KernelVariant,
    rules: ShadowRules,
    /// The kinds of warp-level call so far. Lanes meet only at calls of one kind.
    exchanges: Vec<Exchange>,
}

fn defined(operand: &Operand, used: Use) -> Option<Check> {
    let (&Operand::Register(id) | &Operand::Not(id)) = operand else { return None };
    Some(Check::Defined(id, used))
}

impl<'a> Planner<'a> {
    fn step(&mut self, index: usize, instruction: &'a Instruction) -> PlanStep<'a> {
        let guard = instruction.guard.map(|guard| Check::Defined(guard.predicate, Use::Branch));
        let mut before = self.ordering(&instruction.op());
        let action = self.action(index, instruction, &mut before);
        let starts_loop = self.flat.sync.loops.get(&index).copied();
        PlanStep { starts_loop, unguarded: Vec::from_iter(guard), before, action }
    }

    /// What the race check must know of an operation that orders accesses or waits for copies.
    fn ordering(&self, op: &Op) -> Vec<Check> {
        let is_arrival = matches!(op, Op::Mbarrier(_) | Op::AsyncCopy(AsyncCopy::Arrive { .. }));
        if is_arrival && !self.flat.sync.awaits_mbarriers {
            return Vec::new();
        }
        let effect = SyncEffect::of(op);
        let mut checks = match *op {
            Op::AsyncCopy(AsyncCopy::Commit) => vec![Check::CommitCopies],
            Op::AsyncCopy(AsyncCopy::Wait(Some(left))) => vec![Check::AwaitCopies(left)],
            // The copies have been made by now, so an arrival that would follow them comes at once.
            Op::AsyncCopy(_) => vec![Check::CommitCopies, Check::AwaitCopies(0)],
            Op::Return | Op::Exit => vec![Check::PublishCopies { is_immediate: false }],
            _ => Vec::new(),
        };
        checks.extend(
            effect.map(|own| Check::PublishCopies { is_immediate: own != SyncEffect::Barrier }),
        );
        checks.retain(|_| self.variant.shared.awaited);
        if let Some(SyncEffect::Release(scope)) = effect.filter(|_| self.variant.checks.race) {
            let reaches_peers = self.flat.hopper.reaches_peers;
            let is_device_wide = match op {
                Op::Bulk(BulkOp::Copy(_)) => reaches_peers,
                // CUTLASS arrives at a peer's barrier with the scope of a block.
                Op::Mbarrier(own) if reaches_peers && own.space != Some(Space::Shared) => true,
                _ => scope != Scope::Block,
            };
            let is_for_peers = is_device_wide && !matches!(op, Op::ClusterBarrier(_));
            checks.push(Check::Release { is_device_wide, is_for_peers });
        }
        checks
    }

    /// Adds to `before` what must come ahead of the action.
    fn action(
        &mut self,
        index: usize,
        instruction: &'a Instruction,
        before: &mut Vec<Check>,
    ) -> StepAction<'a> {
        let (flat, op) = (self.flat, instruction.op());
        let heap_call =
            |name| arguments_of(&flat.module, instruction, name).filter(|_| flat.replaces_heap());
        match op {
            Op::Unknown { .. } if let Some(mark) = PassMark::of(instruction) => {
                before.extend(self.mark(mark, &instruction.operands[1..]));
                return StepAction::Skip;
            }
            Op::Access(op) if let Some(access) = flat.accesses.get(&index) => {
                before.push(Check::Defined(access.base, Use::Address));
                return self.access(access, op).map_or(StepAction::Run, StepAction::Access);
            }
            Op::Barrier(op) => {
                before.extend(op.reduction.and_then(|(_, _, vote)| defined(vote, Use::Branch)));
                return StepAction::Barrier(self.barrier(op));
            }
            Op::Collective(op) => return StepAction::WarpCall(self.warp_call(op)),
            Op::Bulk(BulkOp::Copy(copy)) => {
                let sent = match copy.route {
                    BulkRoute::Registers { values, .. } => values,
                    _ => &[],
                };
                let steering =
                    instruction.read().into_iter().filter(|&id| !sent.contains(&id.into()));
                before.extend(steering.map(|id| Check::Defined(id, Use::Address)));
                return StepAction::Hopper(op);
            }
            _ if self.follows(&op) => return StepAction::Hopper(op),
            Op::Matrix(_) if Tile::of(&op).is_some() => return StepAction::MoveTile,
            Op::Call { .. } if let Some([size]) = heap_call("malloc") => {
                return StepAction::Malloc(size);
            }
            Op::Call { .. } if let Some([block]) = heap_call("free") => {
                return StepAction::Free(block);
            }
            Op::Call { .. } if flat.assertions.contains_key(&index) => {
                before.push(Check::Assertion)
            }
            Op::Stack(op) if let Some(room) = flat.blocks => {
                before.extend(
                    instruction.read().into_iter().map(|id| Check::Defined(id, Use::Address)),
                );
                return StepAction::Stack(op, room);
            }
            Op::Trap => before.push(Check::Assertion),
            Op::Branch { index: Some(choice), .. } => before.extend(defined(choice, Use::Branch)),
            Op::Return | Op::Exit => before.push(Check::Exit),
            _ => {}
        }
        let may_pass = PassMark::of(instruction).is_none() && !instruction.read().is_empty();
        match (self.rules.rule(instruction), instruction.written().first()) {
            (Some((rule, refinement)), Some(&result)) if may_pass => {
                StepAction::Compute { rule, refinement, is_stored: self.rules.is_stored(result) }
            }
            _ => StepAction::Run,
        }
    }

    /// Whether the checks of bulk copies, `wgmma` and clusters must know of an operation.
    fn follows(&self, op: &Op) -> bool {
        let variant = self.variant;
        match *op {
            Op::Warpgroup(_) | Op::ClusterBarrier(_) => true,
            Op::Bulk(BulkOp::Commit | BulkOp::Wait { .. }) => variant.checks.race,
            Op::ProxyFence(ProxyFence::Async(space)) => {
                variant.shared.pieces && space != Some(Space::Global)
            }
            Op::Mbarrier(own) if matches!(own.action, MbarrierAction::Test { .. }) => {
                variant.shared.pieces
            }
            _ => false,
        }
    }

    fn mark(&self, mark: PassMark, operands: &[Operand]) -> Vec<Check> {
        use Operand::{Integer, Register};
        let is_init_checked = self.variant.checks.init;
        match (mark, operands) {
            (
                PassMark::EnterFrame,
                &[Operand::Symbol(Symbol::Variable(id), _), Integer(bytes), ref rest @ ..],
            ) if is_init_checked && let Some(&frame) = self.flat.roots.get(&Root::Variable(id)) => {
                let offset = rest.first().cloned().unwrap_or(0.into());
                vec![Check::EnterFrame { frame, offset, bytes: bytes as u64 }]
            }
            (PassMark::Unset, &[Register(id)]) if is_init_checked => vec![Check::Unset(id)],
            (PassMark::Printed, &[Register(id)]) => vec![Check::Defined(id, Use::Printed)],
            (PassMark::BadCall, &[Register(id)]) => {
                vec![Check::Defined(id, Use::Address), Check::BadCall(id)]
            }
            (PassMark::Look, _) => vec![Check::StopFlag],
            (PassMark::TooDeep, _) => vec![Check::TooDeep],
            (PassMark::StackOverflow, &[Integer(frame)]) if self.variant.checks.memory => {
                vec![Check::StackOverflow { frame: frame as u64 }]
            }
            (PassMark::AllocaOverflow, &[Register(used), Register(bytes)])
                if self.variant.checks.memory =>
            {
                vec![Check::AllocaOverflow { used, bytes }]
            }
            _ => Vec::new(),
        }
    }

    fn barrier(&self, op: Barrier<'a>) -> BarrierChecks<'a> {
        let (layout, sync) = (self.variant.shared, &self.flat.sync);
        BarrierChecks {
            op,
            meets_lanes: layout.gates && sync.has_warp_calls,
            awaits_warps: layout.gates && sync.has_named_barriers,
            allows_split: layout.gates || self.variant.checks.sync,
            compares_sites: layout.barrier_slots && op.is_aligned && op.threads.is_none(),
        }
    }

    fn warp_call(&mut self, op: Collective<'a>) -> WarpChecks<'a> {
        let checks = self.variant.checks;
        let kind = BARRIER + 1 + number_of(&mut self.exchanges, op.exchange) as u32;
        let is_full =
            matches!(op.mask, Some(&Operand::Integer(lanes)) if lanes as u32 == ALL_LANES);
        let meeting = (self.variant.shared.gates || (checks.sync && !is_full)).then_some(kind);
        let exchanges_shadows = match op.exchange {
            // What a shuffle takes from an absent lane is undefined, which the `sync` check reports.
            Exchange::Shuffle(_) => checks.init || checks.sync,
            _ => !op.sources.is_empty(),
        };
        let tick = (checks.race && op.exchange == Exchange::Sync).then_some(WarpTick::Compared);
        WarpChecks { op, meeting, exchanges_shadows, is_proved: false, tick }
    }
}

/// An item's position in a list, to which it is added if it is new.
pub fn number_of<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}
