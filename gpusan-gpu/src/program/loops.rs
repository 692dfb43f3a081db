//! Finds the loops that must count their rounds, to watch the stop flag.

use std::collections::{HashMap, HashSet};

use gpusan_ptx::flow::Flow;
use gpusan_ptx::ir::{Function, LabelId};

pub struct Loop {
    /// A statement with which it waits for other threads, if it may.
    pub waits_at: Option<usize>,
}

/// By their first instruction. `waits` holds the statements that may wait for other threads, and
/// `chunked` the labels of the loops that need no counting.
pub fn find(
    kernel: &Function,
    flow: &Flow,
    waits: &HashSet<usize>,
    chunked: &HashSet<LabelId>,
) -> HashMap<usize, Loop> {
    let mut members = HashMap::<usize, Vec<_>>::new();
    for (index, _) in kernel.instructions() {
        if let Some(header) = flow.block_of(index).loop_header {
            members.entry(header).or_default().push(index);
        }
    }
    chunked.iter().for_each(|label| _ = members.remove(&flow.block_of_label[label]));
    let describe = |(header, members): (usize, Vec<usize>)| {
        let start = flow.blocks[header].statements.start;
        let first = *members.iter().find(|&&index| index >= start)?;
        Some((first, Loop { waits_at: members.into_iter().find(|index| waits.contains(index)) }))
    };
    members.into_iter().filter_map(describe).collect()
}
