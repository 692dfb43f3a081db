//! How arithmetic makes marks and passes them on.

use gpusan_core::nan::NonFinite::{Infinity, Nan};
use gpusan_core::nan::{Float, FloatFormat, FloatOperator, NonFinite};
use gpusan_ptx::instruction::{Opcode, Type};
use gpusan_ptx::op::MatrixElement;

use super::NanCheck;
use super::lineages::NewValue;
use super::marks::{Mark, MarkedLanes};
use crate::checks::CheckContext;
use crate::program::{DataFlow, FloatRisk, PackedFloats, Value, WarpCompute};
use crate::registers::{ALL_LANES, LaneMask, Lanes, extend, first_lane, lanes_in, lanes_where};

/// One element of a source, in every lane.
pub struct Input<'a> {
    pub values: &'a Lanes<u64>,
    pub floats: PackedFloats,
    pub index: u8,
    pub marks: &'a [MarkedLanes],
}

impl Input<'_> {
    fn lanes_with(&self, class: NonFinite) -> LaneMask {
        self.floats.lanes_with(class, self.values, self.index)
    }

    /// The marks of those of `lanes` that hold a value of the class.
    fn marks_of(&self, class: NonFinite, lanes: LaneMask) -> impl Iterator<Item = MarkedLanes> {
        let lanes = if self.marks.is_empty() { 0 } else { lanes & self.lanes_with(class) };
        let marks = self.marks.iter().map(move |&(own, mark)| (own & lanes, mark));
        marks.filter(move |&(own, mark)| own != 0 && mark.class == class)
    }
}

/// A source's values and marks as they were before the operation.
struct SourceState {
    values: Lanes<u64>,
    floats: Option<PackedFloats>,
    marks: Vec<MarkedLanes>,
}

impl SourceState {
    fn input(&self, index: u8) -> Option<Input<'_>> {
        Some(Input { values: &self.values, floats: self.floats?, index, marks: &self.marks })
    }

    fn inputs(&self) -> impl Iterator<Item = Input<'_>> {
        (0..self.floats.map_or(0, |floats| floats.count)).filter_map(|index| self.input(index))
    }
}

/// Whether each non-finite result has a source like it. This keeps the infinities of masks cheap.
fn only_passes_on(
    cx: &CheckContext,
    flow: &DataFlow,
    FloatRisk { operator, result, floats, .. }: FloatRisk,
    overwritten: Option<&Lanes<u64>>,
    lanes: LaneMask,
) -> bool {
    if floats.count != 1 || operator == FloatOperator::Power {
        return false;
    }
    let (values, exponent) = (result.widened(&cx.registers), floats.format.non_finite_bits());
    let magnitude = u64::MAX >> (65 - floats.format.bits());
    let mut new = lanes & lanes_where(|lane| values[lane] & exponent == exponent);
    for &(source, _) in flow.sources.iter().filter(|(_, ty)| *ty == flow.results[0].1) {
        let old = overwritten.filter(|_| source == result);
        let old = old.map_or_else(|| source.widened(&cx.registers), |old| *old);
        new &= lanes_where(|lane| (old[lane] ^ values[lane]) & magnitude != 0);
    }
    new == 0
}

impl NanCheck {
    fn state_of(
        &self,
        cx: &CheckContext,
        source: Value,
        floats: Option<PackedFloats>,
    ) -> SourceState {
        let marks = self.warps.get(cx.warp).map_or(&[][..], |warp| warp.registers.of(source.slot));
        SourceState { values: source.widened(&cx.registers), floats, marks: marks.to_vec() }
    }

    fn mark_result(
        &mut self,
        cx: &CheckContext,
        result: Value,
        lanes: LaneMask,
        marks: &[MarkedLanes],
    ) {
        if self.is_awake || !marks.is_empty() {
            self.wake(cx.grid);
            self.warps[cx.warp].registers.set(result.slot, lanes, marks);
        }
    }

