//! Two observers that find no fault themselves, but fill in the launch's outcome.

use gpusan_core::fault::AccessMode;

use super::{CheckContext, KernelCheck};
use crate::launch::grid::Grid;
use crate::memory::access::{AccessBacking, ObjectAccess};
use crate::program::Value;
use crate::registers::{LaneMask, first_lane};

/// Counts the threads at each operation, if the launch asks for coverage.
#[derive(Default)]
pub struct CoverageCounter {
    is_on: bool,
}

impl KernelCheck for CoverageCounter {
    fn for_block(&self, grid: &Grid) -> Self {
        Self { is_on: grid.launch.coverage }
    }

    #[inline(always)]
    fn follows_registers(&self, _: &CheckContext, _: &[Value], _: LaneMask) -> bool {
        self.is_on
    }

    #[inline(always)]
    fn on_operation(&mut self, cx: &mut CheckContext, reached: LaneMask, active: LaneMask) {
        if self.is_on {
            cx.worker.hits.count(cx.pc, reached, active);
        }
    }
}

/// Records the global memory that the launch touches, from which the runtime finds stream races.
#[derive(Default)]
pub struct Touches;

impl KernelCheck for Touches {
    #[inline(always)]
    fn after_read(&mut self, cx: &mut CheckContext, part: &ObjectAccess) {
        touch(cx, part);
    }

    #[inline(always)]
    fn before_write(&mut self, cx: &mut CheckContext, part: &ObjectAccess) {
        touch(cx, part);
    }
}

#[inline(always)]
fn touch(cx: &mut CheckContext, part: &ObjectAccess) {
    let AccessBacking::Global { index, .. } = part.backing else { return };
    let (class, mode) = (part.access.class, part.access.class.between_streams());
    if mode == AccessMode::Atomic && class.mode != AccessMode::Read {
        cx.worker.stored.insert(index);
    }
    let (footprint, size) = (cx.worker.footprints.of(index, mode), part.access.size);
    let runs = part.runs();
    if runs.are_few() || part.offsets[first_lane(part.lanes)] & (u64::from(size) - 1) != 0 {
        for run in runs {
            footprint.add(run.bytes());
        }
    } else {
        footprint.add_aligned(part.offsets, part.lanes, size);
    }
}
