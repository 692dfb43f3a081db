//! The host's side of the heap from which checked kernels allocate. `device/heap.h` has the method.

use std::mem::offset_of;
use std::sync::Arc;

use gpusan_core::fault::Object;
use gpusan_core::launch::Checks;
use gpusan_core::memory::MemoryKind;

use super::Checker;
use super::allocations::TrackedAllocation;
use crate::abi::memory::{Descriptor, FREED_BLOCK, GRANULE, HEAP_BLOCK, Heap, WORD};
use crate::device::{Buffer, Device, Result, Stream};

/// Blocks have headers and few sizes, and freed ones lie unused for a while.
const ARENA_PER_BYTE: u64 = 4;
const LARGEST_ARENA: u64 = 256 << 20;

pub struct HeapArena {
    /// A [`Heap`].
    control: Arc<Buffer>,
    _memory: Arc<Buffer>,
    pub arena: TrackedAllocation,
}

fn heap_object(size: u64) -> Object {
    Object { kind: MemoryKind::DeviceHeap, size, name: None, allocation: None }
}

impl HeapArena {
    /// It is made for a launch.
    pub fn new(
        device: &Arc<dyn Device>,
        limit: u64,
        checks: Checks,
        stream: Stream,
        launch: u64,
    ) -> Result<Self> {
        let (size, granule) =
            (limit.saturating_mul(ARENA_PER_BYTE).min(LARGEST_ARENA), GRANULE.into());
        let memory = Buffer::new(device, size + granule, 0)?;
        let base = memory.address.next_multiple_of(granule);
        let mut arena = TrackedAllocation::new(base, heap_object(size), true);
        let mut descriptor = Descriptor::global(base, size);
        if checks.init {
            descriptor.init_shadow = arena.init_shadow(device)?.address.into();
        }
        if checks.race {
            descriptor.race_shadow =
                arena.race_shadow(device, stream, launch, WORD)?.address.into();
        }
        let headers = size_of::<u32>() as u64 * size.div_ceil(granule);
        let control = Buffer::new(device, offset_of!(Heap, headers) as u64 + headers, 0)?;
        device.write(control.address + offset_of!(Heap, arena) as u64, descriptor.bytes())?;
        device.write(control.address + offset_of!(Heap, limit) as u64, &limit.to_le_bytes())?;
        Ok(Self { control, _memory: memory, arena })
    }

    pub fn address(&self) -> u64 {
        self.control.address
    }

    /// Comes before a launch that may reach its blocks.
    pub fn prepare(&mut self, device: &Arc<dyn Device>, stream: Stream, launch: u64) -> Result<()> {
        if self.arena.init_shadow.is_some() {
            self.arena.init_shadow(device)?;
        }
        if self.arena.race_shadow.is_some() {
            self.arena.race_shadow(device, stream, launch, WORD)?;
        }
        Ok(())
    }
}

impl Checker {
    /// Whether an address is in the heap from which checked kernels allocate.
    pub fn is_in_heap(&self, address: u64) -> bool {
        self.heap
            .as_ref()
            .is_some_and(|heap| (heap.arena.base..heap.arena.end()).contains(&address))
    }
}

/// The block that a record names with this id, and whether it was freed.
pub fn heap_block(id: u32) -> Option<(Object, bool)> {
    let size = u64::from(id & !(HEAP_BLOCK | FREED_BLOCK));
    (id & HEAP_BLOCK != 0 && size <= LARGEST_ARENA)
        .then(|| (heap_object(size), id & FREED_BLOCK != 0))
}
