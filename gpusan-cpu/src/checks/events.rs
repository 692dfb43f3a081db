//! What the interpreter tells the checks. Each event of a warp comes with the lanes that take part.

use gpusan_core::fault::BadWarpSync;
use gpusan_ptx::instruction::{Space, Type};

use crate::alu::{Compute, Operands};
use crate::launch::faults::FaultyThreads;
use crate::launch::paths::{CallPath, LaneGroup};
use crate::memory::access::WarpAccess;
use crate::program::{DataFlow, LoweredCollective, Scope, SumFlow, Transfer, Value, WarpCompute};
use crate::registers::{LaneMask, Lanes};

#[derive(Clone, Copy)]
pub enum Computation<'a> {
    /// Each lane computes for itself.
    Lanewise { compute: Compute, operands: &'a Operands, flow: &'a DataFlow },
    /// The whole warp computes together.
    Matrix(&'a WarpCompute),
}

/// Lanes at one instruction that take part in an exchange, such as a shuffle or a vote.
pub type Party<'a> = (LaneGroup, &'a LoweredCollective);

/// Every way, but for arithmetic, in which a register, the staging buffer or an argument gets a value.
#[derive(Clone, Copy)]
pub enum Movement<'a> {
    /// An access starts, with an empty staging buffer. A store puts its registers there.
    Stage(Option<&'a Transfer>),
    /// The bounds check refused the lanes' read, so they have zeros in the staging buffer.
    Refused(&'a WarpAccess<'a>),
    /// A load or an atomic ends, and each of these registers takes an element of what it read.
    Unstage { element: Type, registers: &'a [Option<Value>] },
    /// A register gets a value that stems from no other, such as the time.
    Fresh(Value),
    /// A texture has computed a register from what was just unstaged into it, so all its bits depend on that.
    Filtered(Value),
    /// A variable comes into being with no value. `allows_branch` excuses a branch on it.
    Unset { register: Value, allows_branch: bool },
    /// An exchange is about to set its results. For a shuffle, each lane reads the lane in
    /// `shuffled_from`, and the `absent` ones read a lane that takes no part.
    Exchange { parties: &'a [Party<'a>], shuffled_from: Option<&'a Lanes<u32>>, absent: LaneMask },
    /// A call starts, with new variables. If it is recursive, the function's registers are saved.
    Enter(&'a CallPath),
    /// The running function returns. If it is recursive, its registers are restored.
    Leave,
    /// These local addresses lose their values, as `alloca` gives them or they are given back.
    Forget { start: u64, end: u64 },
    /// An argument or a result is copied to this local address. A builtin's result has no source.
    Argument { from: Option<u64>, to: u64, len: u64 },
}

pub enum SyncEvent<'a> {
    Fence(Scope),
    WaitForPreviousGrid,
    TriggerNextGrid,
    /// `__syncwarp`. `is_whole` says that the warp has no other lanes.
    Warp {
        is_whole: bool,
    },
    /// The exchange of these lanes cannot be carried out, and its results are zeros.
    BrokenExchange(Party<'a>, &'a BadWarpSync),
    /// The warp arrives at the barrier with this number, which has a thread count.
    Arrive(usize),
    /// Of the whole block: threads have come to one barrier from several instructions.
    /// `is_one_warp` says that they are lanes of a single warp.
    Scattered {
        threads: &'a [FaultyThreads],
        is_one_warp: bool,
    },
    /// A barrier lets the warp go on, and only some of the block's warps took part.
    PassPartial(usize),
    /// Of the whole block: a barrier is over. `is_whole` says that every live thread took part.
    Complete {
        barrier: usize,
        is_whole: bool,
    },
    /// The lanes have found that a phase of the `mbarrier` at each one's address is over.
    PassMbarrier(&'a Lanes<u64>),
    /// The present phase of the `mbarrier` at each lane's address waits for that lane's copies.
    TieCopies(&'a Lanes<u64>),
    CommitCopies,
    /// Waits until at most this many committed groups are pending; `None` waits for every copy.
    WaitForCopies(Option<u32>),
    Hopper(HopperEvent<'a>),
}

#[derive(Clone, Copy)]
pub enum HopperEvent<'a> {
    ArriveAtCluster {
        releases: bool,
    },
    /// The lanes have already arrived in the present phase of the cluster's barrier.
    ArriveAgain,
    /// Of the whole cluster: all its threads have arrived.
    CompleteCluster,
    PassCluster,
    /// Of the whole block: its last thread has exited.
    Exit,
    /// `None` is for both shared and global memory.
    ProxyFence(Option<Space>),
    /// The accesses from here to [`Self::Started`] are those of asynchronous work.
    Start(AsyncWork),
    Started,
    /// Of the whole block: an `mbarrier` counts bytes of the oldest copy that is in flight to it.
    Land {
        barrier: u64,
        ends_copy: bool,
        ends_phase: bool,
    },
    CommitCopies,
    WaitForCopies {
        pending: u32,
        only_reads: bool,
    },
    CommitProducts,
    /// The first so many groups of the warpgroup's products are over.
    AwaitProducts {
        groups: u32,
    },
    Sums(&'a SumFlow),
}

/// Asynchronous work, by how its end is learnt.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum AsyncWork {
    /// From the phase of an `mbarrier`, at which its thread arrives next. `st.async` is not `bulk`.
    Counted { barrier: u64, is_bulk: bool },
    /// From `cp.async.bulk.wait_group`.
    Grouped,
    /// From `wgmma.wait_group`.
    Product,
}
