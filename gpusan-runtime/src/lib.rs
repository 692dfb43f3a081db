//! gpusan's stand-in for the CUDA libraries.
//!
//! It has three layers, each of which knows only those after it:
//!
//! - `entry`: the C entry points, which read arguments and write results;
//! - `device`: the emulated driver and device, with `routines`, which compute for cuBLAS and cuRAND;
//!   `forward`, which hands the same requests to a real driver; and `nvrtc`, which stands in front
//!   of the compiler;
//! - `host`: the checks of allocations, copies, frees, stream order and leaks, and their reporting.
//!
//! Beside them, `viewer` turns the checks of a dormant process on and off.

mod device;
mod entry;
mod error;
mod forward;
mod host;
mod nvrtc;
mod os;
mod process;
mod routines;
mod viewer;

pub use entry::entry_point;
