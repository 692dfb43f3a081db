//! The state of a running launch that both the interpreter and the checks see.

pub mod cluster;
pub mod coverage;
pub mod faults;
pub mod grid;
pub mod paths;
pub mod poison;
pub mod worker;
