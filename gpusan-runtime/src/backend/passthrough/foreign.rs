//! Memory that came to the program by a way that we do not follow: imported, or allocated by a graph
//! or inside the driver. The driver tells us its bounds, and it counts as written.

use gpusan_core::memory::MemoryKind;
use gpusan_gpu::{Device, Rows};

use super::context::{CardContext, current};
use super::memory::DEVICE_MARGIN;
use super::real::{self, get};
use super::{Card, CardState};
use crate::error::Result;
use crate::model::allocations::{Family, NewAllocation};
use crate::model::clock::Seq;
use crate::model::{CallSite, ContextId};

/// Other values are not worth a question to the driver.
const POSSIBLE_ADDRESSES: std::ops::Range<u64> = 1 << 32..1 << 48;

/// Starts the margin of memory that is shared with another process, which is given the margin too.
const SHARED_MARK: [u8; 16] = *b"gpusan's margin.";

/// The start, size and kind of the driver's allocation at an address.
fn describe(address: u64) -> Option<(u64, u64, MemoryKind)> {
    const MEMORY_TYPE: u32 = 2;
    const RANGE_START: u32 = 11;
    const RANGE_SIZE: u32 = 12;
    const HOST: u64 = 1;
    let ask = |attribute| get(|out| real::cuPointerGetAttribute(out, attribute, address)).ok();
    let (start, size) = (ask(RANGE_START)?, ask(RANGE_SIZE)?);
    let kind = if ask(MEMORY_TYPE) == Some(HOST) { MemoryKind::Pinned } else { MemoryKind::Device };
    (address.wrapping_sub(start) < size).then_some((start, size, kind))
}

impl CardState {
    /// Brings up to date what we know of a value that may point into foreign memory.
    ///
    /// Without a caller to name as its source, new memory is not noted.
    pub fn recognise(&mut self, address: u64, by: Option<&CallSite>) {
        if !POSSIBLE_ADDRESSES.contains(&address) {
            return;
        }
        let nearest = self.host.allocations.nearest(address, Seq(u64::MAX));
        if nearest.is_some_and(|found| found.family != Family::Mapped) {
            return;
        }
        let region = nearest.map(|found| &found.region).filter(|at| address < at.base + at.size);
        let known = region.map(|region| (region.id, (region.base, region.size, region.kind)));
        let described = describe(address);
        match known {
            Some((_, bounds)) if Some(bounds) == described => return,
            Some((id, _)) => self.vacate(id),
            None => {}
        }
        let Some(((start, size, kind), by)) = described.zip(by) else { return };
        let other = self.host.allocations.overlapping(start, size);
        if other.is_none_or(|found| found.family == Family::Mapped) {
            let context = current().unwrap_or_default();
            let request = NewAllocation::new(size, kind, Family::Mapped, context, by.clone());
            self.insert(start, 0, request, false);
        }
    }

    /// Counts an allocation as written, since something that its own checker cannot see may write it.
    pub(super) fn share(&mut self, address: u64, unless_in: Option<ContextId>) {
        let Some(found) = self.host.allocations.live_at(address) else { return };
        let owner =
            self.contexts.get_mut(&found.context).filter(|_| Some(found.context) != unless_in);
        if let Some(CardContext { private, checker, .. }) = owner {
            let rows = Rows::flat(found.region.base, found.region.size);
            // Only a failed context refuses this, and nothing is checked there any more.
            _ = private.complete(|stream| Ok(checker.mark_written(stream.into(), rows)));
        }
    }
}

impl Card {
    /// Prepares memory for another process.
    pub fn export(&self, address: u64) {
        let mut state = self.lock();
        state.share(address, None);
        let Some(found) = state.host.allocations.live_at(address) else { return };
        if let Some(context) = state.contexts.get(&found.context).filter(|_| found.margin > 0) {
            _ = context.private.write(found.region.base - found.margin, &SHARED_MARK);
        }
    }

    /// The address that the exporting program had for memory that the driver has mapped at `start`.
    pub fn import(&self, start: u64, by: &CallSite) -> Result<u64> {
        let (mut state, mut head) = (self.lock(), [0; SHARED_MARK.len()]);
        _ = state.context(current()?)?.private.read(start, &mut head);
        state.recognise(start, Some(by));
        Ok(if head == SHARED_MARK { start + DEVICE_MARGIN } else { start })
    }
}
