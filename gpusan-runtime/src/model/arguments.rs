//! What the host checks keep of typed launches: what each buffer holds, and which launches were wrong.

use std::ops::Range;

use gpusan_core::Severity;
use gpusan_core::fault::Fault;
use gpusan_core::memory::AllocationId;
use gpusan_core::mismatch::Mismatch;
use gpusan_core::policy::padding::ElementLayout;
use gpusan_core::policy::severity;
use gpusan_core::protocol::Element;
use rustc_hash::FxHashMap;

use super::allocations::{Backing, NOW};
use super::transfer::Block;
use super::{CallOrigin, HostChecks};

/// Of an allocation's typed parts, only so many of the newest are kept.
const MOST_RANGES: usize = 16;

/// What a buffer holds.
#[derive(Clone)]
pub struct Elements {
    pub name: String,
    pub size: u64,
    /// Of these elements, or of the structs that a kernel takes them for.
    pub layout: Option<ElementLayout>,
}

pub struct TypedBuffer {
    pub address: u64,
    /// In elements. A bare pointer has none.
    pub length: Option<u64>,
    pub elements: Elements,
}

pub type ElementTypes = FxHashMap<AllocationId, TypedRanges>;

/// The parts of an allocation that were passed as buffers or views, the newest last. A pool may hold several types.
#[derive(Default)]
pub struct TypedRanges(Vec<(Range<u64>, Elements)>);

impl TypedRanges {
    fn add(&mut self, mut bytes: Range<u64>, mut elements: Elements) {
        let Range { start, end } = bytes;
        for (old, known) in self.0.extract_if(.., |(old, _)| old.start < end && start < old.end) {
            // A kernel that only moves the bytes about does not undo what another has said.
            let is_in_step = |it: &ElementLayout| old.start.abs_diff(start).is_multiple_of(it.size);
            let earlier = known.layout.filter(is_in_step);
            let earlier = earlier.filter(|it| !it.padding.is_empty() || elements.layout.is_none());
            elements.layout = earlier.or(elements.layout);
            if known.name == elements.name {
                bytes = bytes.start.min(old.start)..bytes.end.max(old.end);
            }
        }
        self.0.drain(..self.0.len().saturating_sub(MOST_RANGES - 1));
        self.0.push((bytes, elements));
    }

    /// The type of some bytes and where its elements start. One type alone is taken to fill its allocation.
    fn of(&self, bytes: Range<u64>, size: u64) -> Option<(u64, &Elements)> {
        let covers = |range: &Range<u64>| range.start <= bytes.start && bytes.end <= range.end;
        let covering = self.0.iter().find(|(range, _)| covers(range));
        covering.map(|(range, elements)| (range.start, elements)).or_else(|| {
            let (_, last) = self.0.last()?;
            let is_alike = |(range, it): &(Range<u64>, Elements)| {
                it.name == last.name && range.start.is_multiple_of(it.size)
            };
            (size.is_multiple_of(last.size) && self.0.iter().all(is_alike)).then_some((0, last))
        })
    }
}

impl HostChecks {
    /// A bare pointer has no length, so it counts only at the start of an allocation.
    pub fn note_elements(&mut self, buffers: Vec<TypedBuffer>) {
        for TypedBuffer { address, length, elements } in buffers {
            let Some(found) = self.allocations.live_at(address) else { continue };
            let (region, start) = (&found.region, address - found.region.base);
            let end = match length {
                Some(length) => start.saturating_add(length.saturating_mul(elements.size)),
                None if start == 0 && region.size.is_multiple_of(elements.size) => region.size,
                None => continue,
            };
            if start < end && end <= region.size {
                self.elements.entry(region.id).or_default().add(start..end, elements);
            }
        }
    }

    /// Gives the source of a copy its layout, and the bytes that the copy fills their type.
    pub(super) fn type_copy(&mut self, to: &Block, from: &mut Block) {
        let Backing::Allocated { region, offset } = &from.place else { return };
        let bytes = *offset..offset + from.extent.span(from.pitch);
        let typed = self.elements.get(&region.id).and_then(|all| all.of(bytes, region.size));
        let Some((start, elements)) = typed else { return };
        let is_whole = |size: u64| {
            let steps = [offset - start, from.extent.width, from.pitch.row];
            steps.iter().all(|bytes| bytes.is_multiple_of(size))
        };
        from.layout = elements.layout.clone().filter(|layout| is_whole(layout.size));
        if let (Backing::Allocated { region, offset }, Some(_)) = (&to.place, &from.layout)
            && to.extent.span(to.pitch) == to.extent.bytes()
        {
            let (bytes, elements) = (*offset..offset + to.extent.bytes(), elements.clone());
            self.elements.entry(region.id).or_default().add(bytes, elements);
        }
    }

    /// What a finding on this allocation counts in.
    pub(super) fn element_of(&self, id: AllocationId) -> Option<Element> {
        let size = self.allocations.get(id)?.region.size;
        let (_, elements) = self.elements.get(&id)?.of(0..size, size)?;
        (elements.size > 1).then(|| Element { name: elements.name.clone(), size: elements.size })
    }

    /// What goes wrong in such a launch, or in the memory at these `addresses`, may follow from these.
    pub fn report_mismatches(&mut self, all: Vec<Mismatch>, origin: CallOrigin, addresses: &[u64]) {
        let reached = addresses.iter().filter_map(|&address| self.allocations.live_at(address));
        let targets = reached.filter_map(|found| self.allocations.span(found.region.id, NOW));
        let targets = Vec::from_iter(targets);
        for fault in all.into_iter().map(|it| Fault::ArgumentMismatch(Box::new(it))) {
            match severity(&fault) {
                Severity::Error => self.report_misleading(fault, origin.clone(), &targets),
                _ => self.report(fault, origin.clone()),
            }
        }
    }
}
