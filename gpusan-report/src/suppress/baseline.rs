//! The findings that a project had on some day, so that only new ones fail.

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
        // The last of equal fingerprints is kept.
        unexcused.sort_by_key(|finding| (finding.severity, &finding.summary));
        let entry = |finding: &Finding| {
            let file = finding.location.as_ref().map(|site| site.portable_file().to_owned());
            let Finding { kind, severity, .. } = *finding;
            (
                finding.fingerprint.clone(),
                Known { kind, severity, file, summary: finding.summary.clone() },
            )
        };
        Self { findings: unexcused.into_iter().map(entry).collect(), ..Self::default() }
    }

    /// A warning that has become an error is new.
    pub fn holds(&self, finding: &Finding) -> bool {
        self.findings
            .get(&finding.fingerprint)
            .is_some_and(|known| finding.severity <= known.severity)
    }

    /// How many of its findings the run no longer has.
    pub fn gone(&self, report: &Report) -> usize {
        let present = Self::of(report).findings;
        self.findings.keys().filter(|fingerprint| !present.contains_key(*fingerprint)).count()
    }
}
