//! PTX and fatbins to a typed IR and back, with the analyses that gpusan's back ends share.

pub mod instruction;
pub mod ir;
pub mod limits;
mod parse;
pub mod provenance;

pub use parse::{ParseError, parse};
