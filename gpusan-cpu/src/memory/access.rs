//! A warp's access: first as the kernel states it, then as the part that falls into each object.

use std::ops::Range;

use gpusan_core::memory::Storage;

use super::objects::MemoryObject;
use super::runs::{LaneRuns, extent, runs};
use super::scratch::local_address;
use crate::address::{LOCAL_WINDOW, SHARED_WINDOW, Tag};
use crate::program::{Atomic, LoadGroup, LoweredAccess};
use crate::registers::{LaneMask, Lanes, narrowed};

/// What the bytes of an access are for.
#[derive(Clone, Copy)]
pub enum AccessPurpose<'a> {
    /// A load or a store.
    Transfer,
    Atomic(&'a Atomic),
    /// Either half of a `cp.async`. A short source is read a byte at a time, for this byte of the
    /// target.
    AsyncCopy {
        first_byte: u8,
    },
    /// A read by `printf` or by a failed assertion.
    Printing,
}

/// An access whose addresses have not been checked yet.
pub struct WarpAccess<'a> {
    pub access: &'a LoweredAccess,
    pub purpose: AccessPurpose<'a>,
    /// Generic addresses.
    pub addresses: Lanes<u64>,
}

/// Where an object's bytes are. `index` is the object's among the launch's.
#[derive(Clone, Copy)]
pub enum AccessBacking<'a> {
    Global { index: usize, object: &'a MemoryObject, storage: &'a Storage },
    Shared { index: usize },
    Local,
}

/// The lanes of an access that lie within one object, and so go ahead. They are all poisoned by the
/// same fault, or none is.
#[derive(Clone, Copy)]
pub struct ObjectAccess<'a> {
    pub access: &'a LoweredAccess,
    pub purpose: AccessPurpose<'a>,
    pub backing: AccessBacking<'a>,
    pub tag: Tag,
    /// The object's generic address.
    pub base: u64,
    pub lanes: LaneMask,
    /// Where each lane's bytes lie in the storage, the block's shared or the warp's local memory.
    pub offsets: &'a Lanes<u64>,
    /// What [`Self::runs`] gives, where that is wanted often enough to work it out beforehand.
    pub known_runs: Option<LaneRuns<'a>>,
}

impl<'a> ObjectAccess<'a> {
    #[inline(always)]
    pub fn runs(&self) -> LaneRuns<'a> {
        match self.known_runs {
            Some(runs) => runs,
            None => runs(self.offsets, self.lanes, self.access.size),
        }
    }

    /// A lane's generic address.
    pub fn address(&self, lane: usize) -> u64 {
        match self.backing {
            AccessBacking::Global { .. } => self.base + self.offsets[lane],
            AccessBacking::Shared { .. } => SHARED_WINDOW + self.offsets[lane],
            AccessBacking::Local => LOCAL_WINDOW + local_address(self.offsets[lane]),
        }
    }

    pub fn offset_in_object(&self, lane: usize) -> i64 {
        (self.address(lane) - self.base) as i64
    }
}

/// A group of loads that all lie within one shared variable.
pub struct GroupAccess<'a> {
    /// The load with the lowest address.
    pub first: &'a ObjectAccess<'a>,
    pub group: &'a LoadGroup,
    /// The variable's index.
    pub variable: usize,
    /// A stretch of the block's shared memory that holds all their bytes.
    pub bytes: Range<u32>,
}

impl<'a> GroupAccess<'a> {
    #[inline(always)]
    pub fn new(first: &'a ObjectAccess<'a>, group: &'a LoadGroup, variable: usize) -> Self {
        let (lowest, highest) = extent(&narrowed(first.offsets), first.lanes).into_inner();
        let bytes = lowest..highest + group.span + u32::from(first.access.size);
        Self { first, group, variable, bytes }
    }
}
