//! What an instrumented kernel is specialised on. Launches that agree on all of it share the code.

use std::mem::offset_of;
use std::sync::Arc;

use gpusan_core::launch::Checks;
use gpusan_core::memory::MemoryKind;
use gpusan_ptx::analysis::block::BlockProof;
use gpusan_ptx::analysis::provenance::{Root, TagOrigin};
use gpusan_ptx::instruction::Space;
use gpusan_ptx::ir::RegisterId;

use crate::abi::hopper::{HopperBlock, PIECE};
use crate::abi::memory::WORD;
use crate::abi::race::{AwaitedCopies, CELL_BYTES};
use crate::abi::sync::{Gates, SHARED_ALIGNMENT, WARP, WarpGate};
use crate::normalize::{FlatKernel, ObjectRef};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KernelVariant {
    pub checks: Checks,
    /// One for each of [`FlatKernel::outer`].
    pub roots: Vec<RootKind>,
    pub shared: SharedState,
    /// What holds in every block. Only the optimiser reads it.
    pub proof: Option<Arc<BlockProof>>,
    /// The shadows that any allocation has which the launch may look up.
    pub looked_up: Shadows,
    /// Whether every allocation with shadows starts at a multiple of the widest span.
    pub has_aligned_shadows: bool,
    /// Whether some pointer may reach only a part of its allocation.
    pub has_windows: bool,
    pub max_registers: u32,
}

/// What a parameter or a global variable is in a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RootKind {
    Integer,
    Unknown,
    Pointer(Shadows),
}

/// Which shadows an object has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shadows {
    pub init: bool,
    pub race: bool,
    pub footprint: bool,
    /// A race cell stands for a word, doubled this many times.
    pub coarseness: u8,
}

impl Shadows {
    /// The bytes that a race cell stands for.
    pub fn cell_span(self) -> u32 {
        WORD << self.coarseness
    }
}

impl KernelVariant {
    /// Whether it differs from another at most in following more init shadows, or in having fewer
    /// registers.
    pub fn covers(&self, other: &Self) -> bool {
        let mut lean = self.clone();
        lean.max_registers = lean.max_registers.max(other.max_registers);
        lean.looked_up.init &= other.looked_up.init;
        lean.shared.init &= other.shared.init;
        for pair in lean.roots.iter_mut().zip(&other.roots) {
            if let (RootKind::Pointer(own), RootKind::Pointer(its)) = pair {
                own.init &= its.init;
            }
        }
        lean == *other
    }

    /// The shadows that the object of an access may have, if that is looked up at run time.
    pub fn possible_shadows(&self, flat: &FlatKernel, space: Option<Space>) -> Shadows {
        let may_be = |own: Space| space.is_none_or(|named| named == own);
        let mut all = if may_be(Space::Global) { self.looked_up } else { Shadows::default() };
        for index in (0..flat.objects.len()).filter(|&index| may_be(flat.objects[index].space)) {
            let own = self.shadows(flat, ObjectRef::Own(index));
            (all.init, all.race) = (all.init || own.init, all.race || own.race);
        }
        all
    }

    pub fn shadows(&self, flat: &FlatKernel, object: ObjectRef) -> Shadows {
        let own = match object {
            ObjectRef::Outer(index) if let RootKind::Pointer(own) = self.roots[index] => {
                return own;
            }
            ObjectRef::Outer(_) => return Shadows::default(),
            ObjectRef::Own(index) => &flat.objects[index],
        };
        // A local variable without a name holds a call's arguments, and is never unwritten.
        let is_frame = match own.description.kind {
            MemoryKind::Local => own.description.name.is_some(),
            kind => kind == MemoryKind::Alloca,
        };
        let is_shared = own.space == Space::Shared;
        let init = (is_shared && self.shared.init) || (is_frame && self.checks.init);
        Shadows { init, race: is_shared && self.shared.race, ..Shadows::default() }
    }
}

