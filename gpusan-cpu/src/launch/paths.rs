//! Call stacks, shared by all threads that have the same one.
//!
//! Lanes run together only if their call paths are equal. So a return address and the position of a
//! frame are properties of the path, and no lane needs a stack of its own for them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Mutex;

use gpusan_core::launch::DeviceStack;
use gpusan_core::site::{DeviceSite, SourceFrame};
use gpusan_ptx::ir::{FunctionId, LocationId, Module};

use crate::address::Tag;
use crate::lock;
use crate::memory::scratch::LOCAL_PIECE;
use crate::program::{OpSource, Pc, Program};
use crate::registers::LaneMask;

/// The least room below a frame.
const FRAME_GAP: u64 = 64;

/// `alloca` leaves a gap after each block, so it needs up to this many bytes more than on a card.
const MOST_ALLOCA_GAPS: u64 = 16 << 10;
/// What counts as the size of a stack where that is not known.
const ASSUMED_STACK: u64 = 48 << 10;

/// An operation, as reached through one chain of calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProgramPoint {
    pub path: u32,
    pub pc: Pc,
}

impl ProgramPoint {
    pub const START: ProgramPoint = ProgramPoint { path: 0, pc: 0 };
}

/// Lanes of a warp that are at one point.
#[derive(Clone, Copy, Hash)]
pub struct LaneGroup {
    pub point: ProgramPoint,
    /// The depth of the point's call path.
    pub depth: u32,
    pub lanes: LaneMask,
}

impl LaneGroup {
    pub fn advanced(self) -> LaneGroup {
        LaneGroup { point: ProgramPoint { pc: self.point.pc + 1, ..self.point }, ..self }
    }
}

#[derive(Clone, Copy)]
pub struct CallPath {
    pub id: u32,
    /// The call that led here; `None` in the kernel itself.
    pub caller: Option<ProgramPoint>,
    pub function: usize,
    pub depth: u32,
    /// The local address of the frame.
    pub frame: u64,
    /// Whether the function is running further up too, so that its registers were saved.
    pub is_recursive: bool,
    /// The bytes that this frame and its callers' take on a card, if that is known.
    pub stack_bytes: u64,
    /// The bytes after the frame that are kept for `alloca`.
    alloca_room: u64,
}

pub struct CallPaths {
    kernel: CallPath,
    /// What the frame of each of the program's functions takes on a card.
    card_frames: Vec<u64>,
    stack_limit: u64,
    calls: boxcar::Vec<CallPath>,
    ids: Mutex<HashMap<(ProgramPoint, usize), u32>>,
    /// The local addresses that [`Tag::alloca`] stands for, and the tag of each.
    allocas: boxcar::Vec<Range<u64>>,
    alloca_tags: Mutex<HashMap<Range<u64>, Tag>>,
}

/// Enough for all that fits in the `free` bytes of a card's stack.
fn alloca_room(program: &Program, function: usize, free: u64) -> u64 {
    match program.functions[function].frame.has_alloca {
        true => free + (3 * free).min(MOST_ALLOCA_GAPS) + FRAME_GAP,
        false => 0,
    }
}

fn frame_after(end: u64, program: &Program, function: usize) -> u64 {
    (end + FRAME_GAP).next_multiple_of(u64::from(program.functions[function].frame.alignment))
}

impl CallPath {
    #[inline(always)]
    pub fn group_at(&self, pc: Pc, lanes: LaneMask) -> LaneGroup {
        LaneGroup { point: ProgramPoint { path: self.id, pc }, depth: self.depth, lanes }
    }

    /// The local addresses of some of the frame's bytes.
    pub fn addresses(&self, bytes: &Range<u32>) -> Range<u64> {
        self.frame + u64::from(bytes.start)..self.frame + u64::from(bytes.end)
    }

    /// The local addresses of the function's variables, which are all that pointers may reach.
    pub fn variables(&self, program: &Program) -> Range<u64> {
        self.addresses(&(0..program.functions[self.function].frame.variable_bytes))
    }

    /// The tag of a pointer to a local address among those variables.
    pub fn tag_of(&self, program: &Program, address: u32) -> Tag {
        let (layout, frame) = (&program.functions[self.function].frame, self.frame as u32);
        let Some(reach) = layout.arrays_at(address - frame) else { return Tag::frame(self.id) };
        // Pointers into one array share a tag, so that their lanes are checked together.
        let inner = reach.start + 1;
        let is_alike = layout.arrays_at(inner) == Some(reach);
        Tag::local(if is_alike { frame + inner } else { address })
    }

    pub fn frame_end(&self, program: &Program) -> u64 {
        self.frame + u64::from(program.functions[self.function].frame.bytes)
    }

