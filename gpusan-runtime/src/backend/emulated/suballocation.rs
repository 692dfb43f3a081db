//! Marking the suballocations of a pool.

use std::time::Duration;

use super::Driver;
use super::command::IN_CALLBACK;
use crate::error::Result;
use crate::model::CallSite;
use crate::model::suballocations::MarkKind;

/// How long a mark waits for earlier work that waits in turn for the program.
const PATIENCE: Duration = Duration::from_millis(2);

impl Driver {
    pub fn mark(&mut self, address: u64, bytes: u64, role: MarkKind, call: CallSite) -> Result {
        let starts_unwritten = role != MarkKind::View && !self.device.reporter.is_dormant();
        if starts_unwritten && !self.queue.is_idle() && !IN_CALLBACK.get() {
            self.drain(PATIENCE);
        }
        let marked = self.host.mark(address, bytes, role, call);
        self.retire();
        // Unfinished work may yet read what the bytes held before, so then they keep their state.
        if let Some(storage) = marked?.storage.filter(|_| starts_unwritten && self.queue.is_idle())
        {
            storage.definedness.iter().for_each(|state| state.mark_unwritten(0..bytes));
        }
        Ok(())
    }
}
