//! Walks the calling thread's stack with the system's unwinder.

use std::ffi::{c_int, c_void};
use std::ops::ControlFlow;

type UnwindStep = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;

unsafe extern "C" {
    fn _Unwind_Backtrace(step: UnwindStep, argument: *mut c_void) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
    fn _Unwind_GetGR(context: *mut c_void, register: c_int) -> usize;
    fn _Unwind_GetRegionStart(context: *mut c_void) -> usize;
}

/// The DWARF numbers of the registers that keep their values across a call.
const CALLEE_SAVED: &[c_int] = if cfg!(target_arch = "x86_64") {
    &[3, 6, 12, 13, 14, 15]
} else if cfg!(target_arch = "aarch64") {
    &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28]
} else {
    &[]
};

/// A function that is waiting for a call to return.
pub struct UnwindFrame(*mut c_void);

impl UnwindFrame {
    pub fn return_address(&self) -> usize {
        // SAFETY: a frame exists only while the unwinder's context is valid.
        unsafe { _Unwind_GetIP(self.0) }
    }

    /// Its stack pointer at the call.
    pub fn stack_pointer(&self) -> usize {
        // SAFETY: as in `return_address`.
        unsafe { _Unwind_GetCFA(self.0) }
    }

    pub fn function(&self) -> usize {
        // SAFETY: as in `return_address`.
        unsafe { _Unwind_GetRegionStart(self.0) }
    }

    /// What its registers will hold when the call returns.
    pub fn registers(&self) -> Vec<usize> {
        // SAFETY: the unwinder saves these registers itself, so it knows where each of them is.
        CALLEE_SAVED.iter().map(|&register| unsafe { _Unwind_GetGR(self.0, register) }).collect()
    }
}

/// Visits the frames from the innermost outwards.
pub fn walk(mut visit: &mut dyn FnMut(&UnwindFrame) -> ControlFlow<()>) {
    unsafe extern "C" fn step(context: *mut c_void, visit: *mut c_void) -> c_int {
        const GO_ON: c_int = 0;
        const END_OF_STACK: c_int = 5;
        // SAFETY: `walk` passes the address of its `visit`.
        let visit =
            unsafe { &mut *visit.cast::<&mut dyn FnMut(&UnwindFrame) -> ControlFlow<()>>() };
        let frame = UnwindFrame(context);
        if frame.return_address() != 0 && visit(&frame).is_continue() {
            GO_ON
        } else {
            END_OF_STACK
        }
    }
    // SAFETY: `step` takes the argument as what it is.
    unsafe { _Unwind_Backtrace(step, (&raw mut visit).cast()) };
}
