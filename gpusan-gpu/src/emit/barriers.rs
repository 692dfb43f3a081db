//! Barriers among a block's warps: that threads meet them from one place, and can be stopped there.

use gpusan_ptx::instruction::{Instruction, Opcode};
use gpusan_ptx::op::Barrier;

use super::{Emitter, ExtraField, SiteRole, call};
use crate::abi::log::RecordKind;
use crate::abi::race::{SITE_SHIFT, THREAD};
use crate::abi::sync::{ALL_LANES, BARRIER};
use crate::builder::{at, compute, emit, when};
use crate::plan::BarrierChecks;

impl Emitter<'_> {
    pub(super) fn barrier(&mut self, checks: &BarrierChecks, mut instruction: Instruction) {
        let Barrier { id, threads, waits, .. } = checks.op;
        self.make_defined(&instruction);
        if checks.meets_lanes {
            self.meet(BARRIER, ALL_LANES.into());
        }
        if checks.awaits_warps {
            let (gates, flag) = (self.gates(), self.field(ExtraField::StopFlag));
            let (id, count, waits) =
                (id.clone(), threads.cloned().unwrap_or(0.into()), u32::from(waits));
            let is_stopped =
                call!(self, U32 = "gpusan_await_barrier", gates, flag, id, count, waits);
            self.stop_if(is_stopped, true);
        }
        if checks.allows_split {
            instruction.opcode = Opcode::Barrier;
            instruction.remove_modifier("aligned");
        }
        match checks.compares_sites {
            true => self.compare_sites(instruction),
            false => self.push_original(instruction),
        }
        if threads.is_none() {
            emit!(self.code, "xor.b32", self.shared.slot, self.shared.slot, 4);
            self.pass_barrier();
        }
    }

    /// Every thread writes its barrier's site to one slot before, and must find it there after.
    fn compare_sites(&mut self, barrier: Instruction) {
        let site = self.site(SiteRole::Barrier);
        let slot = compute!(self.code, "add.u32", self.shared.barrier_slots, self.shared.slot);
        let own = compute!(self.code, "or.b32", self.clock.thread, site << SITE_SHIFT);
        emit!(self.code, "st.volatile.shared.u32", at(slot, 0), own);
        self.push_original(barrier);
        let found = compute!(self.code, "ld.volatile.shared.u32", at(slot, 0));
        let other = compute!(self.code, "shr.u32", found, SITE_SHIFT);
        let differs = compute!(self.code, "setp.ne.u32", other, site);
        self.rarely(when(differs), |this| {
            let thread =
                compute!(this.code, "cvt.u64.u32", compute!(this.code, "and.b32", found, THREAD));
            this.report(RecordKind::Diverged, site, [other.into(), 0.into(), thread.into()]);
        });
    }
}
