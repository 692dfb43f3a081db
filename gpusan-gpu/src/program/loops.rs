//! Finds the loops, each of which must watch the stop flag.

use std::collections::{HashMap, HashSet};

use gpusan_ptx::flow::Flow;
use gpusan_ptx::ir::Function;

pub struct Loop {
    /// A statement with which it waits for other threads, if it may.
    pub waits_at: Option<usize>,
}

/// By their first instruction. `waits` holds the statements that may wait for other threads.
pub fn find(kernel: &Function, flow: &Flow, waits: &HashSet<usize>) -> HashMap<usize, Loop> {
    let mut members = HashMap::<usize, Vec<_>>::new();
    for (index, _) in kernel.instructions() {
        if let Some(header) = flow.block_of(index).loop_header {
            members.entry(header).or_default().push(index);
        }
    }
    let describe = |(header, members): (usize, Vec<usize>)| {
        let start = flow.blocks[header].statements.start;
        let first = *members.iter().find(|&&index| index >= start)?;
        Some((first, Loop { waits_at: members.into_iter().find(|index| waits.contains(index)) }))
    };
    members.into_iter().filter_map(describe).collect()
}
