//! cuRAND's pseudorandom numbers, in its order.
//!
//! A generator has thousands of *lanes*, each with a subsequence of its own, which take turns. In its
//! turn a lane makes one *draw*: a number, a pair of normal numbers, or for Philox four numbers of any kind.

mod engines;

use std::f64::consts::TAU;
use std::sync::Arc;

use parking_lot::Mutex;

use self::engines::Engine;
use super::element::RoutineElement;
use crate::model::routine::{BlasMemory, Routine, RoutineFault};
use crate::model::transfer::{Extent, Side};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RandomAlgorithm {
    Xorwow,
    Mrg32k3a,
    Philox,
    /// The two Mersenne Twisters need NVIDIA's tables, so they have settings but give no numbers.
    Mtgp32,
    Mt19937,
}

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

impl RandomAlgorithm {
    pub fn is_mersenne_twister(self) -> bool {
        matches!(self, Self::Mtgp32 | Self::Mt19937)
    }

    /// How many numbers one draw gives.
    pub fn draw_size(self, distribution: Distribution) -> u64 {
        match (self, distribution) {
            (Self::Xorwow | Self::Mrg32k3a, Distribution::Bits | Distribution::Uniform) => 1,
            (Self::Xorwow | Self::Mrg32k3a, _) => 2,
            _ => 4,
        }
    }
}

/// A generator's state. On a card it lies in device memory, so each run of a graph goes on from the last.
pub struct RandomLanes {
    algorithm: RandomAlgorithm,
    /// Those that have had a turn, and the first of the rest as it starts.
    lanes: Vec<Engine>,
    unused: Engine,
    count: usize,
    /// The lane whose turn it is. Those before `first_turn` start one draw further on.
    turn: usize,
    first_turn: usize,
    /// The numbers of this turn's draw that were given already.
    given: usize,
}

impl RandomLanes {
    /// `is_legacy` asks for the order of cuRAND 10.1 and earlier.
    pub fn new(algorithm: RandomAlgorithm, seed: u64, offset: u64, is_legacy: bool) -> Self {
        let (mut unused, count) = match algorithm {
            RandomAlgorithm::Xorwow => (Engine::xorwow(seed), 4096),
            RandomAlgorithm::Mrg32k3a => (Engine::mrg(seed), if is_legacy { 4096 } else { 81920 }),
            _ => (Engine::philox(seed), 65536),
        };
        let words = algorithm.draw_size(Distribution::Bits);
        let (draws, given) = (offset / words, (offset % words) as usize);
        unused.skip(draws / count * words);
        let (turn, count) = ((draws % count) as usize, count as usize);
        Self { algorithm, lanes: Vec::new(), unused, count, turn, first_turn: turn, given }
    }

    fn lane(&mut self) -> Engine {
        while self.lanes.len() <= self.turn {
            let mut lane = self.unused;
            if self.lanes.len() < self.first_turn {
                lane.skip(self.algorithm.draw_size(Distribution::Bits));
            }
            self.lanes.push(lane);
            self.unused = self.unused.neighbour();
        }
        self.lanes[self.turn]
    }

    /// The bytes of the next `count` numbers.
    pub fn generate(
        &mut self,
        count: usize,
        element: RoutineElement,
        kind: Distribution,
    ) -> Vec<u8> {
        let size = self.algorithm.draw_size(kind) as usize;
        let (mut values, mut draw) = (Vec::with_capacity(count), Vec::new());
        while values.len() < count {
            let mut lane = self.lane();
            draw.clear();
            while draw.len() < size {
                kind.sample(&mut lane, element, &mut draw);
            }
            let end = size.min(self.given + count - values.len());
            values.extend(&draw[self.given..end]);
            self.given = end % size;
            // A draw that is given in part is made again by the next call.
            if end == size {
                self.lanes[self.turn] = lane;
                self.turn = (self.turn + 1) % self.count;
            }
        }
        element.encode(values.into_iter())
    }
}

fn uniform(lane: &mut Engine, element: RoutineElement) -> f64 {
    let word = lane.next_word();
    match (&lane, element) {
        (Engine::Mrg(_), _) => f64::from(word) * 2.328306549837829e-10,
        (_, RoutineElement::F64) => {
            let bits = u64::from(word) ^ u64::from(lane.next_word()) << 21;
            (bits as f64 + 0.5) / (1u64 << 53) as f64
        }
        _ => ((word as f32 + 0.5) / (1u64 << 32) as f32).into(),
    }
}

impl Distribution {
    /// Adds one number, or two normal ones.
    fn sample(self, lane: &mut Engine, element: RoutineElement, values: &mut Vec<f64>) {
        // The Box-Muller transform.
        let mut normal = |mean: f64, deviation: f64| {
            let [radius, angle] = [(); 2].map(|()| element.round(uniform(lane, element)));
            let (sine, cosine) = (TAU * angle).sin_cos();
            [sine, cosine].map(|it| mean + deviation * it * (-2.0 * radius.ln()).sqrt())
        };
        match self {
            Self::Normal { mean, deviation } => values.extend(normal(mean, deviation)),
            Self::LogNormal { mean, deviation } => {
                values.extend(normal(mean, deviation).map(f64::exp))
            }
            Self::Uniform => values.push(uniform(lane, element)),
            Self::Bits => {
                let stretch = if matches!(lane, Engine::Mrg(_)) { 1.000000048662 } else { 1.0 };
                values.push(((f64::from(lane.next_word()) * stretch) as u32 as i32).into());
            }
        }
    }
}

pub struct Random {
    pub address: u64,
    pub count: u64,
    pub element: RoutineElement,
    pub distribution: Distribution,
    pub lanes: Arc<Mutex<RandomLanes>>,
}

impl Routine for Random {
    fn run(&self, operands: &mut BlasMemory) -> Result<(), RoutineFault> {
        let Self { address, count, element, distribution, .. } = *self;
        let extent = Extent::linear(count.saturating_mul(element.bytes()));
        // A pair of normal numbers is stored at once, but Philox's four are not.
        let is_pair = self.lanes.lock().algorithm.draw_size(distribution) == 2;
        let alignment = element.bytes() * if is_pair { 2 } else { 1 };
        let output = operands.output(Side::device(address), extent, alignment)?;
        operands.write(output, &self.lanes.lock().generate(count as usize, element, distribution));
        Ok(())
    }
}
