//! The first stage: makes one flat function of a kernel, and finds what is known of it before a launch.
//!
//! Calls are inlined, recursion becomes a loop, and whatever reaches memory is spelt out as loads and
//! stores. The result computes what the original does, and has no checks yet.

mod access;
mod arguments;
mod async_copy;
mod blocks;
mod chunks;
mod dependents;
mod fields;
mod hopper;
mod inline;
mod liveness;
mod loops;
mod marks;
mod objects;
mod offsets;
mod printf;
mod recursion;
mod simplify;
mod survey;
mod sync;
mod tiles;

use std::collections::{BTreeSet, HashMap};

use gpusan_core::launch::DeviceStack;
use gpusan_core::memory::MemoryKind;
use gpusan_core::omission::Obstacle;
use gpusan_core::site::{DeviceSite, SourceFrame};
use gpusan_ptx::analysis::calls::has_alloca;
use gpusan_ptx::analysis::flow::Flow;
use gpusan_ptx::analysis::idioms::{Definitions, Idioms};
use gpusan_ptx::analysis::provenance::{Provenance, Root, TagOrigin};
use gpusan_ptx::instruction::Instruction;
use gpusan_ptx::ir::{Function, FunctionId, LocationId, Module, Statement, Symbol};

pub use self::access::{AccessKind, MemoryAccess, Unit};
pub use self::blocks::BlockRoom;
pub use self::dependents::Shelter;
use self::dependents::{DependentOrder, Shelters};
pub use self::hopper::{CopySide, HopperUse};
pub use self::loops::WatchedLoop;
pub use self::marks::PassMark;
pub use self::objects::{ObjectRef, OuterRoot, OwnObject};
pub use self::printf::arguments_of;
pub use self::recursion::{FrameShape, stack_capacity};
pub use self::sync::SyncEffect;
use self::sync::Synchronisation;
pub use self::tiles::Tile;
use crate::Placement;

/// How the accesses of one origin use it.
#[derive(Clone, Copy, Default)]
pub struct ObjectUse {
    pub is_used: bool,
    pub reads: bool,
    pub writes: bool,
    /// Whether any of them is to volatile data or less than device-wide, and so could race.
    pub is_weak: bool,
    /// The most bytes that one of them writes.
    pub widest_store: u32,
    /// The sizes of them all, which are powers of two, as a set of bits.
    pub sizes: u32,
    pub shelters: Shelters,
}

impl ObjectUse {
    pub fn add(&mut self, other: ObjectUse) {
        self.is_used |= other.is_used;
        self.reads |= other.reads;
        self.writes |= other.writes;
        self.is_weak |= other.is_weak;
        self.widest_store = self.widest_store.max(other.widest_store);
        self.sizes |= other.sizes;
        self.shelters.add(other.shelters);
    }
}

pub struct FlatKernel {
    /// Holds the variables, lines and built-in functions of `kernel`.
    pub module: Module,
    pub kernel: Function,
    pub provenance: Provenance,
    /// By statement.
    pub accesses: HashMap<usize, MemoryAccess>,
    pub sync: Synchronisation,
    pub hopper: HopperUse,
    pub grid_order: Option<DependentOrder>,
    /// Each statement's place in the order of [`Flow`], by which the earlier of two sites is chosen.
    pub ranks: Vec<usize>,
    pub objects: Vec<OwnObject>,
    pub outer: Vec<OuterRoot>,
    pub roots: HashMap<Root, ObjectRef>,
    /// The origins of the accesses that may be to global memory.
    pub usages: Vec<(TagOrigin, ObjectUse)>,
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
    /// If it is recursive or calls `alloca`, the limit of the program's stack that it was made for.
    pub stack_bytes: Option<u64>,
    pub blocks: Option<BlockRoom>,
    /// Whether it may store a pointer that it was given, or load one from a table in its parameters.
    pub stores_pointers: bool,
    /// The text of each assertion, by the statement of its call.
    pub assertions: HashMap<usize, Option<String>>,
}

