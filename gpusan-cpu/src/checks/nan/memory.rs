//! How marks move: between registers, lanes and memory.

use std::ops::Range;

use gpusan_core::nan::{FloatOperator, NonFinite, Stretches};

use super::NanCheck;
use super::arithmetic::Input;
use super::marks::Mark;
use crate::alu::update::apply;
use crate::checks::{CheckContext, Movement};
use crate::memory::access::{AccessBacking, AccessPurpose, ObjectAccess};
use crate::memory::scratch::local_offset;
use crate::program::{Atomic, PackedFloats, Update};
use crate::registers::{LaneMask, Lanes, WARP, lanes_in, lanes_where};

/// The mark of some of the bytes that each of these lanes moves.
pub struct StagedMark {
    lanes: LaneMask,
    bytes: Range<u64>,
    mark: Mark,
}

impl NanCheck {
    #[inline(never)]
    pub(super) fn move_marks(&mut self, warp: usize, movement: Movement, lanes: LaneMask) {
        let (own, staged) = (&mut self.warps[warp], &mut self.staged);
        match movement {
            Movement::Stage(transfer) => {
                staged.clear();
                let Some(transfer) = transfer else { return };
                let size = u64::from(transfer.element.bytes());
                for (part, start) in
                    transfer.parts.iter().flatten().zip((0..).step_by(size as usize))
                {
                    let marks = own.registers.of(part.slot).iter();
                    staged.extend(marks.map(|&(lanes, mark)| StagedMark {
                        lanes,
                        bytes: start..start + size,
                        mark,
                    }));
                }
            }
            Movement::Unstage { element, registers } => {
                let size = u64::from(element.bytes());
                for (register, start) in registers.iter().zip((0..).step_by(size as usize)) {
                    let found = staged
                        .iter()
                        .filter(|it| it.bytes.start < start + size && start < it.bytes.end);
                    let marks = Vec::from_iter(found.map(|it| (it.lanes, it.mark)));
                    register.iter().for_each(|it| own.registers.set(it.slot, lanes, &marks));
                }
            }
            Movement::Fresh(register) => own.registers.set(register.slot, lanes, &[]),
            Movement::Exchange { parties, shuffled_from, .. } => {
                let mut marks = Vec::new();
                for ((group, collective), from) in parties.iter().zip(shuffled_from.iter().cycle())
                {
                    let given =
                        collective.sources.first().map_or(&[][..], |it| own.registers.of(it.slot));
                    for &(holding, mark) in given {
                        let holding = holding & group.lanes;
                        marks.push((
                            lanes_where(|lane| holding >> (from[lane] % WARP as u32) & 1 == 1),
                            mark,
                        ));
                    }
                }
                for (group, collective) in parties {
                    collective
                        .result
                        .iter()
                        .for_each(|it| own.registers.set(it.slot, group.lanes, &marks));
                }
            }
            Movement::Argument { from, to, len } if !own.local.is_empty() => {
                for (lane, byte) in
                    lanes_in(lanes).flat_map(|lane| (0..len).map(move |it| (lane, it)))
                {
                    let at = |address: u64| {
                        local_offset(lane, address + byte)..local_offset(lane, address + byte) + 1
                    };
                    match from
                        .and_then(|from| own.local.within(at(from)).next().map(|(_, &mark)| mark))
                    {
                        Some(mark) => own.local.set(at(to), mark),
                        None => own.local.clear(at(to)),
                    }
                }
            }
            _ => {}
        }
    }

    fn scratch(&mut self, cx: &CheckContext, backing: AccessBacking) -> &mut Stretches<Mark> {
        self.wake(cx.grid);
        match backing {
            AccessBacking::Local => &mut self.warps[cx.warp].local,
            _ => &mut self.shared,
        }
    }

    fn marks_in(
        &mut self,
        cx: &CheckContext,
        backing: AccessBacking,
        bytes: Range<u64>,
    ) -> Vec<(Range<u64>, Mark)> {
        let AccessBacking::Global { storage, .. } = backing else {
            let found = self.scratch(cx, backing).within(bytes);
            let mut found = Vec::from_iter(found.map(|(part, &mark)| (part, mark)));
            if let Some(peers) = &self.peer_lineages {
                found.iter_mut().for_each(|(_, mark)| {
                    *mark = self.lineages.adopt(cx, peers.for_global_memory(*mark))
                });
            }
            return found;
        };
        let found =
            if storage.non_finite.has_any() { storage.non_finite.read(bytes) } else { Vec::new() };
        found.into_iter().map(|(part, mark)| (part, self.lineages.adopt(cx, mark))).collect()
    }

    fn replace_marks(
        &mut self,
        cx: &CheckContext,
        backing: AccessBacking,
        bytes: Range<u64>,
        mut marks: Vec<(Range<u64>, Mark)>,
    ) {
        match backing {
            AccessBacking::Global { storage, .. }
                if marks.is_empty() && !storage.non_finite.has_any() => {}
            AccessBacking::Global { storage, .. } => {
                let marks = marks
                    .into_iter()
                    .map(|(part, mark)| (part, self.lineages.for_global_memory(mark)));
                storage.non_finite.write(bytes, marks);
            }
            _ => {
                if let Some(peers) = &mut self.peer_lineages {
                    marks.iter_mut().for_each(|(_, mark)| {
                        *mark = peers.adopt(cx, self.lineages.for_global_memory(*mark))
                    });
                }
                let stretches = self.scratch(cx, backing);
                stretches.clear(bytes);
                marks.into_iter().for_each(|(part, mark)| stretches.set(part, mark));
            }
        }
    }

