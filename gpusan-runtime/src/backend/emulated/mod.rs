//! The emulated driver and its devices, which are all alike.
//!
//! One lock guards all of the driver's state. It is let go while work runs and while a call waits,
//! so what a call has looked up before either may be gone afterwards.

mod addresses;
pub mod arrays;
pub mod capture;
mod cluster;
mod command;
mod conditional;
pub mod context;
pub mod event;
pub mod function;
pub mod graph;
mod handles;
pub mod image;
mod kernel_host;
mod launch;
pub mod memory;
pub mod module;
mod occupancy;
mod peers;
pub mod pool;
pub mod profile;
mod queue;
mod scheduler;
mod stall;
mod startup;
pub mod stream;
mod suballocation;
mod thread;
mod transfer;
pub mod virtual_memory;
mod watchdog;

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use gpusan_core::protocol::Settings;
use gpusan_types::signature::{KernelCode, KernelOutline};
use parking_lot::{Condvar, MappedMutexGuard, Mutex, MutexGuard};
use rustc_hash::FxHashMap;

use self::handles::HandleTable;
pub use self::stall::Deadlocks;
pub use self::startup::Startup;
use super::{ApiCall, Backend};
use crate::abi::Description;
use crate::abi::image::{ResourceDescription, TextureDescription};
use crate::error::Result;
use crate::model::clock::Seq;
use crate::model::graph::Graph;
use crate::model::leaks::{DriverMemory, ThreadRoots};
use crate::model::reporter::Reporter;
use crate::model::suballocations::MarkKind;
use crate::model::submit::Timing;
use crate::model::{
    ContextId, EventId, FunctionHandle, GraphExecId, GraphId, HostChecks, LinkId, ModuleId, NodeId,
    PoolId, StreamId,
};

/// The CUDA version whose driver is emulated.
pub const DRIVER_VERSION: i32 = 13000;

pub struct Device {
    pub profile: profile::Profile,
    settings: &'static Settings,
    reporter: &'static Reporter,
    pub startup: Startup,
    deadlocks: Deadlocks,
    state: Mutex<State>,
    /// Signalled when there is something for a worker.
    work: Condvar,
}

pub struct State {
    pub host: HostChecks,
    queue: queue::Queue,
    waiters: scheduler::Waiters,
    threads: thread::Threads,
    addresses: addresses::Addresses,
    /// By device.
    primaries: Vec<context::Primary>,
    /// The device of each context, also after its end. Those of device 0 are left out.
    homes: FxHashMap<ContextId, u32>,
    contexts: HandleTable<ContextId, context::Context>,
    streams: HandleTable<StreamId, stream::CudaStream>,
    events: HandleTable<EventId, event::CudaEvent>,
    modules: HandleTable<ModuleId, module::LoadedModule>,
    pub functions: HandleTable<FunctionHandle, function::LoadedFunction>,
    pub links: HandleTable<LinkId, module::Linker>,
    pub pools: HandleTable<PoolId, pool::MemoryPool>,
    /// Each device's default pool and its current one, once they are needed.
    device_pools: FxHashMap<u32, (PoolId, PoolId)>,
    physical: FxHashMap<u64, virtual_memory::PhysicalMemory>,
    /// What each texture and surface was created from, by its handle. Those count up from 1, as a card's do.
    image_descriptions: FxHashMap<u64, (ResourceDescription, Option<TextureDescription>)>,
    last_image: u64,
    conditions: FxHashMap<u64, conditional::Condition>,
    pub graphs: HandleTable<GraphId, Graph>,
    pub executables: HandleTable<GraphExecId, graph::Executable>,
    captures: Vec<capture::StreamCapture>,
    watchdog: watchdog::Watchdog,
    /// Whether a module has loaded that `ptxas` could not judge, which is said once.
    has_unjudged_module: bool,
}

/// The driver's state, locked.
pub struct Driver {
    pub device: &'static Device,
    state: MutexGuard<'static, State>,
}

