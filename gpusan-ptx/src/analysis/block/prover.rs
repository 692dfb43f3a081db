//! Tries for a proof with ever more knowledge of the launch, within a budget, and remembers it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use gpusan_core::site::Dim3;

use super::execution::AbstractRun;
use super::memory::BlockMemory;
use super::slice::BlockSlice;
use super::steps::LaunchValue;
use super::values::{MOST_THREADS, Values};
use super::variables::SharedVariables;
use super::{AccessFacts, Assumptions, BlockKernel, BlockLaunch, BlockProof, SharedAccess};

/// The work that a shape of block may take, and then each launch, in operations for one thread.
const WORK_FOR_SHAPE: u64 = 2_000_000;
const WORK_FOR_LAUNCH: u64 = 6_000_000;
/// After this many launches in a row whose arguments proved nothing more, the arguments are ignored.
const MOST_FAILURES: u32 = 4;
const MOST_REMEMBERED: usize = 4096;

type Verdict = Option<Arc<BlockProof>>;

pub struct BlockProver {
    slice: BlockSlice,
    accesses: Vec<SharedAccess>,
    variables: SharedVariables,
    /// The bytes of the parameters that the slice reads, and whether it reads anything of the grid.
    parameters: BTreeSet<usize>,
    reads_grid: bool,
    /// By the size of a block and of its dynamic shared memory.
    shapes: HashMap<(Dim3, u32), ShapeProofs>,
}

struct ShapeProofs {
    /// For any grid and any arguments.
    general: Verdict,
    /// By the grid and the arguments, as far as they matter.
    launches: HashMap<(Option<Dim3>, Vec<u8>), Verdict>,
    failures: u32,
}

impl BlockProver {
    /// `None` for a kernel of which nothing can be proved.
    pub fn new(kernel: &BlockKernel) -> Option<Self> {
        let variables = SharedVariables::of(kernel.module, kernel.function);
        let slice = BlockSlice::of(kernel, &variables)?;
        let (mut parameters, mut reads_grid) = (BTreeSet::new(), false);
        for given in slice.givens() {
            match given {
                LaunchValue::Parameter { offset, bytes } => {
                    parameters.extend(offset..offset + bytes)
                }
                LaunchValue::BlockIndex(_) | LaunchValue::GridSize(_) => reads_grid = true,
                _ => {}
            }
        }
        let (accesses, shapes) = (kernel.accesses.to_vec(), HashMap::new());
        Some(Self { slice, accesses, variables, parameters, reads_grid, shapes })
    }

    pub fn prove(&mut self, launch: BlockLaunch) -> Option<Arc<BlockProof>> {
        let key = (launch.block, launch.dynamic_shared_bytes);
        let mut shape = self.shapes.remove(&key).unwrap_or_else(|| {
            let (proof, _) = self.attempt(Assumptions::new(launch, false), &mut { WORK_FOR_SHAPE });
            ShapeProofs { general: proof.map(Arc::new), launches: HashMap::new(), failures: 0 }
        });
        let verdict = self.prove_launch(&mut shape, launch);
        if self.shapes.len() >= MOST_REMEMBERED {
            self.shapes.clear();
        }
        self.shapes.insert(key, shape);
        verdict
    }

    fn prove_launch(&self, shape: &mut ShapeProofs, launch: BlockLaunch) -> Verdict {
        if shape.general.as_deref().is_some_and(BlockProof::is_complete) {
            return shape.general.clone();
        }
        let arguments = self.parameters.iter().filter_map(|&at| launch.parameters.get(at).copied());
        let key = (self.reads_grid.then_some(launch.grid), arguments.collect());
        if let Some(known) = shape.launches.get(&key) {
            return known.clone();
        } else if shape.failures >= MOST_FAILURES {
            return shape.general.clone();
        }
        let (all, mut work) = (Assumptions::new(launch, true), WORK_FOR_LAUNCH);
        let general = shape.general.as_deref().cloned();
        // What fails for one block fails for the grid, so no time is spent on that.
        let (mut own, _) = self.attempt(all.first_block(), &mut work);
        if self.reads_grid && either(general.clone(), own.clone()) != general {
            own = own.and_then(|mut goal| self.divide(all, &mut goal, &mut work));
        }
        let verdict = either(general, own).map(Arc::new);
        shape.failures = if verdict == shape.general { shape.failures + 1 } else { 0 };
        if shape.launches.len() >= MOST_REMEMBERED {
            shape.launches.clear();
        }
        shape.launches.insert(key, verdict.clone());
        verdict
    }

