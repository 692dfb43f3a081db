//! Finds a function's loop state: the registers on which the effects of any of its loops depend.
//!
//! The interpreter uses it to detect hangs. If a pass through a loop changes neither memory nor the
//! loop state, the next pass will do the same, so the warp is spinning. Other registers, such as a
//! counter that only sets the length of a back-off, may change without being progress.

use std::collections::HashSet;

use gpusan_ptx::analysis::flow::Flow;
use gpusan_ptx::analysis::idioms::{self, Definitions, Holder, reads_clock};
use gpusan_ptx::instruction::{Instruction, Opcode, Space};
use gpusan_ptx::ir::{Function, FunctionId, Module, RegisterId, Statement};
use gpusan_ptx::op::{Exchange, MemoryEffect, Op};

/// These bound the search for branches that only choose how to wait. A branch that is still in doubt
/// counts as loop state, so a hang is then found by its timeout.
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
        id: FunctionId,
        flow: &Flow,
        definitions: &Definitions,
        inert: &InertFunctions,
    ) -> Self {
        let (function, is_inert) = (&module.functions[id], inert.0.contains(&id));
        let search = Search { module, function, flow, definitions, inert };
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

/// The functions that have no loop and only compute their result, as a debug build's helpers do.
#[derive(Default)]
pub struct InertFunctions(HashSet<FunctionId>);

impl InertFunctions {
    /// Grows from the leaves up, so it is quickest if `functions` has callers before their callees.
    pub fn among(module: &Module, functions: &[FunctionId]) -> Self {
        let (mut inert, mut left) = (Self::default(), Vec::from_iter(functions.iter().rev()));
        let mut count = usize::MAX;
        while std::mem::replace(&mut count, left.len()) != left.len() {
            left.retain(|&&id| {
                !(inert.admits(module, &module.functions[id]) && inert.0.insert(id))
            });
        }
        inert
    }

    fn admits(&self, module: &Module, function: &Function) -> bool {
        let only_jumps = |own: &Instruction| matches!(own.opcode, Opcode::Bra | Opcode::Ret);
        !function.is_kernel
            && function
                .instructions()
                .all(|(_, own)| only_jumps(own) || !self.has_effect(module, own))
            && Flow::of(function).blocks.iter().all(|block| block.loop_header.is_none())
    }

    /// Whether it does more than compute a register or an argument, print, or let time pass.
    fn has_effect(&self, module: &Module, instruction: &Instruction) -> bool {
        match instruction.op() {
            Op::Sleep => false,
            Op::Mbarrier(_) | Op::Barrier(_) => true,
            Op::Collective(collective) => collective.exchange != Exchange::Elect,
            Op::Access(access) => {
                access.effect != MemoryEffect::Load && access.space != Some(Space::Param)
            }
            Op::Call { .. } if prints(module, instruction) => false,
            Op::Call { .. } => !instruction.callee().is_some_and(|id| self.0.contains(&id)),
            _ => instruction.written().is_empty(),
        }
    }
}

struct Search<'a> {
    module: &'a Module,
    function: &'a Function,
    flow: &'a Flow,
    definitions: &'a Definitions<'a>,
    inert: &'a InertFunctions,
}

impl Search<'_> {
    /// Whether the block may run more than once. Any function but a kernel may be called from a loop.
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
                found.opcode != Opcode::Bra && self.inert.has_effect(module, found)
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

    /// Whether a block's branch chooses between blocks that matter, or ends a loop whose blocks do not.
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
