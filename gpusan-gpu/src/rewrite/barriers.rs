//! Barriers among a block's warps: that threads meet them from one place, and can be stopped there.

use gpusan_core::fault::Use;
use gpusan_ptx::instruction::{Instruction, Modifier, Opcode, Operand};

use super::warps::ALL_LANES;
use super::{Rewriter, Role, call};
use crate::code::{at, compute, emit, when};
use crate::layout::{Kind, cell, gates};
use crate::program::sync::{BlockBarrier, Ordering};
use crate::variant::Field;

impl Rewriter<'_> {
    pub(super) fn barrier(&mut self, mut instruction: Instruction) {
        if let Some(&predicate) = instruction.read().last().filter(|_| instruction.has("red")) {
            self.require_defined(predicate, Use::Branch);
        }
        self.make_defined(&instruction);
        let (layout, ordering) = (self.variant.shared, Ordering::of(&instruction));
        if let Some(barrier) = BlockBarrier::of(&instruction).filter(|_| layout.gates) {
            self.wait_at_gates(&barrier);
        }
        if layout.gates || self.variant.checks.sync {
            // Only this form is safe for a warp that is split, even among copies of one barrier.
            instruction.opcode = Opcode::Barrier;
            instruction.modifiers.retain(|word| *word != Modifier::Word("aligned".into()));
        }
        match ordering {
            Some(Ordering::Barrier { is_aligned: true }) if layout.barrier_slots => {
                self.compare_places(instruction);
            }
            _ => self.push_original(instruction),
        }
        if let Some(Ordering::Barrier { .. }) = ordering {
            emit!(self.code, "xor.b32", self.shared.slot, self.shared.slot, 4);
            self.pass_barrier();
        }
    }

    fn wait_at_gates(&mut self, &BlockBarrier { id, threads, waits }: &BlockBarrier) {
        if self.program.sync.has_warp_calls {
            self.meet(gates::BARRIER, ALL_LANES.into());
        }
        if self.program.sync.has_named_barriers {
            let (gates, flag) = (self.gates(), self.field(Field::StopFlag));
            let (id, threads) = (id.clone(), threads.cloned().unwrap_or(0.into()));
            let waits = u32::from(waits);
            let is_stopped =
                call!(self, U32 = "gpusan_await_barrier", gates, flag, id, threads, waits);
            self.stop_if(is_stopped, true);
        }
    }

    /// Every thread writes its barrier's site to one slot before, and must find it there after.
    fn compare_places(&mut self, barrier: Instruction) {
        let site = self.site(Role::Barrier);
        let slot =
            at(compute!(self.code, "add.u32", self.shared.barrier_slots, self.shared.slot), 0);
        let own = compute!(self.code, "or.b32", self.clock.thread, site << cell::SITE_SHIFT);
        emit!(self.code, "st.volatile.shared.u32", slot.clone(), own);
        self.push_original(barrier);
        let found = compute!(self.code, "ld.volatile.shared.u32", slot);
        let other = compute!(self.code, "shr.u32", found, cell::SITE_SHIFT);
        let differs = compute!(self.code, "setp.ne.u32", other, site);
        self.rarely(when(differs), |this| {
            let thread = compute!(this.code, "and.b32", found, cell::THREAD);
            let thread: Operand = this.code.resized(&thread.into(), 64).into();
            this.report(Kind::Diverged, site, other.into(), [0.into(), thread]);
        });
    }
}
