//! Call stacks, shared by all threads that have the same one.
//!
//! Lanes run together only if their call paths are equal. So a return address and the position of a
//! frame are properties of the path, and no lane needs a stack of its own for them.

use std::collections::HashMap;
use std::sync::Mutex;

use gpusan_core::site::{DeviceSite, SourceFrame};
use gpusan_ptx::ir::{LocationId, Module};

use crate::lock;
use crate::program::{Pc, Program, Source};

/// The least room below a frame.
const FRAME_GAP: u64 = 64;

/// An operation, as reached through one chain of calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub path: u32,
    pub pc: Pc,
}

impl Place {
    pub const START: Place = Place { path: 0, pc: 0 };
}

#[derive(Clone, Copy)]
pub struct Path {
    pub id: u32,
    /// The call that led here; `None` in the kernel itself.
    pub caller: Option<Place>,
    pub function: usize,
    pub depth: u32,
    /// The local address of the frame.
    pub frame: u64,
    /// Whether the function is running further up too, so that its registers were saved.
    pub is_recursive: bool,
}

pub struct Paths {
    kernel: Path,
    calls: boxcar::Vec<Path>,
    ids: Mutex<HashMap<(Place, usize), u32>>,
}

fn frame_after(end: u64, program: &Program, function: usize) -> u64 {
    (end + FRAME_GAP).next_multiple_of(u64::from(program.functions[function].frame.alignment))
}

impl Path {
    pub fn frame_end(&self, program: &Program) -> u64 {
        self.frame + u64::from(program.functions[self.function].frame.bytes)
    }
}

impl Paths {
    pub fn new(program: &Program) -> Self {
        let frame = frame_after(0, program, 0);
        let kernel =
            Path { id: 0, caller: None, function: 0, depth: 0, frame, is_recursive: false };
        Self { kernel, calls: boxcar::Vec::new(), ids: Mutex::default() }
    }

    #[inline(always)]
    pub fn get(&self, id: u32) -> &Path {
        if id == 0 { &self.kernel } else { &self.calls[id as usize - 1] }
    }

    /// A path, then those of its callers.
    pub fn chain(&self, id: u32) -> impl Iterator<Item = &Path> {
        std::iter::successors(Some(self.get(id)), |path| {
            path.caller.map(|call| self.get(call.path))
        })
    }

    pub fn call(&self, program: &Program, call: Place, function: usize) -> &Path {
        let id = *lock(&self.ids).entry((call, function)).or_insert_with(|| {
            let caller = self.get(call.path);
            let frame = frame_after(caller.frame_end(program), program, function);
            let is_recursive = self.chain(call.path).any(|path| path.function == function);
            let path = |index| Path {
                id: index as u32 + 1,
                caller: Some(call),
                function,
                depth: caller.depth + 1,
                frame,
                is_recursive,
            };
            self.calls.push_with(path) as u32 + 1
        });
        self.get(id)
    }

    /// Whether two places are copies of one place in the source, as an unrolled loop has.
    pub fn is_same_in_source(&self, program: &Program, a: Place, b: Place) -> bool {
        let lines = |place: Place| {
            let places =
                [place].into_iter().chain(self.chain(place.path).filter_map(|path| path.caller));
            places.map(|place| program.sources[place.pc as usize].line().ok_or(place.pc))
        };
        a == b || lines(a).eq(lines(b))
    }

    pub fn site(&self, program: &Program, place: Place) -> DeviceSite {
        /// Enough to get from a deep recursion's innermost lines to a few of its callers.
        const MOST_CALLS: usize = 32;
        let calls = self.chain(place.path).filter_map(|path| path.caller).take(MOST_CALLS);
        let source = |place: Place| program.sources[place.pc as usize];
        let frames = [place]
            .into_iter()
            .chain(calls)
            .flat_map(|place| frames(&program.module, source(place)));
        DeviceSite { frames: frames.collect(), ptx_line: source(place).ptx_line, is_merged: false }
    }
}

/// A line, then those that inlined it.
pub fn frames(module: &Module, source: Source) -> impl Iterator<Item = SourceFrame> {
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
