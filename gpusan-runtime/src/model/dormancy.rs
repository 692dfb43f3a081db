//! What the host checks do as a viewer comes and goes.

use rustc_hash::FxHashMap;

use super::races::Races;
use super::{CallSite, HostChecks};

/// How many allocations, of how many bytes in all.
pub type SiteTotals = (u64, u64);

impl HostChecks {
    /// Starts afresh: all memory counts as written, and no earlier operation can race.
    pub fn wake(&mut self) {
        self.checked_from = self.order.next_seq();
        self.races.iter_mut().for_each(|races| *races = Races::default());
        self.faults = Default::default();
        self.suspects = Default::default();
        for storage in self.allocations.iter().filter_map(|found| found.region.storage.as_ref()) {
            storage.definedness.iter().for_each(|state| state.mark_written(0..storage.size()));
        }
        self.reporter.forget_sent();
        self.reporter.set_dormant(false);
    }

    pub fn sleep(&mut self) {
        self.flush();
        self.reporter.set_dormant(true);
    }

    /// What the program has still to free, by the call that allocated it.
    pub fn live_by_site(&self) -> FxHashMap<CallSite, SiteTotals> {
        let mut sites = FxHashMap::<_, SiteTotals>::default();
        let live = self.allocations.iter().filter(|found| found.freed.is_none());
        for found in live.filter(|found| found.family.must_be_released()) {
            let (count, bytes) = sites.entry(found.allocated.clone()).or_default();
            *count += 1;
            *bytes += found.region.size;
        }
        sites
    }
}
