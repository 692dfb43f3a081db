//! What each instruction does to memory.

use std::ops::Range;

use gpusan_core::fault::AccessMode;
use gpusan_ptx::idioms::Idioms;
use gpusan_ptx::instruction::{Address, Base, Instruction, Opcode, Operand, Space, Type};
use gpusan_ptx::ir::{RegisterId, Statement};
use gpusan_ptx::provenance::{Origin, Provenance};

use super::tiles::Tile;

/// What an access promises to other threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Strength {
    Plain,
    /// Device-wide in global memory. In shared memory it may be plain.
    Volatile,
    Block,
    Device,
}

/// All that a finding says of an access, apart from its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Manner {
    pub mode: AccessMode,
    pub strength: Strength,
    pub size: u32,
    /// Whether it is one half of a load and a store at one address.
    pub in_place: bool,
}

#[derive(Clone, Debug)]
pub struct Access {
    pub manner: Manner,
    pub base: RegisterId,
    /// A register with the distance of `base` from its variable, which is aligned for this access.
    pub offset_twin: Option<RegisterId>,
    pub offset: i64,
    pub origin: Origin,
    /// `None` for a generic address.
    pub space: Option<Space>,
    pub element: Type,
    /// The bytes that the source asked for, where the compiler has widened a load.
    pub used: Range<u32>,
}

pub fn scope(instruction: &Instruction) -> Strength {
    if instruction.has("cta") { Strength::Block } else { Strength::Device }
}

fn strength(instruction: &Instruction, index: usize, idioms: &Idioms) -> Strength {
    let is_ordered = ["relaxed", "acquire", "release"].iter().any(|word| instruction.has(word));
    if is_ordered || matches!(instruction.opcode, Opcode::Atom | Opcode::Red) {
        scope(instruction)
    } else if idioms.polls.contains(&index) || idioms.swap_seeds.contains(&index) {
        Strength::Device
    } else if instruction.has("volatile") {
        Strength::Volatile
    } else {
        Strength::Plain
    }
}

/// What a `used_bytes_mask` pragma before the statement leaves of a load.
fn used_bytes(body: &[Statement], index: usize, size: u32) -> Option<Range<u32>> {
    let mask = body[..index].last()?.used_bytes_mask()?;
    Some(mask.trailing_zeros()..(32 - mask.leading_zeros()).min(size))
        .filter(|used| !used.is_empty())
}

impl Access {
    /// The register that its bounds and alignment are tested on.
    pub fn tested(&self) -> RegisterId {
        self.offset_twin.unwrap_or(self.base)
    }

    /// `None` if the statement is no load, store or atomic of the program's memory.
    pub fn of(
        body: &[Statement],
        index: usize,
        provenance: &Provenance,
        idioms: &Idioms,
    ) -> Option<Self> {
        let Statement::Instruction(instruction) = &body[index] else { return None };
        let (mode, address) = match (instruction.opcode, &instruction.operands[..]) {
            (Opcode::Ld | Opcode::Ldu, [_, address, ..]) => (AccessMode::Read, address),
            (Opcode::St, [address, _, ..]) => (AccessMode::Write, address),
            (Opcode::Atom, [_, address, _, ..]) | (Opcode::Red, [address, _, ..]) => {
                (AccessMode::Atomic, address)
            }
            _ => return None,
        };
        let &Operand::Address(Address { base: Base::Register(base), offset }) = address else {
            return None;
        };
        let space = instruction.space();
        if instruction.has("async")
            || instruction.has("bulk")
            || space == Some(Space::SharedCluster)
        {
            return None;
        }
        let element = instruction.types().next()?;
        let size = element.bytes() * instruction.vector_length();
        let (strength, in_place) =
            (strength(instruction, index, idioms), idioms.in_place.contains(&index));
        Some(Self {
            manner: Manner { mode, strength, size, in_place },
            base,
            offset_twin: None,
            offset,
            origin: provenance.origin(base),
            space,
            element,
            used: used_bytes(body, index, size).unwrap_or(0..size),
        })
    }
}

/// How an instruction that is no [`Access`] reaches memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unmodelled {
    Reads,
    MayWrite,
}

pub fn unmodelled(instruction: &Instruction) -> Option<Unmodelled> {
    use Opcode::*;
    let is_address = |operand: &Operand| matches!(operand, Operand::Address(address) if matches!(address.base, Base::Register(_)));
    match instruction.opcode {
        _ if !instruction.operands.iter().any(is_address) => None,
        Prefetch | Prefetchu | Applypriority | Discard | Createpolicy | Mbarrier | Fence => None,
        Cp if instruction.has("prefetch") || instruction.has("arrive") => None,
        _ if Tile::of(instruction).is_some() => None,
        Ld | Ldmatrix => Some(Unmodelled::Reads),
        Wmma if instruction.has("load") => Some(Unmodelled::Reads),
        _ => Some(Unmodelled::MayWrite),
    }
}
