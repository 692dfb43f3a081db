//! Which operations can make a NaN or an infinity, and the quick test of whether they have.

use gpusan_core::nan::{Float, FloatFormat, FloatOperator, NonFinite};
use gpusan_ptx::instruction::{Opcode, Type};

use super::{DataFlow, Value, Width};
use crate::registers::{LaneMask, Lanes, Registers, bits_in_any, lanes_where};

/// The floats that a register of some type holds: `count` of them, from its low end.
#[derive(Clone, Copy)]
pub struct PackedFloats {
    pub format: FloatFormat,
    pub count: u8,
    /// In each element, the bits that a non-finite value has set, and the lowest of them. Their sum
    /// carries into the sign.
    exponents: u64,
    steps: u64,
}

impl PackedFloats {
    pub fn new(format: FloatFormat, count: u8) -> Self {
        let each = |bits: u64| (0..u32::from(count)).map(|n| bits << (n * format.bits())).sum();
        let exponent = format.non_finite_bits();
        let (exponents, steps) = (each(exponent), each(1 << exponent.trailing_zeros()));
        Self { format, count, exponents, steps }
    }

    pub fn of(ty: Type) -> Option<Self> {
        let format = match ty {
            Type::E4m3 | Type::E4m3x2 => FloatFormat::E4m3,
            Type::E5m2 | Type::E5m2x2 => FloatFormat::E5m2,
            Type::F16 | Type::F16x2 => FloatFormat::F16,
            Type::Bf16 | Type::Bf16x2 => FloatFormat::Bf16,
            Type::F32 | Type::Tf32 => FloatFormat::F32,
            Type::F64 => FloatFormat::F64,
            _ => return None,
        };
        Some(Self::new(format, (ty.bits() / format.bits()) as u8))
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

    pub fn element(&self, bits: u64, index: u8) -> Float {
        Float::new(self.format, bits >> (u32::from(index) * self.format.bits()))
    }

    /// The lanes whose element with this index is of that class.
    pub fn lanes_with(&self, class: NonFinite, values: &Lanes<u64>, index: u8) -> LaneMask {
        let shift = u32::from(index) * self.format.bits();
        lanes_where(|lane| self.format.classify(values[lane] >> shift) == Some(class))
    }
}

/// An operation that may make a NaN of numbers, or an infinity of finite ones.
#[derive(Clone, Copy)]
pub struct FloatRisk {
    pub operator: FloatOperator,
    pub result: Value,
    pub floats: PackedFloats,
    /// Whether the result takes the place of a source.
    pub is_in_place: bool,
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
        let &(result, ty) = flow.results.first()?;
        let is_in_place = flow.sources.iter().any(|(source, _)| *source == result);
        Some(Self { operator, result, floats: PackedFloats::of(ty)?, is_in_place })
    }
}

impl DataFlow {
    /// Whether it may move the NaN that `pow` gives, which only the interpreter takes note of.
    pub fn gives_powers_nan(&self) -> bool {
        self.float_risk.is_some_and(|risk| risk.operator == FloatOperator::Power)
    }
}
