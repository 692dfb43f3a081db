//! The history of a block's shared memory since its last barrier.
//!
//! Most accesses plainly race with none, which [`owners`](super::owners) shows at little cost. So they
//! are merely logged, and enter the history only if a later one to their variable is suspect.

use std::ops::Range;

use gpusan_core::fault::AccessMode;
use rustc_hash::FxHashMap;

use super::conflict;
use super::groups::{WholeGroup, WholeGroups};
use super::history::{AccessRecord, Accessor, Collision, History};
use super::order::{Epoch, OrderView};
use super::owners::{Eras, Owners, Touch};
use crate::launch::grid::Grid;
use crate::launch::paths::ProgramPoint;
use crate::memory::access::GroupAccess;
use crate::memory::runs::{LINE, LaneRun, LaneRuns, runs};
use crate::program::{AccessClass, GroupMember};
use crate::registers::{LaneMask, Lanes, WARP, lanes_in, per_lane};

/// The log is thinned when it has grown by this many, and given up if more than the other are left.
const LONGEST_LOG: usize = 16 * 1024;
const MOST_KEPT: usize = 128 * 1024;

/// What has happened to a variable since the last barrier.
#[derive(Clone, Copy)]
enum Phase {
    Untouched,
    /// Only reads, which is commonest.
    Reads,
    /// Only other accesses of one class that cannot race with each other.
    Alike(AccessClass),
    /// Its owners have seen each access.
    Mixed,
    /// Its accesses are in the history.
    Recording,
}

struct SharedVariable {
    bytes: Range<u32>,
    owners: Owners,
    groups: WholeGroups,
    phase: Phase,
}

impl SharedVariable {
    /// Bytes of the block's shared memory, as offsets into the variable.
    #[inline(always)]
    fn within(&self, bytes: &Range<u32>) -> Range<u32> {
        bytes.start - self.bytes.start..bytes.end - self.bytes.start
    }
}

/// What the history needs of an access besides its [`Touch`].
#[derive(Clone, Copy)]
struct Logged {
    variable: usize,
    by: Accessor,
    stamp: Epoch,
}

#[derive(Default)]
pub struct SharedHistory {
    history: History,
    variables: Vec<SharedVariable>,
    eras: Eras,
    touches: Vec<Touch>,
    log: Vec<Logged>,
    /// How many entries were left when the log was last thinned.
    thinned_to: usize,
    orders_finely: bool,
    /// Set where other blocks or asynchronous work may come, whose accesses no log can stand for.
    records_all: bool,
}

/// Adds an older access to those that an element has `seen`, unless they stand for it. A store that races
/// with any races with the last, with the last by another lane of that warp, or with the last by another
/// warp. The bits say whether each of the three is known, and then which thread made the first.
#[inline(always)]
fn with_witness(seen: u32, warp: u8, lane: usize) -> u32 {
    let thread = (u32::from(warp) * WARP as u32 + lane as u32) << 3;
    let seen = if seen == 0 { thread | 1 } else { seen };
    let difference = (seen ^ thread) >> 3;
    seen | u32::from(difference != 0) << (1 + u32::from(difference >= WARP as u32))
}

impl SharedHistory {
    pub fn new(grid: &Grid) -> Self {
        let lines = grid.objects.shared_bytes().div_ceil(LINE as usize);
        let history = History::new(lines, grid.program.traits.orders_finely);
        let variables = grid.objects.shared.iter().map(|bytes| SharedVariable {
            bytes: bytes.start as u32..bytes.end as u32,
            owners: Owners::new((bytes.end - bytes.start) as u32, grid.program.vectors),
            groups: WholeGroups::default(),
            phase: Phase::Untouched,
        });
        let orders_finely = grid.program.traits.orders_finely;
        Self {
            history,
            variables: variables.collect(),
            orders_finely,
            records_all: grid.runs_clusters(),
            ..Self::default()
        }
    }

    pub fn clear(&mut self) {
        self.history.clear();
        self.touches.clear();
        self.log.clear();
        self.thinned_to = 0;
        let starts_over = self.eras.are_half_spent();
        if starts_over {
            self.eras = Eras::default();
        }
        self.eras.pass_barrier();
        for variable in &mut self.variables {
            variable.phase = Phase::Untouched;
            variable.groups.clear();
            variable.owners.pass_barrier(starts_over);
        }
    }

    /// All of a warp's lanes have met at a `__syncwarp`.
    pub fn sync_warp(&mut self, warp: usize) {
        self.eras.sync_warp(warp);
    }

