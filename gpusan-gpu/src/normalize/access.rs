//! What is known of each load, store and atomic.

use std::collections::HashMap;
use std::ops::Range;

use gpusan_ptx::analysis::frame::LocalArray;
use gpusan_ptx::analysis::idioms::Idioms;
use gpusan_ptx::analysis::provenance::{Provenance, Root, TagOrigin};
use gpusan_ptx::analysis::strength::AccessClass;
use gpusan_ptx::instruction::{Base, Space};
use gpusan_ptx::ir::{Function, Module, RegisterId, Statement};
use gpusan_ptx::op::Op;

use super::fields::FieldAddresses;
use super::hopper::HopperUse;

/// What makes an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    Thread,
    /// A bulk copy.
    Copy,
    /// A `wgmma`.
    Product,
}

/// All that a finding says of an access, apart from where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AccessKind {
    pub class: AccessClass,
    pub size: u32,
    /// Whether it is the load or the store of an update such as `*p += 1`.
    pub in_place: bool,
    /// The array that its pointer came from, in a frame of several.
    pub array: Option<LocalArray>,
    pub unit: Unit,
}

pub struct MemoryAccess {
    pub kind: AccessKind,
    pub base: RegisterId,
    /// A register with the distance of `base` from its variable, which is aligned for this access.
    pub offset_register: Option<RegisterId>,
    pub offset: i64,
    pub origin: TagOrigin,
    /// `None` for a generic address.
    pub space: Option<Space>,
    /// Whether it may be to the shared memory of another block.
    pub may_be_remote: bool,
    /// The bytes that the source asked for, where the compiler has widened a load.
    pub used: Range<u32>,
    /// It is to a field of a word, and what the field held does not matter to it.
    pub is_blind: bool,
}

impl MemoryAccess {
    /// Whether the source asked for all of its bytes.
    pub fn is_whole(&self) -> bool {
        self.used == (0..self.kind.size)
    }

    /// The register that its bounds and alignment are tested on.
    pub fn tested(&self) -> RegisterId {
        self.offset_register.unwrap_or(self.base)
    }
}

/// The accesses to the program's memory, by statement.
pub fn find(
    module: &Module,
    kernel: &Function,
    provenance: &Provenance,
    idioms: &Idioms,
    offset_registers: &HashMap<RegisterId, RegisterId>,
    fields: &FieldAddresses,
    hopper: &HopperUse,
) -> HashMap<usize, MemoryAccess> {
    let body = kernel.body.as_deref().unwrap_or_default();
    let accesses = kernel.instructions().filter_map(|(index, instruction)| {
        let Op::Access(access) = instruction.op() else { return None };
        let Base::Register(base) = access.address.base else { return None };
        let (space, origin, field) = (access.space, provenance.origin(base), fields.get(&index));
        let may_be_remote = hopper.may_be_remote(space, base, &origin);
        let (size, base) = field.map_or((access.size, base), |(own, base)| (own.width, *base));
        let is_blind = field.is_some_and(|(own, _)| own.is_blind);
        let suits = |root: &Root| matches!(*root, Root::Variable(id) if module.variables[id].alignment >= size);
        let is_aligned = matches!(&origin, TagOrigin::Fixed(roots) if roots.iter().all(suits));
        let may_use_offset = is_aligned && space == Some(Space::Shared);
        let offset_register = offset_registers.get(&base).copied().filter(|_| may_use_offset);
        let class = AccessClass::of(&access, index, idioms);
        let kind = AccessKind { class, size, in_place: idioms.in_place.contains(&index), array: array_of(&origin), unit: Unit::Thread };
        let (offset, used) = (access.address.offset, used_bytes(body, index, size).unwrap_or(0..size));
        let space = space.map(|own| if own == Space::SharedCluster { Space::Shared } else { own });
        Some((index, MemoryAccess { kind, base, offset_register, offset, origin, space, may_be_remote, used, is_blind }))
    });
    accesses.collect()
}

fn array_of(origin: &TagOrigin) -> Option<LocalArray> {
    let TagOrigin::Fixed(roots) = origin else { return None };
    let mut arrays =
        roots.iter().filter_map(|root| if let Root::Array(own) = root { Some(*own) } else { None });
    arrays.next().filter(|_| arrays.next().is_none())
}

/// What a `used_bytes_mask` pragma before the statement leaves of a load.
fn used_bytes(body: &[Statement], index: usize, size: u32) -> Option<Range<u32>> {
    let mask = body[..index].last()?.used_bytes_mask()?;
    Some(mask.trailing_zeros()..(32 - mask.leading_zeros()).min(size))
        .filter(|used| !used.is_empty())
}
