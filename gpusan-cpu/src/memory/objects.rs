//! The objects that a launch has met, each with its bounds.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use gpusan_core::fault::{self, BadAddress};
use gpusan_core::launch::{Launch, LaunchHost};
use gpusan_core::memory::{AllocationId, Lookup, MemoryKind, Region, Storage};
use rustc_hash::FxHashMap;

use super::bytes::Bytes;
use crate::address::{PARAMETER_WINDOW, SHARED_WINDOW};
use crate::lock;
use crate::program::Program;

/// Below this an address is a null pointer plus an index, and a value is no pointer.
pub const LOWEST_POINTER: u64 = 1 << 22;

const RESERVED_SHARED_BYTES: u32 = 1024;

pub struct MemoryObject {
    /// Its generic address.
    pub base: u64,
    pub description: fault::Object,
    /// `None` for shared memory, which each block has for itself.
    pub global: Option<GlobalBytes>,
    /// Set if another object ends where this one starts. A pointer to that address may be meant for
    /// either, so it is tagged with a *seam*: a stand-in object, whose index this holds once made.
    abuts: Option<OnceLock<usize>>,
    /// Set for a seam: the objects before and after it.
    pub sides: Option<[usize; 2]>,
    /// Set for a view, which has only bounds: the object whose bytes it covers.
    pub buffer: Option<usize>,
}

pub struct GlobalBytes {
    storage: Option<Arc<Storage>>,
    is_freed_by_kernel: AtomicBool,
}

impl GlobalBytes {
    fn new(storage: Option<Arc<Storage>>) -> Self {
        Self { storage, is_freed_by_kernel: false.into() }
    }

    /// `None` once it is freed.
    #[inline(always)]
    pub fn storage(&self) -> Option<&Storage> {
        self.storage.as_deref().filter(|_| !self.is_freed_by_kernel.load(Relaxed))
    }

    pub fn free(&self) {
        self.is_freed_by_kernel.store(true, Relaxed);
    }
}

impl MemoryObject {
    fn new(base: u64, description: fault::Object, global: Option<GlobalBytes>) -> Self {
        Self { base, description, global, abuts: None, sides: None, buffer: None }
    }

    #[inline(always)]
    pub fn size(&self) -> u64 {
        self.description.size
    }
}

/// The shared variables come first, then the dynamic and the reserved shared memory.
pub struct Objects {
    /// Boxed, since the list makes room for 32 at once, which would weigh on a short launch.
    all: boxcar::Vec<Box<MemoryObject>>,
    /// The bytes of each of those within shared memory.
    pub shared: Vec<Range<u64>>,
    /// Cooperative groups keep their own state there, with unwritten bits and lanes that race.
    pub reserved: Option<usize>,
    indices: Mutex<FxHashMap<AllocationId, usize>>,
    parameters: OnceLock<usize>,
}

/// A worker's own map from addresses to the objects that it has met.
#[derive(Default)]
pub struct KnownObjects(BTreeMap<u64, usize>);

/// What an address in global memory is close to.
pub enum Proximity {
    Within(usize),
    Near(usize),
    Nothing(BadAddress),
}