    /// Marks the result of an operation that has just run. `overwritten` is what its register held.
    #[inline(never)]
    pub(super) fn propagate(
        &mut self,
        cx: &CheckContext,
        flow: &DataFlow,
        overwritten: Option<&Lanes<u64>>,
        lanes: LaneMask,
    ) {
        let (result, ty) = flow.results[0];
        let is_marked = |&(source, _): &(Value, Type)| {
            self.is_awake && !self.warps[cx.warp].registers.of(source.slot).is_empty()
        };
        let risk = flow
            .float_risk
            .filter(|it| self.is_on && it.floats.any_non_finite(result, &cx.registers));
        let is_due = flow.sources.iter().any(is_marked)
            || risk.is_some_and(|risk| !only_passes_on(cx, flow, risk, overwritten, lanes));
        let Some(alu) = flow.alu.as_ref().filter(|_| is_due && ty != Type::Pred) else {
            return self.mark_result(cx, result, lanes, &[]);
        };
        let state = |&(source, ty): &(Value, Type)| {
            let mut state = self.state_of(cx, source, PackedFloats::of(ty));
            state.values =
                overwritten.filter(|_| source == result).map_or(state.values, |old| *old);
            state
        };
        let mut sources = Vec::from_iter(flow.sources.iter().map(state));
        let (values, mut marks) = (result.widened(&cx.registers), Vec::new());
        if let Some(FloatRisk { operator: operator @ FloatOperator::Power, floats, .. }) = risk {
            let lane = first_lane(lanes & floats.lanes_with(Nan, &values, 0));
            let result = floats.element(values[lane], 0);
            let new = NewValue { operator, operands: Vec::new(), result, infinity: None };
            let mark = self.lineages.begin(cx, lane, new).filter(|mark| mark.class == Nan);
            let constants =
                sources.iter_mut().zip(&flow.sources).filter(|(_, (it, _))| it.slot.is_constant());
            constants.for_each(|(source, _)| source.marks.extend(mark.map(|mark| (lanes, mark))));
        }
        let is_move = match alu.opcode {
            Opcode::Selp => {
                let chosen = cx.registers.predicate(flow.sources[2].0.slot);
                for (source, kept) in sources.iter_mut().zip([chosen, !chosen]) {
                    source.marks.iter_mut().for_each(|(own, _)| *own &= kept);
                }
                true
            }
            Opcode::Shr => !ty.is_signed(),
            Opcode::Cvt => !ty.is_float() && !flow.sources[0].1.is_float(),
            Opcode::Mov | Opcode::Slct | Opcode::And | Opcode::Or | Opcode::Xor | Opcode::Lop3 => {
                true
            }
            opcode => matches!(
                opcode,
                Opcode::Shl | Opcode::Shf | Opcode::Prmt | Opcode::Bfe | Opcode::Bfi
            ),
        };
        if is_move {
            let all = sources.iter().flat_map(|source| &source.marks);
            marks.extend(all.map(|&(own, mark)| (own & mark.lanes_holding(&values), mark)));
        } else if let Some(floats) = PackedFloats::of(ty) {
            // An integer that is converted counts as the `double` that it is nearest to.
            for (source, &(_, ty)) in sources.iter_mut().zip(&flow.sources) {
                if source.floats.is_none() && alu.opcode == Opcode::Cvt {
                    source.values =
                        source.values.map(|bits| (extend(bits, ty) as i64 as f64).to_bits());
                    source.floats = Some(PackedFloats::new(FloatFormat::F64, 1));
                }
            }
            for index in 0..floats.count {
                let inputs = match &sources[..] {
                    // A conversion that packs two numbers has the upper one first.
                    [upper, lower] if alu.opcode == Opcode::Cvt => {
                        Vec::from_iter([lower, upper][usize::from(index) % 2].input(0))
                    }
                    _ => sources.iter().filter_map(|source| source.input(index)).collect(),
                };
                let output = Input { values: &values, floats, index, marks: &[] };
                marks.extend(self.derive(cx, risk.map(|it| it.operator), &inputs, &output, lanes));
            }
        }
        self.mark_result(cx, result, lanes, &marks);
    }

    /// The marks of one element of a result. Without an `operator`, it can only pass values on.
    pub(super) fn derive(
        &mut self,
        cx: &CheckContext,
        operator: Option<FloatOperator>,
        inputs: &[Input],
        output: &Input,
        lanes: LaneMask,
    ) -> Vec<MarkedLanes> {
        let (format, mut marks) = (output.floats.format, Vec::new());
        for class in [Nan, Infinity] {
            let mut made = lanes & output.lanes_with(class);
            if made == 0 {
                continue;
            }
            let passed = inputs.iter().flat_map(|input| input.marks_of(class, made));
            marks.extend(passed.map(|(own, mark)| (own, Mark { format, ..mark })));
            inputs.iter().for_each(|input| made &= !input.lanes_with(class));
            let Some(operator) = operator.filter(|_| made != 0) else { continue };
            let infinities =
                Vec::from_iter(inputs.iter().flat_map(|it| it.marks_of(Infinity, made)));
            for lane in lanes_in(made) {
                let value = |input: &Input| input.floats.element(input.values[lane], input.index);
                let infinity =
                    infinities.iter().find(|(own, _)| own >> lane & 1 == 1).map(|it| it.1);
                let (operands, result) = (inputs.iter().map(value).collect(), value(output));
                let new = NewValue { operator, operands, result, infinity };
                marks.extend(self.lineages.begin(cx, lane, new).map(|mark| (1 << lane, mark)));
            }
        }
        marks
    }

