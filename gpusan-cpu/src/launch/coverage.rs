//! Counts the threads that reach each line and take each branch.

use std::collections::BTreeMap;

use gpusan_core::launch::LineCoverage;
use gpusan_core::site::SourceFrame;

use super::paths::frames;
use crate::program::{OpKind, OpSource, Pc, Program};
use crate::registers::LaneMask;

/// For each operation, the threads that reached it and those of them that its guard let through.
#[derive(Default)]
pub struct Hits(Vec<[u64; 2]>);

impl Hits {
    #[inline(never)]
    pub fn count(&mut self, pc: Pc, reached: LaneMask, active: LaneMask) {
        self.add(pc as usize, [reached, active].map(|lanes| u64::from(lanes.count_ones())));
    }

    fn add(&mut self, pc: usize, [reached, active]: [u64; 2]) {
        if self.0.len() <= pc {
            self.0.resize(pc + 1, [0; 2]);
        }
        self.0[pc] = [self.0[pc][0] + reached, self.0[pc][1] + active];
    }

    pub fn absorb(&mut self, other: Hits) {
        other.0.into_iter().enumerate().for_each(|(pc, counts)| self.add(pc, counts));
    }

    pub fn lines(&self, program: &Program) -> Vec<LineCoverage> {
        let counts = |pc: usize| self.0.get(pc).copied().unwrap_or_default();
        let mut lines: BTreeMap<(String, u32), LineCoverage> = BTreeMap::new();
        let mut note = |frame: SourceFrame, threads: u64, branch: Option<[u64; 2]>| {
            let line = lines.entry((frame.file.clone(), frame.line)).or_insert(LineCoverage {
                frame,
                threads,
                branches: Vec::new(),
            });
            line.threads = line.threads.max(threads);
            line.branches.extend(branch);
        };
        for &(pc, source) in &program.lines {
            frames(&program.module, source)
                .for_each(|frame| note(frame, counts(pc as usize)[0], None));
        }
        for (pc, op) in program.ops.iter().enumerate().filter(|(_, op)| op.guard.is_some()) {
            let ([reached, taken], source): (_, OpSource) = (counts(pc), program.sources[pc]);
            if let (OpKind::Branch(_) | OpKind::Exit, Some(frame)) =
                (&op.action, frames(&program.module, source).next())
            {
                note(frame, reached, Some([taken, reached - taken]));
            }
        }
        lines.into_values().collect()
    }
}
