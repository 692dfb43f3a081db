//! A kernel in the form that the engine runs: one array of operations on register slots.

mod access;
mod compiled;
mod float;
mod hopper;
mod op;
mod value;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use gpusan_ptx::analysis::bit_fields::bit_field_loads;
use gpusan_ptx::analysis::merged::merged_accesses;
use gpusan_ptx::analysis::provenance::Root;
use gpusan_ptx::instruction::Type;
use gpusan_ptx::ir::{FunctionId, LocationId, Module, VariableId};

pub use self::access::*;
pub use self::compiled::*;
pub use self::float::*;
pub use self::hopper::*;
pub use self::op::*;
pub use self::value::*;
use crate::address::Tag;
use crate::alu::Vectors;
use crate::registers::{Row, Slot};

/// An index into [`Program::ops`].
pub type Pc = u32;

pub struct Program {
    pub module: Arc<Module>,
    pub vectors: Vectors,
    /// How many operations have been interpreted, until `compiled` is set.
    pub interpreted: AtomicU64,
    pub compiled: OnceLock<Option<CompiledRuns>>,
    /// In order, operations from which on nothing reads a slot before writing it again.
    pub deaths: Vec<(Pc, Slot)>,
    pub ops: Vec<LoweredOp>,
    /// Where each operation came from.
    pub sources: Vec<OpSource>,
    /// The source lines of each basic block, with the block's first operation.
    pub lines: Vec<(Pc, OpSource)>,
    /// The kernel, then all that it may call.
    pub functions: Vec<LoweredFunction>,
    /// The rows that each warp needs.
    pub rows: u32,
    /// The rows that all warps share, but for those that each launch fills in.
    pub constants: Vec<Row>,
    pub launch_constants: Vec<(Value, LaunchConstant)>,
    /// Rows of a warp that hold its place in the grid.
    pub coordinates: Vec<(Slot, Coordinate)>,
    pub shared: SharedPlacement,
    /// The bytes of each of the kernel's parameters.
    pub parameters: Vec<(VariableId, Range<u64>)>,
    pub traits: Traits,
    /// The registers that loops depend on. A warp whose loop leaves these unchanged is spinning.
    pub loop_state: Vec<Value>,
    /// Each way in which the program may touch global memory, with the slot of the pointer's tag.
    pub global_accesses: Vec<(Slot, AccessClass)>,
    /// The sites of the accesses whose scope is the cluster. Their class has the block's.
    pub cluster_wide: HashSet<Pc>,
    /// How many registers a [`SumFlow`] may name.
    pub sum_registers: usize,
}

impl Program {
    /// The slots whose values are no longer needed once the operation before this one is done.
    pub fn dead_before(&self, pc: Pc) -> impl Iterator<Item = Slot> {
        let deaths = self.deaths[self.deaths.partition_point(|&(own, _)| own < pc)..].iter();
        deaths.take_while(move |&&(own, _)| own == pc).map(|&(_, slot)| slot)
    }

    /// Whether the optimiser may have made this access of several, so that its line is a guess.
    pub fn may_be_merged(&self, pc: Pc) -> bool {
        let OpSource { function, statement, .. } = self.sources[pc as usize];
        let find = || merged_accesses(&self.module, &self.module.functions[function]);
        let own = self.functions.iter().find(|own| own.id == function);
        own.is_some_and(|own| own.merged.get_or_init(find).contains(&(statement as usize)))
    }

    /// Whether only bit-fields are used of what this operation loads.
    pub fn loads_bit_fields(&self, pc: Pc) -> bool {
        let OpSource { function, statement, .. } = self.sources[pc as usize];
        let find = || bit_field_loads(&self.module.functions[function]);
        let own = self.functions.iter().find(|own| own.id == function);
        own.is_some_and(|own| own.bit_fields.get_or_init(find).contains(&(statement as usize)))
    }
}

/// The first constant row, which is zero: also the tag of an unknown pointer.
pub const ZERO: Value = Value { slot: Slot::constant(0), width: Width::Narrow };

#[derive(Clone, Copy)]
pub struct OpSource {
    pub function: FunctionId,
    pub location: Option<LocationId>,
    /// Where a line of another file was inlined, for line tables that do not say (those of debug
    /// builds and of rustc): the last line before it in the function's own file.
    pub inlined_near: Option<LocationId>,
    pub statement: u32,
    pub ptx_line: u32,
}

/// Identifies a source line, so that the copies made by unrolling and inlining compare equal.
pub type SourceLine = (LocationId, Option<LocationId>);

