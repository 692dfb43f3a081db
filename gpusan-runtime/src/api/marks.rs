//! The entry points through which a program marks the pieces of a pool.

use std::sync::Once;

use gpusan_core::fault::{Fault, Gap};
use gpusan_core::marks::VIEW;

use super::call::{Call, Cuda, Library};
use crate::error::{Result, require};
use crate::model::suballocations::Role;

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

fn warn_of_ignored_marks(call: &Call) {
    static WARNED: Once = Once::new();
    if !call.runtime.reporter.is_dormant() {
        let what =
            "the GPU back end ignores the marks of pools and views; `--backend cpu` heeds them";
        WARNED.call_once(|| call.report(Fault::Unchecked(Gap::Partial { what: what.into() })));
    }
}

entry_points! { Marks, call;
    fn gpusan_mark(address: u64, bytes: u64, flags: u32) {
        require!(flags & !VIEW == 0, "the flags {flags:#x} are unknown");
        if call.runtime.card.is_some() {
            warn_of_ignored_marks(call);
        } else if bytes > 0 {
            let (role, site) = (if flags == VIEW { Role::View } else { Role::Fresh }, call.site());
            call.runtime.device.lock().mark(address, bytes, role, site)?;
        }
        Ok(())
    }

    fn gpusan_release(address: u64) {
        if call.runtime.card.is_some() {
            return Ok(());
        }
        let site = call.site();
        call.runtime.device.lock().release_piece(address, site)
    }
}
