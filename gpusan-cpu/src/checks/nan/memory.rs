//! How marks move: between registers, lanes and memory.

use std::cmp::Reverse;
use std::ops::Range;

use gpusan_core::nan::{FloatFormat, FloatOperator, NonFinite, Stretches};
use gpusan_ptx::instruction::Type;

use super::NanCheck;
use super::arithmetic::{Making, ResultMarker};
use super::input::{Bits, FloatInput};
use super::marks::{MarkedLanes, NanMark};
use crate::alu::update::apply;
use crate::checks::{CheckContext, Movement, Party};
use crate::memory::access::{AccessBacking, AccessPurpose, ObjectAccess};
use crate::memory::scratch::local_offset;
use crate::program::{Atomic, Exchange, PackedFloats, Update};
use crate::registers::{LaneMask, Lanes, WARP, lanes_in, lanes_where};

/// The mark of some of the bytes that each of these lanes moves.
pub struct StagedMark {
    lanes: LaneMask,
    bytes: Range<u64>,
    mark: NanMark,
}

/// The lanes whose own value is the result of a reduction, as the greatest one's is.
fn winners(cx: &CheckContext, parties: &[Party]) -> LaneMask {
    let Exchange::Reduce(update, ty) = parties[0].1.kind else { return 0 };
    let values = parties.iter().flat_map(|(group, collective)| {
        lanes_in(group.lanes).map(|lane| (lane, collective.sources[0].get(&cx.registers, lane)))
    });
    let values = Vec::from_iter(values);
    let result = values.iter().map(|it| it.1).reduce(|a, b| apply(update, ty, a, [b, 0], false));
    let same = values.iter().filter(|it| result.is_some_and(|result| result as u32 == it.1 as u32));
    same.fold(0, |all, (lane, _)| all | 1 << lane)
}

