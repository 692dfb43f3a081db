//! The types of the numbers in a library's buffers.

use float8::{F8E4M3, F8E5M2};
use gpusan_core::nan::FloatFormat;
use half::{bf16, f16};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoutineElement {
    I8,
    I32,
    E4m3,
    E5m2,
    F16,
    Bf16,
    F32,
    F64,
}

impl RoutineElement {
    pub fn bytes(self) -> u64 {
        match self {
            RoutineElement::I8 | RoutineElement::E4m3 | RoutineElement::E5m2 => 1,
            RoutineElement::F16 | RoutineElement::Bf16 => 2,
            RoutineElement::I32 | RoutineElement::F32 => 4,
            RoutineElement::F64 => 8,
        }
    }

    pub fn is_fp8(self) -> bool {
        matches!(self, RoutineElement::E4m3 | RoutineElement::E5m2)
    }

    pub fn float_format(self) -> Option<FloatFormat> {
        match self {
            RoutineElement::I8 | RoutineElement::I32 => None,
            RoutineElement::E4m3 => Some(FloatFormat::E4m3),
            RoutineElement::E5m2 => Some(FloatFormat::E5m2),
            RoutineElement::F16 => Some(FloatFormat::F16),
            RoutineElement::Bf16 => Some(FloatFormat::Bf16),
            RoutineElement::F32 => Some(FloatFormat::F32),
            RoutineElement::F64 => Some(FloatFormat::F64),
        }
    }

    /// Exact, since an `f64` holds every value of these types.
    pub fn decode<T>(self, bytes: &[u8], narrow: impl Fn(f64) -> T) -> Vec<T> {
        fn each<const N: usize, T>(bytes: &[u8], read: impl Fn([u8; N]) -> T) -> Vec<T> {
            bytes.as_chunks().0.iter().copied().map(read).collect()
        }
        match self {
            RoutineElement::I8 => each(bytes, |it| narrow(i8::from_le_bytes(it).into())),
            RoutineElement::I32 => each(bytes, |it| narrow(i32::from_le_bytes(it).into())),
            RoutineElement::E4m3 => each(bytes, |[it]| narrow(F8E4M3::from_bits(it).to_f64())),
            RoutineElement::E5m2 => each(bytes, |[it]| narrow(F8E5M2::from_bits(it).to_f64())),
            RoutineElement::F16 => each(bytes, |it| narrow(f16::from_le_bytes(it).into())),
            RoutineElement::Bf16 => each(bytes, |it| narrow(bf16::from_le_bytes(it).into())),
            RoutineElement::F32 => each(bytes, |it| narrow(f32::from_le_bytes(it).into())),
            RoutineElement::F64 => each(bytes, |it| narrow(f64::from_le_bytes(it))),
        }
    }

    /// The nearest value of a floating-point type.
    pub fn round(self, value: f64) -> f64 {
        match self {
            RoutineElement::F16 => f16::from_f64(value).into(),
            RoutineElement::Bf16 => bf16::from_f64(value).into(),
            RoutineElement::F32 => (value as f32).into(),
            _ => value,
        }
    }

    /// The types of one byte saturate.
    pub fn encode(self, values: impl Iterator<Item = f64>) -> Vec<u8> {
        match self {
            RoutineElement::I8 => {
                values.flat_map(|it| (it.round_ties_even() as i8).to_le_bytes()).collect()
            }
            RoutineElement::I32 => values.flat_map(|it| (it as i64 as i32).to_le_bytes()).collect(),
            RoutineElement::E4m3 => values.map(|it| F8E4M3::from_f64(it).to_bits()).collect(),
            RoutineElement::E5m2 => values.map(|it| F8E5M2::from_f64(it).to_bits()).collect(),
            RoutineElement::F16 => values.flat_map(|it| f16::from_f64(it).to_le_bytes()).collect(),
            RoutineElement::Bf16 => {
                values.flat_map(|it| bf16::from_f64(it).to_le_bytes()).collect()
            }
            RoutineElement::F32 => values.flat_map(|it| (it as f32).to_le_bytes()).collect(),
            RoutineElement::F64 => values.flat_map(f64::to_le_bytes).collect(),
        }
    }
}
