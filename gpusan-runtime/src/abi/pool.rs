//! The structures that say where memory lies.

use crate::error::{Refusal, Result};
use crate::model::mappings::Permission;

/// `CUmemLocation`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MemoryLocation {
    pub kind: u32,
    pub id: i32,
}

/// `CUmemAccessDesc`
#[repr(C)]
pub struct AccessDescription {
    pub location: MemoryLocation,
    pub flags: u32,
}

impl AccessDescription {
    pub fn permission(&self) -> Result<Permission> {
        let all = [Permission::None, Permission::Read, Permission::ReadWrite];
        let named = all.into_iter().find(|&permission| permission as u32 == self.flags);
        named.ok_or_else(|| Refusal::invalid(format!("{:#x} is no kind of access", self.flags)))
    }
}

/// `CUmemAllocationProp`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MemoryProperties {
    pub allocation_type: u32,
    pub handle_types: u32,
    pub location: MemoryLocation,
    _security: usize,
    _hints: u64,
}

/// `CUmemPoolProps`
#[repr(C)]
pub struct PoolProperties {
    pub allocation_type: u32,
    pub handle_types: u32,
    pub location: MemoryLocation,
    _security: usize,
    pub most_bytes: u64,
    _reserved: [u8; 56],
}
