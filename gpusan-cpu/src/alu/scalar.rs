//! The one loop that applies a scalar definition to each lane, and the modifiers that it hands on.

use std::array;

use gpusan_ptx::instruction::Type::{self, *};
use gpusan_ptx::op::Rounding;

use super::Operands;
use crate::registers::{LaneMask, Lanes, Registers, Slot, WARP, lanes_in, lanes_where};

/// One lane's sources, as bits. Those of a narrow type have arbitrary bits above it.
pub type Sources = [u64; 4];

/// The definition of an operation with one result.
pub type Scalar = fn(&AluMode, Sources) -> u64;

/// The modifiers that a scalar definition reads.
#[derive(Clone, Copy)]
pub struct AluMode {
    /// The first type named.
    pub ty: Type,
    /// The last type named: the source's, where they differ.
    pub from: Type,
    pub rounding: Rounding,
    /// `.ftz`
    pub flushes: bool,
    /// `.sat` or `.satfinite`
    pub saturates: bool,
    pub relu: bool,
    /// Six bits whose meaning is the operation's own.
    pub choice: u8,
}

/// How an operand lies in the registers.
#[derive(Clone, Copy, PartialEq)]
enum RowKind {
    Absent,
    Predicate,
    OneRow,
    TwoRows,
}

impl RowKind {
    const ALL: [Self; 4] = [Self::Absent, Self::Predicate, Self::OneRow, Self::TwoRows];

    fn of(ty: Option<&Type>) -> Self {
        match ty.map(|ty| ty.bits()) {
            None => Self::Absent,
            Some(1) => Self::Predicate,
            Some(64) => Self::TwoRows,
            Some(_) => Self::OneRow,
        }
    }

    fn read(self, registers: &Registers, slot: Slot) -> Lanes<u64> {
        match self {
            Self::Absent => [0; WARP],
            Self::Predicate => {
                array::from_fn(|lane| u64::from(registers.predicate(slot) >> lane & 1))
            }
            Self::OneRow => registers.get::<u32>(slot).map(u64::from),
            Self::TwoRows => *registers.get(slot),
        }
    }

    fn write(self, registers: &mut Registers, slot: Slot, values: &Lanes<u64>, mask: LaneMask) {
        match self {
            Self::Absent => {}
            Self::Predicate => {
                registers.set_predicate(slot, lanes_where(|lane| values[lane] & 1 == 1), mask)
            }
            Self::OneRow => registers.set(slot, values.map(|value| value as u32), mask),
            Self::TwoRows => registers.set(slot, *values, mask),
        }
    }
}

/// The widths of the fields of a packed mode, lowest first: the seven of [`AluMode`], then the
/// [`RowKind`] of the four sources and of the two results. The last is absent or a predicate.
const FIELD_BITS: [u32; 13] = [5, 5, 2, 1, 1, 1, 6, 2, 2, 2, 2, 2, 1];

impl AluMode {
    pub fn new(ty: Type, from: Type) -> Option<Self> {
        (![ty, from].iter().any(|ty| matches!(ty, B128 | E4m3 | E5m2))).then_some(Self {
            ty,
            from,
            rounding: Rounding::Nearest,
            flushes: false,
            saturates: false,
            relu: false,
            choice: 0,
        })
    }

    /// These modifiers and the operands' kinds, as [`Operands::mode`].
    pub fn pack(&self, results: &[Type], sources: &[Type]) -> u32 {
        let source = |index: usize| RowKind::of(sources.get(index)) as u32;
        let result = |index: usize| RowKind::of(results.get(index)) as u32;
        let fields = [
            self.ty as u32,
            self.from as u32,
            self.rounding as u32,
            self.flushes.into(),
            self.saturates.into(),
            self.relu.into(),
            self.choice.into(),
            source(0),
            source(1),
            source(2),
            source(3),
            result(0),
            result(1),
        ];
        fields.iter().zip(FIELD_BITS).rfold(0, |packed, (field, bits)| packed << bits | field)
    }

    /// The modifiers, and the kinds of the sources followed by that of the results.
    fn unpack(mut packed: u32) -> (Self, [RowKind; 6]) {
        let [ty, from, rounding, flushes, saturates, relu, choice, kinds @ ..] =
            FIELD_BITS.map(|bits| {
                let field = packed & ((1 << bits) - 1);
                packed >>= bits;
                field as usize
            });
        let mode = Self {
            ty: Type::ALL[ty],
            from: Type::ALL[from],
            rounding: Rounding::ALL[rounding],
            flushes: flushes == 1,
            saturates: saturates == 1,
            relu: relu == 1,
            choice: choice as u8,
        };
        (mode, kinds.map(|index| RowKind::ALL[index]))
    }

