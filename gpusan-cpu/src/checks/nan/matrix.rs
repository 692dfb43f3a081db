//! How marks pass through matrix instructions. An element of a product depends on its own sum, on its
//! row of `A` and on its column of `B`.

use gpusan_core::nan::FloatOperator;
use gpusan_core::nan::NonFinite::{self, Infinity, Nan};
use gpusan_ptx::op::MatrixElement;

use super::NanCheck;
use super::arithmetic::ResultMarker;
use super::input::{Bits, FloatInput};
use super::lineages::NewValue;
use super::marks::{MarkedLanes, NanMark, RegisterMarks};
use crate::checks::CheckContext;
use crate::matrix::WarpOperation;
use crate::program::{PackedFloats, Value, WarpCompute};
use crate::registers::{ALL_LANES, Lanes, lanes_in};

/// What a line of a factor holds of one class.
#[derive(Clone, Copy, Default)]
struct HeldByLine {
    any: bool,
    lineage: Option<u32>,
}

/// For each row of `A` or column of `B`, by class.
type FactorLines = Vec<[HeldByLine; 2]>;

fn floats_of(element: &MatrixElement) -> Option<PackedFloats> {
    let MatrixElement::Float(ty) = *element else { return None };
    let floats = PackedFloats::of(ty)?;
    let count = (32 / floats.format.bits()).max(1) as u8;
    Some(if count == floats.count { floats } else { PackedFloats::new(floats.format, count) })
}

fn has_any(floats: PackedFloats, values: &[Value], cx: &CheckContext) -> bool {
    cx.grid.program.vectors.run(
        #[inline(always)]
        || {
            let mut found = false;
            for &value in values {
                found |= floats.any_non_finite(value, &cx.registers);
            }
            found
        },
    )
}

/// The elements of a fragment's register.
fn elements<'a>(
    bits: Bits<'a>,
    floats: PackedFloats,
    marks: &'a [MarkedLanes],
) -> impl Iterator<Item = FloatInput<'a>> {
    (0..floats.count).map(move |index| FloatInput { bits, floats, index, marks })
}

/// `factor` is 0 for `A` and 1 for `B`.
fn lines_of(
    cx: &CheckContext,
    matrix: &WarpCompute,
    known: &RegisterMarks,
    factor: usize,
) -> FactorLines {
    let WarpCompute { operation, sources, .. } = matrix;
    let (mut lines, count) = (FactorLines::new(), |role: usize| operation.operands[role].len());
    let Some(floats) = floats_of(&operation.elements[1 + factor]) else { return lines };
    let registers = sources[factor * count(1)..][..count(1 + factor)].iter();
    let inputs =
        registers.flat_map(|&it| elements(Bits::of(it, &cx.registers), floats, known.of(it.slot)));
    for (element, input) in inputs.enumerate() {
        for class in [Nan, Infinity] {
            for lane in lanes_in(input.lanes_with(class)) {
                let Some(line) = operation.line_of_factor(factor, element, lane) else { continue };
                lines.resize(lines.len().max(line + 1), Default::default());
                let held = &mut lines[line][class as usize];
                let own = || input.marks_of(class, 1 << lane).next().map(|it| it.mark.lineage);
                *held = HeldByLine { any: true, lineage: held.lineage.or_else(own) };
            }
        }
    }
    lines
}

impl NanCheck {
    #[inline(never)]
    pub(super) fn multiply(
        &mut self,
        cx: &mut CheckContext,
        matrix: &WarpCompute,
        compute: impl FnOnce(&mut CheckContext),
    ) {
        let operation = &matrix.operation;
        let [d, c] = [0, 3].map(|role| operation.elements.get(role).and_then(floats_of));
        let (Some(d), Some(c)) = (d, c) else {
            compute(cx);
            return match operation.elements.is_empty() {
                true => self.transpose(cx, matrix.sources[0], matrix.results[0]),
                false => self.clear(cx, &matrix.results, ALL_LANES),
            };
        };
        let count = |role: usize| operation.operands[role].len();
        let sums = &matrix.sources[count(1) + count(2)..][..count(3)];
        let sums = if has_any(c, sums, cx) { sums } else { &[] };
        let earlier = Vec::from_iter(sums.iter().map(|&sum| (sum, sum.widened(&cx.registers))));
        compute(cx);
        if !has_any(d, &matrix.results, cx) {
            return self.clear(cx, &matrix.results, ALL_LANES);
        }
        self.mark_product(cx, matrix, [d, c], &earlier);
    }

