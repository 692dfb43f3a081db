//! How long a warp's turn lasts, and what it shows of whether the launch is getting anywhere.
//!
//! Each jump backwards burns fuel. When that runs out the warp gives way, so a warp that spins cannot
//! starve the one that it waits for. Fuel is counted in jumps, so no schedule depends on a timer.

use gpusan_core::Kind;
use gpusan_core::fault::{Fault, Gap};

use super::machine::{Machine, Next, TurnEnd};
use super::warp::merge_into;
use crate::launch::paths::{LaneGroup, ProgramPoint};
use crate::memory::access::{AccessBacking, ObjectAccess, WarpAccess};
use crate::program::{Pc, Strength};
use crate::registers::{LaneMask, first_lane, lanes_in};

/// How many times a warp may jump backwards before others get a turn.
const FUEL: i32 = 16 * 1024;
/// A warp that reads the same word again gives way after a few more tries.
const POLL_COST: i32 = FUEL / 2;
/// A block that has looked for a signal may be waiting for another, in a way that is no plain poll.
const LISTENING_COST: i32 = 64;

/// A loop that has run off its buffer gets zeros for ever, where a card would have stopped it.
const MOST_BAD_STEPS: u64 = 1 << 17;

#[derive(Clone, Copy, Default)]
pub struct Fuel {
    spent: i32,
    turns: u32,
    /// The last strong read whose value was used.
    pub last_observation: ProgramPoint,
    /// The operation and the address of the last such read that changed nothing.
    last_poll: (Pc, u64),
    /// Whether the warp has repeated such a read, or slept, since its last jump.
    pub is_polling: bool,
    /// What it has done in this turn.
    has_observed: bool,
    pub has_read_clock: bool,
    /// The same for its last turn.
    had_observed: bool,
}

impl Fuel {
    /// Whether the warp has lately looked at memory that others may change.
    pub fn is_listening(&self) -> bool {
        self.has_observed || self.had_observed
    }
}

/// The signs that a block may be waiting for another.
#[derive(Default)]
pub struct WaitSigns {
    /// Whether any thread has used what a strong read gave.
    pub has_observed: bool,
    /// Whether it has used up a turn. Only then is it worth asking if a store changes anything.
    pub has_paused: bool,
    pub stage: Stage,
}

/// Where a block stands with its [head start](super::head_start).
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Stage {
    Ahead,
    /// A warp has come to the end of it.
    AtSignal,
    #[default]
    InTurn,
}

/// What a worker has done since global memory last changed, as far as a hang is concerned.
#[derive(Clone, Copy, Default)]
pub struct WorkerActivity {
    /// Memory changed, or something else did that no hash of a block's state would show.
    pub has_changed: bool,
    pub reads_global_memory: bool,
    pub reads_host_visible_memory: bool,
    /// The words that strong reads looked at, and that atomics without a result changed, as
    /// [`word_bits`]. A count of retries that nothing reads is no change.
    observed: u64,
    counted: u64,
    /// Where a warp last stored, to say what a long launch is doing.
    pub last_store: ProgramPoint,
}

impl WorkerActivity {
    pub fn restart(&mut self) {
        *self = Self { last_store: self.last_store, ..Self::default() };
    }

    #[inline(always)]
    pub fn note_read(&mut self, part: &ObjectAccess) {
        let AccessBacking::Global { object, .. } = part.backing else { return };
        // Plain reads are too many to follow by word, so one may have seen any count.
        if part.access.class.strength == Strength::Plain {
            self.observed = u64::MAX;
        }
        self.reads_global_memory = true;
        self.reads_host_visible_memory |= object.description.kind.is_host_visible();
    }

    pub fn is_moving(&self) -> bool {
        self.has_changed || self.observed & self.counted != 0
    }
}

/// A bit for each word that the lanes touch. Words that lie 256 bytes apart share theirs.
fn word_bits(request: &WarpAccess, lanes: LaneMask) -> u64 {
    let words = (1u64 << request.access.size.div_ceil(4)) - 1;
    lanes_in(lanes)
        .fold(0, |bits, lane| bits | words.rotate_left((request.addresses[lane] / 4) as u32))
}

