//! A launch's arguments as Rust knows them.

pub use crate::binding::PassedKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RustType {
    /// As `type_name` gives it.
    pub name: &'static str,
    pub size: usize,
    /// See [`TypeRecord::witness`](crate::binding::TypeRecord::witness).
    pub witness: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PassedArgument {
    pub kind: PassedKind,
    /// With the `&` or `&mut` by which a buffer was given.
    pub type_name: &'static str,
    /// The type of a value, or of a buffer's elements.
    pub element: RustType,
    /// In elements; 1 for a value.
    pub length: usize,
}

impl PassedArgument {
    /// How many bytes the driver may read of it.
    pub fn size(&self) -> usize {
        if self.kind == PassedKind::Value { self.element.size } else { size_of::<u64>() }
    }

    pub fn is_mutable(&self) -> bool {
        self.type_name.starts_with("&mut ")
    }
}