impl OpSource {
    pub fn line(self) -> Option<SourceLine> {
        Some((self.location?, self.inlined_near))
    }
}

pub struct LoweredFunction {
    pub id: FunctionId,
    pub entry: Pc,
    pub frame: FrameLayout,
    /// What a recursive call must save.
    pub registers: Vec<Value>,
    /// See [`Program::may_be_merged`]. Filled at the first fault.
    pub merged: OnceLock<HashSet<usize>>,
    /// See [`Program::loads_bit_fields`]. Filled when that is first asked.
    pub bit_fields: OnceLock<HashSet<usize>>,
}

/// A function's local memory: its variables, then the arguments of it and of its calls.
#[derive(Clone, Default)]
pub struct FrameLayout {
    /// The bytes that pointers may reach.
    pub variable_bytes: u32,
    /// The objects among those bytes, in order, if there are several.
    pub arrays: Vec<Range<u32>>,
    pub bytes: u32,
    pub alignment: u32,
    /// Whether room for `alloca` follows it.
    pub has_alloca: bool,
    pub parameters: Vec<Range<u32>>,
    pub results: Vec<Range<u32>>,
}

impl FrameLayout {
    /// The array that holds the byte at an offset, and the one that ends there. A pointer to that
    /// place may be meant for either.
    pub fn arrays_at(&self, offset: u32) -> Option<Range<u32>> {
        let first = self.arrays.partition_point(|array| array.end < offset);
        let after = self.arrays.partition_point(|array| array.start <= offset);
        let arrays = self.arrays.get(first..after)?;
        Some(arrays.first()?.start..arrays.last()?.end)
    }
}

/// Shared variables lie apart, so that an overrun without a known root still lands in nothing.
#[derive(Default)]
pub struct SharedPlacement {
    /// In the order of their addresses.
    pub variables: Vec<(VariableId, Range<u32>)>,
    /// The arrays of no stated length, which all start at `dynamic_start`.
    pub dynamic: Vec<VariableId>,
    pub dynamic_start: u32,
    /// What the variables would take on a card.
    pub packed_bytes: u64,
}

/// What the program does anywhere, which decides how it is scheduled and checked.
#[derive(Clone, Copy, Default)]
pub struct Traits {
    /// It orders threads by more than whole-block and whole-warp barriers.
    pub orders_finely: bool,
    /// Its blocks may signal to each other, so that results can depend on their order.
    pub communicates: bool,
    /// It uses the result of an atomic in global memory, which depends on the order of its blocks too.
    pub draws_tickets: bool,
    /// It uses the shared memory that a card sets aside for cooperative groups.
    pub uses_reserved_shared: bool,
    /// It has a `volatile` access or a relaxed store, and so may raise a flag with no fence.
    pub may_skip_fences: bool,
    /// It uses the value of a poll, of a relaxed load or of an atomic.
    pub listens: bool,
    /// It may load a pointer from global memory, which no argument need have led to.
    pub loads_global_pointers: bool,
    /// It waits for the previous grid, or lets the next one start.
    pub has_grid_dependency: bool,
    /// It reaches or waits for its cluster's other blocks, or has a bulk copy or a `wgmma`.
    pub uses_hopper: bool,
}

impl Traits {
    /// Whether the race check follows signals that have no fence.
    pub fn has_bare_signals(self) -> bool {
        self.may_skip_fences && self.listens
    }
}

/// A value that is the same for all threads of a launch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LaunchConstant {
    Parameter {
        offset: u64,
        ty: Type,
    },
    Variable {
        variable: VariableId,
        offset: i64,
    },
    BlockSize(Axis),
    GridSize(Axis),
    Multiprocessors,
    /// The start of the reserved shared memory.
    ReservedShared,
    /// The dynamic shared memory, plus this many bytes.
    SharedBytes(u32),
    /// The address of a cooperative grid's workspace, shifted right.
    GridWorkspace {
        shift: u32,
    },
    /// The sum of a tag and those of these roots.
    Tag(Tag, Vec<Root>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Axis {
    X,
    Y,
    Z,
}

impl Axis {
    pub fn of(self, size: gpusan_core::site::Dim3) -> u32 {
        match self {
            Axis::X => size.x,
            Axis::Y => size.y,
            Axis::Z => size.z,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Coordinate {
    Thread(Axis),
    Block(Axis),
    Warp,
    Multiprocessor,
    Cluster(ClusterCoordinate),
}
