//! The emulated driver and its one device.
//!
//! One lock guards all of the driver's state. It is let go while work runs and while a call waits,
//! so what a call has looked up before either may be gone afterwards.

mod addresses;
pub mod capture;
pub mod command;
pub mod context;
pub mod event;
pub mod function;
pub mod graph;
mod handles;
mod kernel_host;
pub mod launch;
pub mod memory;
pub mod module;
mod piece;
pub mod pool;
pub mod profile;
mod queue;
pub mod routine;
mod scheduler;
mod stall;
pub mod stream;
pub mod thread;
pub mod transfer;
mod watchdog;

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpusan_core::protocol::Settings;
use parking_lot::{Condvar, Mutex, MutexGuard};

use self::handles::Table;
pub use self::handles::{
    EventId, FunctionHandle, GraphExecId, GraphId, LinkId, ModuleId, NodeId, new_handle,
};
use crate::model::reporter::Reporter;
use crate::model::{ContextId, HostChecks, PoolId, StreamId};

/// The CUDA version whose driver is emulated.
pub const DRIVER_VERSION: i32 = 13000;

pub struct Device {
    pub profile: profile::Profile,
    settings: &'static Settings,
    reporter: &'static Reporter,
    initialized: AtomicBool,
    state: Mutex<State>,
    /// Signalled when work starts, stalls or ends.
    progress: Condvar,
    /// Signalled when there is something for a worker.
    work: Condvar,
}

pub struct State {
    pub host: HostChecks,
    queue: queue::Queue,
    threads: thread::Threads,
    addresses: addresses::Addresses,
    primary: context::Primary,
    contexts: Table<ContextId, context::Context>,
    streams: Table<StreamId, stream::Stream>,
    events: Table<EventId, event::Event>,
    modules: Table<ModuleId, module::Module>,
    pub functions: Table<FunctionHandle, function::Function>,
    pub links: Table<LinkId, module::Link>,
    pub pools: Table<PoolId, pool::Pool>,
    /// The default pool and the current one, once they are needed.
    device_pools: Option<(PoolId, PoolId)>,
    pub graphs: Table<GraphId, graph::Graph>,
    pub executables: Table<GraphExecId, graph::Executable>,
    captures: Vec<capture::Capture>,
    watchdog: watchdog::Watchdog,
}

/// The driver's state, locked.
pub struct Driver {
    pub device: &'static Device,
    state: MutexGuard<'static, State>,
}

impl Device {
    pub fn new(settings: &'static Settings, reporter: &'static Reporter) -> Self {
        let state = State {
            host: HostChecks::new(reporter, settings.checks.race),
            queue: Default::default(),
            threads: Default::default(),
            addresses: Default::default(),
            primary: Default::default(),
            contexts: Table::new("context"),
            streams: Table::new("stream"),
            events: Table::new("event"),
            modules: Table::new("module or library"),
            functions: Table::new("function"),
            links: Table::new("link"),
            pools: Table::new("memory pool"),
            device_pools: None,
            graphs: Table::new("graph"),
            executables: Table::new("executable graph"),
            captures: Vec::new(),
            watchdog: Default::default(),
        };
        Self {
            profile: profile::Profile::new(settings.arch),
            settings,
            reporter,
            initialized: AtomicBool::new(false),
            state: Mutex::new(state),
            progress: Condvar::new(),
            work: Condvar::new(),
        }
    }

    pub fn initialize(&self) {
        self.initialized.store(true, Relaxed);
    }

    pub fn is_initialized(&self) -> bool {
        self.initialized.load(Relaxed)
    }

    pub fn lock(&'static self) -> Driver {
        Driver { device: self, state: self.state.lock() }
    }
}

impl Deref for Driver {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Driver {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}