    /// The value of an integer of the instruction's type.
    pub fn integer(&self, bits: u64) -> i128 {
        integer(self.ty, bits)
    }

    /// `value` as the instruction's integer type: clamped under `.sat`, else wrapped.
    pub fn fit(&self, value: i128) -> u64 {
        wrap(self.ty, if self.saturates { clamp(self.ty, value) } else { value })
    }
}

/// The value of the low `width` bits.
pub fn extend(bits: u64, width: u32, is_signed: bool) -> i128 {
    let spare = 64 - width;
    if is_signed {
        ((bits << spare) as i64 >> spare).into()
    } else {
        (bits << spare >> spare).into()
    }
}

/// The value of an integer of type `ty`.
pub fn integer(ty: Type, bits: u64) -> i128 {
    extend(bits, ty.bits(), ty.is_signed())
}

/// The low bits of `value`, extended as a result of type `ty` is.
pub fn wrap(ty: Type, value: i128) -> u64 {
    integer(ty, value as u64) as u64
}

/// The nearest value to `value` that has `width` bits.
pub fn clamp_to_width(value: i128, width: u32, is_signed: bool) -> i128 {
    let least = if is_signed { -1 << (width - 1) } else { 0 };
    value.clamp(least, least + (1 << width) - 1)
}

pub fn clamp(ty: Type, value: i128) -> i128 {
    clamp_to_width(value, ty.bits(), ty.is_signed())
}

/// The type of each half of a packed type, and any other type itself.
pub fn element(ty: Type) -> Type {
    match ty {
        U16x2 => U16,
        S16x2 => S16,
        F16x2 => F16,
        Bf16x2 => Bf16,
        E4m3x2 => E4m3,
        E5m2x2 => E5m2,
        _ => ty,
    }
}

/// Applies `scalar` to each half of a packed type, and once to any other.
pub fn each_element(mode: &AluMode, sources: Sources, scalar: Scalar) -> u64 {
    let ty = element(mode.ty);
    if ty == mode.ty {
        return scalar(mode, sources);
    }
    let half = |shift: u32| {
        (scalar(&AluMode { ty, ..*mode }, sources.map(|source| source >> shift)) & 0xffff) << shift
    };
    half(0) | half(16)
}

/// Applies `scalar`, whose second result is a predicate, to the lanes in `mask`.
#[inline(never)]
pub fn each_lane(
    registers: &mut Registers,
    operands: &Operands,
    mask: LaneMask,
    scalar: fn(&AluMode, Sources) -> (u64, bool),
) {
    let (mode, kinds) = AluMode::unpack(operands.mode);
    let read = |index: usize| kinds[index].read(registers, operands.sources[index]);
    let (a, b, c, d) = (read(0), read(1), read(2), read(3));
    let (mut values, mut flags) = ([0; WARP], [0; WARP]);
    for lane in lanes_in(mask) {
        let (value, flag) = scalar(&mode, [a[lane], b[lane], c[lane], d[lane]]);
        (values[lane], flags[lane]) = (value, flag.into());
    }
    kinds[4].write(registers, operands.results[0], &values, mask);
    kinds[5].write(registers, operands.results[1], &flags, mask);
}

/// The [`Compute`](super::Compute) of a definition that gives a value and a predicate.
macro_rules! flagged {
    ($scalar:expr) => {
        (|registers, operands, mask| {
            $crate::alu::scalar::each_lane(registers, operands, mask, $scalar)
        }) as $crate::alu::Compute
    };
}

/// The [`Compute`](super::Compute) of a [`Scalar`].
macro_rules! scalar {
    ($scalar:expr) => {
        $crate::alu::scalar::flagged!(|mode, sources| {
            let scalar: $crate::alu::scalar::Scalar = $scalar;
            (scalar(mode, sources), false)
        })
    };
}

/// The [`Compute`](super::Compute) of a [`Scalar`] that applies to each half of a packed type.
macro_rules! elementwise {
    ($scalar:expr) => {
        $crate::alu::scalar::scalar!(|mode, sources| {
            $crate::alu::scalar::each_element(mode, sources, $scalar)
        })
    };
}

pub(super) use {elementwise, flagged, scalar};