impl Device {
    pub fn new(
        settings: &'static Settings,
        reporter: &'static Reporter,
        startup: Startup,
        deadlocks: Deadlocks,
    ) -> Self {
        let primaries = Vec::from_iter((0..settings.devices).map(|_| context::Primary::default()));
        let state = State {
            host: HostChecks::new(reporter, settings.checks.race),
            queue: Default::default(),
            waiters: scheduler::Waiters::default(),
            threads: Default::default(),
            addresses: Default::default(),
            homes: primaries.iter().map(|primary| primary.id).zip(0..).skip(1).collect(),
            primaries,
            contexts: HandleTable::new("context"),
            streams: HandleTable::new("stream"),
            events: HandleTable::new("event"),
            modules: HandleTable::new("module or library"),
            functions: HandleTable::new("function"),
            links: HandleTable::new("link"),
            pools: HandleTable::new("memory pool"),
            device_pools: Default::default(),
            physical: Default::default(),
            image_descriptions: Default::default(),
            last_image: 0,
            conditions: Default::default(),
            graphs: HandleTable::new("graph"),
            executables: HandleTable::new("executable graph"),
            captures: Vec::new(),
            watchdog: Default::default(),
            has_unjudged_module: false,
        };
        Self {
            profile: profile::Profile::new(settings.arch),
            settings,
            reporter,
            startup,
            deadlocks,
            state: Mutex::new(state),
            work: Condvar::new(),
        }
    }

    pub fn lock(&'static self) -> Driver {
        Driver { device: self, state: self.state.lock() }
    }
}

impl Backend for Device {
    fn host(&'static self) -> MappedMutexGuard<'static, HostChecks> {
        MutexGuard::map(self.state.lock(), |state| &mut state.host)
    }

    fn submit(
        &'static self,
        stream: StreamId,
        timing: Timing,
        what: Result<Description>,
        call: &ApiCall,
    ) -> Result {
        let (site, mut driver) = (call.site(), self.enter()?);
        let stream = driver.stream(stream)?;
        if let Ok(Description::Command(command)) = &what {
            driver.check_not_array(command)?;
        }
        // Only a launch can be refused here, and a capture that lacks it is of no use.
        let command = driver.command(what?, Some(stream.context));
        let command = command.inspect_err(|_| _ = driver.forbid_if_captured(stream))?;
        driver.submit(stream, command, site, timing)
    }

    fn outline(&'static self, function: FunctionHandle) -> Option<KernelOutline> {
        let state = self.state.lock();
        let source = &state.functions.get(function).ok()?.kernel.source;
        let code = KernelCode::Ptx(source.code.clone(), source.id);
        Some(KernelOutline { name: source.name.clone(), code })
    }

    fn set_node(
        &'static self,
        within: GraphExecId,
        node: NodeId,
        what: Result<Description>,
        call: &ApiCall,
    ) -> Result {
        self.enter()?.set_node(Some(within), node, what?, call.site())
    }

    fn mark(&'static self, address: u64, bytes: u64, role: MarkKind, call: &ApiCall) -> Result {
        self.lock().mark(address, bytes, role, call.site())
    }

    fn release(&'static self, address: u64, call: &ApiCall) -> Result {
        let mut driver = self.lock();
        driver.host.release(address, call.site()).map(|()| driver.retire())
    }

    fn wake(&'static self) {
        self.host().wake();
    }

    fn settle(&'static self, patience: Duration, leaks: Option<(Seq, ThreadRoots)>) -> Seq {
        let mut driver = self.lock();
        driver.drain(patience);
        driver.host.flush();
        if let Some((since, roots)) = leaks {
            driver.host.check_leaks(since, roots, &DriverMemory::default());
            self.reporter.flush();
        }
        driver.host.order.next_seq()
    }

    fn end_work(&'static self) {
        if !self.reporter.is_dormant() {
            self.lock().drain_at_exit();
        }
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
