//! The view of device memory that a back end gets.

use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::definedness::Definedness;
use crate::fault::{BadAddress, Object};
use crate::image::ImageKind;
use crate::nan::FloatMarks;

/// Names one allocation, marked piece or module variable for the life of the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AllocationId(pub u64);

impl AllocationId {
    const UNMARKED: u64 = 1 << 63;
    const PAGE: u64 = 1 << 62;

    /// Stands for the stretch from this address to a pool's next marked piece.
    pub fn of_unmarked(start: u64) -> Self {
        Self(start | Self::UNMARKED)
    }

    /// For the page of a pool that the call with this number marked.
    pub fn of_page(call: u64) -> Self {
        Self(call | Self::PAGE)
    }

    /// A pointer into a page or an unmarked stretch may reach the rest of its pool.
    pub fn sets_bounds(self) -> bool {
        self.0 < Self::PAGE
    }

    /// Set for an unmarked stretch.
    pub fn unmarked_start(self) -> Option<u64> {
        self.0.checked_sub(Self::UNMARKED)
    }
}

/// Where an object lives and how it came to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum MemoryKind {
    Device,
    /// Pinned or registered host memory.
    Pinned,
    Managed,
    /// From the host's `malloc`, as one side of a copy.
    HostHeap,
    /// From a kernel's `malloc`.
    DeviceHeap,
    /// Addresses from `cuMemAddressReserve`, or a mapping among them.
    Reserved,
    /// A mapping that the device may only read.
    ReadOnlyMapping,
    /// A CUDA array, with all its levels.
    Array,
    /// A texture or surface object. It has no bytes, only a lifetime.
    Image(ImageKind),
    /// The value that decides what a conditional node of a graph runs.
    Condition,
    /// A `__device__` variable.
    GlobalVariable,
    /// A `__constant__` variable.
    Constant,
    Shared,
    DynamicShared,
    /// A function's frame.
    Local,
    /// A kernel's parameters.
    Parameter,
    /// What one `alloca` has given a thread.
    Alloca,
}

impl MemoryKind {
    /// Whether the host can store to it without a call that the runtime would see.
    #[inline]
    pub fn is_host_visible(self) -> bool {
        matches!(self, MemoryKind::Pinned | MemoryKind::Managed)
    }
}

/// The bytes of an allocation in this process, and which of them were written.
pub struct Storage {
    bytes: NonNull<u8>,
    len: u64,
    /// `None` for memory that always counts as initialised.
    pub definedness: Option<Definedness>,
    pub non_finite: FloatMarks,
    _owner: Box<dyn Any + Send + Sync>,
}

// SAFETY: the bytes are reached only through the raw pointer, and `_owner` keeps them mapped.
unsafe impl Send for Storage {}
// SAFETY: as for `Send`; whoever dereferences the pointer answers for that access.
unsafe impl Sync for Storage {}

impl Storage {
    /// # Safety
    ///
    /// `bytes` must be valid for reads and writes of `len` bytes until `owner` is dropped, and be
    /// congruent to the allocation's device address modulo 16. The rest of each aligned 16 bytes that
    /// it touches must be mapped too, as whole pages are.
    pub unsafe fn new(
        bytes: NonNull<u8>,
        len: u64,
        definedness: Option<Definedness>,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Self {
        Self { bytes, len, definedness, non_finite: FloatMarks::default(), _owner: owner }
    }

    /// Zeroed bytes on the heap, for an allocation whose address is a multiple of 16.
    pub fn on_heap(len: u64, definedness: Option<Definedness>) -> Self {
        let mut owner = vec![0u128; len.div_ceil(16) as usize];
        let bytes =
            NonNull::new(owner.as_mut_ptr().cast()).expect("a vector's pointer is not null");
        // SAFETY: moving the vector does not move its elements, which cover `len` aligned bytes.
        unsafe { Self::new(bytes, len, definedness, Box::new(owner)) }
    }

    /// Some of the bytes of `whole`, which it shares with their state.
    pub fn window(whole: &Arc<Storage>, bytes: Range<u64>) -> Self {
        assert!(bytes.start <= bytes.end && bytes.end <= whole.len, "a window left its storage");
        let state = whole.definedness.as_ref().map(|state| state.window(bytes.start));
        let non_finite = whole.non_finite.window(bytes.start);
        // SAFETY: the range lies within `whole`, which the window keeps alive.
        let window = unsafe {
            let first = whole.bytes.add(bytes.start as usize);
            Self::new(first, bytes.end - bytes.start, state, Box::new(whole.clone()))
        };
        Self { non_finite, ..window }
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.bytes.as_ptr()
    }

    #[inline]
    pub fn size(&self) -> u64 {
        self.len
    }
}

/// An allocation or module variable, as one launch sees it.
#[derive(Clone)]
pub struct Region {
    pub id: AllocationId,
    pub kind: MemoryKind,
    pub name: Option<Arc<str>>,
    /// The device address.
    pub base: u64,
    pub size: u64,
    /// `None` if it was freed before the launch was issued.
    pub storage: Option<Arc<Storage>>,
}

impl Region {
    pub fn object(&self) -> Object {
        let name = self.name.as_deref().map(str::to_owned);
        Object { kind: self.kind, size: self.size, name, allocation: Some(self.id) }
    }
}

/// What lies at a device address.
pub enum Lookup {
    /// The address is inside the region or just at its end.
    Within(Region),
    /// The address is in the gap beside the region.
    Near(Region),
    /// Memory of this process that the device cannot reach.
    PageableHost,
    /// Memory that the driver knows, and that this launch may not touch.
    Forbidden(BadAddress),
    Nothing,
}
