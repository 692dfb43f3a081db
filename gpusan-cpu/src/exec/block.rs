//! Runs the warps of one block in turn.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use gpusan_core::Kind;
use gpusan_core::fault::{Fault, Gap};
use gpusan_core::launch::End;

use super::async_copy::InFlight;
use super::barrier::Barriers;
use super::faults::FaultKey;
use super::grid::{Grid, Thread};
use super::machine::{Machine, Turn, Worker};
use super::paths::Place;
use super::warp::{Group, Groups, Warp};
use crate::memory::scratch::{LOCAL_PIECE, Scratch, local_offset};
use crate::program::Coordinate;
use crate::race::order::BlockOrder;
use crate::race::shared::SharedHistory;
use crate::registers::{ALL_LANES, LaneMask, Registers, Row, WARP};

/// The most local memory that a thread can have, as on a card.
pub const LOCAL_LIMIT: u64 = 512 * 1024;

/// A loop whose states repeat only after more turns than this is not seen to spin.
const REMEMBERED_STATES: usize = 64 * 1024;

/// What a block's warps share.
pub struct Common {
    /// The block's linear index.
    pub index: u64,
    pub shared: Scratch,
    pub history: SharedHistory,
    pub order: BlockOrder,
    pub in_flight: InFlight,
    /// Whether any thread has used a strong read, which hints at what a race lacks.
    pub has_observed: bool,
    /// Whether it has used up a turn, so that it matters whether its stores change anything.
    pub is_watched: bool,
    /// Whether its threads have parted at a barrier, after which its races prove nothing.
    pub has_diverged: bool,
}

impl Common {
    pub fn thread(&self, warp: u8, lanes: LaneMask) -> Thread {
        Thread { block: self.index, index: u32::from(warp) * WARP as u32 + lanes.trailing_zeros() }
    }
}

pub struct Block {
    pub common: Common,
    pub warps: Vec<Warp>,
    rows: Vec<Row>,
    pub barriers: Barriers,
    /// The order in which the warps take turns.
    turns: Vec<usize>,
    /// The states that it has been in since global memory last changed.
    states: HashSet<u64>,
}

pub enum Progress {
    Finished,
    /// It has had its turn. `is_polling` says that it spent that waiting for memory to change.
    Paused {
        is_polling: bool,
    },
    /// Every live thread waits at a barrier that cannot complete.
    Blocked,
    Ended(End),
}

impl Block {
    pub fn new(grid: &Grid) -> Self {
        let threads = grid.launch.block.volume() as usize;
        let count = threads.div_ceil(WARP);
        let warp = |number: usize| Warp {
            number: number as u8,
            present: ALL_LANES >> (WARP - (threads - number * WARP).min(WARP)),
            ..Warp::default()
        };
        let shared_bytes = grid.objects.shared.last().map_or(0, |last| last.end);
        let mut shared = Scratch::default();
        shared.grow(shared_bytes);
        let variables = grid.objects.shared.len();
        let common = Common {
            index: 0,
            shared,
            history: SharedHistory::new(shared_bytes, variables, grid.program.traits.orders_finely),
            order: BlockOrder::default(),
            in_flight: InFlight::default(),
            has_observed: false,
            is_watched: false,
            has_diverged: false,
        };
        let rows = vec![Row::default(); count * grid.program.rows as usize];
        let (warps, turns) = ((0..count).map(warp).collect(), (0..count).collect());
        let mut block = Self {
            common,
            warps,
            rows,
            barriers: Barriers::default(),
            turns,
            states: HashSet::new(),
        };
        block.place_threads(grid);
        block
    }

    pub fn registers<'a>(&'a mut self, grid: &'a Grid, warp: usize) -> Registers<'a> {
        let rows = grid.program.rows as usize;
        Registers::new(&mut self.rows[warp * rows..][..rows], &grid.constants)
    }

    /// Fills in the coordinates that are the same in every block.
    fn place_threads(&mut self, grid: &Grid) {
        for warp in 0..self.warps.len() {
            let mut registers = self.registers(grid, warp);
            for &(slot, coordinate) in &grid.program.coordinates {
                *registers.get_mut(slot) = match coordinate {
                    Coordinate::Thread(axis) => std::array::from_fn(|lane| {
                        axis.of(grid.launch.block.index((warp * WARP + lane) as u64))
                    }),
                    _ => [warp as u32; WARP],
                };
            }
        }
    }

