//! Turns what the histories find into faults.

use gpusan_core::Kind;
use gpusan_core::fault::{self, AccessMode, Fault};
use gpusan_core::policy::race::{self, Circumstances, Clash, Reach};
use gpusan_ptx::analysis::steering::barrier_steering_loads;

use super::history::{Accessor, Collision};
use super::{BlockRaces, LaunchRaces};
use crate::checks::CheckContext;
use crate::launch::faults::{FaultyThreads, RaceKey};
use crate::launch::grid::Thread;
use crate::lock;
use crate::memory::access::{AccessBacking, ObjectAccess};
use crate::memory::runs::LaneRun;
use crate::memory::staging::lane_bytes;
use crate::program::Program;
use crate::registers::{WARP, first_lane, lanes_in};

/// One of a race's two accesses.
#[derive(Clone, Copy)]
pub struct RacingAccess {
    pub by: Accessor,
    pub thread: Thread,
}

pub struct RacePair {
    /// The later access, and then the earlier.
    sides: [RacingAccess; 2],
    clash: Clash,
    offset: i64,
    /// How many of the running warp's threads it stands for.
    threads: u32,
    is_same_value: bool,
    is_signalled: bool,
}

impl RacePair {
    pub fn new(sides: [RacingAccess; 2], clash: Clash, offset: i64, threads: u32) -> Self {
        Self { sides, clash, offset, threads, is_same_value: false, is_signalled: false }
    }
}

impl LaunchRaces {
    /// Whether the access loads a value that decides who comes to a barrier.
    fn steers_barrier(&self, program: &Program, by: Accessor) -> bool {
        let source = program.sources[by.site.pc as usize];
        let find = || barrier_steering_loads(&program.module.functions[source.function]);
        let mut known = lock(&self.steering_loads);
        known.entry(source.function).or_insert_with(find).contains(&source.ptx_line)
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
        if let Some(clash) = by.class.clash(by.class, true).filter(|_| lanes_collide) {
            let lowest_two = [run.lanes, run.lanes & (run.lanes - 1)];
            let sides = lowest_two.map(|lanes| RacingAccess { by, thread: cx.thread(lanes) });
            let race = RacePair::new(sides, clash, start, std::mem::take(&mut uncounted));
            self.report(launch, cx, &part, RacePair { is_same_value: stores_one_value, ..race });
        }
        while let Some(Collision { conflict, clash, is_on_flag }) = self.conflicts.pop() {
            let (earlier, bytes) = (conflict.earlier, conflict.bytes >> in_line);
            let is_signalled = self.signals.has_heard(cx.warp, earlier.stamp);
            if is_on_flag && is_signalled {
                continue;
            }
            let is_same_value = stores_one_value
                && earlier.by.class.mode == AccessMode::Write
                && cx.worker.staging.equals(cx.scratch.bytes(part.backing), run, bytes);
            let (block, warp) = (earlier.stamp.block.into(), earlier.stamp.warp.into());
            let sides = [
                RacingAccess { by, thread: cx.thread(1 << conflict.lane) },
                RacingAccess {
                    by: earlier.by,
                    thread: Thread::new(block, warp, conflict.earlier_lane),
                },
            ];
            let spread = bytes.count_ones().div_ceil(u32::from(by.size));
            let threads = uncounted.min(if run.is_spread { spread } else { lane_count });
            uncounted -= threads;
            let offset = start + i64::from(bytes.trailing_zeros());
            let race = RacePair::new(sides, clash, offset, threads);
            self.report(launch, cx, &part, RacePair { is_same_value, is_signalled, ..race });
        }
    }

    pub(super) fn report(
        &self,
        launch: &LaunchRaces,
        cx: &mut CheckContext,
        part: &ObjectAccess,
        mut race: RacePair,
    ) {
        let is_read_first = race.sides[1].by.class.mode == AccessMode::Read;
        race.sides.sort_by_key(|it| race::side_order(it.by.class.mode, it.by.site, it.thread));
        let (grid, [first, second]) = (cx.grid, race.sides);
        let reach = match (first.thread, second.thread) {
            (a, b) if a.block != b.block => Reach::Grid,
            (a, b) if a.index / WARP as u32 != b.index / WARP as u32 => Reach::Block,
            _ => Reach::Warp,
        };
        let traits = grid.program.traits;
        let circumstances = Circumstances {
            reach,
            clash: race.clash,
            is_in_shared_memory: matches!(part.backing, AccessBacking::Shared { .. }),
            is_same_value: race.is_same_value,
            is_update: (race.sides.iter())
                .all(|side| side.by.in_place || side.by.class.mode == AccessMode::Atomic),
            has_signals: self.has_observed && (traits.communicates || traits.orders_finely),
            is_signalled: race.is_signalled,
            is_read_first,
        };
        if race::is_harmless(circumstances) {
            return;
        }
        let (mut missing, leeway) = (race::advice(circumstances), race::leeway(circumstances));
        if cx.worker.unwritten_loads.contains(&second.by.site) {
            missing = race::advice_for_early_read(missing, reach);
        }
        let threads = FaultyThreads {
            point: first.by.site,
            lowest: first.thread,
            count: u64::from(race.threads),
            cause: first.by.cause.or(second.by.cause).map(|number| launch.cause(number)),
        };
        let key = RaceKey { other: (second.by.site, second.thread), reach, leeway };
        let [access, other_access] = (race.sides)
            .map(|side| fault::Access { mode: side.by.class.mode, bytes: side.by.size.into() });
        cx.worker.faults.add(grid, (Kind::DataRace, part.tag), threads, Some(key), || {
            Fault::DataRace {
                access,
                object: grid.describe(part.tag).expect("only objects have a history"),
                offset: race.offset,
                other_access,
                other: grid.threads_at(second.by.site, second.thread, 1),
                missing,
                leeway,
                steers_barrier: race
                    .sides
                    .iter()
                    .any(|it| launch.steers_barrier(grid.program, it.by)),
            }
        });
    }
}
