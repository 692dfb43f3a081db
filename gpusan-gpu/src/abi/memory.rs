//! Objects, their init shadow, and the heap. `device/{bounds,init,heap}.h` use them.

use super::log::Log;
use super::{Array, Pointer};

shared_with_device! {
    /// Shadows have one entry for this many bytes.
    const WORD: u32 = 4;
    /// The init shadow of a word that nothing has written: a bit for each byte.
    const ALL_BYTES: u8 = 0xf;
    /// The low bit of an origin, which says that the undefined value has been computed on.
    const COMPUTED: u32 = 1;
    /// The two tags that are not the address of a [`Descriptor`].
    const INTEGER_TAG: u64 = 0;
    const UNKNOWN_TAG: u64 = 1;
    /// Set in the tag of a live allocation without pieces, for which `base` and `size` say all.
    const PLAIN_TAG: u64 = 2;
    /// The most bytes whose shadows are visited as one.
    const WIDEST_SPAN: u32 = 16;
    /// A pointer's [`BaseSlot`] is named by the high bits of this times its bits from the eighth up.
    const SLOT_FACTOR: u32 = 0x9e37_79b1;
    /// A launch's footprint has this many words of bits for every 32 bytes: one for each of read,
    /// write and atomic.
    const FOOTPRINT_MODES: usize = 3;
    /// The heap's unit, in bytes.
    const GRANULE: u32 = 64;
    /// The id of a block of the heap is its size, with these bits.
    const HEAP_BLOCK: u32 = 1 << 31;
    const FREED_BLOCK: u32 = 1 << 30;
    /// That of a block from `alloca` is its size, with only this bit above it.
    const STACK_BLOCK: u32 = 1 << 29;
    /// The least room between two of those, so that a pointer just outside one is not in the other.
    const STACK_GAP: u32 = 16;
    /// The roles of a [`Descriptor`] besides the plain one, which is zero. This one starts a
    /// [`HeapBlock`], whose size and life other threads may change.
    const BLOCK_ROLE: u8 = 1;
    /// It starts a [`Window`].
    const WINDOW_ROLE: u8 = 2;
    /// An allocation that has marked pieces.
    const POOL_ROLE: u8 = 3;

    @enums
    /// Where an object lies, which decides the form of its shadows.
    ObjectSpace { Global, Shared, Local, }

    @structs
    /// An object's bounds and shadows. A shadow that is not kept is null.
    Descriptor {
        base: u64,
        size: u64,
        init_shadow: Pointer<u8>,
        race_shadow: Pointer<u64>,
        footprint: Pointer<u32>,
        id: u32,
        space: ObjectSpace,
        is_freed: u32,
        role: u8,
        /// For the frames of a recursive function, the bytes between two and from one to the next.
        frame_gap: u8,
        frame_step: u16,
    }
    /// The part of an allocation that a pointer may reach. The shadows are the allocation's.
    Window { bounds: Descriptor, whole: Descriptor, }
    /// A marked piece, and what a pointer to its first byte may reach.
    PieceWindows { own: Window, from_start: Window, }
    /// The granule before the memory that `malloc` gave.
    HeapBlock { object: Descriptor, order: u32, next_free: u32, }
    Heap {
        arena: Descriptor,
        /// The most bytes that the program may hold.
        limit: u64,
        live_bytes: u64,
        granules_used: u32,
        /// Whether the driver's own `malloc` has had to step in.
        has_spilled: u32,
        free_lists: Array<u64, 32>,
        /// For each granule of the arena, that of its block's header. It runs past the struct.
        headers: Array<u32, 1>,
    }
    /// Starts a launch's table. The allocations follow it, sorted by address. After them comes a
    /// descriptor whose `size` counts the [`PieceWindows`] that follow that, which are sorted too.
    TableHead {
        log: Pointer<Log>,
        /// Null until some kernel has needed it.
        heap: Pointer<Heap>,
        length: u32,
        /// Whether the kernel may rightly reach memory that the host does not know of.
        is_open: u32,
        /// Stands for such memory.
        unseen: Descriptor,
    }
    /// Spares a pointer to an allocation's first byte the search. Its tag is the table's address
    /// plus `tag`.
    BaseSlot { pointer: u64, tag: u64, }
    /// What a thread needs to find a pointer's object at run time. It is in local memory.
    Directory {
        table: Pointer<TableHead>,
        launch: u32,
        own_length: u32,
        /// The kernel's shared variables, frames and strings, and then the thread's blocks from
        /// `alloca`. It runs past the struct.
        own: Array<Descriptor, 1>,
    }
}

impl Copy for Descriptor {}

impl Clone for Descriptor {
    fn clone(&self) -> Self {
        *self
    }
}

impl Descriptor {
    /// An object in global memory, without shadows.
    pub fn global(base: u64, size: u64) -> Self {
        // SAFETY: the fields are integers, and an `ObjectSpace` of zero is `Global`.
        Self { base, size, ..unsafe { std::mem::zeroed() } }
    }

    pub fn bytes(&self) -> &[u8; size_of::<Self>()] {
        // SAFETY: the fields are integers, and each starts where the one before it ends.
        unsafe { &*std::ptr::from_ref(self).cast() }
    }
}

impl TableHead {
    pub fn bytes(&self) -> &[u8; size_of::<Self>()] {
        // SAFETY: as for a `Descriptor`.
        unsafe { &*std::ptr::from_ref(self).cast() }
    }
}