    /// Makes this the block with the given index, about to start.
    pub fn start(&mut self, grid: &Grid, index: u64) {
        let checks_init = grid.launch.checks.init;
        let common = &mut self.common;
        let is_checked = |index| checks_init && Some(index) != grid.objects.reserved;
        common.shared.forget_variables(&grid.objects.shared, is_checked);
        common.history.clear();
        common.has_diverged = false;
        common.in_flight = InFlight::default();
        (common.index, common.order, common.has_observed, common.is_watched) =
            (index, BlockOrder::new(index), false, false);
        self.barriers.clear();
        self.forget_states();
        if let Some(random) = &grid.random {
            random.fork(index).shuffle(&mut self.turns);
        }
        let (kernel, position) = (grid.paths.get(0), grid.launch.grid.index(index));
        let local_bytes =
            kernel.frame_end(grid.program).min(LOCAL_LIMIT).next_multiple_of(LOCAL_PIECE)
                * WARP as u64;
        for number in 0..self.warps.len() {
            let mut registers = self.registers(grid, number);
            for &(slot, coordinate) in &grid.program.coordinates {
                let value = match coordinate {
                    Coordinate::Block(axis) => axis.of(position),
                    Coordinate::Multiprocessor => {
                        (index % u64::from(grid.launch.multiprocessors.max(1))) as u32
                    }
                    Coordinate::Thread(_) | Coordinate::Warp => continue,
                };
                *registers.get_mut(slot) = [value; WARP];
            }
            let warp = &mut self.warps[number];
            (warp.live, warp.derailed) = (warp.present, 0);
            (warp.order, warp.copies, warp.saved, warp.pace) = Default::default();
            warp.groups.ready.push(Group { place: Place::START, depth: 0, lanes: warp.present });
            warp.taints.clear_all();
            if grid.program.functions[0].frame.bytes != 0 {
                warp.local.grow(local_bytes);
                warp.local.forget(0..local_bytes, checks_init);
            }
        }
    }

    pub fn run(&mut self, grid: &Grid, worker: &mut Worker) -> Progress {
        if grid.paths.get(0).frame_end(grid.program) > LOCAL_LIMIT {
            let key = FaultKey::at(Place::START, Kind::Unchecked);
            worker.faults.add(key, self.common.thread(0, 1), 1, || Fault::Unchecked(local_limit()));
            return Progress::Ended(End::Unsupported);
        }
        let rows = grid.program.rows as usize;
        loop {
            let (mut has_run, mut paused) = (false, None);
            for turn in 0..self.turns.len() {
                let number = self.turns[turn];
                if !self.warps[number].groups.can_run() {
                    continue;
                }
                has_run = true;
                let registers =
                    Registers::new(&mut self.rows[number * rows..][..rows], &grid.constants);
                match Machine::new(
                    grid,
                    worker,
                    &mut self.common,
                    &mut self.warps[number],
                    registers,
                )
                .run()
                {
                    Turn::Waiting => self.arrive(grid, worker, number),
                    Turn::Yielded { is_polling } => {
                        paused = Some(is_polling && paused.unwrap_or(true))
                    }
                    Turn::Ended(end) => return Progress::Ended(end),
                }
            }
            if let Some(is_polling) = paused {
                self.common.is_watched = true;
                return Progress::Paused { is_polling };
            }
            if self.warps.iter().all(|warp| warp.live == 0) {
                return Progress::Finished;
            }
            if !has_run {
                return Progress::Blocked;
            }
        }
    }

    pub fn forget_states(&mut self) {
        if !self.states.is_empty() {
            self.states = HashSet::new();
        }
    }

    /// Whether it has been in its present state before. If global memory has not changed since, it
    /// will go round for ever.
    pub fn repeats(&mut self, grid: &Grid) -> bool {
        let mut state = DefaultHasher::new();
        state.write(self.common.shared.data());
        for number in 0..self.warps.len() {
            let warp = &self.warps[number];
            if warp.live == 0 {
                continue;
            }
            Groups::hash(&warp.groups, &mut state);
            // Arguments are left out: they follow from the registers that steer, or steer nothing.
            for path in warp.groups.all().flat_map(|group| grid.paths.chain(group.place.path)) {
                let end = path.frame
                    + u64::from(grid.program.functions[path.function].frame.variable_bytes);
                let bytes = local_offset(0, path.frame) as usize
                    ..local_offset(0, end.next_multiple_of(LOCAL_PIECE)) as usize;
                state.write(warp.local.data().get(bytes).unwrap_or_default());
            }
            let registers = self.registers(grid, number);
            for value in &grid.program.steering {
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

pub fn local_limit() -> Gap {
    Gap::Limit { what: "bytes of local memory in one thread".into(), limit: LOCAL_LIMIT }
}
