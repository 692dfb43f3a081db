//! What the virtual memory calls have mapped into reserved addresses.
//!
//! A reservation is one allocation, so a copy may run from one mapping into the next. A kernel sees
//! each mapping as a tile of it that sets no bounds: a pointer may pass over a gap, but not touch it.

use std::collections::BTreeMap;
use std::ops::Range;

use gpusan_core::fault::{Access, AccessMode, BadAddress, Fault, Object};
use gpusan_core::memory::{AllocationId, Lookup, MemoryKind, Region};

use super::suballocations::window;
use super::{CallSite, HostChecks};

/// What a device may do to a mapping, by the numbers of `CUmemAccess_flags`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Permission {
    #[default]
    None = 0,
    Read = 1,
    ReadWrite = 3,
}

pub struct MappedRange {
    id: AllocationId,
    pub addresses: Range<u64>,
    /// The memory from `cuMemCreate`.
    pub handle: u64,
    /// By device.
    pub permissions: BTreeMap<u32, Permission>,
    mapped: CallSite,
    unmapped: Option<CallSite>,
}

impl MappedRange {
    pub fn size(&self) -> u64 {
        self.addresses.end - self.addresses.start
    }

    pub fn permission(&self, device: u32) -> Permission {
        self.permissions.get(&device).copied().unwrap_or_default()
    }

    /// Any device may carry out a copy.
    pub fn widest_permission(&self) -> Permission {
        self.permissions.values().copied().max().unwrap_or_default()
    }

    fn region(&self) -> Region {
        let (id, base, size) = (self.id, self.addresses.start, self.size());
        Region { id, kind: MemoryKind::Reserved, name: None, base, size, storage: None }
    }
}

/// By address. One that is unmapped stays until its addresses are mapped again or freed.
#[derive(Default)]
pub struct Mappings(BTreeMap<u64, MappedRange>);

impl Mappings {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// From the last one down.
    fn overlapping(&self, Range { start, end }: Range<u64>) -> impl Iterator<Item = &MappedRange> {
        let before_end = self.0.range(..end).rev().map(|(_, mapping)| mapping);
        before_end.take_while(move |mapping| start < mapping.addresses.end)
    }

    /// Those in force that overlap the addresses, from the last one down.
    pub fn live_in(&self, addresses: Range<u64>) -> impl Iterator<Item = &MappedRange> {
        self.overlapping(addresses).filter(|mapping| mapping.unmapped.is_none())
    }

    fn at(&self, address: u64) -> Option<&MappedRange> {
        self.overlapping(address..address.saturating_add(1)).next()
    }

    pub fn live_at(&self, address: u64) -> Option<&MappedRange> {
        self.at(address).filter(|mapping| mapping.unmapped.is_none())
    }

    pub fn has_unmapped(&self, addresses: Range<u64>) -> bool {
        self.overlapping(addresses).any(|mapping| mapping.unmapped.is_some())
    }

    pub fn forget(&mut self, addresses: Range<u64>) {
        let starts = Vec::from_iter(self.overlapping(addresses).map(|it| it.addresses.start));
        starts.iter().for_each(|start| _ = self.0.remove(start));
    }

    pub fn permit(&mut self, addresses: Range<u64>, device: u32, permission: Permission) {
        let before_end = self.0.range_mut(..addresses.end).rev().map(|(_, mapping)| mapping);
        for mapping in before_end.take_while(|mapping| addresses.start < mapping.addresses.end) {
            mapping.permissions.insert(device, permission);
        }
    }

    /// The calls that made and ended a mapping. Only an ended one is ever named in a fault.
    pub(super) fn history(&self, id: AllocationId) -> Option<(&CallSite, Option<&CallSite>)> {
        let mut all = self.0.values().take_while(|_| !id.sets_bounds());
        all.find(|mapping| mapping.id == id).map(|it| (&it.mapped, it.unmapped.as_ref()))
    }

    /// Checks that a call's access is mapped and allowed throughout.
    #[allow(clippy::result_large_err, reason = "callers box the fault at once")]
    pub(super) fn check(&self, start: u64, access: Access) -> Result<(), Fault> {
        let needed =
            if access.mode == AccessMode::Read { Permission::Read } else { Permission::ReadWrite };
        let mut address = start;
        while address - start < access.bytes {
            let refuse = |why| Err(Fault::InvalidAddress { access, address, why });
            let Some(mapping) = self.at(address) else { return refuse(BadAddress::OnlyReserved) };
            if mapping.unmapped.is_some() {
                let offset = start.wrapping_sub(mapping.addresses.start) as i64;
                return Err(Fault::UseAfterFree {
                    access,
                    object: mapping.region().object(),
                    offset,
                });
            }
            if mapping.widest_permission() < needed {
                return refuse(BadAddress::NoAccess);
            }
            address = mapping.addresses.end;
        }
        Ok(())
    }

    /// What a kernel on `device` finds at an address in `tile`, a part of a live reservation or all of it.
    pub fn narrow(&self, tile: Region, address: u64, device: u32) -> Lookup {
        let Some(mapping) = self.at(address) else {
            return Lookup::Forbidden(BadAddress::OnlyReserved);
        };
        let kind = match mapping.permission(device) {
            _ if mapping.unmapped.is_some() => return Lookup::Within(mapping.region()),
            Permission::None => return Lookup::Forbidden(BadAddress::NoAccess),
            Permission::Read => MemoryKind::ReadOnlyMapping,
            Permission::ReadWrite => MemoryKind::Reserved,
        };
        let Range { start, end } = mapping.addresses;
        let shared = start.max(tile.base)..end.min(tile.base + tile.size);
        Lookup::Within(Region {
            kind,
            ..window(&tile, AllocationId::of_unmarked(shared.start), shared)
        })
    }
}

impl HostChecks {
    /// Notes a new mapping, which no device may touch yet.
    pub fn map(&mut self, addresses: Range<u64>, handle: u64, mapped: CallSite) {
        let (id, start) = (AllocationId::of_page(self.order.next_seq().0), addresses.start);
        self.allocations.mappings.forget(addresses.clone());
        let permissions = BTreeMap::new();
        let mapping = MappedRange { id, addresses, handle, permissions, mapped, unmapped: None };
        self.allocations.mappings.0.insert(start, mapping);
    }

    /// Ends the mappings within these addresses, and reports work on them that nothing has
    /// waited for. That work must have run by now.
    pub fn unmap(&mut self, addresses: Range<u64>, call: &CallSite) {
        self.notice_signals();
        self.notice_polls(|_| true);
        if let Some((races, found)) =
            self.races.as_ref().zip(self.allocations.live_at(addresses.start))
        {
            let (Region { id, base, .. }, size) =
                (found.region.clone(), addresses.end - addresses.start);
            let bytes = std::iter::once(addresses.start - base..addresses.end - base).collect();
            if let Some(user) = races.user_after(self.order.seen_by_host(), id, &bytes) {
                self.report_freed_in_use(
                    Object { size, ..found.region.object() },
                    call,
                    user.clone(),
                );
            }
        }
        for (_, mapping) in self.allocations.mappings.0.range_mut(addresses) {
            mapping.unmapped.get_or_insert_with(|| call.clone());
        }
    }
}
