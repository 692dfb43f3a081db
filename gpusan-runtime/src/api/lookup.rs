//! Finding entry points by name.

use std::ffi::c_void;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::call::{Call, Cuda};
use crate::abi::{In, Out, Text};
use crate::backend::emulated::DRIVER_VERSION;
use crate::backend::passthrough::{Card, real};
use crate::error::{Code, Refusal, Result, require};

/// The first private table that NVIDIA's CUDA runtime asks for, and cannot do without.
const TABLE_OF_CUDART: [u8; 16] = 0x6bd5fb6c_5bf4_e74a_8987_d93912fd9df9_u128.to_be_bytes();

/// The address of the C entry point with this symbol name.
///
/// A library that exports the entry points refers to this, so that the linker keeps them all.
pub fn entry_point(name: &str) -> Option<*const c_void> {
    declared(name).map(|(address, _)| address as *const c_void)
}

/// An entry point's address, and whether the GPU back end follows its calls.
fn declared(name: &str) -> Option<(usize, bool)> {
    static BY_SYMBOL: OnceLock<FxHashMap<&str, (usize, bool)>> = OnceLock::new();
    let table = BY_SYMBOL.get_or_init(|| {
        let entries = super::all_entries();
        entries.map(|it| (it.symbol.name, (it.address as usize, it.symbol.is_followed))).collect()
    });
    table.get(name).copied()
}

/// Lets a card's driver decide which form of a function the caller means, and gives ours of that name.
fn forward_lookup(call: &Call, card: &Card, name: Text, out: Out<*const c_void>) -> Result {
    call.forward()?;
    let (name, address) = (name.text()?, out.get()? as usize);
    let versions = ["", "_v2", "_v3", "_v4", "_v5"].into_iter();
    let forms = versions.flat_map(|version| {
        ["", "_ptsz", "_ptds"].map(|stream| format!("{name}{version}{stream}"))
    });
    let ours = |form: &String| declared(form).filter(|&(_, is_followed)| is_followed);
    if address == 0 || !forms.clone().any(|form| ours(&form).is_some()) {
        return Ok(());
    }
    let mut meant = forms.filter(|form| real::symbol(form) == Some(address)).peekable();
    if meant.peek().is_none() && !call.site().is_closed() {
        card.lock().report_gap(format!("calls of `{name}` go past gpusan"), &call.site());
    }
    meant.find_map(|form| ours(&form)).map_or(Ok(()), |(own, _)| out.set(own as *const c_void))
}

/// The CUDA version from which a caller means this form of a function, if an older one has other arguments.
fn introduced_in(symbol: &str) -> i32 {
    match symbol {
        "cuStreamGetCaptureInfo_v2" => 11030,
        "cuCtxCreate_v3" => 11040,
        "cuGetProcAddress_v2"
        | "cuGraphAddKernelNode_v2"
        | "cuGraphExecKernelNodeSetParams_v2"
        | "cuGraphExecUpdate_v2"
        | "cuGraphKernelNodeGetParams_v2"
        | "cuGraphKernelNodeSetParams_v2" => 12000,
        "cuMemAdvise_v2" | "cuMemPrefetchAsync_v2" => 12020,
        "cuGraphAddDependencies_v2"
        | "cuGraphAddNode_v2"
        | "cuGraphGetEdges_v2"
        | "cuGraphNodeGetDependencies_v2"
        | "cuGraphNodeGetDependentNodes_v2"
        | "cuGraphRemoveDependencies_v2"
        | "cuStreamGetCaptureInfo_v3"
        | "cuStreamUpdateCaptureDependencies_v2" => 12030,
        "cuCtxCreate_v4" | "cuStreamGetCtx_v2" => 12050,
        "cuCtxGetDevice_v2"
        | "cuCtxSynchronize_v2"
        | "cuMemcpy3DBatchAsync_v2"
        | "cuMemcpyBatchAsync_v2" => 13000,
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
    fn cuGetProcAddress(name: Text, out: Out<*const c_void>, version: i32, flags: u64) as Probe {
        let found = find(&name.text()?, version, flags);
        out.set(found.unwrap_or_default())?;
        found.map(drop).ok_or(Refusal::expected(Code::CUDA_ERROR_NOT_FOUND))
    } passthrough(card) {
        forward_lookup(call, card, name, out)
    }

    fn cuGetProcAddress_v2(name: Text, out: Out<*const c_void>, version: i32, flags: u64, status: Out<u32>) as Probe {
        require!(flags <= 2, "{flags:#x} is no valid set of flags");
        if version > DRIVER_VERSION {
            return Err(Refusal::expected(Code::CUDA_ERROR_INVALID_VALUE));
        }
        let found = find(&name.text()?, version, flags);
        out.set(found.unwrap_or_default())?;
        status.set_if_given(found.is_none().into())
    } passthrough(card) {
        forward_lookup(call, card, name, out)
    }

    /// NVIDIA's libraries ask for private tables, and do without them where they can.
    fn cuGetExportTable(out: Out<usize>, id: In<[u8; 16]>) as Probe {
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
