//! Clusters, bulk copies and `wgmma`. `device/{cluster,async_races,bulk,products}.h` have the method.

use super::memory::{Descriptor, Directory};
use super::{Array, Pointer};

shared_with_device! {
    /// Bulk copies and `wgmma` move aligned pieces of this size.
    const PIECE: u32 = 16;
    const TENSOR_AXES: usize = 5;
    /// A map's key is a hash of its words after the address, with this factor.
    const MAP_KEY_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;
    /// CUTLASS and Triton clear this bit of a map's second word, so the key leaves it out.
    const MAP_LOOSE_BIT: u64 = 1 << 21;
    /// A block's `mbarrier`s share this many counts of waits.
    const WAIT_SLOTS: usize = 32;

    /// A kernel's traits, beside those of the race check. It has `cp.async`, whose bytes need no
    /// proxy fence. It may learn of other blocks otherwise than by the cluster's barrier. Its races
    /// are sought.
    const HAS_COPIES: u32 = 8;
    const HEARS_PEERS: u32 = 16;
    const SEEKS_RACES: u32 = 32;

    /// The bits of a [`BulkRequest`]'s form.
    const TO_SHARED: u32 = 1;
    const REDUCES: u32 = 2;
    const MULTICAST: u32 = 4;
    const TENSOR: u32 = 8;
    const IM2COL: u32 = 16;
    const FROM_REGISTERS: u32 = 32;

    @enums
    /// What a thread is about to do, or in the case of a wait has done.
    HopperEvent {
        ProxyFence,
        /// With whether other blocks may acquire it.
        Release,
        /// With the barrier's address and the parity, or 2 for a phase that is named otherwise.
        AwaitedPhase,
        CommitStores,
        /// With how many groups may be left.
        AwaitedStores,
        CommitProducts,
        AwaitedProducts,
        /// With whether it releases.
        ArriveAtCluster,
        PassedCluster,
        Leave,
    }
    /// The `other` of a record of these instructions.
    HopperRecord {
        NoSuchBlock,
        NotStarted,
        ExitedInFlight,
        OddSize,
        OddBoxStart,
        OddBoxAddress,
        OddMapAddress,
        NotAMap,
        UnknownMap,
        OtherLayout,
        NegativeStore,
        OutsideCorners,
        BarrierElsewhere,
    }

    @structs
    /// What a block's threads know of its asynchronous work. It is in shared memory, and starts as zero.
    HopperBlock {
        /// How often threads have found a phase over, by their barrier's slot and the phase's parity.
        waits: Array<Array<u32, 2>, WAIT_SLOTS>,
        /// The time after each warp's latest release.
        released: Array<u32, 32>,
        /// How many groups some warp of each warpgroup has waited for.
        awaited_products: Array<u32, 8>,
        /// Proxy fences may have followed all stores of this many barrier intervals.
        fenced: u32,
        /// How many of the cluster's barriers some thread has passed.
        passes: u32,
        padding: u64,
        /// How many groups of stores each thread has waited for.
        awaited_stores: Array<u16, 1024>,
        /// As `fenced`, for each thread's own stores.
        self_fenced: Array<u16, 1024>,
    }
    /// In local memory.
    HopperThread {
        directory: Pointer<Directory>,
        /// Null if there is no room for it, and then so are the next three.
        block: Pointer<HopperBlock>,
        /// The start of the block's race cells, and of the two kinds of cell that go with them.
        race_cells: Pointer<u64>,
        peer_cells: Pointer<u64>,
        piece_cells: Pointer<u64>,
        traits: u32,
        /// These count from zero: the cluster's barrier, and groups that were committed.
        arrivals: u32,
        passes: u32,
        products: u32,
        stores: u32,
        /// One more than the barrier interval of its latest store to shared memory, and of its latest
        /// wait for other threads.
        stored_in: u32,
        waited_in: u32,
        /// The group of its latest store while that is in flight, its site and its source.
        open_group: u32,
        open_site: u32,
        open_object: u32,
        /// The variable that it reached last, as the block that holds it has it.
        peer: Descriptor,
    }
    /// What the driver was told of a tensor map, but for its address.
    TensorShape {
        key: u64,
        extents: Array<u64, TENSOR_AXES>,
        strides: Array<u64, TENSOR_AXES>,
        box_sizes: Array<u32, TENSOR_AXES>,
        steps: Array<u32, TENSOR_AXES>,
        /// Signed.
        corners: Array<Array<u32, 3>, 2>,
        axes: u32,
        element_bytes: u32,
        swizzle: u32,
        is_im2col: u32,
    }
    /// The address is generic. For a tensor it is that of the map.
    BulkSide { address: u64, tag: u64, site: u32, race_site: u32, }
    /// A bulk copy that is about to start. It is in local memory.
    BulkRequest {
        from: BulkSide,
        to: BulkSide,
        barrier: u64,
        /// Sorted by key.
        shapes: Pointer<TensorShape>,
        shape_count: u32,
        form: u32,
        bytes: u32,
        ranks: u32,
        /// The thread's time, as the cells of shared and of global memory hold it.
        time: u32,
        global_time: u32,
        axes: u32,
        /// Signed.
        coordinates: Array<u32, TENSOR_AXES>,
        offsets: Array<u32, 3>,
    }
}

impl TensorShape {
    pub fn bytes(&self) -> &[u8; size_of::<Self>()] {
        // SAFETY: the fields are integers, and each starts where the one before it ends.
        unsafe { &*std::ptr::from_ref(self).cast() }
    }
}
