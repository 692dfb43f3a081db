//! How marks pass through the operations that only choose or move bits.

use gpusan_core::nan::FloatFormat;
use gpusan_core::nan::NonFinite::Nan;
use gpusan_ptx::instruction::{Opcode, Type};

use super::arithmetic::{Computed, Making, ResultMarker};
use super::input::FloatInput;
use super::marks::{MarkedLanes, NanMark, RegisterMarks};
use crate::program::spelt_nan;
use crate::registers::{ALL_LANES, LaneMask, first_lane, lanes_in};

/// Any of a register's bytes, as bits.
const ANYWHERE: u32 = !0;

#[inline(always)]
pub fn follow(
    marker: &mut ResultMarker,
    step: &Computed,
    known: &RegisterMarks,
    making: Option<Making>,
) {
    let (flow, lanes) = (step.flow, step.lanes);
    let Some(opcode) = flow.alu.as_ref().map(|alu| alu.opcode) else { return };
    let chosen = match opcode {
        Opcode::Mov => ALL_LANES,
        Opcode::Selp => step.registers.predicate(flow.sources[2].0.slot),
        _ => return rearrange(marker.marks, step, known, opcode),
    };
    let choices = flow.sources.iter().zip([lanes & chosen, lanes & !chosen]);
    for (place, (&(source, ty), lanes)) in choices.enumerate() {
        let marks = known.of(source.slot).iter().filter(|it| it.lanes & lanes != 0);
        marker.marks.extend(marks.map(|it| MarkedLanes { lanes: it.lanes & lanes, ..*it }));
        if let (Some(making @ Making { maths: Some(maths), .. }), Some(risk)) =
            (making, &flow.float_risk)
            && maths.own_sources >> place & 1 == 1
        {
            let output =
                FloatInput { bits: step.result(), floats: risk.floats, index: 0, marks: &[] };
            marker.begin(
                making,
                &[],
                &output,
                (lanes & output.lanes_with(maths.class), maths.class),
            );
        }
        // A NaN that is chosen because of another takes its place.
        if flow.tests_for_nan && source.slot.is_constant() {
            for own in known.of(flow.sources[2].0.slot) {
                let Some((format, top)) = spelt_nan(step.source(source).get(0), ty) else { break };
                let mark = NanMark { format, ..own.mark };
                marker.marks.push(MarkedLanes { lanes: own.lanes & lanes, top, mark });
            }
        }
    }
}

fn bytes_of(ty: Type) -> u32 {
    (1 << ty.bytes().min(8)) - 1
}

/// Follows each marked value to the bytes that it may have gone to, and keeps it where it is found.
#[inline(always)]
fn rearrange(marks: &mut Vec<MarkedLanes>, step: &Computed, known: &RegisterMarks, opcode: Opcode) {
    let (flow, result_type) = (step.flow, step.flow.results[0].1);
    for (place, &(source, ty)) in flow.sources.iter().enumerate() {
        for own in known.of(source.slot) {
            let lanes = own.lanes & step.lanes;
            if lanes == 0 || bytes_of(ty) >> own.top & 1 == 0 {
                continue;
            }
            if result_type == Type::Pred {
                let counts = flow.tests_for_nan && own.mark.class == Nan;
                let holding = if counts {
                    step.source(source).lanes_holding(own.mark.format, own.top)
                } else {
                    0
                };
                marks.push(MarkedLanes { lanes: lanes & holding, top: 0, ..*own });
                continue;
            }
            let (lanes, tops) = destination(step, opcode, place, own.top, lanes);
            for top in lanes_in(tops & bytes_of(result_type)).map(|top| top as u8) {
                let is_cut = own.mark.format == FloatFormat::F32 && top % 4 == 1;
                let format = if is_cut { FloatFormat::Bf16 } else { own.mark.format };
                let lanes = lanes & step.result().lanes_holding(format, top);
                marks.push(MarkedLanes { lanes, top, mark: NanMark { format, ..own.mark } });
            }
        }
    }
}

/// Those of `lanes` in which the byte `top` of a source may go to the result, and the bytes there.
#[inline(never)]
fn destination(
    step: &Computed,
    opcode: Opcode,
    place: usize,
    top: u8,
    lanes: LaneMask,
) -> (LaneMask, u32) {
    let (sources, byte) = (&step.flow.sources, 1u32 << top);
    let (source, ty) = sources[place];
    let uniform = |place: usize| {
        let (bits, lane) = (step.source(sources[place].0), first_lane(lanes));
        let is_uniform = sources[place].0.slot.is_constant() || lanes & !bits.lanes_like(lane) == 0;
        is_uniform.then(|| bits.get(lane) as u32)
    };
    let whole_bytes = |bits: u32| bits.is_multiple_of(8).then(|| (bits / 8).min(8));
    let is_plain = step.flow.alu.as_ref().is_some_and(|alu| alu.qualifiers.is_empty());
    let tops = match (opcode, place) {
        (Opcode::And | Opcode::Or | Opcode::Xor | Opcode::Lop3, _) => byte,
        (Opcode::Cvt, _) if !ty.is_float() => byte,
        // Code orders floats by their bits, as `hypotf` does.
        (Opcode::Min | Opcode::Max | Opcode::Slct, 0 | 1) => {
            let (bits, result, used) =
                (step.source(source), step.result(), u64::MAX >> (64 - ty.bits()));
            let kept =
                lanes_in(lanes).filter(|&lane| (bits.get(lane) ^ result.get(lane)) & used == 0);
            return (kept.fold(0, |all, lane| all | 1 << lane), byte);
        }
        (Opcode::Shl, 0) => uniform(1).and_then(whole_bytes).map_or(ANYWHERE, |by| byte << by),
        (Opcode::Shr, 0) if !ty.is_signed() => {
            uniform(1).and_then(whole_bytes).map_or(ANYWHERE, |by| byte >> by)
        }
        (Opcode::Prmt, 0 | 1) if is_plain => uniform(2).map_or(ANYWHERE, |selector| {
            let own = place as u32 * 4 + u32::from(top);
            (0..4).map(|to| u32::from(selector >> (4 * to) & 0xf == own) << to).sum()
        }),
        (Opcode::Bfi, 1) => byte,
        (Opcode::Prmt | Opcode::Shf, 0 | 1) | (Opcode::Bfe | Opcode::Bfi, 0) => ANYWHERE,
        _ => 0,
    };
    // A value of two bytes or more ends at an odd one.
    (lanes, if tops == ANYWHERE && top % 2 == 1 { 0xaa } else { tops })
}
