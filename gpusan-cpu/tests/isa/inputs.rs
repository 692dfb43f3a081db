//! Edge values and seeded random ones. The card's answers depend on every bit of these.

use gpusan_ptx::instruction::Type::{self, *};

/// The values that a source takes.
#[derive(Clone, Copy)]
pub enum Domain {
    /// The type's edge values, then random ones of many magnitudes.
    Any(Type),
    Noise,
    Below(u64),
    /// An `f32` for which the error of `sin` and `cos` is stated.
    Angle,
    /// A register of floats that are small integers, so that their sums are exact in any order.
    Whole(Type),
    /// A register of floats between -1 and 1.
    Fraction(Type),
}

pub const EDGES: usize = 32;

/// SplitMix64, which unlike a library's generator never changes.
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.bits() % bound
    }
}

/// The layout of a float type, or of each half of a packed one.
#[derive(Clone, Copy)]
pub struct Float {
    pub bits: u32,
    pub fraction_bits: u32,
}

impl Float {
    pub fn of(ty: Type) -> Option<Self> {
        let (bits, fraction_bits) = match ty {
            E4m3 | E4m3x2 => (8, 3),
            E5m2 | E5m2x2 => (8, 2),
            F16 | F16x2 => (16, 10),
            Bf16 | Bf16x2 => (16, 7),
            F32 | Tf32 => (32, 23),
            F64 => (64, 52),
            _ => return None,
        };
        Some(Self { bits, fraction_bits })
    }

    fn sign(self) -> u64 {
        1 << (self.bits - 1)
    }

    fn bias(self) -> i64 {
        (1 << (self.bits - self.fraction_bits - 2)) - 1
    }

    /// The bits of `2^exponent`, or of zero or infinity where it is out of range.
    fn power(self, exponent: i64) -> u64 {
        ((exponent + self.bias()).clamp(0, 2 * self.bias() + 1) as u64) << self.fraction_bits
    }

    /// The number in the low bits, and the worth of its last place.
    pub fn value(self, bits: u64) -> (f64, f64) {
        let magnitude = bits & (self.sign() - 1);
        let binade = (magnitude >> self.fraction_bits).saturating_sub(1);
        let unit =
            (binade as f64 + (1 - self.bias()) as f64 - f64::from(self.fraction_bits)).exp2();
        let value = match magnitude.cmp(&self.power(9999)) {
            std::cmp::Ordering::Less => (magnitude - (binade << self.fraction_bits)) as f64 * unit,
            std::cmp::Ordering::Equal => f64::INFINITY,
            std::cmp::Ordering::Greater => f64::NAN,
        };
        (if bits & self.sign() == 0 { value } else { -value }, unit)
    }

    fn edge(self, index: usize) -> u64 {
        let (normal, one, infinity) = (1 << self.fraction_bits, self.power(0), self.power(9999));
        let half = normal / 2;
        let magnitudes: [u64; EDGES / 2] = [
            0,
            infinity,
            infinity + half + 1,
            infinity + 1,
            1,
            normal - 1,
            normal,
            normal + 1,
            self.power(-1),
            one - 2,
            one - 1,
            one,
            one + 1,
            one + half,
            self.power(1) + half / 2,
            infinity - 1,
        ];
        magnitudes[index / 2] + index as u64 % 2 * self.sign()
    }

    fn random(self, random: &mut Random) -> u64 {
        let bias = self.bias();
        let (least, most) = match random.below(8) {
            0 => (-bias, bias + 1),
            1 => (-bias, 2 - bias),
            2 => (-bias / 2 - 8, -bias / 2 + 2),
            // Around the limits of the integers and of the narrower floats.
            3 => ((-27).max(-bias), 65.min(bias)),
            4 => [(-151, -124), (126, 128), (14, 16), (30, 32), (62, 64)][random.below(5) as usize],
            _ => (-4, 9),
        };
        let exponent = least + random.below((most - least + 1) as u64) as i64;
        // Short fractions and their neighbours make ties and near ties.
        let dropped = random.below(2) * random.below(u64::from(self.fraction_bits) + 1);
        let fraction = (random.bits() >> dropped << dropped)
            .wrapping_add_signed([0, 0, 1, -1][random.below(4) as usize]);
        self.power(exponent)
            | fraction & ((1 << self.fraction_bits) - 1)
            | (random.below(2) * self.sign())
    }

