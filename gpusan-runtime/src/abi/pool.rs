//! The structures that say where memory lies.

/// `CUmemLocation`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MemoryLocation {
    pub kind: u32,
    pub id: i32,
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
