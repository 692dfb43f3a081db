//! This file is also compiled into other crates, so it must suit any edition and use only `core`.

/// The runtime's `fn(list: *const *mut c_void, count: usize, each: *const ArgumentRecord) -> CUresult`.
///
/// It describes the list of arguments that this thread is about to launch a kernel with. `each` is null
/// if only their number is known. A null `list` withdraws the description.
pub const ARGUMENTS_SYMBOL: &[u8] = b"gpusan_describe_arguments\0";

/// What was given to a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum PassedKind {
    /// Something whose bytes the kernel gets.
    Value,
    /// Device memory that is passed by its address.
    Buffer,
    /// The same for a part of a buffer.
    View,
}

/// A `&'static str`, in a form that does not depend on the compiler.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct StaticText {
    pub start: *const u8,
    pub length: usize,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct TypeRecord {
    pub name: StaticText,
    pub size: usize,
    /// The address of a function that is generic over the type, whose debug info leads to its fields.
    pub witness: usize,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ArgumentRecord {
    pub kind: PassedKind,
    /// The name of its type, with the `&` or `&mut` by which a buffer was given.
    pub passed: StaticText,
    /// The type of a value, or of a buffer's elements.
    pub element: TypeRecord,
    /// In elements.
    pub length: usize,
}
