//! The race shadow, which has a 64-bit cell for each word. `device/races.h` has the method.
//!
//! From the low bits to the high:
//!
//! ```text
//! low half           thread:10  site:11  bytes:4  class:7
//! high half, shared  time:20    second:11   (a second reader or a copy's group, plus one)
//! high half, global  time:10    block:16  launch:6
//! ```

shared_with_device! {
    const CELL_BYTES: u32 = 8;
    const THREAD: u32 = 0x3ff;
    const SITE_SHIFT: u32 = 10;
    const RACE_SITES: u32 = 1 << 11;
    const BYTES_SHIFT: u32 = 21;
    const CLASS_SHIFT: u32 = 25;
    /// The low bits of a time, which count within one barrier interval.
    const TICKS: u32 = 15;
    const SHARED_TIME: u32 = 0xf_ffff;
    const SECOND_SHIFT: u32 = 20;
    const LARGEST_SECOND: u32 = 0x7ff;
    const GLOBAL_TIME: u32 = 0x3ff;
    const BLOCK_SHIFT: u32 = 10;
    const BLOCKS: u32 = 1 << 16;
    const LAUNCH_SHIFT: u32 = 26;
    /// Launches take this many tags in turn. No launch has zero, which is that of a cleared cell.
    const LAUNCH_TAGS: u64 = 63;
    /// A kernel's traits: it has a release, and it uses the result of a strong read.
    const RELEASES: u32 = 1;
    const OBSERVES: u32 = 2;
    /// Passed among the traits: this access is a load through the read-only cache.
    const READ_ONLY: u32 = 4;
    /// The `other` of a race's record is `same_value:1 distance:3 site:11`, from the low bits.
    const DISTANCE_SHIFT: u32 = 1;
    const OTHER_SITE_SHIFT: u32 = 4;

    @enums
    /// A store adds a hash of its value to its class, which tells whether two store the same.
    CellClass {
        Store = 0,
        /// A plain store of what was just loaded from there, and changed.
        Update = 53,
        Read,
        BlockRead,
        DeviceRead,
        BlockAtomic,
        DeviceAtomic,
        DeviceStore = 64,
    }
    /// How far apart the threads of a race are, unless it is with a copy that nobody waited for, or is
    /// ordered after a store but by another path: the read-only cache, or one with no proxy fence.
    RaceDistance { Stale, SameWarp, SameBlock, SameGrid, InFlight, OtherProxy, }

    @structs
    /// How many groups of asynchronous copies a thread has waited for.
    AwaitedCopies {
        own: u16,
        /// As far as other threads can know, up to the barrier with this number and after it.
        before: u16,
        barrier: u16,
        after: u16,
    }
}
