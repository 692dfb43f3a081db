//! How lanewise operations make marks and pass them on.

use gpusan_core::nan::NonFinite::{Infinity, Nan};
use gpusan_core::nan::{FloatFormat, FloatOperator, NonFinite};
use gpusan_ptx::instruction::{Opcode, Type};

use super::input::{Bits, FloatInput};
use super::lineages::{Lineages, NewValue};
use super::marks::{MarkedLanes, NanMark, RegisterMarks};
use super::{NanCheck, moves};
use crate::checks::CheckContext;
use crate::program::{DataFlow, MathsStep, PackedFloats, Value};
use crate::registers::{LaneMask, Lanes, Registers, extend, first_lane};

/// An operation that has just run for some lanes, with its sources as they were before.
#[derive(Clone, Copy)]
pub struct Computed<'a> {
    pub flow: &'a DataFlow,
    pub lanes: LaneMask,
    pub registers: &'a Registers<'a>,
    /// What its result's register held, if that is a source too.
    pub overwritten: Option<Bits<'a>>,
}

impl<'a> Computed<'a> {
    #[inline(always)]
    pub fn result(&self) -> Bits<'a> {
        Bits::of(self.flow.results[0].0, self.registers)
    }

    #[inline(always)]
    pub fn source(&self, source: Value) -> Bits<'a> {
        match self.overwritten {
            Some(old) if source == self.flow.results[0].0 => old,
            _ => Bits::of(source, self.registers),
        }
    }

    #[inline(always)]
    fn is_conversion(&self) -> bool {
        self.flow.alu.as_ref().is_some_and(|alu| alu.opcode == Opcode::Cvt)
    }
}

/// How a step makes values of its own.
#[derive(Clone, Copy)]
pub struct Making {
    pub operator: FloatOperator,
    pub maths: Option<MathsStep>,
}

/// Gathers the marks of a result.
pub struct ResultMarker<'a, 'm> {
    pub cx: &'a CheckContext<'m>,
    pub lineages: &'a mut Lineages,
    pub marks: &'a mut Vec<MarkedLanes>,
}

impl ResultMarker<'_, '_> {
    /// Marks one element of a result. Without a way of `making`, it can only pass values on.
    #[inline(always)]
    pub fn derive(
        &mut self,
        making: Option<Making>,
        inputs: &[Option<FloatInput>],
        output: &FloatInput,
        lanes: LaneMask,
    ) {
        let (format, top) = (output.floats.format, output.top());
        for class in [Nan, Infinity] {
            let mut unmarked = lanes & output.lanes_with(class);
            let mut made = unmarked;
            for input in inputs.iter().flatten() {
                if unmarked == 0 {
                    break;
                }
                if input.marks.is_empty() && (making.is_none() || made == 0) {
                    continue;
                }
                let holding = unmarked & input.lanes_with(class);
                made &= !holding;
                for MarkedLanes { lanes, mark, .. } in input.marks_of(class, holding) {
                    self.marks.push(MarkedLanes { lanes, top, mark: NanMark { format, ..mark } });
                    unmarked &= !lanes;
                }
            }
            if let (Some(making), 1..) = (making, made) {
                self.begin(making, inputs, output, (made, class));
            }
        }
    }

