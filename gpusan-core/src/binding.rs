//! What an edited binding tells the runtime of a launch's arguments.

mod record;

pub use self::record::*;

/// The text of the records' definitions, which the command compiles into each binding that it edits.
pub const RECORD_SOURCE: &str = include_str!("binding/record.rs");
