//! Runs the warps of one block in turn.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use gpusan_core::launch::End;
use gpusan_core::site::Dim3;

use super::barrier::Barriers;
use super::fuel::{Fuel, WaitSigns, WorkerActivity};
use super::landing::Landings;
use super::machine::{Machine, TurnEnd};
use super::warp::Warp;
use crate::checks::{AllChecks, CheckContext, KernelCheck};
use crate::launch::faults::FaultyThreads;
use crate::launch::grid::{Grid, Thread};
use crate::launch::paths::LaneGroup;
use crate::launch::poison::Poison;
use crate::launch::worker::Worker;
use crate::memory::objects::MemoryObject;
use crate::memory::scratch::{Scratch, local_size};
use crate::program::Coordinate;
use crate::registers::{ALL_LANES, Registers, Row, WARP, first_lane, per_lane};

/// A loop whose states repeat only after more turns than this is not seen to spin.
const REMEMBERED_STATES: usize = 64 * 1024;

/// What a block borrows from the worker that runs it.
pub struct WorkerEnv<'l> {
    pub grid: &'l Grid<'l>,
    pub worker: Worker,
    pub activity: WorkerActivity,
    /// The other blocks of the running block's cluster.
    pub peers: Vec<ThreadBlock>,
    /// The launch's first objects, which are quicker to reach here than in its growing list.
    objects: Vec<&'l MemoryObject>,
}

impl<'l> WorkerEnv<'l> {
    pub fn new(grid: &'l Grid<'l>, worker: Worker) -> Self {
        let (activity, peers, objects) = Default::default();
        Self { grid, worker, activity, peers, objects }
    }
}

pub struct ThreadBlock {
    /// Its linear index.
    pub index: u64,
    pub warps: Vec<Warp>,
    /// Each warp's local memory, and its poisoned lanes.
    pub private: Vec<(Vec<u8>, Poison)>,
    rows: Vec<Row>,
    pub shared: Vec<u8>,
    checks: Box<AllChecks>,
    pub barriers: Barriers,
    pub landings: Landings,
    pub waiting: WaitSigns,
    /// The order in which the warps take turns.
    turns: Vec<usize>,
    /// The states that it has been in since global memory last changed.
    states: HashSet<u64>,
    /// For a cluster's first block, the others.
    pub followers: Vec<ThreadBlock>,
}

pub enum BlockProgress {
    Finished,
    /// It has had its turn. `is_polling` says that it spent that waiting for memory to change.
    Paused {
        is_polling: bool,
    },
    /// Every live thread waits at a barrier that cannot complete.
    Blocked,
    Ended(End),
}

impl ThreadBlock {
    pub fn new(grid: &Grid, checks: &AllChecks) -> Self {
        let (threads, count) = (grid.launch.block.volume() as usize, grid.warps_per_block());
        let warp = |number: usize| Warp {
            present: ALL_LANES >> (WARP - (threads - number * WARP).min(WARP)),
            ..Warp::default()
        };
        let mut block = Self {
            index: 0,
            warps: (0..count).map(warp).collect(),
            private: (0..count).map(|_| Default::default()).collect(),
            rows: vec![Row::default(); count * grid.program.rows as usize],
            shared: vec![0; grid.objects.shared_bytes()],
            checks: Box::new(checks.for_block(grid)),
            barriers: Barriers::default(),
            landings: Landings::default(),
            waiting: WaitSigns::default(),
            turns: (0..count).collect(),
            states: HashSet::new(),
            followers: Vec::new(),
        };
        block.place_threads(grid);
        block
    }

    /// A machine for one of the warps, at the kernel's start.
    #[inline(always)]
    pub fn machine<'m>(&'m mut self, env: &'m mut WorkerEnv, warp: usize) -> Machine<'m> {
        let (grid, (local, poison)) = (env.grid, &mut self.private[warp]);
        let rows = grid.program.rows as usize;
        let cx = CheckContext {
            grid,
            worker: &mut env.worker,
            block: self.index,
            warp,
            registers: Registers::new(&mut self.rows[warp * rows..][..rows], &grid.constants),
            scratch: Scratch { shared: &mut self.shared, local },
            poison,
            path: grid.paths.get(0),
            pc: 0,
        };
        let (checks, waiting, activity) = (&mut self.checks, &mut self.waiting, &mut env.activity);
        Machine {
            cx,
            checks,
            warp: &mut self.warps[warp],
            waiting,
            activity,
            landings: &mut self.landings,
            peers: &mut env.peers,
            objects: &env.objects,
        }
    }

    pub fn shared_state(&mut self) -> (&mut Vec<u8>, &mut AllChecks) {
        (&mut self.shared, &mut self.checks)
    }

    /// A group's threads, with a cause if they are all poisoned.
    pub fn threads(&self, warp: usize, LaneGroup { point, lanes, .. }: LaneGroup) -> FaultyThreads {
        let (_, poison) = &self.private[warp];
        let cause = poison.of_first(lanes).0.filter(|_| lanes & !poison.lanes() == 0);
        let lowest = Thread::new(self.index, warp, first_lane(lanes));
        FaultyThreads { point, lowest, count: u64::from(lanes.count_ones()), cause }
    }

