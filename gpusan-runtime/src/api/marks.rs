//! The entry points through which a program marks the suballocations of a pool.

use gpusan_core::marks::VIEW;

use super::call::{Call, Cuda, Library};
use crate::error::{Result, require};
use crate::model::suballocations::MarkKind;

struct Marks;

/// A program behaves the same without gpusan, so misuse is only reported.
impl Library for Marks {
    type Outcome = Result;
    type Returned = ();
    const AFTER_PANIC: () = ();

    fn finish(call: &Call, outcome: Result) {
        Cuda::finish(call, outcome);
    }
}

entry_points! { Marks, call;
    fn gpusan_mark(address: u64, bytes: u64, flags: u32) {
        require!(flags & !VIEW == 0, "the flags {flags:#x} are unknown");
        let role = if flags == VIEW { MarkKind::View } else { MarkKind::Fresh };
        if bytes == 0 { Ok(()) } else { call.runtime.backend().mark(address, bytes, role, call) }
    }

    fn gpusan_release(address: u64) {
        call.runtime.backend().release(address, call)
    }
}
