//! Atomic updates, lane by lane.

use gpusan_core::fault::Use;
use gpusan_ptx::instruction::Type;

use super::locate::{Memory, Part, Request};
use super::machine::{Machine, Next};
use super::unwritten::unwritten;
use crate::alu::update::apply;
use crate::memory::bytes::Bytes;
use crate::memory::runs::{Run, runs};
use crate::memory::staging::extend;
use crate::program::{Atomic, Update};
use crate::race::history::Accessor;
use crate::registers::{LaneMask, Lanes, WARP, lanes_in, per_lane};
use crate::taint::Taint;

/// What the lanes of one atomic bring and get.
struct Values {
    operands: [Lanes<u64>; 2],
    old: Lanes<u64>,
    has_changed: bool,
}

impl Machine<'_, '_> {
    #[inline(always)]
    pub fn atomic(&mut self, atomic: &Atomic, lanes: LaneMask) -> Next {
        let (request, size) = (self.request(&atomic.access), atomic.access.size);
        let operands = [
            atomic.operands[0].widened(&self.registers),
            atomic.operands[1].widened(&self.registers),
        ];
        let mut values = Values { operands, old: [0; WARP], has_changed: false };
        self.worker.staging.clear_taint();
        let (mut rest, mut refused) = (self.with_defined_address(&atomic.access, lanes), lanes);
        while rest != 0 {
            if let Some(part) = self.locate(&request, &mut rest) {
                refused &= !part.lanes;
                self.update_part(atomic, &request, &part, &mut values);
            }
        }
        if let Some(result) = atomic.result {
            self.worker.staging.refuse(refused, size);
            result.set_lanes(&mut self.registers, &values.old, lanes);
            self.warp.taints.clear(result.slot, lanes);
            for lane in lanes_in(self.worker.staging.undefined_lanes()) {
                self.warp.taints.set(
                    result.slot,
                    lane,
                    self.worker.staging.value_taint(lane, size, 0..usize::from(size)),
                );
            }
        }
        if atomic.access.observes {
            self.note_observation(&request, lanes, !values.has_changed);
        }
        // A seed lets others come between this and the warp's next atomic.
        if self.toss() {
            self.give_way(self.group_at(self.pc + 1, lanes), false)
        } else {
            Next::Continue
        }
    }

    #[inline(always)]
    fn update_part(
        &mut self,
        atomic: &Atomic,
        request: &Request,
        part: &Part,
        values: &mut Values,
    ) {
        let (access, offsets) = (&atomic.access, part.offsets(request));
        let (size, mut by) = (access.size, None);
        match part.memory {
            Memory::Global { index, object, .. } => {
                self.note_touched(
                    access,
                    part.lanes,
                    &offsets,
                    &runs(&offsets, part.lanes, size),
                    index,
                );
                self.note_global_read(access, object);
            }
            Memory::Shared { index } => by = self.enter_shared(request, part, &offsets, index),
            Memory::Local => {}
        }
        let may_be_undefined = self.warp.taints.any()
            || match part.memory {
                Memory::Global { storage, .. } => {
                    storage.definedness.as_ref().is_some_and(|state| !state.is_known_written())
                }
                Memory::Shared { index } => self.block.shared.may_be_undefined(Some(index)),
                Memory::Local => true,
            };
        let orders_finely = self.grid.program.traits.orders_finely;
        let is_watched = may_be_undefined
            || by.is_some()
            || orders_finely
            || access.observes
            || self.grid.random.is_some();
        if !is_watched
            && matches!((atomic.update, atomic.ty), (Update::Add, Type::U32 | Type::S32))
            && matches!(part.memory, Memory::Shared { .. })
        {
            // Counting in shared memory, as histograms do.
            let shared = self.block.shared.bytes();
            for lane in lanes_in(part.lanes) {
                shared.update(offsets[lane], 4, |old| old.wrapping_add(values.operands[0][lane]));
            }
            return;
        }
        self.update_lanes(atomic, request, part, values, by, may_be_undefined);
    }

