//! Every output format. Each keeps the user's text as text.

mod snapshot;
pub mod terminal;

pub use snapshot::snapshot;

use gpusan_core::Severity;

fn level(severity: Severity) -> &'static str {
    if severity == Severity::Warning { "warning" } else { "error" }
}
