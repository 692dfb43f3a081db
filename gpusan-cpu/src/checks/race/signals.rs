//! Signals with no fence: what would be ordered if every strong write released.
//!
//! They order nothing. But they tell code that hands data over by a bare flag, as much `volatile` code
//! does, from code in which nothing connects the two threads. Since that only softens a verdict, they
//! are followed for whole warps.

use std::sync::Mutex;

use super::clock::VectorClock;
use super::order::{Epoch, Released};
use crate::lock;

#[derive(Default)]
pub struct GridSignals(Mutex<Released>);

#[derive(Default)]
pub struct BlockSignals {
    /// Through the block's shared memory.
    sent: Released,
    /// What each warp has heard of, up to the last warp that has heard anything.
    heard: Vec<VectorClock>,
    /// What any of them had heard of at a barrier.
    common: VectorClock,
}

impl BlockSignals {
    /// A strong write by a thread with this `past`. `grid` is given for global memory.
    pub fn send(
        &mut self,
        warp: usize,
        address: u64,
        mut past: VectorClock,
        grid: Option<&GridSignals>,
    ) {
        self.heard_by(warp).for_each(|heard| past.join(heard));
        let mut in_grid = grid.map(|grid| lock(&grid.0));
        in_grid.as_deref_mut().unwrap_or(&mut self.sent).entry(address).or_default().join(&past);
    }

    /// A poll, a relaxed load or an atomic whose value is used.
    pub fn receive(&mut self, warp: usize, address: u64, grid: Option<&GridSignals>) {
        let in_grid = grid.map(|grid| lock(&grid.0));
        if let Some(past) = in_grid.as_deref().unwrap_or(&self.sent).get(&address) {
            self.heard.resize_with(self.heard.len().max(warp + 1), VectorClock::default);
            self.heard[warp].join(past);
        }
    }

    pub fn pass_barrier(&mut self) {
        self.heard.drain(..).for_each(|heard| self.common.join(&heard));
    }

    /// Whether signals have led from what a lane did at an earlier time to this warp.
    pub fn has_heard(&self, warp: usize, earlier: Epoch, lane: usize) -> bool {
        self.heard_by(warp).any(|heard| earlier.is_in(heard, lane))
    }

    fn heard_by(&self, warp: usize) -> impl Iterator<Item = &VectorClock> {
        self.heard.get(warp).into_iter().chain([&self.common])
    }
}
