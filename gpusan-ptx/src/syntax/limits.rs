//! The most that this crate accepts. Each limit is far above what compilers emit.

/// The bytes of one module's text, and of one decompressed fatbin entry.
pub const TEXT_BYTES: usize = 512 << 20;
/// The depth of `{}` scopes, of operands, of expressions and of initialisers.
pub const NESTING: usize = 64;
/// The length of a chain of inlined calls. A longer one loses its outer calls.
pub const INLINING_DEPTH: u32 = 1024;
/// The registers that one function uses. Those that it only declares are free.
pub const REGISTERS: usize = 1 << 22;
/// The size of one variable.
pub const VARIABLE_BYTES: u64 = 1 << 40;
/// The bytes that one module's initialisers fill.
pub const INITIALIZER_BYTES: u64 = 256 << 20;