impl FlatKernel {
    /// A `stack` without frames is not checked for overflows.
    pub fn new(
        source: &Module,
        id: FunctionId,
        placement: &Placement,
        stack: DeviceStack,
    ) -> Result<Self, Obstacle> {
        let inline::Inlined { mut module, kernel, sources, recursive_calls } =
            inline::inline(source, id, placement, stack)?;
        let initial_bytes = |variable| {
            Some(&source.variables[*sources.get(&variable)?].initializer.as_ref()?.bytes[..])
        };
        let kernel = arguments::promote(&mut module, kernel);
        let (kernel, stacks) =
            recursion::make_loops(&mut module, kernel, &recursive_calls, stack.limit)?;
        let kernel = stacks.move_frames(simplify::simplify(&mut module, kernel));
        let kernel = printf::add_reads(&module, kernel, &initial_bytes);
        let (kernel, chunked) = chunks::split_loops(kernel);
        let (kernel, offset_registers) = offsets::add_registers(&module, kernel);
        let (kernel, fields) = fields::add_addresses(kernel);
        let provenance = Provenance::of_function(&kernel);
        let flow = Flow::of(&kernel);
        let definitions = Definitions::of(&kernel);
        // No calls are left, and so none of a function that wraps a compare-and-swap.
        let idioms = Idioms::of(&kernel, &flow, &definitions, &Default::default());
        let hopper = HopperUse::of(&kernel);
        let accesses = access::find(
            &module,
            &kernel,
            &provenance,
            &idioms,
            &offset_registers,
            &fields,
            &hopper,
        );
        let layout = source.parameter_layout(id);
        let mut flat = FlatKernel {
            sync: Synchronisation::of(&kernel, &flow, &definitions, &idioms, &accesses, &chunked),
            hopper,
            grid_order: DependentOrder::of(&kernel, &flow, &accesses),
            ranks: ranks(&flow),
            parameter_bytes: layout.last().map_or(0, |(_, bytes)| bytes.end as usize),
            module,
            kernel,
            provenance,
            accesses,
            objects: Vec::new(),
            outer: Vec::new(),
            roots: HashMap::new(),
            usages: Vec::new(),
            unmodelled: BTreeSet::new(),
            writes_unseen: false,
            is_open: points_to_unknown_variables(source, placement),
            uses_heap: false,
            may_replace_heap: !placement.runs_partly_unchecked,
            stack_bytes: (stacks.registers.is_some() || !stack.frames.is_empty())
                .then_some(stack.limit),
            blocks: None,
            stores_pointers: false,
            assertions: HashMap::new(),
        };
        for variable in flat.module.variables.keys() {
            if let Some(&original) = sources.get(&variable) {
                flat.add_variable(variable, source, original, placement.variable(original))?;
            }
        }
        for own in &mut flat.objects {
            own.frames = stacks.shapes.get(&own.variable).copied();
        }
        if let Some(stack) = stacks.registers {
            flat.add_object(stack, MemoryKind::Local, Some(flat.kernel.name.clone()));
        }
        if has_alloca(source, id) {
            flat.add_block_room(stack.limit);
        }
        let offsets = layout.iter().map(|(_, bytes)| bytes.start as usize);
        flat.add_parameters(&offsets.collect::<Vec<_>>());
        flat.survey(&initial_bytes);
        Ok(flat)
    }

    pub fn body(&self) -> &[Statement] {
        self.kernel.body.as_deref().unwrap_or_default()
    }

    pub fn instruction(&self, statement: usize) -> Option<&Instruction> {
        if let Statement::Instruction(own) = &self.body()[statement] { Some(own) } else { None }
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

fn ranks(flow: &Flow) -> Vec<usize> {
    let in_order = flow.order.iter().flat_map(|&block| flow.blocks[block].statements.clone());
    let mut ranks = vec![0; flow.blocks.last().map_or(0, |last| last.statements.end)];
    in_order.enumerate().for_each(|(rank, statement)| ranks[statement] = rank);
    ranks
}
