//! How a launch's arguments fail to fit its kernel.

use serde::{Deserialize, Serialize};

use crate::site::SourceFrame;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Mismatch {
    pub misfit: Misfit,
    /// Of the argument, from 0. For a wrong number, the first that is missing or left over.
    pub index: usize,
    /// The Rust type of each argument. Empty if only their number is known.
    pub passed: Vec<String>,
    /// Each parameter, as in `float factor`.
    pub declared: Vec<String>,
    pub declared_at: Option<SourceFrame>,
    /// Whether the launch was not made, since the driver would have read past its arguments.
    pub is_refused: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Misfit {
    TooFew {
        given: usize,
    },
    TooMany {
        given: usize,
    },
    /// In bytes.
    Size {
        passed: u64,
        declared: u64,
    },
    /// An integer of which the kernel gets only the low bytes.
    Narrowed {
        value: String,
        is_kept: bool,
    },
    /// The sizes agree, and the kernel takes the bits for another sort of number.
    Representation,
    BufferForScalar,
    ScalarForBuffer,
    /// A buffer holds other elements than the kernel's pointer points to. The sizes are theirs.
    Element {
        passed: u64,
        declared: u64,
    },
    /// The kernel's field lies where Rust has one of another type, or else padding.
    Field {
        passed: Option<PlacedField>,
        declared: PlacedField,
    },
    /// Both structs have fields of the same types and names, but this one is elsewhere in Rust.
    FieldOrder {
        declared: PlacedField,
        passed_offset: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PlacedField {
    /// From the outermost struct, as in `window.start`.
    pub path: String,
    pub type_name: String,
    pub offset: u64,
}
