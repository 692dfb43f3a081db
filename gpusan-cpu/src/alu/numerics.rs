//! Floating-point steps written without branches or calls, so that loops over them vectorise.

const SIGN: u32 = 1 << 31;

/// Adding this leaves a small integer in the sum's low bits.
const SHIFTER: f64 = (3u64 << 51) as f64;

/// The low 32 bits of an integral `value` below 2^51.
#[inline(always)]
pub fn low_word(value: f64) -> u32 {
    (value + SHIFTER).to_bits() as u32
}

/// `a / b` for 32-bit integers, which an `f64` division never rounds across an integer.
#[inline(always)]
pub fn quotient<T: Into<f64>>(a: T, b: T) -> u32 {
    low_word((a.into() / b.into()).trunc())
}

#[inline(always)]
pub fn flush(x: f32) -> f32 {
    let bits = x.to_bits();
    f32::from_bits(if bits & 0x7f80_0000 == 0 { bits & SIGN } else { bits })
}

/// Twice the result shows whether it is below the normal numbers when rounded to all its digits.
#[inline(always)]
pub fn multiply_add_flushing(a: f32, b: f32, c: f32) -> f32 {
    let (a, b, c) = (flush(a), flush(b), flush(c));
    let is_tiny = (2.0 * a).mul_add(b, 2.0 * c).abs() < 2.0 * f32::MIN_POSITIVE;
    f32::from_bits(a.mul_add(b, c).to_bits() & if is_tiny { SIGN } else { !0 })
}

/// `a * b + c` as one of the two nearest `f32`, and a number with the sign of what that leaves out.
#[inline(always)]
fn multiply_add_with_rest(a: f32, b: f32, c: f32) -> (f32, f64) {
    let (product, addend) = (f64::from(a) * f64::from(b), f64::from(c));
    let sum = product + addend;
    // Knuth's two-sum gives the addition's error exactly.
    let part = sum - product;
    let error = (product - (sum - part)) + (addend - part);
    let near = sum as f32;
    (near, (sum - f64::from(near)) + error)
}

/// `a * b + c` as the bits of the `f32` towards zero, whether that is inexact, and whether it is
/// negative.
#[inline(always)]
fn multiply_add_truncated(a: f32, b: f32, c: f32) -> (u32, bool, bool) {
    let (near, rest) = multiply_add_with_rest(a, b, c);
    let is_negative = near.is_sign_negative();
    let outward = if is_negative { -rest } else { rest };
    let overshoots = outward < 0.0;
    (near.to_bits().wrapping_sub(overshoots.into()), overshoots | (outward > 0.0), is_negative)
}

#[inline(always)]
pub fn multiply_add_to_zero(a: f32, b: f32, c: f32) -> f32 {
    f32::from_bits(multiply_add_truncated(a, b, c).0)
}

#[inline(always)]
pub fn multiply_add_up(a: f32, b: f32, c: f32) -> f32 {
    let (bits, is_inexact, is_negative) = multiply_add_truncated(a, b, c);
    f32::from_bits(bits.wrapping_add((is_inexact & !is_negative).into()))
}

/// Mirroring also gives a sum that cancels the sign that rounding down asks for.
#[inline(always)]
pub fn multiply_add_down(a: f32, b: f32, c: f32) -> f32 {
    -multiply_add_up(-a, b, -c)
}

/// The `f32` towards zero, made odd if that is inexact, so that rounding it further rounds only once.
#[inline(always)]
pub fn rounded_to_odd(x: f64) -> f32 {
    let near = x as f32;
    let rest = x.abs() - f64::from(near.abs());
    f32::from_bits(near.to_bits().wrapping_sub((rest < 0.0).into()) | u32::from(rest.abs() > 0.0))
}

/// A 16-bit float, in the low half of a word.
pub trait Narrow {
    fn widen(bits: u32) -> f32;

    /// Rounds to nearest.
    fn narrow(x: f32) -> u32;

    /// Rounds once: an inexact `f32` is made odd, so that it is never taken for a tie.
    #[inline(always)]
    fn multiply_add(a: u32, b: u32, c: u32) -> u32 {
        let (bits, is_inexact, _) =
            multiply_add_truncated(Self::widen(a), Self::widen(b), Self::widen(c));
        Self::narrow(f32::from_bits(bits | u32::from(is_inexact)))
    }
}

pub struct Half;

impl Narrow for Half {
    #[inline(always)]
    fn widen(bits: u32) -> f32 {
        let magnitude = (bits & 0x7fff) << 13;
        let wide = if magnitude >= 0x7c00 << 13 {
            magnitude | 0x7f80_0000
        } else if magnitude < 0x0400 << 13 {
            ((bits & 0x3ff) as i32 as f32 / (1 << 24) as f32).to_bits()
        } else {
            magnitude.wrapping_add(112 << 23)
        };
        f32::from_bits(wide | bits << 16 & SIGN)
    }

    #[inline(always)]
    fn narrow(x: f32) -> u32 {
        let magnitude = x.abs().to_bits();
        let narrow = if magnitude < 113 << 23 {
            // The last place of 0.5 is worth the least subnormal half, so the addition rounds.
            (x.abs() + 0.5).to_bits() & 0x7ff
        } else {
            shift_to_nearest(magnitude.wrapping_sub(112 << 23), 13).min(0x7c00)
        };
        if x.is_nan() { 0x7fff } else { narrow | (x.to_bits() & SIGN) >> 16 }
    }
}

pub struct Bfloat;

impl Narrow for Bfloat {
    #[inline(always)]
    fn widen(bits: u32) -> f32 {
        f32::from_bits(bits << 16)
    }

    #[inline(always)]
    fn narrow(x: f32) -> u32 {
        if x.is_nan() { 0x7fff } else { shift_to_nearest(x.to_bits(), 16) }
    }
}

#[inline(always)]
fn shift_to_nearest(bits: u32, shift: u32) -> u32 {
    bits.wrapping_add((1 << (shift - 1)) - 1).wrapping_add(bits >> shift & 1) >> shift
}
