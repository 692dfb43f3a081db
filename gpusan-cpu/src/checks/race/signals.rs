//! Signals with no fence: what would be ordered if every strong write released.
//!
//! They order nothing. But they tell code that hands data over by a bare flag, as much `volatile` code
//! does, from code in which nothing connects the two threads. Since that only softens a verdict, they
//! are followed for whole warps.
//!
//! Only a race asks what a warp has heard. So signals are merely logged, and are followed when a race
//! asks or the log has grown long. A block's signals through shared memory are dropped at its next
//! barrier, unless one through global memory has come after them.

use std::sync::Mutex;

use rustc_hash::FxHashMap;

use super::clock::{Joiner, VectorClock};
use super::order::{Epoch, Released};
use crate::lock;
use crate::registers::{Lanes, per_lane};

/// How many events a block and a launch put off. Each takes 16 bytes.
const LONGEST_BLOCK_LOG: usize = 1 << 20;
const LONGEST_GRID_LOG: usize = 1 << 22;

/// A warp's strong access to one address. It receives before it sends.
#[derive(Clone, Copy, PartialEq)]
pub struct WarpSignal {
    pub address: u64,
    pub warp: u8,
    pub is_global: bool,
    /// It is a poll, a relaxed load or an atomic whose value is used.
    pub receives: bool,
    pub sends: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum SignalEvent {
    /// The events that follow are this block's.
    Block(u32),
    /// The block's time, and that of its last barrier. A warp that sends tells what it did before the
    /// one, and what its block did before the other.
    Time {
        clock: u32,
        floor: u32,
    },
    Signal(WarpSignal),
    /// A warp arrives at a barrier for part of the block, which counts as a signal to all of it.
    Arrive(u8),
    Barrier {
        is_whole: bool,
    },
    End,
}

/// The accesses that signals have told of.
#[derive(Clone, Default)]
struct HeardOf {
    /// For each warp of the listener's block, the time before which it has heard of them.
    near: Lanes<u32>,
    /// What has come through global memory. A block's times are the lanes under its number.
    far: VectorClock,
}

impl HeardOf {
    #[inline(always)]
    fn join(&mut self, other: &HeardOf) {
        self.near = per_lane(|warp| self.near[warp].max(other.near[warp]));
        self.far.join(&other.far);
    }

    fn tells_of(&self, earlier: Epoch, listener: u32) -> bool {
        let (block, warp) = (earlier.block, usize::from(earlier.warp));
        block == listener && earlier.clock < self.near[warp]
            || self.far.lanes_past(block.into(), earlier.clock) >> warp & 1 == 1
    }
}

/// What a block's signals have come to.
#[derive(Default)]
struct Listeners {
    clock: u32,
    floor: u32,
    /// Through the block's shared memory.
    sent: FxHashMap<u64, HeardOf>,
    /// What each warp has heard of, up to the last warp that has signalled.
    heard: Vec<HeardOf>,
    /// What any of them had heard of at a barrier.
    common: HeardOf,
    /// A warp's lanes mostly send the same to their words of global memory, and receive the same from
    /// them. So these are what a warp has just sent, and what one received last.
    last_sent: Option<(u8, Joiner)>,
    last_received: (u8, VectorClock),
}

impl Listeners {
    fn follow(&mut self, block: u32, event: SignalEvent, through_global: &mut Released) {
        match event {
            SignalEvent::Signal(signal) => {
                let warps = self.heard.len().max(usize::from(signal.warp) + 1);
                self.heard.resize_with(warps, HeardOf::default);
                if signal.is_global {
                    return self.pass_global(block, signal, through_global);
                }
                self.pass_shared(signal);
            }
            SignalEvent::Time { clock, floor } => (self.clock, self.floor) = (clock, floor),
            SignalEvent::Arrive(warp) => self.common.near[usize::from(warp)] = self.clock,
            SignalEvent::Barrier { is_whole } => {
                self.heard.drain(..).for_each(|heard| self.common.join(&heard));
                if is_whole {
                    self.sent.clear();
                }
            }
            SignalEvent::Block(_) | SignalEvent::End => {}
        }
        self.last_sent = None;
    }

