//! Where a kernel's code stands to its `griddepcontrol` instructions.
//!
//! A card does not record when a thread has waited or triggered. So an access counts as early or
//! late only if it is so on every path, and the rest are taken as ordered.

use std::collections::HashMap;

use gpusan_core::fault::AccessMode;
use gpusan_ptx::analysis::flow::Flow;
use gpusan_ptx::analysis::strength::Strength;
use gpusan_ptx::instruction::Instruction;
use gpusan_ptx::ir::{Function, Statement};
use gpusan_ptx::op::Op;

use super::MemoryAccess;

/// What may keep some accesses apart from the neighbouring kernels.
#[derive(Clone, Copy, Default)]
pub struct Shelter {
    pub may_follow_wait: bool,
    pub may_precede_trigger: bool,
}

/// That of the plain reads of an object, and that of its other accesses.
#[derive(Clone, Copy, Default)]
pub struct Shelters([Shelter; 2]);

impl Shelters {
    pub fn of(&self, mode: AccessMode) -> Shelter {
        self.0[usize::from(mode != AccessMode::Read)]
    }

    pub fn add(&mut self, other: Shelters) {
        for (own, other) in self.0.iter_mut().zip(other.0) {
            own.may_follow_wait |= other.may_follow_wait;
            own.may_precede_trigger |= other.may_precede_trigger;
        }
    }
}

pub struct DependentOrder {
    /// By statement.
    after_wait: Vec<bool>,
    before_trigger: Vec<bool>,
    /// Whether no thread waits for the previous grid until it has let the next one start.
    pub triggers_early: bool,
}

impl DependentOrder {
    /// `None` if the kernel neither waits nor triggers.
    pub fn of(
        kernel: &Function,
        flow: &Flow,
        accesses: &HashMap<usize, MemoryAccess>,
    ) -> Option<Self> {
        let is_wait = |own: &Instruction| matches!(own.op(), Op::WaitForPreviousGrid);
        let is_trigger = |own: &Instruction| matches!(own.op(), Op::TriggerNextGrid);
        kernel.instructions().find(|(_, own)| is_wait(own) || is_trigger(own))?;
        let waits = Vec::from_iter(kernel.instructions().filter(|(_, own)| is_wait(own)));
        // One thread may wait for the others, and tell them in any of these ways.
        let may_hear = |&(index, own): &(usize, &Instruction)| match own.op() {
            Op::Barrier(_) | Op::ClusterBarrier(_) | Op::Collective(_) => true,
            Op::Mbarrier(_) | Op::Warpgroup(_) | Op::WaitForPreviousGrid => true,
            _ => accesses.get(&index).is_some_and(|it| it.kind.class.strength != Strength::Plain),
        };
        let hearings = kernel.instructions().filter(|_| !waits.is_empty()).filter(may_hear);
        let after_wait = reached(kernel, flow, hearings.map(|(index, _)| index), |_| false);
        let before_trigger =
            reached(kernel, flow, [0], |own| is_trigger(own) && own.guard.is_none());
        let triggers_early = waits.iter().all(|&(index, _)| !before_trigger[index]);
        Some(Self { after_wait, before_trigger, triggers_early })
    }

    pub fn shelters(&self, statement: usize, mode: AccessMode) -> Shelters {
        let mut all = Shelters::default();
        all.0[usize::from(mode != AccessMode::Read)] = Shelter {
            may_follow_wait: self.after_wait[statement],
            may_precede_trigger: self.before_trigger[statement],
        };
        all
    }
}

/// For each statement, whether a path from one of the `starts` comes to it before any end.
fn reached(
    kernel: &Function,
    flow: &Flow,
    starts: impl IntoIterator<Item = usize>,
    is_end: impl Fn(&Instruction) -> bool,
) -> Vec<bool> {
    let body = kernel.body.as_deref().unwrap_or_default();
    let (mut reached, mut pending) = (vec![false; body.len()], Vec::from_iter(starts));
    while let Some(index) = pending.pop() {
        let was_reached = std::mem::replace(&mut reached[index], true);
        if was_reached || matches!(&body[index], Statement::Instruction(own) if is_end(own)) {
            continue;
        }
        let block = flow.block_of(index);
        if index + 1 < block.statements.end {
            pending.push(index + 1);
        } else {
            pending.extend(block.successors.iter().map(|&next| flow.blocks[next].statements.start));
        }
    }
    reached
}
