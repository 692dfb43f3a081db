//! What the runtime needs from Linux and the C library. Nothing here knows of CUDA.

pub mod allocator;
pub mod cache;
pub mod exit;
pub mod float_mode;
pub mod imports;
pub mod malloc;
pub mod mapping;
pub mod memory_limit;
pub mod modules;
pub mod system_calls;
pub mod threads;
pub mod traps;
pub mod unwind;
pub mod waiting;
