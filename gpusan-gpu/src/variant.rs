//! What a rewritten kernel is specialised on, and the parameters that it takes for the rest.

use gpusan_core::launch::Checks;
use gpusan_ptx::ir::RegisterId;
use gpusan_ptx::provenance::Origin;

use crate::Request;
use crate::layout::{WARP, gates, waited};
use crate::program::{Place, Program};

/// Which shadows an object has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shadows {
    pub states: bool,
    pub cells: bool,
    pub touched: bool,
}

/// What one of the program's outer roots is in a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RootKind {
    Integer,
    Unknown,
    Pointer(Shadows),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    pub checks: Checks,
    pub roots: Vec<RootKind>,
    pub shared: SharedLayout,
    pub records_touched: bool,
    pub max_registers: u32,
}

/// The checks' part of the dynamic shared memory, which follows the program's.
///
/// ```text
/// barrier slots   gates   waits   states of the variables, of the dynamic memory   cells likewise
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SharedLayout {
    pub barrier_slots: bool,
    /// See `device/warps.h` and `device/barriers.h`.
    pub gates: bool,
    /// The asynchronous copies that each thread has waited for.
    pub waits: bool,
    pub states: bool,
    pub cells: bool,
}

impl SharedLayout {
    /// Each part starts at a multiple of this, which is also the size of the barrier slots.
    pub const ALIGNMENT: u64 = 16;

    /// The bytes of states and cells for each byte of shared memory.
    pub fn factor(self) -> u64 {
        u64::from(self.states) + 2 * u64::from(self.cells)
    }

    /// Where the waits would start without any warps, and what each warp adds to the gates.
    pub fn gate_bytes(self) -> (u32, u32) {
        let [fixed, each] =
            [gates::WARPS, gates::WARP_BYTES].map(|own| own * u32::from(self.gates));
        (Self::ALIGNMENT as u32 + fixed, each)
    }

    /// What each warp adds to the waits.
    pub fn wait_bytes(self) -> u32 {
        WARP * waited::BYTES * u32::from(self.waits)
    }

    /// The dynamic shared memory of a launch, with the program's own.
    pub fn dynamic_bytes(self, program: &Program, request: &Request) -> u64 {
        let own = u64::from(request.dynamic_shared_bytes);
        if self == Self::default() {
            return own;
        }
        let own = own.next_multiple_of(Self::ALIGNMENT);
        let shadowed = program.static_shared_bytes() + program.dynamic_shared().map_or(0, |_| own);
        let ((fixed, each), warps) =
            (self.gate_bytes(), request.block.volume().div_ceil(WARP.into()));
        own + u64::from(fixed)
            + warps * u64::from(each + self.wait_bytes())
            + shadowed * self.factor()
    }
}

/// An origin, given what the roots are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Resolved {
    Integer,
    Unknown,
    Object(Place),
    Carried(RegisterId),
}

pub fn resolve(program: &Program, roots: &[RootKind], origin: &Origin) -> Resolved {
    let fixed = match origin {
        Origin::Fixed(fixed) => fixed,
        Origin::Unknown => return Resolved::Unknown,
        Origin::Carried(register) => return Resolved::Carried(*register),
    };
    let mut pointers = fixed.iter().filter_map(|root| match program.places.get(root) {
        Some(&Place::Outer(index)) if roots[index] == RootKind::Integer => None,
        Some(&Place::Outer(index)) if roots[index] == RootKind::Unknown => Some(Resolved::Unknown),
        place => Some(place.map_or(Resolved::Unknown, |&place| Resolved::Object(place))),
    });
    match (pointers.next(), pointers.next()) {
        (None, _) => Resolved::Integer,
        (Some(only), None) => only,
        (Some(_), Some(_)) => Resolved::Unknown,
    }
}

/// Eight bytes of the extra parameter. An index is that of an outer root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Field {
    Log,
    StopFlag,
    Launch,
    /// The launch's tag, in its place in a race cell.
    LaunchTag,
    /// The bytes of dynamic shared memory that the program asked for.
    DynamicBytes,
    Table,
    TableLength,
    Heap,
    IsOpen,
    Value(usize),
    Base(usize),
    /// The least offset at which an access of this length does not fit.
    Limit(usize, u32),
    States(usize),
    Cells(usize),
    Touched(usize),
    /// The address of its record in the table.
    Record(usize),
}
