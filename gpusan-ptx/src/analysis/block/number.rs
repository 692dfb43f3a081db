//! What is known of one thread's register: a strided interval, which may wrap round.

use crate::op::orderings::{EQUAL, GREATER, LESS};

/// The shared variable that a number is an offset into. Its address is never known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SharedBase {
    pub variable: u16,
    /// How many low bits of the variable's address are zero.
    pub zero_bits: u8,
    pub is_generic: bool,
}

/// The values `start + k * 2^known` up to `start + span`, modulo the width of their register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StridedRange {
    start: u64,
    span: u64,
    known: u8,
    pub pointee: Option<SharedBase>,
}

/// How an instruction reads a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IntegerFormat {
    pub bits: u32,
    pub is_signed: bool,
}

impl IntegerFormat {
    pub fn unsigned(bits: u32) -> Self {
        Self { bits, is_signed: false }
    }

    pub fn signed(bits: u32) -> Self {
        Self { bits, is_signed: true }
    }
}

/// The lowest `bits` bits.
pub fn ones(bits: u32) -> u64 {
    u64::MAX.unbounded_shr(64 - bits)
}

impl StridedRange {
    pub fn exact(value: u64) -> Self {
        Self { start: value, span: 0, known: 64, pointee: None }
    }

    pub fn any(bits: u32) -> Self {
        Self { start: 0, span: ones(bits), known: 0, pointee: None }
    }

    /// The values from `least` to `most` that share the low `known` bits of `least`.
    pub fn between(least: i128, most: i128, known: u32, bits: u32) -> Self {
        let known = known.min(bits);
        let widest = ones(bits) & !ones(known);
        let span = u64::try_from(most.abs_diff(least)).unwrap_or(u64::MAX).min(widest);
        match span & !ones(known) {
            0 => Self::exact(least as u64 & ones(bits)),
            span => {
                let start = least as u64 & ones(if span == widest { known } else { bits });
                Self { start, span, known: known as u8, pointee: None }
            }
        }
    }

    pub fn within(self, pointee: Option<SharedBase>) -> Self {
        Self { pointee, ..self }
    }

    /// Its one value, or for a pointer its one offset.
    pub fn value(self) -> Option<u64> {
        (self.span == 0).then_some(self.start)
    }

    /// Its one value, unless it is a pointer.
    pub fn integer(self) -> Option<u64> {
        self.value().filter(|_| self.pointee.is_none())
    }

    pub fn span(self) -> u64 {
        self.span
    }

    /// How many of its low bits are known.
    pub fn known(self) -> u32 {
        self.known.into()
    }

    /// How many of its low bits are known to be zero.
    pub fn zero_bits(self) -> u32 {
        self.start.trailing_zeros().min(self.known())
    }

    /// Its low bits. A shared address fits in 32, and a generic one in 64.
    pub fn truncated(self, bits: u32) -> Self {
        match self.pointee {
            Some(own) if bits < if own.is_generic { 64 } else { 32 } => Self::any(bits),
            _ if self.span == 0 => Self { start: self.start & ones(bits), ..self },
            pointee => {
                let (least, most) = self.unwrapped(64);
                Self::between(least, most, self.known(), bits).within(pointee)
            }
        }
    }

    /// Bounds that hold modulo the width. They serve for sums and for the low half of products.
    fn unwrapped(self, bits: u32) -> (i128, i128) {
        let least = i128::from((self.start << (64 - bits)) as i64 >> (64 - bits));
        (least, least + i128::from(self.span))
    }

    /// Its least and greatest value. Both have its known bits.
    pub fn bounds(self, IntegerFormat { bits, is_signed }: IntegerFormat) -> (i128, i128) {
        let floor = if is_signed { -1i128 << (bits - 1) } else { 0 };
        let least = if is_signed { self.unwrapped(bits).0 } else { self.start.into() };
        let most = least + i128::from(self.span);
        if most - floor <= ones(bits).into() {
            return (least, most);
        }
        let least = floor + i128::from(self.start & ones(self.known()));
        (least, least + i128::from(ones(bits) & !ones(self.known())))
    }

