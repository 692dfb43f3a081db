//! Which operations can make a NaN or an infinity, and the quick test of whether they have.

use gpusan_core::nan::{Float, FloatFormat, FloatOperator, NonFinite};
use gpusan_ptx::instruction::{Opcode, Type};

use super::{DataFlow, Value, Width};
use crate::registers::{Lanes, Registers, bits_in_any};

/// The floats that a register of some type holds: `count` of them, from its low end.
#[derive(Clone, Copy)]
pub struct PackedFloats {
    pub format: FloatFormat,
    pub count: u8,
    /// The width of one.
    pub bits: u8,
    /// In each element, the bits that a non-finite value has set, and the lowest of them. Their sum
    /// carries into the sign.
    pub exponents: u64,
    steps: u64,
}

impl PackedFloats {
    pub const fn new(format: FloatFormat, count: u8) -> Self {
        let (bits, exponent) = (format.bits(), format.non_finite_bits());
        // The lowest bit of each element.
        let each = (u64::MAX >> (64 - bits * count as u32)) / (u64::MAX >> (64 - bits));
        let (exponents, steps) = (each * exponent, each << exponent.trailing_zeros());
        Self { format, count, bits: bits as u8, exponents, steps }
    }

    #[inline(always)]
    pub fn of(ty: Type) -> Option<Self> {
        Some(match ty {
            Type::F32 | Type::Tf32 => const { Self::new(FloatFormat::F32, 1) },
            Type::F64 => const { Self::new(FloatFormat::F64, 1) },
            Type::F16 => const { Self::new(FloatFormat::F16, 1) },
            Type::F16x2 => const { Self::new(FloatFormat::F16, 2) },
            Type::Bf16 => const { Self::new(FloatFormat::Bf16, 1) },
            Type::Bf16x2 => const { Self::new(FloatFormat::Bf16, 2) },
            Type::E4m3 => const { Self::new(FloatFormat::E4m3, 1) },
            Type::E4m3x2 => const { Self::new(FloatFormat::E4m3, 2) },
            Type::E5m2 => const { Self::new(FloatFormat::E5m2, 1) },
            Type::E5m2x2 => const { Self::new(FloatFormat::E5m2, 2) },
            _ => return None,
        })
    }

    /// Whether any lane, active or not, holds one that is not finite.
    #[inline(always)]
    pub fn any_non_finite(&self, value: Value, registers: &Registers) -> bool {
        let (exponents, steps) = (self.exponents, self.steps);
        let carries = if value.width == Width::Wide {
            let bits = registers.get::<u64>(value.slot);
            bits_in_any(|lane| (bits[lane] & exponents).wrapping_add(steps))
        } else {
            let bits = registers.get::<u32>(value.slot);
            bits_in_any(|lane| (bits[lane] & exponents as u32).wrapping_add(steps as u32)).into()
        };
        carries & exponents.wrapping_add(steps) != 0
    }

    /// Whether any is so large that adding it can change the largest finite value, or is not finite.
    #[inline(always)]
    pub fn any_huge(&self, values: &Lanes<u64>) -> bool {
        let digits = u64::from(self.exponents.trailing_zeros());
        let boost = self.steps * (digits + 3);
        let carries = bits_in_any(|lane| (values[lane] & self.exponents).wrapping_add(boost));
        carries & self.exponents.wrapping_add(self.steps) != 0
    }

    #[inline(always)]
    pub fn element(&self, bits: u64, index: u8) -> Float {
        let bits = bits >> (index * self.bits) & u64::MAX >> (64 - self.bits);
        Float { format: self.format, bits }
    }
}

