//! Turns a function of one lane's typed values into an operation on whole registers.

use crate::registers::{LaneMask, Lanes, Registers, Slot, Word};

/// A Rust type that stands for a register's contents.
pub trait LaneValue: Copy {
    type Word: Word;

    fn from_word(word: Self::Word) -> Self;

    fn to_word(self) -> Self::Word;
}

macro_rules! values {
    ($($ty:ty: $word:ty, $from:expr, $to:expr;)*) => {$(
        impl LaneValue for $ty {
            type Word = $word;

            #[inline(always)]
            fn from_word(word: $word) -> Self {
                let from: fn($word) -> Self = $from;
                from(word)
            }

            #[inline(always)]
            fn to_word(self) -> $word {
                let to: fn(Self) -> $word = $to;
                to(self)
            }
        }
    )*};
}

values! {
    u8: u32, |word| word as u8, u32::from;
    i8: u32, |word| word as i8, |value| value as u32;
    u16: u32, |word| word as u16, u32::from;
    i16: u32, |word| word as i16, |value| value as u32;
    u32: u32, |word| word, |value| value;
    i32: u32, u32::cast_signed, i32::cast_unsigned;
    u64: u64, |word| word, |value| value;
    i64: u64, u64::cast_signed, i64::cast_unsigned;
    f32: u32, f32::from_bits, |value| if value.is_nan() { 0x7fff_ffff } else { value.to_bits() };
    f64: u64, f64::from_bits, f64::to_bits;
}

/// A type that a source operand can have.
pub trait LaneSource {
    type Register<'a>: Copy;

    fn register<'a>(registers: &'a Registers, slot: Slot) -> Self::Register<'a>;

    fn in_lane(register: Self::Register<'_>, lane: usize) -> Self;
}

impl<T: LaneValue<Word: 'static>> LaneSource for T {
    type Register<'a> = &'a Lanes<T::Word>;

    #[inline(always)]
    fn register<'a>(registers: &'a Registers, slot: Slot) -> Self::Register<'a> {
        registers.get(slot)
    }

    #[inline(always)]
    fn in_lane(register: Self::Register<'_>, lane: usize) -> Self {
        T::from_word(register[lane])
    }
}

impl LaneSource for bool {
    type Register<'a> = LaneMask;

    #[inline(always)]
    fn register(registers: &Registers, slot: Slot) -> LaneMask {
        registers.predicate(slot)
    }

    #[inline(always)]
    fn in_lane(register: LaneMask, lane: usize) -> Self {
        register & (1 << lane) != 0
    }
}

/// The [`SimdVersions`](super::vectors::SimdVersions) of an operation, given the body of its `run`.
macro_rules! operation {
    (|$vectors:pat_param, $registers:ident, $operands:ident, $mask:ident| $body:block) => {{
        struct This;
        impl $crate::alu::fast::vectors::SimdOperation for This {
            #[inline(always)]
            fn run(
                $vectors: $crate::alu::Vectors,
                $registers: &mut $crate::registers::Registers,
                $operands: &$crate::alu::Operands,
                $mask: $crate::registers::LaneMask,
            ) $body
        }
        const { $crate::alu::fast::vectors::SimdVersions::of::<This>() }
    }};
}

/// The words that `$word` gives in each lane, with each name bound to the source in its slot.
macro_rules! map_lanes {
    ($registers:ident, $slots:expr, |$($name:ident: $ty:ty),+| $word:expr) => {{
        use $crate::alu::fast::lanes::LaneSource;
        use $crate::registers::WARP;
        let [$($name,)+ ..] = $slots;
        $(let $name = <$ty>::register($registers, $name);)+
        let mut words = [0; WARP];
        let mut lane = 0;
        while lane < WARP {
            $(let $name = <$ty>::in_lane($name, lane);)+
            words[lane] = $word;
            lane += 1;
        }
        words
    }};
}

/// The [`SimdVersions`](super::vectors::SimdVersions) of a function from one lane's sources to its result.
macro_rules! lanewise {
    (|$($name:ident: $ty:ty),+| $result:expr) => {
        $crate::alu::fast::lanes::operation!(|vectors, registers, operands, mask| {
            let words = $crate::alu::fast::lanes::map_lanes!(
                registers,
                operands.sources,
                |$($name: $ty),+| $crate::alu::fast::lanes::LaneValue::to_word($result)
            );
            vectors.set(registers, operands.results[0], words, mask);
        })
    };
}

pub(super) use {lanewise, map_lanes, operation};
