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
//! - A NaN that a branch replaces with a constant one.
//! - A NaN that integer arithmetic takes apart, or that is moved a byte at a time.

mod arithmetic;
mod input;
mod lineages;
mod marks;
mod matrix;
mod memory;
mod moves;
mod singles;

use gpusan_core::nan::Stretches;

use self::arithmetic::Computed;
use self::input::Bits;
use self::lineages::Lineages;
use self::marks::{MarkedLanes, NanMark, RegisterMarks};
use self::memory::StagedMark;
use self::singles::SingleFloats;
use super::{CheckContext, Computation, KernelCheck, Movement};
use crate::launch::grid::Grid;
use crate::memory::access::{AccessBacking, AccessPurpose, GroupAccess, ObjectAccess};
use crate::program::{DataFlow, PackedFloats, Update, Value};
use crate::registers::{LaneMask, Lanes};

#[derive(Default)]
pub struct NanCheck {
    is_on: bool,
    /// Whether the block has had a mark.
    is_awake: bool,
    lineages: Lineages,
    /// How many warps a block has, and how many rows each of those.
    size: (usize, u32),
    warps: Vec<WarpMarks>,
    shared: Stretches<NanMark>,
    /// During an access to another block's shared memory, the lineages that the marks in that name.
    peer_lineages: Option<Lineages>,
    staged: Vec<StagedMark>,
    /// Room for the marks of one result.
    gathered: Vec<MarkedLanes>,
}

struct WarpMarks {
    registers: RegisterMarks,
    local: Stretches<NanMark>,
}

impl NanCheck {
    /// Whether the running warp has a marked register, and so must see each operation.
    #[inline(always)]
    fn has_marks(&self, cx: &CheckContext) -> bool {
        self.is_awake && self.warps[cx.warp].registers.any()
    }

    #[inline(always)]
    fn make_room(&mut self) {
        if self.warps.is_empty() {
            let (warps, rows) = self.size;
            let new =
                || WarpMarks { registers: RegisterMarks::new(rows), local: Stretches::default() };
            self.warps.resize_with(warps, new);
        }
    }

    fn wake(&mut self) {
        self.is_awake = true;
        self.make_room();
    }

    #[inline(always)]
    fn clear(&mut self, cx: &CheckContext, registers: &[Value], lanes: LaneMask) {
        if self.has_marks(cx) {
            let known = &mut self.warps[cx.warp].registers;
            registers.iter().for_each(|it| known.clear(it.slot, lanes));
        }
    }

    /// Runs an operation that has a marked source if it `carries`, and else may make a marked value.
    #[inline(always)]
    fn watch(
        &mut self,
        cx: &mut CheckContext,
        (flow, lanes): (&DataFlow, LaneMask),
        carries: bool,
        compute: impl FnOnce(&mut CheckContext),
    ) {
        let result = flow.results[0].0;
        let (narrow, wide);
        let overwritten = match flow.is_in_place.then(|| Bits::of(result, &cx.registers)) {
            Some(Bits::Narrow(words)) => {
                narrow = *words;
                Some(Bits::Narrow(&narrow))
            }
            Some(Bits::Wide(words)) => {
                wide = *words;
                Some(Bits::Wide(&wide))
            }
            None => None,
        };
        compute(cx);
        match &flow.float_risk {
            _ if carries => {}
            Some(risk) if risk.floats.any_non_finite(result, &cx.registers) => {}
            _ => return,
        }
        let Some(sources) = flow.singles else {
            return self
                .propagate(cx, &Computed { flow, lanes, registers: &cx.registers, overwritten });
        };
        let singles = SingleFloats::of(cx, sources, result, overwritten);
        if carries || singles.has_made_any() {
            self.propagate_singles(cx, (flow, lanes), &singles);
        }
    }

    /// Whether the memory of an access may have marks.
    #[inline(always)]
    fn has_marks_in(&self, cx: &CheckContext, part: &ObjectAccess) -> bool {
        match part.backing {
            AccessBacking::Global { storage, .. } => storage.non_finite.has_any(),
            AccessBacking::Local => self.is_awake && !self.warps[cx.warp].local.is_empty(),
            _ => self.is_awake && !self.shared.is_empty(),
        }
    }
}

