//! The values that an operation reads and writes, as masks of the lanes that are not finite.

use gpusan_core::nan::{Float, FloatFormat, NonFinite};

use super::marks::MarkedLanes;
use crate::program::{PackedFloats, Value, Width};
use crate::registers::{LaneMask, Lanes, Registers, lanes_where, reloaded};

/// A register's bits in every lane.
#[derive(Clone, Copy)]
pub enum Bits<'a> {
    Narrow(&'a Lanes<u32>),
    Wide(&'a Lanes<u64>),
}

impl<'a> Bits<'a> {
    #[inline(always)]
    pub fn of(value: Value, registers: &'a Registers) -> Self {
        match value.width {
            Width::Wide => Self::Wide(registers.get(value.slot)),
            _ => Self::Narrow(registers.get(value.slot)),
        }
    }

    #[inline(always)]
    pub fn get(self, lane: usize) -> u64 {
        match self {
            Self::Narrow(words) => words[lane].into(),
            Self::Wide(words) => words[lane],
        }
    }

    /// The lanes in which the bits of `mask` are a number in `least..=most`.
    #[inline(always)]
    fn lanes_between(self, mask: u64, least: u64, most: u64) -> LaneMask {
        let span = most - least;
        match self {
            Self::Narrow(words) => {
                let (words, mask, least) = (reloaded(words), mask as u32, least as u32);
                lanes_where(|lane| (words[lane] & mask).wrapping_sub(least) <= span as u32)
            }
            Self::Wide(words) => {
                let words = reloaded(words);
                lanes_where(|lane| (words[lane] & mask).wrapping_sub(least) <= span)
            }
        }
    }

    /// The lanes that have the same bits as this one.
    #[inline(always)]
    pub fn lanes_like(self, lane: usize) -> LaneMask {
        self.lanes_between(u64::MAX, self.get(lane), self.get(lane))
    }

    /// The lanes in which a value of this format, whose sign is in the byte `top`, may be non-finite.
    /// Only its first 16 bits are looked at.
    #[inline(always)]
    pub fn lanes_holding(self, format: FloatFormat, top: u8) -> LaneMask {
        let width = format.bits().min(16);
        let head = format.non_finite_bits() >> (format.bits() - width);
        let Some(shift) = (u32::from(top) * 8 + 8).checked_sub(width) else { return 0 };
        self.lanes_between(head << shift, head << shift, head << shift)
    }
}

/// One element of a register, in every lane.
#[derive(Clone, Copy)]
pub struct FloatInput<'a> {
    pub bits: Bits<'a>,
    pub floats: PackedFloats,
    pub index: u8,
    /// Those of the whole register.
    pub marks: &'a [MarkedLanes],
}

impl FloatInput<'_> {
    #[inline(always)]
    pub fn top(&self) -> u8 {
        (self.index + 1) * (self.floats.bits / 8) - 1
    }

    pub fn value(&self, lane: usize) -> Float {
        self.floats.element(self.bits.get(lane), self.index)
    }

    #[inline(always)]
    pub fn lanes_with(&self, class: NonFinite) -> LaneMask {
        let magnitude = u64::MAX >> (65 - self.floats.bits);
        let exponent = self.floats.exponents & magnitude;
        let has_infinity = self.floats.format != FloatFormat::E4m3;
        let (least, most) = match class {
            NonFinite::Nan => (exponent + u64::from(has_infinity), magnitude),
            NonFinite::Infinity if has_infinity => (exponent, exponent),
            NonFinite::Infinity => return 0,
        };
        let shift = self.index * self.floats.bits;
        self.bits.lanes_between(magnitude << shift, least << shift, most << shift)
    }

    /// This element's marks of a class, in some of `lanes`. They count only where it is of that class.
    #[inline(always)]
    pub fn marks_of(&self, class: NonFinite, lanes: LaneMask) -> impl Iterator<Item = MarkedLanes> {
        let top = self.top();
        let own = move |it: &&MarkedLanes| {
            it.lanes & lanes != 0 && it.top == top && it.mark.class == class
        };
        self.marks.iter().filter(own).map(move |it| MarkedLanes { lanes: it.lanes & lanes, ..*it })
    }
}