    fn pass_shared(&mut self, WarpSignal { address, warp, receives, sends, .. }: WarpSignal) {
        let (heard, sent) = (&mut self.heard[usize::from(warp)], self.sent.entry(address));
        let sent = sent.or_default();
        if receives {
            heard.join(sent);
        }
        if sends {
            sent.join(heard);
            sent.near[usize::from(warp)] = self.clock;
        }
    }

    fn pass_global(&mut self, block: u32, signal: WarpSignal, sent: &mut Released) {
        let WarpSignal { address, warp, receives, sends, .. } = signal;
        let heard = &mut self.heard[usize::from(warp)];
        if receives
            && let Some(past) = sent.get(&address)
            && !(warp == self.last_received.0 && past.is_same(&self.last_received.1))
        {
            (self.last_received, self.last_sent) = ((warp, past.clone()), None);
            heard.far.join(past);
        }
        if sends {
            self.last_sent.take_if(|(sender, _)| *sender != warp);
            let (_, told) = self.last_sent.get_or_insert_with(|| {
                let mut news = heard.clone();
                news.join(&self.common);
                news.near[usize::from(warp)] = self.clock;
                news.far.raise_each(block.into(), &news.near.map(|time| time.max(self.floor)));
                (warp, Joiner::new(news.far))
            });
            told.join_into(sent.entry(address).or_default());
        }
    }
}

#[derive(Default)]
struct SignalLog {
    /// The events that have not been followed yet. The first names a block.
    log: Vec<SignalEvent>,
    through_global: Released,
    blocks: FxHashMap<u32, Listeners>,
}

impl SignalLog {
    fn catch_up(&mut self) {
        for events in self.log.chunk_by(|_, next| !matches!(next, SignalEvent::Block(_))) {
            let SignalEvent::Block(block) = events[0] else {
                unreachable!("a block's name comes first")
            };
            let listeners = self.blocks.entry(block).or_default();
            for &event in &events[1..] {
                listeners.follow(block, event, &mut self.through_global);
            }
            if events.last() == Some(&SignalEvent::End) {
                self.blocks.remove(&block);
            }
        }
        self.log.clear();
    }
}

#[derive(Default)]
pub struct GridSignals(Mutex<SignalLog>);

/// The events of a block that its launch has not been given yet.
#[derive(Default)]
pub struct BlockSignals {
    block: u32,
    log: Vec<SignalEvent>,
    /// Whether the launch has been given any.
    is_known: bool,
}

impl BlockSignals {
    /// Makes them those of a block that is about to start.
    pub fn restart(&mut self, block: u64, grid: &GridSignals) {
        self.log.clear();
        if self.is_known {
            self.log.push(SignalEvent::End);
            self.hand_over(&mut lock(&grid.0));
        }
        (self.block, self.is_known) = (block as u32, false);
    }

    /// Comes before the signals that send, and before an arrival.
    pub fn set_time(&mut self, (clock, floor): (u32, u32)) {
        self.log.push(SignalEvent::Time { clock, floor });
    }

    #[inline(always)]
    pub fn add(&mut self, signal: WarpSignal) {
        self.log.push(SignalEvent::Signal(signal));
    }

    /// Ends an access. Other blocks may hear of one to global memory.
    pub fn end_access(&mut self, is_global: bool, grid: &GridSignals) {
        if is_global && !self.log.is_empty() || self.log.len() > LONGEST_BLOCK_LOG {
            self.hand_over(&mut lock(&grid.0));
        }
    }

    pub fn arrive(&mut self, warp: usize, grid: &GridSignals) {
        self.log.push(SignalEvent::Arrive(warp as u8));
        self.end_access(false, grid);
    }

