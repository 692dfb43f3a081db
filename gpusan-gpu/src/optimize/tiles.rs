//! Drops the `__syncwarp`s round a matrix load or store where they change nothing.

use gpusan_ptx::ir::Statement;
use gpusan_ptx::op::Op;

use crate::normalize::PassMark;
use crate::plan::{CheckPlan, StepAction};

/// They gather the warp and order its visits to the shadows. One is needless if straight code leads
/// to it from another, and no shadow is visited on the way.
pub fn drop_repeated_syncs(plan: &mut CheckPlan) {
    let checks = plan.variant.checks;
    let mut is_in_step = false;
    for (statement, step) in plan.flat.body().iter().zip(&mut plan.steps) {
        let Statement::Instruction(instruction) = statement else {
            is_in_step &= matches!(statement, Statement::Pragma(_));
            continue;
        };
        match &step.action {
            StepAction::WarpCall(own) if PassMark::of(instruction) == Some(PassMark::TileSync) => {
                let is_idle = own.meeting.is_none() && !checks.race && !checks.init;
                if std::mem::replace(&mut is_in_step, true) || is_idle {
                    step.action = StepAction::Skip;
                }
            }
            StepAction::Access(own) => is_in_step &= own.races.is_empty() && own.init.is_empty(),
            StepAction::Run | StepAction::Compute { .. } | StepAction::MoveTile => {
                is_in_step &= !matches!(instruction.op(), Op::Branch { .. } | Op::Return | Op::Exit)
            }
            _ => is_in_step = false,
        }
    }
}
