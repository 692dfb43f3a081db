//! What is common to every call: its place in the program, and what becomes of refusals and panics.

use std::any::Any;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use gpusan_core::fault::{Fault, Gap};

use super::declare::{CallRole, ExportedSymbol};
use crate::abi::raw::RawArguments;
use crate::abi::{Describe, Description};
use crate::backend::ApiCall;
use crate::backend::emulated::{Device, Driver};
use crate::backend::passthrough::{Card, real};
use crate::error::{Code, Refusal, Result, panic_message};
use crate::model::allocations::NOW;
use crate::model::loans::Loans;
use crate::model::order::StreamRef;
use crate::model::submit::Timing;
use crate::model::{CallOrigin, StreamId, host_races, leaks};
use crate::os::float_mode::DefaultFloatMode;
use crate::os::waiting::InCall;
use crate::process::{Chosen, Runtime};

/// A library that the runtime stands in for.
pub trait Library {
    /// What the bodies of its entry points give.
    type Outcome;
    /// What its C functions return.
    type Returned;
    const AFTER_PANIC: Self::Returned;
    /// Set if the GPU back end hands its calls to the real driver. It is the body of those that the
    /// back end does not follow.
    const FORWARD: Option<fn(&Call) -> Self::Outcome> = None;

    /// What comes before each body.
    fn begin(_: &Call) {}

    /// Given by a library whose refused work might have written whatever its arguments point into.
    fn refusal(_: &mut Self::Outcome) -> Option<&mut Refusal> {
        None
    }

    fn finish(call: &Call, outcome: Self::Outcome) -> Self::Returned;
}

pub struct Call {
    pub runtime: &'static Runtime,
    pub symbol: &'static ExportedSymbol,
    api: ApiCall,
}

pub fn is_forwarded<L: Library>() -> bool {
    L::FORWARD.is_some() && matches!(Runtime::get().chosen, Chosen::Passthrough(_))
}

/// `frame` is a local of the entry point. `original` holds the real driver's function once it is known.
/// `words` are the arguments of a call that gives work.
pub fn enter<L: Library>(
    symbol: &'static ExportedSymbol,
    frame: &u8,
    original: Option<(&OnceLock<Option<usize>>, RawArguments)>,
    words: &[u64],
    body: &mut dyn FnMut(&Call) -> L::Outcome,
) -> L::Returned {
    let _mode = DefaultFloatMode::enter();
    let _in_call = InCall::begin();
    leaks::note_caller();
    let (runtime, function, frame) =
        (Runtime::get(), symbol.name, std::ptr::from_ref(frame) as usize);
    let forward = L::FORWARD.filter(|_| original.is_some() && !symbol.is_followed);
    let original = original.and_then(|(known, arguments)| {
        Some(((*known.get_or_init(|| real::symbol(function)))?, arguments))
    });
    let call = Call {
        runtime,
        symbol,
        api: ApiCall { function, frame, sites: &runtime.call_sites, original },
    };
    let run = || {
        L::begin(&call);
        let mut outcome = forward.map_or_else(|| body(&call), |forward| forward(&call));
        if let Some(refusal) = L::refusal(&mut outcome).filter(|it| it.targets.is_empty()) {
            let memory = &runtime.backend().host().allocations;
            let span = |&word: &u64| memory.span(memory.live_at(word)?.region.id, NOW);
            refusal.targets = words.iter().filter_map(span).collect();
        }
        L::finish(&call, outcome)
    };
    host_races::during_call(|| call.guarded(run)).unwrap_or(L::AFTER_PANIC)
}

impl Deref for Call {
    type Target = ApiCall;

    fn deref(&self) -> &ApiCall {
        &self.api
    }
}

impl Call {
    /// Reports a panic, which must not cross the C ABI.
    fn guarded<T>(&self, run: impl FnOnce() -> T) -> Option<T> {
        let report = |panic: Box<dyn Any + Send>| {
            let gap = Gap::Internal { message: panic_message(&*panic) };
            self.runtime.reporter.die_on_panic(|| self.report(Fault::Unchecked(gap)));
        };
        catch_unwind(AssertUnwindSafe(run)).map_err(report).ok()
    }

    pub fn report(&self, fault: Fault) {
        let origin = CallOrigin::call(self.site());
        self.runtime.backend().host().report(fault, origin);
    }

