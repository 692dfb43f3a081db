//! Questions whether work is done.
//!
//! A yes orders the work, whether or not the program looks at it. So the first question about work
//! that nothing has waited for gets a no, as it might on any card. A program that polls asks again.

use rustc_hash::FxHashMap;

use super::HostChecks;
use super::clock::Clock;

const FIRST_PRUNING: usize = 64;

#[derive(Default)]
pub(super) struct Queries {
    /// The work that each stream or event stood for when it was last asked about.
    asked: FxHashMap<u64, Clock>,
    prune_at: usize,
}

impl HostChecks {
    /// Notes a question about the stream or event `handle`, and says whether its answer may be yes.
    pub fn may_confirm(&mut self, handle: u64, work: &Clock) -> bool {
        self.notice_signals();
        let seen = self.order.seen_by_host();
        if !self.checks_order() || seen.includes(work) {
            return true;
        }
        let Queries { asked, prune_at } = &mut self.queries;
        if asked.len() >= *prune_at {
            asked.retain(|_, work| !seen.includes(work));
            *prune_at = (2 * asked.len()).max(FIRST_PRUNING);
        }
        let mut known = asked.insert(handle, work.clone()).unwrap_or_default();
        known.join(seen);
        let is_polling = known.includes(work);
        if is_polling {
            self.expect(work);
        }
        is_polling
    }
}
