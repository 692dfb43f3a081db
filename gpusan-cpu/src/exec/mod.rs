//! Runs a launch: a grid of blocks, each of warps, each of groups of lanes that are at one place.

mod access;
mod aftermath;
mod async_copy;
mod atomic;
mod barrier;
mod block;
mod builtin;
mod call;
mod collective;
mod coverage;
mod deadlock;
mod faults;
mod grid;
mod interpret;
mod locate;
mod machine;
mod matrix;
mod pace;
mod paths;
mod printf;
mod races;
mod schedule;
mod signal;
mod straight;
mod unwritten;
mod warp;

pub use self::paths::Place;
pub use self::schedule::run;
