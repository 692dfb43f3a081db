//! PTX as it is written: the IR, and the ways to read, link and print it.

pub mod architecture;
pub mod fatbin;
pub mod instruction;
pub mod ir;
pub mod limits;
pub mod link;
pub mod parse;
mod print;
pub mod spans;