    fn mark_product(
        &mut self,
        cx: &CheckContext,
        matrix: &WarpCompute,
        [d, c]: [PackedFloats; 2],
        sums: &[(Value, Lanes<u64>)],
    ) {
        self.make_room();
        let (known, marks) = (&mut self.warps[cx.warp].registers, &mut self.gathered);
        marks.clear();
        let mut marker = ResultMarker { cx, lineages: &mut self.lineages, marks };
        let (mut factors, mut ends, mut element) = (None, Vec::new(), 0);
        let mut sums =
            sums.iter().flat_map(|(sum, bits)| elements(Bits::Wide(bits), c, known.of(sum.slot)));
        for &result in &matrix.results {
            for output in elements(Bits::of(result, &cx.registers), d, &[]) {
                let sum = sums.next();
                marker.derive(None, &[sum], &output, ALL_LANES);
                for class in [Nan, Infinity] {
                    let new = output.lanes_with(class) & !sum.map_or(0, |it| it.lanes_with(class));
                    for lane in lanes_in(new) {
                        let lines = factors.get_or_insert_with(|| {
                            [0, 1].map(|it| lines_of(cx, matrix, known, it))
                        });
                        let held = held_by(&matrix.operation, lines, element, lane);
                        marker.mark_term(held, sum, &output, (lane, class));
                    }
                }
                element += 1;
            }
            ends.push(marker.marks.len());
        }
        drop(sums);
        let starts = [0].into_iter().chain(ends.iter().copied());
        for ((result, start), &end) in matrix.results.iter().zip(starts).zip(&ends) {
            known.set(result.slot, ALL_LANES, &marks[start..end]);
        }
        self.is_awake |= !marks.is_empty();
    }

    /// Each lane has two neighbours of a row of an 8 x 8 matrix.
    fn transpose(&mut self, cx: &CheckContext, source: Value, result: Value) {
        if !self.has_marks(cx) {
            return;
        }
        let (known, marks) = (&mut self.warps[cx.warp].registers, &mut self.gathered);
        marks.clear();
        for own in known.of(source.slot) {
            marks.extend(lanes_in(own.lanes).map(|lane| {
                let (row, column) = (lane / 4, lane % 4 * 2 + usize::from(own.top / 2));
                let (lanes, top) = (1 << (column * 4 + row / 2), row as u8 % 2 * 2 + own.top % 2);
                MarkedLanes { lanes, top, ..*own }
            }));
        }
        known.set(result.slot, ALL_LANES, marks);
    }
}

/// What the row and the column of a lane's element of the result hold, by class.
fn held_by(
    operation: &WarpOperation,
    lines: &[FactorLines; 2],
    element: usize,
    lane: usize,
) -> [HeldByLine; 2] {
    let own = operation.lines_of_result(element, lane);
    let [row, column] = [0, 1].map(|it| lines[it].get(own[it]).copied().unwrap_or_default());
    [0, 1].map(|class| HeldByLine {
        any: row[class].any || column[class].any,
        lineage: row[class].lineage.or(column[class].lineage),
    })
}

impl ResultMarker<'_, '_> {
    /// Marks a lane whose `sum` was not of that class before.
    fn mark_term(
        &mut self,
        held: [HeldByLine; 2],
        sum: Option<FloatInput>,
        output: &FloatInput,
        (lane, class): (usize, NonFinite),
    ) {
        let new = || {
            let in_sum = sum.and_then(|sum| sum.marks_of(Infinity, 1 << lane).next());
            let infinity = held[Infinity as usize].lineage.or(in_sum.map(|it| it.mark.lineage));
            let (operator, result) = (FloatOperator::MatrixProduct, output.value(lane));
            NewValue { operator, operands: [None; 3], result, infinity }
        };
        let lineage = match held[class as usize] {
            HeldByLine { lineage: Some(lineage), .. } => lineage,
            HeldByLine { any: true, .. } => return,
            _ => self.lineages.begin(self.cx, (lane, class), new).0,
        };
        let mark = NanMark { lineage, class, format: output.floats.format };
        self.marks.push(MarkedLanes { lanes: 1 << lane, top: output.top(), mark });
    }
}
