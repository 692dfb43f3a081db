//! Turns what the histories find into faults.

use gpusan_core::Kind;
use gpusan_core::fault::{self, AccessMode, Fault};
use gpusan_core::policy::race::{Circumstances, Reach, advice, advice_for_early_read, side_order};

use super::history::Accessor;
use super::{BlockRaces, LaunchRaces};
use crate::address::Tag;
use crate::checks::CheckContext;
use crate::launch::faults::{FaultyThreads, RaceKey};
use crate::launch::grid::Thread;
use crate::memory::access::ObjectAccess;
use crate::memory::runs::LaneRun;
use crate::memory::staging::lane_bytes;
use crate::program::Strength;
use crate::registers::{WARP, first_lane, lanes_in};

/// One of a race's two accesses.
#[derive(Clone, Copy)]
pub struct Racer {
    pub by: Accessor,
    pub thread: Thread,
}

pub struct RacePair {
    pub sides: [Racer; 2],
    pub object: Tag,
    pub offset: i64,
    /// How many of the running warp's threads it stands for.
    pub threads: u32,
    pub same_value: bool,
    pub is_copy_in_flight: bool,
}

impl RacePair {
    pub fn new(sides: [Racer; 2], object: Tag, offset: i64, threads: u32) -> Self {
        Self { sides, object, offset, threads, same_value: false, is_copy_in_flight: false }
    }
}

impl BlockRaces {
    /// Reports the conflicts of a run that starts `in_line` bytes into its line, and has not been
    /// written yet. `lanes_collide` says that its own lanes race with each other.
    #[cold]
    pub(super) fn report_run(
        &mut self,
        launch: &LaunchRaces,
        cx: &mut CheckContext,
        part: ObjectAccess,
        run: LaneRun,
        in_line: u64,
        lanes_collide: bool,
    ) {
        let (by, start) =
            (launch.accessor(cx, &part), part.offset_in_object(first_lane(run.lanes)));
        let (staged, lane_count) = (&cx.worker.staging.data, run.lanes.count_ones());
        let agrees = |lane| staged[lane_bytes(lane, run.size)] == staged[run.staged()];
        let stores_one_value = by.class.mode == AccessMode::Write
            && (run.is_spread || lanes_in(run.lanes).all(agrees));
        // Each thread counts once, however many it races with.
        let mut uncounted = lane_count;
        if lanes_collide {
            let lowest_two = [run.lanes, run.lanes & (run.lanes - 1)];
            let sides = lowest_two.map(|lanes| Racer { by, thread: cx.thread(lanes) });
            let race = RacePair::new(sides, part.tag, start, std::mem::take(&mut uncounted));
            self.report(launch, cx, RacePair { same_value: stores_one_value, ..race });
        }
        while let Some(conflict) = self.conflicts.pop() {
            let (earlier, bytes) = (conflict.earlier, conflict.bytes >> in_line);
            let same_value = stores_one_value
                && earlier.by.class.mode == AccessMode::Write
                && cx.worker.staging.equals(cx.scratch.bytes(part.backing), run, bytes);
            let (block, warp) = (earlier.stamp.block.into(), earlier.stamp.warp.into());
            let sides = [
                Racer { by, thread: cx.thread(1 << conflict.lane) },
                Racer { by: earlier.by, thread: Thread::new(block, warp, conflict.earlier_lane) },
            ];
            let spread = bytes.count_ones().div_ceil(u32::from(by.size));
            let threads = uncounted.min(if run.is_spread { spread } else { lane_count });
            uncounted -= threads;
            let offset = start + i64::from(bytes.trailing_zeros());
            let race = RacePair::new(sides, part.tag, offset, threads);
            self.report(launch, cx, RacePair { same_value, ..race });
        }
    }

    pub(super) fn report(&self, launch: &LaunchRaces, cx: &mut CheckContext, mut race: RacePair) {
        race.sides.sort_by_key(|side| side_order(side.by.class.mode, side.by.site, side.thread));
        let (grid, [first, second]) = (cx.grid, race.sides);
        let reach = match (first.thread, second.thread) {
            (a, b) if a.block != b.block => Reach::Grid,
            (a, b) if a.index / WARP as u32 != b.index / WARP as u32 => Reach::Block,
            _ => Reach::Warp,
        };
        let traits = grid.program.traits;
        let mut missing = advice(Circumstances {
            reach,
            is_scoped: race.sides.map(|it| matches!(it.by.class.strength, Strength::Scoped(_))),
            is_update: first.by.in_place && second.by.in_place,
            has_signals: self.has_observed && (traits.communicates || traits.orders_finely),
            is_copy_in_flight: race.is_copy_in_flight,
        });
        if cx.worker.unwritten_loads.contains(&second.by.site) {
            missing = advice_for_early_read(missing, reach);
        }
        let threads = FaultyThreads {
            point: first.by.site,
            lowest: first.thread,
            count: u64::from(race.threads),
            cause: first.by.cause.or(second.by.cause).map(|number| launch.cause(number)),
        };
        let key =
            RaceKey { other: (second.by.site, second.thread), reach, same_value: race.same_value };
        let [access, other_access] = (race.sides)
            .map(|side| fault::Access { mode: side.by.class.mode, bytes: side.by.size.into() });
        cx.worker.faults.add(grid, (Kind::DataRace, race.object), threads, Some(key), || {
            Fault::DataRace {
                access,
                object: grid.describe(race.object).expect("only objects have a history"),
                offset: race.offset,
                other_access,
                other: grid.threads_at(second.by.site, second.thread, 1),
                missing,
                same_value: race.same_value,
            }
        });
    }
}
