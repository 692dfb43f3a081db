//! Inputs, and comparisons of results.

use std::fmt::Debug;

use crate::Result;

/// Word `index` of the pseudo-random sequence `seed`. opencl/host.c has the same function.
pub fn noise(seed: u32, index: usize) -> u32 {
    let mut h = (index as u32).wrapping_add(seed << 28).wrapping_mul(0x9e37_79b1);
    h = (h ^ (h >> 15)).wrapping_mul(0x2c1b_3c6d);
    h ^ (h >> 13)
}

/// Whole numbers from -8 to 7: their sums and products are exact in `f32`, in any order.
pub fn small_floats(seed: u32, len: usize) -> Vec<f32> {
    (0..len).map(|i| (noise(seed, i) % 16) as f32 - 8.0).collect()
}

/// Fails at the first element of `got` that is not `want(index)`.
pub fn expect<T: PartialEq + Debug>(got: &[T], mut want: impl FnMut(usize) -> T) -> Result<()> {
    for (index, got) in got.iter().enumerate() {
        let want = want(index);
        if *got != want {
            return Err(format!("element {index} is {got:?}, expected {want:?}").into());
        }
    }
    Ok(())
}

/// Numbers from -1 up to 1, in steps of 1/128, which `bf16` holds exactly.
pub fn unit_floats(seed: u32, len: usize) -> Vec<f32> {
    (0..len).map(|i| (noise(seed, i) % 256) as f32 / 128.0 - 1.0).collect()
}

/// The bits of the nearest `bf16` to a finite number.
pub fn to_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    ((bits + 0x7fff + (bits >> 16 & 1)) >> 16) as u16
}

pub fn all_to_bf16(values: &[f32]) -> Vec<u16> {
    values.iter().copied().map(to_bf16).collect()
}

pub fn from_bf16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

/// About `count` evenly spread indices below `len`, or all of them, for results that the host would
/// take too long to compute whole. The step is odd, so it reaches every position in a tile.
pub fn sample(len: usize, count: usize) -> impl Iterator<Item = usize> {
    (0..len).step_by((len / count) | 1)
}

/// Fails unless element `index` is within `tolerance` of what it should be.
pub fn expect_near(index: usize, got: f32, want: f32, tolerance: f32) -> Result<()> {
    if (got - want).abs() <= tolerance {
        Ok(())
    } else {
        Err(format!("element {index} is {got}, expected {want}").into())
    }
}
