//! Finding entry points by name.

use std::ffi::c_void;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::arguments::{In, Out, Text};
use super::call::Cuda;
use crate::backend::emulated::DRIVER_VERSION;
use crate::error::{Code, Refusal, require};

/// The first private table that NVIDIA's CUDA runtime asks for, and cannot do without.
const TABLE_OF_CUDART: [u8; 16] = 0x6bd5fb6c_5bf4_e74a_8987_d93912fd9df9_u128.to_be_bytes();

/// The address of the C entry point with this symbol name.
///
/// A library that exports the entry points refers to this, so that the linker keeps them all.
pub fn entry_point(name: &str) -> Option<*const c_void> {
    static BY_SYMBOL: OnceLock<FxHashMap<&str, usize>> = OnceLock::new();
    let table = BY_SYMBOL.get_or_init(|| {
        super::all_entries().map(|entry| (entry.symbol, entry.address as usize)).collect()
    });
    table.get(name).map(|&address| address as *const c_void)
}

/// The CUDA version from which a caller means this form of a function, if an older one has other arguments.
fn introduced_in(symbol: &str) -> i32 {
    match symbol {
        "cuStreamGetCaptureInfo_v2" => 11030,
        "cuCtxCreate_v3" => 11040,
        "cuGetProcAddress_v2" | "cuGraphExecUpdate_v2" => 12000,
        _ if symbol.contains("KernelNode") && symbol.ends_with("_v2") => 12000,
        "cuMemAdvise_v2" | "cuMemPrefetchAsync_v2" => 12020,
        "cuStreamGetCaptureInfo_v3" | "cuGraphAddNode_v2" | "cuGraphGetEdges_v2" => 12030,
        _ if symbol.contains("Dependen") && symbol.ends_with("_v2") => 12030,
        "cuCtxCreate_v4" | "cuStreamGetCtx_v2" => 12050,
        "cuCtxGetDevice_v2" | "cuCtxSynchronize_v2" => 13000,
        "cuLaunchHostFunc_v2" | "cuGraphAddNode_v3" | "cuGraphNodeSetParams_v2" => {
            DRIVER_VERSION + 1
        }
        _ => 0,
    }
}

fn find(name: &str, version: i32, flags: u64) -> Option<*const c_void> {
    const PER_THREAD_STREAM: u64 = 2;
    let suffixes: &[&str] =
        if flags & PER_THREAD_STREAM == 0 { &[""] } else { &["_ptsz", "_ptds", ""] };
    let forms = ["_v4", "_v3", "_v2", ""].into_iter().map(|form| format!("{name}{form}"));
    let mut known =
        forms.filter(|symbol| symbol.starts_with("cu") && introduced_in(symbol) <= version);
    known.find_map(|symbol| {
        suffixes.iter().find_map(|suffix| entry_point(&format!("{symbol}{suffix}")))
    })
}

entry_points! { Cuda, call;
    fn cuGetProcAddress(name: Text, out: Out<*const c_void>, version: i32, flags: u64) {
        let found = find(&name.text()?, version, flags);
        out.set(found.unwrap_or_default())?;
        found.map(drop).ok_or(Refusal::expected(Code::CUDA_ERROR_NOT_FOUND))
    }

    fn cuGetProcAddress_v2(name: Text, out: Out<*const c_void>, version: i32, flags: u64, status: Out<u32>) {
        require!(flags <= 2, "{flags:#x} is no valid set of flags");
        if version > DRIVER_VERSION {
            return Err(Refusal::expected(Code::CUDA_ERROR_INVALID_VALUE));
        }
        let found = find(&name.text()?, version, flags);
        out.set(found.unwrap_or_default())?;
        status.set_if_given(found.is_none().into())
    }

    /// NVIDIA's libraries ask for private tables, and do without them where they can.
    fn cuGetExportTable(out: Out<usize>, id: In<[u8; 16]>) {
        out.set(0)?;
        if id.get()? == TABLE_OF_CUDART {
            return Err(Refusal::unsupported(
                "the program is linked to NVIDIA's own CUDA runtime, which starts only on NVIDIA's \
                 driver; build it with `cargo gpusan nvcc` or `cargo gpusan test`, or link the shared one",
            ));
        }
        Err(Refusal::expected(Code::CUDA_ERROR_NOT_SUPPORTED))
    }
}
