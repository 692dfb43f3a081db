//! The JSON report. Fields may be added; none may change its meaning.

use std::collections::BTreeSet;
use std::ops::AddAssign;

use gpusan_core::protocol::{BackendKind, Usage};
use serde::{Deserialize, Serialize};

use crate::Finding;
use crate::coverage::Coverage;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub version: u32,
    pub backend: BackendKind,
    pub tests: Vec<TestReport>,
    /// Why the run fails although no one test is to blame.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<Partition>,
    #[serde(default, skip_serializing_if = "Coverage::is_empty")]
    pub coverage: Coverage,
}

impl Report {
    pub const VERSION: u32 = 1;

    pub fn new(backend: BackendKind) -> Self {
        Self {
            version: Self::VERSION,
            backend,
            tests: Vec::new(),
            failures: Vec::new(),
            partition: None,
            coverage: Coverage::default(),
        }
    }

    /// One report of several. It fails if they are parts of a run and one is missing or doubled.
    pub fn merge(reports: Vec<Report>) -> Self {
        let mut merged = Self::new(reports.first().map(|first| first.backend).unwrap_or_default());
        let parts: Vec<Partition> = reports.iter().filter_map(|report| report.partition).collect();
        if let Some(&Partition { count, .. }) = parts.first() {
            let given =
                |index| parts.iter().filter(|it| (it.index, it.count) == (index, count)).count();
            let wrong =
                (1..=count).find(|&index| given(index) != 1).map(|index| match given(index) {
                    0 => format!("the report of partition {index}/{count} is missing"),
                    _ => format!("the report of partition {index}/{count} is given twice"),
                });
            let foreign =
                (parts.len() != count as usize).then(|| "the partitions are not of one run".into());
            merged.failures.extend(wrong.or(foreign));
        }
        for report in reports {
            merged.tests.extend(report.tests);
            merged.failures.extend(report.failures);
            merged.coverage.merge(&report.coverage);
        }
        merged
    }

    pub fn failed(&self) -> bool {
        !self.failures.is_empty() || self.tests.iter().any(|test| test.status == Status::Failed)
    }

    pub fn launches(&self) -> Launches {
        let mut total = Launches::default();
        for test in &self.tests {
            total += test.launches;
        }
        total
    }

    /// The findings that people are to be told of, each with its test.
    pub fn shown(&self) -> impl Iterator<Item = (&TestReport, &Finding)> {
        self.tests.iter().flat_map(|test| test.shown().map(move |finding| (test, finding)))
    }
}

/// Which part of the tests a run had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// From 1.
    pub index: u32,
    pub count: u32,
    /// Whether the parts together have to check a kernel, which one alone need not.
    #[serde(default)]
    pub require_launch: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TestReport {
    pub name: String,
    pub package: String,
    pub binary: String,
    pub status: Status,
    pub ended: Ended,
    pub launches: Launches,
    pub findings: Vec<Finding>,
    /// What a rule or the baseline silenced.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suppressed: Vec<Finding>,
    /// How many findings were left out for being too many.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub omitted: u64,
    /// Why it failed, besides its findings.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<String>,
    /// What may explain that failure.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// What seem to be pools without marks, within which overruns were not seen.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmarked_pools: Vec<Pool>,
    /// The checks that were turned off for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks_off: Vec<String>,
    /// The globs of the only kernels that were to be checked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub only_kernels: Vec<String>,
    /// With such globs, the symbols of all the kernels that it launched.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub launched_kernels: BTreeSet<String>,
    /// Whether it was ignored because it needs a GPU, and the run had none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_gpu: bool,
    /// The programs that it left running, none of which had used CUDA.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_running: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub used: BTreeSet<Usage>,
    /// What it printed, if it failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    #[serde(default)]
    pub seconds: f64,
}

impl TestReport {
    /// Whether a kernel, or a library's work, was checked.
    pub fn has_checked_work(&self) -> bool {
        self.launches.checked > 0 || self.used.contains(&Usage::Library)
    }

    pub fn shown(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.is_shown())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    pub bytes: u64,
    /// Where it was allocated: `FILE:LINE`, or a function's name without line info.
    pub site: String,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Passed,
    Failed,
    #[default]
    Ignored,
}

/// How a test's process ended. A test that was not run counts as returned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ended {
    #[default]
    Returned,
    Panicked,
    Exited,
    Crashed,
    TimedOut,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launches {
    pub checked: u64,
    pub unchecked: u64,
}

impl AddAssign for Launches {
    fn add_assign(&mut self, other: Self) {
        self.checked = self.checked.saturating_add(other.checked);
        self.unchecked = self.unchecked.saturating_add(other.unchecked);
    }
}
