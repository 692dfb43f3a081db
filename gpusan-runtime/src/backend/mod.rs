//! The two ways to carry out the work of a program.

pub mod emulated;
pub mod passthrough;
