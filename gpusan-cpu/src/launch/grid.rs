//! What all workers of one launch share.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpusan_core::fault::{self, ThreadsAt};
use gpusan_core::launch::{End, Launch, LaunchHost};
use gpusan_core::memory::MemoryKind;
use gpusan_core::site::{DeviceSite, ThreadId};
use gpusan_ptx::analysis::provenance::Root;
use gpusan_ptx::instruction::Space;

use super::cluster::Clusters;
use super::paths::{CallPaths, ProgramPoint};
use crate::address::{self, Pointee, Tag};
use crate::lock;
use crate::memory::objects::{KnownObjects, LOWEST_POINTER, Objects, Proximity};
use crate::memory::scratch::local_size;
use crate::memory::staging::little_endian;
use crate::program::{LaunchConstant, Program, Value};
use crate::random::SplitMix;
use crate::registers::{ALL_LANES, Registers, Row, Slot, WARP, extend};

/// The first blocks have no head start, since a launch of so few would gain little.
pub const FIRST_WITH_HEAD_START: u64 = 8;

/// A thread, by the linear index of its block and its own within that.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Thread {
    pub block: u64,
    pub index: u32,
}

impl Thread {
    pub fn new(block: u64, warp: usize, lane: usize) -> Self {
        Self { block, index: (warp * WARP + lane) as u32 }
    }
}

pub struct Grid<'l> {
    pub program: &'l Program,
    pub launch: &'l Launch<'l>,
    pub host: &'l dyn LaunchHost,
    pub constants: Vec<Row>,
    pub objects: Objects,
    /// The views that a pointer is taken to come from if it lies in one, with their buffers' tags.
    lone_views: Vec<(Tag, Range<u64>, Tag)>,
    pub paths: CallPaths,
    pub clusters: Clusters,
    pub random: Option<SplitMix>,
    /// The lowest block that ended the launch. Lower ones go on, as they would have on one core.
    last_block: AtomicU64,
    end: Mutex<End>,
    last_in_turn: AtomicU64,
}

impl<'l> Grid<'l> {
    pub fn new(
        program: &'l Program,
        launch: &'l Launch<'l>,
        host: &'l dyn LaunchHost,
        known: &mut KnownObjects,
    ) -> Self {
        let mut grid = Self {
            program,
            launch,
            host,
            constants: Vec::new(),
            objects: Objects::new(program, launch),
            lone_views: Vec::new(),
            paths: CallPaths::new(program, launch.stack),
            clusters: Clusters::of(launch),
            random: launch.seed.map(SplitMix::new),
            last_block: AtomicU64::new(u64::MAX),
            end: Mutex::new(End::Completed),
            last_in_turn: AtomicU64::new(0),
        };
        let mut constants = program.constants.clone();
        let mut rows = Registers::new(&mut constants, &[]);
        for (value, constant) in &program.launch_constants {
            Value { slot: Slot::own(value.slot.row() as u32), ..*value }.fill(
                &mut rows,
                ALL_LANES,
                grid.evaluate(constant, known),
            );
        }
        grid.constants = constants;
        if !launch.views.is_empty() && !program.traits.loads_global_pointers {
            grid.lone_views = grid.find_lone_views(known);
        }
        grid
    }

    /// The views that no other argument can lead into, for a kernel whose pointers all come from its arguments.
    fn find_lone_views(&self, known: &mut KnownObjects) -> Vec<(Tag, Range<u64>, Tag)> {
        let words = (0..self.launch.parameters.len() as u64).step_by(8).filter_map(|offset| {
            let pointer = self.parameter(offset, 8);
            let whole = self.tag_of_pointer(pointer, 0, known);
            let own = self.tag_of_argument(offset, known);
            let Pointee::Object(index) = own.target() else { return None };
            let object = self.objects.get(index);
            Some((whole, object.base..object.base + object.size(), own))
        });
        let all = Vec::from_iter(words);
        let rivals = |bytes: &Range<u64>| {
            all.iter().filter(|(_, it, _)| it.start < bytes.end && bytes.start < it.end).count()
        };
        // An end pointer of one view is the start of the next, and is left to their buffer.
        let is_end = |address: u64| all.iter().any(|(_, it, _)| it.end == address);
        let lone = all.iter().filter(|(whole, bytes, own)| whole != own && rivals(bytes) == 1);
        lone.map(|&(whole, Range { start, end }, own)| {
            (whole, start + u64::from(is_end(start))..end, own)
        })
        .collect()
    }

