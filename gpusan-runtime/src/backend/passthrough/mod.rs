//! The GPU back end's view of the program's work, which the real driver carries out.
//!
//! The program keeps the driver's own handles. The host checks see each allocation and operation as
//! they do on the CPU, and each context has a [`gpusan_gpu::Checker`] for its kernels.
//!
//! One lock guards the state. It is let go while a call waits for the program's work and while a
//! kernel compiles. An operation takes its place in the order only once the driver has it, so
//! whatever a finished wait covers has really run.

mod arrays;
mod context;
mod foreign;
mod function;
mod graph;
mod graph_memory;
mod image;
mod launch;
mod mappings;
mod memory;
mod module;
mod operands;
mod pending;
mod private;
mod quarantine;
mod read_graph;
pub mod real;
mod stream;
mod suballocation;
mod submit;
mod transfer;
mod triton;
mod variables;
mod views;
mod watcher;

use std::sync::{Arc, Once};
use std::time::Duration;

use gpusan_core::fault::{Fault, Gap};
use gpusan_core::protocol::Settings;
use gpusan_core::tensor_map::{TENSOR_MAP_BYTES, TensorMap};
use gpusan_gpu::{StopFlag, TensorShapes};
use gpusan_types::signature::KernelOutline;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::context::current as current_context;
use self::real::DriverCode;
use super::{ApiCall, Backend};
use crate::abi::Description;
use crate::error::{Cause, Code, Refusal, Result};
use crate::model::clock::Seq;
use crate::model::leaks::ThreadRoots;
use crate::model::reporter::Reporter;
use crate::model::suballocations::MarkKind;
use crate::model::submit::Timing;
use crate::model::{
    CallOrigin, CallSite, ContextId, FunctionHandle, GraphExecId, HostChecks, NodeId, StreamId,
};

pub struct Card {
    state: Mutex<CardState>,
    settings: &'static Settings,
    reporter: &'static Reporter,
    watcher: Once,
    stop_flags: StopFlags,
}

/// Apart from the state, since whoever holds that may be waiting for a kernel.
type StopFlags = Arc<Mutex<FxHashMap<ContextId, StopFlag>>>;

pub struct CardState {
    pub host: HostChecks,
    settings: &'static Settings,
    reporter: &'static Reporter,
    contexts: FxHashMap<ContextId, context::CardContext>,
    /// By device.
    primaries: FxHashMap<i32, context::Retained>,
    streams: stream::KnownStreams,
    pending: pending::Pending,
    quarantine: quarantine::Quarantine,
    modules: module::Modules,
    graphs: graph::Graphs,
    tensor_shapes: TensorShapes,
    /// The code that has been listed as unchecked.
    warned: FxHashSet<Gap>,
    /// Each compilation that is under way holds a clone.
    compilations: Arc<()>,
    at_exit: extern "C" fn(),
    stop_flags: StopFlags,
}

impl Card {
    /// `at_exit` is the runtime's exit handler, which must run before the driver's own.
    pub fn new(
        settings: &'static Settings,
        reporter: &'static Reporter,
        at_exit: extern "C" fn(),
    ) -> Self {
        real::choose_library(settings, reporter);
        let (contexts, primaries, streams, pending, quarantine, modules, graphs) =
            Default::default();
        let host = HostChecks::new(reporter, settings.checks.race);
        let stop_flags = StopFlags::default();
        let state = CardState {
            host,
            settings,
            reporter,
            contexts,
            primaries,
            streams,
            pending,
            quarantine,
            modules,
            graphs,
            tensor_shapes: TensorShapes::default(),
            warned: FxHashSet::default(),
            compilations: Arc::default(),
            at_exit,
            stop_flags: stop_flags.clone(),
        };
        Self { state: Mutex::new(state), settings, reporter, watcher: Once::new(), stop_flags }
    }

