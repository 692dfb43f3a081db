//! Silences known findings, by rules that people write and by a baseline that a run writes.

mod baseline;
pub mod compute_sanitizer;
mod rule;

pub use baseline::Baseline;
pub use rule::{Field, Pattern, Rule};

use crate::{Excuse, Finding, Report, TestReport};

#[derive(Debug, Default)]
pub struct Suppressions {
    pub rules: Vec<Rule>,
    pub baseline: Baseline,
}

impl Suppressions {
    pub fn excuse(&self, finding: &Finding, test: &str) -> Option<Excuse> {
        let rule = self.rules.iter().find(|rule| rule.matches(finding, test));
        let by_rule = rule
            .map(|rule| Excuse::Rule { reason: rule.reason.clone(), origin: rule.origin.clone() });
        by_rule.or_else(|| self.baseline.holds(finding).then_some(Excuse::Baseline))
    }

    /// The rules that matched nothing, each with the reason why.
    pub fn unused(&self, report: &Report) -> Vec<(&Rule, String)> {
        let all = || report.tests.iter().flat_map(with_findings);
        let unused =
            self.rules.iter().filter(|rule| !all().any(|(test, it)| rule.matches(it, test)));
        unused.map(|rule| (rule, rule.why_unused(all()))).collect()
    }
}

fn with_findings(test: &TestReport) -> impl Iterator<Item = (&str, &Finding)> {
    test.findings.iter().chain(&test.suppressed).map(|finding| (test.name.as_str(), finding))
}
