//! Notices allocations that seem to be pools without marks, within which overruns go unseen.
//!
//! Such an allocation is large, and launches are given several different pointers into it. That
//! is worth a note and never a finding, since the rows of one matrix look the same.

use gpusan_core::launch::{PassedArgument, PassedKind, PointerArgument};
use gpusan_core::memory::AllocationId;
use gpusan_core::protocol::{Event, UnmarkedPool};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{CallSite, HostChecks};

const SMALLEST_POOL: u64 = 1 << 20;
const POINTERS_OF_A_POOL: usize = 3;
/// A few examples say all that there is to say.
const MOST_NOTED: usize = 4;

#[derive(Default)]
pub struct Suspects {
    pointers: FxHashMap<AllocationId, SmallVec<[u64; POINTERS_OF_A_POOL]>>,
    /// Where the pools that have been noted were allocated.
    noted: Vec<CallSite>,
}

impl Suspects {
    pub fn forget(&mut self, id: AllocationId) {
        self.pointers.remove(&id);
    }
}

impl HostChecks {
    /// Looks at a launch's pointers. Those of views have their bounds.
    pub fn look_for_pools(&mut self, arguments: &[PointerArgument], passed: &[PassedArgument]) {
        let Suspects { pointers, noted } = &mut self.suspects;
        if noted.len() == MOST_NOTED || self.reporter.is_dormant() {
            return;
        }
        for &PointerArgument { address: pointer, allocation: id, parameter } in arguments {
            if passed.get(parameter).is_some_and(|own| own.kind == PassedKind::View) {
                continue;
            }
            let Some(found) = self.allocations.get(id) else { continue };
            let bytes = found.region.size;
            if bytes < SMALLEST_POOL || self.allocations.suballocations.is_marked(id) {
                continue;
            }
            let known = pointers.entry(id).or_default();
            if known.len() == POINTERS_OF_A_POOL || known.contains(&pointer) {
                continue;
            }
            known.push(pointer);
            let is_news = noted.len() < MOST_NOTED && !noted.contains(&found.allocated);
            if known.len() == POINTERS_OF_A_POOL && is_news {
                noted.push(found.allocated.clone());
                let allocated = found.allocated.resolve();
                self.reporter.send(Event::UnmarkedPool(UnmarkedPool { bytes, allocated }));
            }
        }
    }
}
