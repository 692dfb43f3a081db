//! How threads end: at the stop flag, and with faults that they have yet to report.

use std::mem::offset_of;

use gpusan_ptx::instruction::Type;
use gpusan_ptx::ir::{LabelId, RegisterId, VariableId};

use super::interface::kind_and_site;
use super::{Emitter, ExtraField, SiteRole, call};
use crate::abi::hopper::HopperEvent;
use crate::abi::log::{DeferredFault, RecordKind};
use crate::builder::{Builder, at, compute, emit, symbol, when};
use crate::normalize::WatchedLoop;

/// How many times round its loops a thread goes between looks at the stop flag, which is in host memory.
/// A loop that waits is slower, and so looks sooner.
const PATIENCE: u32 = 1 << 16;
const WAITING_PATIENCE: u32 = 1 << 10;

pub struct Ending {
    /// Wraps round whenever the stop flag is due a look.
    rounds: RegisterId,
    /// The site of the loop that was stopped.
    stopped_at: RegisterId,
    stop: Option<LabelId>,
    deferred: Option<KeptFaults>,
}

/// The first bad access at each of the first 32 sites, in local memory.
#[derive(Clone, Copy)]
struct KeptFaults {
    faults: VariableId,
    /// A bit for each site that has one.
    sites: RegisterId,
    report_and_exit: LabelId,
}

impl Ending {
    pub fn new(code: &mut Builder) -> Self {
        let (rounds, stopped_at) = (compute!(code, "mov.u32", 0), code.register(Type::U32));
        Self { rounds, stopped_at, stop: None, deferred: None }
    }
}

impl Emitter<'_> {
    pub(super) fn prepare_ending(&mut self) {
        if self.plan.defers_reports {
            let bytes = u64::from(u32::BITS) * size_of::<DeferredFault>() as u64;
            self.ending.deferred = Some(KeptFaults {
                faults: self.add_local("gpusan_deferred", bytes),
                sites: compute!(self.code, "mov.u32", 0),
                report_and_exit: self.code.label(),
            });
        }
    }

    /// `cause` is the origin of the address's undefined bits. A kernel that defers has none.
    pub(super) fn report_or_defer(
        &mut self,
        site: u32,
        why: RegisterId,
        object: u32,
        offset: RegisterId,
        cause: RegisterId,
    ) {
        let Some(KeptFaults { faults, sites, .. }) =
            self.ending.deferred.filter(|_| site < u32::BITS)
        else {
            let what = kind_and_site(RecordKind::BadAccess, site);
            let cause = compute!(self.code, "cvt.u64.u32", cause);
            return call!(self, "gpusan_report", self.log(), what, why, object, offset, cause);
        };
        let code = &mut self.code;
        let is_first =
            compute!(code, "setp.eq.u32", compute!(code, "and.b32", sites, 1u32 << site), 0);
        let end = code.open(when(is_first));
        let start = compute!(code, "mov.u64", symbol(faults));
        let field =
            |offset| at(start, (site as usize * size_of::<DeferredFault>() + offset) as i64);
        emit!(code, "st.local.u64", field(offset_of!(DeferredFault, offset)), offset);
        emit!(code, "st.local.u32", field(offset_of!(DeferredFault, object)), object);
        emit!(code, "st.local.u32", field(offset_of!(DeferredFault, fault)), why);
        emit!(code, "or.b32", sites, sites, 1u32 << site);
        code.close(end);
    }

    /// Comes before each of the kernel's exits.
    pub(super) fn before_exit(&mut self) {
        if self.plan.variant.checks.race {
            self.note(HopperEvent::Leave, 0, 0.into());
        }
        self.leave_gate();
        if let Some(KeptFaults { sites, report_and_exit, .. }) = self.ending.deferred {
            let has_faults = compute!(self.code, "setp.ne.u32", sites, 0);
            self.code.branch(Some(when(has_faults)), report_and_exit);
        }
    }

    /// Makes the loop that starts at this statement end when the host says so.
    pub(super) fn count_round(&mut self, index: usize, WatchedLoop { waits_at }: WatchedLoop) {
        let Some(named) = self.flat.instruction(waits_at.unwrap_or(index)) else { return };
        self.code.move_to(named);
        let (waits, rounds) = (waits_at.is_some(), self.ending.rounds);
        let step = u32::MAX / if waits { WAITING_PATIENCE } else { PATIENCE } + 1;
        emit!(self.code, "add.u32", rounds, rounds, step);
        let is_due = compute!(self.code, "setp.lt.u32", rounds, step);
        self.rarely(when(is_due), |this| this.look_at_flag(waits));
    }

    pub(super) fn look_at_flag(&mut self, waits: bool) {
        let flag = at(self.field(ExtraField::StopFlag), 0);
        let flag = compute!(self.code, "ld.relaxed.sys.global.u32", flag);
        self.stop_if(flag, waits);
    }

    /// Ends the thread at this place, unless the register is zero.
    pub(super) fn stop_if(&mut self, is_stopped: RegisterId, waits: bool) {
        let is_stopped = compute!(self.code, "setp.ne.u32", is_stopped, 0);
        emit!(self.code, "mov.u32", self.ending.stopped_at, self.site(SiteRole::Loop { waits }));
        let stop = *self.ending.stop.get_or_insert_with(|| self.code.label());
        self.code.branch(Some(when(is_stopped)), stop);
    }

    pub(super) fn emit_endings(&mut self) {
        if let Some(deferred) = self.ending.deferred {
            self.code.put(deferred.report_and_exit);
            self.report_deferred();
            emit!(self.code, "exit");
        }
        if let Some(stop) = self.ending.stop {
            self.code.put(stop);
            self.report_deferred();
            call!(self, "gpusan_report_stop", self.log(), self.ending.stopped_at);
            self.leave_gate();
            // Without gates, nothing else would end the threads at a barrier for part of the block.
            let is_stuck = self.flat.sync.has_named_barriers && !self.plan.variant.shared.gates;
            let end = if is_stuck { "trap" } else { "exit" };
            emit!(self.code, "{end}");
        }
    }

    fn report_deferred(&mut self) {
        if let Some(KeptFaults { faults, sites, .. }) = self.ending.deferred {
            let faults = compute!(self.code, "cvta.local.u64", symbol(faults));
            call!(self, "gpusan_report_deferred", self.log(), sites, faults);
        }
    }
}
