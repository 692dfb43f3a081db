//! The GPU back end's view of the program's work, which the real driver carries out.
//!
//! The program keeps the driver's own handles. The host checks see each allocation and operation as
//! they do on the CPU, and each context has a [`gpusan_gpu::Checker`] for its kernels.
//!
//! One lock guards the state, and it is never held while a call waits for the program's work. An
//! operation takes its place in the order only once the driver has it, so whatever a finished wait
//! covers has really run.

mod caller;
mod context;
mod foreign;
mod function;
pub mod graph;
pub mod image;
pub mod launch;
pub mod memory;
mod module;
mod pending;
mod private;
mod quarantine;
pub mod real;
pub mod stream;
mod transfer;
mod triton;
mod variables;
mod watcher;

use std::sync::Arc;

use gpusan_core::fault::{Fault, Gap};
use gpusan_core::protocol::Settings;
use gpusan_gpu::StopFlag;
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::caller::Caller;
pub use self::context::current as current_context;
use self::real::Status;
use crate::error::{Cause, Refusal};
use crate::model::reporter::Reporter;
use crate::model::{ContextId, HostChecks, Origin};

pub type Result<T = ()> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub enum Failure {
    /// The host checks kept the call from the driver.
    Refused(Refusal),
    /// The driver refused it. We may know better than its code says why.
    Driver(Status, Option<String>),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Failure::Refused(refusal)
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Failure::Driver(status, None)
    }
}

impl Failure {
    pub fn status(&self) -> Status {
        match self {
            Failure::Refused(refusal) => refusal.code.into(),
            Failure::Driver(status, _) => *status,
        }
    }

    /// The driver's refusal of a call that our own check had found fault with.
    fn explained(status: Status, ours: Refusal) -> Self {
        let reason = if let Cause::Misuse(reason) = ours.cause { Some(reason) } else { None };
        Failure::Driver(status, reason)
    }
}

pub struct Card {
    state: Mutex<State>,
    reporter: &'static Reporter,
    libraries: caller::Libraries,
    stop_flags: StopFlags,
}

/// Apart from the state, since whoever holds that may be waiting for a kernel.
type StopFlags = Arc<Mutex<FxHashMap<ContextId, StopFlag>>>;

pub struct State {
    pub host: HostChecks,
    settings: &'static Settings,
    reporter: &'static Reporter,
    contexts: FxHashMap<ContextId, context::Context>,
    /// By device.
    primaries: FxHashMap<i32, context::Primary>,
    streams: stream::Streams,
    pending: pending::Pending,
    quarantine: quarantine::Quarantine,
    modules: module::Modules,
    graphs: graph::Graphs,
    /// The code that has been listed as unchecked.
    warned: FxHashSet<Gap>,
    stop_flags: StopFlags,
}

impl Card {
    pub fn new(settings: &'static Settings, reporter: &'static Reporter) -> Self {
        let (contexts, primaries, streams, pending, quarantine, modules, graphs) =
            Default::default();
        let host = HostChecks::new(reporter, settings.checks.race);
        let stop_flags = StopFlags::default();
        let state = State {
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
            warned: FxHashSet::default(),
            stop_flags: stop_flags.clone(),
        };
        Self { state: Mutex::new(state), reporter, libraries: Default::default(), stop_flags }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

impl State {
    /// Warns of something that ran without some of the checks.
    pub fn report_gap(&self, what: String, origin: Origin) {
        self.host.report(Fault::Unchecked(Gap::Partial { what }), origin);
    }
}
