//! PTX and fatbins to a typed IR and back, with the analyses that gpusan's back ends share.
//!
//! There are three layers, and each imports only those before it. `syntax` holds what was written,
//! [`op`] says what each instruction does, and [`analysis`] finds facts about whole functions.

pub mod analysis;
pub mod op;
mod syntax;

pub use syntax::architecture::{Architecture, Portability};
pub use syntax::link::{LinkError, link};
pub use syntax::parse::{Outline, ParseError, parse, unescape};
pub use syntax::spans::{KernelSpan, kernel_spans};
pub use syntax::{fatbin, instruction, ir, limits};
