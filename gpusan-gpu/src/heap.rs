//! The host's side of the heap from which checked kernels allocate. `device/heap.h` has the method.

use std::sync::Arc;

use gpusan_core::fault::Object;
use gpusan_core::launch::Checks;
use gpusan_core::memory::MemoryKind;

use crate::allocations::Allocation;
use crate::device::{Buffer, Device, Result, Stream};
use crate::layout::{ObjectRecord, heap};

/// Blocks have headers and few sizes, and freed ones lie unused for a while.
const ARENA_PER_BYTE: u64 = 4;
const LARGEST_ARENA: u64 = 256 << 20;

pub struct Heap {
    /// A `struct Heap`.
    control: Arc<Buffer>,
    _memory: Arc<Buffer>,
    pub arena: Allocation,
}

impl Heap {
    /// It is made for a launch.
    pub fn new(
        device: &Arc<dyn Device>,
        limit: u64,
        checks: Checks,
        stream: Stream,
        launch: u64,
    ) -> Result<Self> {
        let size = limit.saturating_mul(ARENA_PER_BYTE).min(LARGEST_ARENA);
        let memory = Buffer::new(device, size + heap::GRANULE, 0)?;
        let base = memory.address.next_multiple_of(heap::GRANULE);
        let object = Object { kind: MemoryKind::DeviceHeap, size, name: None, allocation: None };
        let mut arena = Allocation::new(base, object, true);
        let mut record = ObjectRecord { base, size, ..ObjectRecord::default() };
        if checks.init {
            record.states = arena.states(device)?.address;
        }
        if checks.race {
            record.cells = arena.cells(device, stream, launch)?.address;
        }
        let headers = size_of::<u32>() as u64 * size.div_ceil(heap::GRANULE);
        let control = Buffer::new(device, heap::HEADERS + headers, 0)?;
        let start: Vec<u8> = record.bytes().chain(limit.to_le_bytes()).collect();
        device.write(control.address, &start)?;
        Ok(Self { control, _memory: memory, arena })
    }

    pub fn address(&self) -> u64 {
        self.control.address
    }

    /// Comes before a launch that may reach its blocks.
    pub fn prepare(&mut self, device: &Arc<dyn Device>, stream: Stream, launch: u64) -> Result<()> {
        if self.arena.states.is_some() {
            self.arena.states(device)?;
        }
        if self.arena.cells.is_some() {
            self.arena.cells(device, stream, launch)?;
        }
        Ok(())
    }
}

/// The block that a record names with this id, and whether it was freed.
pub fn block(id: u32) -> Option<(Object, bool)> {
    let size = u64::from(id & !(heap::BLOCK | heap::FREED));
    let object = Object { kind: MemoryKind::DeviceHeap, size, name: None, allocation: None };
    (id & heap::BLOCK != 0 && size <= LARGEST_ARENA).then_some((object, id & heap::FREED != 0))
}
