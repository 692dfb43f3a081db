//! The records of barriers, warp-level calls, and threads that ended early.

use gpusan_core::fault::{BadWarpSync, Fault, Gap, KernelFault};

use super::{Decoded, Decoder};
use crate::abi::log::{MaskFault, RecordKind, THREAD_BITS};
use crate::abi::sync::WARP;
use crate::emit::SiteRole;
use crate::host::RawFault;
use crate::normalize::stack_capacity;

impl Decoder<'_> {
    /// The earlier barrier names the fault, whichever threads are at it.
    pub(super) fn divergence(&self, record: &RawFault) -> Option<Decoded> {
        let other_thread = record.thread >> THREAD_BITS << THREAD_BITS | record.detail;
        let mut places =
            [(record.site, record.thread, record.count), (record.other, other_thread, 1)];
        let is_one_instruction =
            self.site(record.site)?.ptx_line == self.site(record.other)?.ptx_line;
        places.sort_by_key(|&(site, thread, _)| {
            (self.rank(site).filter(|_| !is_one_instruction), thread)
        });
        let ([(site, thread, count), other], warp) = (places, u64::from(WARP));
        let split_warp = !record.thread.is_multiple_of(warp)
            || !record.count.is_multiple_of(warp)
            || record.thread / warp == other_thread / warp;
        let others = vec![self.threads_at(other.0, other.1, other.2)?];
        let fault = Fault::BarrierDivergence { split_warp, others };
        Some(Decoded { site, thread, count, ..Decoded::new(record, fault) })
    }

    pub(super) fn bad_mask(&self, record: &RawFault) -> Option<Fault> {
        let (mask, other) = (record.detail as u32, (record.detail >> 32) as u32);
        Some(Fault::InvalidWarpSync(match MaskFault::from_u32(record.other)? {
            MaskFault::NotInMask => BadWarpSync::CallerNotInMask { mask },
            MaskFault::MasksDisagree => BadWarpSync::MasksDisagree { mask, other },
            MaskFault::LanesNeverCome => BadWarpSync::LanesNeverCome { mask, missing: other },
        }))
    }

    pub(super) fn assertion(&self, record: &RawFault) -> Option<Fault> {
        let flat = &self.running.compiled.flat;
        Some(match self.site(record.site)?.role {
            SiteRole::Assertion(statement) => {
                Fault::DeviceAssert { message: flat.assertions.get(&statement).cloned().flatten() }
            }
            SiteRole::StackOverflow { frame } => {
                Fault::StackOverflow { limit: flat.stack_bytes?, frame }
            }
            SiteRole::AllocaOverflow => {
                let (used, bytes) = (record.offset, record.detail);
                Fault::AllocaOverflow { limit: flat.stack_bytes?, used, bytes }
            }
            SiteRole::NoRoomForBlock => {
                let room = flat.blocks?;
                let bytes = flat.objects[room.object].description.size;
                let what =
                    format!("the number of live blocks from `alloca`, within {bytes} bytes,");
                Fault::Unchecked(Gap::Limit { what, limit: room.most.into() })
            }
            _ => {
                Fault::Unchecked(Gap::RecursionTooDeep { limit: stack_capacity(flat.stack_bytes?) })
            }
        })
    }

    /// A launch was in a deadlock if all the threads that were stopped were waiting for others.
    pub(super) fn deadlock(&self) -> Option<KernelFault> {
        let waits = |record: &RawFault| {
            self.site(record.site).is_some_and(|site| site.role == SiteRole::Loop { waits: true })
        };
        let stopped = || self.of(RecordKind::Stopped);
        let mut places =
            stopped().filter_map(|own| self.threads_at(own.site, own.thread, own.count));
        let mut at = places.next().filter(|_| stopped().all(waits))?;
        at.site.is_merged = self.running.compiled.is_merged(at.site.ptx_line);
        let fault = Fault::Deadlock { others: places.collect(), why: Default::default() };
        Some(KernelFault::new(fault, at))
    }
}
