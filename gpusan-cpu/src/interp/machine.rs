//! One warp's turn on one worker: all that an operation can reach, and the ways in which it can end.

use gpusan_core::Kind;
use gpusan_core::fault::{Fault, Gap, Use};
use gpusan_core::launch::End;

use super::block::ThreadBlock;
use super::fuel::{WaitSigns, WorkerActivity};
use super::landing::Landings;
use super::warp::{Warp, merge_into};
use crate::checks::{AllChecks, CheckContext, KernelCheck, Movement, SyncEvent};
use crate::memory::objects::MemoryObject;
use crate::program::{Pc, Value};
use crate::registers::{LaneMask, Slot};

pub enum TurnEnd {
    /// Each lane has exited or is at a barrier.
    Waiting,
    Yielded {
        is_polling: bool,
    },
    Ended(End),
}

/// What the running group does after an operation.
pub enum Next {
    Continue,
    /// The lanes that ran it go on from there, and are the whole group from now on.
    Jump(Pc),
    /// The operation has taken charge of the lanes that ran it.
    Taken,
    /// The same, and the warp's turn is over.
    Stop(TurnEnd),
}

pub struct Machine<'m> {
    /// The part that the checks see too.
    pub cx: CheckContext<'m>,
    pub checks: &'m mut AllChecks,
    pub warp: &'m mut Warp,
    pub waiting: &'m mut WaitSigns,
    pub activity: &'m mut WorkerActivity,
    pub landings: &'m mut Landings,
    pub peers: &'m mut [ThreadBlock],
    pub objects: &'m [&'m MemoryObject],
}

impl Machine<'_> {
    #[inline(always)]
    pub fn note_use(&mut self, slot: Slot, used: Use, lanes: LaneMask) {
        self.checks.on_use(&mut self.cx, slot, used, lanes);
    }

    #[inline(always)]
    pub fn note_move(&mut self, movement: Movement, lanes: LaneMask) {
        self.checks.on_move(&mut self.cx, movement, lanes);
    }

    pub fn note_sync(&mut self, event: SyncEvent, lanes: LaneMask) {
        self.checks.on_sync(&mut self.cx, &event, lanes);
    }

    /// Gives lanes a value that stems from no other.
    pub fn fill(&mut self, result: Value, lanes: LaneMask, bits: u64) {
        result.fill(&mut self.cx.registers, lanes, bits);
        self.note_move(Movement::Fresh(result), lanes);
    }

    /// Makes lanes ready to run from an operation of the running function.
    #[inline(always)]
    pub fn resume_at(&mut self, pc: Pc, lanes: LaneMask) {
        merge_into(&mut self.warp.groups.ready, self.cx.path.group_at(pc, lanes));
    }

    /// Ends the launch at something that the engine cannot do.
    pub fn refuse(&mut self, gap: Gap, lanes: LaneMask) -> Next {
        self.cx.report(self.cx.here(), Kind::Unchecked, lanes, |_| Fault::Unchecked(gap.clone()));
        Next::Stop(TurnEnd::Ended(End::Unsupported))
    }

    /// Ends the launch at an assertion or a trap.
    pub fn fail(&mut self, message: Option<String>, lanes: LaneMask, end: End) -> Next {
        self.end_at(Fault::DeviceAssert { message }, lanes, end)
    }

    /// Ends the launch at a fault that no thread can go on from. If only poisoned lanes came here then
    /// only they end, so that a mere symptom does not keep the rest of the launch from being checked.
    pub fn end_at(&mut self, fault: Fault, lanes: LaneMask, end: End) -> Next {
        self.cx.report(self.cx.here(), fault.kind(), lanes, |_| fault.clone());
        if lanes & !self.cx.poison.lanes() == 0 {
            return self.exit(lanes);
        }
        Next::Stop(TurnEnd::Ended(end))
    }

    #[inline(always)]
    pub fn exit(&mut self, lanes: LaneMask) -> Next {
        self.warp.live &= !lanes;
        if !self.warp.groups.at_exchange.is_empty() {
            self.complete_exchanges();
        }
        Next::Taken
    }
}
