//! Recognises accesses that real code uses in ways a strict race checker would misjudge.

use std::collections::{HashMap, HashSet};

use super::flow::Flow;
use super::waits::{ignored_reads, polls};
use crate::op::{Exchange, MemoryEffect, MemoryOp, Op, Update};
use crate::syntax::instruction::{Base, Instruction, Opcode, Operand, Space};
use crate::syntax::ir::{
    Function, FunctionId, Module, Parameter, RegisterId, Statement, Symbol, VariableId,
};

/// Something that holds a value: a register, or a variable that carries one into or out of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    Register(RegisterId),
    Argument(VariableId),
}

impl From<Parameter> for Holder {
    fn from(parameter: Parameter) -> Self {
        match parameter {
            Parameter::Register(id) => Holder::Register(id),
            Parameter::Variable(id) => Holder::Argument(id),
        }
    }
}

impl Holder {
    fn of(operand: &Operand) -> Option<Self> {
        match *operand {
            Operand::Register(id) => Some(Holder::Register(id)),
            Operand::Symbol(Symbol::Variable(id), _) => Some(Holder::Argument(id)),
            _ => None,
        }
    }

    /// The argument variable that an `ld.param` or `st.param` names.
    fn accessed_by(access: &MemoryOp, effect: MemoryEffect) -> Option<Self> {
        match (access.space?, access.address.base) {
            (Space::Param, Base::Variable(id)) if access.effect == effect => {
                Some(Holder::Argument(id))
            }
            _ => None,
        }
    }
}

/// Which statements write each holder, without regard to order.
pub struct Definitions<'a> {
    writers: HashMap<Holder, Vec<(usize, &'a Instruction)>>,
}

/// What an instruction's result depends on, its guard included.
pub fn inputs(instruction: &Instruction) -> Vec<Holder> {
    let guard = instruction.guard.map(|guard| guard.predicate);
    let mut inputs: Vec<_> =
        instruction.read().into_iter().chain(guard).map(Holder::Register).collect();
    match instruction.op() {
        Op::Access(access) => inputs.extend(Holder::accessed_by(&access, MemoryEffect::Load)),
        Op::Call { arguments, .. } => inputs.extend(arguments.iter().filter_map(Holder::of)),
        _ => {}
    }
    inputs
}

impl<'a> Definitions<'a> {
    pub fn of(function: &'a Function) -> Self {
        let mut writers: HashMap<_, Vec<_>> = HashMap::new();
        for (index, instruction) in function.instructions() {
            let mut outputs: Vec<_> =
                instruction.written().into_iter().map(Holder::Register).collect();
            match instruction.op() {
                Op::Access(own) => outputs.extend(Holder::accessed_by(&own, MemoryEffect::Store)),
                Op::Call { results, .. } => {
                    outputs = results.iter().filter_map(Holder::of).collect()
                }
                _ => {}
            }
            outputs
                .into_iter()
                .for_each(|output| writers.entry(output).or_default().push((index, instruction)));
        }
        Self { writers }
    }

    /// The statements that write a holder, each with its index.
    pub fn writers(&self, holder: Holder) -> &[(usize, &'a Instruction)] {
        self.writers.get(&holder).map_or(&[], Vec::as_slice)
    }

    /// All that `holders` depend on. `follow` sees each writer, and says whether to go on past it.
    pub fn slice(
        &self,
        mut holders: Vec<Holder>,
        mut follow: impl FnMut(usize, &Instruction) -> bool,
    ) -> HashSet<Holder> {
        let mut reached = HashSet::new();
        while let Some(holder) = holders.pop() {
            if !reached.insert(holder) {
                continue;
            }
            for &(index, writer) in self.writers(holder) {
                if follow(index, writer) {
                    holders.extend(inputs(writer));
                }
            }
        }
        reached
    }
}

/// Statements of one function, by their index in its body.
#[derive(Clone, Debug, Default)]
pub struct Idioms {
    /// Plain loads that seed a compare-and-swap loop. They count as relaxed.
    pub swap_seeds: HashSet<usize>,
    /// Volatile and uncached loads that a loop waits on. They count as relaxed.
    pub polls: HashSet<usize>,
    /// Loads and stores that update one address in place, and so probably meant to be an atomic.
    pub in_place: HashSet<usize>,
    /// Loads of a flag and tests of an `mbarrier` whose answer decides nothing. They order nothing,
    /// even if they happen to find the signal.
    pub ignored_reads: HashSet<usize>,
}

/// The access, if it has this effect and is not of a parameter.
pub(super) fn in_memory(instruction: &Instruction, effect: MemoryEffect) -> Option<MemoryOp<'_>> {
    match instruction.op() {
        Op::Access(own) if own.effect == effect && own.space != Some(Space::Param) => Some(own),
        _ => None,
    }
}

pub(super) fn is_memory_load(instruction: &Instruction) -> bool {
    in_memory(instruction, MemoryEffect::Load).is_some()
}

pub fn reads_clock(instruction: &Instruction) -> bool {
    let is_clock = |name: &str| name.starts_with("clock") || name.starts_with("globaltimer");
    instruction
        .operands
        .iter()
        .any(|operand| matches!(operand, Operand::Special(name) if is_clock(name)))
}

