//! The shapes of copies and memsets, and what they do to the knowledge of which bytes are written.

use std::ops::Range;

use gpusan_core::definedness::Definedness;
use gpusan_core::fault::{Access, AccessMode, Fault};
use gpusan_core::launch::Touched;
use gpusan_core::memory::{MemoryKind, Region};
use gpusan_core::policy::cascade::Span;
use gpusan_core::policy::padding::{CopyHoles, ElementLayout, is_padding};
use gpusan_core::ranges::RangeSet;

use super::allocations::{Allocations, Backing};
use crate::error::{Code, Refusal, Result, require};

/// Bytes in a row, rows in a slice, and slices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub width: u64,
    pub height: u64,
    pub depth: u64,
}

/// The bytes from one row to the next, and from one slice to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pitch {
    pub row: u64,
    pub slice: u64,
}

impl Extent {
    pub fn linear(width: u64) -> Self {
        Self { width, height: 1, depth: 1 }
    }

    pub fn bytes(self) -> u64 {
        self.width.saturating_mul(self.height).saturating_mul(self.depth)
    }

    /// The bytes from the first to the last, of an extent that is not empty.
    pub fn span(self, pitch: Pitch) -> u64 {
        let slices = (self.depth - 1).saturating_mul(pitch.slice);
        slices
            .saturating_add((self.height - 1).saturating_mul(pitch.row))
            .saturating_add(self.width)
    }

    /// Where each row starts.
    pub fn rows(self, pitch: Pitch) -> impl Iterator<Item = u64> {
        (0..self.depth)
            .flat_map(move |z| (0..self.height).map(move |y| z * pitch.slice + y * pitch.row))
    }
}

/// One side of a copy or memset, as the call gave it.
#[derive(Clone, Copy, Debug)]
pub struct Side {
    pub address: u64,
    pub pitch: Pitch,
    /// Whether the call accepts ordinary host memory here.
    pub may_be_pageable: bool,
    /// In a graph, which of the blocks that the host's heap has had at this address it names. Else zero.
    pub generation: u32,
}

impl Side {
    pub fn device(address: u64) -> Self {
        Self { address, pitch: Pitch::default(), may_be_pageable: false, generation: 0 }
    }

    pub fn any(address: u64) -> Self {
        Self { may_be_pageable: true, ..Self::device(address) }
    }

    /// The bytes that it would reach of the allocation in which it starts.
    pub fn span(self, extent: Extent, within: &Allocations) -> Option<Span> {
        let region = &within.live_at(self.address)?.region;
        let start = self.address - region.base;
        let bytes = start..start.saturating_add(extent.span(self.pitch)).min(region.size);
        Some(Span { allocation: region.id, bytes })
    }

    /// Checks its bounds.
    pub fn block(self, extent: Extent, mode: AccessMode, within: &Allocations) -> Result<Block> {
        let access = Access { mode, bytes: extent.span(self.pitch) };
        match within.place(self.address, access, self.may_be_pageable) {
            Ok(Backing::Allocated { region, .. }) if region.kind == MemoryKind::DeviceHeap => {
                Err(heap_is_closed())
            }
            Ok(place) => Ok(Block { place, pitch: self.pitch, extent, layout: None }),
            Err(fault) => Err(Refusal::fault(Code::CUDA_ERROR_INVALID_VALUE, fault)),
        }
    }
}

/// The refusal of a copy or memset that names a block from a kernel's `malloc`.
pub fn heap_is_closed() -> Refusal {
    Refusal::invalid(
        "the memory came from `malloc` in a kernel, and only kernels may touch the device's heap",
    )
}

#[derive(Clone, Copy, Debug)]
pub struct Copy {
    pub to: Side,
    pub from: Side,
    pub extent: Extent,
}

impl Copy {
    pub fn linear(to: Side, from: Side, size: u64) -> Self {
        Self { to, from, extent: Extent::linear(size) }
    }

