//! The findings that [`check`](crate::check) returns.

use std::fmt;

use gpusan_core::harness::{CheckReply, CheckedFinding};

use crate::{Kind, Severity};

/// What [`check`](crate::check) found.
///
/// It displays as text for a snapshot: kinds, sites and objects, with no address, time, absolute
/// path or number that depends on the schedule or the back end.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    findings: Vec<Finding>,
    checked: bool,
}

impl Report {
    pub(crate) fn new(reply: CheckReply) -> Self {
        Self { findings: reply.findings.into_iter().map(Finding).collect(), checked: true }
    }

    pub(crate) fn unchecked() -> Self {
        Self { findings: Vec::new(), checked: false }
    }

    /// The errors and warnings, in the same order on every run.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// Whether there is a finding of this kind, of any severity.
    pub fn has(&self, kind: Kind) -> bool {
        self.findings.iter().any(|finding| finding.kind() == kind.name())
    }

    /// Whether there is no error. There may be warnings.
    pub fn is_clean(&self) -> bool {
        self.findings.iter().all(|finding| finding.severity() == Severity::Warning)
    }

    /// False under `GPUSAN=off`, where there are never findings.
    pub fn was_checked(&self) -> bool {
        self.checked
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some((first, rest)) = self.findings.split_first() else {
            return f.write_str(if self.checked { "no findings" } else { "not checked" });
        };
        write!(f, "{first}")?;
        rest.iter().try_for_each(|finding| write!(f, "\n\n{finding}"))
    }
}

/// One fault, with its repeats merged. It displays as its part of the [`Report`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding(CheckedFinding);

impl Finding {
    /// The kind's name, such as `out-of-bounds`. A newer command may know more than [`Kind`] has.
    pub fn kind(&self) -> &str {
        &self.0.kind
    }

    /// Whether it would have failed the test.
    pub fn severity(&self) -> Severity {
        self.0.severity
    }

    /// What is wrong, in one line.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The file and line of the fault. A file in the workspace is relative to its root.
    pub fn location(&self) -> Option<(&str, u32)> {
        self.0.location.as_ref().map(|(file, line)| (file.as_str(), *line))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0.snapshot.trim_end())
    }
}