    /// Marks the lanes in which the step has made a value of this class. Lanes with the same operands
    /// share a lineage.
    #[inline(always)]
    pub fn begin(
        &mut self,
        Making { operator, maths }: Making,
        inputs: &[Option<FloatInput>],
        output: &FloatInput,
        (mut made, class): (LaneMask, NonFinite),
    ) {
        let function = maths.filter(|it| it.class == class).map(|it| it.function);
        // A function's inner operands are not shown, and its overflows are common.
        let has_operands = function.is_none() || class == Nan;
        while made != 0 {
            let (lane, mut alike) = (first_lane(made), made);
            let (lineage, is_for_all) = self.lineages.begin(
                self.cx,
                (lane, class),
                #[inline(always)]
                || {
                    let (mut operands, mut infinity) = ([None; 3], None);
                    for (input, operand) in inputs.iter().flatten().zip(&mut operands) {
                        let value = input.value(lane);
                        *operand = Some(value).filter(|_| has_operands);
                        if alike != 1 << lane && has_operands {
                            alike &= input.bits.lanes_like(lane);
                        }
                        if value.format.classify(value.bits) == Some(Infinity) {
                            let mut marks = input.marks_of(Infinity, alike);
                            let own = marks.find(|it| it.lanes >> lane & 1 == 1);
                            let marked = input.marks.iter().fold(0, |all, it| all | it.lanes);
                            alike &= own.map_or(!marked | 1 << lane, |it| it.lanes);
                            infinity = infinity.or(own.map(|it| it.mark.lineage));
                        }
                    }
                    let (operator, result) = (function.unwrap_or(operator), output.value(lane));
                    NewValue { operator, operands, result, infinity }
                },
            );
            let lanes = if is_for_all { made } else { alike };
            let mark = NanMark { lineage, class, format: output.floats.format };
            self.marks.push(MarkedLanes { lanes, top: output.top(), mark });
            made &= !lanes;
        }
    }

    #[inline(always)]
    fn compute(
        &mut self,
        step: &Computed,
        known: &RegisterMarks,
        floats: PackedFloats,
        making: Option<Making>,
    ) {
        let (sources, converted) = (&step.flow.sources[..], step.is_conversion());
        let own_sources = making.and_then(|it| it.maths).map_or(0, |it| it.own_sources);
        let (mut inputs, nearest) = ([None; 3], &mut None);
        for (place, &(source, ty)) in sources.iter().enumerate().take(3) {
            if let (Some(floats), 0) = (PackedFloats::of(ty), own_sources >> place & 1) {
                let (bits, marks) = (step.source(source), known.of(source.slot));
                inputs[place] = Some(FloatInput { bits, floats, index: 0, marks });
            }
        }
        // An integer that is converted counts as the `double` that it is nearest to.
        if let (true, None, &[(source, ty)]) = (converted, inputs[0], sources) {
            let bits = Bits::Wide(nearest.insert(as_doubles(step.source(source), ty)));
            let floats = PackedFloats::new(FloatFormat::F64, 1);
            inputs[0] = Some(FloatInput { bits, floats, index: 0, marks: &[] });
        }
        for index in 0..floats.count {
            // A conversion that packs two numbers has the upper one first.
            let own = if converted && sources.len() == 2 {
                &inputs[usize::from(index == 0)..][..1]
            } else {
                inputs.iter_mut().flatten().for_each(|it| it.index = index % it.floats.count);
                &inputs[..]
            };
            let output = FloatInput { bits: step.result(), floats, index, marks: &[] };
            self.derive(making, own, &output, step.lanes);
        }
    }
}

#[inline(never)]
fn as_doubles(integers: Bits, ty: Type) -> Lanes<u64> {
    std::array::from_fn(|lane| (extend(integers.get(lane), ty) as i64 as f64).to_bits())
}

impl NanCheck {
    /// Marks the result of an operation that has a marked source, or a result that is not finite.
    #[inline(never)]
    pub(super) fn propagate(&mut self, cx: &CheckContext, step: &Computed) {
        self.make_room();
        let (known, marks) = (&mut self.warps[cx.warp].registers, &mut self.gathered);
        marks.clear();
        let mut marker = ResultMarker { cx, lineages: &mut self.lineages, marks };
        let making = step.flow.float_risk.as_ref().filter(|_| self.is_on);
        let making = making.map(|risk| Making { operator: risk.operator, maths: risk.maths });
        cx.grid.program.vectors.run(
            #[inline(always)]
            || match step.flow.computed_floats() {
                Some(floats) => marker.compute(step, known, floats, making),
                None => moves::follow(&mut marker, step, known, making),
            },
        );
        known.set(step.flow.results[0].0.slot, step.lanes, marks);
        self.is_awake |= !marks.is_empty();
    }
}