    /// The fault of writing bytes of its own source, which has passed the bounds check. Rows that only
    /// interleave share no byte, and a copy of each byte onto itself changes nothing.
    pub fn overlap(&self, source: &Block) -> Option<Fault> {
        let (Self { to, from, extent }, copied) = (*self, self.extent.bytes());
        let end = |side: Side| side.address + extent.span(side.pitch);
        let rows = |side: Side| extent.rows(side.pitch).map(move |row| side.address + row);
        if end(to) <= from.address || end(from) <= to.address || rows(to).eq(rows(from)) {
            return None;
        }
        let [written, read] =
            [to, from].map(|side| RangeSet::from_iter(rows(side).map(|at| at..at + extent.width)));
        let shared = written.intersection(&read).total();
        let object = source.region().map(Region::object);
        (shared != 0).then_some(Fault::OverlappingCopy { object, copied, shared })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Fill {
    pub to: Side,
    pub extent: Extent,
    pub value: u32,
    pub element_bytes: u64,
}

impl Fill {
    /// A memset of `width` elements in each of `height` rows, with the low bytes of `value`.
    pub fn rows(
        address: u64,
        pitch: u64,
        value: u32,
        element_bytes: u64,
        [width, height]: [u64; 2],
    ) -> Result<Self> {
        let width = width.saturating_mul(element_bytes);
        require!(
            height <= 1 || width <= pitch,
            "a row has {width} bytes, and the pitch is {pitch}"
        );
        let pitch = Pitch { row: if height > 1 { pitch } else { 0 }, slice: 0 };
        let to = Side { pitch, ..Side::device(address) };
        Ok(Self { to, extent: Extent { width, height, depth: 1 }, value, element_bytes })
    }

    /// Checks its bounds and its alignment.
    pub fn block(&self, within: &Allocations) -> Result<Block> {
        let block = self.to.block(self.extent, AccessMode::Write, within)?;
        let size = self.element_bytes;
        let Backing::Allocated { region, offset } = &block.place else { return Ok(block) };
        if (self.to.address | self.to.pitch.row).is_multiple_of(size) {
            return Ok(block);
        }
        let access = Access { mode: AccessMode::Write, bytes: size };
        let (object, offset) = (Some(region.object()), *offset as i64);
        let fault = Fault::Misaligned { access, object, offset, alignment: size as u32 };
        Err(Refusal::fault(Code::CUDA_ERROR_INVALID_VALUE, fault))
    }
}

/// A 32-bit or 64-bit word that a stream writes or waits on.
#[derive(Clone, Copy, Debug)]
pub struct StreamWord {
    pub address: u64,
    pub bytes: u64,
    pub value: u64,
}

impl StreamWord {
    /// Checks its bounds and its alignment.
    pub fn block(&self, mode: AccessMode, within: &Allocations) -> Result<Block> {
        let Self { address, bytes, .. } = *self;
        require!(address.is_multiple_of(bytes), "the address is not aligned to {bytes} bytes");
        Side::device(address).block(Extent::linear(bytes), mode, within)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Comparison {
    /// In cyclic arithmetic.
    AtLeast,
    Equal,
    And,
    Nor,
}

/// One side of a copy or memset, with its bounds checked.
#[derive(Clone)]
pub struct Block {
    pub place: Backing,
    pub pitch: Pitch,
    pub extent: Extent,
    /// For the source of a copy, whose rows are then whole elements.
    pub layout: Option<ElementLayout>,
}

impl Block {
    pub fn region(&self) -> Option<&Region> {
        match &self.place {
            Backing::Allocated { region, .. } => Some(region),
            Backing::Pageable { .. } => None,
        }
    }

    /// `None` for pageable memory.
    pub fn address(&self) -> Option<u64> {
        let Backing::Allocated { region, offset } = &self.place else { return None };
        Some(region.base + offset)
    }

    pub fn is_host_memory(&self) -> bool {
        self.region().is_none_or(|region| region.kind == MemoryKind::Pinned)
    }

    pub fn is_host_visible(&self) -> bool {
        self.region().is_none_or(|region| region.kind.is_host_visible())
    }

    /// Where its bytes lie in this process, for a back end that keeps device memory there.
    pub fn first_byte(&self) -> *mut u8 {
        match &self.place {
            Backing::Pageable { address } => *address as *mut u8,
            Backing::Allocated { region, offset } => {
                let storage = region.storage.as_ref().expect("a checked block is in live memory");
                storage.as_ptr().wrapping_add(*offset as usize)
            }
        }
    }

    fn definedness(&self) -> Option<&Definedness> {
        self.region()?.storage.as_ref()?.definedness.as_ref()
    }

    /// Each row's offsets within its allocation.
    pub(super) fn rows(&self) -> impl Iterator<Item = Range<u64>> {
        let first = if let Backing::Allocated { offset, .. } = self.place { offset } else { 0 };
        self.extent.rows(self.pitch).map(move |row| first + row..first + row + self.extent.width)
    }

    pub fn touched(&self, mode: AccessMode) -> Option<Touched> {
        let allocation = self.region()?.id;
        Some(Touched { allocation, mode, bytes: self.rows().collect() })
    }

    pub fn mark_written(&self) {
        if let Some(state) = self.definedness() {
            self.rows().for_each(|row| state.mark_written(row));
        }
    }

    /// Gives these bytes the state of `source`. Unwritten bytes must not reach the host from the device.
    pub fn take_state_of(&self, source: &Block) -> Option<Fault> {
        if self.is_host_memory() {
            self.mark_written();
            return if source.is_host_memory() { None } else { source.check_written() };
        }
        if let Some(state) = self.definedness() {
            for (to, from) in self.rows().zip(source.rows()) {
                state.copy_from(to.start, source.definedness(), from.start, self.extent.width);
            }
        }
        None
    }

    /// Its unwritten bytes, by their offsets within its allocation.
    fn holes(&self) -> RangeSet {
        let mut holes = RangeSet::default();
        if let Some(state) = self.definedness().filter(|state| !state.is_known_written()) {
            for row in self.rows() {
                state.holes(row).ranges().iter().for_each(|hole| holes.insert(hole.clone()));
            }
        }
        holes
    }

    /// Its unwritten bytes, counted from its first as if its rows had no gaps between them.
    pub fn packed_holes(&self) -> RangeSet {
        self.pack(&self.holes())
    }

    fn pack(&self, holes: &RangeSet) -> RangeSet {
        let mut packed = RangeSet::default();
        for (row, start) in self.rows().zip((0..).step_by(self.extent.width as usize)) {
            let within = |at: u64| start + at.clamp(row.start, row.end) - row.start;
            for hole in holes.overlapping(&row) {
                packed.insert(within(hole.start)..within(hole.end));
            }
        }
        packed
    }

    pub fn check_written(&self) -> Option<Fault> {
        self.copied_with_holes(&self.holes(), self.definedness()?.widest_store())
    }

    /// The fault of copying it to the host while these bytes of its allocation are unwritten.
    pub fn copied_with_holes(&self, holes: &RangeSet, widest_store: u64) -> Option<Fault> {
        let (first, copied) = (holes.ranges().first()?.start, self.extent.bytes());
        Some(Fault::UninitializedCopy {
            first,
            object: self.region()?.object(),
            copied,
            unwritten: holes.total(),
            is_padding: is_padding(
                &CopyHoles { holes: &self.pack(holes), copied, widest_store },
                self.layout.as_ref(),
            ),
            pattern: holes.pattern(),
        })
    }
}
