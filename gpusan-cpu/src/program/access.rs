//! What is fixed about a load, a store or an atomic.

pub use gpusan_ptx::analysis::strength::{AccessClass as Class, Strength};
use gpusan_ptx::instruction::{Space, Type};
pub use gpusan_ptx::op::{Scope, Update};

use super::{Pc, Value};
use crate::registers::Slot;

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
