//! Runs a launch: a grid of blocks, each of warps, each of groups of lanes that are at one point.
//!
//! The interpreter only executes. It tells [`crate::checks`] what it does, and itself reports only
//! what stops a thread: a failed assertion, a deadlock, or something that it cannot execute.

mod access;
mod async_copy;
mod atomic;
mod barrier;
mod block;
mod builtin;
mod bulk_copy;
mod call;
mod cluster;
mod collective;
mod compiled;
mod deadlock;
mod dispatch;
mod fast_path;
mod fuel;
mod head_start;
mod helpers;
mod hopper;
mod image;
mod landing;
mod load_group;
mod machine;
mod printf;
mod schedule;
mod stack;
mod warp;
mod wide_swap;

pub use self::schedule::run;
