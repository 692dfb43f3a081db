//! How undefined bytes enter the staging buffer by reads, and leave it by writes.

use std::ops::Range;

use gpusan_core::definedness::Definedness;
use gpusan_core::fault::Use;
use gpusan_core::memory::Storage;
use gpusan_core::policy::padding::stored_member;

use super::scratch::{ScratchShadow, SharedIndex};
use super::staged::StagedTaints;
use super::taint::{Taint, TaintCause, TaintOrigin, UniformTaint};
use super::{UninitCheck, report_use};
use crate::checks::CheckContext;
use crate::memory::access::{AccessBacking, AccessPurpose, ObjectAccess, WarpAccess};
use crate::memory::runs::{LaneRun, runs};
use crate::program::{Atomic, Update};
use crate::registers::{LaneMask, extend, first_lane, lanes_in};

/// Which of a lane's staged bytes a read fills.
fn staged_bytes(purpose: AccessPurpose, size: u8) -> Range<usize> {
    let first = if let AccessPurpose::AsyncCopy { first_byte } = purpose { first_byte } else { 0 };
    usize::from(first)..usize::from(first + size)
}

/// The origin of unwritten bytes that a lane reads.
fn unwritten(cx: &CheckContext, part: &ObjectAccess, lane: usize) -> TaintOrigin {
    let cause = TaintCause::Unwritten { object: part.tag, offset: part.offset_in_object(lane) };
    TaintOrigin::new(cx.point_of(part.access.site), cause)
}

fn lane_bytes(part: &ObjectAccess, lane: usize) -> Range<u64> {
    part.offsets[lane]..part.offsets[lane] + u64::from(part.access.size)
}

#[cold]
fn stays_unwritten(
    cx: &CheckContext,
    storage: &Storage,
    state: &Definedness,
    bytes: Range<u64>,
) -> bool {
    cx.grid.host.look_again(storage, bytes.clone());
    !state.is_written(bytes)
}

/// The host's stores are known by the bytes that they change, and one to a bit-field often changes none.
/// So a bit-field counts as set if the words on both sides of its own are.
#[cold]
fn may_be_set_by_host(
    cx: &CheckContext,
    part: &ObjectAccess,
    state: &Definedness,
    run: LaneRun,
) -> bool {
    let AccessBacking::Global { object, .. } = part.backing else { return false };
    let start = run.offset / 4 * 4;
    let sides = [start.saturating_sub(1)..start, start + 4..start + 5];
    object.description.kind.is_host_visible()
        && run.len <= 4
        && object.size() > 4
        && sides.into_iter().all(|side| side.end > object.size() || state.is_written(side))
        && cx.grid.program.loads_bit_fields(cx.pc)
}

fn report_lane(cx: &mut CheckContext, lane: usize, taint: Option<Taint>, used: Use) {
    if let Some(taint) = taint {
        report_use(cx, UniformTaint::new(1 << lane, taint.origin), used);
    }
}

impl UninitCheck {
    /// The shadow of an access that is not to global memory, and the staging buffer's.
    #[inline(always)]
    fn scratch(
        &mut self,
        cx: &CheckContext,
        part: &ObjectAccess,
    ) -> (&mut ScratchShadow, SharedIndex, &mut StagedTaints) {
        match part.backing {
            AccessBacking::Shared { index } => (&mut self.shared, Some(index), &mut self.staged),
            _ => (&mut self.warps[cx.warp].local, None, &mut self.staged),
        }
    }

    /// A quick test that says no only if all the bytes of an access are defined.
    #[inline(always)]
    pub(super) fn may_be_undefined(&self, cx: &CheckContext, part: &ObjectAccess) -> bool {
        let scan = |shadow: &ScratchShadow| {
            shadow.meets_undefined(part.offsets, part.lanes, part.access.size)
        };
        match part.backing {
            AccessBacking::Global { storage, .. } => {
                storage.definedness.as_ref().is_some_and(|state| !state.is_known_written())
            }
            AccessBacking::Shared { index } => {
                let has_any = self.shared.may_be_undefined(Some(index));
                debug_assert!(has_any || !scan(&self.shared));
                has_any && scan(&self.shared)
            }
            AccessBacking::Local => scan(&self.warps[cx.warp].local),
        }
    }

    #[inline(always)]
    pub(super) fn read(&mut self, cx: &mut CheckContext, part: &ObjectAccess) {
        if !self.may_be_undefined(cx, part) {
            return;
        }
        let AccessBacking::Global { storage, .. } = part.backing else {
            return self.stage_scratch(cx, *part, part.lanes);
        };
        let state = storage.definedness.as_ref().filter(|_| cx.grid.launch.checks.init);
        let Some(state) = state else { return };
        for run in part.runs() {
            if !state.is_written(run.bytes())
                && stays_unwritten(cx, storage, state, run.bytes())
                && !may_be_set_by_host(cx, part, state, run)
            {
                self.stage_holes(cx, *part, run, state);
            }
        }
    }

