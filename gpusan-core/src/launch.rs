//! The interface between the runtime and a back end: a launch goes in, typed faults come out.

mod arguments;
mod passed;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::arguments::{Arguments, KernelParameter, ParameterType, PointerArgument};
pub use self::passed::{PassedArgument, PassedKind, RustType};
use crate::fault::{AccessMode, BadFree, KernelFault};
use crate::image::{Image, ImageFault, ImageKind};
use crate::memory::{AllocationId, Lookup, Storage};
use crate::nan::Actor;
use crate::ranges::RangeSet;
use crate::site::{DeviceSite, Dim3, SourceFrame};

/// The groups of checks that can be turned off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Checks {
    pub memory: bool,
    pub init: bool,
    pub race: bool,
    pub sync: bool,
}

impl Checks {
    pub const ALL: Checks = Checks { memory: true, init: true, race: true, sync: true };
    pub const NONE: Checks = Checks { memory: false, init: false, race: false, sync: false };
}

impl Default for Checks {
    fn default() -> Self {
        Self::ALL
    }
}

/// A pointer among a launch's arguments that may reach only so many bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BoundedPointer {
    /// From the start of the kernel's parameters.
    pub offset: usize,
    pub bytes: u64,
}

/// One launch of a kernel.
#[derive(Clone, Debug)]
pub struct Launch<'a> {
    pub grid: Dim3,
    pub block: Dim3,
    /// The size of a cluster in blocks, if the launch or the kernel states one. It divides the grid.
    pub cluster: Option<Dim3>,
    pub dynamic_shared_bytes: u32,
    /// The parameters, laid out as the kernel declares them.
    pub parameters: &'a [u8],
    pub views: &'a [BoundedPointer],
    /// The device address of each global and constant variable, by its index in the module.
    pub variables: &'a [u64],
    /// For a cooperative launch, the address of [`GRID_WORKSPACE_BYTES`] zeroed bytes.
    pub grid_workspace: Option<u64>,
    /// Set if the kernel's calls could overflow a card's stack.
    pub stack: Option<DeviceStack<'a>>,
    pub multiprocessors: u32,
    pub checks: Checks,
    /// Varies the order of blocks, warps and lanes.
    pub seed: Option<u64>,
    /// Whether to fill [`Outcome::coverage`].
    pub coverage: bool,
    /// The most host threads to use.
    pub workers: usize,
}

/// A thread's stack on a card. It overflows once the frames of its calls add up to more than `limit`.
#[derive(Clone, Copy, Debug)]
pub struct DeviceStack<'a> {
    pub limit: u64,
    /// The bytes of each function's frame in machine code, by its index in the module.
    pub frames: &'a [u32],
}

/// The size of the memory through which a cooperative grid synchronises.
pub const GRID_WORKSPACE_BYTES: u64 = 64;

/// A launch that cannot go on unless something outside it changes memory.
#[derive(Clone, Copy, Debug)]
pub struct Stall {
    /// How long nothing has changed.
    pub elapsed: Duration,
    /// Whether the threads wait on memory at all; if not, nothing can release them.
    pub reads_global_memory: bool,
    /// Whether any of that memory is pinned or managed.
    pub reads_host_visible_memory: bool,
}

/// What a running launch needs from the runtime. Any worker thread may call it.
pub trait LaunchHost: Sync {
    fn lookup(&self, address: u64) -> Lookup;

    /// Comes before bytes are taken for unwritten. The host may have stored to them since the launch began.
    fn look_again(&self, _storage: &Storage, _bytes: Range<u64>) {}

    /// The texture or surface that a handle names. Asking counts as a use of it.
    fn image(&self, kind: ImageKind, handle: u64) -> Result<Arc<Image>, ImageFault> {
        Err(ImageFault::Unknown { kind, handle })
    }

    fn report(&self, fault: KernelFault);

    /// What stands for the launch in the lineages of NaNs. Without it, none are followed.
    fn actor(&self) -> Option<&Actor> {
        None
    }

    /// The formatted text of a kernel's `printf`.
    fn print(&self, text: &[u8]);

    /// Called a few times a second by a launch that takes that long.
    fn still_running(&self, site: DeviceSite, blocks_done: u64);

    /// Whether a host thread or another stream may yet release a stalled launch.
    ///
    /// Asked again every few milliseconds; `false` ends the launch as a deadlock.
    fn may_be_released(&self, stall: Stall) -> bool;

    /// A kernel's `malloc`; `None` when the heap is full.
    fn allocate(&self, size: u64) -> Option<u64>;

    /// A kernel's `free` of a non-null address.
    fn free(&self, address: u64) -> Result<(), BadFree>;
}

/// How a launch ended. All but the first come with a reported fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Completed,
    Asserted,
    Trapped,
    StackOverflowed,
    Deadlocked,
    /// It reached something that the back end cannot execute.
    Unsupported,
}

/// The bytes of one allocation that a launch touched in one way.
///
/// Relaxed and volatile loads and stores count as [`AccessMode::Atomic`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Touched {
    pub allocation: AllocationId,
    pub mode: AccessMode,
    /// Offsets from the allocation's start.
    pub bytes: RangeSet,
}

/// How many threads reached a source line, and which way its conditional branches went.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LineCoverage {
    pub frame: SourceFrame,
    pub threads: u64,
    /// For each branch on the line, the threads that took it and those that did not.
    pub branches: Vec<[u64; 2]>,
}

/// What a launch did that lets one fault lead to another; see [`crate::policy::cascade`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    /// The allocations that it stored to, or tried to.
    pub stored: Vec<AllocationId>,
    /// Those into which it moved unwritten bytes. A back end that cannot tell gives all of `stored`.
    pub passed_on: Vec<AllocationId>,
    /// The refused loads whose values decided a branch or an address.
    pub steered_by: Vec<DeviceSite>,
    /// Set if the kernel has a wait or a trigger of dependent launch, and the back end follows those.
    pub overlap: Option<Overlap>,
}

/// What a launch did while its neighbours in a stream may have been running.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Overlap {
    /// Before it waited for the previous grid.
    pub early: Vec<Touched>,
    /// After it let the next grid start.
    pub late: Vec<Touched>,
    /// Whether it let the next grid start before it waited for the previous one.
    pub triggers_early: bool,
}

#[derive(Clone, Debug)]
pub struct Outcome {
    pub end: End,
    pub touched: Vec<Touched>,
    pub effects: Effects,
    /// Whether it used what an atomic or volatile read gave, and so may have taken a signal.
    pub has_observed: bool,
    pub coverage: Vec<LineCoverage>,
}
