//! The driver API's C types, and how they turn into the model's.

pub mod batch;
pub mod copy;
pub mod described;
pub mod image;
pub mod launch;
pub mod node;
mod pointers;
pub mod pool;
pub mod raw;

use self::launch::KernelCall;
use self::node::{AllocateNode, ConditionalNode};
pub use self::pointers::{AnyOut, In, Out, Text};
use crate::error::Result;
use crate::model::GraphId;
use crate::model::arrays::ArrayCopy;
use crate::model::command::Command;

/// What a call asks a stream or a node to do. Most are a command at once; the rest need something
/// that only the back end knows.
pub enum Description {
    Command(Command),
    /// Needs the kernel's parameters.
    Kernel(KernelCall),
    /// Needs the shapes and addresses of its arrays.
    ArrayCopy(ArrayCopy),
    /// Needs the graph's nodes.
    Child(GraphId),
    /// Needs an address, which is also the call's result.
    Allocate(Out<AllocateNode>),
    /// Needs new graphs, which are also the call's result.
    Conditional(Out<ConditionalNode>),
}

/// An argument that describes work.
pub trait Describe {
    fn describe(self) -> Result<Description>;
}

impl Describe for Command {
    fn describe(self) -> Result<Description> {
        Ok(Description::Command(self))
    }
}

impl Describe for GraphId {
    fn describe(self) -> Result<Description> {
        Ok(Description::Child(self))
    }
}

impl<T: Describe> Describe for Result<T> {
    fn describe(self) -> Result<Description> {
        self?.describe()
    }
}
