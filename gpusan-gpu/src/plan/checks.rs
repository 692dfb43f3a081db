//! The checks, as plain data.

use std::collections::BTreeMap;

use gpusan_core::fault::{AccessMode, Use};
use gpusan_ptx::analysis::block::AccessFacts;
use gpusan_ptx::analysis::shadow::{FlowRule, Refinement};
use gpusan_ptx::instruction::Operand;
use gpusan_ptx::ir::RegisterId;
use gpusan_ptx::op::{Barrier, Collective, MemoryOp, Op, StackOp};

use super::KernelVariant;
use crate::abi::memory::ObjectSpace;
use crate::abi::race::CellClass;
use crate::normalize::{BlockRoom, FlatKernel, MemoryAccess, ObjectRef, WatchedLoop};

pub struct CheckPlan<'a> {
    pub flat: &'a FlatKernel,
    pub variant: &'a KernelVariant,
    /// One for each statement.
    pub steps: Vec<PlanStep<'a>>,
    /// The registers that have shadow registers. Any other is always defined.
    pub shadowed: Vec<RegisterId>,
    /// By their first statement.
    pub batches: BTreeMap<usize, BoundsBatch<'a>>,
    /// Whether a thread keeps its bad accesses, and reports them when it exits.
    pub defers_reports: bool,
    /// Whether lookups, and the shadows of global memory, have their common cases inline.
    pub inlines_global_checks: bool,
    /// The size of access for which the race cells of global memory are laid out.
    pub widest_visit: u32,
}

/// What is added to one statement, in the order in which it runs.
#[derive(Default)]
pub struct PlanStep<'a> {
    /// The loop that starts here, if it must count its rounds.
    pub starts_loop: Option<WatchedLoop>,
    /// Made even if the instruction's guard is false.
    pub unguarded: Vec<Check>,
    pub before: Vec<Check>,
    pub action: StepAction<'a>,
}

/// A test, or an update of the checks' own state, that needs nothing of the instruction after it.
pub enum Check {
    Defined(RegisterId, Use),
    /// The register is a variable that has not been set, and so becomes undefined.
    Unset(RegisterId),
    /// The `bytes` at `offset` in a frame become unwritten.
    EnterFrame {
        frame: ObjectRef,
        offset: Operand,
        bytes: u64,
    },
    /// The register is about to be called, and points to no function.
    BadCall(RegisterId),
    /// An assertion has failed, or the thread is about to trap.
    Assertion,
    /// The recursion has no stack left.
    TooDeep,
    /// The original kernel would have none left for a frame of this size.
    StackOverflow {
        frame: u64,
    },
    /// Nor for a block of `bytes`, with so many `used`.
    AllocaOverflow {
        used: RegisterId,
        bytes: RegisterId,
    },
    StopFlag,
    CommitCopies,
    /// All but this many groups of asynchronous copies are complete.
    AwaitCopies(u32),
    /// Other threads learn which copies this one has waited for: at once, or at the next barrier.
    PublishCopies {
        is_immediate: bool,
    },
    Release {
        is_device_wide: bool,
        /// Whether the cluster's other blocks may acquire it, otherwise than at their barrier.
        is_for_peers: bool,
    },
    /// The thread is about to exit.
    Exit,
}

/// How the instruction itself runs, with the checks that are woven round it.
#[derive(Default)]
pub enum StepAction<'a> {
    /// It is a pseudo-instruction.
    Skip,
    /// Its results count as defined.
    #[default]
    Run,
    /// Its results take undefined bits from its operands. `is_stored` says that a store takes one.
    Compute {
        rule: FlowRule,
        refinement: Option<Refinement>,
        is_stored: bool,
    },
    Access(AccessChecks<'a>),
    /// A matrix load or store, which runs only if all of its probes passed.
    MoveTile,
    Barrier(BarrierChecks<'a>),
    WarpCall(WarpChecks<'a>),
    /// A bulk copy, a `wgmma`, or what orders those or the blocks of a cluster.
    Hopper(Op<'a>),
    Stack(StackOp<'a>, BlockRoom),
    /// These two go to gpusan's own heap.
    Malloc(&'a Operand),
    Free(&'a Operand),
}

/// Every access has its bounds and alignment tested. It is skipped, with the rest of its checks, if
/// that fails.
pub struct AccessChecks<'a> {
    pub access: &'a MemoryAccess,
    pub op: MemoryOp<'a>,
    /// `None` if the object is looked up at run time.
    pub object: Option<ObjectRef>,
    /// If it may be to shared memory, what is proved of it there.
    pub in_shared: Option<AccessFacts>,
    /// How it counts against other streams, if the bytes that it touches are recorded.
    pub footprint: Option<AccessMode>,
    pub races: Vec<CellCheck>,
    /// The parts whose undefined bits move between registers and the init shadow.
    pub init: Vec<WordPart>,
}

/// The part of an access that lies in one word.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WordPart {
    /// From the access's start.
    pub start: u32,
    pub size: u32,
}

/// A visit to one cell of the race shadow.
pub struct CellCheck {
    pub part: WordPart,
    /// What the access counts as, in each space that its object may be in.
    pub classes: Vec<(ObjectSpace, CellClass)>,
    pub condition: RaceCondition,
}

/// An inline test that spares a [`CellCheck`] its call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RaceCondition {
    Always,
    /// The cell does not already hold two readers of the present time.
    CellHasRoom,
}

pub struct BarrierChecks<'a> {
    pub op: Barrier<'a>,
    /// Lanes first meet at their warp's gate, which ends any wait for them in a warp-level call.
    pub meets_lanes: bool,
    /// Warps spin until the barrier is sure to complete, so that they can see the stop flag.
    pub awaits_warps: bool,
    /// The barrier takes the form that is safe for a warp that has split.
    pub allows_split: bool,
    /// Threads compare the barriers that they have come to.
    pub compares_sites: bool,
}

pub struct WarpChecks<'a> {
    pub op: Collective<'a>,
    /// If its mask is checked, a number that it shares with the calls that it can meet.
    pub meeting: Option<u32>,
    /// Whether the lanes exchange undefined bits along with their values.
    pub exchanges_shadows: bool,
    /// Whether all the lanes that it needs are proved to come to this one instruction.
    pub is_proved: bool,
    /// Set if it advances its lanes' time.
    pub tick: Option<WarpTick>,
}

/// How the lanes of a `__syncwarp` come to a time that is later than each one's.
#[derive(Clone, Copy)]
pub enum WarpTick {
    Compared,
    /// They have one time already, so each advances its own.
    InStep,
}

/// One test for the bounds of all accesses in a run of straight code whose objects are known.
///
/// If it passes, they run without tests of their own. If it fails, they run with them.
pub struct BoundsBatch<'a> {
    pub end: usize,
    /// The statements that compute their addresses, which are repeated ahead of the test.
    pub hoisted: Vec<usize>,
    pub groups: Vec<BoundsGroup<'a>>,
    /// Whether it holds an instruction of the whole warp, whose lanes must then all go one way.
    pub is_uniform: bool,
    /// The loads whose init shadow is read as it starts, so that they wait for that together.
    pub early_loads: Vec<usize>,
}

/// Accesses to one object from one base, under one guard.
pub struct BoundsGroup<'a> {
    pub object: ObjectRef,
    /// The statement of the first of them.
    pub first: usize,
    /// The one that starts lowest, and the bytes from there to the furthest end.
    pub lowest: &'a MemoryAccess,
    pub length: u64,
    /// If these are aligned, all are.
    pub alignments: Vec<&'a MemoryAccess>,
}
