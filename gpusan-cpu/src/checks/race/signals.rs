//! Signals with no fence: what would be ordered if every strong write released.
//!
//! They order nothing. But they tell code that hands data over by a bare flag, as much `volatile` code
//! does, from code in which nothing connects the two threads. Since that only softens a verdict, they
//! are followed for whole warps.

use std::sync::Mutex;

use super::clock::{Joiner, VectorClock};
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
    /// A warp's lanes mostly send the same to their words, and receive the same from them. So these are
    /// the parts of what was sent last with their join, and what a warp received last.
    last_sent: ([VectorClock; 3], Joiner),
    last_received: (usize, VectorClock),
}

impl BlockSignals {
    /// A strong write by a warp that has done `deeds`. `grid` is given for global memory.
    pub fn send(
        &mut self,
        warp: usize,
        address: u64,
        deeds: &VectorClock,
        grid: Option<&GridSignals>,
    ) {
        let nothing = VectorClock::default();
        let parts = [self.heard.get(warp).unwrap_or(&nothing), &self.common, deeds];
        if !parts.iter().zip(&self.last_sent.0).all(|(part, last)| part.is_same(last)) {
            let mut past = VectorClock::default();
            parts.iter().for_each(|part| past.join(part));
            self.last_sent = (parts.map(VectorClock::clone), Joiner::new(past));
        }
        let mut in_grid = grid.map(|grid| lock(&grid.0));
        let sent = in_grid.as_deref_mut().unwrap_or(&mut self.sent).entry(address).or_default();
        self.last_sent.1.join_into(sent);
    }

    /// A poll, a relaxed load or an atomic whose value is used.
    pub fn receive(&mut self, warp: usize, address: u64, grid: Option<&GridSignals>) {
        let in_grid = grid.map(|grid| lock(&grid.0));
        if let Some(past) = in_grid.as_deref().unwrap_or(&self.sent).get(&address)
            && !(warp == self.last_received.0 && past.is_same(&self.last_received.1))
        {
            self.last_received = (warp, past.clone());
            self.heard.resize_with(self.heard.len().max(warp + 1), VectorClock::default);
            self.heard[warp].join(past);
        }
    }

    pub fn pass_barrier(&mut self) {
        self.heard.drain(..).for_each(|heard| self.common.join(&heard));
    }

    /// A warp arrives at a barrier for part of the block, which counts as a signal to all of it.
    pub fn arrive(&mut self, deeds: &VectorClock) {
        self.common.join(deeds);
    }

    /// Whether signals have led from an earlier access to this warp.
    pub fn has_heard(&self, warp: usize, earlier: Epoch) -> bool {
        self.heard.get(warp).into_iter().chain([&self.common]).any(|heard| earlier.is_in(heard))
    }
}