    /// Logs an access if it can. If not, the caller must visit the history with it.
    #[inline(always)]
    pub fn try_log(
        &mut self,
        variable: usize,
        by: Accessor,
        stamp: Epoch,
        offsets: &Lanes<u64>,
        lanes: LaneMask,
    ) -> bool {
        let SharedVariable { bytes: Range { start, .. }, phase, .. } = self.variables[variable];
        if matches!(phase, Phase::Recording) || self.records_all {
            return false;
        }
        let offsets = per_lane(|lane| (offsets[lane] as u32).wrapping_sub(start));
        if self.variables[variable].groups.are_near(&offsets, lanes, by.size) {
            self.split_groups(variable);
        }
        self.touches.push(Touch { offsets, lanes, warp: self.eras.owner(stamp.warp) });
        self.log.push(Logged { variable, by, stamp });
        let is_long = self.is_long();
        let only_reads = matches!((phase, by.class.mode), (Phase::Reads, AccessMode::Read));
        (only_reads && !is_long) || self.judge_last(is_long)
    }

    #[inline(always)]
    fn is_long(&self) -> bool {
        self.log.len() > LONGEST_LOG + 2 * self.thinned_to
    }

    /// Whether nothing that a group of loads could race with has come near it since the last barrier.
    #[inline(always)]
    pub fn can_log_group(&self, access: &GroupAccess) -> bool {
        let variable = &self.variables[access.variable];
        let is_clear = match variable.phase {
            Phase::Untouched | Phase::Reads => true,
            Phase::Mixed => {
                variable.owners.is_clear(variable.within(&access.bytes), access.first.access.class)
            }
            Phase::Alike(_) | Phase::Recording => false,
        };
        is_clear && !self.records_all && !self.is_long() && variable.groups.loads() < LONGEST_LOG
    }

    /// Keeps a group whole. Its loads enter the log only if another access comes near them.
    #[inline(always)]
    pub fn log_group(&mut self, access: &GroupAccess, by: Accessor, stamp: Epoch) {
        let GroupAccess { first, group, .. } = access;
        let variable = &mut self.variables[access.variable];
        if matches!(variable.phase, Phase::Untouched) {
            variable.phase = Phase::Reads;
        }
        let (bytes, start) = (variable.within(&access.bytes), variable.bytes.start);
        let offsets = per_lane(|lane| (first.offsets[lane] as u32).wrapping_sub(start));
        let touch = Touch { offsets, lanes: first.lanes, warp: self.eras.owner(stamp.warp) };
        variable.groups.add(WholeGroup { touch, by, stamp, bytes }, &group.members);
    }

    /// Logs the loads of a variable's groups one by one. Nothing has come near them, so that the order
    /// of the accesses to each byte stays as it was.
    #[inline(never)]
    fn split_groups(&mut self, variable: usize) {
        let SharedVariable { groups, owners, phase, .. } = &mut self.variables[variable];
        for (&WholeGroup { ref touch, by, stamp, ref bytes }, members) in groups.each() {
            if matches!(phase, Phase::Mixed) {
                let numbers = (self.log.len() as u32..).take(members.len());
                owners.add_clear(bytes.clone(), (by.class, by.size), numbers);
            }
            for &GroupMember { delta, site, in_place } in members {
                let offsets = per_lane(|lane| touch.offsets[lane].wrapping_add(delta));
                let by = Accessor { site: ProgramPoint { pc: site, ..by.site }, in_place, ..by };
                self.touches.push(Touch { offsets, ..*touch });
                self.log.push(Logged { variable, by, stamp });
            }
        }
        groups.clear();
    }

    /// Whether the last access may stay in the log. If not, its variable's others enter the history.
    #[inline(never)]
    fn judge_last(&mut self, is_long: bool) -> bool {
        let last = self.log.len() - 1;
        let Logged { variable, by, .. } = self.log[last];
        let SharedVariable { owners, phase, .. } = &mut self.variables[variable];
        let mut admit = |number: usize| {
            let Accessor { class, size, .. } = self.log[number].by;
            owners.admit(&self.touches[..=number], class, size, &self.eras)
        };
        let (is_harmless, next) = match *phase {
            Phase::Untouched | Phase::Reads if by.class.mode == AccessMode::Read => {
                (true, Phase::Reads)
            }
            Phase::Untouched if !conflict(by.class, by.class, true) => {
                (true, Phase::Alike(by.class))
            }
            Phase::Alike(class) if class == by.class => (true, *phase),
            Phase::Reads | Phase::Alike(_) => (
                (0..=last).filter(|&own| self.log[own].variable == variable).all(admit),
                Phase::Mixed,
            ),
            _ => (admit(last), Phase::Mixed),
        };
        *phase = next;
        if !is_harmless || is_long && self.thinned_to > MOST_KEPT {
            self.touches.pop();
            self.log.pop();
            self.start_recording(variable);
            return false;
        }
        if is_long {
            self.thin();
        }
        true
    }

