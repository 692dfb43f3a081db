//! The operands of a closed library's call, where an edited binding tells of them.
//!
//! The library's kernels run unchecked, so this is all that is known of the bytes that they touch.

use gpusan_core::fault::AccessMode;

use super::Card;
use super::pending::Deferred;
use crate::error::Result;
use crate::model::loans::{self, Loans};
use crate::model::order::Position;
use crate::model::transfer::{Extent, Side};
use crate::model::{CallOrigin, CallSite, StreamId};

impl Card {
    /// Checks an operand's bounds, and places its bytes in the stream just before the library's work.
    pub fn note_operand(
        &'static self,
        stream: StreamId,
        (side, extent): (Side, Extent),
        mode: AccessMode,
        by: CallSite,
    ) -> Result {
        if self.reporter.is_dormant() || extent.bytes() == 0 {
            return Ok(());
        }
        let mut state = self.lock();
        // Captured work does not run now, and the library itself refuses a bad stream.
        let Ok(Some(stream)) = state.stream(self, stream) else { return Ok(()) };
        state.recognise(side.address, Some(&by));
        let (block, origin) =
            (side.block(extent, mode, &state.host.allocations)?, CallOrigin::call(by));
        if let Some(fault) = Loans::current().check(&block, mode) {
            state.host.report(fault, origin.clone());
        }
        loans::note_use(side.address);
        let deferred =
            Deferred { touched: Vec::from_iter(block.touched(mode)), ..Deferred::default() };
        let stamp = state.enqueue(&Position::end_of(stream), origin, deferred);
        state.host.order.wait(stream.id, &stamp.clock());
        Ok(())
    }
}
