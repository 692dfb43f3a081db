//! What the host checks keep of typed launches: what each buffer holds, and which launches were wrong.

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

/// What an allocation holds.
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

pub type ElementTypes = FxHashMap<AllocationId, Elements>;

impl HostChecks {
    /// Only a buffer that is all of its allocation gives that a type, since a pool may hold several.
    pub fn note_elements(&mut self, buffers: Vec<TypedBuffer>) {
        for TypedBuffer { address, length, mut elements } in buffers {
            let Some(found) = self.allocations.live_at(address) else { continue };
            let (region, count) = (&found.region, found.region.size / elements.size.max(1));
            if address == region.base
                && count * elements.size == region.size
                && length.is_none_or(|length| length == count)
            {
                // A kernel that only moves the bytes about does not undo what another has said.
                let earlier = self.elements.remove(&region.id).and_then(|known| known.layout);
                let earlier =
                    earlier.filter(|it| !it.padding.is_empty() || elements.layout.is_none());
                elements.layout = earlier.or(elements.layout);
                self.elements.insert(region.id, elements);
            }
        }
    }

    /// Gives the source of a copy its layout. An allocation that the copy fills gets its type.
    pub(super) fn type_copy(&mut self, to: &Block, from: &mut Block) {
        let Backing::Allocated { region, offset } = &from.place else { return };
        let Some(elements) = self.elements.get(&region.id) else { return };
        let is_whole = |size: u64| {
            let steps = [*offset, from.extent.width, from.pitch.row];
            steps.iter().all(|bytes| bytes.is_multiple_of(size))
        };
        from.layout = elements.layout.clone().filter(|layout| is_whole(layout.size));
        let filled = to.region().filter(|target| target.size == to.extent.bytes());
        if let Some(target) = filled.filter(|_| from.layout.is_some()) {
            self.elements.insert(target.id, elements.clone());
        }
    }

    /// What a finding on this allocation counts in.
    pub(super) fn element_of(&self, id: AllocationId) -> Option<Element> {
        let elements = self.elements.get(&id).filter(|elements| elements.size > 1)?;
        Some(Element { name: elements.name.clone(), size: elements.size })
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
