//! What went wrong, as plain values. `gpusan-report` puts them into words.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Kind;
use crate::clue::Clue;
use crate::hopper::HopperFault;
use crate::image::ImageFault;
use crate::memory::{AllocationId, MemoryKind};
use crate::mismatch::Mismatch;
use crate::nan::NanArrival;
use crate::omission::{Obstacle, Omission};
use crate::site::{DeviceSite, ThreadId};

/// How memory is touched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum AccessMode {
    Read,
    Write,
    /// A read-modify-write.
    Atomic,
}

/// One thread's access, or one side of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Access {
    pub mode: AccessMode,
    pub bytes: u64,
}

/// A piece of memory with bounds of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Object {
    pub kind: MemoryKind,
    pub size: u64,
    /// A variable's name, or a frame's function, as the compiler mangled it.
    pub name: Option<String>,
    /// Lets the runtime add where it was allocated and freed.
    pub allocation: Option<AllocationId>,
}

/// The part of an object that a view covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct View {
    pub offset: u64,
    pub size: u64,
}

/// `length` bytes at `offset`, and again every `stride` bytes, `count` times in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BytePattern {
    pub offset: u64,
    pub length: u64,
    pub stride: u64,
    pub count: u64,
}

/// Why an address belongs to no object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum BadAddress {
    Null,
    /// Host memory that is neither pinned, registered nor managed.
    PageableHost,
    Unmapped,
    /// Memory of the device `owner`, to which the device `user` has no access.
    OtherDevice {
        owner: u32,
        user: u32,
    },
    /// The handle of a CUDA array, used as a pointer.
    ArrayHandle,
    /// Reserved addresses with no memory behind them.
    OnlyReserved,
    /// A mapping to which `cuMemSetAccess` has not given such access.
    NoAccess,
    /// A store to constant memory or to a parameter, or an atomic outside global and shared memory.
    WrongSpace,
    /// An indirect call to something that is no function.
    NotAFunction,
}

/// What is wrong with a free.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum BadFree {
    Twice,
    Interior { offset: u64 },
    WrongFunction { expected: String },
    NeverAllocated,
}

/// What made an undefined value matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Use {
    Branch,
    Address,
    /// A value computed from it went to global memory.
    Stored,
    /// An atomic in global memory computed on it.
    AtomicUpdate,
    Printed,
}

/// What would have ordered the two accesses of a data race.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Missing {
    /// Lanes of one warp: `__syncwarp`.
    WarpSync,
    /// Warps of one block: `__syncthreads`.
    Barrier,
    /// The location is updated in place, or only one side is atomic.
    Atomic,
    /// Both are atomic, but a scope does not hold both threads.
    WiderScope,
    /// The threads signal through a flag or lock, but no fence of a wide enough scope precedes it.
    Fence,
    /// Different blocks that nothing connects.
    GridOrder,
    /// The `cp.async` was not waited for.
    AsyncWait,
    /// The bulk copy was not waited for.
    BulkWait,
    /// The `wgmma` was not waited for.
    ProductWait,
    /// A bulk copy or a `wgmma` starts without waiting for a thread's access.
    StageBarrier,
    /// The accesses are ordered, but the later one is asynchronous and no proxy fence lies between.
    ProxyFence,
    /// Different blocks of a cluster, in shared memory.
    ClusterBarrier,
    /// The accesses are ordered, but the later one reads through the read-only cache.
    OrdinaryLoad,
}

/// Why a data race may do no harm. The policy decides whether that makes it a warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Leeway {
    /// Both are stores of one value.
    SameValue,
    /// The data is `volatile`, and a flag or lock without a fence lies between the accesses.
    VolatileBehindFlag,
    /// The data is `volatile`, lies in global memory and is not updated in place.
    VolatileInGlobalMemory,
    /// A thread read the data and then set a flag without a fence, and the writer saw that flag.
    ReadBeforeFlag,
}

/// Another place in the kernel that takes part in a fault.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ThreadsAt {
    pub site: DeviceSite,
    pub lowest: ThreadId,
    pub count: u64,
}

/// What is wrong with a warp-level call.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum BadWarpSync {
    CallerNotInMask {
        mask: u32,
    },
    MasksDisagree {
        mask: u32,
        other: u32,
    },
    /// Lanes in the mask wait at a barrier or at another kind of call.
    LanesNeverCome {
        mask: u32,
        missing: u32,
    },
    /// The value from a lane that did not take part was used.
    ReadAbsentLane {
        used: Use,
        used_at: DeviceSite,
    },
}

/// What keeps the threads of a deadlock from going on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Standstill {
    /// A flag, a lock, a block's barrier, or something that the back end cannot tell.
    #[default]
    Unspecified,
    /// They loop, and look at nothing that another thread could change.
    EndlessLoop,
    Mbarrier(MbarrierState),
    ClusterBarrier,
    /// `wgmma.wait_group`
    Warpgroup,
}