    /// Any value that shares at most `known` of its low bits.
    pub fn widened(self, known: u32, bits: u32) -> Self {
        Self::between(self.start.into(), i128::MAX, known.min(self.known()), bits)
            .within(self.pointee)
    }

    /// How many low bits it is known to share with another.
    pub fn common_bits(self, other: Self) -> u32 {
        (self.start ^ other.start).trailing_zeros().min(self.known()).min(other.known())
    }

    /// A number that holds the values of both.
    pub fn join(self, other: Self, bits: u32) -> Self {
        if self == other {
            return self;
        } else if self.pointee != other.pointee {
            return Self::any(bits);
        }
        let [a, b] = [IntegerFormat::unsigned(bits), IntegerFormat::signed(bits)].map(|format| {
            let (own, others) = (self.bounds(format), other.bounds(format));
            Self::between(own.0.min(others.0), own.1.max(others.1), self.common_bits(other), bits)
        });
        (if a.span <= b.span { a } else { b }).within(self.pointee)
    }

    /// Like the other arithmetic here, this takes a pointer for its offset.
    pub fn plus(self, other: Self, bits: u32) -> Self {
        let (a, b) = (self.unwrapped(bits), other.unwrapped(bits));
        Self::between(a.0 + b.0, a.1 + b.1, self.known().min(other.known()), bits)
    }

    pub fn negated(self, bits: u32) -> Self {
        let (least, most) = self.unwrapped(bits);
        Self::between(-most, -least, self.known(), bits)
    }

    pub fn times(self, other: Self, bits: u32) -> Self {
        let known = (self.known() + other.zero_bits()).min(other.known() + self.zero_bits());
        let low = Self::exact(self.start.wrapping_mul(other.start));
        match product(self.unwrapped(bits), other.unwrapped(bits)) {
            Some((least, most)) => Self::between(least, most, known, bits),
            None => low.widened(known, bits),
        }
    }

    /// The bits that are surely one, and those that may be.
    pub fn bit_bounds(self, bits: u32) -> (u64, u64) {
        let (least, most) = self.bounds(IntegerFormat::unsigned(bits));
        let varying = ones(64 - ((least ^ most) as u64).leading_zeros()) & !ones(self.known());
        (least as u64 & !varying, least as u64 | varying)
    }

    pub fn from_bit_bounds(sure: u64, possible: u64, bits: u32) -> Self {
        Self::between(sure.into(), possible.into(), (sure ^ possible).trailing_zeros(), bits)
    }

    /// The [`orderings`](crate::op::orderings) in which it may stand to another.
    pub fn orderings(self, other: Self, format: IntegerFormat) -> u8 {
        let (a, b) = (self.bounds(format), other.bounds(format));
        let agrees = self.common_bits(other) == self.known().min(other.known());
        u8::from(a.0 < b.1) * LESS
            + u8::from(a.1 > b.0) * GREATER
            + u8::from(a.0 <= b.1 && b.0 <= a.1 && agrees) * EQUAL
    }

    /// Its values that stand in one of these orderings to some value of another.
    pub fn restricted(self, orderings: u8, other: Self, format: IntegerFormat) -> Self {
        let ((mut least, mut most), limits) = (self.bounds(format), other.bounds(format));
        let (step, gap) = (1i128 << self.known(), i128::from(orderings & EQUAL == 0));
        if orderings & LESS == 0 || (least == limits.1 && limits.0 == limits.1) {
            least += ((limits.0 + gap - least).max(0) + step - 1) / step * step;
        }
        if orderings & GREATER == 0 || (most == limits.0 && limits.0 == limits.1) {
            most = most.min(limits.1 - gap);
        }
        match least <= most && self.pointee.or(other.pointee).is_none() {
            true => Self::between(least, most, self.known(), format.bits),
            false => self,
        }
    }
}

/// The bounds of a product, unless they overflow.
pub fn product(a: (i128, i128), b: (i128, i128)) -> Option<(i128, i128)> {
    let [p, q, r, s] =
        [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(|(x, y)| x.checked_mul(y));
    let (p, q, r, s) = (p?, q?, r?, s?);
    Some((p.min(q).min(r).min(s), p.max(q).max(r).max(s)))
}