    pub fn lock(&self) -> MutexGuard<'_, CardState> {
        self.state.lock()
    }

    /// Reports a call that has failed, unless its answer is one that programs ask for.
    pub fn note_refusal(
        &self,
        refusal: &Refusal,
        call: &ApiCall,
        gives_work: bool,
        is_probe: bool,
    ) {
        use Code::*;
        const ANSWERS: [Code; 4] = [
            CUDA_ERROR_NOT_READY,
            CUDA_ERROR_NOT_FOUND,
            CUDA_ERROR_DEINITIALIZED,
            CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED,
        ];
        let status = DriverCode(refusal.number());
        if status.is_sticky() {
            return self.lock().notice_failures();
        }
        let is_answer = ANSWERS.into_iter().any(|code| status.is(code))
            || (status.is(CUDA_ERROR_NOT_SUPPORTED) || status.is(CUDA_ERROR_OUT_OF_MEMORY))
                && !gives_work
            || is_probe && !status.is(CUDA_ERROR_INVALID_DEVICE);
        let fault = match &refusal.cause {
            Cause::Driver { .. } if is_answer || call.site().is_closed() => None,
            Cause::Driver { reason, .. } => {
                let reason = reason.clone().unwrap_or_else(|| status.description());
                Some(Fault::ApiError { error: status.name(), reason, work_refused: gives_work })
            }
            _ => refusal.to_fault(call.function, gives_work),
        };
        if let Some(fault) = fault {
            let origin = CallOrigin::call(call.site());
            self.lock().host.report_refused(fault, origin, &refusal.targets);
        }
    }
}

impl Backend for Card {
    fn host(&'static self) -> MappedMutexGuard<'static, HostChecks> {
        MutexGuard::map(self.lock(), |state| &mut state.host)
    }

    fn submit(
        &'static self,
        stream: StreamId,
        timing: Timing,
        what: Result<Description>,
        call: &ApiCall,
    ) -> Result {
        let mut views = what.as_ref().ok().and_then(views::CapturedViews::of);
        self.give_work(stream, call, |stream, by| {
            views = None;
            self.submit_call(stream, timing, what, call, by)
        })?;
        views.into_iter().for_each(|views| self.lock().note_captured_views(stream, views));
        Ok(())
    }

    fn outline(&'static self, function: FunctionHandle) -> Option<KernelOutline> {
        self.forwarder(None).outline(function)
    }

    fn set_node(
        &'static self,
        within: GraphExecId,
        id: NodeId,
        what: Result<Description>,
        call: &ApiCall,
    ) -> Result {
        call.forward()?;
        let by = call.site();
        let command = self.node_command(id, what, &by);
        self.lock().change_node(within, id, |node| {
            command.map(|new| (node.command, node.call) = (new, by))
        });
        Ok(())
    }

    fn mark(&'static self, address: u64, bytes: u64, role: MarkKind, call: &ApiCall) -> Result {
        self.mark_piece(address, bytes, role, call.site())
    }

    fn release(&'static self, address: u64, call: &ApiCall) -> Result {
        self.release_piece(address, call.site())
    }

    fn wake(&'static self) {
        let mut state = self.lock();
        state.assume_all_written();
        state.host.wake();
    }

    fn settle(&'static self, _: Duration, leaks: Option<(Seq, ThreadRoots)>) -> Seq {
        self.drain(None);
        let mut state = self.lock();
        state.host.flush();
        if let Some((since, roots)) = leaks {
            state.check_leaks(since, roots);
            state.reporter.flush();
        }
        state.host.order.next_seq()
    }

    /// Lets the work end, before the driver does.
    fn end_work(&'static self) {
        if !self.drain(Some(watcher::EXIT_PATIENCE)) {
            self.stop();
        }
    }
}

impl CardState {
    /// Notes the bytes that the driver has made of a tensor map.
    pub fn note_tensor_map(&mut self, bytes: &[u8; TENSOR_MAP_BYTES], map: &TensorMap) {
        self.tensor_shapes.add(bytes, map);
        // The map may come to a kernel through memory that the host writes directly.
        self.contexts.values_mut().for_each(|context| context.checker.note_upload(bytes));
    }

    /// Warns of something that ran without some of the checks.
    pub fn report_gap(&mut self, what: String, by: &CallSite) {
        self.host.report(Fault::Unchecked(Gap::Partial { what }), CallOrigin::call(by.clone()));
    }
}
