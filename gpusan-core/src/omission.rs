//! Why a card ran a kernel with only some of the checks, or with none.

use serde::{Deserialize, Serialize};

/// What kept a kernel from being instrumented at all.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Obstacle {
    TooLarge,
    /// The driver refused the instrumented kernel, with this message.
    DoesNotCompile(String),
    /// The device refused the shadow memory, with this message.
    NoMemory(String),
    /// gpusan's parser refused the module, with this message.
    Unreadable {
        kernel: String,
        why: String,
    },
    /// The instrumented kernel could not be launched this time.
    NotLaunched {
        kernel: String,
        why: String,
    },
    /// It calls the CUDA runtime, as a launch from a kernel does.
    DeviceRuntime,
    ReservedName,
    RegisterParameter,
    TextureReference,
    /// The driver does not give the address of a variable that the kernel uses.
    HiddenVariable,
    CallsNestTooDeeply,
    CallWithoutCallee,
    CallMismatch,
    UndefinedCallee,
    /// A register of 8 or 128 bits is live across a recursive call.
    OddRegisterInRecursion,
    /// It takes the address of a kernel or of an undefined function.
    UncallableAddress,
    UnknownFunctionPointers,
    /// Its function pointers may reach kernels that are not instrumented.
    SharedFunctionPointers,
}

/// A check that an instrumented kernel went without.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Omission {
    TooLargeForInit,
    TooLargeForInitAndRace,
    TooLargeForAllButMemory,
    /// These three are for want of shared memory.
    NoRoomForSharedInit,
    NoRoomForSharedRace,
    NoRoomForSync,
    /// Only some of the allocations that loaded pointers may reach have a race shadow.
    IndirectRaces,
    /// In allocations over this many bytes.
    StreamRaces {
        limit: u64,
    },
    /// After this many accesses of the source.
    RaceSites {
        limit: u64,
    },
    /// The accesses of these instructions. If they may write, the whole `init` check too.
    Instructions {
        mnemonics: Vec<String>,
        may_write: bool,
    },
    /// All that the kernel gets from `malloc`.
    Heap,
    /// The blocks for which gpusan's own heap had no room.
    SpilledBlocks,
    /// A copy by a tensor map whose shape is not known.
    UnknownTensorMap,
    /// Races in shared memory with bulk copies, `wgmma` and other blocks, for want of that memory.
    NoRoomForAsyncRaces,
}