    /// `by` is set where the history of shared memory must see each lane.
    #[inline(never)]
    fn update_lanes(
        &mut self,
        atomic: &Atomic,
        request: &Request,
        part: &Part,
        values: &mut Values,
        by: Option<Accessor>,
        may_be_undefined: bool,
    ) {
        let (access, offsets) = (&atomic.access, part.offsets(request));
        let (size, is_global) = (access.size, matches!(part.memory, Memory::Global { .. }));
        let mut order: Lanes<u8> = per_lane(|lane| lane as u8);
        if let Some(random) = &self.grid.random {
            random.fork(self.block.index).fork(u64::from(self.warp.number)).shuffle(&mut order);
        }
        let orders_finely = self.grid.program.traits.orders_finely;
        for lane in order
            .into_iter()
            .map(|lane| usize::from(lane) % WARP)
            .filter(|lane| part.lanes >> lane & 1 == 1)
        {
            if may_be_undefined {
                self.follow_undefined(atomic, request, part, &offsets, lane);
            }
            let operands = [values.operands[0][lane], values.operands[1][lane]];
            let new = |old| apply(atomic.update, atomic.ty, old, operands, is_global);
            let (run, old) = (Run::single(lane, offsets[lane], size), &mut values.old[lane]);
            match part.memory {
                Memory::Global { object, storage, .. } => {
                    let mut update = |_: &mut Self, run: Run| {
                        *old = Bytes::of_storage(storage).update_atomically(run.offset, size, new)
                    };
                    match object.history(orders_finely) {
                        Some(history) => {
                            self.check_global(access, part, object, history, run, update)
                        }
                        None => update(self, run),
                    }
                }
                Memory::Shared { .. } => {
                    by.into_iter().for_each(|by| self.visit_shared(by, part, run));
                    *old = self.block.shared.bytes().update(run.offset, size, new);
                }
                Memory::Local => *old = self.warp.local.bytes().update(run.offset, size, new),
            }
            if is_global || access.observes {
                values.has_changed |= (new(*old) ^ *old) << (64 - 8 * u32::from(size)) != 0;
            }
            if orders_finely {
                if access.observes {
                    self.acquire(request, lane);
                }
                if atomic.update != Update::CompareAndSwap || *old == extend(operands[0], atomic.ty)
                {
                    self.release(request, lane);
                }
            }
        }
        if is_global && values.has_changed {
            self.note_update(request, part.lanes);
        }
    }

    /// Stages the old value's undefined bits as the lane's result, and gives memory the new value's.
    #[cold]
    fn follow_undefined(
        &mut self,
        atomic: &Atomic,
        request: &Request,
        part: &Part,
        offsets: &Lanes<u64>,
        lane: usize,
    ) {
        let (size, is_exchange) = (atomic.access.size, atomic.update == Update::Exchange);
        let (all, bytes) = (0..usize::from(size), offsets[lane]..offsets[lane] + u64::from(size));
        let operand = atomic
            .operands
            .iter()
            .filter_map(|operand| self.warp.taints.get(operand.slot, lane))
            .reduce(Taint::merge);
        let operand = operand
            .map(|taint| Taint { bits: extend(taint.bits, atomic.ty), ..taint })
            .filter(|taint| taint.bits != 0);
        let place = self.place_of(atomic.access.site);
        let (scratch, variable) = match part.memory {
            Memory::Global { storage, .. } => {
                operand.into_iter().for_each(|taint| self.report_use(taint, Use::Stored, lane));
                let Some(state) =
                    storage.definedness.as_ref().filter(|state| !state.is_written(bytes.clone()))
                else {
                    return;
                };
                if self.grid.launch.checks.init {
                    self.stage_unwritten(request, part, offsets, 1 << lane, state);
                }
                if let Some(taint) = self
                    .worker
                    .staging
                    .value_taint(lane, size, all.clone())
                    .filter(|_| !is_exchange)
                {
                    self.report_use(taint, Use::AtomicUpdate, lane);
                    self.worker.staging.add_taint(lane, size, all, Taint::REPORTED);
                }
                return state.mark_written(bytes);
            }
            Memory::Shared { index } => (&mut self.block.shared, Some(index)),
            Memory::Local => (&mut self.warp.local, None),
        };
        scratch.stage_taint(offsets, 1 << lane, size, &mut self.worker.staging, |lane| {
            unwritten(place, request, part, lane)
        });
        let old = self.worker.staging.value_taint(lane, size, all).filter(|_| !is_exchange);
        scratch.define(variable, bytes.clone());
        if let Some(taint) = old.into_iter().chain(operand).reduce(Taint::merge) {
            bytes.for_each(|at| scratch.taint(variable, at, taint.computed(u64::MAX)));
        }
    }
}
