//! Says where the threads of a launch that cannot go on are.

use gpusan_core::Kind;
use gpusan_core::fault::Fault;
use gpusan_core::launch::End;

use super::barrier::by_place;
use super::block::Block;
use super::faults::FaultKey;
use super::grid::Grid;
use super::machine::Worker;
use super::paths::Place;
use super::warp::Warp;
use crate::program::Program;

/// Ends the launch, and reports where the threads of these blocks are: first those that spin.
pub fn report_deadlock<'a>(
    grid: &Grid,
    worker: &mut Worker,
    blocks: impl IntoIterator<Item = &'a Block>,
) {
    let warps: Vec<(&Block, &Warp)> = blocks
        .into_iter()
        .flat_map(|block| block.warps.iter().map(move |warp| (block, warp)))
        .collect();
    let groups = warps
        .iter()
        .flat_map(|&(block, warp)| warp.groups.all().map(move |&group| (block, warp, group)));
    let mut places = by_place(groups.map(|(block, warp, mut group)| {
        if warp.groups.spins_at(group.place) {
            group.place = spin_place(grid.program, group.place, warp.pace.last_observation);
        }
        (block.common.thread(warp.number, group.lanes), group)
    }));
    places.sort_by_key(|&(place, ..)| grid.program.ops[place.pc as usize].action.waits());
    let (place, lowest, count) = places.remove(0);
    let is_follow_on = grid.has_ended() || warps.iter().any(|(_, warp)| warp.derailed != 0);
    if !is_follow_on {
        let others = places
            .into_iter()
            .map(|(place, lowest, count)| grid.threads_at(place, lowest, count))
            .collect();
        worker
            .faults
            .add(FaultKey::at(place, Kind::Deadlock), lowest, count, || Fault::Deadlock { others });
    }
    if !grid.has_ended() {
        grid.finish_early(lowest.block, End::Deadlocked);
    }
}

/// The read on which a loop waits, given where its group stepped aside and where it last looked.
fn spin_place(program: &Program, place: Place, last_observation: Place) -> Place {
    let ahead = (place.pc..).zip(&program.ops[place.pc as usize..]);
    let mut in_loop = ahead.take_while(|&(pc, op)| !op.action.jumps_back(pc));
    let is_delay = in_loop.clone().any(|(_, op)| op.action.reads_clock());
    match in_loop.find(|(_, op)| op.action.observes()) {
        Some((pc, _)) => Place { pc, ..place },
        None if is_delay => last_observation,
        None => place,
    }
}
