//! Runs compiled arithmetic in place of its operations, and decides when to compile.

use std::sync::atomic::Ordering::Relaxed;

use super::machine::Machine;
use crate::checks::KernelCheck;
use crate::compile::compile;
use crate::program::{CompiledRun, CompiledRuns, OpKind, Pc, Program, Remainder, Value};
use crate::registers::{LaneMask, Lanes, Registers};

/// Compiling takes about as long as interpreting this many operations, and this many for each of the
/// program's. Waiting for that long at most doubles the time of a short launch.
const COST_TO_START: u64 = 4096;
const COST_PER_OPERATION: u64 = 128;

/// Counts operations that have been interpreted, and compiles the program once that pays.
pub fn warm_up(program: &Program, operations: u64) {
    let cost = COST_TO_START + COST_PER_OPERATION * program.ops.len() as u64;
    let before = program.interpreted.fetch_add(operations, Relaxed);
    // Only one worker passes the mark, and the others go on interpreting meanwhile.
    if before < cost && cost <= before + operations {
        program.compiled.get_or_init(|| compile(program));
    }
}

impl Machine<'_> {
    /// Carries out some or all of a run, and gives the operation that is next.
    #[inline(always)]
    pub fn run_compiled(&mut self, code: &CompiledRuns, run: &CompiledRun, lanes: LaneMask) -> Pc {
        self.checks.on_compiled(&mut self.cx, &run.outputs, lanes);
        let (program, registers) = (self.cx.grid.program, &mut self.cx.registers);
        let plain = cfg!(debug_assertions).then(|| plain_results(program, run, registers, lanes));
        if let Err(remainder) = code.execute(run.ops.start, registers, lanes) {
            return self.finish_segment(remainder);
        }
        debug_assert!(
            plain == Some(results(program, run, registers)),
            "compiled code and the interpreter differ at line {} of the PTX",
            program.sources[run.ops.start as usize].ptx_line
        );
        run.ops.end
    }

    #[inline(never)]
    fn finish_segment(&mut self, Remainder { ops, lanes }: Remainder) -> Pc {
        let program = self.cx.grid.program;
        program.vectors.run(
            #[inline(always)]
            || {
                for pc in ops.clone() {
                    self.cx.pc = pc;
                    if let OpKind::Compute { compute, operands, flow } =
                        &program.ops[pc as usize].action
                    {
                        self.compute(*compute, operands, flow, lanes);
                    }
                }
            },
        );
        ops.end
    }
}

/// All lanes of the run's results that may yet be read.
fn results(program: &Program, run: &CompiledRun, registers: &Registers) -> Vec<Lanes<u64>> {
    let mut live = Vec::new();
    for pc in run.ops.clone() {
        if let OpKind::Compute { flow, .. } = &program.ops[pc as usize].action {
            live.extend(flow.results.iter().map(|&(value, _)| value));
        }
        program.dead_before(pc + 1).for_each(|slot| live.retain(|value| value.slot != slot));
    }
    live.into_iter().map(|value| value.widened(registers)).collect()
}

/// What the interpreter would leave. The registers are put back as they were.
fn plain_results(
    program: &Program,
    run: &CompiledRun,
    registers: &mut Registers,
    lanes: LaneMask,
) -> Vec<Lanes<u64>> {
    let rows = |value: &Value| value.slot.row()..value.slot.row() + value.width.rows() as usize;
    let written = run.outputs.iter().flat_map(rows);
    let before = Vec::from_iter(written.map(|row| (row, registers.rows().0[row])));
    for op in &program.ops[run.ops.start as usize..run.ops.end as usize] {
        if let OpKind::Compute { compute, operands, .. } = &op.action {
            compute(registers, operands, lanes);
        }
    }
    let after = results(program, run, registers);
    before.into_iter().for_each(|(row, words)| registers.rows().0[row] = words);
    after
}
