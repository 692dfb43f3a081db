//! Finds accesses to shared memory that an asynchronous copy may still be writing.
//!
//! The copy's store leaves the number of its group in the race cell, and each thread keeps an
//! [`AwaitedCopies`] with how many of its groups are complete.

use std::mem::offset_of;

use gpusan_ptx::instruction::{Operand, Space};
use gpusan_ptx::ir::RegisterId;

use super::access::LocatedPart;
use super::{Emitter, call};
use crate::abi::race::{AwaitedCopies, LARGEST_SECOND, SECOND_SHIFT, TICKS};
use crate::builder::{Builder, at, compute, emit};

/// A thread's counts of groups.
pub struct CopyGroups {
    committed: RegisterId,
    complete: RegisterId,
    /// As of its latest barrier or release.
    published: RegisterId,
}

impl CopyGroups {
    pub fn new(code: &mut Builder) -> Self {
        let [committed, complete, published] = [(); 3].map(|()| compute!(code, "mov.u32", 0));
        Self { committed, complete, published }
    }
}

impl Emitter<'_> {
    pub(super) fn commit_copies(&mut self) {
        emit!(self.code, "add.u32", self.groups.committed, self.groups.committed, 1);
    }

    pub(super) fn await_copies(&mut self, left: u32) {
        let CopyGroups { committed, complete, .. } = self.groups;
        let oldest = compute!(self.code, "sub.s32", committed, left);
        emit!(self.code, "max.s32", complete, complete, oldest);
        emit!(self.code, "min.s32", complete, complete, LARGEST_SECOND);
        self.store_awaited(offset_of!(AwaitedCopies, own), complete);
    }

    pub(super) fn publish_copies(&mut self, is_immediate: bool) {
        let CopyGroups { complete, published, .. } = self.groups;
        if is_immediate {
            emit!(self.code, "mov.u32", published, complete);
        }
        let barrier = compute!(self.code, "shr.u32", self.clock.time, TICKS.count_ones());
        self.store_awaited(offset_of!(AwaitedCopies, before), published);
        self.store_awaited(offset_of!(AwaitedCopies, barrier), barrier);
        self.store_awaited(offset_of!(AwaitedCopies, after), complete);
        emit!(self.code, "mov.u32", published, complete);
    }

    fn store_awaited(&mut self, field: usize, value: RegisterId) {
        let size = size_of::<AwaitedCopies>() as u32;
        let own = compute!(self.code, "mad.lo.u32", self.clock.thread, size, self.shared.awaited);
        emit!(self.code, "st.volatile.shared.u16", at(own, field as i64), value);
    }

    /// The high half of a copy's cell. A group whose number does not fit counts as complete.
    pub(super) fn time_of_copy(&mut self) -> RegisterId {
        let time = self.clock.time;
        let group = compute!(self.code, "add.u32", self.groups.committed, 1);
        let fits = compute!(self.code, "setp.le.u32", group, LARGEST_SECOND);
        let marked = compute!(self.code, "mad.lo.u32", group, 1 << SECOND_SHIFT, time);
        compute!(self.code, "selp.u32", marked, time, fits)
    }

    /// Tests an access against the copy that its cell may hold. `own` is the low half of its own cell.
    pub(super) fn check_in_flight(
        &mut self,
        part: &LocatedPart,
        shadow: &Operand,
        own: RegisterId,
    ) {
        if self.plan.variant.shared.awaited {
            let (log, awaited) =
                (self.log(), self.code.generic(self.shared.awaited, Space::Shared));
            let (shadow, id, time) = (shadow.clone(), self.object_id(part.object), self.clock.time);
            call!(self, "gpusan_check_in_flight", log, awaited, shadow, id, part.offset, own, time);
        }
    }
}