    /// A number of either sign, from `2^least` to below four times that, with `digits` random digits.
    fn near(self, least: i64, digits: u32, random: &mut Random) -> u64 {
        let fraction = random.below(1 << digits) << (self.fraction_bits - digits);
        self.power(least + random.below(2) as i64) | fraction | (random.below(2) * self.sign())
    }
}

fn integer_edge(bits: u32, index: usize) -> u64 {
    let top = 1 << (bits - 1);
    let edges: [u64; EDGES] = [
        0,
        1,
        2,
        3,
        7,
        8,
        15,
        16,
        17,
        31,
        32,
        33,
        63,
        64,
        65,
        127,
        128,
        255,
        256,
        0x7fff,
        0x8000,
        0x80_0000,
        0x100_0001,
        0x7f80_ff01,
        0xffff_ffff,
        top - 1,
        top,
        top + 1,
        !0,
        !1,
        !127,
        !128,
    ];
    edges[index]
}

fn random_integer(bits: u32, random: &mut Random) -> u64 {
    let value = match random.below(3) {
        0 => random.below(70),
        1 => random.bits() >> (63 - random.below(bits.into())),
        _ => random.bits(),
    };
    if random.below(4) == 0 { value.wrapping_neg() } else { value }
}

/// Joins as many parts of `bits` each as fill `width`.
fn packed(width: u32, bits: u32, mut part: impl FnMut(u32) -> u64) -> u64 {
    (0..width / bits).map(|index| (part(index) & u64::MAX >> (64 - bits)) << (index * bits)).sum()
}

impl Domain {
    /// The value with the number `edge`, or else a random one.
    pub fn sample(self, edge: Option<usize>, random: &mut Random) -> u64 {
        let float = |ty| Float::of(ty).expect("a float type");
        match self {
            Domain::Any(Pred) => random.below(2),
            Domain::Any(ty) => {
                let float = Float::of(ty);
                let bits = float
                    .map_or(if matches!(ty, U16x2 | S16x2) { 16 } else { ty.bits() }, |float| {
                        float.bits
                    });
                let value = packed(ty.bits(), bits, |part| {
                    match (float, edge.map(|edge| (edge + 11 * part as usize) % EDGES)) {
                        (Some(float), Some(edge)) => float.edge(edge),
                        (Some(float), None) => float.random(random),
                        (None, Some(edge)) => integer_edge(bits, edge),
                        (None, None) => random_integer(bits, random),
                    }
                });
                // What lies above a narrow value must not matter.
                value | random.bits().unbounded_shl(ty.bits())
            }
            Domain::Noise => random.bits(),
            Domain::Below(bound) => random.below(bound),
            Domain::Angle => match edge {
                Some(edge) if edge < EDGES - 2 => float(F32).edge(edge),
                _ => (random.bits() as i32 as f32 / i32::MAX as f32 * std::f32::consts::TAU)
                    .to_bits()
                    .into(),
            },
            Domain::Whole(ty) => packed(64, float(ty).bits, |_| float(ty).near(1, 1, random)),
            Domain::Fraction(ty) => {
                packed(64, float(ty).bits, |_| float(ty).near(-2, float(ty).fraction_bits, random))
            }
        }
    }
}

/// A record of one word for each of `domains`, for each thread.
///
/// The first two sources meet in every pair of their edge values; the second half of the threads
/// has random ones.
pub fn records(domains: &[Domain], threads: usize) -> Vec<u64> {
    let mut random = Random(domains.len() as u64);
    let edge_threads = EDGES.pow(domains.len().min(2) as u32).min(threads / 2);
    let mut words = Vec::with_capacity(threads * domains.len());
    for thread in 0..threads {
        let edges = [thread % EDGES, thread / EDGES % EDGES];
        for (index, domain) in domains.iter().enumerate() {
            let edge =
                edges.get(index).copied().unwrap_or_else(|| random.below(EDGES as u64) as usize);
            words.push(domain.sample((thread < edge_threads).then_some(edge), &mut random));
        }
    }
    words
}
