//! Checks kernels on a real device, by rewriting their PTX and decoding what they record.
//!
//! The program's module is loaded as it is. When a kernel is first launched, a checked twin of it is
//! compiled alone, with its callees inlined, and launched in its place. The twin takes the bounds
//! and shadows of its pointers as extra parameters, and is specialised on which of them exist.
//!
//! The caller tells a [`Checker`] of every allocation, copy and launch, and supplies a [`Device`].

mod allocations;
mod code;
mod decode;
mod definedness;
mod device;
mod heap;
mod kernel;
mod launch;
mod layout;
mod log;
mod placement;
mod plan;
mod program;
mod rewrite;
mod support;
mod variant;

use std::collections::HashSet;
use std::sync::Arc;

use gpusan_core::fault::Object;
use gpusan_core::launch::Checks;
use gpusan_core::memory::AllocationId;

use self::allocations::Allocations;
pub use self::decode::Findings;
pub use self::definedness::{Rows, Snapshot};
use self::device::{Buffer, Loaded};
pub use self::device::{Code, Device, DeviceError, Dispatch, Result, Stream};
use self::heap::Heap;
pub use self::kernel::{Compilation, Kernel};
pub use self::launch::{Prepared, Request, Running};
use self::log::Log;
pub use self::log::StopFlag;
pub use self::placement::{Limits, Placement};

/// The checks' state for one context.
pub struct Checker {
    device: Arc<dyn Device>,
    /// The most that any launch will ask for.
    checks: Checks,
    allocations: Allocations,
    log: Log,
    launches: u64,
    transfer_kernel: Option<Loaded>,
    /// The latest table of objects that a kernel needed, which the next is likely to need too.
    table: Option<(Vec<u8>, Arc<Buffer>)>,
    heap: Option<Heap>,
    /// Whether some kernel may have called the driver's `malloc`, whose blocks we never see.
    has_unseen_heap: bool,
    /// The allocations in which a reported fault may have left bytes unwritten.
    holed: HashSet<AllocationId>,
    pub limits: Limits,
}

impl Checker {
    pub fn new(device: Arc<dyn Device>, checks: Checks) -> Result<Self> {
        Ok(Self {
            log: Log::new(&device)?,
            device,
            checks,
            allocations: Allocations::default(),
            launches: 0,
            transfer_kernel: None,
            table: None,
            heap: None,
            has_unseen_heap: false,
            holed: HashSet::new(),
            limits: Limits::default(),
        })
    }

    pub fn stop_flag(&self) -> StopFlag {
        self.log.stop_flag()
    }

    /// Notes memory that kernels may reach, in place of any that it overlaps.
    pub fn add(&mut self, base: u64, object: Object, written: bool) {
        // The driver describes our heap, if a launch is given a pointer into it.
        let is_heap = |heap: &Heap| heap.arena.base < base + object.size && base < heap.arena.end();
        if !self.heap.as_ref().is_some_and(is_heap) {
            self.allocations.add(base, object, written || !self.checks.init);
        }
    }

    /// Notes that a free was issued: launches issued from now on may not use the memory.
    pub fn mark_freed(&mut self, base: u64) {
        if let Some(allocation) = self.allocations.0.get_mut(&base) {
            allocation.is_freed = true;
        }
    }

    /// Lets go of a freed allocation's shadows, once the work issued before its free has finished.
    pub fn release(&mut self, base: u64) {
        if let Some(allocation) = self.allocations.0.get_mut(&base).filter(|found| found.is_freed) {
            (allocation.states, allocation.cells) = (None, None);
        }
    }

    /// Forgets an allocation, whose addresses may then be used again.
    pub fn remove(&mut self, base: u64) {
        self.allocations.0.remove(&base);
    }
}
