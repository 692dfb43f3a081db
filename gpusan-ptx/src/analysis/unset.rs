//! Finds the registers that a function may read before it writes them: its unset variables.

use std::collections::BTreeMap;

use cranelift_entity::EntityRef;

use crate::analysis::flow::Flow;
use crate::syntax::ir::{Function, Parameter, RegisterId, Statement};

/// Registers are followed this many at a time, as the bits of one word per block.
const BATCH: usize = u128::BITS as usize;

/// Each such register, with the first statement that may read it unset.
pub fn unset_registers(function: &Function, flow: &Flow) -> BTreeMap<RegisterId, usize> {
    let body = function.body.as_deref().unwrap_or_default();
    let mut last_writer = vec![usize::MAX; function.registers.len()];
    let mut writers = vec![Vec::new(); function.registers.len()];
    // For each register, the reads that no write in the same block precedes.
    let mut exposed: BTreeMap<RegisterId, Vec<(usize, usize)>> = BTreeMap::new();
    for &block in &flow.order {
        for index in flow.blocks[block].statements.clone() {
            let Statement::Instruction(instruction) = &body[index] else { continue };
            let read = instruction
                .read()
                .into_iter()
                .chain(instruction.guard.map(|guard| guard.predicate));
            for id in read.filter(|id| last_writer[id.index()] != block) {
                exposed.entry(id).or_default().push((block, index));
            }
            for id in instruction.written() {
                last_writer[id.index()] = block;
                writers[id.index()].push(block);
            }
        }
    }
    exposed.retain(|&id, _| !function.parameters.contains(&Parameter::Register(id)));
    let mut unset = BTreeMap::new();
    for batch in Vec::from_iter(exposed).chunks(BATCH) {
        let mut written = vec![0u128; flow.blocks.len()];
        for (bit, (id, _)) in batch.iter().enumerate() {
            writers[id.index()].iter().for_each(|&block| written[block] |= 1 << bit);
        }
        // Going round a loop unsets nothing, so one pass in this order is enough.
        let mut unset_at_start = vec![0u128; flow.blocks.len()];
        unset_at_start[0] = u128::MAX;
        for &block in &flow.order {
            let unset_at_end = unset_at_start[block] & !written[block];
            flow.blocks[block]
                .successors
                .iter()
                .for_each(|&next| unset_at_start[next] |= unset_at_end);
        }
        for (bit, (id, reads)) in batch.iter().enumerate() {
            let first = reads.iter().find(|&&(block, _)| unset_at_start[block] >> bit & 1 == 1);
            unset.extend(first.map(|&(_, statement)| (*id, statement)));
        }
    }
    unset
}
