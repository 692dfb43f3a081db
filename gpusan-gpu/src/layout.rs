//! What the host and the device code share. The headers in `device/` say the same in C++.

/// Shadows have one entry for this many bytes.
pub const WORD: u64 = 4;
/// The state of a word of global memory that nothing has written.
pub const ALL_UNWRITTEN: u8 = 0xf;
pub const CELL_BYTES: u64 = 8;
/// Launches take these tags in turn.
pub const LAUNCH_TAGS: u64 = 63;

pub const SITE_BITS: u32 = 20;
pub const NO_OBJECT: u32 = u32::MAX;
/// The low bit of an origin.
pub const COMPUTED: u32 = 1;

/// The tags that are not the address of an [`ObjectRecord`].
pub const INTEGER_TAG: u64 = 0;
pub const UNKNOWN_TAG: u64 = 1;

/// What a record in the log is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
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
}

/// What is wrong with a [`Kind::BadAccess`] that has an object.
pub const OUTSIDE: u32 = 0;
pub const MISALIGNED: u32 = 1;

/// The size of a `struct Kept`.
pub const KEPT_BYTES: u32 = 16;

/// Where an object lies, which decides the form of its shadows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Global,
    Shared,
    Local,
}

/// `struct Object`.
#[derive(Default)]
pub struct ObjectRecord {
    pub base: u64,
    pub size: u64,
    pub states: u64,
    pub cells: u64,
    pub touched: u64,
    pub id: u32,
    pub is_freed: bool,
}

impl ObjectRecord {
    pub const BYTES: i64 = 56;
    pub const BASE: i64 = 0;
    pub const STATES: i64 = 16;
    pub const CELLS: i64 = 24;
    pub const TOUCHED: i64 = 32;
    pub const ID: i64 = 40;
    pub const MEMORY: i64 = 44;

    /// The record of an object in global memory.
    pub fn bytes(&self) -> impl Iterator<Item = u8> + use<> {
        let Self { base, size, states, cells, touched, id, is_freed } = *self;
        let words = [base, size, states, cells, touched, id.into(), is_freed.into()];
        words.into_iter().flat_map(u64::to_le_bytes)
    }
}

/// Where the first [`ObjectRecord`] lies in a `struct Scope`.
pub const SCOPE_OBJECTS: i64 = 40;

pub const WARP: u32 = 32;

/// `struct Gates`.
pub mod gates {
    pub const WARPS: u32 = 64;
    pub const WARP_BYTES: u32 = 176;
    /// The kind of call of a lane that is at a barrier.
    pub const BARRIER: u32 = 0;
}

/// `struct Waited`.
pub mod waited {
    pub const BYTES: u32 = 8;
    pub const OWN: i64 = 0;
    pub const BEFORE: i64 = 2;
    pub const BARRIER: i64 = 4;
    pub const AFTER: i64 = 6;
}

/// `struct Heap`, and the ids of its blocks.
pub mod heap {
    pub const GRANULE: u64 = 64;
    pub const HEADERS: u64 = 336;
    pub const BLOCK: u32 = 1 << 31;
    pub const FREED: u32 = 1 << 30;
}

/// The fields of a race cell.
pub mod cell {
    pub const THREAD: u32 = 0x3ff;
    pub const SITE_SHIFT: u32 = 10;
    pub const SITES: usize = 1 << 11;
    pub const BYTES_SHIFT: u32 = 21;
    pub const CLASS_SHIFT: u32 = 25;
    pub const TICKS: u32 = 15;
    pub const SHARED_TIME: u32 = 0xf_ffff;
    pub const SECOND_SHIFT: u32 = 20;
    /// The most that the second field holds.
    pub const SECOND: u32 = 0x7ff;
    pub const GLOBAL_TIME: u32 = 0x3ff;
    pub const BLOCK_SHIFT: u32 = 10;
    pub const BLOCKS: u32 = 1 << 16;
    pub const LAUNCH_SHIFT: u32 = 26;

    /// What a kernel does anywhere in its code.
    pub const RELEASES: u32 = 1;
    pub const OBSERVES: u32 = 2;

    #[derive(Clone, Copy)]
    pub enum Class {
        Store = 0,
        Update = 53,
        Read,
        BlockRead,
        DeviceRead,
        BlockAtomic,
        DeviceAtomic,
        DeviceStore = 64,
    }
}

/// The bytes of the bitmaps of what a launch touched, for 32 bytes of an allocation.
pub const TOUCHED_GROUP_BYTES: u64 = 12;
