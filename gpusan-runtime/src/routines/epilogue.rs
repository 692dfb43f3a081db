//! What cuBLASLt does around a product: scales, a bias and an activation.

use std::f64::consts::FRAC_2_PI;

use super::operand::{BlasMatrix, Vector};
use super::product::Summand;
use crate::model::routine::{BlasMemory, RoutineFault};
use crate::model::routine_notes::InputReach;

#[derive(Clone, Copy)]
pub enum Activation {
    Relu,
    Gelu,
}

#[derive(Clone, Copy, Default)]
pub struct Epilogue {
    /// A column that is added to each of the result's.
    pub bias: Option<BlasMatrix>,
    pub activation: Option<Activation>,
    /// A second result, which takes each sum and its bias before the activation.
    pub auxiliary: Option<BlasMatrix>,
    /// The numbers by which `A` to `D` are multiplied.
    pub scales: [Option<Vector>; 4],
    /// The place for the largest magnitude in `D`, before its scale.
    pub largest: Option<Vector>,
}

fn scale(place: Option<Vector>, operands: &mut BlasMemory) -> Result<f64, RoutineFault> {
    place.map_or(Ok(1.0), |place| Ok(place.read(operands)?[0]))
}

impl Activation {
    fn of(self, x: f64) -> f64 {
        match self {
            Self::Relu if x < 0.0 => 0.0,
            Self::Relu => x,
            // cuBLASLt documents this approximation.
            Self::Gelu => x / 2.0 * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()),
        }
    }
}

impl Epilogue {
    pub fn is_idle(&self) -> bool {
        let mut places = self.scales.iter().chain([&self.largest]);
        self.bias.is_none() && self.activation.is_none() && places.all(Option::is_none)
    }

    /// Those of `A`, `B` and `C`.
    pub fn input_scales(&self, operands: &mut BlasMemory) -> Result<[f64; 3], RoutineFault> {
        let [a, b, c, _] = self.scales;
        Ok([scale(a, operands)?, scale(b, operands)?, scale(c, operands)?])
    }

    /// Turns the sums for a batch of `result` into its elements.
    pub fn apply<T: Summand>(
        &self,
        sums: &mut [T],
        result: BlasMatrix,
        batch: u64,
        operands: &mut BlasMemory,
    ) -> Result<(), RoutineFault> {
        if self.is_idle() {
            return Ok(());
        }
        let rows = result.shape[0] as usize;
        let biases = match self.bias {
            Some(bias) => bias.read((batch, InputReach::Row), |value| value, operands)?.values,
            None => vec![0.0; rows],
        };
        let (scale, mut largest) = (scale(self.scales[3], operands)?, 0.0f64);
        let mut inputs = Vec::new();
        for (matrix, bias) in sums.chunks_mut(result.size()).zip(biases.chunks(rows).cycle()) {
            for (sum, bias) in matrix.iter_mut().zip(bias.iter().cycle()) {
                let biased = (*sum).into() + bias;
                inputs.extend(self.auxiliary.map(|_| biased));
                let value = self.activation.map_or(biased, |activation| activation.of(biased));
                (*sum, largest) = (T::narrow(value * scale), largest.max(value.abs()));
            }
        }
        if let Some(auxiliary) = self.auxiliary {
            let output = auxiliary.output(batch, operands)?;
            auxiliary.reorder(&mut inputs);
            operands.write(output, &auxiliary.element.encode(inputs.into_iter()));
        }
        self.largest.map_or(Ok(()), |place| place.assign(operands, |_| Ok(vec![largest])))
    }
}
