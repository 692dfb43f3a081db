//! Counts what refused work would have written as written, so that one fault stays one finding.

use std::ops::Range;

use gpusan_core::memory::Region;

use super::HostChecks;
use super::transfer::{Extent, Side};

impl HostChecks {
    /// The allocation that a refused write starts in, and the bytes of it that it would have reached.
    pub fn refused_target(&self, to: Side, extent: Extent) -> Option<(&Region, Range<u64>)> {
        let region = &self.allocations.live_at(to.address)?.region;
        let start = to.address - region.base;
        Some((region, start..start.saturating_add(extent.span(to.pitch)).min(region.size)))
    }

    /// For a refused copy, memset or library call.
    pub fn forgive_target(&self, to: Side, extent: Extent) {
        if let Some((region, bytes)) = self.refused_target(to, extent) {
            mark_written(region, bytes);
        }
    }

    /// For a refused launch, which could have written all that its parameters point into.
    pub fn forgive_arguments(&self, parameters: &[u8]) {
        let pointers = parameters.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        for found in pointers.filter_map(|pointer| self.allocations.live_at(pointer)) {
            mark_written(&found.region, 0..found.region.size);
        }
    }
}

fn mark_written(region: &Region, bytes: Range<u64>) {
    if let Some(state) = region.storage.as_ref().and_then(|storage| storage.definedness.as_ref()) {
        state.mark_written(bytes);
    }
}
