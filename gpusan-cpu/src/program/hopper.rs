//! The operations of clusters, bulk copies and `wgmma`.

use gpusan_ptx::instruction::{Space, Type};
use gpusan_ptx::op::ClusterBarrier;

use super::{Axis, LoweredAccess, Transfer, Update, Value};
use crate::matrix::SharedOperand;

pub enum HopperOp {
    ClusterBarrier(ClusterBarrier),
    /// `None` is for both shared and global memory.
    ProxyFence(Option<Space>),
    Copy(Box<LoweredBulkCopy>),
    CommitCopies,
    WaitForCopies {
        pending: u32,
        only_reads: bool,
    },
    /// Fetches the factors of a `wgmma` that lie in shared memory.
    LoadFactors(Vec<LoweredFactor>, Conveyor),
    CommitProducts,
    WaitForProducts(u32),
    /// Comes before each statement that names a register which may hold a `wgmma`'s sum.
    Sums(SumFlow),
}

impl HopperOp {
    pub fn waits(&self) -> bool {
        matches!(self, Self::ClusterBarrier(ClusterBarrier::Wait) | Self::WaitForProducts(_))
    }
}

/// The registers through which asynchronous work is done as a warp's loads and stores, 32 pieces at a
/// time. No other operation uses them, so all their lanes are free.
#[derive(Clone, Copy)]
pub struct Conveyor {
    pub address: Value,
    pub tag: Value,
    pub data: [Value; 2],
}

pub struct LoweredBulkCopy {
    /// Where the instruction's operands point. For a tensor, the side in global memory is at its map.
    pub from: LoweredAccess,
    pub to: LoweredAccess,
    pub is_to_shared: bool,
    pub shape: CopyShape,
    pub update: Option<Update>,
    pub element: Option<Type>,
    pub barrier: Option<LoweredAccess>,
    pub multicast: Option<Value>,
    pub conveyor: Conveyor,
}

pub enum CopyShape {
    Linear {
        bytes: Value,
    },
    Tensor {
        map: LoweredAccess,
        coordinates: Vec<Value>,
        offsets: Option<Vec<Value>>,
    },
    /// The source is these registers, and not memory.
    Registers(Vec<Value>),
}

pub struct LoweredFactor {
    pub descriptor: Value,
    pub layout: SharedOperand,
    /// Each takes the next 32 pieces.
    pub loads: Vec<Transfer>,
}

/// What a statement does with such registers, which are numbered throughout the program.
pub struct SumFlow {
    pub read: Vec<usize>,
    pub written: Vec<usize>,
    pub step: SumStep,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SumStep {
    /// A `wgmma` starts to write them.
    Product,
    /// A copy, which the assembler removes.
    Move,
    Use,
}

/// The special registers that tell of a block's cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ClusterCoordinate {
    /// The cluster's place in the grid, and the number of clusters.
    Index(Axis),
    Count(Axis),
    /// The block's place in the cluster, and the cluster's size.
    Member(Axis),
    Size(Axis),
    Rank,
    Blocks,
    IsExplicit,
}
