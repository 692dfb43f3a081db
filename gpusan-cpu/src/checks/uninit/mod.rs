//! The check for uses of memory that was never written, after Memcheck (Seward and Nethercote,
//! USENIX 2005).
//!
//! To load, move or compute on an undefined value is no fault, for compilers do it and drop the
//! result. So each such value carries a taint, which names the load that brought it in. It is a fault
//! when the value decides a branch or an address, is printed, or when a result computed from it reaches
//! global memory. Bytes that were only moved there stay unwritten, for the next reader to find.
//!
//! What it can miss:
//! - Global memory has one bit of state for each byte, so a byte with any defined bit is written.
//! - A value that a branch chose is defined, even if the branch was the fault.
//! - A matrix product is undefined only where two trial values for its undefined inputs disagree.
//!
//! The shortcuts skip only what is known to be defined: a warp with no tainted register, an allocation
//! that was written in one piece, a shared variable whose count of undefined bytes is zero.

mod flow;
mod memory;
mod scratch;
mod staged;
mod taint;
mod warp;

use gpusan_core::Kind;
use gpusan_core::fault::{BadWarpSync, Fault, Use};

use self::scratch::ScratchShadow;
use self::staged::StagedTaints;
use self::taint::{RegisterTaints, Taint, TaintCause, TaintOrigin, UniformTaint};
use super::causes::UnwrittenLoad;
use super::{CheckContext, Computation, KernelCheck, Movement, SyncEvent};
use crate::address::Tag;
use crate::launch::grid::Grid;
use crate::launch::paths::CallPath;
use crate::memory::access::{GroupAccess, ObjectAccess};
use crate::memory::scratch::{local_pieces, local_size};
use crate::program::Value;
use crate::registers::{LaneMask, Lanes, Slot, first_lane, lanes_in};

#[derive(Default)]
pub struct UninitCheck {
    /// Whether any register of the block has been tainted. This is the one test that an operation
    /// pays in a clean kernel.
    has_met_taint: bool,
    warps: Vec<WarpShadow>,
    shared: ScratchShadow,
    staged: StagedTaints,
}

#[derive(Default)]
struct WarpShadow {
    taints: RegisterTaints,
    local: ScratchShadow,
    /// For each lane, the taints of the registers that recursive calls have saved.
    saved: Option<Box<Lanes<TaintStack>>>,
}

type TaintStack = Vec<Option<Box<Taint>>>;

impl UninitCheck {
    #[inline(always)]
    fn has_taints(&self, cx: &CheckContext) -> bool {
        self.has_met_taint && self.warps[cx.warp].taints.any()
    }

    /// The running warp's taints, for a caller that may add one.
    fn taints(&mut self, cx: &CheckContext) -> &mut RegisterTaints {
        self.has_met_taint = true;
        &mut self.warps[cx.warp].taints
    }

    #[cold]
    fn use_register(&self, cx: &mut CheckContext, slot: Slot, used: Use, lanes: LaneMask) {
        let taints = &self.warps[cx.warp].taints;
        let uniform = taints.uniform(slot).within(lanes);
        report_use(cx, uniform, used);
        for (lane, taint) in taints.each(slot, lanes & !uniform.lanes) {
            report_use(cx, UniformTaint::new(1 << lane, taint.origin), used);
        }
    }
}

impl WarpShadow {
    fn enter(&mut self, grid: &Grid, path: &CallPath, lanes: LaneMask) {
        self.local.grow(local_size(path.frame_end(grid.program)));
        for piece in local_pieces(path.variables(grid.program), lanes) {
            self.local.forget(piece, grid.launch.checks.init);
        }
        for lane in lanes_in(if path.is_recursive { lanes } else { 0 }) {
            let registers = grid.program.functions[path.function].registers.iter();
            let taints = registers.map(|it| self.taints.get(it.slot, lane).map(Box::new));
            self.saved.get_or_insert_default()[lane].extend(taints);
        }
    }