/// The checks' part of the dynamic shared memory, which follows the program's in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SharedState {
    /// Two words, in which threads compare the barriers that they are at.
    pub barrier_slots: bool,
    pub gates: bool,
    /// An [`AwaitedCopies`] for each thread.
    pub awaited: bool,
    /// Each shadow covers the shared variables, and then the dynamic shared memory.
    pub init: bool,
    pub race: bool,
    /// These two need the race shadow. A [`HopperBlock`] goes before them, if there is either.
    /// Each word has a cell for the accesses of the cluster's blocks.
    pub peers: bool,
    /// Each piece has a cell for bulk copies and `wgmma`.
    pub pieces: bool,
}

impl SharedState {
    pub fn has_hopper_cells(self) -> bool {
        self.peers || self.pieces
    }

    /// What follows the race shadow: some fixed bytes, and more for each piece of shared memory.
    pub fn hopper_bytes(self) -> (u32, u32) {
        let fixed = size_of::<HopperBlock>() as u32;
        let cells = PIECE / WORD * u32::from(self.peers) + u32::from(self.pieces);
        (fixed * u32::from(self.has_hopper_cells()), cells * CELL_BYTES)
    }

    /// The bytes of shadow for each byte of shared memory.
    pub fn factor(self) -> u32 {
        u32::from(self.init) + CELL_BYTES / WORD * u32::from(self.race)
    }

    /// The bytes of the barrier slots and gates without any warps, and what each warp adds.
    pub fn gate_bytes(self) -> (u32, u32) {
        let sizes = [offset_of!(Gates, warps), size_of::<WarpGate>()];
        let [fixed, each] = sizes.map(|size| size as u32 * u32::from(self.gates));
        (SHARED_ALIGNMENT + fixed, each)
    }

    /// What each warp adds to the awaited copies.
    pub fn awaited_bytes(self) -> u32 {
        WARP * size_of::<AwaitedCopies>() as u32 * u32::from(self.awaited)
    }

    /// The dynamic shared memory of a launch that asked for `own` bytes.
    pub fn dynamic_bytes(self, flat: &FlatKernel, own: u32, threads: u64) -> u64 {
        if self == Self::default() {
            return own.into();
        }
        let own = u64::from(own).next_multiple_of(SHARED_ALIGNMENT.into());
        let shadowed = flat.static_shared_bytes() + flat.dynamic_shared().map_or(0, |_| own);
        let ((fixed, each), warps) = (self.gate_bytes(), threads.div_ceil(WARP.into()));
        let (hopper, per_piece) = self.hopper_bytes();
        own + u64::from(fixed + hopper)
            + (shadowed / u64::from(PIECE) * u64::from(per_piece))
                .next_multiple_of(SHARED_ALIGNMENT.into())
            + warps * u64::from(each + self.awaited_bytes())
            + shadowed * u64::from(self.factor())
    }
}

/// What is known of a value's tag once it is known which roots are pointers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StaticTag {
    Integer,
    Unknown,
    Object(ObjectRef),
    Carried(RegisterId),
}

impl StaticTag {
    pub fn of(origin: &TagOrigin, flat: &FlatKernel, roots: &[RootKind]) -> Self {
        let fixed = match origin {
            TagOrigin::Fixed(fixed) => fixed,
            TagOrigin::Unknown => return Self::Unknown,
            TagOrigin::Carried(register) => return Self::Carried(*register),
        };
        let whole = |root: &Root| {
            if let Root::Array(own) = root { Root::Variable(own.depot) } else { *root }
        };
        let mut pointers = fixed.iter().filter_map(|root| match flat.roots.get(&whole(root)) {
            Some(&ObjectRef::Outer(index)) if roots[index] == RootKind::Integer => None,
            Some(&ObjectRef::Outer(index)) if roots[index] == RootKind::Unknown => {
                Some(Self::Unknown)
            }
            object => Some(object.map_or(Self::Unknown, |&object| Self::Object(object))),
        });
        match (pointers.next(), pointers.next()) {
            (None, _) => Self::Integer,
            (Some(only), None) => only,
            (Some(_), Some(_)) => Self::Unknown,
        }
    }
}
