//! The log in which kernels record their faults. `device/log.h` writes it.
//!
//! A fault's key, from its high bits to its low: `launch:20 kind:4 site:20 other:20`. `other` is
//! whatever else sets it apart from the site's other faults of that kind.

use std::sync::atomic::{AtomicU32, AtomicU64};

use super::{Array, Pointer};

shared_with_device! {
    const SITE_BITS: u32 = 20;
    const KEY_LAUNCH_SHIFT: u32 = 44;
    /// The bit of `other` that keeps the faults of poisoned threads apart from the rest.
    const HAS_CAUSE: u32 = 1 << 19;
    /// A thread's number in a launch is its block's, shifted by this, plus its own in the block.
    const THREAD_BITS: u32 = 10;
    const NO_OBJECT: u32 = u32::MAX;
    const LOG_ENTRIES: usize = 1 << 14;
    const RELEASE_SLOTS: usize = 1 << 14;
    /// About as many threads as the largest cards run at once.
    const POISON_SLOTS: usize = 1 << 18;
    /// How many allocations are surveyed for one launch.
    const MOST_SURVEYS: usize = 32;

    @enums
    RecordKind {
        BadAccess = 1,
        Race,
        UnwrittenLoad,
        UndefinedUse,
        Diverged,
        BadMask,
        Asserted,
        Stopped,
        BadFree,
        Spilled,
        Hopper,
    }
    /// The `other` of a bad access.
    AccessFault { Outside, Misaligned, Nowhere, OutsideWindow, }
    /// The `other` of a bad free.
    FreeFault { Twice, Interior, WrongFunction, NeverAllocated, }
    /// The `other` of a bad mask.
    MaskFault { NotInMask, MasksDisagree, LanesNeverCome, }

    @structs
    /// Counts one fault of one launch, in device memory.
    LogEntry {
        key: u64,
        count: u64,
        /// The complement of the lowest thread, so that a zeroed entry has none.
        lowest: u64,
        lock: u32,
        is_published: u32,
    }
    /// What the lowest thread of a [`LogEntry`] saw.
    MirrorEntry {
        key: AtomicU64,
        thread: AtomicU64,
        offset: AtomicU64,
        detail: AtomicU64,
        object: AtomicU32,
        /// The origin of the value that poisoned the thread, or zero.
        cause: AtomicU32,
    }
    /// In mapped host memory, where it outlives a context that an assertion ends.
    Mirror {
        stop: AtomicU32,
        dirty: AtomicU32,
        overflowed: AtomicU32,
        /// Whether each of the latest surveys has found an unwritten byte.
        holes: Array<AtomicU32, MOST_SURVEYS>,
        entries: Array<MirrorEntry, LOG_ENTRIES>,
    }
    /// The latest releases by the blocks that share a slot, each with its launch in the high half.
    Releases {
        time: u64,
        device_wide: u64,
        /// How many releases other blocks of the cluster may have acquired, but for its barrier.
        to_cluster: u64,
        /// A bit for each phase of that barrier, modulo 32, at which some thread has released.
        releasing_phases: u64,
    }
    Log {
        mirror: Pointer<Mirror>,
        has_stopped: u32,
        entries: Array<LogEntry, LOG_ENTRIES>,
        releases: Array<Releases, RELEASE_SLOTS>,
        /// The threads in which an undefined value has decided a branch or an address.
        poisoned: Array<u64, POISON_SLOTS>,
        /// The latest allocations that a store by an unknown tensor map has made wholly written, each
        /// with its launch in the high half.
        assumed_written: Array<u64, 32>,
    }
    /// A bad access that a thread keeps in local memory, and reports when it exits.
    DeferredFault { offset: u64, object: u32, fault: AccessFault, }
}