impl Objects {
    pub fn new(program: &Program, launch: &Launch) -> Self {
        let layout = &program.shared;
        let fixed = layout
            .variables
            .iter()
            .map(|(id, bytes)| (MemoryKind::Shared, Some(*id), bytes.start, bytes.len() as u32));
        let dynamic = layout.dynamic.first().map(|&id| {
            (MemoryKind::DynamicShared, Some(id), layout.dynamic_start, launch.dynamic_shared_bytes)
        });
        let after_dynamic = (layout.dynamic_start + launch.dynamic_shared_bytes)
            .next_multiple_of(RESERVED_SHARED_BYTES);
        let reserved = (
            MemoryKind::Shared,
            None,
            after_dynamic + RESERVED_SHARED_BYTES,
            RESERVED_SHARED_BYTES,
        );
        let reserved = program.traits.uses_reserved_shared.then_some(reserved);
        let (all, mut shared) = (boxcar::Vec::new(), Vec::new());
        for (kind, variable, start, size) in fixed.chain(dynamic).chain(reserved) {
            let (start, size) = (u64::from(start), u64::from(size));
            let name = variable.map(|id| program.module.variables[id].name.clone());
            let description = fault::Object { kind, size, name, allocation: None };
            all.push(Box::new(MemoryObject::new(SHARED_WINDOW + start, description, None)));
            shared.push(start..start + size);
        }
        Self {
            all,
            reserved: reserved.map(|_| shared.len() - 1),
            shared,
            indices: Mutex::default(),
            parameters: OnceLock::new(),
        }
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> &MemoryObject {
        &self.all[index]
    }

    /// The objects from this index on.
    pub fn from(&self, first: usize) -> impl Iterator<Item = &MemoryObject> {
        (first..).map_while(|index| self.all.get(index).map(|object| &**object))
    }

    fn push(&self, object: MemoryObject) -> usize {
        self.all.push(Box::new(object))
    }

    /// The size of a block's shared memory, in whole words, with the gaps between its objects.
    pub fn shared_bytes(&self) -> usize {
        self.shared.last().map_or(0, |last| last.end.next_multiple_of(4) as usize)
    }

    /// The shared object that is closest to an offset.
    pub fn nearest_shared(&self, offset: u32) -> Option<usize> {
        let offset = i64::from(offset as i32);
        let distance =
            |bytes: &Range<u64>| (bytes.start as i64 - offset).max(offset - bytes.end as i64);
        (0..self.shared.len()).min_by_key(|&index| distance(&self.shared[index]))
    }

    /// The kernel's parameters as memory, for kernels that take their address.
    pub fn parameters(&self, bytes: &[u8]) -> usize {
        *self.parameters.get_or_init(|| {
            let size = bytes.len() as u64;
            let storage = Storage::on_heap(size, None);
            Bytes::of_storage(&storage).write(0, bytes);
            let description =
                fault::Object { kind: MemoryKind::Parameter, size, name: None, allocation: None };
            let global = Some(GlobalBytes::new(Some(Arc::new(storage))));
            self.push(MemoryObject::new(PARAMETER_WINDOW, description, global))
        })
    }

    pub fn find_global(
        &self,
        address: u64,
        known: &mut KnownObjects,
        host: &dyn LaunchHost,
    ) -> Proximity {
        if let Some((base, &index)) = known.0.range(..=address).next_back()
            && address - base < self.get(index).size()
        {
            return Proximity::Within(index);
        }
        let (region, found): (_, fn(usize) -> Proximity) = match host.lookup(address) {
            Lookup::Within(region) => (region, Proximity::Within),
            Lookup::Near(region) => (region, Proximity::Near),
            _ if (address as i64).unsigned_abs() < LOWEST_POINTER => {
                return Proximity::Nothing(BadAddress::Null);
            }
            Lookup::PageableHost => return Proximity::Nothing(BadAddress::PageableHost),
            Lookup::Forbidden(why) => return Proximity::Nothing(why),
            Lookup::Nothing => return Proximity::Nothing(BadAddress::Unmapped),
        };
        let base = region.base;
        let index = *lock(&self.indices).entry(region.id).or_insert_with(|| self.add(region, host));
        known.0.insert(base, index);
        found(index)
    }

    /// What sets the bounds of a pointer that lies within an object, if anything does.
    pub fn bounds_of(
        &self,
        index: usize,
        pointer: u64,
        known: &mut KnownObjects,
        host: &dyn LaunchHost,
    ) -> Option<usize> {
        let object = self.get(index);
        if object.description.allocation.is_some_and(|id| !id.sets_bounds()) {
            return None;
        }
        let Some(seam) = object.abuts.as_ref().filter(|_| pointer == object.base) else {
            return Some(index);
        };
        let Proximity::Within(before) = self.find_global(pointer - 1, known, host) else {
            return None;
        };
        let sides = Some([before, index]);
        let new = || MemoryObject {
            sides,
            ..MemoryObject::new(pointer, object.description.clone(), None)
        };
        Some(*seam.get_or_init(|| self.push(new())))
    }

    /// Adds a view of the object with this index, if it covers a part of one that is live.
    pub fn add_view(&self, index: usize, pointer: u64, size: u64) -> Option<usize> {
        let buffer = self.get(index).sides.map_or(index, |[_, after]| after);
        let whole = self.get(buffer);
        whole.global.as_ref()?.storage()?;
        // An empty view at the buffer's end is how Rust gives an end pointer, which may reach back.
        let rest = whole.size() - (pointer - whole.base);
        let is_part = size < whole.size() && size <= rest && rest > 0;
        let description = fault::Object { size, ..whole.description.clone() };
        let view =
            MemoryObject { buffer: Some(buffer), ..MemoryObject::new(pointer, description, None) };
        is_part.then(|| self.push(view))
    }

    fn add(&self, region: Region, host: &dyn LaunchHost) -> usize {
        let abuts = matches!(
            host.lookup(region.base.wrapping_sub(1)),
            Lookup::Within(before) if before.base + before.size == region.base && before.id.sets_bounds()
        );
        let description = region.object();
        let global = Some(GlobalBytes::new(region.storage));
        let abuts = abuts.then(OnceLock::new);
        self.push(MemoryObject { abuts, ..MemoryObject::new(region.base, description, global) })
    }
}
