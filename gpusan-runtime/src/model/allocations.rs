//! Every allocation, live or lately freed, and the checks of accesses and frees against them.
//!
//! Whether an operation finds an allocation live goes by the order of the calls, not by when the
//! operation runs. So an allocation keeps its storage until all work issued before its free is done.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use gpusan_core::fault::{Access, BadAddress, BadFree, Fault, Object};
use gpusan_core::memory::{AllocationId, Lookup, MemoryKind, Region, Storage};
use rustc_hash::FxHashMap;

use super::clock::Seq;
use super::mappings::Mappings;
use super::suballocations::Suballocations;
use super::{CallSite, ContextId, PoolId};
use crate::error::{Code, Refusal};
use crate::os::mapping;

/// How many freed allocations are remembered. A pointer to an older one is an invalid address.
const QUARANTINE: usize = 1 << 16;
const NULL_PAGE: u64 = 1 << 16;
/// Above every address of the host and of a card.
const PLACELESS: u64 = 0x5a << 56;

/// What made an allocation, which decides what must free it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Plain,
    StreamOrdered(PoolId),
    Pinned {
        flags: u32,
    },
    Registered {
        flags: u32,
    },
    /// On a card, memory that came by a way that we do not follow.
    Mapped,
    /// Addresses from `cuMemAddressReserve`.
    Reserved,
    /// Memory from `cuMemCreate`. Its address serves only as its handle.
    Physical,
    Array,
    MipmappedArray,
    /// A texture or surface object.
    Image,
    DeviceHeap,
    Variable,
}

/// The ways to give memory back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    Free,
    FreeHost,
    Unregister,
    Unmap,
    FreeAddresses,
    DropHandle,
    DestroyArray,
    DestroyMipmappedArray,
    DestroyImage,
    DeviceFree,
    Unload,
}

impl Family {
    fn release(self) -> Release {
        match self {
            Family::Plain | Family::StreamOrdered(_) => Release::Free,
            Family::Pinned { .. } => Release::FreeHost,
            Family::Registered { .. } => Release::Unregister,
            Family::Mapped => Release::Unmap,
            Family::Reserved => Release::FreeAddresses,
            Family::Physical => Release::DropHandle,
            Family::Array => Release::DestroyArray,
            Family::MipmappedArray => Release::DestroyMipmappedArray,
            Family::Image => Release::DestroyImage,
            Family::DeviceHeap => Release::DeviceFree,
            Family::Variable => Release::Unload,
        }
    }

    /// Whether it is a leak never to give such memory back.
    pub fn must_be_released(self) -> bool {
        !matches!(self, Family::Registered { .. } | Family::Variable)
    }
}

impl Release {
    fn function(self) -> &'static str {
        match self {
            Release::Free => "cuMemFree",
            Release::FreeHost => "cuMemFreeHost",
            Release::Unregister => "cuMemHostUnregister",
            Release::Unmap => "cuMemUnmap",
            Release::FreeAddresses => "cuMemAddressFree",
            Release::DropHandle => "cuMemRelease",
            Release::DestroyArray => "cuArrayDestroy",
            Release::DestroyMipmappedArray => "cuMipmappedArrayDestroy",
            Release::DestroyImage => "cuTexObjectDestroy",
            Release::DeviceFree => "free in a kernel",
            Release::Unload => "cuModuleUnload",
        }
    }
}

/// An allocation to be made.
pub struct NewAllocation {
    pub size: u64,
    pub kind: MemoryKind,
    pub family: Family,
    pub context: ContextId,
    pub call: CallSite,
    pub name: Option<Arc<str>>,
}

impl NewAllocation {
    pub fn new(
        size: u64,
        kind: MemoryKind,
        family: Family,
        context: ContextId,
        call: CallSite,
    ) -> Self {
        Self { size, kind, family, context, call, name: None }
    }
}

pub struct Allocation {
    /// Its id is the [`Seq`] of the call that made it.
    pub region: Region,
    /// How far on either side no other allocation lies.
    pub margin: u64,
    pub family: Family,
    pub context: ContextId,
    pub allocated: CallSite,
    pub freed: Option<(Seq, CallSite)>,
    /// Whether the program still has to free it.
    pub owed: bool,
    /// Whether synchronous copies and memsets of it always wait for their end.
    pub syncs_memops: bool,
}

