//! Fills a buffer with random numbers. A seed gives the same ones each time, but not cuRAND's.

use std::f64::consts::TAU;

use super::element::Element;
use crate::model::routine::{BlasMemory, Routine, RoutineFault};
use crate::model::transfer::{Extent, Side};

#[derive(Clone, Copy)]
pub enum Distribution {
    Bits,
    /// Above 0, and up to 1.
    Uniform,
    Normal {
        mean: f64,
        deviation: f64,
    },
    LogNormal {
        mean: f64,
        deviation: f64,
    },
}

pub struct Random {
    pub address: u64,
    pub count: u64,
    pub element: Element,
    pub distribution: Distribution,
    pub seed: u64,
    /// The first number's place in the seed's sequence.
    pub offset: u64,
}

impl Routine for Random {
    fn run(&self, operands: &mut BlasMemory) -> Result<(), RoutineFault> {
        let extent = Extent::linear(self.count.saturating_mul(self.element.bytes()));
        let output = operands.output(Side::device(self.address), extent)?;
        let start = scramble(self.seed);
        let bits = |index| scramble(start ^ scramble(self.offset.wrapping_add(index)));
        let values = (0..self.count).map(|index| self.distribution.sample(bits(index)));
        operands.write(output, &self.element.encode(values));
        Ok(())
    }
}

impl Distribution {
    fn sample(self, bits: u64) -> f64 {
        let uniform = |bits: u64| ((bits >> 11) + 1) as f64 / (1u64 << 53) as f64;
        // The Box-Muller transform.
        let normal = || (-2.0 * uniform(bits).ln()).sqrt() * (TAU * uniform(scramble(bits))).cos();
        match self {
            Distribution::Bits => (bits as i32).into(),
            Distribution::Uniform => uniform(bits),
            Distribution::Normal { mean, deviation } => mean + deviation * normal(),
            Distribution::LogNormal { mean, deviation } => (mean + deviation * normal()).exp(),
        }
    }
}

/// SplitMix64's step.
fn scramble(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}
