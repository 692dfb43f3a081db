//! Finds the registers on which the effects of any loop depend.
//!
//! A loop that leaves these and memory as they were is spinning, whatever else it counts.

use std::collections::HashSet;

use gpusan_ptx::analysis::flow::Flow;
use gpusan_ptx::analysis::idioms::{self, Definitions, Holder, reads_clock};
use gpusan_ptx::instruction::{Instruction, Opcode, Space};
use gpusan_ptx::ir::{Function, Module, RegisterId, Statement};
use gpusan_ptx::op::{Exchange, MemoryEffect, Op};

/// How many calls deep, and into how long a function, a call is examined for effects.
const DEEPEST_HELPER: u32 = 3;
const LONGEST_HELPER: usize = 64;
/// Bounds on the search for branches that only choose how to wait. Past them, a branch matters.
const MOST_IDLE_BLOCKS: usize = 32;
const MOST_ROUNDS: usize = 16;

pub struct LoopState {
    /// The registers on which some effect in a loop depends.
    pub registers: HashSet<RegisterId>,
    /// Those on which a branch in a loop may depend, if the function has an atomic.
    pub tested: HashSet<RegisterId>,
    /// The function only computes its result, which any caller's loop may depend on.
    is_inert: bool,
}

impl LoopState {
    pub fn of(
        module: &Module,
        function: &Function,
        flow: &Flow,
        definitions: &Definitions,
    ) -> Self {
        let is_inert = is_inert(module, function, DEEPEST_HELPER);
        let search = Search { module, function, flow, definitions };
        let has_atomic = function.instructions().any(|(_, found)| found.opcode == Opcode::Atom);
        Self {
            registers: if is_inert { HashSet::new() } else { search.state() },
            tested: if has_atomic { search.tested() } else { HashSet::new() },
            is_inert,
        }
    }

    /// Whether a loop, here or in a caller, may depend on its result.
    pub fn depends_on(&self, instruction: &Instruction) -> bool {
        let written = instruction.written();
        self.is_inert || written.is_empty() || written.iter().any(|id| self.registers.contains(id))
    }
}

fn prints(module: &Module, instruction: &Instruction) -> bool {
    instruction.callee().is_some_and(|id| module.functions[id].name == "vprintf")
}

/// Whether it does more than compute a register or an argument, print, or let time pass.
fn has_effect(module: &Module, instruction: &Instruction, depth: u32) -> bool {
    match instruction.op() {
        Op::Sleep => false,
        Op::Mbarrier(_) | Op::Barrier(_) => true,
        Op::Collective(collective) => collective.exchange != Exchange::Elect,
        Op::Access(access) => {
            access.effect != MemoryEffect::Load && access.space != Some(Space::Param)
        }
        Op::Call { .. } if prints(module, instruction) => false,
        Op::Call { .. } => {
            !instruction.callee().is_some_and(|id| is_inert(module, &module.functions[id], depth))
        }
        _ => instruction.written().is_empty(),
    }
}

/// Whether a function only computes its result, as the helpers of a debug build do.
fn is_inert(module: &Module, function: &Function, depth: u32) -> bool {
    if function.is_kernel
        || depth == 0
        || function.body.as_ref().is_none_or(|body| body.len() > LONGEST_HELPER)
    {
        return false;
    }
    let flow = Flow::of(function);
    function.instructions().all(|(index, instruction)| {
        let only_jumps = matches!(instruction.opcode, Opcode::Bra | Opcode::Ret);
        !flow.is_in_loop(index) && (only_jumps || !has_effect(module, instruction, depth - 1))
    })
}

struct Search<'a> {
    module: &'a Module,
    function: &'a Function,
    flow: &'a Flow,
    definitions: &'a Definitions<'a>,
}

