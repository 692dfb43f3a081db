//! cudarc's buffers and views tell the runtime their bounds as they give out their addresses.

use super::Patch;
use super::edit::Edit;

const VERSIONS: &[&str] = &["0.17", "0.18", "0.19"];
const CORE: &str = "src/driver/safe/core.rs";
const GEMM: &str = "src/cublas/safe/gemm.rs";
const GEMV: &str = "src/cublas/safe/gemv.rs";
const MATMUL: &str = "src/cublaslt/safe.rs";
const OPERANDS_SUPPORT: &str = include_str!("inserted/cudarc_operands.rs");

/// Each address comes with a guard, which is made from the events of the buffer or view.
pub const LOANS: Patch = Patch {
    package: "cudarc",
    versions: VERSIONS,
    edits: &[
        Edit::replace(
            CORE,
            &["SyncOnDrop::record_event(&self."],
            "{ gpusan_lend::<T>(self.cu_device_ptr, self.len); SyncOnDrop::record_event }(&self.",
        ),
        Edit::replace(
            CORE,
            &["SyncOnDrop::record_event(self."],
            "{ gpusan_lend::<T>(self.ptr, self.len); SyncOnDrop::record_event }(self.",
        ),
        Edit::after(
            CORE,
            &["impl Drop for SyncOnDrop<'_> {", "fn drop(&mut self) {"],
            "gpusan_end_loans();",
        ),
        Edit::append(CORE, include_str!("inserted/cudarc_loans.rs")),
    ],
};

/// On a card NVIDIA's own cuBLAS runs, so only cudarc can say which bytes a product takes.
pub const OPERANDS: Patch = Patch {
    package: "cudarc",
    versions: VERSIONS,
    edits: &[
        Edit::after(
            GEMM,
            &["let (c, _record_c) = c.device_ptr_mut(&self.stream);"],
            "cfg.gpusan_tell(&self.stream, [a, b, c]);",
        ),
        Edit::after(
            GEMV,
            &["let (y, _record_y) = y.device_ptr_mut(&self.stream);"],
            "cfg.gpusan_tell(&self.stream, [a, x, y]);",
        ),
        Edit::append(GEMM, OPERANDS_SUPPORT),
        Edit::append(GEMM, include_str!("inserted/cudarc_blas.rs")),
    ],
};

/// The same for cuBLASLt.
pub const LT_OPERANDS: Patch = Patch {
    package: "cudarc",
    versions: VERSIONS,
    edits: &[
        Edit::after(
            MATMUL,
            &["let (c, _record_c) = c.device_ptr_mut(stream);"],
            "cfg.gpusan_tell::<T>(stream, [a, b, c], bias);",
        ),
        Edit::append(MATMUL, OPERANDS_SUPPORT),
        Edit::append(MATMUL, include_str!("inserted/cudarc_blas_lt.rs")),
    ],
};