    fn leave(&mut self, grid: &Grid, path: &CallPath, lanes: LaneMask) {
        let Some(saved) = self.saved.as_mut().filter(|_| path.is_recursive) else { return };
        for lane in lanes_in(lanes) {
            for register in grid.program.functions[path.function].registers.iter().rev() {
                self.taints.set(register.slot, lane, saved[lane].pop().flatten().map(|it| *it));
            }
        }
    }
}

impl KernelCheck for UninitCheck {
    fn for_block(&self, grid: &Grid) -> Self {
        let warps = (0..grid.warps_per_block()).map(|_| WarpShadow::default()).collect();
        Self { warps, ..Self::default() }
    }

    fn start_block(&mut self, grid: &Grid, _block: u64) {
        let is_checked = |index| grid.launch.checks.init && Some(index) != grid.objects.reserved;
        self.shared.forget_variables(&grid.objects.shared, is_checked);
        self.has_met_taint = false;
        for warp in &mut self.warps {
            warp.taints.clear_all();
            warp.saved = None;
            if let Some(size) = grid.kernel_frame_size() {
                warp.local.grow(size);
                warp.local.forget(0..size, grid.launch.checks.init);
            }
        }
    }

    fn trade_shared(&mut self, peer: &mut Self) {
        std::mem::swap(&mut self.shared, &mut peer.shared);
    }

    #[inline(always)]
    fn on_use(&mut self, cx: &mut CheckContext, slot: Slot, used: Use, lanes: LaneMask) {
        if self.has_taints(cx) && self.warps[cx.warp].taints.lanes(slot) & lanes != 0 {
            self.use_register(cx, slot, used, lanes);
        }
    }

    #[inline(always)]
    fn follows_registers(&self, cx: &CheckContext, registers: &[Value], lanes: LaneMask) -> bool {
        self.has_taints(cx)
            && registers.iter().any(|own| self.warps[cx.warp].taints.lanes(own.slot) & lanes != 0)
    }

    #[inline(always)]
    fn follows_memory(&self, cx: &CheckContext, part: &ObjectAccess) -> bool {
        self.may_be_undefined(cx, part)
    }

    #[inline(always)]
    fn follows_group(&self, _: &CheckContext, access: &GroupAccess) -> bool {
        self.shared.may_be_undefined(Some(access.variable)) && self.shared.meets_group(access)
    }

    #[inline(always)]
    fn on_compiled(&mut self, cx: &mut CheckContext, results: &[Value], lanes: LaneMask) {
        if self.has_taints(cx) {
            results.iter().for_each(|own| self.warps[cx.warp].taints.clear(own.slot, lanes));
        }
    }

    #[inline(always)]
    fn around_compute(
        &mut self,
        cx: &mut CheckContext,
        computation: Computation,
        lanes: LaneMask,
        compute: impl FnOnce(&mut CheckContext),
    ) {
        if self.has_taints(cx) {
            match computation {
                Computation::Lanewise { compute, operands, flow } => {
                    self.taints(cx).propagate(compute, operands, flow, &cx.registers, lanes)
                }
                Computation::Matrix(matrix) => self.taints(cx).multiply(matrix, &cx.registers),
            }
        }
        compute(cx);
    }

