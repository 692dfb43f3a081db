//! The findings that a project had on some day, so that only new ones fail.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpusan_core::{Kind, Severity};
use serde::{Deserialize, Serialize};

use crate::{Excuse, Finding, Report};

/// The file's contents. Fields may be added; none may change its meaning.
#[derive(Debug, Serialize, Deserialize)]
pub struct Baseline {
    pub version: u32,
    /// By fingerprint.
    findings: BTreeMap<String, Known>,
}

/// The file and the summary are for people who review a change to the baseline.
#[derive(Debug, Serialize, Deserialize)]
struct Known {
    kind: Kind,
    severity: Severity,
    file: Option<String>,
    summary: String,
    /// See [`Finding::call_paths`]. Without any, the entry holds for every kernel, caller and buffer.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    call_paths: BTreeMap<String, String>,
}

impl Default for Baseline {
    fn default() -> Self {
        Self { version: Self::VERSION, findings: BTreeMap::new() }
    }
}

impl Baseline {
    pub const VERSION: u32 = 1;

    /// Holds all that nothing else excuses.
    pub fn of(report: &Report) -> Self {
        let all = report.tests.iter().flat_map(|test| test.findings.iter().chain(&test.suppressed));
        let mut unexcused: Vec<&Finding> =
            all.filter(|it| it.is_shown() || it.excuse == Some(Excuse::Baseline)).collect();
        // Of equal fingerprints the most severe gives its words.
        unexcused.sort_by_key(|finding| Reverse((finding.severity, &finding.summary)));
        let mut baseline = Self::default();
        for finding in unexcused {
            let known =
                baseline.findings.entry(finding.fingerprint.clone()).or_insert_with(|| Known {
                    kind: finding.kind,
                    severity: finding.severity,
                    file: finding.location.as_ref().map(|site| site.portable_file().to_owned()),
                    summary: finding.summary.clone(),
                    call_paths: BTreeMap::new(),
                });
            known.call_paths.extend(finding.call_paths.clone());
        }
        baseline
    }

    /// A warning that has become an error is new, and so is another way to a known line.
    pub fn holds(&self, finding: &Finding) -> bool {
        self.findings.get(&finding.fingerprint).is_some_and(|known| {
            let is_known =
                |path| known.call_paths.is_empty() || known.call_paths.contains_key(path);
            finding.severity <= known.severity && finding.call_paths.keys().all(is_known)
        })
    }

    /// How many of its findings the run no longer has.
    pub fn gone(&self, report: &Report) -> usize {
        let present = Self::of(report).findings;
        self.findings.keys().filter(|fingerprint| !present.contains_key(*fingerprint)).count()
    }
}
