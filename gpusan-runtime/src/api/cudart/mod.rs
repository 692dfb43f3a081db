//! The CUDA runtime API, over the same model as the driver's.
//!
//! NVIDIA's own library does not start on an emulated driver. Streams, events, graphs and pools are
//! the driver's handles, as they are there, so a program may mix the two APIs. A call that has the
//! driver's arguments is declared with the driver's function, and the rest are here.

mod copy;
mod device;
pub mod error;
mod graph;
mod image;
mod kernel;
mod memory;
mod properties;
mod registry;

pub use error::record;

use std::sync::atomic::AtomicU32;

use gpusan_core::protocol::Usage;

use self::error::{CudartError, CudartResult};
use super::call::{Call, Library};
use super::declare::EntryTable;
use crate::error::Code;

/// The version of CUDA that the program was built with, as its stand-ins have told it.
pub static CUDA_MAJOR: AtomicU32 = AtomicU32::new(13);

pub const TABLES: &[EntryTable] = &[
    copy::ENTRIES,
    device::ENTRIES,
    error::ENTRIES,
    graph::ENTRIES,
    image::ENTRIES,
    image::format::ENTRIES,
    kernel::ENTRIES,
    kernel::configuration::ENTRIES,
    memory::ENTRIES,
    registry::ENTRIES,
];

pub struct Cudart;

impl Library for Cudart {
    type Outcome = CudartResult;
    type Returned = u32;
    const AFTER_PANIC: u32 = 999;

    fn begin(call: &Call) {
        activate(call);
    }

    fn finish(call: &Call, outcome: CudartResult) -> u32 {
        let Err(CudartError { mut number, refusal }) = outcome else { return 0 };
        if call.emulated().is_ok_and(|device| device.startup.found_no_device()) {
            number = Code::CUDA_ERROR_NO_DEVICE as u32;
        }
        call.report_refusal(&refusal, || error::name(number));
        record(number)
    }
}

/// The outcome of a call that is the driver's under another name.
pub fn from_driver(result: crate::error::Result) -> CudartResult {
    Ok(result?)
}

/// Starts the driver, and makes the primary context of the thread's device current unless the thread has one.
///
/// Where that cannot be done, the call's own use of the driver says why.
pub fn activate(call: &Call) {
    if call.emulated().and_then(|device| device.start()).is_ok() {
        call.runtime.note(Usage::Device);
    }
    if let Ok(mut driver) = call.driver()
        && driver.current_even_if_failed().is_err()
    {
        let device = driver.current_device();
        let primary = driver.retain_primary(device);
        _ = driver.set_current(primary);
    }
}

/// The symbol that has the arguments which a name has in a CUDA version.
///
/// The entry points have CUDA 12's names. CUDA 13 gave some old names to their newest forms.
pub fn symbol_of(name: &str, cuda_major: u32) -> Option<String> {
    let (bare, suffix) = name.strip_suffix("_ptsz").map_or((name, ""), |bare| (bare, "_ptsz"));
    let form = match (bare, cuda_major >= 13) {
        // Its structure is CUDA 11's.
        ("cudaGetDeviceProperties", false) => return None,
        (
            "cudaGetDeviceProperties" | "cudaRuntimeGetVersion" | "cudaStreamGetCaptureInfo",
            true,
        ) => "_v3",
        (
            "cudaGraphAddDependencies"
            | "cudaGraphAddNode"
            | "cudaGraphGetEdges"
            | "cudaGraphNodeGetDependencies"
            | "cudaGraphNodeGetDependentNodes"
            | "cudaGraphRemoveDependencies"
            | "cudaMemAdvise"
            | "cudaMemPrefetchAsync"
            | "cudaMemcpy3DBatchAsync"
            | "cudaMemcpyBatchAsync"
            | "cudaStreamUpdateCaptureDependencies",
            true,
        ) => "_v2",
        _ => "",
    };
    Some(format!("{bare}{form}{suffix}"))
}