/// The format of a constant that can only be meant as a NaN, and the byte that has its sign. An integer
/// must be the usual quiet one, since others, such as -1, have other uses.
pub fn spelt_nan(bits: u64, ty: Type) -> Option<(FloatFormat, u8)> {
    let format = match (PackedFloats::of(ty), bits & u64::MAX >> (64 - ty.bits().min(64))) {
        (Some(floats), _) => floats.format,
        (None, 0x7fc0) => FloatFormat::Bf16,
        (None, 0x7e00) => FloatFormat::F16,
        (None, 0x7fc0_0000) => FloatFormat::F32,
        (None, 0x7ff8_0000_0000_0000) => FloatFormat::F64,
        _ => return None,
    };
    (format.classify(bits) == Some(NonFinite::Nan)).then(|| (format, format.bytes() as u8 - 1))
}

/// A step at which one of the toolkit's maths functions makes its result of this class.
#[derive(Clone, Copy)]
pub struct MathsStep {
    pub function: FloatOperator,
    pub class: NonFinite,
    /// The sources whose values are the function's own, and so were not given to it, as bits.
    pub own_sources: u8,
}

/// An operation that may make a NaN of numbers, or an infinity of finite ones.
#[derive(Clone, Copy)]
pub struct FloatRisk {
    pub operator: FloatOperator,
    pub floats: PackedFloats,
    pub maths: Option<MathsStep>,
}

impl FloatRisk {
    pub fn of(flow: &DataFlow) -> Option<Self> {
        let operator = match flow.alu.as_ref()?.opcode {
            Opcode::Add => FloatOperator::Add,
            Opcode::Sub => FloatOperator::Subtract,
            Opcode::Mul => FloatOperator::Multiply,
            Opcode::Mad | Opcode::Fma => FloatOperator::MultiplyAdd,
            Opcode::Div => FloatOperator::Divide,
            Opcode::Rcp => FloatOperator::Reciprocal,
            Opcode::Sqrt => FloatOperator::SquareRoot,
            Opcode::Rsqrt => FloatOperator::ReciprocalSquareRoot,
            Opcode::Sin => FloatOperator::Sine,
            Opcode::Cos => FloatOperator::Cosine,
            Opcode::Lg2 => FloatOperator::Log2,
            Opcode::Ex2 => FloatOperator::Exp2,
            // Only a conversion to fewer bits can overflow.
            Opcode::Cvt => {
                let (to, from) =
                    (PackedFloats::of(flow.results.first()?.1)?, flow.sources.first()?.1);
                let from_bits = PackedFloats::of(from).map_or(from.bits(), |it| it.format.bits());
                let may_overflow = to.format.bits() < from_bits || to.format == FloatFormat::F16;
                may_overflow.then_some(FloatOperator::Convert)?
            }
            _ => return None,
        };
        let &(_, ty) = flow.results.first()?;
        Some(Self { operator, floats: PackedFloats::of(ty)?, maths: None })
    }

    /// That of a step of a maths function, which may be one that only moves a constant.
    pub fn in_function(flow: &DataFlow, step: MathsStep) -> Option<Self> {
        let (operator, result, maths) = (step.function, flow.results.first()?.0, Some(step));
        let floats =
            PackedFloats::of(if result.width == Width::Wide { Type::F64 } else { Type::F32 })?;
        let own = flow.float_risk.unwrap_or(Self { operator, floats, maths });
        Some(Self { maths, ..own })
    }
}

impl DataFlow {
    /// The floats of its result, if it computes them from numbers and does not only move bits.
    #[inline(always)]
    pub fn computed_floats(&self) -> Option<PackedFloats> {
        let moves = matches!(self.alu.as_ref()?.opcode, Opcode::Mov | Opcode::Selp | Opcode::Slct);
        PackedFloats::of(self.results.first()?.1).filter(|_| !moves)
    }

    /// See [`Self::singles`].
    pub fn single_sources(&self) -> Option<[Value; 3]> {
        let are_singles = self.results.iter().chain(&self.sources).all(|it| it.1 == Type::F32);
        let last = self.sources.len().checked_sub(1).filter(|&last| last < 3 && are_singles)?;
        self.computed_floats().map(|_| [0, 1, 2].map(|it| self.sources[last.min(it)].0))
    }
}
