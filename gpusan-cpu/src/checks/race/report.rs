//! Turns what the histories find into faults.

use std::cmp::Reverse;

use gpusan_core::Kind;
use gpusan_core::fault::{self, AccessMode, Fault, Leeway};
use gpusan_core::policy::race::{self, Circumstances, Clash, Reach};
use gpusan_ptx::analysis::steering::barrier_steering_loads;
use rustc_hash::FxHashMap;

use super::cluster::reaches_cluster;
use super::history::{Accessor, Collision};
use super::{BlockRaces, LaunchRaces};
use crate::address::Tag;
use crate::checks::CheckContext;
use crate::launch::faults::{FaultyThreads, RaceKey};
use crate::launch::grid::Thread;
use crate::launch::paths::ProgramPoint;
use crate::lock;
use crate::memory::access::{AccessBacking, ObjectAccess};
use crate::memory::runs::LaneRun;
use crate::memory::staging::lane_bytes;
use crate::program::Program;
use crate::registers::{LaneMask, WARP, first_lane, lanes_in};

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
    /// The lanes of each side's warp that it stands for.
    lanes: [LaneMask; 2],
    pub is_same_value: bool,
    is_signalled: bool,
}

impl RacePair {
    pub fn new(sides: [RacingAccess; 2], clash: Clash, offset: i64) -> Self {
        let lanes = sides.map(|side| 1 << (side.thread.index as usize % WARP));
        Self { sides, clash, offset, lanes, is_same_value: false, is_signalled: false }
    }
}

/// Races that are one fault: their sites, their object, their excuse and their cause.
type RaceRepeats = ([ProgramPoint; 2], Tag, Option<Leeway>, Option<ProgramPoint>);

/// The least of these is the repeat to show: the widest, and then that of the lowest threads.
type RepeatRank = (Reverse<Reach>, [Thread; 2]);

/// The threads of each race. Each counts once, whether it came before or after the other side, so that
/// the count does not depend on the order in which blocks ran.
#[derive(Default)]
pub struct Racers {
    /// A number for each race, and the best of its repeats to show.
    races: FxHashMap<RaceRepeats, (usize, RepeatRank)>,
    /// By a race's number, a block and a warp.
    lanes: FxHashMap<(usize, u64, u32), LaneMask>,
}

impl Racers {
    /// How many threads a repeat adds, or `None` if it tells nothing new. The threads of as many sides
    /// are counted as `lanes` has masks for; with none, the race counts as one thread's.
    fn add(
        &mut self,
        repeats: RaceRepeats,
        reach: Reach,
        threads: [Thread; 2],
        lanes: &[LaneMask],
    ) -> Option<u32> {
        let (next, rank) = (self.races.len(), (Reverse(reach), threads));
        let (number, best) = self.races.entry(repeats).or_insert((next, rank));
        let is_better = rank < *best;
        *best = rank.min(*best);
        let mut count = u32::from(lanes.is_empty() && *number == next);
        for (thread, lanes) in threads.iter().zip(lanes) {
            let warp = (*number, thread.block, thread.index / WARP as u32);
            let counted = self.lanes.entry(warp).or_default();
            count += (lanes & !*counted).count_ones();
            *counted |= lanes;
        }
        (count != 0 || is_better).then_some(count)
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
        let staged = &cx.worker.staging.data;
        let agrees = |lane| staged[lane_bytes(lane, run.size)] == staged[run.staged()];
        let stores_one_value = by.class.mode == AccessMode::Write
            && (run.is_spread || lanes_in(run.lanes).all(agrees));
        if let Some(clash) = by.class.clash(by.class, true).filter(|_| lanes_collide) {
            let lowest_two = [run.lanes, run.lanes & (run.lanes - 1)];
            let sides = lowest_two.map(|lanes| RacingAccess { by, thread: cx.thread(lanes) });
            let race = RacePair { lanes: [run.lanes; 2], ..RacePair::new(sides, clash, start) };
            self.report(launch, cx, &part, RacePair { is_same_value: stores_one_value, ..race });
        }
        while let Some(Collision { conflict, clash, is_on_flag }) = self.conflicts.pop() {
            let (earlier, bytes) = (conflict.earlier, conflict.bytes >> in_line);
            let is_signalled = self.signals.has_heard(cx.warp, earlier.stamp, &launch.signals);
            if is_on_flag && is_signalled {
                continue;
            }
            let is_same_value = stores_one_value
                && earlier.by.class.mode == AccessMode::Write
                && cx.worker.staging.equals(cx.scratch.bytes(part.backing), run, bytes);
            let (block, warp) = (earlier.stamp.block.into(), earlier.stamp.warp.into());
            let sides = [
                RacingAccess { by, thread: cx.thread(1 << conflict.lowest[0]) },
                RacingAccess {
                    by: earlier.by,
                    thread: Thread::new(block, warp, conflict.lowest[1]),
                },
            ];
            let offset = start + i64::from(bytes.trailing_zeros());
            let race = RacePair { lanes: conflict.lanes, ..RacePair::new(sides, clash, offset) };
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
        if cx.grid.runs_clusters() {
            race.clash = launch.agents.identify(&mut race.sides, race.clash);
            let [own, other] = race.sides.map(|it| cx.grid.clusters.leader(it.thread.block));
            let is_in_scope =
                own == other && race.sides.iter().all(|it| reaches_cluster(cx.grid, it.by));
            if race.clash == Clash::NarrowScope && is_in_scope {
                return;
            }
        }
        let is_read_first = race.sides[1].by.class.mode == AccessMode::Read;
        let [later, earlier] =
            race.sides.map(|it| race::side_order(it.by.class.mode, it.by.site, it.thread));
        if earlier < later {
            race.sides.reverse();
            race.lanes.reverse();
        }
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
            has_signals: self.has_observed
                && (traits.communicates || traits.orders_finely)
                && !race.sides.iter().any(|side| grid.is_ahead(side.thread.block)),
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
        let cause = first.by.cause.or(second.by.cause).map(|number| launch.cause(number));
        let counted = match part.backing {
            _ if first.by.site == second.by.site => &race.lanes[..],
            // Which of many blocks' atomics came before the other side is a matter of timing.
            AccessBacking::Global { .. } if first.by.class.mode == AccessMode::Atomic => &[],
            _ => &race.lanes[..1],
        };
        let repeats = ([first.by.site, second.by.site], part.tag, leeway, cause);
        let added =
            lock(&launch.racers).add(repeats, reach, [first.thread, second.thread], counted);
        let Some(count) = added.map(u64::from) else { return };
        let threads = FaultyThreads { point: first.by.site, lowest: first.thread, count, cause };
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