impl Machine<'_> {
    /// Notes a strong read whose value is used. `may_poll` says that it changed nothing.
    pub fn note_observation(&mut self, request: &WarpAccess, lanes: LaneMask, may_poll: bool) {
        let fuel = &mut self.warp.fuel;
        if may_poll {
            let poll = (self.cx.pc, request.addresses[first_lane(lanes)]);
            fuel.is_polling |= std::mem::replace(&mut fuel.last_poll, poll) == poll;
        }
        (fuel.last_observation, fuel.has_observed) = (self.cx.here(), true);
        (self.waiting.has_observed, self.cx.worker.has_observed) = (true, true);
        self.activity.observed |= word_bits(request, lanes);
    }

    /// Notes that the staging buffer is about to be stored to global memory.
    #[inline(always)]
    pub fn note_store(&mut self, part: &ObjectAccess) {
        if self.activity.has_changed || !self.waiting.has_paused {
            self.activity.has_changed = true;
        } else {
            let (bytes, staging) = (self.cx.scratch.bytes(part.backing), &self.cx.worker.staging);
            self.activity.has_changed =
                !part.runs().all(|run| staging.equals(bytes, run, u128::MAX));
        }
    }

    /// Notes that an atomic changed global memory.
    pub fn note_update(&mut self, request: &WarpAccess, lanes: LaneMask) {
        if request.access.observes || !self.cx.grid.is_serial() {
            self.activity.has_changed = true;
        } else {
            self.activity.counted |= word_bits(request, lanes);
        }
    }

    /// Ends the turn, with `group` to go on after the warp's other lanes.
    pub fn give_way(&mut self, group: LaneGroup, is_polling: bool) -> Next {
        merge_into(&mut self.warp.groups.aside, group);
        Next::Stop(TurnEnd::Yielded { is_polling })
    }

    /// Ends the warp's head start, if it is in one.
    pub fn await_turn(&mut self, lanes: LaneMask) -> Next {
        if self.waiting.stage == Stage::InTurn {
            return Next::Continue;
        }
        self.waiting.stage = Stage::AtSignal;
        self.resume_at(self.cx.pc + 1, lanes);
        Next::Stop(TurnEnd::Yielded { is_polling: false })
    }

    /// Gives way in a loop, or ends its lanes if only faults keep it going. The rest of their work
    /// then goes unchecked, which is reported as following from those faults.
    pub fn pause_loop(&mut self, group: LaneGroup, is_polling: bool) -> Next {
        if self.cx.poison.bad_steps < MOST_BAD_STEPS {
            return self.give_way(group, is_polling);
        }
        self.cx.poison(group.lanes, self.cx.poison.last_bad_access);
        self.cx.report(self.cx.here(), Kind::Unchecked, group.lanes, |_| {
            let what = "bad accesses in one warp's loops".into();
            Fault::Unchecked(Gap::Limit { what, limit: MOST_BAD_STEPS })
        });
        self.exit(group.lanes)
    }

    /// Uses up fuel, and says whether it has run out, and if so whether by polling.
    #[inline(always)]
    pub fn burn_fuel(&mut self) -> Option<bool> {
        let is_polling = std::mem::take(&mut self.warp.fuel.is_polling);
        self.warp.fuel.spent += if is_polling {
            POLL_COST
        } else if self.waiting.has_observed && self.cx.grid.program.traits.communicates {
            LISTENING_COST
        } else {
            1
        };
        (self.warp.fuel.spent >= FUEL).then(|| {
            self.refuel();
            is_polling
        })
    }

    fn refuel(&mut self) {
        let Fuel { has_observed, has_read_clock, turns, .. } = self.warp.fuel;
        // A whole turn spent watching the clock is a delay that will end.
        self.activity.has_changed |= has_read_clock && !has_observed;
        // Turns of one length could always end while a lock is held, and starve the other threads.
        // A stalled launch needs them equal, so that its states repeat.
        let varies = self.activity.is_moving() && has_observed && self.cx.grid.is_serial();
        let scatter = (turns.wrapping_mul(0x9e37_79b9) >> 16) as i32 % FUEL;
        let spent = if varies { scatter - POLL_COST / 2 } else { 0 };
        self.warp.fuel.had_observed = has_observed;
        let (has_observed, has_read_clock, turns) = (false, false, turns.wrapping_add(1));
        self.warp.fuel = Fuel { spent, turns, has_observed, has_read_clock, ..self.warp.fuel };
    }
}
