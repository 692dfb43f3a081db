//! The driver's entry points on the GPU back end.
//!
//! Each call goes on to the real driver with the arguments that it came with, so we need know no
//! signature to forward it. A hook stands in the way of those that the checks must see.

/// Defines `HOOKS`. A hook serves the per-thread forms of its names too, and declares as many of
/// the leading arguments as it needs.
macro_rules! hooks {
    ($hook:ident; $($(#[doc = $doc:literal])* fn $($name:ident)|+ ($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {
        pub const HOOKS: &[(&[&str], super::Body)] = &[$((&[$(stringify!($name)),+], |$hook| {
            #[allow(unused_mut, unused_variables)]
            let mut words = $hook.arguments.words.iter();
            // SAFETY: the caller passed these arguments, and their types are plain data.
            $(let $argument: $type = unsafe { super::raw::from_word(words.next()) };)*
            $body
        })),*];
    };
}

mod context;
mod copy;
mod graph;
mod graph_node;
mod launch;
mod memory;
mod module;
pub mod raw;
mod stream;

use std::sync::OnceLock;

use gpusan_core::fault::Fault;

use self::raw::Arguments;
use super::call::Call;
use crate::backend::passthrough::real::{self, Outcome, Status};
use crate::backend::passthrough::stream::Stream;
use crate::backend::passthrough::{Caller, Card, Failure, Result};
use crate::error::Code;
use crate::model::StreamId;

type Body = fn(&Hook) -> Result;

/// Where the calls of one entry point go.
pub struct Route {
    real: Option<usize>,
    body: Body,
}

fn hook_for(symbol: &str) -> Option<Body> {
    let name = symbol.strip_suffix("_ptsz").or(symbol.strip_suffix("_ptds")).unwrap_or(symbol);
    let tables = [
        context::HOOKS,
        copy::HOOKS,
        graph::HOOKS,
        launch::HOOKS,
        memory::HOOKS,
        module::HOOKS,
        stream::HOOKS,
    ];
    let found = tables.into_iter().flatten().find(|(names, _)| names.contains(&name));
    found.map(|(_, body)| *body).or(copy::is_unfollowed_work(name).then_some(copy::unfollowed_work))
}

/// A call on its way to the real driver.
pub struct Hook<'a> {
    call: &'a Call,
    card: &'static Card,
    real: usize,
    arguments: Arguments,
}

pub fn enter(
    call: &Call,
    card: &'static Card,
    route: &OnceLock<Route>,
    arguments: Arguments,
) -> u32 {
    let route = route.get_or_init(|| {
        let body = hook_for(call.function).unwrap_or(|hook| hook.forward());
        Route { real: real::symbol(call.function), body }
    });
    let Some(real) = route.real else { return Code::CUDA_ERROR_NOT_SUPPORTED as u32 };
    let hook = Hook { call, card, real, arguments };
    let Err(failure) = (route.body)(&hook) else { return Code::CUDA_SUCCESS as u32 };
    let status = failure.status();
    if status.is_sticky() {
        card.lock().notice_failures();
    } else if !(matches!(failure, Failure::Driver(..)) && hook.is_probe(status)) {
        hook.report(failure, &hook.caller());
    }
    status.0
}

impl Hook<'_> {
    fn forward(&self) -> Result {
        Ok(self.forward_with(&[])?)
    }

    /// Forwards the call with some of its arguments replaced, by position.
    fn forward_with(&self, changes: &[(usize, u64)]) -> Outcome {
        let mut arguments = self.arguments;
        changes.iter().for_each(|&(position, value)| arguments.words[position] = value);
        // SAFETY: the function has this call's name, and a hook replaces arguments only by their like.
        Status(unsafe { arguments.pass_to(self.real) }).outcome()
    }

    fn caller(&self) -> Caller {
        self.card.caller(self.call.site())
    }

    fn is_named(&self, part: &str) -> bool {
        self.call.function.contains(part)
    }

    /// Runs `work` for a stream that exists. A call that is captured, or bound to fail, goes on as it is.
    fn in_stream(&self, handle: StreamId, work: impl FnOnce(Stream) -> Result) -> Result {
        let stream = self.card.lock().stream(self.call.explicit(handle));
        match stream {
            Ok(Some(stream)) => work(stream),
            _ => self.forward(),
        }
    }

    /// The same for a call that gives the stream work, which a capture makes a node of.
    fn submit(&self, handle: StreamId, work: impl FnOnce(Stream, &Caller) -> Result) -> Result {
        let (handle, by) = (self.call.explicit(handle), self.caller());
        let stream = self.card.lock().stream(handle);
        match stream {
            Ok(Some(stream)) => work(stream, &by),
            Ok(None) => self.forward().map(|()| self.card.lock().note_captured(handle, by)),
            Err(_) => self.forward(),
        }
    }

    /// Whether the program makes such a call to learn something, and expects this answer.
    fn is_probe(&self, status: Status) -> bool {
        use Code::*;
        const QUESTIONS: &[&str] = &[
            "cuCtxGetCurrent",
            "cuCtxGetDevice",
            "cuDeviceGetAttribute",
            "cuDeviceGetCount",
            "cuGetE",
            "cuGetProc",
            "cuInit",
            "cuMemGetAddressRange",
            "cuMemHostGet",
            "cuPointerGet",
            "GetParamInfo",
        ];
        let answers = [
            CUDA_ERROR_NOT_READY,
            CUDA_ERROR_OUT_OF_MEMORY,
            CUDA_ERROR_NOT_FOUND,
            CUDA_ERROR_DEINITIALIZED,
            CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED,
        ];
        answers.into_iter().any(|code| status.is(code))
            || status.is(CUDA_ERROR_NOT_SUPPORTED) && !self.call.gives_work()
            || !status.is(CUDA_ERROR_INVALID_DEVICE)
                && QUESTIONS.iter().any(|question| self.is_named(question))
    }

    fn report(&self, failure: Failure, by: &Caller) {
        let work_refused = self.call.gives_work();
        let fault = match failure {
            Failure::Refused(refusal) => refusal.into_fault(self.call.function, work_refused),
            Failure::Driver(..) if by.is_closed() => None,
            Failure::Driver(status, reason) => {
                let reason = reason.unwrap_or_else(|| status.description());
                Some(Fault::ApiError { error: status.name(), reason, work_refused })
            }
        };
        if let Some(fault) = fault {
            self.card.lock().host.report(fault, by.origin());
        }
    }
}
