//! Says where the threads of a launch that cannot go on are.

use gpusan_core::Kind;
use gpusan_core::fault::{Fault, Standstill};
use gpusan_core::launch::End;

use super::block::{ThreadBlock, WorkerEnv};
use crate::launch::faults::{FaultyThreads, by_point};
use crate::launch::paths::ProgramPoint;
use crate::program::{HopperOp, OpKind, Program, Rare};

/// Ends the launch, and reports where the threads of these blocks are: first those that spin.
pub fn report_deadlock(env: &mut WorkerEnv, blocks: &[ThreadBlock]) {
    let program = env.grid.program;
    // A poisoned thread may be what the others wait for, even if it has exited.
    let mut poisons = blocks.iter().flat_map(ThreadBlock::members).flat_map(|block| &block.private);
    let cause = poisons.find_map(|(_, poison)| poison.of_first(poison.lanes()).0);
    let mut stuck = Vec::new();
    for block in blocks.iter().flat_map(ThreadBlock::members) {
        for (number, warp) in block.warps.iter().enumerate() {
            for mut group in warp.groups.all().copied() {
                let waits = program.ops[group.point.pc as usize].action.waits();
                if warp.groups.spins_at(group.point) && !waits {
                    group.point = spin_point(program, group.point, warp.fuel.last_observation);
                }
                stuck.push(FaultyThreads { cause, ..block.threads(number, group) });
            }
        }
    }
    let mut stuck = by_point(stuck.into_iter());
    stuck.sort_by_key(|threads| program.ops[threads.point.pc as usize].action.waits());
    let why = standstill(program, blocks, &stuck[0]);
    let fault = |others| Fault::Deadlock { others, why };
    env.worker.faults.add_among(env.grid, Kind::Deadlock, &stuck, fault);
    env.grid.finish_early(stuck[0].lowest.block, End::Deadlocked);
}

/// What the threads wait for, going by the `first` of them where that tells.
fn standstill(program: &Program, blocks: &[ThreadBlock], first: &FaultyThreads) -> Standstill {
    let all = || blocks.iter().flat_map(ThreadBlock::members);
    let warps = || all().flat_map(|block| block.warps.iter().map(move |warp| (block, warp)));
    let live = || warps().filter(|(_, warp)| warp.live != 0);
    let tests = live().filter(|(_, warp)| warp.fuel.is_listening()).filter_map(|(block, warp)| {
        let (point, offset) = warp.waits.failed_test?;
        let state = block.landings.settled(&block.shared, offset)?;
        (point == warp.fuel.last_observation).then_some((point != first.point, block.index, state))
    });
    if let Some((.., state)) = tests.min_by_key(|&(is_elsewhere, block, _)| (is_elsewhere, block)) {
        return Standstill::Mbarrier(state);
    }
    match &program.ops[first.point.pc as usize].action {
        OpKind::Rare(rare) if let Rare::Hopper(HopperOp::WaitForProducts(_)) = **rare => {
            Standstill::Warpgroup
        }
        OpKind::Rare(rare) if let Rare::Hopper(HopperOp::ClusterBarrier(_)) = **rare => {
            Standstill::ClusterBarrier
        }
        action if !action.waits() && live().all(|(_, warp)| !warp.fuel.is_listening()) => {
            Standstill::EndlessLoop
        }
        _ => Standstill::Unspecified,
    }
}

/// The read on which a loop waits, given where its group stepped aside and where it last looked.
fn spin_point(
    program: &Program,
    point: ProgramPoint,
    last_observation: ProgramPoint,
) -> ProgramPoint {
    let ahead = (point.pc..).zip(&program.ops[point.pc as usize..]);
    let mut in_loop = ahead.take_while(|&(pc, op)| !op.action.jumps_back(pc));
    let is_delay = in_loop.clone().any(|(_, op)| op.action.reads_clock());
    match in_loop.find(|(_, op)| op.action.observes()) {
        Some((pc, _)) => ProgramPoint { pc, ..point },
        None if is_delay => last_observation,
        None => point,
    }
}