    /// What `printf` reads is used at once, and passes through no register.
    fn report_printed(&self, cx: &mut CheckContext, part: &ObjectAccess, lane: usize) {
        if let AccessPurpose::Printing = part.purpose {
            report_lane(
                cx,
                lane,
                self.staged.value(lane, 0..part.access.size.into()),
                Use::Printed,
            );
        }
    }

    #[inline(never)]
    fn stage_scratch(&mut self, cx: &mut CheckContext, part: ObjectAccess, lanes: LaneMask) {
        for lane in lanes_in(lanes) {
            let (shadow, _, staged) = self.scratch(cx, &part);
            if !shadow.meets_undefined(part.offsets, 1 << lane, part.access.size) {
                continue;
            }
            let bytes = staged_bytes(part.purpose, part.access.size);
            for (byte, at) in bytes.zip(lane_bytes(&part, lane)) {
                let (bits @ 1.., origin) = shadow.get(at) else { continue };
                let origin = origin.unwrap_or_else(|| unwritten(cx, &part, lane));
                staged.add(lane, byte..byte + 1, Taint { bits: u64::from(bits), origin });
            }
            self.report_printed(cx, &part, lane);
        }
        if self.staged.mixed & lanes != 0 {
            cx.worker.unwritten_loads.insert(cx.point_of(part.access.site));
        }
    }

    /// Stages the unwritten bytes of a run of global memory.
    #[cold]
    fn stage_holes(
        &mut self,
        cx: &mut CheckContext,
        part: ObjectAccess,
        run: LaneRun,
        state: &Definedness,
    ) {
        cx.worker.unwritten_loads.insert(cx.point_of(part.access.site));
        let bytes = staged_bytes(part.purpose, run.size);
        if run.is_spread && state.holes(run.bytes()).ranges() == [run.bytes()] {
            let offset = run.offset as i64 - (first_lane(run.lanes) * bytes.len()) as i64;
            let cause = TaintCause::Unwritten { object: part.tag, offset };
            let origin = TaintOrigin::new(cx.point_of(part.access.site), cause);
            let uniform = UniformTaint { lanes: run.lanes, origin, step: run.size };
            let are_all = matches!(part.purpose, AccessPurpose::Transfer);
            return self.staged.add_uniform(uniform, bytes, are_all);
        }
        for lane in lanes_in(run.lanes) {
            let taint = Taint { bits: u64::MAX, origin: unwritten(cx, &part, lane) };
            let staged = |at: u64| bytes.start + (at - part.offsets[lane]) as usize;
            for hole in state.holes(lane_bytes(&part, lane)).ranges() {
                self.staged.add(lane, staged(hole.start)..staged(hole.end), taint);
            }
            self.report_printed(cx, &part, lane);
        }
    }

    pub(super) fn stage_refused(&mut self, cx: &CheckContext, read: &WarpAccess, lanes: LaneMask) {
        let origin = TaintOrigin::new(cx.point_of(read.access.site), TaintCause::Faulty);
        let bytes = staged_bytes(read.purpose, read.access.size);
        let are_all = !matches!(read.purpose, AccessPurpose::AsyncCopy { .. });
        self.staged.add_uniform(UniformTaint::new(lanes, origin), bytes, are_all);
    }

    #[inline(always)]
    pub(super) fn write(&mut self, cx: &mut CheckContext, part: &ObjectAccess) {
        if let AccessPurpose::Atomic(atomic) = part.purpose
            && !(part.access.is_blind && self.swaps_in_defined(cx, atomic, part.lanes))
        {
            let taints = &self.warps[cx.warp].taints;
            let is_tainted =
                atomic.operands.iter().any(|own| taints.lanes(own.slot) & part.lanes != 0);
            if is_tainted || self.may_be_undefined(cx, part) {
                for lane in lanes_in(part.lanes) {
                    self.update(cx, atomic, *part, lane);
                }
            }
            return;
        }
        if let AccessBacking::Global { storage, .. } = part.backing {
            // Marked before the bytes change, so that whoever sees the value sees it as written.
            if let Some(state) = &storage.definedness {
                state.note_store(
                    stored_member(part.access.size.into(), part.access.part_size.into()).into(),
                );
                for run in part.runs() {
                    state.mark_written(run.bytes());
                }
            }
        } else if self.may_be_undefined(cx, part) {
            let (shadow, variable, _) = self.scratch(cx, part);
            let runs = part.runs();
            if runs.are_few() {
                for run in runs {
                    shadow.define(variable, run.bytes());
                }
            } else {
                shadow.define_lanes(variable, part.offsets, part.lanes, part.access.size);
            }
        }
        if self.staged.lanes() & part.lanes != 0 {
            self.store_undefined(cx, *part);
        }
    }