    /// The tag of a pointer that was passed to a function, returned from one, or loaded.
    pub fn tag_of_lookup(&self, pointer: u64, path: u32, known: &mut KnownObjects) -> Tag {
        let tag = self.tag_of_pointer(pointer, path, known);
        let view = self.lone_views.iter().find(|it| it.0 == tag && it.1.contains(&pointer));
        view.map_or(tag, |&(.., own)| own)
    }

    fn parameter(&self, offset: u64, bytes: u32) -> u64 {
        let start = offset as usize;
        self.launch.parameters.get(start..start + bytes as usize).map_or(0, little_endian)
    }

    fn evaluate(&self, constant: &LaunchConstant, known: &mut KnownObjects) -> u64 {
        let launch = self.launch;
        match *constant {
            LaunchConstant::Parameter { offset, ty } => {
                extend(self.parameter(offset, ty.bytes()), ty)
            }
            LaunchConstant::Variable { variable, offset } => launch
                .variables
                .get(variable.as_u32() as usize)
                .map_or(0, |base| base.wrapping_add_signed(offset)),
            LaunchConstant::BlockSize(axis) => u64::from(axis.of(launch.block)),
            LaunchConstant::GridSize(axis) => u64::from(axis.of(launch.grid)),
            LaunchConstant::ReservedShared => {
                self.objects.shared.last().map_or(0, |bytes| bytes.start)
            }
            LaunchConstant::Multiprocessors => u64::from(launch.multiprocessors),
            LaunchConstant::SharedBytes(fixed) => {
                u64::from(fixed) + u64::from(launch.dynamic_shared_bytes)
            }
            LaunchConstant::GridWorkspace { shift } => launch.grid_workspace.unwrap_or(0) >> shift,
            LaunchConstant::Tag(first, ref roots) => u64::from(
                roots.iter().fold(first, |tag, &root| tag.sum(self.tag_of_root(root, known))).0,
            ),
        }
    }

    fn tag_of_root(&self, root: Root, known: &mut KnownObjects) -> Tag {
        let program = self.program;
        let parameter_start = |variable| {
            program.parameters.iter().find(|(id, _)| *id == variable).map(|(_, bytes)| bytes.start)
        };
        match root {
            Root::Parameter { variable, offset } => {
                let start = parameter_start(variable).unwrap_or(0) + u64::from(offset);
                self.tag_of_argument(start, known)
            }
            // Lowering has given a tag to each array that is within its frame.
            Root::Array(_) => Tag::UNKNOWN,
            Root::Variable(variable) => match program.module.variables[variable].space {
                Space::Param if parameter_start(variable).is_some() => {
                    Tag::object(self.objects.parameters(self.launch.parameters))
                }
                Space::Param | Space::Local => Tag::OWN_FRAME,
                Space::Shared | Space::SharedCluster => {
                    let fixed = &program.shared.variables;
                    Tag::object(
                        fixed.iter().position(|(id, _)| *id == variable).unwrap_or(fixed.len()),
                    )
                }
                Space::Global | Space::Const => self.tag_of_pointer(
                    self.evaluate(&LaunchConstant::Variable { variable, offset: 0 }, known),
                    0,
                    known,
                ),
            },
        }
    }

    /// The tag of the word at this offset of the parameters, which may be a view's pointer.
    fn tag_of_argument(&self, offset: u64, known: &mut KnownObjects) -> Tag {
        let pointer = self.parameter(offset, 8);
        let tag = self.tag_of_pointer(pointer, 0, known);
        let view = self.launch.views.iter().find(|view| view.offset as u64 == offset);
        match (tag.target(), view) {
            (Pointee::Object(index), Some(view)) if self.launch.checks.memory => {
                self.objects.add_view(index, pointer, view.bytes).map_or(tag, Tag::object)
            }
            _ => tag,
        }
    }

