//! How threads end: at the stop flag, and with faults that they have yet to report.
//!
//! A call costs a kernel registers and the compiler's freedom even if it is never made, which is
//! most of the price of checking bounds. So where nothing else needs calls, they come only here,
//! when the thread has no more use for its registers.

use gpusan_ptx::instruction::{Opcode, Type};
use gpusan_ptx::ir::{LabelId, RegisterId, VariableId};

use super::{Rewriter, Role, call};
use crate::code::{Code, at, compute, emit, symbol, when};
use crate::layout::{KEPT_BYTES, Kind};
use crate::variant::Field;

/// How many times round its loops a thread goes between looks at the stop flag, which is far away.
/// A loop that waits is slower, and so looks sooner.
const PATIENCE: u32 = 1 << 16;
const WAITING_PATIENCE: u32 = 1 << 10;

pub struct Ending {
    /// Wraps round whenever the stop flag is due a look.
    rounds: RegisterId,
    /// The site of the loop that was stopped.
    stopped_at: RegisterId,
    stop: Option<LabelId>,
    kept: Option<Kept>,
}

/// The first bad access at each of the first sites, in local memory.
#[derive(Clone, Copy)]
struct Kept {
    faults: VariableId,
    /// A bit for each site that has one.
    sites: RegisterId,
    report_and_exit: LabelId,
}

impl Ending {
    pub fn new(code: &mut Code) -> Self {
        Self {
            rounds: compute!(code, "mov.u32", 0),
            stopped_at: code.register(Type::U32),
            stop: None,
            kept: None,
        }
    }
}

impl Rewriter<'_> {
    pub(super) fn prepare_ending(&mut self) {
        let checks = self.variant.checks;
        // One thread's trap would take with it what the others have kept.
        let may_trap = !self.program.assertions.is_empty()
            || self.program.stack_bytes.is_some()
            || self.program.kernel.instructions().any(|(_, own)| own.opcode == Opcode::Trap);
        if !(checks.init || checks.race || checks.sync || may_trap) {
            self.ending.kept = Some(Kept {
                faults: self.add_local("gpusan_kept", u64::from(u32::BITS * KEPT_BYTES)),
                sites: compute!(self.code, "mov.u32", 0),
                report_and_exit: self.code.label(),
            });
        }
    }

    pub(super) fn report_or_keep(
        &mut self,
        site: u32,
        why: RegisterId,
        object: u32,
        offset: RegisterId,
    ) {
        let Some(Kept { faults, sites, .. }) = self.ending.kept.filter(|_| site < u32::BITS) else {
            let (log, launch) = (self.field(Field::Log), self.launch());
            return call!(
                self,
                "gpusan_report",
                log,
                launch,
                Self::what(Kind::BadAccess, site),
                why,
                object,
                offset,
                0
            );
        };
        let code = &mut self.code;
        let is_first =
            compute!(code, "setp.eq.u32", compute!(code, "and.b32", sites, 1u32 << site), 0);
        let end = code.open(when(is_first));
        let start = compute!(code, "mov.u64", symbol(faults));
        let place = i64::from(site * KEPT_BYTES);
        emit!(code, "st.local.u64", at(start, place), offset);
        emit!(code, "st.local.u32", at(start, place + 8), object);
        emit!(code, "st.local.u32", at(start, place + 12), why);
        emit!(code, "or.b32", sites, sites, 1u32 << site);
        code.close(end);
    }

    /// Comes before each of the kernel's exits.
    pub(super) fn before_exit(&mut self) {
        self.publish_at_barrier();
        self.leave_gate();
        if let Some(Kept { sites, report_and_exit, .. }) = self.ending.kept {
            let has_faults = compute!(self.code, "setp.ne.u32", sites, 0);
            self.code.branch(Some(when(has_faults)), report_and_exit);
        }
    }

    /// Makes the loop that starts at this statement, if one does, end when the host says so.
    pub(super) fn watch_stop_flag(&mut self, index: usize) {
        let Some(found) = self.program.sync.loops.get(&index) else { return };
        let Some(named) = self.instruction(found.waits_at.unwrap_or(index)) else { return };
        self.code.place = (named.location, named.ptx_line);
        let (waits, rounds) = (found.waits_at.is_some(), self.ending.rounds);
        let step = u32::MAX / if waits { WAITING_PATIENCE } else { PATIENCE } + 1;
        emit!(self.code, "add.u32", rounds, rounds, step);
        let is_due = compute!(self.code, "setp.lt.u32", rounds, step);
        self.rarely(when(is_due), |this| this.look_at_flag(waits));
    }

    pub(super) fn look_at_flag(&mut self, waits: bool) {
        let flag = at(self.field(Field::StopFlag), 0);
        let flag = compute!(self.code, "ld.relaxed.sys.global.u32", flag);
        self.stop_if(flag, waits);
    }

    /// Ends the thread at this place, unless the register is zero.
    pub(super) fn stop_if(&mut self, is_stopped: RegisterId, waits: bool) {
        let is_stopped = compute!(self.code, "setp.ne.u32", is_stopped, 0);
        emit!(self.code, "mov.u32", self.ending.stopped_at, self.site(Role::Loop { waits }));
        let stop = *self.ending.stop.get_or_insert_with(|| self.code.label());
        self.code.branch(Some(when(is_stopped)), stop);
    }

    pub(super) fn emit_endings(&mut self) {
        if let Some(kept) = self.ending.kept {
            self.code.put(kept.report_and_exit);
            self.report_kept();
            emit!(self.code, "exit");
        }
        if let Some(stop) = self.ending.stop {
            self.code.put(stop);
            self.report_kept();
            call!(
                self,
                "gpusan_report_stop",
                self.field(Field::Log),
                self.launch(),
                self.ending.stopped_at
            );
            self.leave_gate();
            // Without gates, nothing else would end the threads at a barrier for part of the block.
            let is_stuck = self.program.sync.has_named_barriers && !self.variant.shared.gates;
            emit!(self.code, if is_stuck { "trap" } else { "exit" });
        }
    }

    fn report_kept(&mut self) {
        if let Some(Kept { faults, sites, .. }) = self.ending.kept {
            let faults = compute!(self.code, "cvta.local.u64", symbol(faults));
            call!(self, "gpusan_report_kept", self.field(Field::Log), self.launch(), sites, faults);
        }
    }
}
