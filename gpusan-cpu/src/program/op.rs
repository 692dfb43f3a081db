//! The engine's operations.

use std::ops::Range;

use gpusan_core::fault::Gap;
pub use gpusan_ptx::analysis::shadow::{FlowRule, Refinement};
use gpusan_ptx::instruction::Type;
use gpusan_ptx::op::Alu;
pub use gpusan_ptx::op::{Exchange, Shuffle, Tally};

use super::{Access, Atomic, Pc, Scope, Transfer, Value};
use crate::alu::{Compute, Operands};
use crate::registers::{LaneMask, Slot};

pub struct Op {
    pub guard: Option<Guard>,
    pub action: Action,
}

#[derive(Clone, Copy)]
pub struct Guard {
    pub predicate: Slot,
    /// All lanes for `@!p`, else none.
    pub inverted: LaneMask,
}

pub enum Action {
    Compute {
        compute: Compute,
        operands: Operands,
        flow: Box<DataFlow>,
    },
    Branch(Pc),
    Load(Box<Transfer>),
    Store(Box<Transfer>),
    Atomic(Box<Atomic>),
    /// Gives `tag` the tag of the root in `pointer`.
    Lookup {
        tag: Slot,
        pointer: Slot,
    },
    Barrier(Box<Barrier>),
    Collective(Box<Collective>),
    Exit,
    Rare(Box<Rare>),
}

impl Action {
    /// Whether lanes may wait at it for others.
    pub fn waits(&self) -> bool {
        matches!(self, Action::Barrier(_) | Action::Collective(_))
    }

    /// Whether it is a strong read whose value is used.
    pub fn observes(&self) -> bool {
        match self {
            Action::Load(transfer) => transfer.access.observes,
            Action::Atomic(atomic) => atomic.access.observes,
            _ => false,
        }
    }

    pub fn reads_clock(&self) -> bool {
        matches!(self, Action::Rare(rare) if matches!(**rare, Rare::Clock { .. }))
    }

    pub fn jumps_back(&self, own: Pc) -> bool {
        matches!(*self, Action::Branch(target) if target <= own)
    }
}

pub enum Rare {
    /// `brx.idx`
    Switch {
        index: Value,
        targets: Vec<Pc>,
    },
    Call(Call),
    Return,
    FrameAddress {
        result: Value,
        offset: i64,
    },
    ActiveMask(Value),
    /// Marks a register as undefined. `may_steer` excuses a branch on it.
    Unset {
        register: Value,
        may_steer: bool,
    },
    /// Nanoseconds, shifted right.
    Clock {
        result: Value,
        shift: u32,
        steers: bool,
    },
    Fence(Scope),
    Sleep,
    Trap,
    CopyAsync(Box<CopyAsync>),
    CommitCopies,
    /// Waits until at most this many committed groups are pending; `None` waits for every copy.
    WaitForCopies(Option<u32>),
    /// A computation across the whole warp, which has converged.
    Matrix(Box<WarpCompute>),
    Refuse(Gap),
}

/// What a [`Compute`] function does, for the checks that follow values through it.
#[derive(Default)]
pub struct DataFlow {
    /// `None` for the engine's own arithmetic on tags.
    #[allow(dead_code, reason = "a function pointer cannot be inspected, so its meaning is kept")]
    pub alu: Option<Alu>,
    pub rule: FlowRule,
    pub refinement: Option<Refinement>,
    pub results: Vec<(Value, Type)>,
    pub sources: Vec<(Value, Type)>,
}

pub struct Barrier {
    pub id: Value,
    /// `None` for the whole block.
    pub threads: Option<Value>,
    pub aligned: bool,
    /// False for `bar.arrive`.
    pub waits: bool,
    pub reduction: Option<Reduction>,
}

pub struct Reduction {
    pub kind: Tally,
    pub predicate: Value,
    pub result: Value,
}

/// An exchange among the lanes in a mask.
pub struct Collective {
    pub kind: Exchange,
    /// `None` for the old forms, which take the active lanes.
    pub mask: Option<Value>,
    pub sources: Vec<Value>,
    pub result: Option<Value>,
    pub predicate: Option<Value>,
}

pub struct Call {
    pub callee: Callee,
    /// Bytes of the caller's frame.
    pub arguments: Vec<Range<u32>>,
    pub results: Vec<Range<u32>>,
}

#[derive(Clone, Copy)]
pub enum Callee {
    /// An index into the program's functions.
    Direct(usize),
    Indirect(Value),
    Builtin(Builtin),
}

/// A function that the driver supplies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Builtin {
    Printf,
    AssertFail,
    Malloc,
    Free,
    /// One of `core`'s, which a Rust kernel's PTX leaves undefined.
    Panic(gpusan_ptx::ir::FunctionId),
}

pub struct CopyAsync {
    pub to: Access,
    pub from: Access,
    /// How many bytes to read; the rest are zero.
    pub read_bytes: Value,
}

pub struct WarpCompute {
    pub operation: crate::matrix::WarpOperation,
    pub results: Vec<Value>,
    pub sources: Vec<Value>,
}