    #[inline(always)]
    fn on_move(&mut self, cx: &mut CheckContext, movement: Movement, lanes: LaneMask) {
        match movement {
            Movement::Stage(transfer) => {
                self.staged.clear();
                if let Some(transfer) = transfer.filter(|_| self.has_taints(cx)) {
                    self.staged.pack(transfer, &self.warps[cx.warp].taints, lanes);
                }
            }
            Movement::Refused(request) => self.stage_refused(cx, request, lanes),
            Movement::Unstage { element, registers } => {
                if self.staged.lanes() != 0 || self.has_taints(cx) {
                    self.has_met_taint = true;
                    self.staged.unpack(element, registers, &mut self.warps[cx.warp].taints, lanes);
                }
            }
            Movement::Fresh(register) => self.warps[cx.warp].taints.clear(register.slot, lanes),
            Movement::Filtered(register) => {
                let taints = &mut self.warps[cx.warp].taints;
                for lane in lanes_in(taints.lanes(register.slot) & lanes) {
                    let taint = taints.get(register.slot, lane);
                    taints.set(register.slot, lane, taint.map(|it| it.computed(u32::MAX.into())));
                }
            }
            Movement::Unset { register, allows_branch } => {
                let origin = TaintOrigin::new(cx.here(), TaintCause::Unset { allows_branch });
                if cx.grid.launch.checks.init {
                    self.taints(cx).set_uniform(register.slot, UniformTaint::new(lanes, origin));
                }
            }
            Movement::Exchange { parties, shuffled_from, absent } => {
                let absent = if cx.grid.launch.checks.sync { absent } else { 0 };
                if absent != 0 || self.has_taints(cx) {
                    self.taints(cx).exchange(parties, shuffled_from, absent);
                }
            }
            Movement::Enter(path) => self.warps[cx.warp].enter(cx.grid, path, lanes),
            Movement::Leave => self.warps[cx.warp].leave(cx.grid, cx.path, lanes),
            Movement::Forget { start, end } => {
                let local = &mut self.warps[cx.warp].local;
                local.grow(cx.scratch.local.len());
                local_pieces(start..end, lanes)
                    .for_each(|piece| local.forget(piece, cx.grid.launch.checks.init));
            }
            Movement::Argument { from, to, len } => {
                self.warps[cx.warp].local.copy_local(from, to, len, lanes)
            }
        }
    }

    #[inline(always)]
    fn after_read(&mut self, cx: &mut CheckContext, part: &ObjectAccess) {
        self.read(cx, part);
    }

    #[inline(always)]
    fn before_write(&mut self, cx: &mut CheckContext, part: &ObjectAccess) {
        self.write(cx, part);
    }

    fn on_sync(&mut self, cx: &mut CheckContext, event: &SyncEvent, lanes: LaneMask) {
        if let SyncEvent::BrokenExchange((group, collective), _) = event {
            let faulty =
                UniformTaint::new(lanes, TaintOrigin::new(group.point, TaintCause::Faulty));
            for result in collective.result.into_iter().chain(collective.predicate) {
                self.taints(cx).set_uniform(result.slot, faulty);
            }
        }
    }
}

/// An undefined value has come to matter here. The fault is sited where the value arose.
fn report_use(cx: &mut CheckContext, value: UniformTaint, used: Use) {
    let (grid, here, TaintOrigin { point, cause, .. }) = (cx.grid, cx.here(), value.origin);
    match cause {
        _ if value.lanes == 0 => return,
        TaintCause::Unset { allows_branch: true } if used == Use::Branch => return,
        TaintCause::Faulty if used == Use::Branch => cx.poison.count_bad_step(point),
        TaintCause::Faulty => {}
        TaintCause::AbsentLane => cx.report(point, Kind::InvalidWarpSync, value.lanes, |_| {
            Fault::InvalidWarpSync(BadWarpSync::ReadAbsentLane { used, used_at: grid.site(here) })
        }),
        _ => {
            let source = |lane| match value.origin_of(lane).cause {
                TaintCause::Unwritten { object, offset } => (object, offset),
                _ => (Tag::UNKNOWN, 0),
            };
            let (object, _) = source(first_lane(value.lanes));
            let evidence = UnwrittenLoad { object, load: point.pc, offset: &|lane| source(lane).1 };
            cx.report_in(object, point, Kind::UninitializedRead, value.lanes, &evidence, |lane| {
                let (object, offset) = (grid.describe(object), source(lane).1);
                Fault::UninitializedUse { object, offset, used, used_at: grid.site(here) }
            });
        }
    }
    if matches!(used, Use::Branch | Use::Address) {
        cx.poison(value.lanes, point);
    }
}
