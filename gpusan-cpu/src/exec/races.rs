//! Shows accesses to the race histories, and words what they find.

use std::cmp::Reverse;

use gpusan_core::Kind;
use gpusan_core::fault::{Access as Described, AccessMode, Fault, Missing};

use super::faults::{FaultKey, Rank, Reach};
use super::grid::Thread;
use super::locate::{Memory, Part, Request};
use super::machine::Machine;
use crate::address::{SHARED_WINDOW, Tag};
use crate::memory::bytes::Bytes;
use crate::memory::objects::Object;
use crate::memory::runs::{Run, Runs, runs};
use crate::program::{Access, Strength};
use crate::race::conflict;
use crate::race::global::GlobalHistory;
use crate::race::history::{Accessor, LINE, Record};
use crate::registers::{Lanes, WARP, narrowed};

/// One of a race's two accesses.
#[derive(Clone, Copy)]
pub struct Side {
    pub by: Accessor,
    pub thread: Thread,
}

pub struct Race {
    /// The running thread's comes first.
    pub sides: [Side; 2],
    pub object: Tag,
    pub offset: i64,
    pub same_value: bool,
    pub is_unawaited_copy: bool,
    pub threads: u32,
}

impl Machine<'_, '_> {
    #[inline(always)]
    pub fn accessor(&self, access: &Access, part: &Part) -> Accessor {
        let is_global = matches!(part.memory, Memory::Global { .. });
        let class = if is_global { access.class.in_global_memory() } else { access.class };
        let observes = access.observes && class.strength != Strength::Volatile;
        Accessor {
            site: self.place_of(access.site),
            class,
            size: access.size,
            observes,
            in_place: access.in_place,
        }
    }

    /// Checks a run in global memory. `perform` gets each piece while no other worker can touch it,
    /// so that the history is in the order in which things happened.
    #[inline(always)]
    pub fn check_global(
        &mut self,
        access: &Access,
        part: &Part,
        object: &Object,
        history: &GlobalHistory,
        run: Run,
        mut perform: impl FnMut(&mut Self, Run),
    ) {
        let (by, skew) = (self.accessor(access, part), object.skew());
        for piece in (Run { offset: run.offset + skew, ..run }).lines() {
            let mut page = history.page(piece.offset);
            let view = self.warp.view(&self.block.order);
            page.visit(by, piece, &view, &mut self.worker.conflicts);
            let piece = Run { offset: piece.offset - skew, ..piece };
            self.report_conflicts(by, part, piece, skew);
            perform(self, piece);
        }
    }

    /// Checks a run that lies within one line of shared memory.
    #[inline(always)]
    pub fn visit_shared(&mut self, by: Accessor, part: &Part, piece: Run) {
        let view = self.warp.view(&self.block.order);
        let (line, record) = ((piece.offset / LINE) as usize, Record::new(by, view.now, piece));
        self.block.history.history.visit(line, record, &view, &mut self.worker.conflicts);
        self.report_conflicts(by, part, piece, 0);
    }

    /// Starts on an access to shared memory, and says who makes it if its runs must be visited.
    #[inline(always)]
    pub fn enter_shared(
        &mut self,
        request: &Request,
        part: &Part,
        offsets: &Lanes<u64>,
        index: usize,
    ) -> Option<Accessor> {
        if !self.grid.launch.checks.race || Some(index) == self.grid.objects.reserved {
            return None;
        }
        let (by, now) =
            (self.accessor(request.access, part), self.warp.view(&self.block.order).now);
        if self.block.in_flight.any() {
            self.check_copies_in_flight(by, part, offsets);
        }
        (!self.block.history.try_log(index, by, now, || narrowed(offsets), part.lanes))
            .then_some(by)
    }

    #[inline(always)]
    pub fn check_shared(
        &mut self,
        request: &Request,
        part: &Part,
        offsets: &Lanes<u64>,
        index: usize,
    ) {
        if let Some(by) = self.enter_shared(request, part, offsets, index) {
            for run in runs(offsets, part.lanes, by.size) {
                for piece in run.lines() {
                    self.visit_shared(by, part, piece);
                }
            }
        }
    }

    #[inline(always)]
    pub fn write_shared(
        &mut self,
        request: &Request,
        part: &Part,
        offsets: &Lanes<u64>,
        runs: Runs,
        index: usize,
    ) {
        let by = self.enter_shared(request, part, offsets, index);
        for run in runs {
            for piece in run.lines() {
                if let Some(by) = by {
                    self.visit_shared(by, part, piece);
                }
                self.block
                    .shared
                    .bytes()
                    .write(piece.offset, &self.worker.staging.data[piece.staged()]);
            }
        }
    }

    #[inline(always)]
    fn report_conflicts(&mut self, by: Accessor, part: &Part, piece: Run, skew: u64) {
        let lanes_collide = !piece.is_spread
            && !piece.lanes.is_power_of_two()
            && conflict(by.class, by.class, true);
        if lanes_collide || !self.worker.conflicts.is_empty() {
            self.report_races(by, part, piece, skew, lanes_collide);
        }
    }