impl Search<'_> {
    /// Any function but a kernel may be called from a loop.
    fn is_repeated(&self, block: usize) -> bool {
        !self.function.is_kernel || self.flow.blocks[block].loop_header.is_some()
    }

    fn instructions(&self, block: usize) -> impl Iterator<Item = &Instruction> {
        let body = self.function.body.as_deref().unwrap_or_default();
        body[self.flow.blocks[block].statements.clone()].iter().filter_map(|found| match found {
            Statement::Instruction(instruction) => Some(instruction),
            _ => None,
        })
    }

    fn repeated_blocks(&self) -> impl Iterator<Item = usize> {
        (0..self.flow.blocks.len()).filter(|&block| self.is_repeated(block))
    }

    fn condition(&self, block: usize) -> impl Iterator<Item = Holder> {
        self.instructions(block)
            .filter(|found| found.opcode == Opcode::Bra)
            .flat_map(idioms::inputs)
    }

    fn results(&self) -> impl Iterator<Item = Holder> {
        self.function.results.iter().map(|&result| result.into())
    }

    /// The registers that `wanted` depend on. `visit` gets each statement that computes one.
    fn slice(&self, wanted: Vec<Holder>, mut visit: impl FnMut(usize)) -> HashSet<RegisterId> {
        let holders = self.definitions.slice(wanted, |index, _| {
            visit(index);
            true
        });
        let register = |holder| if let Holder::Register(id) = holder { Some(id) } else { None };
        holders.into_iter().filter_map(register).collect()
    }

    fn tested(&self) -> HashSet<RegisterId> {
        let conditions = self.repeated_blocks().flat_map(|block| self.condition(block));
        self.slice(conditions.chain(self.results()).collect(), |_| {})
    }

    /// A block matters if it loads, has an effect, or computes an input of an effect. A branch's
    /// condition is state only if it decides which such block is next. So a counter or a clock that
    /// only chooses how long to back off is not.
    fn state(&self) -> HashSet<RegisterId> {
        let (module, blocks) = (self.module, &self.flow.blocks);
        let mut wanted = Vec::from_iter(self.results());
        let mut matters = Vec::from_iter((0..blocks.len()).map(|block| !self.is_repeated(block)));
        for block in self.repeated_blocks() {
            let effects = self.instructions(block).filter(|found| {
                found.opcode != Opcode::Bra && has_effect(module, found, DEEPEST_HELPER)
            });
            matters[block] = self
                .instructions(block)
                .any(|found| found.opcode == Opcode::Ld && found.space() != Some(Space::Param));
            for effect in effects {
                matters[block] = true;
                wanted.extend(idioms::inputs(effect));
            }
        }
        matters[blocks.len() - 1] = true;
        let mut idle = Vec::from_iter(self.repeated_blocks());
        let may_idle = self.function.instructions().any(|(_, found)| {
            found.opcode == Opcode::Nanosleep || reads_clock(found) || prints(module, found)
        });
        for _ in 0..if may_idle { MOST_ROUNDS } else { 0 } {
            let registers = self.slice(wanted.clone(), |statement| {
                matters[self.flow.number_of(statement)] = true;
            });
            let deciding =
                Vec::from_iter(idle.extract_if(.., |block| self.decides(*block, &matters)));
            if deciding.is_empty() {
                return registers;
            }
            for block in deciding {
                matters[block] = true;
                wanted.extend(self.condition(block));
            }
        }
        wanted.extend(idle.into_iter().flat_map(|block| self.condition(block)));
        self.slice(wanted, |_| {})
    }

    /// Whether a block's branch chooses between blocks that matter, or ends a loop of others.
    fn decides(&self, block: usize, matters: &[bool]) -> bool {
        let mut pending = self.flow.blocks[block].successors.clone();
        if pending.len() < 2 {
            return false;
        }
        // A loop that only watches the clock ends by itself; the engine sees when one takes long.
        let only_waits = !matters[block]
            && self.instructions(block).any(reads_clock)
            && self.instructions(block).all(|found| found.opcode != Opcode::Call);
        pending.retain(|&next| next != block || !only_waits);
        let (mut passed, mut reached) = (Vec::new(), None);
        while let Some(next) = pending.pop() {
            if matters[next] {
                if *reached.get_or_insert(next) != next {
                    return true;
                }
            } else if next == block || passed.len() == MOST_IDLE_BLOCKS {
                return true;
            } else if !passed.contains(&next) {
                passed.push(next);
                pending.extend(&self.flow.blocks[next].successors);
            }
        }
        false
    }
}
