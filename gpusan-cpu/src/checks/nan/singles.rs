//! A quicker way to the same marks for arithmetic on `f32`, which has most masks and overflows.

use gpusan_core::nan::FloatFormat;
use gpusan_core::nan::NonFinite::{Infinity, Nan};

use super::NanCheck;
use super::arithmetic::{Making, ResultMarker};
use super::input::{Bits, FloatInput};
use super::marks::{MarkedLanes, NanMark};
use crate::checks::CheckContext;
use crate::program::{DataFlow, PackedFloats, Value};
use crate::registers::{LaneMask, Lanes, bits_in_any, reloaded};

const TOP: u8 = 3;

/// An operation's sources as they were before it, and its result.
pub struct SingleFloats<'a> {
    sources: [&'a Lanes<u32>; 3],
    result: &'a Lanes<u32>,
}

impl<'a> SingleFloats<'a> {
    /// `overwritten` is what the result's register held, if that is a source too.
    #[inline(always)]
    pub fn of(
        cx: &'a CheckContext,
        [a, b, c]: [Value; 3],
        result: Value,
        overwritten: Option<Bits<'a>>,
    ) -> Self {
        let words = |source: Value| match overwritten {
            Some(Bits::Narrow(old)) if source.slot == result.slot => old,
            _ => cx.registers.get(source.slot),
        };
        Self { sources: [words(a), words(b), words(c)], result: cx.registers.get(result.slot) }
    }

    /// Whether any lane has made a NaN of numbers or an infinity of finite ones. The infinities of masks
    /// only pass through, and this test is all that they cost.
    #[inline(always)]
    pub fn has_made_any(&self) -> bool {
        const INFINITY: i32 = f32::INFINITY.to_bits() as i32;
        // By its bits, a NaN is greater than an infinity, and that than a number.
        let size = |word: u32| (word & i32::MAX as u32) as i32;
        let ([a, b, c], result) = (self.sources, reloaded(self.result));
        let gains = bits_in_any(
            #[inline(always)]
            |lane| {
                let given = size(a[lane]).max(size(b[lane])).max(size(c[lane])).max(INFINITY - 1);
                given.wrapping_sub(size(result[lane]).min(INFINITY + 1)) as u32
            },
        );
        gains >> 31 != 0
    }
}

impl NanCheck {
    #[inline(always)]
    pub(super) fn propagate_singles(
        &mut self,
        cx: &CheckContext,
        (flow, lanes): (&DataFlow, LaneMask),
        singles: &SingleFloats,
    ) {
        self.make_room();
        let (known, marks) = (&mut self.warps[cx.warp].registers, &mut self.gathered);
        let (vectors, slot) = (cx.grid.program.vectors, flow.results[0].0.slot);
        // These are by class.
        let [infinite, nan] = vectors.non_finite_lanes(singles.result);
        let mut unmarked = [infinite & lanes, nan & lanes];
        let mut made = unmarked;
        if (infinite | nan) & lanes == 0 {
            return known.clear(slot, lanes);
        }
        marks.clear();
        for (&(source, _), words) in flow.sources.iter().zip(singles.sources) {
            let holding = vectors.non_finite_lanes(words);
            made = [made[0] & !holding[0], made[1] & !holding[1]];
            for own in known.of(source.slot) {
                let class = own.mark.class as usize;
                let lanes = own.lanes & holding[class] & unmarked[class];
                if lanes != 0 && own.top == TOP {
                    let mark = NanMark { format: FloatFormat::F32, ..own.mark };
                    marks.push(MarkedLanes { lanes, top: TOP, mark });
                    unmarked[class] &= !lanes;
                }
            }
        }
        if made[0] | made[1] != 0 && self.is_on {
            self.begin_singles(cx, flow, singles, made);
        }
        self.warps[cx.warp].registers.set(slot, lanes, &self.gathered);
    }

    #[inline(never)]
    fn begin_singles(
        &mut self,
        cx: &CheckContext,
        flow: &DataFlow,
        singles: &SingleFloats,
        made: [LaneMask; 2],
    ) {
        let Some(risk) = &flow.float_risk else { return };
        self.is_awake = true;
        let (known, marks) = (&self.warps[cx.warp].registers, &mut self.gathered);
        let mut marker = ResultMarker { cx, lineages: &mut self.lineages, marks };
        cx.grid.program.vectors.run(
            #[inline(always)]
            || {
                let floats = const { PackedFloats::new(FloatFormat::F32, 1) };
                let input = |words, marks| FloatInput {
                    bits: Bits::Narrow(words),
                    floats,
                    index: 0,
                    marks,
                };
                let source = |place: usize| {
                    let (source, _) = flow.sources.get(place)?;
                    Some(input(singles.sources[place], known.of(source.slot)))
                };
                let (inputs, output) =
                    ([source(0), source(1), source(2)], input(singles.result, &[]));
                let making = Making { operator: risk.operator, maths: risk.maths };
                for class in [Nan, Infinity] {
                    marker.begin(making, &inputs, &output, (made[class as usize], class));
                }
            },
        );
    }
}
