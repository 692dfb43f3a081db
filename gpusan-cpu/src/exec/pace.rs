//! How long a warp's turn lasts, and what it shows of whether the launch is getting anywhere.

use super::locate::Request;
use super::machine::{Machine, Next, Turn};
use super::paths::Place;
use super::warp::{Group, merge_into};
use crate::program::Pc;
use crate::registers::{LaneMask, lanes_in};

/// How many times a warp may jump backwards before others get a turn.
const FUEL: i32 = 16 * 1024;
/// A warp that reads the same word again gives way after a few more tries.
const POLL_COST: i32 = FUEL / 2;
/// A block that has looked for a signal may be waiting for another, in a way that is no plain poll.
const LISTENING_COST: i32 = 64;

/// A loop that has run off its buffer gets zeros for ever, where a card would have stopped it.
const MOST_FAULTS: u64 = 1 << 17;

#[derive(Clone, Copy, Default)]
pub struct Pace {
    /// Its bad accesses, and the branches that their zeros have decided.
    pub faults: u64,
    spent: i32,
    turns: u32,
    /// What the last read that may be a poll looked at, and whether one has repeated since a jump.
    last_poll: (Pc, u64),
    pub is_polling: bool,
    pub last_observation: Place,
    /// What it has done in this turn.
    has_observed: bool,
    pub has_read_clock: bool,
}

/// What has happened since global memory last changed, as far as a hang is concerned.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    /// Memory changed, or something else did that no hash of a block's state would show.
    pub has_changed: bool,
    pub reads_global_memory: bool,
    pub reads_host_visible_memory: bool,
    /// The words that strong reads looked at, and that atomics without a result changed, as
    /// [`word_bits`]. A count of retries that nothing reads is no change.
    observed: u64,
    counted: u64,
}

impl Activity {
    /// Plain reads are too many to follow by word, so one may have seen any count.
    #[inline(always)]
    pub fn note_plain_read(&mut self) {
        self.observed = u64::MAX;
    }

    pub fn is_moving(&self) -> bool {
        self.has_changed || self.observed & self.counted != 0
    }
}

/// A bit for each word that the lanes touch. Words that lie 256 bytes apart share theirs.
fn word_bits(request: &Request, lanes: LaneMask) -> u64 {
    let words = (1u64 << request.access.size.div_ceil(4)) - 1;
    lanes_in(lanes)
        .fold(0, |bits, lane| bits | words.rotate_left((request.addresses[lane] / 4) as u32))
}

impl Machine<'_, '_> {
    /// Notes a strong read whose value is used. `may_poll` says that it changed nothing.
    pub fn note_observation(&mut self, request: &Request, lanes: LaneMask, may_poll: bool) {
        self.warp.pace.last_observation = self.here();
        let pace = &mut self.warp.pace;
        (self.block.has_observed, pace.has_observed) = (true, true);
        self.worker.activity.observed |= word_bits(request, lanes);
        if may_poll {
            let poll = (self.pc, request.addresses[lanes.trailing_zeros() as usize]);
            pace.is_polling |= std::mem::replace(&mut pace.last_poll, poll) == poll;
        }
    }

    /// Notes that an atomic changed global memory.
    pub fn note_update(&mut self, request: &Request, lanes: LaneMask) {
        if request.access.observes || !self.grid.is_serial() {
            self.worker.activity.has_changed = true;
        } else {
            self.worker.activity.counted |= word_bits(request, lanes);
        }
    }

    /// Ends the turn, with `group` to go on after the warp's other lanes.
    pub fn give_way(&mut self, group: Group, is_polling: bool) -> Next {
        merge_into(&mut self.warp.groups.aside, group);
        Next::Stop(Turn::Yielded { is_polling })
    }

    #[inline(always)]
    pub fn pay_for_jump(&mut self, target: Pc, lanes: LaneMask) -> Next {
        match (target <= self.pc).then(|| self.burn_fuel()).flatten() {
            Some(_) if self.warp.pace.faults >= MOST_FAULTS => self.give_up_on(lanes),
            Some(is_polling) => self.give_way(self.group_at(target, lanes), is_polling),
            None => Next::Continue,
        }
    }

    #[cold]
    fn give_up_on(&mut self, lanes: LaneMask) -> Next {
        self.grid.aftermath.note_derailment();
        self.warp.derailed |= lanes;
        self.exit(lanes)
    }

    /// Uses up fuel, and says whether it has run out, and if so whether by polling.
    #[inline(always)]
    pub fn burn_fuel(&mut self) -> Option<bool> {
        let is_polling = std::mem::take(&mut self.warp.pace.is_polling);
        self.warp.pace.spent += if is_polling {
            POLL_COST
        } else if self.block.has_observed && self.grid.program.traits.communicates {
            LISTENING_COST
        } else {
            1
        };
        (self.warp.pace.spent >= FUEL).then(|| {
            self.refuel();
            is_polling
        })
    }

    fn refuel(&mut self) {
        let Pace { has_observed, has_read_clock, turns, .. } = self.warp.pace;
        let activity = &mut self.worker.activity;
        // A whole turn spent watching the clock is a delay that will end.
        activity.has_changed |= has_read_clock && !has_observed;
        // Turns of one length could always end while a lock is held, and starve the other threads.
        // A stalled launch needs them equal, so that its states repeat.
        let varies = activity.is_moving() && has_observed && self.grid.is_serial();
        let scatter = (turns.wrapping_mul(0x9e37_79b9) >> 16) as i32 % FUEL;
        let spent = if varies { scatter - POLL_COST / 2 } else { 0 };
        let (has_observed, has_read_clock, turns) = (false, false, turns.wrapping_add(1));
        self.warp.pace = Pace { spent, turns, has_observed, has_read_clock, ..self.warp.pace };
    }
}
