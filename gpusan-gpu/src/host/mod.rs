//! The host's side: what is known of each allocation, its shadows, and the setting up of each launch.

mod allocations;
mod bytes;
mod copies;
mod heap;
mod kernel;
mod launch;
mod log;
mod proofs;
mod setup;
mod survey;
mod table;
mod tensor_maps;
mod windows;

use std::sync::Arc;

use gpusan_core::fault::Object;
use gpusan_core::launch::Checks;

pub use self::allocations::TrackedAllocations;
pub use self::bytes::ByteSource;
pub use self::copies::{HolesOnCard, Rows, Snapshot};
use self::heap::HeapArena;
pub use self::heap::heap_block;
pub use self::kernel::{CheckedKernel, Compilation};
pub use self::launch::{CheckedLaunch, LaunchRequest, Prepared};
use self::log::LogReader;
pub use self::log::{RawFault, StopFlag};
use self::survey::Surveyor;
use self::table::Table;
use self::tensor_maps::ShapeTable;
pub use self::tensor_maps::TensorShapes;
pub use self::windows::WindowReach;
use crate::Limits;
use crate::device::{Device, LoadedCode, Result};

/// The checks' state for one context.
pub struct Checker {
    device: Arc<dyn Device>,
    /// The most that any launch will ask for.
    checks: Checks,
    pub(crate) allocations: TrackedAllocations,
    pub(crate) log: LogReader,
    launches: u64,
    transfer_kernel: Option<LoadedCode>,
    bytes_kernel: Option<LoadedCode>,
    /// The latest table of objects that a kernel needed, which the next is likely to need too.
    table: Option<Arc<Table>>,
    shape_table: Option<Arc<ShapeTable>>,
    surveyor: Surveyor,
    heap: Option<HeapArena>,
    /// Whether some kernel may have called the driver's `malloc`, whose blocks we never see.
    has_unseen_heap: bool,
    pub limits: Limits,
    pub tensor_shapes: TensorShapes,
}

impl Checker {
    pub fn new(device: Arc<dyn Device>, checks: Checks) -> Result<Self> {
        Ok(Self {
            log: LogReader::new(&device)?,
            device,
            checks,
            allocations: TrackedAllocations::default(),
            launches: 0,
            transfer_kernel: None,
            bytes_kernel: None,
            table: None,
            shape_table: None,
            tensor_shapes: TensorShapes::default(),
            surveyor: Surveyor::default(),
            heap: None,
            has_unseen_heap: false,
            limits: Limits::default(),
        })
    }

    pub fn stop_flag(&self) -> StopFlag {
        self.log.stop_flag()
    }

    /// Notes memory that kernels may reach, in place of any that it overlaps.
    pub fn add(&mut self, base: u64, object: Object, written: bool) {
        // A pointer into our own heap looks to the caller like one into an allocation of the driver's.
        let is_heap =
            |heap: &HeapArena| heap.arena.base < base + object.size && base < heap.arena.end();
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
            (allocation.init_shadow, allocation.race_shadow) = (None, None);
        }
    }

    /// Forgets an allocation, whose addresses may then be used again.
    pub fn remove(&mut self, base: u64) {
        self.allocations.0.remove(&base);
    }
}
