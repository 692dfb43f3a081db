//! Words for a NaN that has reached the host.

use gpusan_core::clue::Clue;
use gpusan_core::nan::FloatOperator::*;
use gpusan_core::nan::{Float, FloatFormat, FloatStep, NanArrival};
use gpusan_core::protocol::{Observation, Operation};

use super::launch::work;
use super::{Wording, object, threads};
use crate::names;
use crate::text::counted;

/// With as few digits as tell it from its neighbours in an `f32`, or in its own wider type.
pub fn number(value: Float) -> String {
    match value.format {
        FloatFormat::F64 => format!("{:?}", value.value()),
        _ => format!("{:?}", value.value() as f32),
    }
}

fn type_name(format: FloatFormat) -> String {
    format!("`{format:?}`").to_lowercase()
}

fn values(step: &FloatStep) -> Vec<f64> {
    step.operands.iter().map(|operand| operand.value()).collect()
}

/// The step as the source has it. Before Hopper, `bf16` adds, subtracts and multiplies by a multiply-add.
fn as_written(step: &FloatStep) -> FloatStep {
    let (operator, places) = match (step.operator, &values(step)[..]) {
        (MultiplyAdd, &[_, _, c]) if c == 0.0 && c.is_sign_negative() => (Multiply, [0, 1]),
        (MultiplyAdd, &[_, 1.0, _]) => (Add, [0, 2]),
        (MultiplyAdd, &[_, -1.0, _]) => (Subtract, [2, 0]),
        _ => return step.clone(),
    };
    FloatStep { operator, operands: places.map(|it| step.operands[it]).into(), ..step.clone() }
}

/// "`0.0 / 0.0`". `by` is the work that took the step.
fn spelt(step: &FloatStep, by: Option<&Operation>) -> String {
    let at = |index: usize| step.operands.get(index).map(|&it| number(it)).unwrap_or_default();
    let ([a, b, c], is_nan) = ([0, 1, 2].map(at), step.result.value().is_nan());
    match step.operator {
        Add => format!("`{a} + {b}`"),
        Subtract => format!("`{a} - {b}`"),
        Multiply => format!("`{a} * {b}`"),
        MultiplyAdd => format!("`{a} * {b} + {c}`"),
        Divide => format!("`{a} / {b}`"),
        Reciprocal => format!("`1 / {a}`"),
        SquareRoot => format!("`sqrt({a})`"),
        ReciprocalSquareRoot => format!("`rsqrt({a})`"),
        Sine => format!("`sin({a})`"),
        Cosine => format!("`cos({a})`"),
        Log2 => format!("`log2({a})`"),
        Exp2 => format!("`exp2({a})`"),
        Convert => format!("the conversion of {a} to {}", type_name(step.result.format)),
        AtomicAdd => format!("the atomic sum `{a} + {b}`"),
        Power if is_nan => "a negative number to a fractional power".into(),
        Power => "`pow`".into(),
        Exponential => "`exp`".into(),
        Logarithm if is_nan => "the logarithm of a negative number".into(),
        Logarithm => "the logarithm of zero".into(),
        ArcSine => "`asin` or `acos` of a number outside -1..1".into(),
        MatrixProduct => "a matrix product".into(),
        Routine => format!("`{}`", by.map_or("a routine", |it| names::call(&it.call.function))),
    }
}

/// Whether the step is infinite at these operands in any precision.
fn is_at_pole(step: &FloatStep) -> bool {
    step.operator == Logarithm
        || matches!(step.operator, Divide | Reciprocal | ReciprocalSquareRoot | Log2)
            && values(step).last() == Some(&0.0)
}

/// The logarithm of the greatest number of the result's type.
fn largest_exponent(step: &FloatStep) -> String {
    let format = step.result.format;
    format!("{:.1}", Float::new(format, format.non_finite_bits() - 1).value().ln())
}