impl NanCheck {
    #[inline(never)]
    pub(super) fn move_marks(&mut self, cx: &CheckContext, movement: Movement, lanes: LaneMask) {
        let (own, staged, marks) = (&mut self.warps[cx.warp], &mut self.staged, &mut self.gathered);
        marks.clear();
        match movement {
            Movement::Stage(transfer) => {
                staged.clear();
                let Some(transfer) = transfer.filter(|_| own.registers.any()) else { return };
                let size = u64::from(transfer.element.bytes());
                for (part, start) in transfer.parts.iter().zip((0..).step_by(size as usize)) {
                    let marks = part.map_or(&[][..], |it| own.registers.of(it.slot));
                    for &MarkedLanes { lanes, top, mut mark } in marks {
                        // A `bfloat16` becomes a `float` by a shift alone.
                        if (transfer.element, mark.format, top) == (Type::F32, FloatFormat::Bf16, 3)
                        {
                            mark.format = FloatFormat::F32;
                        }
                        let end = u64::from(top) + 1;
                        let bytes = start + end.saturating_sub(mark.format.bytes())..start + end;
                        staged.extend((end <= size).then_some(StagedMark { lanes, bytes, mark }));
                    }
                }
                // The lower half of a `float` may have been replaced, and then the later mark counts.
                staged.sort_by_key(|it| Reverse(it.bytes.end));
            }
            Movement::Unstage { element, registers } => {
                let size = u64::from(element.bytes()).min(8);
                for (register, start) in registers.iter().zip((0..).step_by(size as usize)) {
                    marks.clear();
                    for &StagedMark { lanes, ref bytes, mark } in staged.iter() {
                        let width = mark.format.bytes().min(size);
                        let tops = (width - 1..size).step_by(width as usize);
                        let tops = tops.filter(|top| bytes.contains(&(start + top)));
                        marks.extend(tops.map(|top| MarkedLanes { lanes, top: top as u8, mark }));
                    }
                    register.iter().for_each(|it| own.registers.set(it.slot, lanes, marks));
                }
            }
            Movement::Fresh(register) => own.registers.clear(register.slot, lanes),
            Movement::Exchange { parties, shuffled_from, .. } => {
                for (group, collective) in parties {
                    let given =
                        collective.sources.first().map_or(&[][..], |it| own.registers.of(it.slot));
                    marks.extend(given.iter().map(|it| {
                        let holding = it.lanes & group.lanes;
                        let lanes = match shuffled_from {
                            Some(from) => {
                                lanes_where(|lane| holding.wrapping_shr(from[lane]) & 1 == 1)
                            }
                            None if holding & winners(cx, parties) != 0 => lanes,
                            None => 0,
                        };
                        MarkedLanes { lanes, ..*it }
                    }));
                }
                for (group, collective) in parties {
                    collective
                        .result
                        .iter()
                        .for_each(|it| own.registers.set(it.slot, group.lanes, marks));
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

    fn scratch(&mut self, cx: &CheckContext, backing: AccessBacking) -> &mut Stretches<NanMark> {
        self.wake();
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
    ) -> Vec<(Range<u64>, NanMark)> {
        let AccessBacking::Global { storage, .. } = backing else {
            let found = self.scratch(cx, backing).within(bytes);
            let mut found = Vec::from_iter(found.map(|(part, &mark)| (part, mark)));
            if let Some(peers) = &self.peer_lineages {
                found.iter_mut().for_each(|(_, mark)| {
                    *mark = self.lineages.adopt(cx, peers.for_global_memory(cx, *mark))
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
        mut marks: Vec<(Range<u64>, NanMark)>,
    ) {
        match backing {
            AccessBacking::Global { storage, .. }
                if marks.is_empty() && !storage.non_finite.has_any() => {}
            AccessBacking::Global { storage, .. } => {
                let marks = marks
                    .into_iter()
                    .map(|(part, mark)| (part, self.lineages.for_global_memory(cx, mark)));
                storage.non_finite.write(bytes, marks);
            }
            _ => {
                if let Some(peers) = &mut self.peer_lineages {
                    marks.iter_mut().for_each(|(_, mark)| {
                        *mark = peers.adopt(cx, self.lineages.for_global_memory(cx, *mark))
                    });
                }
                let stretches = self.scratch(cx, backing);
                stretches.clear(bytes);
                marks.into_iter().for_each(|(part, mark)| stretches.set(part, mark));
            }
        }
    }

    fn stage(&mut self, lane: usize, bytes: Range<u64>, mark: NanMark) {
        self.wake();
        match self.staged.last_mut().filter(|last| last.mark == mark && last.bytes == bytes) {
            Some(last) => last.lanes |= 1 << lane,
            None => self.staged.push(StagedMark { lanes: 1 << lane, bytes, mark }),
        }
    }

    #[inline(never)]
    pub(super) fn read(&mut self, cx: &CheckContext, part: ObjectAccess) {
        let first =
            if let AccessPurpose::AsyncCopy { first_byte } = part.purpose { first_byte } else { 0 };
        for run in part.runs() {
            for (bytes, mark) in self.marks_in(cx, part.backing, run.bytes()) {
                for lane in lanes_in(run.lanes) {
                    let start = part.offsets[lane];
                    let own =
                        |at: u64| u64::from(first) + at.saturating_sub(start).min(run.size.into());
                    if own(bytes.start) < own(bytes.end) {
                        self.stage(lane, own(bytes.start)..own(bytes.end), mark);
                    }
                }
            }
        }
    }

    #[inline(never)]
    pub(super) fn write(&mut self, cx: &CheckContext, part: ObjectAccess) {
        for run in part.runs() {
            let mut marks: Vec<(Range<u64>, NanMark)> = Vec::new();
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
        self.wake();
        let (size, floats) = (u64::from(part.access.size), PackedFloats::of(atomic.ty));
        let operands = atomic.operands.map(|operand| operand.widened(&cx.registers));
        let stored = usize::from(atomic.update == Update::CompareAndSwap);
        let is_global = matches!(part.backing, AccessBacking::Global { .. });
        for lane in lanes_in(part.lanes) {
            let bytes = part.offsets[lane]..part.offsets[lane] + size;
            let found = self.marks_in(cx, part.backing, bytes.clone());
            let within = |at: u64| at - bytes.start;
            for (own, mark) in &found {
                self.stage(lane, within(own.start)..within(own.end), *mark);
            }
            let new = apply(
                atomic.update,
                atomic.ty,
                old[lane],
                [0, 1].map(|it| operands[it][lane]),
                is_global && !atomic.keeps_subnormals,
            );
            let brought = self.warps[cx.warp].registers.of(atomic.operands[stored].slot);
            let placed = |it: &MarkedLanes| {
                let end = u64::from(it.top) + 1;
                let own =
                    bytes.start + end.saturating_sub(it.mark.format.bytes())..bytes.start + end;
                (it.lanes >> lane & 1 == 1 && end <= size).then_some((own, it.mark))
            };
            let marks = match floats.filter(|_| atomic.update == Update::Add) {
                // Another core may have been ahead in memory, and is not yet so in its marks.
                Some(floats)
                    if floats.count == 1
                        && floats.format.classify(old[lane]) == Some(NonFinite::Nan) =>
                {
                    continue;
                }
                Some(floats) => {
                    let (sums, marks) = ([new; WARP], &mut self.gathered);
                    marks.clear();
                    let mut marker = ResultMarker { cx, lineages: &mut self.lineages, marks };
                    for index in 0..floats.count {
                        let input = |bits, marks| FloatInput {
                            bits: Bits::Wide(bits),
                            floats,
                            index,
                            marks,
                        };
                        let (output, lanes) = (input(&sums, &[]), 1 << lane);
                        let top = output.top();
                        let own = found
                            .iter()
                            .find(|(own, _)| own.contains(&(bytes.start + u64::from(top))));
                        let own = own.map(|&(_, mark)| MarkedLanes { lanes, top, mark });
                        let inputs = [input(old, own.as_slice()), input(&operands[0], brought)];
                        let making = Making { operator: FloatOperator::AtomicAdd, maths: None };
                        marker.derive(
                            self.is_on.then_some(making),
                            &inputs.map(Some),
                            &output,
                            lanes,
                        );
                    }
                    marks.iter().filter_map(placed).collect()
                }
                None if (new ^ old[lane]) << (64 - atomic.ty.bits()) == 0 => continue,
                None => Vec::from_iter(brought.iter().filter_map(placed)),
            };
            let is_nan = |(_, mark): &(Range<u64>, NanMark)| mark.class == NonFinite::Nan;
            // A sum that is a NaN stays one, whatever a slower core saw.
            if floats.is_none() || !found.iter().any(is_nan) || marks.iter().any(is_nan) {
                self.replace_marks(cx, part.backing, bytes, marks);
            }
        }
    }
}
