//! The records of bad accesses, bad frees and uses of undefined bits.

use gpusan_core::fault::{
    Access, AccessMode, BadAddress, BadFree, BadWarpSync, Fault, KernelFault, Use,
};
use gpusan_core::memory::MemoryKind;

use super::{Decoder, described, merged};
use crate::layout::{Kind, MISALIGNED};
use crate::log::Record;
use crate::program::access::Manner;
use crate::rewrite::Role;

/// Below this an address is a null pointer plus an index.
const LOWEST_POINTER: u64 = 1 << 22;

impl Decoder<'_> {
    pub(super) fn bad_access(&self, record: &Record) -> Option<Fault> {
        let address = record.offset;
        if self.site(record.site)?.role == Role::Call {
            let access = Access { mode: AccessMode::Read, bytes: 0 };
            return Some(Fault::InvalidAddress { access, address, why: BadAddress::NotAFunction });
        }
        let access = described(self.manner(record.site)?);
        let ((object, is_freed), offset) =
            match (self.object(record.object), self.allocations.near(address)) {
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
        Some(match record.other {
            _ if is_freed => Fault::UseAfterFree { access, object, offset },
            MISALIGNED => Fault::Misaligned {
                access,
                object: Some(object),
                offset,
                alignment: access.bytes as u32,
            },
            _ => Fault::OutOfBounds { access, object, offset },
        })
    }

    pub(super) fn bad_free(&self, record: &Record) -> Option<Fault> {
        let object = self.object(record.object).map(|(object, _)| object);
        let is_pinned = object.as_ref().is_some_and(|object| object.kind == MemoryKind::Pinned);
        let expected = if is_pinned { "cuMemFreeHost" } else { "cuMemFree" }.to_owned();
        let reasons = [
            BadFree::Twice,
            BadFree::Interior { offset: record.offset },
            BadFree::WrongFunction { expected },
            BadFree::NeverAllocated,
        ];
        Some(Fault::InvalidFree { object, why: reasons.into_iter().nth(record.other as usize)? })
    }

    /// One for each load or shuffle that the undefined bits came from.
    pub(super) fn undefined_uses(&self) -> impl Iterator<Item = KernelFault> {
        merged(self.of(Kind::UndefinedUse).filter_map(|record| {
            let (source, used_at) = (record.other, self.device_site(record.site)?);
            let used = match self.site(record.site)?.role {
                Role::Use(used) => used,
                Role::Access(Manner { mode: AccessMode::Atomic, .. }) => Use::AtomicUpdate,
                _ => Use::Stored,
            };
            let fault = match self.site(source)?.role {
                Role::WarpCall if self.of(Kind::BadMask).any(|own| own.site == source) => {
                    return None;
                }
                Role::WarpCall => {
                    Fault::InvalidWarpSync(BadWarpSync::ReadAbsentLane { used, used_at })
                }
                // A load that races with the store it needed is a race, not also an unwritten read.
                _ if self.takes_part_in_a_race(source) => return None,
                _ => {
                    let load = self.of(Kind::UnwrittenLoad).find(|load| load.site == source);
                    let object =
                        load.and_then(|load| self.object(load.object)).map(|(object, _)| object);
                    Fault::UninitializedUse {
                        object,
                        offset: load.map_or(0, |load| self.offset(load)),
                        used,
                        used_at,
                    }
                }
            };
            Some((
                source,
                KernelFault::new(fault, self.threads_at(source, record.thread, record.count)?),
            ))
        }))
    }
}
