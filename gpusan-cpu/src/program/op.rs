//! The engine's operations.

use std::ops::Range;

use gpusan_core::fault::Gap;
pub use gpusan_ptx::analysis::shadow::{FlowRule, Refinement};
use gpusan_ptx::instruction::Type;
use gpusan_ptx::op::Alu;
pub use gpusan_ptx::op::{Exchange, Shuffle, Tally};

use super::{Atomic, FloatRisk, LoweredAccess, Pc, Scope, Transfer, Value};
use crate::alu::{Compute, Operands};
use crate::registers::{LaneMask, Registers, Slot};

pub struct LoweredOp {
    pub guard: Option<LoweredGuard>,
    pub action: OpKind,
}

#[derive(Clone, Copy)]
pub struct LoweredGuard {
    pub predicate: Slot,
    /// All lanes for `@!p`, else none.
    pub inverted: LaneMask,
}

pub enum OpKind {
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
    Barrier(Box<LoweredBarrier>),
    Collective(Box<LoweredCollective>),
    Exit,
    Rare(Box<Rare>),
}

impl OpKind {
    /// Whether lanes may wait at it for others.
    pub fn waits(&self) -> bool {
        matches!(self, OpKind::Barrier(_) | OpKind::Collective(_))
            || matches!(self, OpKind::Rare(rare) if matches!(&**rare, Rare::Hopper(op) if op.waits()))
    }

    /// Whether it is a strong read whose value is used.
    pub fn observes(&self) -> bool {
        match self {
            OpKind::Load(transfer) => transfer.access.observes,
            OpKind::Atomic(atomic) => atomic.access.observes,
            OpKind::Rare(rare) => {
                matches!(&**rare, Rare::LoadField(load) if load.transfer.access.observes)
            }
            _ => false,
        }
    }

    pub fn reads_clock(&self) -> bool {
        matches!(self, OpKind::Rare(rare) if matches!(**rare, Rare::Clock { .. }))
    }

    pub fn jumps_back(&self, own: Pc) -> bool {
        matches!(*self, OpKind::Branch(target) if target <= own)
    }
}

pub enum Rare {
    /// `brx.idx`
    Switch {
        index: Value,
        targets: Vec<Pc>,
    },
    Call(LoweredCall),
    Return,
    FrameAddress {
        result: Value,
        offset: i64,
    },
    Stack(StackStep),
    ActiveMask(Value),
    /// Marks a register as undefined. `allows_branch` excuses a branch on it.
    Unset {
        register: Value,
        allows_branch: bool,
    },
    /// Reads the clock: nanoseconds, shifted right. The flag says that a loop depends on the result.
    Clock {
        result: Value,
        shift: u32,
        is_loop_state: bool,
    },
    /// Reports the lanes at which this access would be misaligned. Narrower ones make it.
    CheckAlignment(LoweredAccess),
    LoadField(Box<super::FieldLoad>),
    Image(Box<super::ImageAccess>),
    ImageQuery(super::LoweredQuery),
    LoadRows(super::RowLoad),
    /// `None` where the loads have turned out to differ in more than their offsets.
    LoadGroup(Option<super::LoadGroup>),
    WideSwap(Box<super::WideSwap>),
    /// `isspacep.const`. Constant variables lie among the global ones, so it asks for the object.
    TestConstant {
        result: Value,
        address: Value,
    },
    Fence(Scope),
    WaitForPreviousGrid,
    TriggerNextGrid,
    /// What follows may signal to other blocks or to the host, so a head start ends here.
    AwaitTurn,
    Sleep,
    Trap,
    CopyAsync(Box<CopyAsync>),
    CommitCopies,
    /// Waits until at most this many committed groups are pending; `None` waits for every copy.
    WaitForCopies(Option<u32>),
    /// The present phase of this `mbarrier` will not end before the thread's copies have.
    TieCopies(LoweredAccess),
    /// An `mbarrier` has been tested. The test succeeded in the lanes where `outcome` is negative.
    TestedMbarrier {
        barrier: LoweredAccess,
        outcome: Value,
    },
    /// A computation across the whole warp, which has converged.
    Matrix(Box<WarpCompute>),
    Hopper(super::HopperOp),
    Refuse(Gap),
}

pub enum StackStep {
    Allocate {
        result: Value,
        bytes: Value,
        alignment: u32,
    },
    Save(Value),
    Restore(Value),
    /// Follows an [`OpKind::Lookup`], which does not know each thread's own allocations.
    LookUp {
        tag: Value,
        pointer: Value,
    },
}

/// What a [`Compute`] function does, for the checks that follow values through it.
#[derive(Default)]
pub struct DataFlow {
    /// `None` for the engine's own arithmetic on tags.
    pub alu: Option<Alu>,
    /// Set if it may make a NaN or an infinity of other values.
    pub float_risk: Option<FloatRisk>,
    /// Whether it is a select that may choose a constant NaN, or the comparison that decides that.
    pub tests_for_nan: bool,
    /// Its sources, if it is arithmetic on `f32` alone. The last is repeated to make three.
    pub singles: Option<[Value; 3]>,
    /// Whether its first result takes the place of a source.
    pub is_in_place: bool,
    pub rule: FlowRule,
    pub refinement: Option<Refinement>,
    pub results: Vec<(Value, Type)>,
    pub sources: Vec<(Value, Type)>,
}

pub struct LoweredBarrier {
    pub id: Value,
    /// `None` for the whole block.
    pub threads: Option<Value>,
    pub aligned: bool,
    /// False for `bar.arrive`.
    pub waits: bool,
    pub reduction: Option<BarrierReduction>,
}

pub struct BarrierReduction {
    pub kind: Tally,
    pub predicate: Value,
    pub result: Value,
}

/// An exchange among the lanes in a mask.
pub struct LoweredCollective {
    pub kind: Exchange,
    /// `None` for the old forms, which take the active lanes.
    pub mask: Option<Value>,
    pub sources: Vec<Value>,
    pub result: Option<Value>,
    pub predicate: Option<Value>,
}

pub struct LoweredCall {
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
    pub to: LoweredAccess,
    pub from: LoweredAccess,
    /// How many bytes to read; the rest are zero.
    pub read_bytes: Value,
}

pub struct WarpCompute {
    pub operation: crate::matrix::WarpOperation,
    pub results: Vec<Value>,
    pub sources: Vec<Value>,
}

impl WarpCompute {
    /// Runs the operation on these registers, which are its own or copies of them.
    #[inline(never)]
    pub fn run(&self, registers: &mut Registers, results: &[Value], sources: &[Value]) {
        let slots = Vec::from_iter(results.iter().chain(sources).map(|value| value.slot));
        let (results, sources) = slots.split_at(results.len());
        self.operation.run(registers, results, sources);
    }
}
