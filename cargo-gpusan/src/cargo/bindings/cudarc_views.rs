//! cudarc's buffers and views tell the runtime their bounds as they give out their addresses.

use super::Patch;
use super::edit::Edit;

const CORE: &str = "src/driver/safe/core.rs";

/// Each address comes with a guard, which is made from the events of the buffer or view.
pub const LOANS: Patch = Patch {
    package: "cudarc",
    versions: &["0.17", "0.18", "0.19"],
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
