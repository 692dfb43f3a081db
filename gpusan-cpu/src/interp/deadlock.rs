//! Says where the threads of a launch that cannot go on are.

use gpusan_core::Kind;
use gpusan_core::fault::Fault;
use gpusan_core::launch::End;

use super::block::{ThreadBlock, WorkerEnv};
use crate::launch::faults::{FaultyThreads, by_point};
use crate::launch::paths::ProgramPoint;
use crate::program::Program;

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
    let fault = |others| Fault::Deadlock { others };
    env.worker.faults.add_among(env.grid, Kind::Deadlock, &stuck, fault);
    env.grid.finish_early(stuck[0].lowest.block, End::Deadlocked);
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
