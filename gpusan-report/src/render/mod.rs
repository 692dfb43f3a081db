//! Every output format. Each keeps the user's text as text.

pub mod coverage;
mod diagnostic;
mod github;
mod junit;
mod picture;
mod sarif;
mod snapshot;
pub mod terminal;

pub use diagnostic::diagnostic;
pub use github::github;
pub use junit::junit;
pub use sarif::sarif;
pub use snapshot::snapshot;

use std::collections::HashMap;
use std::path::PathBuf;

use gpusan_core::Severity;

use crate::{Finding, Location, TestReport};

/// Where the workspace lies in its repository, whose root code hosts take paths from.
#[derive(Debug, Default)]
pub struct Checkout {
    pub workspace: PathBuf,
}

impl Checkout {
    fn path(&self, location: &Location) -> String {
        self.workspace.join(&location.file).to_string_lossy().into_owned()
    }
}

/// A finding, and the names of all the tests that have it.
pub struct Distinct<'a> {
    pub finding: &'a Finding,
    pub tests: Vec<&'a str>,
}

/// For formats that are about lines rather than tests, and so name each finding once.
pub fn distinct<'a>(
    findings: impl Iterator<Item = (&'a TestReport, &'a Finding)>,
) -> Vec<Distinct<'a>> {
    let (mut distinct, mut index_of) = (Vec::new(), HashMap::new());
    for (test, finding) in findings {
        let index = *index_of.entry(finding.identity()).or_insert_with(|| {
            distinct.push(Distinct { finding, tests: Vec::new() });
            distinct.len() - 1
        });
        distinct[index].tests.push(&test.name);
    }
    distinct
}

/// Rendered text without its styles.
pub fn plain(styled: &str) -> String {
    anstream::adapter::strip_str(styled).to_string()
}

fn level(severity: Severity) -> &'static str {
    if severity == Severity::Warning { "warning" } else { "error" }
}