impl KernelCheck for NanCheck {
    fn for_block(&self, grid: &Grid) -> Self {
        let size = (grid.warps_per_block(), grid.program.rows);
        Self { is_on: grid.host.actor().is_some(), size, ..Self::default() }
    }

    fn start_block(&mut self, _grid: &Grid, _block: u64) {
        if self.is_awake {
            (self.is_awake, self.shared, self.peer_lineages) = Default::default();
            self.lineages.clear();
            self.staged.clear();
            for warp in &mut self.warps {
                warp.registers.clear_all();
                warp.local = Stretches::default();
            }
        }
    }

    fn trade_shared(&mut self, peer: &mut Self) {
        std::mem::swap(&mut self.shared, &mut peer.shared);
        match self.peer_lineages.take() {
            Some(lineages) => peer.lineages = lineages,
            None => self.peer_lineages = Some(std::mem::take(&mut peer.lineages)),
        }
        [self, peer].into_iter().filter(|check| !check.shared.is_empty()).for_each(Self::wake);
    }

    #[inline(always)]
    fn follows_registers(&self, cx: &CheckContext, registers: &[Value], lanes: LaneMask) -> bool {
        let slots = registers.iter().map(|it| it.slot);
        self.has_marks(cx) && self.warps[cx.warp].registers.lanes_of_any(slots) & lanes != 0
    }

    #[inline(always)]
    fn follows_memory(&self, cx: &CheckContext, part: &ObjectAccess) -> bool {
        self.has_marks_in(cx, part)
    }

    #[inline(always)]
    fn follows_group(&self, cx: &CheckContext, access: &GroupAccess) -> bool {
        self.has_marks_in(cx, access.first)
    }

    #[inline(always)]
    fn on_compiled(&mut self, cx: &mut CheckContext, results: &[Value], lanes: LaneMask) {
        self.clear(cx, results, lanes);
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
            Computation::Lanewise { flow, operands, .. } => {
                let mut carries = false;
                if self.has_marks(cx) && flow.alu.is_some() {
                    let known = &mut self.warps[cx.warp].registers;
                    // Unused slots count too, which at worst wastes a look, and saves a branch.
                    carries = known.lanes_of_any(operands.sources) & lanes != 0;
                    if !carries {
                        known.clear(operands.results[0], lanes);
                    }
                }
                if carries || self.is_on && flow.float_risk.is_some() {
                    self.watch(cx, (flow, lanes), carries, compute);
                } else {
                    compute(cx);
                }
            }
            Computation::Matrix(matrix) if self.is_on => self.multiply(cx, matrix, compute),
            Computation::Matrix(_) => compute(cx),
        }
    }

    #[inline(always)]
    fn on_move(&mut self, cx: &mut CheckContext, movement: Movement, lanes: LaneMask) {
        match movement {
            _ if !self.is_awake => {}
            Movement::Stage(None) => self.staged.clear(),
            Movement::Unstage { registers, .. } if self.staged.is_empty() => {
                let known = &mut self.warps[cx.warp].registers;
                registers.iter().flatten().for_each(|it| known.clear(it.slot, lanes));
            }
            _ => self.move_marks(cx, movement, lanes),
        }
    }

    #[inline(always)]
    fn after_read(&mut self, cx: &mut CheckContext, part: &ObjectAccess) {
        if self.has_marks_in(cx, part) {
            self.read(cx, *part);
        }
    }

    #[inline(always)]
    fn before_write(&mut self, cx: &mut CheckContext, part: &ObjectAccess) {
        let concerns = !self.staged.is_empty() || self.has_marks_in(cx, part);
        if concerns && !matches!(part.purpose, AccessPurpose::Atomic(_)) {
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
        if self.has_marks(cx) || self.has_marks_in(cx, part) || is_sum && may_go_wrong() {
            self.update(cx, *part, atomic, old);
        }
    }
}