/// The present phase of an `mbarrier`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MbarrierState {
    pub parity: u8,
    /// The arrivals that are yet to come, and those of a whole phase.
    pub pending: u32,
    pub expected: u32,
    /// The bytes that it expects, less those that copies have brought.
    pub bytes: i64,
}

/// What gpusan left unchecked.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Gap {
    /// A launch did not run, since an earlier one had failed its context.
    ContextFailed,
    /// An instruction that the back end cannot execute; the launch ends.
    Instruction { text: String },
    /// A call to a device function that the module does not define; the launch ends.
    UndefinedFunction { name: String },
    /// A kernel's call of the CUDA runtime, such as a launch; its own launch ends.
    DeviceRuntime { function: String },
    /// A stated limit, such as the call depth, was passed; the work is not done.
    Limit { what: String, limit: u64 },
    /// An entry point, or a use of one, that the runtime does not implement.
    Call { function: String, detail: Option<String> },
    /// Machine code without PTX. A card runs it unchecked; the CPU cannot run it.
    NoPtx { name: String, ran: bool },
    /// PTX for a newer architecture than the emulated one, which therefore does not load.
    NewerPtx { needed: u32, emulated: u32 },
    /// Code that `ptxas` has not judged: with its complaint, or with none if there is no `ptxas`.
    NotAssembled { complaint: Option<String> },
    /// Something that ran, but without some of the checks.
    Partial { what: String },
    /// A kernel that has PTX, and that a card still ran as it is.
    NotInstrumented(Obstacle),
    /// A check that a card left out of a kernel.
    Omitted(Omission),
    /// More than this many distinct faults were waiting on a card, and the rest are lost.
    LogFull { limit: u64 },
    /// A recursion on a card used up gpusan's own stack, of this many bytes; the launch ends.
    RecursionTooDeep { limit: u64 },
    /// A fault in gpusan itself.
    Internal { message: String },
}

/// A fault, without its place.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Fault {
    /// `offset` is from the object's start to the access's first byte.
    OutOfBounds {
        access: Access,
        object: Object,
        offset: i64,
    },
    /// The access lies within the object, but not within the view that its pointer came from.
    OutsideView {
        access: Access,
        object: Object,
        /// From the object's start.
        offset: i64,
        view: View,
    },
    /// An access outside the `array` that its pointer came from. Both that and `offset` count from the
    /// start of the frame, which holds other arrays too.
    OutOfLocalArray {
        access: Access,
        frame: Object,
        array: Range<u64>,
        offset: i64,
    },
    UseAfterFree {
        access: Access,
        object: Object,
        offset: i64,
    },
    /// Sited at a call that ends an object's life and does not wait, while work may still use it.
    FreedInUse {
        object: Object,
    },
    Misaligned {
        access: Access,
        object: Option<Object>,
        offset: i64,
        alignment: u32,
    },
    InvalidAddress {
        access: Access,
        address: u64,
        why: BadAddress,
    },
    /// Sited at the call, whose own frame has `frame` bytes.
    StackOverflow {
        limit: u64,
        frame: u64,
    },
    /// An `alloca` of `bytes`, when `used` of the stack's `limit` are taken.
    AllocaOverflow {
        limit: u64,
        used: u64,
        bytes: u64,
    },
    Image(ImageFault),
    ArgumentMismatch(Box<Mismatch>),
    InvalidFree {
        object: Option<Object>,
        why: BadFree,
    },
    Leak {
        object: Object,
    },
    /// Sited at the load that brought the bytes in.
    UninitializedUse {
        object: Option<Object>,
        offset: i64,
        used: Use,
        used_at: DeviceSite,
    },
    /// A copy to the host. `pattern` describes the holes where they are regular.
    UninitializedCopy {
        object: Object,
        copied: u64,
        unwritten: u64,
        first: u64,
        /// See [`crate::policy::padding`].
        is_padding: bool,
        pattern: Option<BytePattern>,
    },
    /// Sited where the NaN was made.
    Nan(Box<NanArrival>),
    /// A library's routine whose output shares bytes with an input, or else with itself. Libraries accept it.
    OverlappingOperands {
        object: Option<Object>,
        with_input: bool,
    },
    /// A copy that writes `shared` of the bytes that it reads. Drivers accept it.
    OverlappingCopy {
        object: Option<Object>,
        copied: u64,
        shared: u64,
    },
    DataRace {
        access: Access,
        object: Object,
        offset: i64,
        other_access: Access,
        other: ThreadsAt,
        missing: Missing,
        leeway: Option<Leeway>,
        /// One side loads a value that decides whether its thread comes to a barrier.
        steers_barrier: bool,
    },
    /// Sited at the later call. A free counts as a write.
    StreamRace {
        mode: AccessMode,
        other_mode: AccessMode,
        object: Object,
        bytes: BytePattern,
        /// The later one is a dependent launch, which follows the earlier in its stream.
        is_dependent_launch: bool,
    },
    /// One copy of a batch writes bytes that another, by its index, reads or writes.
    BatchRace {
        writer: usize,
        other: usize,
        other_mode: AccessMode,
        object: Option<Object>,
    },
    /// Work that is not ordered after the stream-ordered allocation of memory that it touches.
    UseBeforeAllocation {
        mode: AccessMode,
        object: Object,
    },
    /// Sited at the host's access, or at the device's work if only the changed bytes were found later.
    HostRace {
        mode: AccessMode,
        device_mode: AccessMode,
        object: Object,
        bytes: BytePattern,
        is_found_later: bool,
    },
    /// `others` are where the rest of the block, or of the warp, is.
    BarrierDivergence {
        split_warp: bool,
        others: Vec<ThreadsAt>,
    },
    InvalidWarpSync(BadWarpSync),
    Hopper(HopperFault),
    /// `others` are the other places where threads spin or wait.
    Deadlock {
        others: Vec<ThreadsAt>,
        #[serde(default)]
        why: Standstill,
    },
    /// `message` is the asserted expression or the panic; a bare `trap` has none.
    DeviceAssert {
        message: Option<String>,
    },
    /// `error` is the code's name. `work_refused` marks a launch, copy or memset.
    ApiError {
        error: String,
        reason: String,
        work_refused: bool,
    },
    Unchecked(Gap),
}