    /// Drops the accesses that later ones of their site stand for, by the rules of the history.
    #[cold]
    fn thin(&mut self) {
        for variable in self.variables.iter_mut().filter(|own| matches!(own.phase, Phase::Mixed)) {
            variable.owners.settle(&self.touches, &self.eras);
        }
        // Where threads order each other finely, only a thread's own accesses stand for each other.
        let is_exact = |by: Accessor| !by.takes_over() && (self.orders_finely || by.observes);
        let mut groups = FxHashMap::<_, Vec<usize>>::default();
        for (number, &Logged { variable, by, stamp }) in self.log.iter().enumerate().rev() {
            if matches!(self.variables[variable].phase, Phase::Recording) {
                self.touches[number].lanes = 0;
            } else {
                let key = (variable, by.site, by.size, by.observes, by.cause);
                groups.entry((key, is_exact(by).then_some(stamp.warp))).or_default().push(number);
            }
        }
        // For each element, the last group that came to it and what that has seen there.
        let mut elements = Vec::new();
        for ((((variable, _, size, ..), _), newest_first), group) in groups.into_iter().zip(1..) {
            let count = self.variables[variable].bytes.len() / usize::from(size);
            elements.resize(elements.len().max(count), (0u32, 0u32));
            for number in newest_first {
                let (touch, Logged { by, stamp, .. }) =
                    (&mut self.touches[number], self.log[number]);
                let (is_exact, takes_over, mut kept) = (is_exact(by), by.takes_over(), 0);
                for lane in lanes_in(touch.lanes) {
                    let element =
                        &mut elements[touch.offsets[lane] as usize >> size.trailing_zeros()];
                    let seen = if element.0 == group { element.1 } else { 0 };
                    let now = if is_exact {
                        seen | 1 << lane
                    } else if takes_over {
                        seen.max(number as u32 + 1)
                    } else {
                        with_witness(seen, stamp.warp, lane)
                    };
                    *element = (group, now);
                    // The lanes of the last atomic stay together, for the history to choose among.
                    let is_kept = if takes_over { now == number as u32 + 1 } else { now != seen };
                    kept |= u32::from(is_kept) << lane;
                }
                touch.lanes = kept;
            }
        }
        let mut touches = self.touches.iter();
        self.log.retain(|_| touches.next().is_some_and(|touch| touch.lanes != 0));
        self.touches.retain(|touch| touch.lanes != 0);
        self.thinned_to = self.log.len();
    }

    /// Adds a run that lies within one line, and the accesses that it races with to `conflicts`.
    #[inline(always)]
    pub fn visit(
        &mut self,
        by: Accessor,
        run: LaneRun,
        view: &OrderView,
        conflicts: &mut Vec<Collision>,
    ) {
        let record = AccessRecord::new(by, view.now, run);
        self.history.visit((run.offset / LINE) as usize, record, view, conflicts);
    }

    /// Adds an access whose races have been reported already, or which has none.
    pub fn record(&mut self, by: Accessor, runs: LaneRuns, stamp: Epoch) {
        for run in runs.flat_map(LaneRun::lines) {
            self.history.insert((run.offset / LINE) as usize, AccessRecord::new(by, stamp, run));
        }
    }

    #[inline(never)]
    fn start_recording(&mut self, variable: usize) {
        self.variables[variable].phase = Phase::Recording;
        self.split_groups(variable);
        for number in 0..self.log.len() {
            let Logged { variable: own, by, stamp } = self.log[number];
            if own != variable {
                continue;
            }
            let Touch { offsets, lanes, .. } = self.touches[number];
            let offsets = offsets
                .map(|within| u64::from(self.variables[own].bytes.start.wrapping_add(within)));
            let runs = match by.class.mode {
                AccessMode::Atomic => LaneRuns::singly(&offsets, lanes, by.size),
                _ => runs(&offsets, lanes, by.size),
            };
            self.record(by, runs, stamp);
        }
    }
}
