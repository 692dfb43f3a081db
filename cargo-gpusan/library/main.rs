//! The runtime as a shared library; `build.rs` has the linker's arguments.
//!
//! This crate is compiled as a program, whose thread-locals would not work in a library, so all
//! the code stays in `gpusan-runtime`. For the same reason it cannot be built with cross-crate LTO.

#![no_main]

use std::ffi::c_void;

/// Refers to every entry point, so that the linker takes them all.
#[used]
static ENTRY_POINTS: fn(&str) -> Option<*const c_void> = gpusan_runtime::entry_point;

#[used]
#[unsafe(link_section = ".init_array")]
static INITIALISER: extern "C" fn() = gpusan_runtime::start_noting_blocks;
