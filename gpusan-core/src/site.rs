//! Places in device code and in host code, as the checked process knows them.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A file with one of these in its path is of a crate that cargo has fetched.
pub const DEPENDENCY_FOLDERS: &[&str] =
    &["/registry/src/", "/git/checkouts/", "/site-packages/", "/vendor/"];

/// A line of kernel source, with the file named as the PTX's line table names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SourceFrame {
    pub file: String,
    pub line: u32,
    /// From 1; 0 where it is not known.
    pub column: u32,
    /// The function that holds the line, as the compiler mangled it.
    pub function: Option<String>,
}

/// One instruction of a kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DeviceSite {
    /// The instruction's line, then the lines that inlined or called it. Empty without line info.
    pub frames: Vec<SourceFrame>,
    /// The line in the PTX text, from 1.
    pub ptx_line: u32,
    /// Whether it may stand for the accesses of several lines, so that its own line is a guess.
    pub is_merged: bool,
}

impl DeviceSite {
    /// What tells it from every other instruction of its kernel.
    pub fn instruction(&self) -> (&[SourceFrame], u32) {
        (&self.frames, self.ptx_line)
    }
}

/// A return address, not yet symbolised.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HostFrame {
    /// The executable or shared library.
    pub module: PathBuf,
    /// The address as that file's debug info has it. The call is the instruction before it.
    pub return_address: u64,
}

/// A call into the runtime.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HostCall {
    /// The entry point, such as `cuMemAlloc_v2`.
    pub function: String,
    /// The caller's stack, innermost first, without the runtime's own frames.
    pub frames: Vec<HostFrame>,
}

/// A size or an index in up to three dimensions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dim3 {
    pub x: u32,
    pub y: u32,
    pub z: u32,
}

impl Dim3 {
    pub const fn new(x: u32, y: u32, z: u32) -> Self {
        Self { x, y, z }
    }

    /// How many indices a size holds.
    pub fn volume(self) -> u64 {
        (u64::from(self.x) * u64::from(self.y)).saturating_mul(u64::from(self.z))
    }

    /// The index that comes `linear`th within this size, x running fastest.
    pub fn index(self, linear: u64) -> Dim3 {
        let (x, y) = (u64::from(self.x), u64::from(self.y));
        Dim3::new((linear % x) as u32, (linear / x % y) as u32, (linear / x / y) as u32)
    }
}

impl Ord for Dim3 {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        (self.z, self.y, self.x).cmp(&(other.z, other.y, other.x))
    }
}

impl PartialOrd for Dim3 {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl std::fmt::Display for Dim3 {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "({},{},{})", self.x, self.y, self.z)
    }
}

/// A thread of a launch, ordered by block and then by thread.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ThreadId {
    pub block: Dim3,
    pub thread: Dim3,
}
