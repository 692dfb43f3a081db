//! The two exports through which a program marks the pieces of a pool. They never change.

use std::ffi::CStr;

/// The runtime's `extern "C" fn(address: u64, bytes: u64, flags: u32)`.
pub const MARK_SYMBOL: &CStr = c"gpusan_mark";

/// The runtime's `extern "C" fn(address: u64)`.
pub const RELEASE_SYMBOL: &CStr = c"gpusan_release";

/// The flag for a piece whose bytes keep their state, and are the allocation's again on release.
pub const VIEW: u32 = 1;

/// The flag for a piece that sets no bounds to the pointers into it.
pub const PAGE: u32 = 2;
