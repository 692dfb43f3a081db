//! Catches the program's accesses to pages that we have closed, and lets single ones through.

#[cfg(target_arch = "x86_64")]
mod decode;
#[cfg(target_arch = "x86_64")]
mod signals;

use std::ops::Range;

#[cfg(target_arch = "x86_64")]
pub use self::signals::{install, redirections};

/// A load or store that has not happened yet.
pub struct HostAccess {
    /// Where it met a closed page.
    pub address: u64,
    pub bytes: Range<u64>,
    pub is_write: bool,
    pub manner: Manner,
    pub instruction: usize,
}

#[derive(PartialEq, Eq)]
pub enum Manner {
    Plain,
    Atomic,
    /// A repeated move or store, which would take a step for each element.
    Bulk,
    /// It is masked or reads ahead, so the program meant only some of these bytes.
    Within(Range<u64>),
}

/// How a thread goes on from a fault.
pub enum Resume {
    /// The fault is the program's own.
    Crash,
    Retry,
    /// Retry, and call [`Listener::stepped`] after the one instruction.
    Step,
}

/// Its functions run in a signal handler.
pub struct Listener {
    /// A quick test that takes no lock, and has little stack.
    pub may_be_closed: fn(u64) -> bool,
    pub faulted: fn(&HostAccess) -> Resume,
    pub stepped: fn(),
}

#[cfg(not(target_arch = "x86_64"))]
pub fn install(_: &'static Listener) -> Result<(), &'static str> {
    Err("that needs an x86-64 processor")
}

#[cfg(not(target_arch = "x86_64"))]
pub fn redirections() -> Vec<super::imports::Redirection> {
    Vec::new()
}
