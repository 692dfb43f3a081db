//! Atomic updates, lane by lane.

use gpusan_core::fault::Use;
use gpusan_ptx::instruction::Type;

use super::machine::{Machine, Next};
use crate::alu::update::apply;
use crate::checks::{CheckContext, KernelCheck, Movement};
use crate::memory::access::{AccessBacking, AccessPurpose, ObjectAccess};
use crate::program::{Atomic, Update};
use crate::random::SplitMix;
use crate::registers::{LaneMask, Lanes, WARP, extend, first_lane, lanes_in};

/// What the lanes of one atomic bring and get.
struct AtomicLanes<'a> {
    atomic: &'a Atomic,
    operands: [Lanes<u64>; 2],
    old: Lanes<u64>,
    has_changed: bool,
}

impl AtomicLanes<'_> {
    /// Returns false for a compare-and-swap that failed.
    #[inline(never)]
    fn update(
        &mut self,
        cx: &mut CheckContext,
        backing: AccessBacking,
        lane: usize,
        offset: u64,
    ) -> bool {
        let &Atomic { update, ty, ref access, .. } = self.atomic;
        let (size, is_global) = (ty.bytes() as u8, matches!(backing, AccessBacking::Global { .. }));
        let (bytes, offset) = if access.size < size {
            (cx.scratch.word(backing, offset, size), 0)
        } else {
            (cx.scratch.bytes(backing), offset)
        };
        let operands = [self.operands[0][lane], self.operands[1][lane]];
        let flushes = is_global && !self.atomic.keeps_subnormals;
        let new = |old| apply(update, ty, old, operands, flushes);
        let old = if is_global {
            bytes.update_atomically(offset, size, new)
        } else {
            bytes.update(offset, size, new)
        };
        self.old[lane] = old;
        if !self.has_changed && (is_global || access.observes) {
            self.has_changed = (new(old) ^ old) << (64 - 8 * u32::from(size)) != 0;
        }
        update != Update::CompareAndSwap || old == extend(operands[0], ty)
    }
}

impl Machine<'_> {
    #[inline(always)]
    pub fn atomic(&mut self, atomic: &Atomic, lanes: LaneMask) -> Next {
        if let Update::Arrive { .. } = atomic.update
            && let Some(later) = self.before_arrival(atomic, lanes)
        {
            return later;
        }
        self.update(atomic, lanes);
        // A seed lets others come between this and the warp's next atomic.
        if self.toss() {
            return self.give_way(self.cx.path.group_at(self.cx.pc + 1, lanes), false);
        }
        Next::Continue
    }

    #[inline(always)]
    pub fn update(&mut self, atomic: &Atomic, lanes: LaneMask) {
        self.note_move(Movement::Stage(None), lanes);
        self.note_use(atomic.access.base.slot, Use::Address, lanes);
        let request = self.request(&atomic.access, AccessPurpose::Atomic(atomic));
        let [first, second] = atomic.operands;
        let operands = [first.widened(&self.cx.registers), second.widened(&self.cx.registers)];
        let mut values = AtomicLanes { atomic, operands, old: [0; WARP], has_changed: false };
        let refused = self.for_each_part(
            &request,
            lanes,
            #[inline(always)]
            |machine, part| {
                match &machine.cx.grid.random {
                    Some(random) => machine.update_shuffled(*part, &mut values, random),
                    None => machine.update_part(part, &mut values),
                }
                machine.checks.after_update(&mut machine.cx, part, &values.old);
                if values.has_changed && matches!(part.backing, AccessBacking::Global { .. }) {
                    machine.note_update(&request, part.lanes);
                }
            },
        );
        if let Some(result) = atomic.result {
            result.set_lanes(&mut self.cx.registers, &values.old, lanes);
            if refused != 0 {
                self.note_move(Movement::Refused(&request), refused);
            }
            self.note_move(
                Movement::Unstage { element: atomic.ty, registers: &[Some(result)] },
                lanes,
            );
        }
        if atomic.access.observes {
            self.note_observation(&request, lanes, !values.has_changed);
        }
    }

    /// Takes the lanes one at a time, in the order that a seed gives.
    #[inline(never)]
    fn update_shuffled(&mut self, part: ObjectAccess, values: &mut AtomicLanes, random: &SplitMix) {
        let mut order: Lanes<LaneMask> = std::array::from_fn(|lane| part.lanes & 1 << lane);
        random.fork(self.cx.block).fork(self.cx.warp as u64).shuffle(&mut order);
        for lanes in order.into_iter().filter(|&lanes| lanes != 0) {
            self.update_part(&ObjectAccess { lanes, known_runs: None, ..part }, values);
        }
    }

    #[inline(always)]
    fn update_part(&mut self, part: &ObjectAccess, values: &mut AtomicLanes) {
        let (cx, atomic, backing) = (&mut self.cx, values.atomic, part.backing);
        self.activity.note_read(part);
        self.checks.before_write(cx, part);
        if self.checks.interleave_write(cx, part, |cx, run| {
            values.update(cx, backing, first_lane(run.lanes), run.offset)
        }) {
            return;
        }
        let is_count = matches!((atomic.update, atomic.ty), (Update::Add, Type::U32 | Type::S32));
        let is_count = is_count && atomic.access.size == 4;
        if is_count && !atomic.access.observes && matches!(backing, AccessBacking::Shared { .. }) {
            // Counting in shared memory, as histograms do, is worth a loop of its own.
            let shared = cx.scratch.bytes(backing);
            for lane in lanes_in(part.lanes) {
                let step = values.operands[0][lane];
                let old = shared.update(part.offsets[lane], 4, |old| old.wrapping_add(step));
                let plain = || apply(atomic.update, atomic.ty, old, [step, 0], false);
                debug_assert_eq!(old.wrapping_add(step) as u32, plain() as u32);
                values.old[lane] = old;
            }
        } else {
            for lane in lanes_in(part.lanes) {
                values.update(cx, backing, lane, part.offsets[lane]);
            }
        }
    }
}
