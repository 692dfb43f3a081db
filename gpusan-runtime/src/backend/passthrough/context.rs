//! Contexts: their checkers, their failure and their end.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use gpusan_core::fault::{Fault, Gap};
use gpusan_gpu::{Checker, Device};
use rustc_hash::FxHashMap;

use super::function::CardFunction;
use super::mappings::introduce;
use super::private::{Private, enter};
use super::real::{self, DriverCode, get};
use super::{Card, CardState};
use crate::backend::ApiCall;
use crate::error::{Code, Refusal, Result};
use crate::model::{CallSite, ContextId, EventId, FunctionHandle};

pub struct CardContext {
    pub private: Arc<Private>,
    pub checker: Checker,
    pub functions: FxHashMap<FunctionHandle, CardFunction>,
    /// Our own events that mark nothing at present.
    pub spare_events: Vec<EventId>,
    pub failure: Option<DriverCode>,
}

impl Drop for CardContext {
    fn drop(&mut self) {
        self.spare_events.drain(..).for_each(|event| _ = real::cuEventDestroy_v2(event));
    }
}

pub struct Retained {
    context: ContextId,
    retained: u32,
}

pub fn current() -> Result<ContextId> {
    match get(real::cuCtxGetCurrent)? {
        ContextId(0) => Err(DriverCode::from(Code::CUDA_ERROR_INVALID_CONTEXT).into()),
        context => Ok(context),
    }
}

impl CardState {
    /// A context that can be used. It gets its checker when it is first needed.
    pub(super) fn context(&mut self, id: ContextId) -> Result<&mut CardContext> {
        let context = match self.contexts.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let private = Arc::new(Private::new(id)?);
                let device: Arc<dyn Device> = private.clone();
                let mut checker = Checker::new(device, self.settings.checks).map_err(|error| {
                    let message = format!("the checks cannot be set up on the device: {error}");
                    let fault = Fault::Unchecked(Gap::Internal { message });
                    Refusal::fault(Code::CUDA_ERROR_UNKNOWN, fault)
                })?;
                checker.tensor_shapes = self.tensor_shapes.clone();
                // With one address space, a kernel can reach the memory of other contexts.
                for found in self.host.allocations.iter().filter(|found| found.freed.is_none()) {
                    introduce(found, &self.host.allocations, &mut checker);
                }
                // SAFETY: the handler stays loaded, since the library cannot be unloaded. Registered
                // now, it runs before those that the driver has registered so far.
                unsafe { libc::atexit(self.at_exit) };
                self.stop_flags.lock().insert(id, checker.stop_flag());
                let (functions, spare_events, failure) = Default::default();
                new.insert(CardContext { private, checker, functions, spare_events, failure })
            }
        };
        context.failure.map_or(Ok(context), |status| Err(status.into()))
    }

    /// Notes that the work of contexts whose kernels have failed is over.
    pub fn notice_failures(&mut self) {
        let mut failed = Vec::new();
        for (&id, context) in self.contexts.iter_mut().filter(|(_, c)| c.failure.is_none()) {
            context.failure = context.private.failure();
            failed.extend(context.failure.map(|status| (id, status)));
        }
        for (id, status) in failed {
            self.abandon_work(id, status);
            // Its memory can no longer be freed, so none of it leaks.
            for allocation in self.host.allocations_of(id) {
                self.host.allocations.excuse(allocation);
            }
        }
    }

    /// Deals with a checker that could not follow a write, as when the device is full.
    pub(super) fn tolerate(
        &mut self,
        id: ContextId,
        result: gpusan_gpu::Result<()>,
        by: &CallSite,
    ) {
        let Err(error) = result else { return };
        self.notice_failures();
        if self.context(id).is_ok() {
            self.report_gap(format!("all memory counts as initialised: {error}"), by);
            self.assume_all_written();
        }
    }

    /// For work that may write anywhere.
    pub fn assume_all_written(&mut self) {
        for CardContext { private, checker, .. } in self.contexts.values_mut() {
            // Only a failed context refuses this, and nothing is checked there any more.
            _ = private.complete(|stream| Ok(checker.assume_all_written(stream.into())));
        }
    }

    /// The driver raises the stack's limit for instrumented kernels, so it cannot tell us the program's own.
    pub fn note_limit(&mut self, id: ContextId, limit: u32, value: u64) -> Result {
        const STACK: u32 = 0;
        const HEAP: u32 = 2;
        match limit {
            STACK => self.context(id)?.checker.limits.stack_bytes = value,
            HEAP => self.context(id)?.checker.limits.heap_bytes = value,
            _ => {}
        }
        Ok(())
    }

    pub fn note_retain(&mut self, device: i32, context: ContextId) {
        let primary = self.primaries.entry(device).or_insert(Retained { context, retained: 0 });
        *primary = Retained { context, retained: primary.retained + 1 };
    }

    /// Takes back all that a destroyed context held. Memory that was not freed is still owed.
    fn forget_context(&mut self, id: ContextId, call: &CallSite) {
        for allocation in self.host.reclaim_all(id, call) {
            self.vacate(allocation);
        }
        self.forget_streams_of(id);
        self.modules.forget_context(id);
        self.host.order.remove_context(id);
    }
}

impl Card {
    /// Waits for all of a context's work, as the program has asked to.
    pub fn synchronize_context(&self, id: ContextId) -> Result {
        let work = self.lock().host.order.context_work(id);
        self.wait(&work, || Ok(enter(id).and_then(|_entered| real::cuCtxSynchronize())?))
    }

    /// A call of the program's that waits for a context; null stands for the current one.
    pub fn wait_for_context(&self, id: ContextId, call: &ApiCall) -> Result {
        let id = if id == ContextId::default() { current() } else { Ok(id) };
        let work = id.map(|id| self.lock().host.order.context_work(id));
        self.wait(&work.unwrap_or_default(), || call.forward())
    }

    /// `destroy` says whether the context is gone.
    pub fn end_context(
        &self,
        id: ContextId,
        call: &CallSite,
        destroy: impl FnOnce() -> Result<bool>,
    ) -> Result {
        if self.lock().contexts.contains_key(&id) {
            if self.synchronize_context(id).is_err() {
                self.lock().notice_failures();
            }
            self.end_quarantine();
            // Our pool would outlive the context, so all of ours goes while it still can.
            let mut state = self.lock();
            state.pending.take_all(id);
            self.stop_flags.lock().remove(&id);
            state.contexts.remove(&id);
            state.reporter.flush();
        }
        if destroy()? {
            self.lock().forget_context(id, call);
        }
        Ok(())
    }

    /// A release of a device's primary context, or its reset.
    pub fn end_primary(&self, device: i32, is_reset: bool, call: &ApiCall) -> Result {
        let ending = self.lock().primaries.get_mut(&device).and_then(|primary| {
            primary.retained = primary.retained.saturating_sub((!is_reset).into());
            (is_reset || primary.retained == 0).then_some(primary.context)
        });
        let Some(context) = ending else { return call.forward() };
        self.end_context(context, &call.site(), || {
            call.forward()?;
            let active = get(|out| real::cuDevicePrimaryCtxGetState(device, &mut 0, out));
            Ok(is_reset || active != Ok(1))
        })
    }
}
