//! What is fixed about a load, a store or an atomic.

use gpusan_core::fault::AccessMode;
use gpusan_ptx::instruction::{Space, Type};

use super::{Pc, Value};
use crate::registers::Slot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    Block,
    Device,
}

/// What an access promises to other threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Strength {
    Plain,
    /// In shared memory; in global memory it is `Scoped(Device)`.
    Volatile,
    Scoped(Scope),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Class {
    pub mode: AccessMode,
    pub strength: Strength,
}

impl Class {
    pub fn in_global_memory(self) -> Class {
        match self.strength {
            Strength::Volatile => Class { strength: Strength::Scoped(Scope::Device), ..self },
            _ => self,
        }
    }
}

/// All that is fixed about a memory access.
#[derive(Clone, Copy)]
pub struct Access {
    pub base: Value,
    pub offset: i64,
    /// Whether the running function's frame is added to the address.
    pub in_frame: bool,
    /// `None` for a generic address.
    pub space: Option<Space>,
    pub tag: Slot,
    /// A power of two, up to 32.
    pub size: u8,
    pub class: Class,
    /// Whether a strong read is used, and so learns what was released there.
    pub observes: bool,
    pub releases: bool,
    pub in_place: bool,
    /// The first operation that makes this access for the same source line.
    pub site: Pc,
}

impl Access {
    /// A generic access at `base` that orders nothing.
    pub fn plain(base: Value, tag: Slot, size: u8, class: Class, site: Pc) -> Self {
        let (in_frame, observes, releases, in_place) = Default::default();
        Self {
            base,
            offset: 0,
            in_frame,
            space: None,
            tag,
            size,
            class,
            observes,
            releases,
            in_place,
            site,
        }
    }
}

pub struct Transfer {
    pub access: Access,
    pub element: Type,
    /// One per element; `None` for a load's sink.
    pub parts: Vec<Option<Value>>,
}

pub struct Atomic {
    pub access: Access,
    pub update: Update,
    pub ty: Type,
    pub operands: [Value; 2],
    pub result: Option<Value>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Update {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    Increment,
    Decrement,
    Exchange,
    CompareAndSwap,
    /// Arrivals and expected bytes on an `mbarrier`.
    Arrive {
        drops: bool,
    },
}
