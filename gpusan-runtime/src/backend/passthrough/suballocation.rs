//! Marking the suballocations of a pool.

use std::ops::Range;
use std::time::Duration;

use gpusan_gpu::Rows;

use super::context::CardContext;
use super::{Card, CardState};
use crate::error::Result;
use crate::model::CallSite;
use crate::model::suballocations::MarkKind;

/// How long a mark waits for earlier work, which may wait in turn for the program.
const PATIENCE: Duration = Duration::from_secs(1);

impl Card {
    pub(super) fn mark_piece(
        &self,
        address: u64,
        bytes: u64,
        role: MarkKind,
        by: CallSite,
    ) -> Result {
        // Unfinished work may yet read what the bytes held before, so then they keep their state.
        let starts_unwritten = role != MarkKind::View
            && self.settings.checks.init
            && !self.reporter.is_dormant()
            && self.drain(Some(PATIENCE));
        let mut state = self.lock();
        state.recognise(address, Some(&by));
        let marked = state.host.mark(address, bytes, role, by);
        state.share_pieces(address..address.saturating_add(bytes));
        marked?;
        let pool = state.host.allocations.live_at(address).filter(|_| starts_unwritten);
        if let Some(owner) = pool.map(|found| found.context)
            && let Some(CardContext { private, checker, .. }) = state.contexts.get_mut(&owner)
        {
            let rows = Rows::flat(address, bytes);
            // If this fails the bytes keep their state, which raises no false alarm.
            _ = private.complete(|stream| Ok(checker.mark_unwritten(stream.into(), rows)));
        }
        Ok(())
    }

    pub(super) fn release_piece(&self, address: u64, by: CallSite) -> Result {
        let mut state = self.lock();
        state.host.release(address, by)?;
        state.share_pieces(address..address.saturating_add(1));
        Ok(())
    }
}

impl CardState {
    /// Tells the checkers which pieces now lie at these addresses.
    fn share_pieces(&mut self, addresses: Range<u64>) {
        let pieces = self.host.allocations.pieces_at(addresses.clone());
        for context in self.contexts.values_mut() {
            context.checker.set_pieces(addresses.clone(), &pieces);
        }
    }
}
