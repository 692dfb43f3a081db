//! Which registers hold values that are yet to be read.

use std::collections::BTreeSet;

use gpusan_ptx::analysis::flow::Flow;
use gpusan_ptx::ir::{Function, RegisterId, Statement};

use super::marks::PassMark;

pub type RegisterSet = BTreeSet<RegisterId>;

pub struct Liveness<'a> {
    body: &'a [Statement],
    flow: Flow,
    /// By block.
    at_start: Vec<RegisterSet>,
}

impl<'a> Liveness<'a> {
    pub fn of(function: &'a Function) -> Self {
        let (body, flow) = (function.body.as_deref().unwrap_or_default(), Flow::of(function));
        let mut own = Self { body, at_start: vec![RegisterSet::new(); flow.blocks.len()], flow };
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for &block in own.flow.order.iter().rev() {
                let live = own.within(block, own.flow.blocks[block].statements.start);
                has_changed |= live != own.at_start[block];
                own.at_start[block] = live;
            }
        }
        own
    }

    pub fn before(&self, statement: usize) -> RegisterSet {
        let block = self.flow.number_of(statement);
        self.within(block, statement)
    }

    fn within(&self, block: usize, from: usize) -> RegisterSet {
        let block = &self.flow.blocks[block];
        let later = block.successors.iter().flat_map(|&next| &self.at_start[next]);
        let mut live: RegisterSet = later.copied().collect();
        for statement in self.body[from..block.statements.end].iter().rev() {
            let Statement::Instruction(instruction) = statement else { continue };
            if PassMark::of(instruction) == Some(PassMark::Unset) {
                instruction.read().iter().for_each(|id| _ = live.remove(id));
                continue;
            }
            match instruction.guard {
                Some(guard) => _ = live.insert(guard.predicate),
                None => instruction.written().iter().for_each(|id| _ = live.remove(id)),
            }
            live.extend(instruction.read());
        }
        live
    }
}
