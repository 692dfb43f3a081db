//! Compiles runs of lanewise arithmetic to x86-64 with AVX2.
//!
//! A run is cut into *segments*, each short enough that its values fit the vector registers. A segment is
//! a loop over the four quarters of a warp. It computes eight lanes, and only then stores those results
//! that are read later. So it can give up before it has changed anything, which it does if a
//! floating-point result is not finite. The interpreter then takes over, and has the only code that
//! knows a card's NaNs.
//!
//! Nothing here touches memory but the registers' rows. An operation that [`select`] does not know stays
//! with the interpreter, as everything does on other processors and where a process may not make code.

mod allocate;
mod encode;
mod graph;
mod select;

use std::collections::HashSet;
use std::ops::Range;

use self::allocate::allocate;
use self::encode::CodeWriter;
use self::graph::{ConstantPool, Dataflow};
use crate::program::{CompiledRun, CompiledRuns, DataFlow, OpKind, Pc, Program, Rare};

/// More operations than this seldom fit the registers, and trying takes time.
const LONGEST_SEGMENT: Pc = 32;

/// The operation's meaning, if it is arithmetic that all of a group's lanes execute.
fn flow_at(program: &Program, pc: Pc) -> Option<&DataFlow> {
    let op = &program.ops[pc as usize];
    match &op.action {
        OpKind::Compute { flow, .. } if op.guard.is_none() => Some(flow),
        _ => None,
    }
}

fn jump_targets(program: &Program) -> HashSet<Pc> {
    let targets = program.ops.iter().flat_map(|op| match &op.action {
        OpKind::Branch(target) => std::slice::from_ref(target),
        OpKind::Rare(rare) if let Rare::Switch { targets, .. } = &**rare => targets,
        _ => &[],
    });
    targets.copied().collect()
}

pub fn compile(program: &Program) -> Option<CompiledRuns> {
    if !CompiledRuns::can_run() {
        return None;
    }
    let mut compiler =
        RunCompiler { program, pool: ConstantPool::default(), code: CodeWriter::default() };
    let (targets, end) = (jump_targets(program), program.ops.len() as Pc);
    let (mut runs, mut start) = (Vec::new(), 0);
    for pc in 0..=end {
        let is_known = pc < end && compiler.graph(pc..pc + 1).is_some();
        if !is_known || targets.contains(&pc) {
            runs.extend((start < pc).then(|| compiler.run(start..pc)));
            start = if is_known { pc } else { pc + 1 };
        }
    }
    let RunCompiler { pool, code, .. } = compiler;
    // SAFETY: each run is a function as `CompiledRuns` describes, and `Graph::place` has checked its rows.
    unsafe { CompiledRuns::new(program, &code.finish(), pool.into_rows(), runs) }
}

struct RunCompiler<'a> {
    program: &'a Program,
    pool: ConstantPool,
    code: CodeWriter,
}

impl RunCompiler<'_> {
    fn graph(&mut self, ops: Range<Pc>) -> Option<graph::Segment> {
        let program = self.program;
        let mut graph = Dataflow::new(program, &mut self.pool);
        for pc in ops {
            graph.translate(flow_at(program, pc)?)?;
            graph.end_operation(program.dead_before(pc + 1));
        }
        Some(graph.finish())
    }

    fn run(&mut self, ops: Range<Pc>) -> CompiledRun {
        let (entry, mut segments, mut start) = (self.code.start_function(), Vec::new(), ops.start);
        while start < ops.end {
            let mut count = LONGEST_SEGMENT.min(ops.end - start);
            let allocated = loop {
                let segment = self.graph(start..start + count).expect("each operation is known");
                match allocate(&segment) {
                    Ok(allocated) => break allocated,
                    Err(fitting) if count > 1 => count = fitting.clamp(1, count - 1),
                    Err(_) => unreachable!("one operation always fits the registers"),
                }
            };
            self.code.segment(segments.len() as u32, allocated);
            segments.push(start..start + count);
            start += count;
        }
        self.code.end_function();

        let (mut inputs, mut outputs, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        let mut written = HashSet::new();
        for flow in ops.clone().filter_map(|pc| flow_at(self.program, pc)) {
            let sources = flow.sources.iter().map(|&(value, _)| value);
            inputs.extend(sources.filter(|value| !value.slot.is_constant() && seen.insert(*value)));
            for &(value, _) in &flow.results {
                seen.insert(value);
                outputs.extend(written.insert(value).then_some(value));
            }
        }
        CompiledRun { ops, inputs, outputs, segments, entry }
    }
}