    /// A store is checked before it is made, so memory still holds the other side's value.
    #[cold]
    fn report_races(
        &mut self,
        by: Accessor,
        part: &Part,
        piece: Run,
        skew: u64,
        lanes_collide: bool,
    ) {
        let start = match part.memory {
            Memory::Shared { .. } => piece.offset.wrapping_sub(part.base - SHARED_WINDOW),
            _ => piece.offset,
        };
        let own = |machine: &Self, lanes| Side { by, thread: machine.thread(lanes) };
        let is_agreed_store =
            by.class.mode == AccessMode::Write && (piece.is_spread || self.lanes_agree(piece));
        let sound = piece.lanes & !self.warp.derailed;
        if lanes_collide && sound.count_ones() > 1 {
            let sides = [own(self, sound), own(self, sound & (sound - 1))];
            let (offset, threads) = (start as i64, sound.count_ones());
            self.report_race(Race {
                sides,
                object: part.tag,
                offset,
                same_value: is_agreed_store,
                is_unawaited_copy: false,
                threads,
            });
        }
        // Each thread counts once, however many it races with.
        let mut uncounted = if lanes_collide { 0 } else { piece.lanes.count_ones() };
        let mut shared = std::mem::take(&mut self.block.shared);
        while let Some(conflict) = self.worker.conflicts.pop() {
            let (earlier, bytes) =
                (conflict.earlier, conflict.bytes >> ((piece.offset + skew) % LINE));
            let memory = match part.memory {
                Memory::Global { storage, .. } => Bytes::of_storage(storage),
                _ => shared.bytes(),
            };
            let same_value = is_agreed_store
                && earlier.by.class.mode == AccessMode::Write
                && self.stores_same(memory, piece, bytes);
            let index = u32::from(earlier.stamp.warp) * WARP as u32 + conflict.earlier_lane as u32;
            let other = Side {
                by: earlier.by,
                thread: Thread { block: u64::from(earlier.stamp.block), index },
            };
            let offset = start.wrapping_add(u64::from(bytes.trailing_zeros())) as i64;
            let threads = if piece.is_spread {
                bytes.count_ones().div_ceil(u32::from(by.size))
            } else {
                piece.lanes.count_ones()
            };
            let threads = threads.min(uncounted);
            uncounted -= threads;
            let sides = [own(self, 1 << conflict.lane), other];
            self.report_race(Race {
                sides,
                object: part.tag,
                offset,
                same_value,
                is_unawaited_copy: false,
                threads,
            });
        }
        self.block.shared = shared;
    }

    pub fn report_race(&mut self, mut race: Race) {
        if self.warp.derailed >> (race.sides[0].thread.index % WARP as u32) & 1 == 1 {
            return;
        }
        // The same side leads whichever came first: a write, then the earlier line, then the lower thread.
        race.sides.sort_by_key(|side| {
            (side.by.class.mode == AccessMode::Read, side.by.site, side.thread)
        });
        let (grid, [first, second]) = (self.grid, race.sides);
        let reach = match (first.thread, second.thread) {
            (a, b) if a.block != b.block => Reach::Grid,
            (a, b) if a.index / WARP as u32 != b.index / WARP as u32 => Reach::Block,
            _ => Reach::Warp,
        };
        if self.block.has_diverged && reach != Reach::Grid {
            return;
        }
        let missing = self.missing(&race, reach);
        let rank = Rank { reach: Reverse(reach), lowest: first.thread, other: second.thread };
        let key = FaultKey {
            place: first.by.site,
            kind: Kind::DataRace,
            other: Some(second.by.site),
            is_warning: race.same_value,
        };
        let described =
            |side: Side| Described { mode: side.by.class.mode, bytes: u64::from(side.by.size) };
        self.worker.faults.add_ranked(key, rank, u64::from(race.threads), || Fault::DataRace {
            access: described(first),
            object: grid.describe(race.object).expect("only objects have a history"),
            offset: race.offset,
            other_access: described(second),
            other: grid.threads_at(second.by.site, second.thread, 1),
            missing,
            same_value: race.same_value,
        });
    }

    fn missing(&self, race: &Race, reach: Reach) -> Missing {
        let [a, b] = race.sides;
        let is_scoped = |side: Side| matches!(side.by.class.strength, Strength::Scoped(_));
        let is_same_block = reach != Reach::Grid;
        let signals = self.block.has_observed
            && (self.grid.program.traits.communicates || self.grid.program.traits.orders_finely);
        match (is_scoped(a), is_scoped(b)) {
            _ if race.is_unawaited_copy => Missing::AsyncWait,
            (true, true) => Missing::WiderScope,
            (false, false) if signals && (!is_same_block || (a.by.in_place && b.by.in_place)) => {
                Missing::Fence
            }
            (false, false) if a.by.in_place && b.by.in_place => Missing::Atomic,
            (true, false) | (false, true) if !is_same_block => Missing::Atomic,
            _ if !is_same_block => Missing::GridOrder,
            _ if reach == Reach::Warp => Missing::WarpSync,
            _ => Missing::Barrier,
        }
    }
}
