//! A kernel in the form that the rewriter takes, with all that is known of it before a launch.

pub mod access;
mod arguments;
mod inline;
mod loops;
mod offsets;
mod simplify;
mod survey;
pub mod sync;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use gpusan_core::fault::Object;
use gpusan_core::memory::MemoryKind;
use gpusan_core::site::{DeviceSite, SourceFrame};
use gpusan_ptx::flow::Flow;
use gpusan_ptx::idioms::{Definitions, Idioms};
use gpusan_ptx::instruction::Space;
use gpusan_ptx::ir::{
    Function, FunctionId, Linkage, LocationId, Module, Parameter, Statement, VariableId,
};
use gpusan_ptx::provenance::{Origin, Provenance, Root};

use self::access::Access;
pub use self::inline::ENTER_FRAME;
use self::sync::Synchronisation;
use crate::variant::SharedLayout;

/// Why a kernel cannot be rewritten, as the rest of a sentence about it.
#[derive(Clone, Copy, Debug)]
pub struct Unsupported(pub &'static str);

/// An object that lies within the rewritten kernel: shared, local, a parameter or a copied string.
pub struct OwnObject {
    pub variable: VariableId,
    pub space: Space,
    /// The size of dynamic shared memory is the launch's.
    pub description: Object,
}

/// Where the value of a root that lies outside the rewritten kernel comes from.
#[derive(Clone, Copy)]
pub enum Outer {
    /// This offset in the kernel's parameters.
    Parameter(usize),
    /// A variable of the original module, at this address.
    Variable(u64),
}

/// What a root stands for: an index into [`Program::objects`] or [`Program::outer`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    Own(usize),
    Outer(usize),
}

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
    pub allocates: bool,
    /// Whether it may store a pointer that it was given.
    pub stores_pointers: bool,
    /// The text of each assertion, by the statement of its call.
    pub assertions: HashMap<usize, Option<String>>,
}

