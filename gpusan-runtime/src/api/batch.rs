//! Batches of copies. Each is checked as a whole, and then its copies are submitted one by one.

use super::call::{Call, Cuda};
use crate::abi::batch::{BatchedCopy, BoxCopy, CopyAttributes, linear_copies};
use crate::abi::{Describe, In, Out};
use crate::error::{Refusal, Result, require};
use crate::model::submit::Timing;
use crate::model::transfer::Copy;
use crate::model::{StreamId, batch};

impl Call {
    fn submit_batch(&self, stream: StreamId, copies: Result<Vec<BatchedCopy>>) -> Result {
        let handle = self.explicit(stream);
        let Some(card) = self.card() else {
            require!(
                handle != StreamId::LEGACY,
                "a batch cannot go into the legacy default stream"
            );
            let (driver, stream) = self.stream(stream)?;
            // Unlike other calls that cannot be captured, it leaves the capture valid.
            require!(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED: !driver.is_captured(stream.id), "the stream is being captured");
            drop(driver);
            return self.submit_each(copies?, |copy, timing| {
                self.runtime.backend().submit(handle, timing, copy.describe(), self)
            });
        };
        card.give_work(handle, self, |stream, by| match copies {
            Ok(copies) if handle != StreamId::LEGACY && !by.is_closed() => {
                self.submit_each(copies, |copy, timing| card.submit_copy(copy, stream, timing, by))
            }
            _ => card.forward_unfollowed(Some(stream), self),
        })
    }

    /// A copy that is refused does not stop the others. The call gives the first refusal.
    fn submit_each(
        &self,
        mut copies: Vec<BatchedCopy>,
        submit: impl Fn(Copy, Timing) -> Result,
    ) -> Result {
        copies.retain(|own| own.copy.extent.bytes() > 0);
        let host = || self.runtime.backend().host();
        let race =
            batch::race(&Vec::from_iter(copies.iter().map(|own| own.copy)), &host().allocations);
        race.into_iter()
            .filter(|_| self.runtime.settings.checks.race)
            .for_each(|fault| self.report(fault));
        let mut first: Option<Refusal> = None;
        for BatchedCopy { copy, reads_during_call } in copies {
            // Every copy reads pageable memory during its call.
            let is_pinned = || {
                host()
                    .allocations
                    .live_at(copy.from.address)
                    .is_some_and(|it| it.region.kind.is_host_visible())
            };
            let timing = if reads_during_call && is_pinned() {
                Timing::Synchronous
            } else {
                Timing::Asynchronous
            };
            match (submit(copy, timing), &mut first) {
                (Ok(()), _) => {}
                (Err(refusal), Some(first)) => first.targets.extend(refusal.targets),
                (Err(refusal), None) => first = Some(refusal),
            }
        }
        first.map_or(Ok(()), Err)
    }
}

/// Before CUDA 13 the calls had a place for the index of a bad copy. This value names none.
const NO_INDEX: usize = usize::MAX;

entry_points! { Cuda, call;
    fn cuMemcpyBatchAsync_v2, cudaMemcpyBatchAsync_v2 [_ptsz] (
        to: In<u64>, from: In<u64>, sizes: In<u64>, count: usize,
        attributes: In<CopyAttributes>, firsts: In<usize>, attribute_count: usize, stream: StreamId,
    ) as Work {
        call.submit_batch(stream, linear_copies([to, from, sizes], count, (attributes, firsts), attribute_count))
    }

    fn cuMemcpyBatchAsync, cudaMemcpyBatchAsync [_ptsz] (
        to: In<u64>, from: In<u64>, sizes: In<u64>, count: usize,
        attributes: In<CopyAttributes>, firsts: In<usize>, attribute_count: usize, failed: Out<usize>, stream: StreamId,
    ) as Work {
        failed.set_if_given(NO_INDEX)?;
        cuMemcpyBatchAsync_v2(call, to, from, sizes, count, attributes, firsts, attribute_count, stream)
    }

    fn cuMemcpy3DBatchAsync_v2, cudaMemcpy3DBatchAsync_v2 [_ptsz] (count: usize, copies: In<BoxCopy>, flags: u64, stream: StreamId) as Work {
        let read = || {
            require!(flags == 0, "the flags must be 0");
            require!(count > 0, "the batch is empty");
            let (copies, host) = (copies.all(count)?, call.runtime.backend().host());
            let is_replayable = call.card().is_none() || copies.iter().all(|copy| copy.array().is_none());
            require!(is_replayable, "a card gets a batch with an array as it came");
            copies.iter().map(|copy| copy.read(&host)).collect()
        };
        call.submit_batch(stream, read())
    }

    fn cuMemcpy3DBatchAsync, cudaMemcpy3DBatchAsync [_ptsz] (count: usize, copies: In<BoxCopy>, failed: Out<usize>, flags: u64, stream: StreamId) as Work {
        failed.set_if_given(NO_INDEX)?;
        cuMemcpy3DBatchAsync_v2(call, count, copies, flags, stream)
    }
}
