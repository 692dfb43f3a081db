//! Finds accesses to shared memory that an asynchronous copy may still be writing.
//!
//! The copy's store leaves the number of its group in the race cell, and each thread keeps a
//! `struct Waited` with how many of its groups are complete.

use gpusan_ptx::instruction::{Instruction, Opcode, Operand, Space};
use gpusan_ptx::ir::RegisterId;

use super::memory::Piece;
use super::{Rewriter, call};
use crate::code::{Code, at, compute, emit};
use crate::layout::{cell, waited};
use crate::program::marks::IN_FLIGHT;
use crate::program::sync::Ordering;
use crate::variant::Field;

/// A thread's counts of groups.
pub struct Groups {
    committed: RegisterId,
    complete: RegisterId,
    /// As of its latest barrier or release.
    published: RegisterId,
}

impl Groups {
    pub fn new(code: &mut Code) -> Self {
        let [committed, complete, published] = [(); 3].map(|()| compute!(code, "mov.u32", 0));
        Self { committed, complete, published }
    }
}

impl Rewriter<'_> {
    /// Comes before each instruction.
    pub(super) fn follow_groups(&mut self, instruction: &Instruction) {
        if !self.variant.shared.waits {
            return;
        }
        let Groups { committed, complete, .. } = self.groups;
        if instruction.opcode == Opcode::Cp && !instruction.has("bulk") {
            // The copies are done by now, so an arrival that would follow them comes at once.
            let waits_for_all = instruction.has("wait_all") || instruction.has("arrive");
            if waits_for_all || instruction.has("commit_group") {
                emit!(self.code, "add.u32", committed, committed, 1);
            }
            if waits_for_all || instruction.has("wait_group") {
                let left = instruction.operands.first().filter(|_| !waits_for_all).cloned();
                let oldest = compute!(self.code, "sub.s32", committed, left.unwrap_or(0.into()));
                emit!(self.code, "max.s32", complete, complete, oldest);
                emit!(self.code, "min.s32", complete, complete, cell::SECOND);
                self.store_waited(waited::OWN, complete);
            }
        }
        match Ordering::of(instruction) {
            Some(Ordering::Barrier { .. }) => self.publish_at_barrier(),
            Some(_) => {
                emit!(self.code, "mov.u32", self.groups.published, complete);
                self.publish_at_barrier();
            }
            None => {}
        }
    }

    /// Lets the threads that pass the next barrier know what this one has waited for.
    pub(super) fn publish_at_barrier(&mut self) {
        if self.variant.shared.waits {
            let Groups { complete, published, .. } = self.groups;
            let barrier = compute!(self.code, "shr.u32", self.clock.time, cell::TICKS.count_ones());
            self.store_waited(waited::BEFORE, published);
            self.store_waited(waited::BARRIER, barrier);
            self.store_waited(waited::AFTER, complete);
            emit!(self.code, "mov.u32", published, complete);
        }
    }

    fn store_waited(&mut self, field: i64, value: RegisterId) {
        let own =
            compute!(self.code, "mad.lo.u32", self.clock.thread, waited::BYTES, self.shared.waits);
        emit!(self.code, "st.volatile.shared.u16", at(own, field), value);
    }

    /// The high half of the cell of an access to shared memory, whose low half is `own`. Any access
    /// but a copy is first tested against the copy that the cell may hold.
    pub(super) fn time_with_copies(
        &mut self,
        instruction: &Instruction,
        piece: &Piece,
        cells: RegisterId,
        own: RegisterId,
    ) -> RegisterId {
        let time = self.clock.time;
        if !self.variant.shared.waits {
            return time;
        }
        if instruction.has(IN_FLIGHT) {
            // A group whose number does not fit counts as complete.
            let group = compute!(self.code, "add.u32", self.groups.committed, 1);
            let fits = compute!(self.code, "setp.le.u32", group, cell::SECOND);
            let marked = compute!(self.code, "mad.lo.u32", group, 1 << cell::SECOND_SHIFT, time);
            return compute!(self.code, "selp.u32", marked, time, fits);
        }
        let (log, launch) = (self.field(Field::Log), self.launch());
        let waits: Operand = self.generic(self.shared.waits, Space::Shared).into();
        let id = self.found_id(piece.object);
        call!(
            self,
            "gpusan_check_in_flight",
            log,
            launch,
            waits,
            cells,
            id,
            piece.offset,
            own,
            time
        );
        time
    }
}