    pub fn registers<'a>(&'a mut self, grid: &'a Grid, warp: usize) -> Registers<'a> {
        let rows = grid.program.rows as usize;
        Registers::new(&mut self.rows[warp * rows..][..rows], &grid.constants)
    }

    /// Fills in the coordinates that are the same in every block.
    fn place_threads(&mut self, grid: &Grid) {
        let (size, mut next) = (grid.launch.block, Dim3 { x: 0, y: 0, z: 0 });
        for warp in 0..self.warps.len() {
            let mut places = [next; WARP];
            for place in &mut places {
                *place = next;
                next.x += 1;
                if next.x == size.x {
                    (next.x, next.y) = (0, next.y + 1);
                }
                if next.y == size.y {
                    (next.y, next.z) = (0, next.z + 1);
                }
            }
            let mut registers = self.registers(grid, warp);
            for &(slot, coordinate) in &grid.program.coordinates {
                *registers.get_mut(slot) = match coordinate {
                    Coordinate::Thread(axis) => per_lane(|lane| axis.of(places[lane])),
                    _ => [warp as u32; WARP],
                };
            }
        }
    }

    /// Makes this the block with the given index, about to start.
    pub fn start(&mut self, grid: &Grid, index: u64) {
        (self.index, self.waiting) = (index, WaitSigns::default());
        self.checks.start_block(grid, index);
        for bytes in &grid.objects.shared {
            self.shared[bytes.start as usize..bytes.end as usize].fill(0);
        }
        self.barriers.clear();
        self.landings = Landings::default();
        self.forget_states();
        if let Some(random) = &grid.random {
            random.fork(index).shuffle(&mut self.turns);
        }
        let (position, frame_size) = (grid.launch.grid.index(index), grid.kernel_frame_size());
        let start = grid.paths.get(0).group_at(0, ALL_LANES);
        for number in 0..self.warps.len() {
            let mut registers = self.registers(grid, number);
            for &(slot, coordinate) in &grid.program.coordinates {
                let value = match coordinate {
                    Coordinate::Block(axis) => axis.of(position),
                    Coordinate::Multiprocessor => {
                        (index % u64::from(grid.launch.multiprocessors.max(1))) as u32
                    }
                    Coordinate::Cluster(own) => grid.clusters.coordinate(index, own),
                    Coordinate::Thread(_) | Coordinate::Warp => continue,
                };
                *registers.get_mut(slot) = [value; WARP];
            }
            let (warp, (local, poison)) = (&mut self.warps[number], &mut self.private[number]);
            (warp.live, warp.saved, warp.fuel) = (warp.present, None, Fuel::default());
            warp.groups.ready.push(LaneGroup { lanes: warp.present, ..start });
            warp.allocas = Default::default();
            (*poison, warp.waits) = Default::default();
            if let Some(size) = frame_size {
                local.clear();
                local.resize(size, 0);
            }
        }
    }

    pub fn run(&mut self, env: &mut WorkerEnv) -> BlockProgress {
        env.objects.extend(env.grid.objects.from(env.objects.len()));
        loop {
            let (mut has_run, mut paused) = (false, None);
            for turn in 0..self.turns.len() {
                let number = self.turns[turn];
                if !self.warps[number].groups.can_run() {
                    continue;
                }
                has_run = true;
                match self.machine(env, number).run() {
                    TurnEnd::Waiting => self.arrive(env, number),
                    TurnEnd::Yielded { is_polling } => {
                        paused = Some(is_polling && paused.unwrap_or(true))
                    }
                    TurnEnd::Ended(end) => return BlockProgress::Ended(end),
                }
            }
            if let Some(is_polling) = paused {
                self.waiting.has_paused = true;
                return BlockProgress::Paused { is_polling };
            }
            if self.warps.iter().all(|warp| warp.live == 0) {
                return BlockProgress::Finished;
            }
            if !has_run {
                return BlockProgress::Blocked;
            }
        }
    }

    pub fn forget_states(&mut self) {
        self.followers.iter_mut().for_each(ThreadBlock::forget_states);
        if !self.states.is_empty() {
            self.states = HashSet::new();
        }
    }

    /// Whether it has been in its present state before. If global memory has not changed since, it
    /// will go round for ever.
    pub fn repeats(&mut self, grid: &Grid) -> bool {
        let mut state = DefaultHasher::new();
        state.write(&self.shared);
        for number in 0..self.warps.len() {
            let warp = &self.warps[number];
            if warp.live == 0 {
                continue;
            }
            warp.groups.hash(&mut state);
            // Arguments are left out: each either follows from the loop state or affects no loop.
            for path in warp.groups.all().flat_map(|group| grid.paths.chain(group.point.path)) {
                let variables = path.variables(grid.program);
                let bytes = local_size(variables.start)..local_size(variables.end);
                state.write(self.private[number].0.get(bytes).unwrap_or_default());
            }
            let registers = self.registers(grid, number);
            for value in &grid.program.loop_state {
                match value.width.rows() {
                    1 => registers.get::<u32>(value.slot).hash(&mut state),
                    _ => registers.get::<u64>(value.slot).hash(&mut state),
                }
            }
        }
        if self.states.len() == REMEMBERED_STATES {
            self.forget_states();
        }
        !self.states.insert(state.finish())
    }
}
