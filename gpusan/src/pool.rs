//! Gives the pieces of one device allocation bounds of their own.
//!
//! To gpusan a pool is one object, so an overrun from one buffer into the next goes unseen. An
//! allocator that calls [`mark`] as it hands a piece out, and [`release`] as it takes it back, has
//! its pieces checked like allocations.
//!
//! ```
//! # let (pool, offset, bytes) = (0x7000_0000_0000_u64, 4096, 400);
//! gpusan::pool::mark(pool + offset, bytes);
//! // Launches and copies that use the piece.
//! gpusan::pool::release(pool + offset);
//! ```
//!
//! The calls take effect in the order of the program's other calls: work that was queued before a
//! release may still use the piece. Outside gpusan they test one cached flag and do nothing else.

use gpusan_core::marks::{PAGE, VIEW};

use crate::linux;

/// Makes `bytes` bytes at a device address an object of their own, which starts unwritten.
///
/// They must lie within one allocation, and overlap no piece that is still marked. An empty piece
/// is not marked, and must not be released.
#[inline]
pub fn mark(address: u64, bytes: usize) {
    linux::mark(address, bytes as u64, 0);
}

/// As [`mark`], for a view of data that is already there.
///
/// The bytes keep their state, and once the view is released they are the allocation's again.
#[inline]
pub fn mark_view(address: u64, bytes: usize) {
    linux::mark(address, bytes as u64, VIEW);
}

/// As [`mark`], for a page of a cache whose kernels get the pool's address and a table of pages.
///
/// The page starts unwritten and may not be used once it is released, but a pointer into it may
/// reach the rest of the pool.
#[inline]
pub fn mark_page(address: u64, bytes: usize) {
    linux::mark(address, bytes as u64, PAGE);
}

/// Ends the piece, view or page that starts at `address`.
///
/// To use a piece or a page afterwards is a use after free, until its bytes are marked again.
#[inline]
pub fn release(address: u64) {
    linux::release(address);
}
