//! The instructions by which the blocks of a cluster reach and wait for each other.

use super::memory::{MemoryOrder, order};
use crate::syntax::instruction::{Instruction, Operand, Type};

/// `barrier.cluster`. Every thread of the cluster that has not exited takes part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClusterBarrier {
    Arrive { releases: bool },
    Wait,
}

impl ClusterBarrier {
    pub(super) fn decode(instruction: &Instruction) -> Option<Self> {
        let releases = order(instruction) != Some(MemoryOrder::Relaxed);
        match instruction.has("arrive") {
            true => Some(Self::Arrive { releases }),
            false => instruction.has("wait").then_some(Self::Wait),
        }
    }
}

/// `mapa`, or `getctarank`. The address is generic, or within shared memory.
#[derive(Clone, Copy, Debug)]
pub struct PeerAddress<'a> {
    pub result: &'a Operand,
    pub address: &'a Operand,
    pub ty: Type,
    /// For `mapa`, the block in which the result names the same place. `getctarank` asks for it.
    pub rank: Option<&'a Operand>,
}

impl<'a> PeerAddress<'a> {
    pub(super) fn decode(instruction: &'a Instruction) -> Option<Self> {
        let [result, address, rest @ ..] = &instruction.operands[..] else { return None };
        Some(Self { result, address, ty: instruction.types().next()?, rank: rest.first() })
    }
}
