//! The engine's operations.

use std::ops::Range;

use gpusan_core::fault::{AccessMode, Gap};
use gpusan_ptx::instruction::{Space, Type};
pub use gpusan_ptx::taint::FlowRule;

use super::Pc;
use crate::alu::{Compute, Operands};
use crate::registers::{LaneMask, Lanes, Registers, Slot, WARP, lanes_where, per_lane};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Width {
    Predicate,
    /// Up to 32 bits.
    Narrow,
    Wide,
}

impl Width {
    pub fn of(ty: Type) -> Width {
        match ty.bits() {
            1 => Width::Predicate,
            ..=32 => Width::Narrow,
            _ => Width::Wide,
        }
    }

    pub fn rows(self) -> u32 {
        if self == Width::Wide { 2 } else { 1 }
    }
}

/// A register or constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub slot: Slot,
    pub width: Width,
}

impl Value {
    #[inline(always)]
    pub fn get(self, registers: &Registers, lane: usize) -> u64 {
        match self.width {
            Width::Predicate => u64::from(registers.predicate(self.slot) >> lane & 1),
            Width::Narrow => u64::from(registers.get::<u32>(self.slot)[lane]),
            Width::Wide => registers.get::<u64>(self.slot)[lane],
        }
    }

    #[inline(always)]
    pub fn set(self, registers: &mut Registers, lane: usize, bits: u64) {
        match self.width {
            Width::Predicate => {
                registers.set_predicate(self.slot, (bits as u32 & 1) << lane, 1 << lane)
            }
            Width::Narrow => registers.get_mut::<u32>(self.slot)[lane] = bits as u32,
            Width::Wide => registers.get_mut::<u64>(self.slot)[lane] = bits,
        }
    }

    /// All lanes of a value that is no predicate.
    #[inline(always)]
    pub fn widened(self, registers: &Registers) -> Lanes<u64> {
        if self.width == Width::Wide {
            return *registers.get(self.slot);
        }
        let narrow = registers.get::<u32>(self.slot);
        per_lane(|lane| u64::from(narrow[lane]))
    }

    #[inline(always)]
    pub fn set_lanes(self, registers: &mut Registers, values: &Lanes<u64>, lanes: LaneMask) {
        match self.width {
            Width::Predicate => {
                registers.set_predicate(self.slot, lanes_where(|lane| values[lane] & 1 == 1), lanes)
            }
            Width::Narrow => registers.set(self.slot, per_lane(|lane| values[lane] as u32), lanes),
            Width::Wide => registers.set(self.slot, *values, lanes),
        }
    }

    pub fn fill(self, registers: &mut Registers, lanes: LaneMask, bits: u64) {
        self.set_lanes(registers, &[bits; WARP], lanes);
    }
}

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

/// How an operation's results depend on its sources, for following undefined bits.
pub struct DataFlow {
    pub rule: FlowRule,
    pub refinement: Option<Refinement>,
    pub results: Vec<(Value, Type)>,
    pub sources: Vec<(Value, Type)>,
}

/// What the engine knows of an operation beyond its rule.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refinement {
    /// A shift whose result is stored as it is: a multiplication or division, whatever its step.
    Scale,
    /// A test of integers for equality, which one defined, differing bit settles.
    Equality,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    Block,
    Device,
}

/// What an access promises to other threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Strength {
    Plain,
    /// In shared memory; in global memory it is `Scoped(Device)`.
    Volatile,
    Scoped(Scope),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Class {
    pub mode: AccessMode,
    pub strength: Strength,
}

impl Class {
    pub fn in_global_memory(self) -> Class {
        match self.strength {
            Strength::Volatile => Class { strength: Strength::Scoped(Scope::Device), ..self },
            _ => self,
        }
    }
}

/// All that is fixed about a memory access.
#[derive(Clone, Copy)]
pub struct Access {
    pub base: Value,
    pub offset: i64,
    /// Whether the running function's frame is added to the address.
    pub in_frame: bool,
    /// `None` for a generic address.
    pub space: Option<Space>,
    pub tag: Slot,
    /// A power of two, up to 32.
    pub size: u8,
    pub class: Class,
    /// Whether a strong read is used, and so learns what was released there.
    pub observes: bool,
    pub releases: bool,
    pub in_place: bool,
    /// The first operation that makes this access for the same source line.
    pub site: Pc,
}

impl Access {
    /// A generic access at `base` that orders nothing.
    pub fn plain(base: Value, tag: Slot, size: u8, class: Class, site: Pc) -> Self {
        let (in_frame, observes, releases, in_place) = Default::default();
        Self {
            base,
            offset: 0,
            in_frame,
            space: None,
            tag,
            size,
            class,
            observes,
            releases,
            in_place,
            site,
        }
    }
}

pub struct Transfer {
    pub access: Access,
    pub element: Type,
    /// One per element; `None` for a load's sink.
    pub parts: Vec<Option<Value>>,
}

pub struct Atomic {
    pub access: Access,
    pub update: Update,
    pub ty: Type,
    pub operands: [Value; 2],
    pub result: Option<Value>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Update {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    Increment,
    Decrement,
    Exchange,
    CompareAndSwap,
    /// Arrivals and expected bytes on an `mbarrier`.
    Arrive {
        drops: bool,
    },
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

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tally {
    Count,
    All,
    Any,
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

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exchange {
    /// `__syncwarp`, which orders memory.
    Sync,
    /// Only gathers the lanes.
    Converge,
    Shuffle(Shuffle),
    All,
    Any,
    Uniform,
    Ballot,
    MatchAny,
    MatchAll,
    Reduce(Update, Type),
    Elect,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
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
