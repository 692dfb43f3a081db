//! Finds the loops that must count their rounds, to watch the stop flag.

use std::collections::{BTreeMap, HashMap, HashSet};

use gpusan_ptx::analysis::flow::Flow;
use gpusan_ptx::instruction::Instruction;
use gpusan_ptx::ir::{Function, LabelId};

#[derive(Clone, Copy)]
pub struct WatchedLoop {
    /// A statement with which it waits for other threads, if it may.
    pub waits_at: Option<usize>,
}

/// The instructions of each loop with their statements, by its header block. Inner loops' are left out.
pub fn members<'a>(
    kernel: &'a Function,
    flow: &Flow,
) -> BTreeMap<usize, Vec<(usize, &'a Instruction)>> {
    let mut members = BTreeMap::<usize, Vec<_>>::new();
    for (index, instruction) in kernel.instructions() {
        if let Some(header) = flow.block_of(index).loop_header {
            members.entry(header).or_default().push((index, instruction));
        }
    }
    members
}

/// By their first instruction. `waits` holds the statements that may wait for other threads, and
/// `chunked` the labels of the loops that need no counting.
pub fn find(
    kernel: &Function,
    flow: &Flow,
    waits: &HashSet<usize>,
    chunked: &HashSet<LabelId>,
) -> HashMap<usize, WatchedLoop> {
    let mut members = members(kernel, flow);
    chunked.iter().for_each(|label| _ = members.remove(&flow.block_of_label[label]));
    let loops = members.iter().filter_map(|(&header, members)| {
        let statements = || members.iter().map(|&(index, _)| index);
        let first = statements().find(|&index| index >= flow.blocks[header].statements.start)?;
        Some((first, WatchedLoop { waits_at: statements().find(|index| waits.contains(index)) }))
    });
    loops.collect()
}
