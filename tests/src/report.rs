//! Version 1 of the JSON report, declared apart from the command's own types so that a change to
//! what users read breaks a test.

use std::fmt;

use serde::Deserialize;

#[derive(Debug, Deserialize)]
pub struct Report {
    pub version: u32,
    pub backend: String,
    pub tests: Vec<Test>,
}

impl Report {
    #[track_caller]
    pub fn test(&self, name: &str) -> &Test {
        let test = self.tests.iter().find(|test| test.name == name);
        test.unwrap_or_else(|| panic!("no test `{name}` among {:?}", self.names(|_| true)))
    }

    /// The sorted names of the tests with this status.
    pub fn with_status(&self, status: Status) -> Vec<&str> {
        self.names(|test| test.status == status)
    }

    fn names(&self, wanted: impl Fn(&Test) -> bool) -> Vec<&str> {
        let mut names: Vec<_> =
            self.tests.iter().filter(|test| wanted(test)).map(|test| test.name.as_str()).collect();
        names.sort_unstable();
        names
    }
}

#[derive(Debug, Deserialize)]
pub struct Test {
    pub name: String,
    pub package: Option<String>,
    pub binary: Option<String>,
    pub status: Status,
    pub ended: Option<Ended>,
    pub launches: Launches,
    pub findings: Vec<Finding>,
}

impl Test {
    /// The kinds of the error findings.
    pub fn errors(&self) -> Vec<&str> {
        let errors = self.findings.iter().filter(|finding| finding.severity == Severity::Error);
        errors.map(|finding| finding.kind.as_str()).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Passed,
    Failed,
    Ignored,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ended {
    Returned,
    Panicked,
    Exited,
    Crashed,
    TimedOut,
}

#[derive(Debug, Deserialize)]
pub struct Launches {
    pub checked: u64,
    pub unchecked: u64,
}

#[derive(Debug, Deserialize)]
pub struct Finding {
    pub kind: String,
    pub severity: Severity,
    pub message: String,
    pub fingerprint: String,
    pub location: Option<Location>,
    pub related: Vec<Related>,
}

impl Finding {
    /// The primary location, then the related ones.
    pub fn locations(&self) -> impl Iterator<Item = &Location> {
        self.location.iter().chain(self.related.iter().flat_map(|related| &related.location))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Debug, Deserialize)]
pub struct Related {
    pub label: String,
    pub location: Option<Location>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct Location {
    pub file: String,
    pub line: usize,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}
