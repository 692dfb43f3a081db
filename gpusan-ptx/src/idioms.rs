//! Recognises accesses that real code uses in ways a strict race checker would misjudge.

use std::collections::{HashMap, HashSet};

use crate::flow::Flow;
use crate::instruction::{Address, Base, Instruction, Opcode, Operand, Space};
use crate::ir::{Function, FunctionId, Module, RegisterId, Statement, Symbol, VariableId};

/// Something that holds a value: a register, or a variable that carries one into or out of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    Register(RegisterId),
    Argument(VariableId),
}

/// Which statements write each holder, without regard to order.
pub struct Definitions<'a> {
    writers: HashMap<Holder, Vec<(usize, &'a Instruction)>>,
}

pub(crate) fn address_of(instruction: &Instruction) -> Option<Address> {
    instruction.operands.iter().find_map(|operand| match operand {
        Operand::Address(address) => Some(*address),
        _ => None,
    })
}

/// The argument variable that an `ld.param` or `st.param` names.
fn argument_of(instruction: &Instruction) -> Option<Holder> {
    match (instruction.space()?, address_of(instruction)?.base) {
        (Space::Param, Base::Variable(variable)) => Some(Holder::Argument(variable)),
        _ => None,
    }
}

fn listed_arguments(operands: &[Operand]) -> impl Iterator<Item = Holder> {
    let lists = operands.iter().filter_map(|operand| match operand {
        Operand::List(list) => Some(list),
        _ => None,
    });
    lists.flatten().filter_map(|operand| match operand {
        Operand::Symbol(Symbol::Variable(variable), _) => Some(Holder::Argument(*variable)),
        _ => None,
    })
}