    pub fn note_refused_free(&self, address: u64) {
        let site = self.site();
        self.runtime.backend().host().note_refused_free(address, site);
    }

    /// Reports a refusal under a library's own name for its code.
    pub fn report_refusal(&self, refusal: &Refusal, code_name: impl FnOnce() -> String) {
        self.report_if_not_run(refusal);
        let work_refused = self.symbol.purpose.gives_work() || refusal.is_of_code();
        let Some(mut fault) = refusal.to_fault(self.function, work_refused) else { return };
        if let Fault::ApiError { error, .. } = &mut fault {
            *error = code_name();
        }
        let origin = CallOrigin::call(self.site());
        self.runtime.backend().host().report_refused(fault, origin, &refusal.targets);
    }

    /// A launch in a context that has failed gives that failure's code, and its kernel goes unchecked.
    fn report_if_not_run(&self, refusal: &Refusal) {
        let code = real::DriverCode(refusal.number());
        if self.symbol.purpose == CallRole::Launch && code.is_sticky() {
            let origin = CallOrigin::call(self.site());
            self.runtime.backend().host().report_not_run(origin);
        }
    }

    /// The same call, as the program knows it.
    pub fn renamed(&self, function: &'static str) -> Call {
        Call { api: ApiCall { function, ..self.api }, ..*self }
    }

    /// Set on the GPU back end.
    pub fn card(&self) -> Option<&'static Card> {
        if let Chosen::Passthrough(card) = self.runtime.chosen { Some(card) } else { None }
    }

    pub fn emulated(&self) -> Result<&'static Device> {
        let Chosen::Emulated(device) = self.runtime.chosen else {
            let why = "the program is linked to gpusan's stand-in for this library, which needs `--backend cpu`";
            return Err(Refusal::unsupported(why));
        };
        Ok(device)
    }

    /// The emulated driver, locked.
    pub fn driver(&self) -> Result<Driver> {
        self.emulated()?.enter()
    }

    /// The driver, for a call that names a device.
    pub fn device(&self, ordinal: i32) -> Result<Driver> {
        let driver = self.driver()?;
        driver.device.ordinal(ordinal)?;
        Ok(driver)
    }

    /// The handle, or the default stream that null stands for in this form of the call.
    pub fn explicit(&self, handle: StreamId) -> StreamId {
        if handle == StreamId(0) { self.symbol.default_stream } else { handle }
    }

    /// The driver, and the stream that a handle names in this form of the call.
    pub fn stream(&self, handle: StreamId) -> Result<(Driver, StreamRef)> {
        let mut driver = self.driver()?;
        let stream = driver.stream(self.explicit(handle))?;
        Ok((driver, stream))
    }

    /// Gives a stream work, on either back end.
    pub fn submit(&self, stream: StreamId, what: impl Describe) -> Result {
        self.transfer(Some(stream), what)
    }

    /// The same for a copy or memset, whose synchronous forms have no stream.
    pub fn transfer(&self, stream: Option<StreamId>, what: impl Describe) -> Result {
        let handle = self.explicit(stream.unwrap_or_default());
        let mut what = what.describe();
        if let Ok(Description::Command(command)) = &mut what
            && let Some(loans) = Loans::take_for(command)
        {
            let faults = loans.apply(command, &self.runtime.backend().host().allocations);
            faults.into_iter().for_each(|fault| self.report(fault));
        }
        self.runtime.backend().submit(handle, Timing::of(stream), what, self)
    }
}

pub struct Cuda;

impl Library for Cuda {
    type Outcome = Result;
    /// A real driver may know codes that [`Code`] does not.
    type Returned = u32;
    const AFTER_PANIC: u32 = Code::CUDA_ERROR_UNKNOWN as u32;
    const FORWARD: Option<fn(&Call) -> Result> = Some(|call| call.forward());

    fn finish(call: &Call, outcome: Result) -> u32 {
        let Err(refusal) = outcome else { return Code::CUDA_SUCCESS as u32 };
        let purpose = call.symbol.purpose;
        match call.card() {
            Some(card) => {
                let gives_work = purpose.gives_work() || refusal.is_of_code();
                card.note_refusal(&refusal, call, gives_work, purpose == CallRole::Probe);
                call.report_if_not_run(&refusal);
            }
            None => call.report_refusal(&refusal, || format!("{:?}", refusal.code)),
        }
        refusal.number()
    }
}
