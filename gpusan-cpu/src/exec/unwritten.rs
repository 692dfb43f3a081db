//! How unwritten bytes of global memory enter a kernel by loads, and leave it by stores.

use std::ops::Range;

use gpusan_core::definedness::Definedness;
use gpusan_core::fault::Use;
use gpusan_core::memory::Storage;

use super::locate::{Part, Request};
use super::machine::Machine;
use super::paths::Place;
use crate::memory::runs::{Run, runs};
use crate::registers::{LaneMask, Lanes, lanes_in};
use crate::taint::{Cause, Origin, Taint, Uniform};

impl Machine<'_, '_> {
    pub fn stage_unwritten_run(&mut self, request: &Request, part: &Part, run: Run) {
        let offset =
            run.offset as i64 - i64::from(run.lanes.trailing_zeros() * u32::from(run.size));
        let cause = Cause::Unwritten { object: part.tag, offset };
        let origin =
            Origin { place: self.place_of(request.access.site), cause, is_computed: false };
        self.worker
            .staging
            .add_uniform(Uniform { lanes: run.lanes, origin, step: run.size }, run.size);
    }

    #[cold]
    pub fn stage_unwritten(
        &mut self,
        request: &Request,
        part: &Part,
        offsets: &Lanes<u64>,
        lanes: LaneMask,
        state: &Definedness,
    ) {
        let (size, place) = (request.access.size, self.place_of(request.access.site));
        for lane in lanes_in(lanes) {
            let (start, origin) = (offsets[lane], unwritten(place, request, part, lane));
            for hole in state.holes(start..start + u64::from(size)).ranges() {
                let bytes = (hole.start - start) as usize..(hole.end - start) as usize;
                self.worker.staging.add_taint(lane, size, bytes, Taint { bits: u64::MAX, origin });
            }
        }
    }

    /// Undefined bytes that were only moved take their state along; computed ones are a fault.
    #[cold]
    pub fn store_undefined(
        &mut self,
        offsets: &Lanes<u64>,
        lanes: LaneMask,
        size: u8,
        index: usize,
        storage: &Storage,
    ) {
        let uniform = self.worker.staging.uniform.within(lanes);
        if uniform.origin.is_computed || uniform.origin.cause == Cause::Reported {
            self.report_uniform_use(uniform, Use::Stored);
        } else if let Some(state) = &storage.definedness {
            for run in runs(offsets, uniform.lanes, size) {
                self.move_hole(uniform.origin, index, state, run.bytes());
            }
        }
        for lane in lanes_in(lanes & self.worker.staging.tainted) {
            let mut computed = None;
            for (byte, at) in (offsets[lane]..).take(usize::from(size)).enumerate() {
                match (self.worker.staging.taint(lane, size, byte), &storage.definedness) {
                    (Some(taint), _) if taint.origin.cause == Cause::Reported => {}
                    (Some(taint), _) if taint.origin.is_computed => {
                        computed = computed.or(Some(taint))
                    }
                    (Some(Taint { bits: 0xff, origin }), Some(state)) => {
                        self.move_hole(origin, index, state, at..at + 1);
                    }
                    _ => {}
                }
            }
            computed.into_iter().for_each(|taint| self.report_use(taint, Use::Stored, lane));
        }
    }

    fn move_hole(&mut self, origin: Origin, index: usize, state: &Definedness, bytes: Range<u64>) {
        state.mark_unwritten(bytes.clone());
        if origin.cause.is_in(|source| self.grid.objects.get(source).may_race()) {
            let holes = self.worker.moved_holes.entry((origin.place, index)).or_default();
            match holes.last_mut() {
                Some(last) if last.end == bytes.start => last.end = bytes.end,
                _ => holes.push(bytes),
            }
        }
    }
}

pub fn unwritten(place: Place, request: &Request, part: &Part, lane: usize) -> Origin {
    let offset = request.addresses[lane].wrapping_sub(part.base) as i64;
    Origin { place, cause: Cause::Unwritten { object: part.tag, offset }, is_computed: false }
}
