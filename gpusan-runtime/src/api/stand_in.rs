//! What the stand-ins for the other libraries ask of the runtime.
//!
//! Those libraries' functions are not exported, or they would hide NVIDIA's own on a GPU.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use gpusan_core::fault::{Fault, Gap};

use super::call::{Call, Library};
use super::declare::{EntryPoint, EntryTable, ExportedSymbol};
use super::error_names::lasting;
use super::{cudart, entry_point};
use crate::abi::Text;
use crate::error::Code;
use crate::model::StreamId;

/// For functions that cannot fail. They return a number or an address, if anything.
pub struct Plain;

impl Library for Plain {
    type Outcome = usize;
    type Returned = usize;
    const AFTER_PANIC: usize = 0;

    fn finish(_: &Call, outcome: usize) -> usize {
        outcome
    }
}

/// The function that has this name in the libraries of a CUDA version, or null.
#[unsafe(no_mangle)]
extern "C" fn gpusan_library_function(name: Text, cuda_major: u32) -> *const c_void {
    cudart::CUDA_MAJOR.store(cuda_major, Relaxed);
    let symbol = name.text().ok().and_then(|name| cudart::symbol_of(&name, cuda_major));
    symbol.and_then(|symbol| entry_point(&symbol)).unwrap_or_default()
}

/// Each library's prefix, its name, and its code for a call that it does not support.
const LIBRARIES: &[(&str, &str, usize)] = &[
    ("cublasLt", "cuBLASLt", 15),
    ("cublas", "cuBLAS", 15),
    ("cudnn", "cuDNN", 3000),
    ("cufft", "cuFFT", 16),
    ("curand", "cuRAND", 999),
    ("cusolver", "cuSOLVER", 9),
    ("cusparse", "cuSPARSE", 10),
    ("cutensor", "cuTENSOR", 15),
    ("nccl", "NCCL", 3),
];

/// It is declared by hand, since it does not start the runtime.
pub const LOOKUP: EntryTable = &[&[&[EntryPoint {
    symbol: &ExportedSymbol::new("gpusan_library_function", StreamId::LEGACY, &[], false),
    address: gpusan_library_function as *const c_void,
}]]];

entry_points! { Plain, call;
    /// Stands for each function that the runtime lacks.
    fn gpusan_refuse(name: Text) {
        let function = name.text().unwrap_or_default().into_owned();
        // A caller that meets the refusal asks for its text next.
        if ["ErrorString", "StatusString", "ErrorName", "StatusName"].iter().any(|it| function.ends_with(it)) {
            return lasting("gpusan cannot run this library on the CPU".into()).as_ptr() as usize;
        }
        let library = LIBRARIES.iter().find(|(prefix, ..)| function.starts_with(prefix));
        let detail = library.map(|(_, name, _)| format!("this part of {name} runs only on a GPU"));
        let function = lasting(function).to_str().unwrap_or_default();
        call.renamed(function).report(Fault::Unchecked(Gap::Call { function: function.into(), detail }));
        library.map_or_else(|| cudart::record(Code::CUDA_ERROR_NOT_SUPPORTED as u32) as usize, |it| it.2)
    }
}