impl Allocation {
    pub fn is_placeless(&self) -> bool {
        self.region.base >= PLACELESS
    }

    pub fn end(&self) -> u64 {
        self.region.base + self.region.size
    }

    fn as_of(&self, seq: Seq) -> Region {
        let is_gone = self.freed.as_ref().is_some_and(|(freed, _)| *freed < seq);
        let mut region = self.region.clone();
        region.storage.take_if(|_| is_gone);
        region
    }
}

/// One side of a copy or memset.
#[derive(Clone)]
pub enum Backing {
    Allocated { region: Region, offset: u64 },
    Pageable { address: u64 },
}

#[derive(Default)]
pub struct Allocations {
    pub suballocations: Suballocations,
    pub mappings: Mappings,
    by_id: FxHashMap<AllocationId, Allocation>,
    /// A graph's allocation has the same address on each launch.
    by_address: BTreeSet<(u64, AllocationId)>,
    /// Freed, but perhaps still in use by earlier work.
    retiring: VecDeque<(Seq, AllocationId)>,
    quarantine: VecDeque<AllocationId>,
    placeless_bytes: u64,
    device_bytes: u64,
    context_bytes: FxHashMap<ContextId, u64>,
    pool_bytes: FxHashMap<PoolId, u64>,
}

/// Later than every call.
pub const NOW: Seq = Seq(u64::MAX);

impl Allocations {
    /// Records what the call `seq` has allocated at `base`. Only what `is_owed` can leak.
    pub fn insert(
        &mut self,
        NewAllocation { size, kind, family, context, call, name }: NewAllocation,
        seq: Seq,
        (base, margin): (u64, u64),
        storage: Storage,
        is_owed: bool,
    ) -> Region {
        let (id, storage) = (AllocationId(seq.0), Some(Arc::new(storage)));
        let region = Region { id, kind, name, base, size, storage };
        let (owed, allocated, freed) = (is_owed && family.must_be_released(), call, None);
        let allocation = Allocation {
            region: region.clone(),
            margin,
            family,
            context,
            allocated,
            freed,
            owed,
            syncs_memops: false,
        };
        self.device_bytes += device_bytes(&region);
        *self.context_bytes.entry(context).or_default() += device_bytes(&region);
        if let Family::StreamOrdered(pool) = family {
            *self.pool_bytes.entry(pool).or_default() += size;
        }
        self.by_address.insert((base, id));
        self.by_id.insert(id, allocation);
        region
    }

    /// Records something whose bytes no address leads to, at addresses that stand for it.
    pub fn insert_placeless(&mut self, request: NewAllocation, seq: Seq) -> Region {
        let base = PLACELESS + self.placeless_bytes;
        self.placeless_bytes += request.size.next_multiple_of(NULL_PAGE) + NULL_PAGE;
        self.insert(request, seq, (base, 0), Storage::on_heap(0, None), false)
    }

    pub fn get(&self, id: AllocationId) -> Option<&Allocation> {
        self.by_id.get(&id)
    }