/// The functions that stand for a compare-and-swap, as a debug build's `atomicCAS` does.
///
/// A function is such a wrapper if it passes a parameter on as the value that a swap expects. The
/// swap may be its own or another wrapper's. Only that argument of a call can seed a loop.
#[derive(Default)]
pub struct SwapWrappers(HashMap<FunctionId, HashSet<usize>>);

impl SwapWrappers {
    /// It is quickest if `functions` has callers before their callees.
    pub fn among(module: &Module, functions: &[FunctionId]) -> Self {
        let (mut wrappers, mut has_grown) = (Self::default(), true);
        while std::mem::take(&mut has_grown) {
            for &id in functions.iter().rev().filter(|&&id| !module.functions[id].is_kernel) {
                let function = &module.functions[id];
                let expected = function.instructions().flat_map(|(_, own)| wrappers.expected(own));
                let expected = Vec::from_iter(expected);
                if expected.is_empty() {
                    continue;
                }
                let definitions = Definitions::of(function);
                let reached = definitions.slice(expected, |_, own| wrappers.passes_bits(own));
                let passed = wrappers.0.entry(id).or_default();
                for (at, &parameter) in function.parameters.iter().enumerate() {
                    has_grown |= reached.contains(&parameter.into()) && passed.insert(at);
                }
            }
        }
        wrappers
    }

    /// What the instruction expects to find in memory, if it is a swap or calls a wrapper.
    fn expected(&self, instruction: &Instruction) -> Vec<Holder> {
        match instruction.op() {
            Op::Access(swap) if swap.effect == MemoryEffect::Atomic(Update::CompareAndSwap) => {
                swap.values.iter().filter_map(Holder::of).collect()
            }
            Op::Call { arguments, .. } => {
                let passed = instruction.callee().and_then(|id| self.0.get(&id));
                passed
                    .into_iter()
                    .flatten()
                    .filter_map(|&at| Holder::of(arguments.get(at)?))
                    .collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether it only moves or masks bits, or passes them to or from a call. A wrapper's result
    /// comes from memory, so its other arguments, such as the new value, seed nothing.
    fn passes_bits(&self, instruction: &Instruction) -> bool {
        use Opcode::*;
        match instruction.op() {
            Op::Alu(alu) => matches!(alu.opcode, Mov | Cvt | And | Or | Shl | Prmt | Bfi),
            Op::Access(access) => access.space == Some(Space::Param),
            op => matches!(op, Op::Call { .. }) && self.expected(instruction).is_empty(),
        }
    }
}

impl Idioms {
    pub fn of(
        function: &Function,
        flow: &Flow,
        definitions: &Definitions,
        wrappers: &SwapWrappers,
    ) -> Self {
        let in_place = in_place(function, flow);
        Self {
            swap_seeds: swap_seeds(function, flow, definitions, wrappers),
            polls: polls(function, flow, definitions, &in_place),
            ignored_reads: ignored_reads(function, definitions),
            in_place,
        }
    }
}

fn swap_seeds(
    function: &Function,
    flow: &Flow,
    definitions: &Definitions,
    wrappers: &SwapWrappers,
) -> HashSet<usize> {
    let in_loops = function.instructions().filter(|&(index, _)| flow.is_in_loop(index));
    let expected = in_loops.flat_map(|(_, instruction)| wrappers.expected(instruction));
    let mut seeds = HashSet::new();
    definitions.slice(expected.collect(), |index, writer| {
        if is_memory_load(writer) && !is_stored_at_once(function, flow, index) {
            seeds.insert(index);
        }
        wrappers.passes_bits(writer)
    });
    seeds
}

/// Whether a load's value reaches memory within its own block, and so does more than seed a loop.
fn is_stored_at_once(function: &Function, flow: &Flow, load: usize) -> bool {
    let body = function.body.as_deref().unwrap_or_default();
    let mut holders = HashSet::new();
    for (step, statement) in body[load..flow.block_of(load).statements.end].iter().enumerate() {
        let Statement::Instruction(instruction) = statement else { continue };
        let uses_it = instruction.read().iter().any(|id| holders.contains(id));
        let store = in_memory(instruction, MemoryEffect::Store);
        if uses_it && store.is_some_and(|store| store.space != Some(Space::Local)) {
            return true;
        }
        let passes_it_on = step == 0 || (uses_it && instruction.opcode != Opcode::Atom);
        for id in instruction.written() {
            if passes_it_on {
                holders.insert(id)
            } else {
                holders.remove(&id)
            };
        }
    }
    false
}

fn in_place(function: &Function, flow: &Flow) -> HashSet<usize> {
    let body = function.body.as_deref().unwrap_or_default();
    let mut updates = HashSet::new();
    for block in &flow.blocks {
        let mut loads = HashMap::new();
        for index in block.statements.clone() {
            let Statement::Instruction(instruction) = &body[index] else { continue };
            match instruction.op() {
                Op::Access(MemoryOp { effect: MemoryEffect::Load, address, .. }) => {
                    loads.insert(address, index);
                }
                Op::Access(MemoryOp { effect: MemoryEffect::Store, address, .. }) => {
                    updates.extend(loads.get(&address).into_iter().flat_map(|&l| [l, index]))
                }
                Op::Barrier(_) | Op::ClusterBarrier(_) => loads.clear(),
                Op::Collective(own) if own.exchange == Exchange::Sync => loads.clear(),
                _ => {}
            }
        }
    }
    updates
}