    /// Whether a swap that only replaces its field is as good as a plain store of a defined value.
    fn swaps_in_defined(&self, cx: &CheckContext, swap: &Atomic, lanes: LaneMask) -> bool {
        self.warps[cx.warp].taints.lanes(swap.operands[1].slot) & lanes == 0
    }

    /// Undefined bytes take their state along, but computed ones in global memory are a fault.
    #[cold]
    fn store_undefined(&mut self, cx: &mut CheckContext, part: ObjectAccess) {
        let AccessBacking::Global { index, storage, .. } = part.backing else {
            let (shadow, variable, staged) = self.scratch(cx, &part);
            for lane in lanes_in(part.lanes & staged.lanes()) {
                for (byte, at) in lane_bytes(&part, lane).enumerate() {
                    staged
                        .byte(lane, byte)
                        .into_iter()
                        .for_each(|it| shadow.taint(variable, at, it));
                }
            }
            return;
        };
        let pass_on = |cx: &mut CheckContext, bytes: Range<u64>| {
            if let Some(state) = &storage.definedness {
                state.mark_unwritten(bytes);
                cx.worker.passed_on.insert(index);
            }
        };
        let uniform = self.staged.uniform.within(part.lanes);
        if uniform.origin.is_computed || uniform.origin.cause == TaintCause::Faulty {
            report_use(cx, uniform, Use::Stored);
        } else {
            let runs = runs(part.offsets, uniform.lanes, part.access.size);
            runs.for_each(|run| pass_on(cx, run.bytes()));
        }
        for lane in lanes_in(part.lanes & self.staged.mixed) {
            let mut computed = None;
            for (byte, at) in lane_bytes(&part, lane).enumerate() {
                match self.staged.byte(lane, byte) {
                    Some(taint) if taint.origin.cause == TaintCause::Faulty => {}
                    Some(taint) if taint.origin.is_computed => computed = computed.or(Some(taint)),
                    Some(Taint { bits: 0xff, .. }) => pass_on(cx, at..at + 1),
                    _ => {}
                }
            }
            report_lane(cx, lane, computed, Use::Stored);
        }
    }

    /// One lane of an atomic: stages the old value's taint as its result, and gives memory the new
    /// value's.
    #[cold]
    fn update(&mut self, cx: &mut CheckContext, atomic: &Atomic, part: ObjectAccess, lane: usize) {
        let (all, bytes) = (0..usize::from(part.access.size), lane_bytes(&part, lane));
        let uses_old = atomic.update != Update::Exchange;
        let taints = &self.warps[cx.warp].taints;
        let operands = atomic.operands.iter().filter_map(|operand| taints.get(operand.slot, lane));
        let operand = (operands.reduce(Taint::merge))
            .map(|taint| Taint { bits: extend(taint.bits, atomic.ty), ..taint })
            .filter(|taint| taint.bits != 0);
        let AccessBacking::Global { storage, .. } = part.backing else {
            self.stage_scratch(cx, part, 1 << lane);
            let (shadow, variable, staged) = self.scratch(cx, &part);
            let old = staged.value(lane, all).filter(|_| uses_old);
            shadow.define(variable, bytes.clone());
            if let Some(taint) = old.into_iter().chain(operand).reduce(Taint::merge) {
                bytes.for_each(|at| shadow.taint(variable, at, taint.computed(u64::MAX)));
            }
            return;
        };
        report_lane(cx, lane, operand, Use::Stored);
        let state = storage.definedness.as_ref().filter(|state| !state.is_written(bytes.clone()));
        let state = state.filter(|state| stays_unwritten(cx, storage, state, bytes.clone()));
        let Some(state) = state else { return };
        if cx.grid.launch.checks.init {
            self.stage_holes(cx, part, LaneRun::single(lane, bytes.start, part.access.size), state);
        }
        if let Some(old) = self.staged.value(lane, all.clone()).filter(|_| uses_old) {
            report_lane(cx, lane, Some(old), Use::AtomicUpdate);
            let origin = TaintOrigin::new(old.origin.point, TaintCause::Faulty);
            self.staged.add(lane, all, Taint { bits: u64::MAX, origin });
        }
        state.note_store(part.access.size.into());
        state.mark_written(bytes);
    }
}