    /// The calls that made an allocation or a piece, and that freed it.
    pub fn history(&self, id: AllocationId) -> Option<(&CallSite, Option<&CallSite>)> {
        if let Some(history) = self.mappings.history(id) {
            return Some(history);
        }
        let of_piece = || self.suballocations.get(id).map(|piece| (&piece.marked, &piece.released));
        let (made, freed) =
            self.get(id).map(|found| (&found.allocated, &found.freed)).or_else(of_piece)?;
        Some((made, freed.as_ref().map(|(_, call)| call)))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Allocation> {
        self.by_id.values()
    }

    /// The bytes of live allocations on the device.
    pub fn device_bytes(&self) -> u64 {
        self.device_bytes
    }

    /// The same for one context.
    pub fn context_bytes(&self, context: ContextId) -> u64 {
        self.context_bytes.get(&context).copied().unwrap_or(0)
    }

    pub fn pool_bytes(&self, pool: PoolId) -> u64 {
        self.pool_bytes.get(&pool).copied().unwrap_or(0)
    }

    /// The allocation that starts last at or before `address`, as the call `seq` sees it.
    fn at_or_before(&self, address: u64, seq: Seq) -> Option<&Allocation> {
        let &(base, newest) =
            self.by_address.range(..=(address, AllocationId(NOW.0))).next_back()?;
        let made_by_then = (base, AllocationId(0))..=(base, AllocationId(seq.0));
        let id = if newest.0 <= seq.0 {
            newest
        } else {
            self.by_address.range(made_by_then).next_back().map_or(newest, |entry| entry.1)
        };
        self.get(id)
    }

    fn after(&self, address: u64) -> Option<&Allocation> {
        self.get(self.by_address.range((address, AllocationId(NOW.0))..).next()?.1)
    }

    /// The live allocation that holds the byte at `address`.
    pub fn live_at(&self, address: u64) -> Option<&Allocation> {
        self.at_or_before(address, NOW)
            .filter(|found| found.freed.is_none() && address < found.end())
    }

    /// The last allocation, live or remembered, that overlaps the range.
    pub fn overlapping(&self, start: u64, len: u64) -> Option<&Allocation> {
        let last = start.saturating_add(len - 1);
        self.at_or_before(last, NOW).filter(|found| start < found.end())
    }

    pub fn overlaps(&self, start: u64, len: u64) -> bool {
        self.overlapping(start, len).is_some()
    }

    /// The allocation that holds the address, or has it in its margin.
    pub fn nearest(&self, address: u64, seq: Seq) -> Option<&Allocation> {
        let before = self.at_or_before(address, seq);
        before.filter(|found| address <= found.end() + found.margin).or_else(|| {
            self.after(address).filter(|found| found.region.base - address <= found.margin)
        })
    }

    /// What the launch `seq` finds at an address.
    pub fn lookup(&self, address: u64, seq: Seq) -> Lookup {
        let region = |found: &Allocation| self.suballocations.tile(found.as_of(seq), address, seq);
        match self.nearest(address, seq) {
            Some(found) if (found.region.base..=found.end()).contains(&address) => {
                Lookup::Within(region(found))
            }
            Some(found) => Lookup::Near(region(found)),
            None if is_pageable(address, 1) => Lookup::PageableHost,
            None => Lookup::Nothing,
        }
    }

    /// Checks a call's access to the bytes from `address` on.
    #[allow(clippy::result_large_err, reason = "callers box the fault at once")]
    pub fn place(
        &self,
        address: u64,
        access: Access,
        may_be_pageable: bool,
    ) -> Result<Backing, Fault> {
        self.place_as_of(NOW, address, access, may_be_pageable)
    }

    /// The same for the call `seq`, which does not see the frees that came after it.
    #[allow(clippy::result_large_err, reason = "callers box the fault at once")]
    pub fn place_as_of(
        &self,
        seq: Seq,
        address: u64,
        access: Access,
        may_be_pageable: bool,
    ) -> Result<Backing, Fault> {
        let is_pageable_side = |found: &&Allocation| {
            // The program's own memory goes on beyond a part of it that is registered.
            matches!(found.family, Family::Registered { .. })
                && may_be_pageable
                && address == found.end()
        };
        let Some(found) = self.nearest(address, seq).filter(|found| !is_pageable_side(found))
        else {
            let why = match is_pageable(address, access.bytes) {
                true if may_be_pageable => return Ok(Backing::Pageable { address }),
                true => BadAddress::PageableHost,
                false if address < NULL_PAGE => BadAddress::Null,
                false => BadAddress::Unmapped,
            };
            return Err(Fault::InvalidAddress { access, address, why });
        };
        let region = &found.region;
        let offset = address.wrapping_sub(region.base);
        if found.freed.as_ref().is_some_and(|(freed, _)| *freed <= seq) {
            return Err(Fault::UseAfterFree {
                access,
                object: region.object(),
                offset: offset as i64,
            });
        }
        if found.family == Family::Reserved && offset < region.size {
            self.mappings.check(address, access)?;
        }
        if let Some(in_piece) = self.suballocations.place(region, address, access, seq) {
            return in_piece;
        }
        if offset > region.size || access.bytes > region.size - offset {
            return Err(Fault::OutOfBounds {
                access,
                object: region.object(),
                offset: offset as i64,
            });
        }
        Ok(Backing::Allocated { region: region.clone(), offset })
    }

    /// Checks a free. An allocation that is freed wrongly is not reported as a leak too.
    pub fn check_free(
        &mut self,
        address: u64,
        how: Release,
    ) -> Result<&Allocation, (Option<Object>, BadFree)> {
        let Some(found) = self.at_or_before(address, NOW).filter(|found| address <= found.end())
        else {
            return Err((None, BadFree::NeverAllocated));
        };
        let (id, expected) = (found.region.id, found.family.release());
        let why = match address - found.region.base {
            0 if found.freed.is_some() => BadFree::Twice,
            0 if expected == how => return Ok(&self.by_id[&id]),
            0 => BadFree::WrongFunction { expected: expected.function().to_owned() },
            offset => BadFree::Interior { offset },
        };
        let object = found.region.object();
        self.excuse(id);
        Err((Some(object), why))
    }

    /// The same for a call of the driver.
    pub fn check_call_to_free(
        &mut self,
        address: u64,
        how: Release,
    ) -> Result<&Allocation, Refusal> {
        self.check_free(address, how).map_err(|(object, why)| {
            let code = match (how, &object) {
                (Release::Unregister, None) => Code::CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
                _ => Code::CUDA_ERROR_INVALID_VALUE,
            };
            Refusal::fault(code, Fault::InvalidFree { object, why })
        })
    }

    /// Says whether there is a live allocation at the address.
    pub fn set_syncs_memops(&mut self, address: u64, syncs_memops: bool) -> bool {
        let id = self.live_at(address).map(|found| found.region.id);
        let found = id.and_then(|id| self.by_id.get_mut(&id));
        found.map(|found| found.syncs_memops = syncs_memops).is_some()
    }

    /// Says that it is no leak, whatever becomes of it.
    pub fn excuse(&mut self, id: AllocationId) {
        if let Some(allocation) = self.by_id.get_mut(&id) {
            allocation.owed = false;
        }
    }

    /// Ends an allocation's life for every call after `seq`.
    pub fn free(&mut self, id: AllocationId, seq: Seq, call: CallSite) {
        self.excuse(id);
        self.reclaim(id, seq, call);
    }

    /// Takes away an allocation that the program has not freed.
    pub fn reclaim(&mut self, id: AllocationId, seq: Seq, call: CallSite) {
        if let Some(allocation) = self.by_id.get_mut(&id).filter(|found| found.freed.is_none()) {
            allocation.freed = Some((seq, call));
            self.device_bytes -= device_bytes(&allocation.region);
            *self.context_bytes.entry(allocation.context).or_default() -=
                device_bytes(&allocation.region);
            if let Family::StreamOrdered(pool) = allocation.family {
                *self.pool_bytes.entry(pool).or_default() -= allocation.region.size;
            }
            self.retiring.push_back((seq, id));
        }
    }

    /// Drops the storage of the next allocation freed before `oldest_unfinished`, if there is one.
    pub fn retire_next(&mut self, oldest_unfinished: Seq) -> Option<AllocationId> {
        let (_, id) = self.retiring.pop_front_if(|(freed, _)| *freed < oldest_unfinished)?;
        let allocation = self.by_id.get_mut(&id)?;
        allocation.region.storage = None;
        if matches!(allocation.family, Family::Registered { .. } | Family::Mapped)
            && !allocation.owed
        {
            // The program chooses these addresses, and may use them for anything next.
            self.forget(id);
        } else if !allocation.owed {
            self.quarantine.push_back(id);
            if self.quarantine.len() > QUARANTINE {
                self.quarantine.pop_front().into_iter().for_each(|oldest| self.forget(oldest));
            }
        }
        Some(id)
    }

    /// Makes the addresses of all freed allocations available again.
    pub fn end_quarantine(&mut self) {
        std::mem::take(&mut self.quarantine).into_iter().for_each(|id| self.forget(id));
    }

    /// Gives up an allocation's addresses, and its base. Only the search for leaks still knows of it.
    pub fn vacate(&mut self, id: AllocationId) -> Option<u64> {
        let allocation = self.by_id.get_mut(&id)?;
        let base = allocation.region.base;
        allocation.region.storage = None;
        if !allocation.owed {
            self.by_id.remove(&id);
        }
        self.by_address.remove(&(base, id)).then_some(base)
    }

    fn forget(&mut self, id: AllocationId) {
        if let Some(allocation) = self.by_id.remove(&id) {
            self.by_address.remove(&(allocation.region.base, id));
        }
    }
}

fn device_bytes(region: &Region) -> u64 {
    if matches!(region.kind, MemoryKind::Device | MemoryKind::Array) { region.size } else { 0 }
}

fn is_pageable(address: u64, len: u64) -> bool {
    !mapping::is_reserved(address) && mapping::is_mapped(address, len)
}
