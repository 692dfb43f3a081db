//! What the host must know of a rewritten kernel.

use gpusan_core::fault::Use;
use gpusan_ptx::ir::LocationId;

use crate::program::access::Manner;
use crate::variant::Field;

/// Why a place in the kernel may record something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Access(Manner),
    Use(Use),
    /// The first read of a variable that has not been set.
    Unset,
    Barrier,
    WarpCall,
    /// Through a pointer, or of `malloc` or `free`.
    Call,
    Recursion,
    /// With the statement, which tells the assertions of one line apart.
    Assertion(usize),
    Loop {
        waits: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub role: Role,
    pub location: Option<LocationId>,
    pub ptx_line: u32,
    /// See [`crate::program::Program::ranks`].
    pub rank: usize,
}

/// What it takes to launch a rewritten kernel and to read its records.
#[derive(Default)]
pub struct Interface {
    pub fields: Vec<Field>,
    pub sites: Vec<Site>,
    /// The sites that race cells name, since they have room only for a short number.
    pub raced: Vec<u32>,
    /// Whether there were more of those than that number can name.
    pub has_unraced_sites: bool,
}
