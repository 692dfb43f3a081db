//! Barriers, and exchanges within a warp.

use super::memory::{MemoryOrder, Scope, Update, order};
use crate::syntax::instruction::{Address, Instruction, Opcode, Operand, Space, Type, keywords};

/// A barrier among some or all of a block's warps.
#[derive(Clone, Copy, Debug)]
pub struct Barrier<'a> {
    pub id: &'a Operand,
    /// `None` for the whole block.
    pub threads: Option<&'a Operand>,
    /// Whether all threads of a warp must come to this same instruction.
    pub is_aligned: bool,
    /// False for `bar.arrive`.
    pub waits: bool,
    /// For `bar.red`: how it tallies, its result, and each thread's predicate.
    pub reduction: Option<(Tally, &'a Operand, &'a Operand)>,
}

impl super::Op<'_> {
    /// Whether it is a barrier for the whole block.
    pub fn is_block_barrier(&self) -> bool {
        matches!(self, Self::Barrier(Barrier { threads: None, .. }))
    }
}

keywords! { Tally { Count = "popc", All = "and", Any = "or", } }

impl<'a> Barrier<'a> {
    pub(super) fn decode(instruction: &'a Instruction) -> Option<Self> {
        let (reduction, operands) = match &instruction.operands[..] {
            [result, middle @ .., predicate] if instruction.has("red") => {
                (Some((instruction.words().find_map(Tally::from_word)?, result, predicate)), middle)
            }
            all => (None, all),
        };
        Some(Self {
            id: operands.first()?,
            threads: operands.get(1),
            is_aligned: instruction.opcode == Opcode::Bar || instruction.has("aligned"),
            waits: !instruction.has("arrive"),
            reduction,
        })
    }
}

/// An exchange among the lanes of a warp.
#[derive(Clone, Copy, Debug)]
pub struct Collective<'a> {
    pub exchange: Exchange,
    /// `d` or `d|p`; `None` for [`Exchange::Sync`].
    pub result: Option<&'a Operand>,
    pub sources: &'a [Operand],
    /// The type of every source.
    pub ty: Type,
    /// The last operand; `None` for the old forms, which take the active lanes.
    pub mask: Option<&'a Operand>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Exchange {
    /// `__syncwarp`, which orders memory.
    Sync,
    /// Only gathers the lanes, as a [`MatrixOp`](super::MatrixOp) instruction does first.
    Converge,
    Shuffle(Shuffle),
    All,
    Any,
    Uniform,
    Ballot,
    MatchAny,
    MatchAll,
    Reduce(Update, Type),
    Elect,
}

keywords! { Shuffle { Up = "up", Down = "down", Butterfly = "bfly", Index = "idx", } }

impl<'a> Collective<'a> {
    pub(super) fn decode(instruction: &'a Instruction) -> Option<Self> {
        let (mut mask, mut operands) = (None, &instruction.operands[..]);
        if instruction.has("sync") {
            mask = Some(operands.split_off_last()?);
        }
        let mode = instruction.words().find(|&word| word != "sync").unwrap_or_default();
        let named = instruction.types().next().unwrap_or(Type::B32);
        let (exchange, ty, count) = match (instruction.opcode, mode) {
            (Opcode::Bar | Opcode::Barrier, _) if mask.is_some() => (Exchange::Sync, named, 0),
            (Opcode::Shfl, _) => (Exchange::Shuffle(Shuffle::from_word(mode)?), Type::B32, 3),
            (Opcode::Vote, "all") => (Exchange::All, Type::Pred, 1),
            (Opcode::Vote, "any") => (Exchange::Any, Type::Pred, 1),
            (Opcode::Vote, "uni") => (Exchange::Uniform, Type::Pred, 1),
            (Opcode::Vote, "ballot") => (Exchange::Ballot, Type::Pred, 1),
            (Opcode::Match, "any") => (Exchange::MatchAny, named, 1),
            (Opcode::Match, "all") => (Exchange::MatchAll, named, 1),
            (Opcode::Redux, _) => (Exchange::Reduce(Update::from_word(mode)?, named), Type::B32, 1),
            (Opcode::Elect, _) => (Exchange::Elect, named, 0),
            _ => return None,
        };
        let result =
            if exchange == Exchange::Sync { None } else { Some(operands.split_off_first()?) };
        (operands.len() == count).then_some(Self { exchange, result, sources: operands, ty, mask })
    }
}

/// An instruction on a barrier that is a word in shared memory.
#[derive(Clone, Copy, Debug)]
pub struct Mbarrier<'a> {
    /// `None` for a generic address.
    pub space: Option<Space>,
    pub order: MemoryOrder,
    pub scope: Scope,
    pub action: MbarrierAction<'a>,
}

#[derive(Clone, Copy, Debug)]
pub enum MbarrierAction<'a> {
    Init {
        barrier: Address,
        count: &'a Operand,
    },
    Invalidate,
    /// Arrives `count` times, or once. If it `drops`, later phases expect that many fewer.
    Arrive {
        barrier: Address,
        state: &'a Operand,
        count: Option<&'a Operand>,
        drops: bool,
    },
    /// Expects more bytes of asynchronous work, and then arrives once.
    ArriveExpecting {
        barrier: Address,
        state: &'a Operand,
        bytes: &'a Operand,
        drops: bool,
    },
    /// Expects more bytes, or notes that they have come.
    Transact {
        barrier: Address,
        bytes: &'a Operand,
        completes: bool,
    },
    /// Whether a phase is over. It is named by its parity, or by the state that an arrival gave.
    Test {
        barrier: Address,
        done: &'a Operand,
        phase: &'a Operand,
        by_parity: bool,
    },
    PendingCount {
        count: &'a Operand,
        state: &'a Operand,
    },
}

impl<'a> Mbarrier<'a> {
    pub(super) fn decode(instruction: &'a Instruction) -> Option<Self> {
        use MbarrierAction::*;
        use Operand::Address;
        let name = instruction.words().next()?;
        let action = match (name, &instruction.operands[..]) {
            ("init", [Address(barrier), count]) => Init { barrier: *barrier, count },
            ("inval", [_]) => Invalidate,
            ("arrive" | "arrive_drop", [state, Address(barrier), rest @ ..]) => {
                let (barrier, drops) = (*barrier, name == "arrive_drop");
                match instruction.has("expect_tx") {
                    true => ArriveExpecting { barrier, state, bytes: rest.first()?, drops },
                    false => Arrive { barrier, state, count: rest.first(), drops },
                }
            }
            ("expect_tx" | "complete_tx", [Address(barrier), bytes]) => {
                Transact { barrier: *barrier, bytes, completes: name == "complete_tx" }
            }
            ("test_wait" | "try_wait", [done, Address(barrier), phase, ..]) => {
                Test { barrier: *barrier, done, phase, by_parity: instruction.has("parity") }
            }
            ("pending_count", [count, state]) => PendingCount { count, state },
            _ => return None,
        };
        let order = order(instruction).unwrap_or(MemoryOrder::AcqRel);
        let scope = instruction.words().find_map(Scope::from_word).unwrap_or(Scope::Block);
        Some(Self { space: instruction.space(), order, scope, action })
    }
}
