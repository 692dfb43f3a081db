//! The words that gpusan's parts share.
//!
//! A back end takes a [`launch::Launch`] and gives [`fault::KernelFault`]s. The runtime adds what
//! the host knows and sends [`protocol::Event`]s to the command, which words them as findings.
//!
//! This crate is an implementation detail of `gpusan` and `cargo-gpusan`; its API is not stable.

pub mod attach;
pub mod binding;
pub mod clue;
pub mod definedness;
pub mod fault;
pub mod harness;
pub mod hopper;
pub mod image;
pub mod kind;
pub mod launch;
pub mod marks;
pub mod memory;
pub mod mismatch;
#[cfg(feature = "names")]
pub mod names;
pub mod nan;
pub mod omission;
#[cfg(feature = "names")]
pub mod pattern;
pub mod policy;
pub mod protocol;
pub mod ranges;
pub mod site;
pub mod tensor_map;

pub use kind::{Kind, Severity};