impl Program {
    /// `addresses` holds that of each of the module's variables, or 0.
    pub fn new(
        source: &Module,
        id: FunctionId,
        addresses: &[u64],
    ) -> Result<Arc<Self>, Unsupported> {
        let inline::Inlined { mut module, kernel, sources } = inline::inline(source, id)?;
        let kernel = arguments::promote(&mut module, kernel);
        let kernel = simplify::simplify(&mut module, kernel);
        let (kernel, twins) = offsets::add_twins(&module, kernel);
        let provenance = Provenance::of_function(&kernel);
        let flow = Flow::of(&kernel);
        let definitions = Definitions::of(&kernel);
        let idioms = Idioms::of(&module, &kernel, &flow, &definitions);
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
            sync: Synchronisation::of(&kernel, &flow, &definitions, &accesses),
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
            is_open: false,
            allocates: false,
            stores_pointers: false,
            assertions: HashMap::new(),
        };
        for variable in program.module.variables.keys() {
            if let Some(&original) = sources.get(&variable) {
                let address = addresses.get(original.as_u32() as usize).copied().unwrap_or(0);
                program.place_variable(variable, source, original, address)?;
            }
        }
        let offsets = layout.iter().map(|(_, bytes)| bytes.start as usize);
        program.place_parameters(&offsets.collect::<Vec<_>>());
        program.survey(|variable| {
            source.variables[sources[&variable]].initializer.as_ref().map(|i| &*i.bytes)
        });
        Ok(Arc::new(program))
    }

    pub fn body(&self) -> &[Statement] {
        self.kernel.body.as_deref().unwrap_or_default()
    }

    /// The index of the object that is the dynamic shared memory.
    pub fn dynamic_shared(&self) -> Option<usize> {
        self.objects.iter().position(|own| own.description.kind == MemoryKind::DynamicShared)
    }

    /// Whether it has memory that starts each launch unwritten.
    pub fn has_scratch_memory(&self) -> bool {
        self.objects.iter().any(|own| matches!(own.space, Space::Shared | Space::Local))
    }

    /// Whether the variable stays in the original module.
    pub fn is_outer(&self, variable: VariableId) -> bool {
        matches!(self.places.get(&Root::Variable(variable)), Some(Place::Outer(_)))
    }

    /// Where an object's shadows lie among those of shared memory, in bytes of that memory.
    pub fn shared_offset(&self, object: usize) -> u64 {
        let is_dynamic = Some(object) == self.dynamic_shared();
        self.shared_bytes_of(if is_dynamic { &self.objects } else { &self.objects[..object] })
    }

    pub fn static_shared_bytes(&self) -> u64 {
        self.shared_bytes_of(&self.objects)
    }

    fn shared_bytes_of(&self, objects: &[OwnObject]) -> u64 {
        let shared = objects.iter().filter(|own| own.space == Space::Shared);
        shared.map(|own| own.description.size.next_multiple_of(SharedLayout::ALIGNMENT)).sum()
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

    fn place_variable(
        &mut self,
        id: VariableId,
        source: &Module,
        original: VariableId,
        address: u64,
    ) -> Result<(), Unsupported> {
        let (original, dynamic) = (&source.variables[original], self.dynamic_shared());
        let variable = &mut self.module.variables[id];
        let mut name = Some(original.name.clone());
        let kind = match variable.space {
            Space::Global if address != 0 => {
                self.places.insert(Root::Variable(id), Place::Outer(self.outer.len()));
                self.outer.push(Outer::Variable(address));
                return Ok(());
            }
            // The driver names every variable that the program could share between kernels.
            Space::Global if original.initializer.iter().all(|i| i.relocations.is_empty()) => {
                (variable.initializer, variable.linkage) =
                    (original.initializer.clone(), Linkage::Internal);
                if original.space == Space::Const {
                    MemoryKind::Constant
                } else {
                    MemoryKind::GlobalVariable
                }
            }
            Space::Shared if variable.size.is_some() => MemoryKind::Shared,
            Space::Shared => MemoryKind::DynamicShared,
            Space::Local => {
                let owner = original.owner.filter(|_| original.space == Space::Local);
                name = owner.map(|owner| source.functions[owner].name.clone());
                MemoryKind::Local
            }
            Space::Param if self.kernel.parameters.contains(&Parameter::Variable(id)) => {
                name = None;
                MemoryKind::Parameter
            }
            Space::Param => return Ok(()),
            _ => return Err(Unsupported("uses a variable whose address the driver does not give")),
        };
        if matches!(variable.space, Space::Shared | Space::Local) {
            variable.alignment = variable.alignment.max(4);
        }
        let index = dynamic.filter(|_| kind == MemoryKind::DynamicShared).unwrap_or_else(|| {
            let description =
                Object { kind, size: variable.size.unwrap_or(0), name, allocation: None };
            self.objects.push(OwnObject { variable: id, space: variable.space, description });
            self.objects.len() - 1
        });
        self.places.insert(Root::Variable(id), Place::Own(index));
        Ok(())
    }

    /// Gives a place to each word of the parameters that some address may come from.
    fn place_parameters(&mut self, offsets: &[usize]) {
        let updates = (0..self.body().len()).flat_map(|index| self.provenance.updates(index));
        let origins = updates.flat_map(|(_, rule)| rule.inputs());
        let origins = origins.chain(self.accesses.values().map(|access| &access.origin));
        let roots = origins.flat_map(|origin| match origin {
            Origin::Fixed(roots) => &roots[..],
            _ => &[],
        });
        for root in roots.copied().collect::<BTreeSet<_>>() {
            let Root::Parameter { variable, offset } = root else { continue };
            let mut parameters = self.kernel.parameters.iter().zip(offsets);
            if let Some((_, start)) =
                parameters.find(|(own, _)| **own == Parameter::Variable(variable))
            {
                self.places.insert(root, Place::Outer(self.outer.len()));
                self.outer.push(Outer::Parameter(start + offset as usize));
            }
        }
    }
}

fn ranks(flow: &Flow, statements: usize) -> Vec<usize> {
    let mut ranks = vec![0; statements];
    let in_order = flow.order.iter().flat_map(|&block| flow.blocks[block].statements.clone());
    in_order.enumerate().for_each(|(rank, statement)| ranks[statement] = rank);
    ranks
}
