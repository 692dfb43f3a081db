//! The records of barriers, warp-level calls, and threads that ended early.

use gpusan_core::fault::{BadWarpSync, Fault, Gap, KernelFault};

use super::{Decoder, THREAD_BITS, merged};
use crate::layout::{self, Kind};
use crate::log::Record;
use crate::program::recursion::stack_capacity;
use crate::rewrite::Role;

const WARP: u64 = layout::WARP as u64;

impl Decoder<'_> {
    /// The earlier barrier names the fault, whichever threads are at it.
    pub(super) fn divergences(&self) -> impl Iterator<Item = KernelFault> {
        merged(self.of(Kind::Diverged).filter_map(|record| {
            let other_thread = record.thread >> THREAD_BITS << THREAD_BITS | record.detail;
            let mut places =
                [(record.site, record.thread, record.count), (record.other, other_thread, 1)];
            let is_one_instruction =
                self.site(record.site)?.ptx_line == self.site(record.other)?.ptx_line;
            places.sort_by_key(|&(site, thread, _)| {
                (self.rank(site).filter(|_| !is_one_instruction), thread)
            });
            let [at, other] =
                places.map(|(site, thread, count)| self.threads_at(site, thread, count));
            let split_warp = !record.thread.is_multiple_of(WARP)
                || !record.count.is_multiple_of(WARP)
                || record.thread / WARP == other_thread / WARP;
            let fault = Fault::BarrierDivergence { split_warp, others: vec![other?] };
            Some((places[0].0, KernelFault::new(fault, at?)))
        }))
    }

    pub(super) fn bad_mask(&self, record: &Record) -> Option<Fault> {
        let (mask, other) = (record.detail as u32, (record.detail >> 32) as u32);
        let reasons = [
            BadWarpSync::CallerNotInMask { mask },
            BadWarpSync::MasksDisagree { mask, other },
            BadWarpSync::LanesNeverCome { mask, missing: other },
        ];
        reasons.into_iter().nth(record.other as usize).map(Fault::InvalidWarpSync)
    }

    pub(super) fn assertion(&self, record: &Record) -> Option<Fault> {
        let program = &self.running.compiled.program;
        Some(match self.site(record.site)?.role {
            Role::Assertion(statement) => Fault::DeviceAssert {
                message: program.assertions.get(&statement).cloned().flatten(),
            },
            _ => Fault::Unchecked(Gap::RecursionTooDeep {
                limit: stack_capacity(program.stack_bytes?),
            }),
        })
    }

    /// A launch was in a deadlock if all the threads that were stopped were waiting for others.
    pub(super) fn deadlock(&self) -> Option<KernelFault> {
        let waits = |record: &Record| {
            self.site(record.site).is_some_and(|site| site.role == Role::Loop { waits: true })
        };
        let mut places = self.of(Kind::Stopped).filter_map(|record| self.at(record));
        let at = places.next().filter(|_| self.of(Kind::Stopped).all(waits))?;
        Some(KernelFault::new(Fault::Deadlock { others: places.collect() }, at))
    }
}
