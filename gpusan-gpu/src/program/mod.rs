//! A kernel in the form that the rewriter takes, with all that is known of it before a launch.

pub mod access;
mod arguments;
mod async_copy;
mod chunks;
mod inline;
mod liveness;
mod loops;
pub mod marks;
mod offsets;
mod places;
pub mod printf;
pub mod recursion;
mod simplify;
mod survey;
pub mod sync;
pub mod tiles;

use std::collections::{BTreeSet, HashMap};

use gpusan_core::memory::MemoryKind;
use gpusan_core::omission::Obstacle;
use gpusan_core::site::{DeviceSite, SourceFrame};
use gpusan_ptx::flow::Flow;
use gpusan_ptx::idioms::{Definitions, Idioms};
use gpusan_ptx::instruction::Space;
use gpusan_ptx::ir::{Function, FunctionId, LocationId, Module, Statement, Symbol};
use gpusan_ptx::provenance::{Origin, Provenance, Root};

use self::access::Access;
pub use self::places::{Outer, OwnObject, Place};
use self::sync::Synchronisation;
use crate::Placement;

/// How the accesses of one origin use it.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub is_used: bool,
    pub writes: bool,
    /// Whether any of them is less than device-wide, and so could race.
    pub is_weak: bool,
}

impl Usage {
    pub fn add(&mut self, other: Usage) {
        self.is_used |= other.is_used;
        self.writes |= other.writes;
        self.is_weak |= other.is_weak;
    }
}

pub struct Program {
    /// Holds the variables, lines and built-in functions of `kernel`.
    pub module: Module,
    pub kernel: Function,
    pub provenance: Provenance,
    /// By statement.
    pub accesses: HashMap<usize, Access>,
    pub sync: Synchronisation,
    /// Each statement's place in the order of [`Flow`], by which the earlier of two sites is chosen.
    pub ranks: Vec<usize>,
    pub objects: Vec<OwnObject>,
    pub outer: Vec<Outer>,
    pub places: HashMap<Root, Place>,
    /// The origins of the accesses that may be to global memory.
    pub usages: Vec<(Origin, Usage)>,
    pub parameter_bytes: usize,
    /// The mnemonics of the instructions whose accesses are not checked.
    pub unmodelled: BTreeSet<String>,
    /// Whether any of those may write.
    pub writes_unseen: bool,
    /// Whether it may rightly use addresses that belong to no object known here.
    pub is_open: bool,
    /// Whether it calls `malloc` or `free`.
    pub uses_heap: bool,
    /// Whether those calls may go to our own heap.
    pub may_replace_heap: bool,
    /// If it is recursive, the limit of the program's stack that it was made for.
    pub stack_bytes: Option<u64>,
    /// Whether it may store a pointer that it was given.
    pub stores_pointers: bool,
    /// The text of each assertion, by the statement of its call.
    pub assertions: HashMap<usize, Option<String>>,
}