    pub fn pass_barrier(&mut self, is_whole: bool) {
        // Each warp now knows all that any did or had heard of, so the ways between them add nothing.
        if is_whole {
            self.log.clear();
        }
        if self.is_known || !self.log.is_empty() {
            self.log.push(SignalEvent::Barrier { is_whole });
        }
    }

    /// Whether signals have led to this warp from an access that no barrier orders before it.
    pub fn has_heard(&mut self, warp: usize, earlier: Epoch, grid: &GridSignals) -> bool {
        if !self.is_known && self.log.is_empty() {
            return false;
        }
        let signals = &mut *lock(&grid.0);
        self.hand_over(signals);
        signals.catch_up();
        let Listeners { heard, common, .. } = &signals.blocks[&self.block];
        heard.get(warp).into_iter().chain([common]).any(|news| news.tells_of(earlier, self.block))
    }

    fn hand_over(&mut self, signals: &mut SignalLog) {
        self.is_known = true;
        signals.log.push(SignalEvent::Block(self.block));
        signals.log.append(&mut self.log);
        if signals.log.len() > LONGEST_GRID_LOG {
            signals.catch_up();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;
    use crate::random::SplitMix;

    /// Accesses, as a block, a warp and a time.
    type Accesses = BTreeSet<(u32, u8, u32)>;

    #[derive(Default)]
    struct ModelBlock {
        signals: BlockSignals,
        clock: u32,
        floor: u32,
        heard: [Accesses; 3],
    }

    #[test]
    fn a_warp_hears_of_what_a_plain_model_says() {
        let mut random = SplitMix::new(7);
        for _ in 0..100 {
            let (grid, mut made) = (GridSignals::default(), Accesses::new());
            let mut sent = BTreeMap::<_, Accesses>::new();
            let mut blocks: [ModelBlock; 3] = Default::default();
            blocks.iter_mut().zip(0..).for_each(|(it, number)| it.signals.restart(number, &grid));
            for _ in 0..150 {
                let (block, warp) = (random.below(3) as u32, random.below(3) as u8);
                let ModelBlock { signals, clock, floor, heard } = &mut blocks[block as usize];
                made.insert((block, warp, *clock));
                let is_told = |it: &&(_, _, _)| it.0 == block && (it.1 == warp || it.2 < *floor);
                let deeds = Accesses::from_iter(made.iter().filter(is_told).copied());
                match random.below(16) {
                    0 => {
                        for &(other, warp_then, time) in &made {
                            let earlier = Epoch { block: other, warp: warp_then, clock: time };
                            assert!(
                                other == block && time < *floor
                                    || signals.has_heard(warp.into(), earlier, &grid)
                                        == heard[warp as usize].contains(&(other, warp_then, time))
                            );
                        }
                    }
                    1 => {
                        *clock += 1;
                        signals.set_time((*clock, *floor));
                        signals.arrive(warp.into(), &grid);
                        heard.iter_mut().for_each(|heard| heard.extend(&deeds));
                    }
                    choice @ (2 | 3) => {
                        *clock += 1;
                        *floor = if choice == 2 { *clock } else { *floor };
                        signals.pass_barrier(choice == 2);
                        let all = heard.iter().flatten().copied().collect();
                        heard.fill(all);
                    }
                    _ => {
                        let [is_global, receives, sends] = [3, 2, 2].map(|n| random.below(n) == 0);
                        *clock += 1;
                        signals.set_time((*clock, *floor));
                        for address in [random.below(4), random.below(4)] {
                            signals.add(WarpSignal { address, warp, is_global, receives, sends });
                            let word = sent.entry((address, (!is_global).then_some(block)));
                            let (word, heard) = (word.or_default(), &mut heard[warp as usize]);
                            heard.extend(word.iter().filter(|_| receives));
                            word.extend(heard.union(&deeds).filter(|_| sends));
                        }
                        signals.end_access(is_global, &grid);
                    }
                }
            }
        }
    }
}
