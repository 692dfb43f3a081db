//! From the file names in line tables to the user's sources.

mod assembly;
mod excerpt;
mod literals;
mod parameters;
mod trace;
mod workspace;

pub use assembly::statement_start;
pub use excerpt::locate;
pub use literals::LiteralPosition;
pub use parameters::parameter_names;
pub use trace::Tracer;
pub use workspace::{Ownership, SourceFile, Workspace, read};