    /// Runs a matrix instruction. A sum keeps the mark that it had. Else it takes one from anywhere in
    /// the factors, since a NaN there spreads over a whole row or column.
    #[inline(never)]
    pub(super) fn multiply(
        &mut self,
        cx: &mut CheckContext,
        matrix: &WarpCompute,
        compute: impl FnOnce(&mut CheckContext),
    ) {
        let floats = |element: &MatrixElement| {
            let MatrixElement::Float(ty) = *element else { return None };
            let format = PackedFloats::of(ty)?.format;
            Some(PackedFloats::new(format, (32 / format.bits()).max(1) as u8))
        };
        let [d, a, b, c] =
            [0, 1, 2, 3].map(|role| matrix.operation.elements.get(role).and_then(floats));
        let (Some(d), Some(c)) = (d, c) else {
            // An integer product ends all marks, and a transposition moves them between lanes.
            let moved = self.state_of(cx, matrix.sources[0], None).marks;
            compute(cx);
            let values = matrix.results[0].widened(&cx.registers);
            let moved = moved.iter().filter(|_| matrix.operation.elements.is_empty());
            let marks = Vec::from_iter(moved.map(|&(_, mark)| (mark.lanes_holding(&values), mark)));
            return matrix
                .results
                .iter()
                .for_each(|&it| self.mark_result(cx, it, ALL_LANES, &marks));
        };
        let count = |role: usize| matrix.operation.operands[role].len();
        let (factors, rest) = matrix.sources.split_at(count(1) + count(2));
        let sums = &rest[..count(3)];
        let has_any = |floats: PackedFloats, all: &[Value], cx: &CheckContext| {
            all.iter().any(|&value| floats.any_non_finite(value, &cx.registers))
        };
        let earlier = if has_any(c, sums, cx) { sums } else { &[] };
        let sums = Vec::from_iter(earlier.iter().map(|&sum| self.state_of(cx, sum, Some(c))));
        compute(cx);
        if !has_any(d, &matrix.results, cx) {
            return matrix.results.iter().for_each(|&it| self.mark_result(cx, it, ALL_LANES, &[]));
        }

        let formats = std::iter::repeat_n(a, count(1)).chain(std::iter::repeat(b));
        let factors =
            Vec::from_iter(factors.iter().zip(formats).map(|(&it, of)| self.state_of(cx, it, of)));
        let factors = Vec::from_iter(factors.iter().flat_map(SourceState::inputs));
        let mut sums = sums.iter().flat_map(SourceState::inputs);
        for &result in &matrix.results {
            let (values, mut marks) = (result.widened(&cx.registers), Vec::new());
            for index in 0..d.count {
                let (output, sum) =
                    (Input { values: &values, floats: d, index, marks: &[] }, sums.next());
                marks.extend(self.derive(cx, None, sum.as_slice(), &output, ALL_LANES));
                for class in [Nan, Infinity] {
                    let lanes = output.lanes_with(class)
                        & !sum.as_ref().map_or(0, |it| it.lanes_with(class));
                    let Some(lane) = lanes_in(lanes).next() else { continue };
                    let value = d.element(values[lane], index);
                    let mark = self.mark_of_product(cx, &factors, sum.as_ref(), lane, value);
                    marks.extend(mark.map(|mark| (lanes, Mark { format: d.format, ..mark })));
                }
            }
            self.mark_result(cx, result, ALL_LANES, &marks);
        }
    }

    /// The mark of a non-finite `result`, in a lane whose `sum` was not of that class before.
    fn mark_of_product(
        &mut self,
        cx: &CheckContext,
        factors: &[Input],
        sum: Option<&Input>,
        lane: usize,
        result: Float,
    ) -> Option<Mark> {
        let class = result.format.classify(result.bits)?;
        let first = |class| factors.iter().find_map(|it| it.marks_of(class, ALL_LANES).next());
        let is_given = |input: &Input| {
            let marked = input.marks_of(class, ALL_LANES).fold(0, |all, (own, _)| all | own);
            input.lanes_with(class) & !marked != 0
        };
        if factors.iter().any(is_given) {
            return None;
        }
        first(class).map(|(_, mark)| mark).or_else(|| {
            let in_sum = sum.and_then(|sum| sum.marks_of(Infinity, 1 << lane).next());
            let infinity = first(Infinity).or(in_sum).map(|(_, mark)| mark);
            let (operator, operands) = (FloatOperator::MatrixProduct, Vec::new());
            self.lineages.begin(cx, lane, NewValue { operator, operands, result, infinity })
        })
    }
}