/// What an instruction's result depends on, its guard included.
pub fn inputs(instruction: &Instruction) -> Vec<Holder> {
    let guard = instruction.guard.map(|guard| guard.predicate);
    let mut inputs: Vec<_> =
        instruction.read().into_iter().chain(guard).map(Holder::Register).collect();
    match instruction.opcode {
        Opcode::Ld => inputs.extend(argument_of(instruction)),
        Opcode::Call => {
            inputs.extend(listed_arguments(instruction.operands.get(1..).unwrap_or_default()))
        }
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
            match instruction.opcode {
                Opcode::St => outputs.extend(argument_of(instruction)),
                Opcode::Call => outputs
                    .extend(listed_arguments(instruction.operands.get(..1).unwrap_or_default())),
                _ => {}
            }
            outputs
                .into_iter()
                .for_each(|output| writers.entry(output).or_default().push((index, instruction)));
        }
        Self { writers }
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
            for &(index, writer) in self.writers.get(&holder).into_iter().flatten() {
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
    /// Volatile and uncached loads that a loop waits on. They count as relaxed in shared memory too.
    pub polls: HashSet<usize>,
    /// Loads and stores that update one address in place, and so probably meant to be an atomic.
    pub in_place: HashSet<usize>,
}

fn is_memory_load(instruction: &Instruction) -> bool {
    instruction.opcode == Opcode::Ld && instruction.space() != Some(Space::Param)
}

pub fn reads_clock(instruction: &Instruction) -> bool {
    let is_clock = |name: &str| name.starts_with("clock") || name.starts_with("globaltimer");
    instruction
        .operands
        .iter()
        .any(|operand| matches!(operand, Operand::Special(name) if is_clock(name)))
}

/// The function that a direct call names.
pub fn callee(instruction: &Instruction) -> Option<FunctionId> {
    let named = instruction.operands.iter().find_map(|operand| match operand {
        Operand::Symbol(Symbol::Function(function), _) => Some(*function),
        _ => None,
    });
    named.filter(|_| instruction.opcode == Opcode::Call)
}

/// Whether it is a compare-and-swap, or calls the wrappers that a debug build puts round one.
fn swaps(module: &Module, instruction: &Instruction, wrappers: u32) -> bool {
    const LONGEST_WRAPPER: usize = 64;
    match callee(instruction).map(|function| &module.functions[function]) {
        Some(function)
            if wrappers > 0 && function.body.iter().all(|b| b.len() <= LONGEST_WRAPPER) =>
        {
            function.instructions().any(|(_, inner)| swaps(module, inner, wrappers - 1))
        }
        _ => instruction.opcode == Opcode::Atom && instruction.has("cas"),
    }
}

impl Idioms {
    pub fn of(
        module: &Module,
        function: &Function,
        flow: &Flow,
        definitions: &Definitions,
    ) -> Self {
        Self {
            swap_seeds: swap_seeds(module, function, flow, definitions),
            polls: polls(function, flow, definitions),
            in_place: in_place(function, flow),
        }
    }
}

fn swap_seeds(
    module: &Module,
    function: &Function,
    flow: &Flow,
    definitions: &Definitions,
) -> HashSet<usize> {
    let in_loops =
        function.instructions().filter(|&(index, i)| swaps(module, i, 3) && flow.is_in_loop(index));
    let compared = in_loops.flat_map(|(_, swap)| match (swap.opcode, swap.operands.get(2)) {
        (Opcode::Atom, Some(&Operand::Register(compared))) => vec![Holder::Register(compared)],
        (Opcode::Call, _) => inputs(swap),
        _ => Vec::new(),
    });
    let mut seeds = HashSet::new();
    definitions.slice(compared.collect(), |index, writer| {
        use Opcode::*;
        if is_memory_load(writer) {
            if !is_stored_at_once(function, flow, index) {
                seeds.insert(index);
            }
            return false;
        }
        matches!(writer.opcode, Mov | Cvt | And | Or | Shl | Prmt | Bfi | Ld | St | Call)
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
        if uses_it
            && instruction.opcode == Opcode::St
            && !matches!(instruction.space(), Some(Space::Param | Space::Local))
        {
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

fn polls(function: &Function, flow: &Flow, definitions: &Definitions) -> HashSet<usize> {
    let is_volatile_load = |instruction: &Instruction| {
        is_memory_load(instruction)
            && ["volatile", "cv", "cg"].iter().any(|word| instruction.has(word))
    };
    let loop_exits = function.instructions().filter(|&(index, instruction)| {
        let block = flow.block_of(index);
        let leaves = |&to: &usize| flow.blocks[to].loop_header != block.loop_header;
        instruction.opcode == Opcode::Bra
            && block.loop_header.is_some()
            && block.successors.iter().any(leaves)
    });
    let (mut locations, mut addresses) = (HashSet::new(), HashSet::new());
    definitions.slice(loop_exits.flat_map(|(_, exit)| inputs(exit)).collect(), |index, writer| {
        if is_volatile_load(writer) && flow.is_in_loop(index) {
            locations.extend(writer.location);
            addresses.extend(address_of(writer));
        }
        !is_memory_load(writer)
    });
    // Compilers copy a loop's first test to before the loop, so a poll's twins count too.
    let polls = function.instructions().filter(|(_, load)| {
        is_volatile_load(load)
            && (load.location.is_some_and(|location| locations.contains(&location))
                || address_of(load).is_some_and(|address| addresses.contains(&address)))
    });
    polls.map(|(index, _)| index).collect()
}

fn in_place(function: &Function, flow: &Flow) -> HashSet<usize> {
    let body = function.body.as_deref().unwrap_or_default();
    let mut updates = HashSet::new();
    for block in &flow.blocks {
        let mut loads = HashMap::new();
        for index in block.statements.clone() {
            let Statement::Instruction(instruction) = &body[index] else { continue };
            match (instruction.opcode, address_of(instruction)) {
                (Opcode::Ld, Some(address)) => drop(loads.insert(address, index)),
                (Opcode::St, Some(address)) => {
                    updates.extend(loads.get(&address).into_iter().flat_map(|&l| [l, index]))
                }
                (Opcode::Bar | Opcode::Barrier, _) => loads.clear(),
                _ => {}
            }
        }
    }
    updates
}
