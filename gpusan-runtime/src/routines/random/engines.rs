//! The generators' recurrences, with cuRAND's seeding and its spacing of subsequences.

use std::sync::LazyLock;

/// The state of one subsequence.
#[derive(Clone, Copy)]
pub enum Engine {
    /// Marsaglia's five shifted words, and the counter that is added to the last.
    Xorwow([u32; 5], u32),
    /// The last three values of each of L'Ecuyer's two recurrences.
    Mrg([[u64; 3]; 2]),
    /// The key, the subsequence, and the number of words used.
    Philox { key: u64, subsequence: u64, used: u64 },
}

const XORWOW_INCREMENT: u32 = 362437;
/// The powers of two at which subsequences start.
const XORWOW_SPACING: usize = 67;
const MRG_SPACING: usize = 76;
const MRG_MODULI: [u64; 2] = [4294967087, 4294944443];

/// What each of the 160 bits becomes.
type BitMatrix = Vec<[u32; 5]>;

/// For each `i`, what 2^i steps do.
static XORWOW_JUMPS: LazyLock<Vec<BitMatrix>> = LazyLock::new(|| {
    let unit = |bit: usize| std::array::from_fn(|word| u32::from(word == bit / 32) << (bit % 32));
    let step: BitMatrix = (0..160).map(|bit| shift(unit(bit))).collect();
    let squared = |it: &BitMatrix| Some(it.iter().map(|row| transform(it, *row)).collect());
    std::iter::successors(Some(step), squared).take(XORWOW_SPACING + 1).collect()
});

/// The same for each recurrence, as the images of its three unit vectors.
static MRG_JUMPS: LazyLock<Vec<[[[u64; 3]; 3]; 2]>> = LazyLock::new(|| {
    let [m1, m2] = MRG_MODULI;
    let step = [
        [[0, 0, m1 - 810728], [1, 0, 1403580], [0, 1, 0]],
        [[0, 0, m2 - 1370589], [1, 0, 0], [0, 1, 527612]],
    ];
    let squared = |it: &[[[u64; 3]; 3]; 2]| {
        Some([0, 1].map(|half| it[half].map(|row| combine(&it[half], row, MRG_MODULI[half]))))
    };
    std::iter::successors(Some(step), squared).take(MRG_SPACING + 1).collect()
});

fn shift([first, b, c, d, last]: [u32; 5]) -> [u32; 5] {
    let mixed = first ^ first >> 2;
    [b, c, d, last, last ^ last << 4 ^ mixed ^ mixed << 1]
}

fn transform(matrix: &BitMatrix, words: [u32; 5]) -> [u32; 5] {
    let mut sum = [0; 5];
    for (rows, mut bits) in matrix.chunks(32).zip(words) {
        while bits != 0 {
            let [a, b, c, d, e] = rows[bits.trailing_zeros() as usize];
            sum = [sum[0] ^ a, sum[1] ^ b, sum[2] ^ c, sum[3] ^ d, sum[4] ^ e];
            bits &= bits - 1;
        }
    }
    sum
}

fn combine([a, b, c]: &[[u64; 3]; 3], [x, y, z]: [u64; 3], modulus: u64) -> [u64; 3] {
    let at = |i: usize| (a[i] * x % modulus + b[i] * y % modulus + c[i] * z % modulus) % modulus;
    [at(0), at(1), at(2)]
}

/// Philox 4x32 with ten rounds.
fn philox(key: u64, subsequence: u64, block: u64) -> [u32; 4] {
    let halves = |wide: u64| [wide as u32, (wide >> 32) as u32];
    let ([mut a, mut b], [mut c, mut d]) = (halves(block), halves(subsequence));
    let [mut low, mut high] = halves(key);
    for _ in 0..10 {
        let (left, right) =
            (halves(0xd251_1f53 * u64::from(a)), halves(0xcd9e_8d57 * u64::from(c)));
        [a, b, c, d] = [right[1] ^ b ^ low, right[0], left[1] ^ d ^ high, left[0]];
        [low, high] = [low.wrapping_add(0x9e37_79b9), high.wrapping_add(0xbb67_ae85)];
    }
    [a, b, c, d]
}

impl Engine {
    pub fn xorwow(seed: u64) -> Self {
        let low = (seed as u32 ^ 0xaad2_6b49).wrapping_mul(1099087573);
        let high = ((seed >> 32) as u32 ^ 0xf7dc_efdd).wrapping_mul(2591861531);
        let add = u32::wrapping_add;
        let words = [
            add(low, 123456789),
            low ^ 362436069,
            add(high, 521288629),
            high ^ 88675123,
            add(low, 5783321),
        ];
        Self::Xorwow(words, add(add(low, high), 6615241))
    }

    pub fn mrg(seed: u64) -> Self {
        let halves = [seed & 0xffff_ffff ^ 0x5555_5555, seed >> 32 ^ 0xaaaa_aaaa];
        let [x, y] = if seed == 0 { [1, 1] } else { halves };
        let [m1, m2] = MRG_MODULI;
        Self::Mrg([[x, y, x].map(|it| it * 12345 % m1), [y, x, y].map(|it| it * 12345 % m2)])
    }

    pub fn philox(seed: u64) -> Self {
        Self::Philox { key: seed, subsequence: 0, used: 0 }
    }

    /// Takes 2^`power` steps.
    fn jump(&mut self, power: usize) {
        match self {
            Self::Xorwow(words, counter) => {
                *words = transform(&XORWOW_JUMPS[power], *words);
                *counter = counter.wrapping_add(XORWOW_INCREMENT.unbounded_shl(power as u32));
            }
            Self::Mrg(halves) => {
                let jump = &MRG_JUMPS[power];
                *halves = [0, 1].map(|half| combine(&jump[half], halves[half], MRG_MODULI[half]));
            }
            Self::Philox { used, .. } => *used = used.wrapping_add(1 << power),
        }
    }

    pub fn skip(&mut self, steps: u64) {
        (0..64).filter(|power| steps >> power & 1 == 1).for_each(|power| self.jump(power));
    }

    /// The same place in the next subsequence.
    pub fn neighbour(mut self) -> Self {
        match &mut self {
            Self::Xorwow(..) => self.jump(XORWOW_SPACING),
            Self::Mrg(_) => self.jump(MRG_SPACING),
            Self::Philox { subsequence, .. } => *subsequence += 1,
        }
        self
    }

    /// MRG32k3a's words run from 1 to its first modulus.
    pub fn next_word(&mut self) -> u32 {
        match self {
            Self::Xorwow(words, counter) => {
                (*words, *counter) = (shift(*words), counter.wrapping_add(XORWOW_INCREMENT));
                words[4].wrapping_add(*counter)
            }
            Self::Mrg(_) => {
                self.jump(0);
                let Self::Mrg([[.., x], [.., y]]) = *self else { unreachable!() };
                (if x > y { x - y } else { x + MRG_MODULI[0] - y }) as u32
            }
            Self::Philox { key, subsequence, used } => {
                let word = philox(*key, *subsequence, *used / 4)[(*used % 4) as usize];
                *used = used.wrapping_add(1);
                word
            }
        }
    }
}
