//! Proves, before a launch, that no block can misuse its shared memory, its barriers or its warps.
//!
//! It is an abstract interpretation of one block, which stands for all. Only the slice of the kernel
//! that decides shared addresses and synchronisation is run. Thread indices are concrete, what is
//! loaded is unknown, and a register holds a strided interval for each thread.
//!
//! - After a branch that is not known, a thread *may* be on both sides. That decides races and bounds.
//!   A store counts as made only once its thread *must* have come that way.
//! - A loop runs until it ends, or until the block's whole state comes again. To bring that about, its
//!   counters are widened to any value with the same low bits.
//! - Two accesses are ordered only by a barrier for the whole block, or by a `__syncwarp` of their
//!   whole warp. An asynchronous copy conflicts with every access until it is waited for.
//!
//! It assumes that threads which load from one address of global memory together get one value, which
//! only a data race there can break. It also counts on a test of bounds where it cannot prove them.
//!
//! A fact that is not proved is no fault: the launch then needs that check.

mod assumptions;
mod control;
mod effects;
mod execution;
mod memory;
mod number;
mod operation;
mod prover;
mod slice;
mod state;
mod steps;
mod values;
mod variables;
mod warps;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gpusan_core::site::Dim3;

use self::assumptions::Assumptions;
pub use self::prover::BlockProver;
use crate::syntax::instruction::Instruction;
use crate::syntax::ir::{Function, Module, RegisterId, VariableId};

/// A kernel whose calls have been inlined.
pub struct BlockKernel<'a> {
    pub module: &'a Module,
    pub function: &'a Function,
    /// All that its loads, stores, atomics, copies and matrix instructions may do to shared memory.
    pub accesses: &'a [SharedAccess],
    /// Whether an instruction is only a rewriter's note.
    pub is_pseudo: fn(&Instruction) -> bool,
}

#[derive(Clone, Debug)]
pub struct SharedAccess {
    pub statement: usize,
    pub effect: SharedEffect,
    pub base: RegisterId,
    pub offset: i64,
    pub is_generic: bool,
    /// What its address must be a multiple of.
    pub size: u32,
    /// The bytes from its address on that count.
    pub used: Range<u32>,
    /// The variable that a test of its bounds holds it to, if that is known.
    pub variable: Option<VariableId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SharedEffect {
    Read,
    Write,
    Atomic,
    /// The store of an asynchronous copy.
    Copy,
}

#[derive(Clone, Copy, Debug)]
pub struct BlockLaunch<'a> {
    pub grid: Dim3,
    pub block: Dim3,
    pub dynamic_shared_bytes: u32,
    pub parameters: &'a [u8],
}

/// What holds in every block of a launch.
///
/// There is one only if no barrier for the whole block can diverge.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BlockProof {
    /// By statement.
    pub accesses: BTreeMap<usize, AccessFacts>,
    /// The statements of the warp-level calls of which nothing is proved. Any other is made by all the
    /// lanes of its mask together, and takes no value from a lane outside it.
    pub doubtful_calls: BTreeSet<usize>,
}

/// What holds each time that an access runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct AccessFacts {
    /// It lies within the shared variable that its address came from, and is aligned.
    pub is_in_bounds: bool,
    /// It is in no race in shared memory, as the first access or as the second.
    pub is_race_free: bool,
    /// All that it reads of shared memory has been written.
    pub reads_written: bool,
}

impl AccessFacts {
    pub const ALL: Self = Self { is_in_bounds: true, is_race_free: true, reads_written: true };
}