    fn stage(&mut self, cx: &CheckContext, lane: usize, bytes: Range<u64>, mark: Mark) {
        self.wake(cx.grid);
        match self.staged.last_mut().filter(|last| last.mark == mark && last.bytes == bytes) {
            Some(last) => last.lanes |= 1 << lane,
            None => self.staged.push(StagedMark { lanes: 1 << lane, bytes, mark }),
        }
    }

    #[inline(never)]
    pub(super) fn read(&mut self, cx: &CheckContext, part: ObjectAccess) {
        if !matches!(part.backing, AccessBacking::Global { .. })
            && self.scratch(cx, part.backing).is_empty()
        {
            return;
        }
        let first =
            if let AccessPurpose::AsyncCopy { first_byte } = part.purpose { first_byte } else { 0 };
        for run in part.runs() {
            for (bytes, mark) in self.marks_in(cx, part.backing, run.bytes()) {
                for lane in lanes_in(run.lanes) {
                    let start = part.offsets[lane];
                    let own =
                        |at: u64| u64::from(first) + at.saturating_sub(start).min(run.size.into());
                    if own(bytes.start) < own(bytes.end) {
                        self.stage(cx, lane, own(bytes.start)..own(bytes.end), mark);
                    }
                }
            }
        }
    }

    #[inline(never)]
    pub(super) fn write(&mut self, cx: &CheckContext, part: ObjectAccess) {
        for run in part.runs() {
            let mut marks: Vec<(Range<u64>, Mark)> = Vec::new();
            // Of lanes that store to one place, the highest is the last.
            let lanes = if run.is_spread { run.lanes } else { 1 << run.lanes.ilog2() };
            for staged in &self.staged {
                for start in lanes_in(staged.lanes & lanes).map(|lane| part.offsets[lane]) {
                    let bytes = start + staged.bytes.start..start + staged.bytes.end;
                    match marks
                        .last_mut()
                        .filter(|(last, mark)| last.end == bytes.start && *mark == staged.mark)
                    {
                        Some((last, _)) => last.end = bytes.end,
                        None => marks.push((bytes, staged.mark)),
                    }
                }
            }
            self.replace_marks(cx, part.backing, run.bytes(), marks);
        }
    }

    /// Stages the marks of what an atomic found, and gives memory those of what it left.
    #[inline(never)]
    pub(super) fn update(
        &mut self,
        cx: &CheckContext,
        part: ObjectAccess,
        atomic: &Atomic,
        old: &Lanes<u64>,
    ) {
        self.wake(cx.grid);
        let (size, floats) = (u64::from(part.access.size), PackedFloats::of(atomic.ty));
        let operands = atomic.operands.map(|operand| operand.widened(&cx.registers));
        let stored = usize::from(atomic.update == Update::CompareAndSwap);
        let is_global = matches!(part.backing, AccessBacking::Global { .. });
        for lane in lanes_in(part.lanes) {
            let bytes = part.offsets[lane]..part.offsets[lane] + size;
            let found = self.marks_in(cx, part.backing, bytes.clone());
            found.iter().for_each(|&(_, mark)| self.stage(cx, lane, 0..size, mark));
            let new = apply(
                atomic.update,
                atomic.ty,
                old[lane],
                [0, 1].map(|it| operands[it][lane]),
                is_global && !atomic.keeps_subnormals,
            );
            let brought = self.warps[cx.warp].registers.get(atomic.operands[stored].slot, lane);
            let marks = match floats.filter(|_| atomic.update == Update::Add) {
                // Another core may have been ahead in memory, and is not yet so in its marks.
                Some(floats)
                    if floats.count == 1
                        && floats.format.classify(old[lane]) == Some(NonFinite::Nan) =>
                {
                    continue;
                }
                Some(floats) => {
                    let found = Vec::from_iter(found.iter().map(|&(_, mark)| (1 << lane, mark)));
                    let (brought, sums) = (brought.map(|mark| (1 << lane, mark)), [new; WARP]);
                    let mut marks = Vec::new();
                    for index in 0..floats.count {
                        let input = |values, marks| Input { values, floats, index, marks };
                        let inputs =
                            [input(old, &found[..]), input(&operands[0], brought.as_slice())];
                        let operator = self.is_on.then_some(FloatOperator::AtomicAdd);
                        let derived =
                            self.derive(cx, operator, &inputs, &input(&sums, &[]), 1 << lane);
                        let start = bytes.start + u64::from(index) * floats.format.bytes();
                        marks.extend(
                            derived
                                .first()
                                .map(|&(_, mark)| (start..start + floats.format.bytes(), mark)),
                        );
                    }
                    marks
                }
                None if (new ^ old[lane]) << (64 - atomic.ty.bits()) == 0 => continue,
                None => Vec::from_iter(brought.map(|mark| (bytes.clone(), mark))),
            };
            let is_nan = |(_, mark): &(Range<u64>, Mark)| mark.class == NonFinite::Nan;
            // A sum that is a NaN stays one, whatever a slower core saw.
            if floats.is_none() || !found.iter().any(is_nan) || marks.iter().any(is_nan) {
                self.replace_marks(cx, part.backing, bytes, marks);
            }
        }
    }
}