impl Program {
    pub fn new(
        source: &Module,
        id: FunctionId,
        placement: &Placement,
        stack_bytes: u64,
    ) -> Result<Self, Obstacle> {
        let inline::Inlined { mut module, kernel, sources, recursive_calls } =
            inline::inline(source, id, placement)?;
        let initial_bytes = |variable| {
            Some(&source.variables[*sources.get(&variable)?].initializer.as_ref()?.bytes[..])
        };
        let kernel = arguments::promote(&mut module, kernel);
        let (kernel, stacks) =
            recursion::make_loops(&mut module, kernel, &recursive_calls, stack_bytes)?;
        let kernel = stacks.move_frames(simplify::simplify(&mut module, kernel));
        let kernel = printf::add_reads(&module, kernel, &initial_bytes);
        let (kernel, chunked) = chunks::split_loops(kernel);
        let (kernel, twins) = offsets::add_twins(&module, kernel);
        let provenance = Provenance::of_function(&kernel);
        let flow = Flow::of(&kernel);
        let definitions = Definitions::of(&kernel);
        let idioms = Idioms::of(&kernel, &flow, &definitions, &Default::default());
        let body = kernel.body.as_deref().unwrap_or_default();
        let access = |index| {
            let mut access = Access::of(body, index, &provenance, &idioms)?;
            let suits = |root: &Root| matches!(*root, Root::Variable(id) if module.variables[id].alignment >= access.manner.size);
            let is_aligned =
                matches!(&access.origin, Origin::Fixed(roots) if roots.iter().all(suits));
            let has_twin = is_aligned && access.space == Some(Space::Shared);
            access.offset_twin = twins.get(&access.base).copied().filter(|_| has_twin);
            Some((index, access))
        };
        let accesses = (0..body.len()).filter_map(access).collect();
        let layout = source.parameter_layout(id);
        let mut program = Program {
            sync: Synchronisation::of(&kernel, &flow, &definitions, &accesses, &chunked),
            ranks: ranks(&flow, body.len()),
            parameter_bytes: layout.last().map_or(0, |(_, bytes)| bytes.end as usize),
            module,
            kernel,
            provenance,
            accesses,
            objects: Vec::new(),
            outer: Vec::new(),
            places: HashMap::new(),
            usages: Vec::new(),
            unmodelled: BTreeSet::new(),
            writes_unseen: false,
            is_open: points_to_unknown_variables(source, placement),
            uses_heap: false,
            may_replace_heap: !placement.runs_partly_unchecked,
            stack_bytes: stacks.registers.map(|_| stack_bytes),
            stores_pointers: false,
            assertions: HashMap::new(),
        };
        for variable in program.module.variables.keys() {
            if let Some(&original) = sources.get(&variable) {
                program.place_variable(variable, source, original, placement.variable(original))?;
            }
        }
        program
            .objects
            .iter_mut()
            .for_each(|own| own.frames = stacks.shapes.get(&own.variable).copied());
        if let Some(stack) = stacks.registers {
            program.add_object(stack, MemoryKind::Local, Some(program.kernel.name.clone()));
        }
        let offsets = layout.iter().map(|(_, bytes)| bytes.start as usize);
        program.place_parameters(&offsets.collect::<Vec<_>>());
        program.survey(&initial_bytes);
        Ok(program)
    }

    pub fn body(&self) -> &[Statement] {
        self.kernel.body.as_deref().unwrap_or_default()
    }

    pub fn replaces_heap(&self) -> bool {
        self.uses_heap && self.may_replace_heap
    }

    pub fn site(&self, location: Option<LocationId>, ptx_line: u32) -> DeviceSite {
        let Module { locations, files, .. } = &self.module;
        let chain = std::iter::successors(location, |&id| locations[id].inlined_at);
        let frames =
            chain.map(|id| &locations[id]).filter(|at| at.line != 0).map(|at| SourceFrame {
                file: files[at.file].clone(),
                line: at.line,
                column: at.column,
                function: at.function.clone(),
            });
        DeviceSite { frames: frames.collect(), ptx_line, is_merged: false }
    }
}

/// Whether an initialiser leads to a variable, such as a string, whose address we cannot learn.
fn points_to_unknown_variables(module: &Module, placement: &Placement) -> bool {
    let initializers = module.variables.values().flat_map(|variable| &variable.initializer);
    initializers.flat_map(|initializer| &initializer.relocations).any(|relocation| {
        matches!(relocation.symbol, Symbol::Variable(id) if placement.variable(id).is_none())
    })
}

fn ranks(flow: &Flow, statements: usize) -> Vec<usize> {
    let mut ranks = vec![0; statements];
    let in_order = flow.order.iter().flat_map(|&block| flow.blocks[block].statements.clone());
    in_order.enumerate().for_each(|(rank, statement)| ranks[statement] = rank);
    ranks
}
