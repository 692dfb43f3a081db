//! What is common to every call: its place in the program, and what becomes of refusals and panics.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use gpusan_core::fault::{Fault, Gap};

use super::hooks::raw::Arguments;
use super::hooks::{self, Route};
use crate::backend::emulated::Driver;
use crate::backend::emulated::stream::{LEGACY, PER_THREAD, StreamRef};
use crate::backend::passthrough::Card;
use crate::error::{Code, Refusal, Result, require};
use crate::model::leaks;
use crate::model::{CallSite, Origin, StreamId};
use crate::process::{self, IN_CALLBACK, Runtime, panic_message};

/// A library that the runtime stands in for.
pub trait Library {
    /// What the bodies of its entry points give.
    type Outcome;
    /// What its C functions return.
    type Returned;
    const AFTER_PANIC: Self::Returned;
    /// Set if the GPU back end hands its calls to the real driver, whose code this returns.
    const FORWARDED: Option<fn(u32) -> Self::Returned> = None;

    /// What comes before each body.
    fn begin(_: &Call) {}

    fn finish(call: &Call, outcome: Self::Outcome) -> Self::Returned;
}

pub struct Call {
    pub runtime: &'static Runtime,
    pub function: &'static str,
    /// An address in the entry point's frame.
    frame: usize,
}

pub fn enter<L: Library>(
    function: &'static str,
    frame: &u8,
    body: &mut dyn FnMut(&Call) -> L::Outcome,
) -> L::Returned {
    let call = Call::new(function, frame);
    let run = || {
        L::begin(&call);
        L::finish(&call, body(&call))
    };
    call.guarded(run).unwrap_or(L::AFTER_PANIC)
}

/// A call of the driver on the GPU back end.
pub fn forward(
    function: &'static str,
    frame: &u8,
    card: &'static Card,
    route: &OnceLock<Route>,
    arguments: Arguments,
) -> u32 {
    let call = Call::new(function, frame);
    call.guarded(|| hooks::enter(&call, card, route, arguments)).unwrap_or(Cuda::AFTER_PANIC)
}

impl Call {
    fn new(function: &'static str, frame: &u8) -> Self {
        leaks::note_caller();
        Self { runtime: Runtime::get(), function, frame: std::ptr::from_ref(frame) as usize }
    }

    /// Reports a panic, which must not cross the C ABI.
    fn guarded<T>(&self, run: impl FnOnce() -> T) -> Option<T> {
        let report = |panic: Box<dyn Any + Send>| {
            let gap = Gap::Internal { message: panic_message(&*panic) };
            self.runtime.die_on_panic(|| self.report(Fault::Unchecked(gap)));
        };
        catch_unwind(AssertUnwindSafe(run)).map_err(report).ok()
    }

    pub fn site(&self) -> CallSite {
        self.runtime.call_sites.lock().capture(self.function, self.frame)
    }

    pub fn report(&self, fault: Fault) {
        let origin = Origin::call(self.site());
        self.runtime.device.lock().host.report(fault, origin);
    }

    /// Reports a refusal under a library's own name for its code.
    pub fn report_refusal(&self, refusal: Refusal, code_name: &str, work_refused: bool) {
        let Some(mut fault) = refusal.into_fault(self.function, work_refused) else { return };
        if let Fault::ApiError { error, .. } = &mut fault {
            code_name.clone_into(error);
        }
        self.report(fault);
    }

    /// The same call, as the program knows it.
    pub fn renamed(&self, function: &'static str) -> Call {
        Call { function, ..*self }
    }

    pub fn driver(&self) -> Result<Driver> {
        let device = &self.runtime.device;
        if !device.is_initialized() {
            check_process()?;
            // Libraries ask this to learn whether the program uses CUDA at all.
            let is_probe = matches!(self.function, "cuCtxGetCurrent" | "cuDeviceGetCount");
            require!(CUDA_ERROR_NOT_INITIALIZED: is_probe, "`cuInit` has not been called");
            return Err(Refusal::expected(Code::CUDA_ERROR_NOT_INITIALIZED));
        }
        require!(CUDA_ERROR_NOT_PERMITTED: !IN_CALLBACK.get(), "a stream's host function may not call the driver");
        Ok(device.lock())
    }

    /// The driver, for a call that names a device.
    pub fn device(&self, ordinal: i32) -> Result<Driver> {
        let driver = self.driver()?;
        check_device(ordinal)?;
        Ok(driver)
    }

    /// The handle, or the default stream that null stands for in this form of the call.
    pub fn explicit(&self, handle: StreamId) -> StreamId {
        let is_per_thread = || self.function.ends_with("_ptsz") || self.function.ends_with("_ptds");
        match handle {
            StreamId(0) if is_per_thread() => PER_THREAD,
            StreamId(0) => LEGACY,
            named => named,
        }
    }

    /// The driver, and the stream that a handle names in this form of the call.
    pub fn stream(&self, handle: StreamId) -> Result<(Driver, StreamRef)> {
        let mut driver = self.driver()?;
        let stream = driver.stream(self.explicit(handle))?;
        Ok((driver, stream))
    }

    pub fn gives_work(&self) -> bool {
        ["cuLaunch", "cuGraphLaunch", "cuMemcpy", "cuMemset"]
            .iter()
            .any(|verb| self.function.starts_with(verb))
    }
}

pub fn check_process() -> Result {
    let reason = "the driver cannot be used in a process that was forked after `cuInit`";
    require!(CUDA_ERROR_NOT_INITIALIZED: !process::is_unusable_child(), "{reason}");
    Ok(())
}

pub fn check_device(ordinal: i32) -> Result {
    require!(CUDA_ERROR_INVALID_DEVICE: ordinal == 0, "there is no device {ordinal}; one device is emulated");
    Ok(())
}

pub struct Cuda;

impl Library for Cuda {
    type Outcome = Result;
    /// A real driver may know codes that [`Code`] does not.
    type Returned = u32;
    const AFTER_PANIC: u32 = Code::CUDA_ERROR_UNKNOWN as u32;
    const FORWARDED: Option<fn(u32) -> u32> = Some(std::convert::identity);

    fn finish(call: &Call, outcome: Result) -> u32 {
        let Err(refusal) = outcome else { return Code::CUDA_SUCCESS as u32 };
        let code = refusal.code as u32;
        if let Some(fault) = refusal.into_fault(call.function, call.gives_work()) {
            call.report(fault);
        }
        code
    }
}
