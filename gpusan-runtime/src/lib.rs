//! gpusan's stand-in for the CUDA libraries.
//!
//! It has three layers, each of which knows only those after it:
//!
//! - `api`: the C entry points, which read arguments and write results;
//! - `backend::emulated`: the emulated driver and device, with `routines`, which compute for cuBLAS and cuRAND;
//!   `backend::passthrough`, which hands the same requests to a real driver; and `nvrtc`, which stands in front
//!   of the compiler;
//! - `model`: the checks of allocations, copies, frees, stream order and leaks, and their reporting.
//!
//! Beside them, `viewer` turns the checks of a dormant process on and off.

mod api;
mod backend;
mod error;
mod model;
mod nvrtc;
mod os;
mod process;
mod routines;
mod viewer;

pub use api::entry_point;
