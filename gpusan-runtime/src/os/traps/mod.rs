//! Catches the program's accesses to pages that we have closed, and lets single ones through.
//! Where no page can be closed, it follows a thread step by step.

#[cfg(target_arch = "x86_64")]
mod decode;
#[cfg(target_arch = "x86_64")]
mod following;
#[cfg(target_arch = "x86_64")]
mod signals;

use std::ops::Range;

#[cfg(target_arch = "x86_64")]
pub use self::following::{follow, stop_following};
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
    /// It is masked or reads ahead, so the program meant only some of `all`. Those may be known to include
    /// the access's first byte.
    Within {
        all: Range<u64>,
        has_first: bool,
    },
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
    /// Gets an access that a followed thread is about to make.
    pub foreseen: fn(&HostAccess),
}

#[cfg(not(target_arch = "x86_64"))]
pub fn install(_: &'static Listener) -> Result<(), &'static str> {
    Err("that needs an x86-64 processor")
}

#[cfg(not(target_arch = "x86_64"))]
pub fn redirections() -> Vec<super::imports::Redirection> {
    Vec::new()
}

#[cfg(not(target_arch = "x86_64"))]
pub fn follow(_: Vec<Range<u64>>) {}

#[cfg(not(target_arch = "x86_64"))]
pub fn stop_following() {}
