//! The integer instructions, on [`StridedRange`]s. A result holds all that its instruction can give.

use super::number::{IntegerFormat, SharedBase, StridedRange, ones, product};
use crate::op::orderings::{EQUAL, UNEQUAL};
use crate::op::{Alu, Qualifier};
use crate::syntax::instruction::{Opcode, Type};

/// No shared variable ends this far from the start of shared memory, so such an offset cannot wrap.
const FARTHEST_OFFSET: i128 = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Formula {
    /// Reads the source in this format.
    Convert(IntegerFormat),
    ConvertAddress {
        to_generic: bool,
    },
    Add,
    Subtract,
    Negate,
    Absolute,
    /// These three add a third source, if there is one.
    LowProduct,
    HighProduct,
    WideProduct,
    Divide,
    Remainder,
    Least,
    Greatest,
    And,
    Or,
    Xor,
    Not,
    ShiftLeft,
    ShiftRight,
    Extract,
    Insert,
    LeadingZeros,
    Select,
    /// These two have a set of orderings.
    Compare(u8),
    Restrict(u8),
    /// Forgets all of the first source but two more low bits than it shares with the second, if any.
    Widen,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IntegerOp {
    pub formula: Formula,
    pub format: IntegerFormat,
    /// The width of the result's register.
    pub width: u32,
}

/// `None` unless the type is a predicate or a plain integer.
pub fn format_of(ty: Type) -> Option<IntegerFormat> {
    let is_plain = !ty.is_float() && !ty.is_packed() && ty.bits() <= 64;
    is_plain.then_some(IntegerFormat { bits: ty.bits(), is_signed: ty.is_signed() })
}

impl IntegerOp {
    /// One whose sources and result all have this width.
    pub fn plain(formula: Formula, width: u32) -> Self {
        Self { formula, format: IntegerFormat::unsigned(width), width }
    }

    /// `None` for an instruction whose result is taken as unknown.
    pub fn of(alu: &Alu, sources: usize, width: u32) -> Option<Self> {
        use Formula::*;
        let format = format_of(*alu.types.first()?)?;
        let formula = match (alu.opcode, &alu.qualifiers[..], sources) {
            (Opcode::Mov, [], 1) => Convert(format),
            (Opcode::Cvt, [], 1) => Convert(format_of(*alu.types.get(1)?)?),
            (Opcode::Add, [], 2) => Add,
            (Opcode::Sub, [], 2) => Subtract,
            (Opcode::Neg, [], 1) => Negate,
            (Opcode::Abs, [], 1) => Absolute,
            (Opcode::Mul, [part], 2) | (Opcode::Mad, [part], 3) => match part {
                Qualifier::Low => LowProduct,
                Qualifier::High => HighProduct,
                Qualifier::Wide if format.bits <= 32 => WideProduct,
                _ => return None,
            },
            (Opcode::Div, [], 2) => Divide,
            (Opcode::Rem, [], 2) => Remainder,
            (Opcode::Min, [], 2) => Least,
            (Opcode::Max, [], 2) => Greatest,
            (Opcode::And, [], 2) => And,
            (Opcode::Or, [], 2) => Or,
            (Opcode::Xor, [], 2) => Xor,
            (Opcode::Not, [], 1) => Not,
            (Opcode::Shl, [], 2) => ShiftLeft,
            (Opcode::Shr, [], 2) => ShiftRight,
            (Opcode::Bfe, [], 3) if !format.is_signed => Extract,
            (Opcode::Bfi, [], 4) => Insert,
            (Opcode::Clz, [], 1) => LeadingZeros,
            (Opcode::Selp, [], 3) => Select,
            (Opcode::Setp, &[Qualifier::Compare(orderings)], 2) => Compare(orderings),
            _ => return None,
        };
        (width <= 64).then_some(Self { formula, format, width })
    }

    pub fn apply(self, sources: &[StridedRange]) -> StridedRange {
        let own = match self.formula {
            Formula::Compare(_) => IntegerFormat::unsigned(1),
            Formula::LeadingZeros => IntegerFormat::unsigned(32),
            Formula::WideProduct => IntegerFormat { bits: 2 * self.format.bits, ..self.format },
            _ => self.format,
        };
        let result = self.result(sources).unwrap_or(StridedRange::any(own.bits));
        if own.bits == self.width { result } else { converted(result, own, self.width) }
    }

    /// `None` if nothing is known of it.
    fn result(self, sources: &[StridedRange]) -> Option<StridedRange> {
        use Formula::*;
        let (format @ IntegerFormat { bits, .. }, a) = (self.format, sources[0]);
        let source = |index: usize| sources[index].truncated(bits);
        let integer = |index| Some(source(index)).filter(|own| own.pointee.is_none());
        let bounds = |index| Some(integer(index)?.bounds(format));
        let count = |index: usize| Some(sources[index].truncated(32).integer()? as u32);
        let field = |index| {
            let (start, length) = (count(index)?, count(index + 1)?);
            (start < bits && length <= bits - start).then_some((start, length))
        };
        let range = |least, most| StridedRange::between(least, most, 0, bits);
        let plus_third = |product, bits| match sources.get(2) {
            Some(third) => sum(product, third.truncated(bits), bits),
            None => Some(product),
        };
        Some(match self.formula {
            Convert(from) => converted(a.truncated(from.bits), from, bits),
            ConvertAddress { to_generic } => {
                let own = a.pointee.filter(|own| own.is_generic != to_generic && bits == 64)?;
                a.within(Some(SharedBase { is_generic: to_generic, ..own }))
            }
            Add => sum(source(0), source(1), bits)?,
            Subtract => {
                let (a, b) = (source(0), source(1));
                let pointee = if a.pointee == b.pointee { None } else { integer(1).and(a.pointee) };
                (a.pointee == b.pointee || pointee.is_some())
                    .then(|| a.plus(b.negated(bits), bits).within(pointee))?
            }
            Negate => integer(0)?.negated(bits),
            Absolute => {
                let (least, most) = bounds(0)?;
                range(least.max(-most).max(0), most.max(-least))
            }
            LowProduct => plus_third(integer(0)?.times(integer(1)?, bits), bits)?,
            HighProduct => {
                let (least, most) = product(bounds(0)?, bounds(1)?)?;
                plus_third(range(least >> bits, most >> bits), bits)?
            }
            WideProduct => {
                let [a, b] = [integer(0)?, integer(1)?].map(|own| converted(own, format, 2 * bits));
                plus_third(a.times(b, 2 * bits), 2 * bits)?
            }
            Divide | Remainder => {
                let (a, b) = (bounds(0)?, bounds(1).filter(|divisor| divisor.0 > 0)?);
                let (least, most) = ((a.0 / b.0).min(a.0 / b.1), (a.1 / b.0).max(a.1 / b.1));
                match self.formula {
                    Divide => range(least, most),
                    _ if least == most && b.0 == b.1 => range(a.0 % b.0, a.1 % b.0),
                    _ if a.0 < 0 => range(1 - b.1, b.1 - 1),
                    _ => range(0, a.1.min(b.1 - 1)),
                }
            }
            Least | Greatest => {
                let (a, b) = (bounds(0)?, bounds(1)?);
                let pick = if self.formula == Least { i128::min } else { i128::max };
                let known = source(0).common_bits(source(1));
                StridedRange::between(pick(a.0, b.0), pick(a.1, b.1), known, bits)
            }
            And | Or | Xor => bitwise(self.formula, source(0), source(1), bits)?,
            Not => integer(0)?.negated(bits).plus(StridedRange::exact(ones(bits)), bits),
            ShiftLeft => integer(0)?
                .times(StridedRange::exact(1u64.unbounded_shl(count(1)?) & ones(bits)), bits),
            ShiftRight => match (integer(0)?, count(1)) {
                (own, Some(count)) => shifted_right(own, count.min(bits), format),
                (own, None) => range(own.bounds(format).0.min(0), own.bounds(format).1.max(0)),
            },
            Extract => {
                let (start, length) = field(1)?;
                let shifted = shifted_right(integer(0)?, start, format);
                bitwise(And, shifted, StridedRange::exact(ones(length)), bits)?
            }
            Insert => {
                let (start, length) = field(2)?;
                let (mask, a, b) = (ones(length) << start, integer(0)?, integer(1)?);
                let (a, b) = (a.bit_bounds(bits), b.bit_bounds(bits));
                let insert = |a: u64, b: u64| a << start & mask | b & !mask;
                StridedRange::from_bit_bounds(insert(a.0, b.0), insert(a.1, b.1), bits)
            }
            LeadingZeros => {
                let zeros = |value: i128| (value.leading_zeros() + bits - 128).into();
                let (least, most) = integer(0)?.bounds(IntegerFormat::unsigned(bits));
                StridedRange::between(zeros(most), zeros(least), 0, 32)
            }
            Select => match sources[2].integer() {
                Some(condition) => source(usize::from(condition == 0)),
                None => source(0).join(source(1), bits),
            },
            Compare(wanted) => {
                let (a, b) = (source(0), source(1));
                let can_order =
                    matches!(wanted, EQUAL | UNEQUAL) || [a, b].into_iter().all(is_safe);
                let possible =
                    (a.pointee == b.pointee && can_order).then(|| a.orderings(b, format))?;
                let (holds, fails) = (possible & wanted != 0, possible & !wanted != 0);
                (holds != fails).then(|| StridedRange::exact(holds.into()))?
            }
            Restrict(orderings) => source(0).restricted(orderings, source(1), format),
            Widen => a.widened(sources.get(1).map_or(0, |&b| a.common_bits(b) + 2), bits),
        })
    }
}

/// Whether it is an integer, or an address that has not wrapped round.
fn is_safe(number: StridedRange) -> bool {
    number.pointee.is_none() || number.bounds(IntegerFormat::unsigned(64)).1 < FARTHEST_OFFSET
}

fn converted(number: StridedRange, from: IntegerFormat, bits: u32) -> StridedRange {
    if bits <= from.bits {
        return number.truncated(bits);
    }
    let number = if is_safe(number) { number } else { StridedRange::any(from.bits) };
    let (least, most) = number.bounds(from);
    StridedRange::between(least, most, number.known(), bits).within(number.pointee)
}

fn sum(a: StridedRange, b: StridedRange, bits: u32) -> Option<StridedRange> {
    a.pointee.and(b.pointee).is_none().then(|| a.plus(b, bits).within(a.pointee.or(b.pointee)))
}

fn shifted_right(number: StridedRange, count: u32, format: IntegerFormat) -> StridedRange {
    let (least, most) = number.bounds(format);
    StridedRange::between(
        least >> count,
        most >> count,
        number.known().saturating_sub(count),
        format.bits,
    )
}

/// A pointer stays one if only bits that are zero in its variable's address can change.
fn bitwise(formula: Formula, a: StridedRange, b: StridedRange, bits: u32) -> Option<StridedRange> {
    let (a, b) = if b.pointee.is_some() { (b, a) } else { (a, b) };
    let (x, y) = (a.bit_bounds(bits), b.bit_bounds(bits));
    if let Some(pointee) = a.pointee {
        let changed = if formula == Formula::And { !y.0 & ones(bits) } else { y.1 };
        if b.pointee.is_some() || changed > ones(pointee.zero_bits.into()) {
            return None;
        }
    }
    let (sure, possible) = match formula {
        Formula::And => (x.0 & y.0, x.1 & y.1),
        Formula::Or => (x.0 | y.0, x.1 | y.1),
        _ => {
            let unsure = (x.0 ^ x.1) | (y.0 ^ y.1);
            ((x.0 ^ y.0) & !unsure, (x.0 ^ y.0) | unsure)
        }
    };
    Some(StridedRange::from_bit_bounds(sure, possible, bits).within(a.pointee))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Formula::*;
    use super::*;
    use crate::op::orderings::{AT_LEAST, GREATER, LESS};

    /// A number of this width, and one of its values.
    fn number(bits: u32) -> impl Strategy<Value = (StridedRange, u64)> {
        let edge =
            (0..=bits, -3i64..4).prop_map(|(top, near)| 1u64.unbounded_shl(top) as i64 ^ near);
        let start = prop_oneof![-40i64..40, edge, any::<i64>()];
        let steps = prop_oneof![Just(0), 0..40u64, any::<u64>()];
        (start, 0..6u32, steps, any::<u64>()).prop_map(move |(start, known, steps, pick)| {
            let at = |steps: u64| i128::from(start) + (i128::from(steps) << known);
            let value = at(pick % steps.saturating_add(1)) as u64 & ones(bits);
            (StridedRange::between(at(0), at(steps), known, bits), value)
        })
    }

    /// What the ISA says, where it defines the result.
    fn evaluate(
        formula: Formula,
        IntegerFormat { bits, is_signed }: IntegerFormat,
        values: [u64; 4],
    ) -> Option<i128> {
        let extend = |own: u64| {
            if is_signed { i128::from(own) << (128 - bits) >> (128 - bits) } else { own.into() }
        };
        let ([a, b, c, _], [_, count, start, length]) =
            (values.map(extend), values.map(|own| own as u32));
        let field = |start: u32, length: u32| {
            (start < bits && length <= bits - start).then(|| i128::from(ones(length)))
        };
        Some(match formula {
            Add => a + b,
            Subtract => a - b,
            Negate => -a,
            Absolute => a.abs(),
            LowProduct => a.wrapping_mul(b).wrapping_add(c),
            HighProduct => (a.checked_mul(b)? >> bits) + c,
            Divide => a.checked_div(b)?,
            Remainder => a.checked_rem(b)?,
            Least => a.min(b),
            Greatest => a.max(b),
            And => a & b,
            Or => a | b,
            Xor => a ^ b,
            Not => !a,
            ShiftLeft => a.unbounded_shl(count),
            ShiftRight => a.unbounded_shr(count),
            Extract if !is_signed => field(count, start)? & a >> count,
            Insert => {
                field(start, length).map(|mask| b & !(mask << start) | (a & mask) << start)?
            }
            LeadingZeros => (values[0].leading_zeros() + bits - 64).into(),
            Compare(wanted) => {
                (wanted & [LESS, EQUAL, GREATER][(a.cmp(&b) as i8 + 1) as usize] != 0).into()
            }
            Restrict(wanted)
                if evaluate(Compare(wanted), IntegerFormat { bits, is_signed }, values)? == 1 =>
            {
                a
            }
            Select => [a, b][usize::from(values[2] == 0)],
            Widen | Convert(_) => a,
            _ => return None,
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 1000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_result_holds_what_the_instruction_gives_for_any_of_its_sources_values(
            (bits, sources) in prop_oneof![Just(16), Just(32), Just(64)]
                .prop_flat_map(|bits| (Just(bits), prop::array::uniform4(number(bits)))),
            is_signed: bool,
            wanted in 1..=AT_LEAST,
        ) {
            let format = IntegerFormat { bits, is_signed };
            for formula in [
                Add, Subtract, Negate, Absolute, LowProduct, HighProduct, Divide, Remainder, Least,
                Greatest, And, Or, Xor, Not, ShiftLeft, ShiftRight, Extract, Insert, LeadingZeros,
                Compare(wanted), Restrict(wanted), Select, Widen, Convert(format),
            ] {
                let Some(expected) = evaluate(formula, format, sources.map(|own| own.1)) else { continue };
                let (format, width) = match formula {
                    Convert(_) => (IntegerFormat::unsigned(64), 64),
                    _ => (format, bits),
                };
                let result = IntegerOp { formula, format, width }.apply(&sources.map(|own| own.0));
                let expected = StridedRange::exact(expected as u64 & ones(width));
                let orderings = result.orderings(expected, IntegerFormat::unsigned(width));
                prop_assert!(orderings & EQUAL != 0, "{formula:?} gives {result:?}, without {expected:?}");
            }
        }
    }
}