pub fn arrival(nan: &NanArrival, observation: &Observation) -> Wording {
    let (made, infinity) = (as_written(&nan.made), nan.infinity.as_ref().map(as_written));
    let nan = &NanArrival { made, infinity, ..nan.clone() };
    let made = spelt(&nan.made, Some(&observation.operation));
    let mut wording = Wording::summarised(
        format!("{made} makes a NaN that reaches the host"),
        "a NaN that is made here reaches the host".into(),
    );
    wording.action = "made by ".into();
    if let Some(step) = &nan.infinity {
        let by = observation
            .clues
            .iter()
            .find_map(|it| if let Clue::InfinityBy(by) = it { Some(by) } else { None });
        let (sum, of) = (spelt(step, by), type_name(step.result.format));
        let what = match step.operator {
            _ if is_at_pole(step) => format!("{sum} is infinite"),
            Convert => format!("{sum} overflows"),
            Exponential => {
                format!("{sum} overflows {of}, as it does above {}", largest_exponent(step))
            }
            _ => format!("{sum} overflows {of}"),
        };
        let label = "the infinity is made here";
        wording = match (&step.at, by) {
            (Some(at), _) => {
                wording.aside(&at.site, format!("{label}, by {}", threads(at.lowest, 1)))
            }
            (None, Some(by)) => wording.call_aside(&by.call, label),
            (None, None) => wording,
        };
        let elsewhere = by.filter(|by| **by != observation.operation && by.kernel.is_some());
        let elsewhere = elsewhere.map(|by| format!(", in {}", work(by))).unwrap_or_default();
        wording = wording.note(format!("the infinity began where {what}{elsewhere}"));
    }
    for clue in &observation.clues {
        match clue {
            Clue::Delivery(call) => wording = wording.call_aside(call, "it reaches the host here"),
            Clue::Carriers { each, omitted } => {
                let mut each = Vec::from_iter(each.iter().map(work));
                if *omitted > 0 {
                    each.insert(each.len().saturating_sub(1), format!("{omitted} more"));
                }
                wording = wording.note(format!("it is carried on by {}", each.join(", then ")));
            }
            _ => {}
        }
    }
    if let Some(within) = &nan.object {
        let (count, index) = (counted(nan.count, "NaN"), nan.offset / nan.format.bytes());
        let (within, of) = (object(within), type_name(nan.format));
        wording = wording
            .note(format!("the host gets {count} in {within} of {of}, the first at index {index}"));
    }
    wording.help(advice(nan))
}

fn advice(NanArrival { made, infinity, .. }: &NanArrival) -> &'static str {
    let operands = values(made);
    match (made.operator, infinity) {
        (_, Some(step)) if is_at_pole(step) => "treat the zero apart, or add an epsilon to it",
        (_, Some(_)) => {
            "keep that value finite: compute in a wider type, scale the inputs down, or subtract \
             the maximum before an exponential"
        }
        (Logarithm, _) => "keep the argument positive, as with `fmaxf(x, epsilon)`",
        (ArcSine, _) => "clamp the argument to -1..1; rounding alone can push it too far",
        (ReciprocalSquareRoot, _) => {
            "clamp the argument, which rounding alone can push too far: to 0 or more for a root, \
             and to -1..1 for `acos` and `asin`, which take one"
        }
        (SquareRoot | Log2 | Power, _) => {
            "keep the argument from going below zero, as with `fmaxf(x, 0.0f)`; rounding alone can \
             make a difference negative"
        }
        (Divide, _) if operands.iter().all(|&it| it == 0.0) => {
            "treat a divisor of zero apart, or keep it from zero with an epsilon or a `max`"
        }
        (Multiply | MultiplyAdd, _) if operands.iter().take(2).any(|&it| it == 0.0) => {
            "zero times infinity is no zero: select instead of multiplying, or mask with a large \
             finite number"
        }
        (Add | Subtract | MultiplyAdd | AtomicAdd, _) => {
            "treat infinite operands apart; a row that is wholly masked has `-inf` for its maximum, \
             so put zero in its place"
        }
        (MatrixProduct, _) => {
            "an infinity makes a NaN when it is multiplied by zero or added to its opposite: mask \
             with a large finite number"
        }
        (Convert, _) => "this type has no infinity: scale or clamp the value first",
        _ => "look for an infinity or a zero among its inputs, and treat that case apart",
    }
}
