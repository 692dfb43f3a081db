//! Takes the place of `linux.rs` on other systems, where tests compile but cannot be checked.

use std::ffi::c_void;
use std::path::PathBuf;

pub fn find_command() -> Result<PathBuf, String> {
    Err("gpusan checks tests only on Linux, which includes WSL 2".to_owned())
}

pub fn begin_check() -> u64 {
    0
}

pub fn end_check(_mark: u64, _stack: *const c_void) {}

pub fn mark(_address: u64, _bytes: u64, _flags: u32) {}

pub fn release(_address: u64) {}
