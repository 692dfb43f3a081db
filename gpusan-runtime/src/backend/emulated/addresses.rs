//! Hands out addresses: far apart, and not again until a huge range has been gone through.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::model::allocations::Allocations;
use crate::os::mapping;

/// More than any page size, and than the alignment that a card gives.
const ALIGNMENT: u64 = 64 << 10;

#[derive(Clone, Copy)]
pub enum AddressKind {
    /// Only the device can use it. The host's access crashes, as with a card.
    Device,
    /// The host's pages lie at the very address.
    HostVisible,
}

impl AddressKind {
    /// The unused bytes on each side of an allocation.
    pub fn margin(self, size: u64) -> u64 {
        match self {
            AddressKind::Device => size.clamp(1 << 20, 1 << 30),
            AddressKind::HostVisible => size.clamp(ALIGNMENT, 1 << 20),
        }
    }

    fn reserve(self) -> Option<Range<u64>> {
        match self {
            AddressKind::Device => mapping::reserve(1 << 43, libc::PROT_NONE),
            AddressKind::HostVisible => {
                mapping::reserve(1 << 39, libc::PROT_READ | libc::PROT_WRITE)
            }
        }
    }
}

struct Arena {
    range: Range<u64>,
    next: u64,
}

#[derive(Default)]
pub struct Addresses {
    arenas: [Option<Arena>; 2],
    /// Sizes of ranges that are taken though no allocation may lie there yet, by their start.
    pub promised: BTreeMap<u64, u64>,
}

impl Addresses {
    pub fn take(
        &mut self,
        kind: AddressKind,
        size: u64,
        alignment: u64,
        known: &mut Allocations,
    ) -> Option<u64> {
        self.search(kind, size, alignment, known).or_else(|| {
            known.end_quarantine();
            self.search(kind, size, alignment, known)
        })
    }

    fn search(
        &mut self,
        kind: AddressKind,
        size: u64,
        alignment: u64,
        known: &Allocations,
    ) -> Option<u64> {
        let arena = &mut self.arenas[kind as usize];
        if arena.is_none() {
            *arena = kind.reserve().map(|range| Arena { next: range.start, range });
        }
        let arena = arena.as_mut()?;
        let margin = kind.margin(size);
        let mut has_wrapped = false;
        loop {
            let start = arena.next;
            let base = (start + margin).checked_next_multiple_of(alignment.max(ALIGNMENT))?;
            let end = base.checked_add(size)?.checked_add(margin)?;
            if end > arena.range.end {
                if std::mem::replace(&mut has_wrapped, true) {
                    return None;
                }
                arena.next = arena.range.start;
                continue;
            }
            arena.next = end;
            if !known.overlaps(start, end - start)
                && promised_in(&self.promised, start..end).is_none()
            {
                return Some(base);
            }
        }
    }

    /// The promised range that holds an address.
    pub fn promised_at(&self, address: u64) -> Option<Range<u64>> {
        promised_in(&self.promised, address..address.saturating_add(1))
    }
}

fn promised_in(promised: &BTreeMap<u64, u64>, range: Range<u64>) -> Option<Range<u64>> {
    let (&start, &size) = promised.range(..range.end).next_back()?;
    (range.start < start + size).then_some(start..start + size)
}