    /// The local addresses that the function's `alloca` can give.
    pub fn alloca_area(&self, program: &Program) -> Range<u64> {
        let end = self.frame_end(program);
        let start = if self.alloca_room == 0 {
            end
        } else {
            (end + FRAME_GAP).next_multiple_of(LOCAL_PIECE)
        };
        start..start + self.alloca_room
    }
}

impl CallPaths {
    pub fn new(program: &Program, stack: Option<DeviceStack>) -> Self {
        let on_card = |id: FunctionId| stack.map_or(0, |own| own.frames[id.as_u32() as usize]);
        let card_frames: Vec<u64> =
            program.functions.iter().map(|function| on_card(function.id).into()).collect();
        let stack_limit = stack.map_or(ASSUMED_STACK, |own| own.limit);
        let kernel = CallPath {
            id: 0,
            caller: None,
            function: 0,
            depth: 0,
            frame: frame_after(0, program, 0),
            is_recursive: false,
            stack_bytes: card_frames[0],
            alloca_room: alloca_room(program, 0, stack_limit.saturating_sub(card_frames[0])),
        };
        let (calls, ids, allocas, alloca_tags) = Default::default();
        Self { kernel, card_frames, stack_limit, calls, ids, allocas, alloca_tags }
    }

    pub fn tag_of_alloca(&self, addresses: Range<u64>) -> Tag {
        let mut tags = lock(&self.alloca_tags);
        *tags.entry(addresses.clone()).or_insert_with(|| Tag::alloca(self.allocas.push(addresses)))
    }

    pub fn alloca(&self, number: usize) -> Range<u64> {
        self.allocas[number].clone()
    }

    #[inline(always)]
    pub fn get(&self, id: u32) -> &CallPath {
        if id == 0 { &self.kernel } else { &self.calls[id as usize - 1] }
    }

    /// A path, then those of its callers.
    pub fn chain(&self, id: u32) -> impl Iterator<Item = &CallPath> {
        std::iter::successors(Some(self.get(id)), |path| {
            path.caller.map(|call| self.get(call.path))
        })
    }

    /// The path, among one and its callers, whose frame holds a local address or is the last below it.
    pub fn frame_at(&self, id: u32, address: u32) -> &CallPath {
        self.chain(id).find(|path| path.frame <= u64::from(address)).unwrap_or(&self.kernel)
    }

    pub fn call(&self, program: &Program, call: ProgramPoint, function: usize) -> &CallPath {
        let id = *lock(&self.ids).entry((call, function)).or_insert_with(|| {
            let caller = self.get(call.path);
            let frame = frame_after(caller.alloca_area(program).end, program, function);
            let stack_bytes = caller.stack_bytes + self.card_frames[function];
            let is_recursive = self.chain(call.path).any(|path| path.function == function);
            let path = |index| CallPath {
                id: index as u32 + 1,
                caller: Some(call),
                function,
                depth: caller.depth + 1,
                frame,
                is_recursive,
                stack_bytes,
                alloca_room: alloca_room(
                    program,
                    function,
                    self.stack_limit.saturating_sub(stack_bytes),
                ),
            };
            self.calls.push_with(path) as u32 + 1
        });
        self.get(id)
    }

    /// Whether two points are copies of one place in the source, as an unrolled loop has.
    pub fn is_same_in_source(&self, program: &Program, a: ProgramPoint, b: ProgramPoint) -> bool {
        let lines = |point: ProgramPoint| {
            let points =
                [point].into_iter().chain(self.chain(point.path).filter_map(|path| path.caller));
            points.map(|point| program.sources[point.pc as usize].line().ok_or(point.pc))
        };
        a == b || lines(a).eq(lines(b))
    }

    pub fn site(&self, program: &Program, point: ProgramPoint) -> DeviceSite {
        /// Enough to get from a deep recursion's innermost lines to a few of its callers.
        const MOST_CALLS: usize = 32;
        let calls = self.chain(point.path).filter_map(|path| path.caller).take(MOST_CALLS);
        let source = |point: ProgramPoint| program.sources[point.pc as usize];
        let frames = [point]
            .into_iter()
            .chain(calls)
            .flat_map(|point| frames(&program.module, source(point)));
        DeviceSite { frames: frames.collect(), ptx_line: source(point).ptx_line, is_merged: false }
    }
}

/// A line, then those that inlined it.
pub fn frames(module: &Module, source: OpSource) -> impl Iterator<Item = SourceFrame> {
    let outer = |&id: &LocationId| module.locations[id].inlined_at;
    let locations = std::iter::successors(source.location, outer)
        .take(module.locations.len())
        .chain(source.inlined_near);
    locations.map(|id| &module.locations[id]).filter(|location| location.line != 0).map(
        move |location| SourceFrame {
            file: module.files[location.file].clone(),
            line: location.line,
            column: location.column,
            function: Some(
                location
                    .function
                    .clone()
                    .unwrap_or_else(|| module.functions[source.function].name.clone()),
            ),
        },
    )
}
