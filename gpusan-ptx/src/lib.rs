//! PTX and fatbins to a typed IR and back, with the analyses that gpusan's back ends share.

pub mod fatbin;
pub mod flow;
pub mod idioms;
pub mod instruction;
pub mod ir;
pub mod limits;
mod link;
pub mod merged;
mod parse;
mod print;
pub mod provenance;
pub mod taint;
pub mod unset;

pub use link::{LinkError, link};
pub use parse::{Outline, ParseError, parse};