impl Fault {
    pub fn kind(&self) -> Kind {
        match self {
            Fault::OutOfBounds { .. }
            | Fault::OutsideView { .. }
            | Fault::OutOfLocalArray { .. } => Kind::OutOfBounds,
            Fault::UseAfterFree { .. } | Fault::FreedInUse { .. } => Kind::UseAfterFree,
            Fault::Misaligned { .. } => Kind::Misaligned,
            Fault::InvalidAddress { .. } => Kind::InvalidAddress,
            Fault::Image(fault) => fault.kind(),
            Fault::StackOverflow { .. } | Fault::AllocaOverflow { .. } => Kind::StackOverflow,
            Fault::ArgumentMismatch(_) => Kind::ArgumentMismatch,
            Fault::InvalidFree { .. } => Kind::InvalidFree,
            Fault::Leak { .. } => Kind::Leak,
            Fault::UninitializedUse { .. } | Fault::UninitializedCopy { .. } => {
                Kind::UninitializedRead
            }
            Fault::Nan(_) => Kind::Nan,
            Fault::DataRace { .. } => Kind::DataRace,
            Fault::StreamRace { .. } | Fault::UseBeforeAllocation { .. } => Kind::StreamRace,
            Fault::BatchRace { .. } => Kind::StreamRace,
            Fault::HostRace { .. } => Kind::HostRace,
            Fault::BarrierDivergence { .. } => Kind::BarrierDivergence,
            Fault::InvalidWarpSync(_) => Kind::InvalidWarpSync,
            Fault::Hopper(fault) => fault.kind(),
            Fault::Deadlock { .. } => Kind::Deadlock,
            Fault::DeviceAssert { .. } => Kind::DeviceAssert,
            Fault::ApiError { .. }
            | Fault::OverlappingCopy { .. }
            | Fault::OverlappingOperands { .. } => Kind::ApiError,
            Fault::Unchecked(_) => Kind::Unchecked,
        }
    }

    /// The memory that the fault is about.
    pub fn object(&self) -> Option<&Object> {
        match self {
            Fault::OutOfBounds { object, .. }
            | Fault::OutsideView { object, .. }
            | Fault::OutOfLocalArray { frame: object, .. }
            | Fault::UseAfterFree { object, .. }
            | Fault::FreedInUse { object }
            | Fault::Hopper(HopperFault::OutsideLifetime { object, .. })
            | Fault::Leak { object }
            | Fault::UninitializedCopy { object, .. }
            | Fault::DataRace { object, .. }
            | Fault::UseBeforeAllocation { object, .. }
            | Fault::HostRace { object, .. }
            | Fault::StreamRace { object, .. } => Some(object),
            Fault::Misaligned { object, .. }
            | Fault::InvalidFree { object, .. }
            | Fault::OverlappingCopy { object, .. }
            | Fault::BatchRace { object, .. }
            | Fault::OverlappingOperands { object, .. }
            | Fault::UninitializedUse { object, .. } => object.as_ref(),
            Fault::Image(fault) => fault.object(),
            _ => None,
        }
    }
}

/// A fault in a kernel, as its lowest thread met it.
///
/// A long launch may hand one fault over several times; the counts then add up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelFault {
    pub fault: Fault,
    pub at: ThreadsAt,
    /// Set if its threads were poisoned: a bad value steered them, or gave them the address. This is
    /// the site of the fault that made the value, a refused load or a load of unwritten bytes.
    pub cause: Option<DeviceSite>,
    pub clues: Vec<Clue>,
}

impl KernelFault {
    /// A fault of threads that nothing has poisoned.
    pub fn new(fault: Fault, at: ThreadsAt) -> Self {
        Self { fault, at, cause: None, clues: Vec::new() }
    }
}
