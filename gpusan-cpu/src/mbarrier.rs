//! The 64 bits of an `mbarrier`: the phase, the arrivals that each phase expects, those still
//! pending in this one, and the bytes of asynchronous work outstanding.

use gpusan_core::fault::MbarrierState;

pub const FIELD_BITS: u32 = 20;
pub const PENDING_SHIFT: u32 = FIELD_BITS;
pub const EXPECTED_SHIFT: u32 = 2 * FIELD_BITS;
pub const PHASE_SHIFT: u32 = 63;

const FIELD: u64 = (1 << FIELD_BITS) - 1;

/// The parity of the present phase of the barrier at this offset in shared memory.
pub fn parity(shared: &[u8], offset: u64) -> u8 {
    shared[offset as usize + PHASE_SHIFT as usize / 8] >> (PHASE_SHIFT % 8)
}

/// The state of the barrier at this offset in shared memory.
pub fn read(shared: &[u8], offset: u64) -> Option<u64> {
    Some(u64::from_le_bytes(*shared.get(offset as usize..)?.first_chunk()?))
}

pub fn describe(state: u64) -> MbarrierState {
    let field = |shift: u32| (state >> shift & FIELD) as u32;
    MbarrierState {
        parity: (state >> PHASE_SHIFT) as u8,
        pending: field(PENDING_SHIFT),
        expected: field(EXPECTED_SHIFT),
        bytes: field(0).into(),
    }
}

/// The bytes that the present phase waits for, once all its arrivals have come.
pub fn awaited_bytes(state: u64) -> Option<u64> {
    (state >> PENDING_SHIFT & FIELD == 0).then_some(state & FIELD)
}

/// The state after `arrivals`, with `bytes` more outstanding.
pub fn arrive(state: u64, arrivals: u64, bytes: u64, drops: bool) -> u64 {
    let field = |shift: u32| state >> shift & FIELD;
    let outstanding = field(0).wrapping_add(bytes) & FIELD;
    let expected = field(EXPECTED_SHIFT).wrapping_sub(if drops { arrivals } else { 0 }) & FIELD;
    let mut pending = field(PENDING_SHIFT).wrapping_sub(arrivals) & FIELD;
    let mut phase = state >> PHASE_SHIFT;
    if pending == 0 && outstanding == 0 {
        (pending, phase) = (expected, phase ^ 1);
    }
    phase << PHASE_SHIFT | expected << EXPECTED_SHIFT | pending << PENDING_SHIFT | outstanding
}
