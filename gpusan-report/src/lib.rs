//! Turns what gpusan observed into findings, and renders them.
//!
//! A [`Transcript`] gathers a process's events, a [`Resolver`] words them and finds their lines,
//! and [`render`] writes the resulting [`Report`] in each format. Nothing here starts a process or
//! prints.
//!
//! This crate is an implementation detail of `cargo-gpusan`; its API is not stable.

pub mod coverage;
mod finding;
mod messages;
mod picture;
pub mod render;
mod report;
mod resolve;
mod source;
pub mod suppress;
pub mod text;
mod transcript;

pub use finding::{
    ArgumentReport, Excerpt, Excuse, Finding, Frame, Identity, LaunchReport, Location, Related,
    Symptom, faults,
};
use gpusan_core::names;

pub use report::{Ended, Launches, Partition, Pool, Report, Status, TestReport};
pub use resolve::{Doctest, Resolver, Rules};
pub use source::Workspace;
pub use transcript::{EndedCheck, Transcript};
