//! The gates in shared memory at which lanes and warps wait for each other where they can still be
//! stopped. `device/{warps,barriers}.h` have the method.

use super::Array;

shared_with_device! {
    const WARP: u32 = 32;
    const ALL_LANES: u32 = u32::MAX;
    /// The kind of call of a lane that is at a barrier. Warp-level calls are numbered after it.
    const BARRIER: u32 = 0;
    /// Each part of the checks' shared memory starts at a multiple of this.
    const SHARED_ALIGNMENT: u32 = 16;

    @enums
    ShuffleKind { Up, Down, Butterfly, Index, }

    @structs
    WarpGate {
        exited: u32,
        waiting: u32,
        /// Changes before any lane that has left the gate comes back to it.
        departures: u32,
        padding: u32,
        masks: Array<u32, 32>,
        kinds: Array<u8, 32>,
    }
    /// A block's, all zero at its start. `warps` runs past the struct.
    Gates { barriers: Array<u32, 16>, warps: Array<WarpGate, 1>, }
}
