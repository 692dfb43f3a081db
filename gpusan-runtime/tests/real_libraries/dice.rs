//! Seeded choices.

pub fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    value ^ value >> 27
}

pub struct Dice(u64);

impl Dice {
    pub fn new(seed: &str) -> Self {
        Self(seed.bytes().fold(0, |state, byte| mix(state ^ u64::from(byte))))
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = mix(self.0);
        (self.0 >> 20) as usize % limit
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Now and then one of `odd`, so that most calls pass no limit or just one.
    pub fn mostly<T: Copy>(&mut self, usual: &[T], odd: &[T]) -> T {
        if self.one_in(12) { self.pick(odd) } else { self.pick(usual) }
    }
}
