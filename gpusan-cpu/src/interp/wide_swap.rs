//! `atom.exch` and `atom.cas` on 16 bytes, as a strong load and a strong store for one lane at a time.

use std::sync::Mutex;

use super::machine::Machine;
use crate::lock;
use crate::program::{Value, WideSwap};
use crate::registers::{LaneMask, lanes_in};

/// Keeps other workers' swaps from coming between the two.
static SWAPPING: Mutex<()> = Mutex::new(());

impl Machine<'_> {
    pub fn swap_wide(&mut self, swap: &WideSwap, lanes: LaneMask) {
        let _alone = lock(&SWAPPING);
        for lane in lanes_in(lanes) {
            self.load(&swap.load, 1 << lane);
            let value = |half: &Value| half.get(&self.cx.registers, lane);
            let old = swap.load.parts.iter().flatten().map(value);
            if swap.expected.is_none_or(|expected| old.eq(expected.iter().map(value))) {
                self.store(&swap.store, 1 << lane);
            }
        }
    }
}
