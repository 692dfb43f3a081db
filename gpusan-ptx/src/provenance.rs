//! Follows each address back to the pointer that it came from.
//!
//! A root is a value that may be a pointer: a 64-bit word of the kernel's parameters, a variable's
//! address, or a 64-bit value that was loaded, passed to or returned from a function. Which roots
//! are pointers is known only at run time, so a back end gives every root a *tag*: the object that
//! it lies in or just at the end of, or else "integer". Arithmetic combines tags, and gives
//! "unknown" where two objects meet. An access whose tag is no object takes its bounds from the
//! address's own object.
//!
//! Most registers have one tag for a whole launch ([`Origin::Fixed`]) and cost nothing. The rest
//! carry a tag that each instruction which writes them updates by a [`Rule`].

use crate::ir::{FunctionId, Module, RegisterId, VariableId};

/// A root whose value is known when the launch starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Root {
    /// The eight bytes at `offset` within a kernel parameter.
    Parameter { variable: VariableId, offset: u32 },
    /// The address of a variable in any space. All of a function's local ones are one object.
    Variable(VariableId),
}

/// Where a value's tag comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    /// The [`Rule::Sum`] of these roots' tags. With no root it is "integer".
    Fixed(Vec<Root>),
    /// Always "unknown".
    Unknown,
    /// The tag that this register carries. It starts as "unknown".
    Carried(RegisterId),
}

/// How an instruction sets the tag that its destination carries, under the instruction's guard.
///
/// All but `Lookup` read their inputs as they were before the instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rule {
    Copy(Origin),
    /// The one that is not "integer"; "unknown" if neither is.
    Sum(Origin, Origin),
    /// The first if the second is "integer"; else "unknown".
    Difference(Origin, Origin),
    /// The first where the predicate holds, else the second.
    Select(RegisterId, Origin, Origin),
    /// The value that the instruction wrote is a root.
    Lookup,
}

/// The provenance of one function's addresses.
#[derive(Clone, Debug)]
pub struct Provenance {}

impl Provenance {
    pub fn of(_module: &Module, _function: FunctionId) -> Self {
        Self {}
    }

    /// The origin of a register that is the base of an address.
    pub fn origin(&self, _register: RegisterId) -> Origin {
        Origin::Unknown
    }

    /// The tags that the statement at this index of the body sets.
    pub fn updates(&self, _statement: usize) -> &[(RegisterId, Rule)] {
        &[]
    }
}
