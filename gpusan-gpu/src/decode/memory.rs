//! The records of bad accesses, bad frees and uses of undefined bits.

use gpusan_core::fault::{Access, AccessMode, BadAddress, BadFree, BadWarpSync, Fault, Use};
use gpusan_core::memory::MemoryKind;

use super::{Decoded, Decoder, described};
use crate::abi::log::{AccessFault, FreeFault, RecordKind};
use crate::emit::SiteRole;
use crate::host::{RawFault, WindowReach};
use crate::normalize::ObjectRef;

/// Below this an address is a null pointer plus an index.
const LOWEST_POINTER: u64 = 1 << 22;

impl Decoder<'_> {
    pub(super) fn bad_access(&self, record: &RawFault) -> Option<Fault> {
        let address = record.offset;
        if self.site(record.site)?.role == SiteRole::Call {
            let access = Access { mode: AccessMode::Read, bytes: 0 };
            return Some(Fault::InvalidAddress { access, address, why: BadAddress::NotAFunction });
        }
        let kind = self.access_kind(record.site)?;
        // The record of a bulk copy has its length.
        let length = Some(record.detail >> 32).filter(|&bytes| bytes > 0);
        let access = Access { bytes: length.unwrap_or(kind.size.into()), ..described(kind) };
        let array =
            self.running.compiled.flat.array_bounds(kind, ObjectRef::Own(record.object as usize));
        let window = self.window(record);
        let ((object, is_freed), offset) =
            match (self.object(record.object), self.allocations.near(address)) {
                _ if let Some((reach, address)) = window => {
                    let piece = reach.piece_for(address);
                    let offset = address.wrapping_sub(piece.base) as i64;
                    (((*piece.object).clone(), piece.is_freed), offset)
                }
                (Some(found), _) => (found, self.offset(record)),
                (None, Some(near)) => (
                    ((*near.object).clone(), near.is_freed),
                    address.wrapping_sub(near.base) as i64,
                ),
                (None, None) => {
                    let why = match address {
                        _ if (address as i64).unsigned_abs() < LOWEST_POINTER => BadAddress::Null,
                        _ if (self.is_host_memory)(address) => BadAddress::PageableHost,
                        _ => BadAddress::Unmapped,
                    };
                    return Some(Fault::InvalidAddress { access, address, why });
                }
            };
        let alignment = kind.size;
        let last = object.size.checked_sub(access.bytes);
        let is_in_object = last.is_some_and(|last| offset as u64 <= last);
        let is_misaligned = window.is_some_and(|(_, at)| !at.is_multiple_of(alignment.into()));
        let view = window.filter(|_| is_in_object).and_then(|(reach, _)| reach.view());
        Some(match AccessFault::from_u32(record.other)? {
            _ if is_freed => Fault::UseAfterFree { access, object, offset },
            why if why == AccessFault::Misaligned || view.is_some() && is_misaligned => {
                Fault::Misaligned { access, object: Some(object), offset, alignment }
            }
            _ if let Some(view) = view => Fault::OutsideView { access, object, offset, view },
            _ if let Some(array) = array => {
                Fault::OutOfLocalArray { access, frame: object, array, offset }
            }
            _ => Fault::OutOfBounds { access, object, offset },
        })
    }

    /// What the pointer of a bad access may reach, if that is not its allocation, and the address.
    fn window(&self, record: &RawFault) -> Option<(&WindowReach, u64)> {
        let running = self.running;
        let index = (record.object as usize).checked_sub(running.compiled.flat.objects.len())?;
        Some((running.windows.get(&index)?, running.bases[index]?.wrapping_add(record.offset)))
    }

    pub(super) fn bad_free(&self, record: &RawFault) -> Option<Fault> {
        let object = self.object(record.object).map(|(object, _)| object);
        let is_pinned = object.as_ref().is_some_and(|object| object.kind == MemoryKind::Pinned);
        let expected = if is_pinned { "cuMemFreeHost" } else { "cuMemFree" }.to_owned();
        let why = match FreeFault::from_u32(record.other)? {
            FreeFault::Twice => BadFree::Twice,
            FreeFault::Interior => BadFree::Interior { offset: record.offset },
            FreeFault::WrongFunction => BadFree::WrongFunction { expected },
            FreeFault::NeverAllocated => BadFree::NeverAllocated,
        };
        Some(Fault::InvalidFree { object, why })
    }

    /// It is sited at the load or the shuffle that the undefined bits came from.
    pub(super) fn undefined_use(&self, record: &RawFault) -> Option<Decoded> {
        let (site, used_at) = (record.other, self.device_site(record.site)?);
        let used = match self.site(record.site)?.role {
            SiteRole::Use(used) => used,
            SiteRole::Access(kind) if kind.class.mode == AccessMode::Atomic => Use::AtomicUpdate,
            _ => Use::Stored,
        };
        let fault = if self.site(site)?.role == SiteRole::WarpCall {
            Fault::InvalidWarpSync(BadWarpSync::ReadAbsentLane { used, used_at })
        } else {
            let load = self.of(RecordKind::UnwrittenLoad).find(|load| load.site == site);
            let object = load.and_then(|load| self.object(load.object)).map(|(object, _)| object);
            let offset = load.map_or(0, |load| self.offset(load));
            Fault::UninitializedUse { object, offset, used, used_at }
        };
        // Lanes are absent from a shuffle whose mask was bad, since it runs with a smaller one.
        let cause = self.has(RecordKind::BadMask, site).then_some(site);
        Some(Decoded { site, cause, ..Decoded::new(record, fault) })
    }
}