    /// The tag of a value that may be a pointer, for a thread on this call path.
    pub fn tag_of_pointer(&self, pointer: u64, path: u32, known: &mut KnownObjects) -> Tag {
        if (pointer as i64) < LOWEST_POINTER as i64 {
            return Tag::INTEGER;
        }
        let object = match address::split(pointer) {
            Some((Space::Local, offset)) => {
                let own = self.paths.chain(path).find(|path| {
                    let variables = path.variables(self.program);
                    (variables.start..=variables.end).contains(&u64::from(offset))
                });
                return own.map_or(Tag::UNKNOWN, |path| path.tag_of(self.program, offset));
            }
            Some((Space::Param, _)) => Some(self.objects.parameters(self.launch.parameters)),
            Some((_, offset)) => self
                .objects
                .shared
                .iter()
                .position(|bytes| (bytes.start..=bytes.end).contains(&u64::from(offset))),
            None => match self.objects.find_global(pointer, known, self.host) {
                Proximity::Within(index) => {
                    self.objects.bounds_of(index, pointer, known, self.host)
                }
                Proximity::Near(_) => None,
                Proximity::Nothing(_) => return Tag::INTEGER,
            },
        };
        object.map_or(Tag::UNKNOWN, Tag::object)
    }

    pub fn describe(&self, tag: Tag) -> Option<fault::Object> {
        match tag.target() {
            Pointee::Object(index) => Some(self.objects.get(index).description.clone()),
            Pointee::Frame(path) => {
                let function = &self.program.functions[self.paths.get(path).function];
                let name = Some(self.program.module.functions[function.id].name.clone());
                Some(fault::Object {
                    kind: MemoryKind::Local,
                    size: u64::from(function.frame.variable_bytes),
                    name,
                    allocation: None,
                })
            }
            Pointee::Alloca(number) => {
                let addresses = self.paths.alloca(number);
                let (kind, size) = (MemoryKind::Alloca, addresses.end - addresses.start);
                Some(fault::Object { kind, size, name: None, allocation: None })
            }
            _ => None,
        }
    }

    pub fn site(&self, point: ProgramPoint) -> DeviceSite {
        self.paths.site(self.program, point)
    }

    pub fn threads_at(&self, point: ProgramPoint, lowest: Thread, count: u64) -> ThreadsAt {
        let (block, thread) = (
            self.launch.grid.index(lowest.block),
            self.launch.block.index(u64::from(lowest.index)),
        );
        ThreadsAt { site: self.site(point), lowest: ThreadId { block, thread }, count }
    }

    /// Whether one worker makes all the blocks' signals, so that their order is repeatable.
    pub fn is_serial(&self) -> bool {
        let traits = self.program.traits;
        traits.communicates
            || traits.draws_tickets
            || self.random.is_some()
            || self.clusters.blocks() > 1
    }

    /// The turn of a block that has had a head start has come.
    pub fn give_turn(&self, block: u64) {
        self.last_in_turn.store(block, Relaxed);
    }

    /// Whether a block that has run would not have begun yet, had there been one worker.
    pub fn is_ahead(&self, block: u64) -> bool {
        self.has_head_start(block) && block > self.last_in_turn.load(Relaxed)
    }

    /// Whether this block, and so each higher one, may run up to its first signal before its turn.
    pub fn has_head_start(&self, block: u64) -> bool {
        block >= FIRST_WITH_HEAD_START
            && self.is_serial()
            && self.random.is_none()
            && !self.runs_clusters()
    }

    /// Whether blocks run and are checked as members of clusters, if only of clusters of one.
    #[inline(always)]
    pub fn runs_clusters(&self) -> bool {
        self.program.traits.uses_hopper || self.launch.cluster.is_some()
    }

    pub fn warps_per_block(&self) -> usize {
        (self.launch.block.volume() as usize).div_ceil(WARP)
    }

    /// The bytes of local memory that a warp starts with, if the kernel itself has any.
    pub fn kernel_frame_size(&self) -> Option<usize> {
        let size = local_size(self.paths.get(0).frame_end(self.program));
        (self.program.functions[0].frame.bytes != 0).then_some(size)
    }

    pub fn finish_early(&self, block: u64, end: End) {
        let mut ending = lock(&self.end);
        if block < self.last_block.fetch_min(block, Relaxed) {
            *ending = end;
        }
    }

    pub fn has_ended(&self) -> bool {
        self.last_block.load(Relaxed) != u64::MAX
    }

    /// Whether a block would not have run before the launch ended, had there been one worker.
    pub fn is_after_end(&self, block: u64) -> bool {
        block > self.last_block.load(Relaxed) && !self.is_serial()
    }

    pub fn end(&self) -> End {
        *lock(&self.end)
    }
}
