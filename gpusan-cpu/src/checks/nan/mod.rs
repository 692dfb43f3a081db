//! Follows NaNs from the arithmetic that makes them to global memory, where the runtime takes over.
//!
//! To make a NaN is no fault, since correct code computes on masked and padded values and drops the
//! result. So such a value only gets a mark that names its [lineage](gpusan_core::nan), and so does an
//! infinity that came of finite numbers. A mark goes with its value through registers and memory, and
//! ends where the value does. A NaN or an infinity that was given, as a constant or by the host, has no
//! mark, and neither has what is computed from such a NaN.
//!
//! Until a block has a mark, the check tests only the results of floating-point arithmetic, and a flag
//! of each allocation.
//!
//! What it can miss:
//! - A NaN that a branch or a constant replaces with another.
//! - A NaN that integer arithmetic takes apart, or that is moved a byte at a time.
//! - A NaN that a matrix product makes while one of its factors holds a NaN that was given.

mod arithmetic;
mod lineages;
mod marks;
mod memory;

use gpusan_core::nan::Stretches;

use self::lineages::Lineages;
use self::marks::{Mark, RegisterMarks};
use self::memory::StagedMark;
use super::{CheckContext, Computation, KernelCheck, Movement};
use crate::launch::grid::Grid;
use crate::memory::access::{AccessBacking, AccessPurpose, ObjectAccess};
use crate::program::{DataFlow, PackedFloats, Update, Value};
use crate::registers::{LaneMask, Lanes};

#[derive(Default)]
pub struct NanCheck {
    is_on: bool,
    /// Whether the block has had a mark.
    is_awake: bool,
    lineages: Lineages,
    warps: Vec<WarpMarks>,
    shared: Stretches<Mark>,
    /// During an access to another block's shared memory, the lineages that the marks in that name.
    peer_lineages: Option<Lineages>,
    staged: Vec<StagedMark>,
}

#[derive(Default)]
struct WarpMarks {
    registers: RegisterMarks,
    local: Stretches<Mark>,
}

impl NanCheck {
    /// Whether the running warp has a marked register, and so must see each operation.
    #[inline(always)]
    fn has_marks(&self, cx: &CheckContext) -> bool {
        self.is_awake && self.warps[cx.warp].registers.any()
    }

    fn wake(&mut self, grid: &Grid) {
        self.is_awake = true;
        self.warps.resize_with(grid.warps_per_block(), WarpMarks::default);
    }

    /// Whether the memory of an access may have marks, or is about to get some.
    #[inline(always)]
    fn concerns(&self, part: &ObjectAccess) -> bool {
        self.is_awake
            || matches!(part.backing, AccessBacking::Global { storage, .. } if storage.non_finite.has_any())
    }
}

impl KernelCheck for NanCheck {
    fn for_block(&self, grid: &Grid) -> Self {
        Self { is_on: grid.host.actor().is_some(), ..Self::default() }
    }

    fn start_block(&mut self, _grid: &Grid, _block: u64) {
        if self.is_awake {
            *self = Self { is_on: self.is_on, ..Self::default() };
        }
    }

    fn trade_shared(&mut self, peer: &mut Self) {
        std::mem::swap(&mut self.shared, &mut peer.shared);
        match self.peer_lineages.take() {
            Some(lineages) => peer.lineages = lineages,
            None => self.peer_lineages = Some(std::mem::take(&mut peer.lineages)),
        }
        // Whichever has marks in that memory is awake, so it knows the number of warps.
        let warps = self.warps.len().max(peer.warps.len());
        for check in [self, peer].into_iter().filter(|check| !check.shared.is_empty()) {
            check.is_awake = true;
            check.warps.resize_with(warps, WarpMarks::default);
        }
    }

    #[inline(always)]
    fn follows_registers(&self, cx: &CheckContext, registers: &[Value], lanes: LaneMask) -> bool {
        let marks = |value: &Value| self.warps[cx.warp].registers.of(value.slot);
        self.has_marks(cx) && registers.iter().flat_map(marks).any(|(own, _)| own & lanes != 0)
    }

    #[inline(always)]
    fn follows_memory(&self, _cx: &CheckContext, part: &ObjectAccess) -> bool {
        self.concerns(part)
    }

    #[inline(always)]
    fn on_compiled(&mut self, cx: &mut CheckContext, results: &[Value], lanes: LaneMask) {
        if self.has_marks(cx) {
            results.iter().for_each(|it| self.warps[cx.warp].registers.set(it.slot, lanes, &[]));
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
        match computation {
            Computation::Lanewise { flow, .. } if self.has_marks(cx) && flow.alu.is_some() => {
                let overwritten = flow.results[0].0.widened(&cx.registers);
                compute(cx);
                self.propagate(cx, flow, Some(&overwritten), lanes);
            }
            Computation::Lanewise {
                flow: flow @ DataFlow { float_risk: Some(risk), .. }, ..
            } if self.is_on => {
                let overwritten = risk.is_in_place.then(|| risk.result.widened(&cx.registers));
                compute(cx);
                if risk.floats.any_non_finite(risk.result, &cx.registers) {
                    self.propagate(cx, flow, overwritten.as_ref(), lanes);
                }
            }
            Computation::Matrix(matrix) if self.is_on => self.multiply(cx, matrix, compute),
            _ => compute(cx),
        }
    }

    #[inline(always)]
    fn on_move(&mut self, cx: &mut CheckContext, movement: Movement, lanes: LaneMask) {
        if self.is_awake {
            self.move_marks(cx.warp, movement, lanes);
        }
    }

    #[inline(always)]
    fn after_read(&mut self, cx: &mut CheckContext, part: &ObjectAccess) {
        if self.concerns(part) {
            self.read(cx, *part);
        }
    }

    #[inline(always)]
    fn before_write(&mut self, cx: &mut CheckContext, part: &ObjectAccess) {
        if self.concerns(part) && !matches!(part.purpose, AccessPurpose::Atomic(_)) {
            self.write(cx, *part);
        }
    }

    #[inline(always)]
    fn after_update(&mut self, cx: &mut CheckContext, part: &ObjectAccess, old: &Lanes<u64>) {
        let AccessPurpose::Atomic(atomic) = part.purpose else { return };
        let is_sum = atomic.update == Update::Add && atomic.ty.is_float() && self.is_on;
        let may_go_wrong = || {
            let addends = atomic.operands[0].widened(&cx.registers);
            PackedFloats::of(atomic.ty).is_some_and(|floats| floats.any_huge(&addends))
        };
        if self.concerns(part) || is_sum && may_go_wrong() {
            self.update(cx, *part, atomic, old);
        }
    }
}