    /// Halves the blocks until each part reaches the goal, or cannot and so lowers it.
    fn divide(
        &self,
        blocks: Assumptions,
        goal: &mut BlockProof,
        work: &mut u64,
    ) -> Option<BlockProof> {
        let (whole, axes) = self.attempt(blocks.clone(), work);
        let is_enough = whole.clone().is_some_and(|own| own.and(goal) == *goal);
        let Some([low, high]) = blocks.halves(axes).filter(|_| !is_enough && *work > 0) else {
            *goal = whole.clone()?.and(goal);
            return whole;
        };
        let mut half = |own| self.divide(own, goal, work);
        either(whole, half(low).and_then(|low| Some(low.and(&half(high)?))))
    }

    /// Also gives the axes along which fewer blocks might give a better proof.
    fn attempt(&self, mut assumptions: Assumptions, work: &mut u64) -> (Option<BlockProof>, u8) {
        let launch = assumptions.launch;
        let threads =
            Some(launch.block.volume() as usize).filter(|own| (1..=MOST_THREADS).contains(own));
        let Some((threads, starts)) =
            threads.zip(self.variables.starts(launch.dynamic_shared_bytes))
        else {
            return (None, 0);
        };
        loop {
            let mut run = AbstractRun {
                slice: &self.slice,
                accesses: &self.accesses,
                assumptions: &assumptions,
                values: Values::new(threads),
                memory: BlockMemory::new(&self.accesses, &self.variables, starts.clone()),
                warps: Default::default(),
                registers: Default::default(),
                givens: Default::default(),
                is_relied_on: vec![false; self.accesses.len()],
                axes: 0,
                limit: *work,
            };
            let end = run.run();
            *work = work.saturating_sub(run.work());
            let facts = Vec::from_iter((0..self.accesses.len()).map(|own| run.memory.facts(own)));
            let misjudged =
                (0..facts.len()).filter(|&own| run.is_relied_on[own] && !facts[own].is_race_free);
            let misjudged: Vec<_> = misjudged.collect();
            if end.is_none() || misjudged.is_empty() {
                let facts = self.accesses.iter().map(|own| own.statement).zip(facts);
                let doubtful_calls = run.warps.doubtful;
                return (
                    end.map(|()| BlockProof { accesses: facts.collect(), doubtful_calls }),
                    run.axes,
                );
            }
            assumptions.racy.extend(misjudged);
        }
    }
}

/// All that either of two proofs of one launch says.
fn either(a: Option<BlockProof>, b: Option<BlockProof>) -> Option<BlockProof> {
    a.into_iter().chain(b).reduce(|a, b| a.combined(&b, |a, b| a || b))
}

impl BlockProof {
    pub fn is_complete(&self) -> bool {
        self.doubtful_calls.is_empty() && self.accesses.values().all(|own| *own == AccessFacts::ALL)
    }

    fn and(self, other: &Self) -> Self {
        self.combined(other, |a, b| a && b)
    }

    fn combined(mut self, other: &Self, combine: fn(bool, bool) -> bool) -> Self {
        for (own, others) in self.accesses.values_mut().zip(other.accesses.values()) {
            own.is_in_bounds = combine(own.is_in_bounds, others.is_in_bounds);
            own.is_race_free = combine(own.is_race_free, others.is_race_free);
            own.reads_written = combine(own.reads_written, others.reads_written);
        }
        let both = [&self.doubtful_calls, &other.doubtful_calls];
        let is_doubtful = |call: &usize| !combine(!both[0].contains(call), !both[1].contains(call));
        Self {
            doubtful_calls: both[0].union(both[1]).copied().filter(is_doubtful).collect(),
            ..self
        }
    }
}
