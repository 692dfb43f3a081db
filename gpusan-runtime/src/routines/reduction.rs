//! The routines that make one number of a vector or two.

use std::sync::OnceLock;

use super::operand::Vector;
use crate::model::routine::{BlasMemory, Routine, RoutineFault};

#[derive(Clone, Copy)]
pub enum Measure {
    DotProductWith(Vector),
    Norm,
    SumOfMagnitudes,
    /// The first such place, counted from 1.
    PlaceOfLargest,
    PlaceOfSmallest,
}

pub struct BlasReduction {
    pub measure: Measure,
    /// `None` if it has no elements, which gives 0.
    pub vector: Option<Vector>,
    pub target: ResultPlace,
}

pub enum ResultPlace {
    Device(Vector),
    /// For a caller that waits. A fault leaves it empty.
    Host(OnceLock<f64>),
}

impl Routine for BlasReduction {
    fn run(&self, operands: &mut BlasMemory) -> Result<(), RoutineFault> {
        let measure = |operands: &mut BlasMemory| {
            // The result is written last, so it may take the place of an input.
            operands.in_place(true, |it| self.vector.map_or(Ok(0.0), |x| self.measure.of(x, it)))
        };
        match &self.target {
            ResultPlace::Device(scalar) => scalar.assign(operands, |it| Ok(vec![measure(it)?])),
            ResultPlace::Host(result) => measure(operands)
                .map(|value| operands.notes.give_to_host(*result.get_or_init(|| value))),
        }
    }
}

impl Measure {
    fn of(self, x: Vector, operands: &mut BlasMemory) -> Result<f64, RoutineFault> {
        let x = x.read(operands)?.into_iter();
        let place_of_least = |key: fn(f64) -> f64| {
            let numbers = x.clone().map(key).enumerate().filter(|(_, key)| !key.is_nan());
            numbers.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(1.0, |(index, _)| (index + 1) as f64)
        };
        Ok(match self {
            Measure::DotProductWith(y) => x.zip(y.read(operands)?).map(|(x, y)| x * y).sum(),
            // Squares could overflow where the norm does not.
            Measure::Norm => x.fold(0.0, f64::hypot),
            Measure::SumOfMagnitudes => x.map(f64::abs).sum(),
            Measure::PlaceOfLargest => place_of_least(|value| -value.abs()),
            Measure::PlaceOfSmallest => place_of_least(f64::abs),
        })
    }
}
