//! The table of live allocations, by site and with their growth.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use gpusan_core::attach::LiveAllocations;
use gpusan_core::site::HostCall;
use gpusan_report::text::{counted, inert_line};

const MOST_ROWS: usize = 30;

#[derive(Clone, Copy, Default)]
struct Totals {
    count: i128,
    bytes: i128,
}

/// What was live at one time.
#[derive(Clone)]
pub struct Census(BTreeMap<String, Totals>);

impl Census {
    pub fn new(live: &[LiveAllocations], mut site_of: impl FnMut(&HostCall) -> String) -> Self {
        let mut sites = BTreeMap::<_, Totals>::new();
        for allocations in live {
            let totals = sites.entry(site_of(&allocations.call)).or_default();
            totals.count += i128::from(allocations.count);
            totals.bytes += i128::from(allocations.bytes);
        }
        Self(sites)
    }

    /// The sites that have grown most since `first` come first.
    pub fn table(&self, first: &Census) -> String {
        let sites: BTreeSet<&String> = self.0.keys().chain(first.0.keys()).collect();
        let at = |census: &Census, site: &str| census.0.get(site).copied().unwrap_or_default();
        let mut rows: Vec<_> =
            sites.into_iter().map(|site| (site, at(self, site), at(first, site))).collect();
        rows.sort_by_key(|(_, now, then)| Reverse((now.bytes - then.bytes, now.bytes)));

        let mut table = format!(
            "{:>14} {:>14} {:>8} {:>8}  allocated at\n",
            "bytes", "growth", "live", "growth"
        );
        for (site, Totals { count, bytes }, then) in rows.iter().take(MOST_ROWS) {
            let (more_bytes, more, site) =
                (bytes - then.bytes, count - then.count, inert_line(site));
            let _ = writeln!(table, "{bytes:>14} {more_bytes:>+14} {count:>8} {more:>+8}  {site}");
        }
        if rows.len() > MOST_ROWS {
            let _ =
                writeln!(table, "and {}", counted((rows.len() - MOST_ROWS) as u64, "more site"));
        }
        table
    }
}
