//! gpusan's stand-in for the CUDA libraries.
//!
//! Each of these parts uses only those after it:
//!
//! - `api`: the C entry points. Its head says where a new call goes;
//! - `process`: the one instance, and `viewer`, which turns a dormant process's checks on and off;
//! - `backend`: the emulated driver and the passthrough to NVIDIA's; beside it `routines`, which
//!   compute for cuBLAS and cuRAND, and `nvrtc`, which stands in front of the compiler;
//! - `ptxas`: asks NVIDIA's assembler what loads, and what kernels need;
//! - `cubin`: finds the PTX, lines and figures in machine code;
//! - `abi`: the driver API's C types;
//! - `model`: commands, graphs, and the host checks that both back ends submit them through;
//! - `error`, and `os`, which knows nothing of CUDA.

mod abi;
mod api;
mod backend;
mod cubin;
mod error;
mod model;
mod nvrtc;
mod os;
mod process;
mod ptxas;
mod routines;
mod viewer;

pub use api::entry_point;
pub use backend::emulated::Deadlocks;
pub use os::malloc::start_noting_blocks;
pub use process::start;
