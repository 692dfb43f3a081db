//! Finds the loads whose values decide which threads come to a barrier.
//!
//! A race on such a value sends threads different ways, and so causes a divergent barrier. Any other
//! race that comes with a divergent barrier is more likely its effect.

use std::collections::HashSet;

use super::flow::Flow;
use super::idioms::{Definitions, Holder};
use crate::op::Op;
use crate::syntax::instruction::Space;
use crate::syntax::ir::Function;

/// Those loads and atomics, by their lines in the PTX.
pub fn barrier_steering_loads(function: &Function) -> HashSet<u32> {
    let (flow, mut loads) = (Flow::of(function), HashSet::new());
    let mut places = vec![0; flow.blocks.len()];
    flow.order.iter().zip(0..).for_each(|(&block, place)| places[block] = place);
    let barriers = function.instructions().filter(|(_, own)| matches!(own.op(), Op::Barrier(_)));
    let barriers = HashSet::<_>::from_iter(barriers.map(|(index, _)| flow.number_of(index)));
    if barriers.is_empty() {
        return loads;
    }

    // The ways from a block join again at the first place in the layout that none of them has passed.
    let controls_barrier = |block: usize| {
        let (mut pending, mut passed) = (flow.blocks[block].successors.clone(), HashSet::new());
        let may_exit = pending.len() < 2;
        while let Some(earliest) = pending.iter().copied().min_by_key(|&next| places[next]) {
            pending.retain(|&next| next != earliest);
            if pending.is_empty() && !may_exit {
                break;
            }
            if barriers.contains(&earliest) {
                return true;
            }
            if passed.insert(earliest) {
                pending.extend(&flow.blocks[earliest].successors);
            }
        }
        false
    };
    let choices = function.instructions().filter(|&(index, own)| match own.op() {
        Op::Branch { .. } | Op::Return | Op::Exit => {
            own.guard.is_some() && controls_barrier(flow.number_of(index))
        }
        op => matches!(op, Op::Barrier(_)),
    });
    let guards = choices.filter_map(|(_, own)| Some(Holder::Register(own.guard?.predicate)));
    Definitions::of(function).slice(guards.collect(), |_, writer| match writer.op() {
        Op::Access(access) if access.space != Some(Space::Param) => {
            loads.insert(writer.ptx_line);
            false
        }
        // Its result is the same for the whole block, whatever each thread brought.
        op => !matches!(op, Op::Barrier(_)),
    });
    loads
}
