//! The entry points through which a program, or a binding that gpusan has edited, tells of the
//! objects inside its allocations.

use gpusan_core::fault::AccessMode;
use gpusan_core::marks::{PAGE, VIEW};

use super::call::{Call, Cuda, Library};
use crate::abi::{In, Out};
use crate::error::{Refusal, Result};
use crate::model::suballocations::MarkKind;
use crate::model::transfer::{Extent, Pitch, Side};
use crate::model::{StreamId, delegation, loans};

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
        let role = match flags {
            0 => MarkKind::Fresh,
            VIEW => MarkKind::View,
            PAGE => MarkKind::Page,
            _ => return Err(Refusal::invalid(format!("the flags {flags:#x} are unknown"))),
        };
        if bytes == 0 { Ok(()) } else { call.runtime.backend().mark(address, bytes, role, call) }
    }

    fn gpusan_release(address: u64) {
        call.runtime.backend().release(address, call)
    }

    fn gpusan_lend(address: u64, bytes: u64) {
        if call.runtime.settings.checks.memory && !call.runtime.reporter.is_dormant() {
            loans::lend(address, bytes);
        }
        Ok(())
    }

    fn gpusan_end_loans() {
        loans::end_all();
        Ok(())
    }

    /// Tells of an operand of the cuBLAS call that follows. On the CPU, the stand-in sees it anyway.
    ///
    /// `shape` is the bytes of a row, the rows, the slices, and the pitches of rows and of slices.
    fn gpusan_blas_operand(stream: StreamId, address: u64, shape: In<[u64; 5]>, is_written: u32) {
        let Some(card) = call.card() else { return Ok(()) };
        let [width, height, depth, row, slice] = shape.get()?;
        let side = Side { pitch: Pitch { row, slice }, ..Side::device(address) };
        let mode = if is_written == 0 { AccessMode::Read } else { AccessMode::Write };
        let (call, operand) = (call.renamed("cuBLAS"), (side, Extent { width, height, depth }));
        Cuda::finish(&call, card.note_operand(call.explicit(stream), operand, mode, call.site()));
        Ok(())
    }

    /// Gives a number for the caller's stack, which one `gpusan_act_for` must take.
    fn gpusan_delegate(out: Out<u64>) {
        out.set(delegation::delegate(call.site()))
    }

    /// Makes this thread's calls count as made from that stack. Zero ends that.
    fn gpusan_act_for(caller: u64) {
        delegation::act_for(caller);
        Ok(())
    }
}
