//! Runs a failed test once more, unoptimised, when the optimiser has blurred a finding's line.

use std::collections::BTreeSet;
use std::time::Duration;

use gpusan_core::Kind;
use gpusan_report::{Ended, Finding, TestReport};

use crate::session::Subject;

/// Unoptimised kernels are slower, and the first run's result is there to fall back on.
const SLOWDOWN: f64 = 20.0;
const LEAST_TIME: Duration = Duration::from_secs(10);

/// The options for a second run, if one is worth making.
pub fn second_run(subject: &Subject, first: &TestReport) -> Option<Subject> {
    let is_blurred = |finding: &Finding| finding.has_guessed_line && finding.fails_its_test();
    if first.ended == Ended::TimedOut || !first.findings.iter().any(is_blurred) {
        return None;
    }
    let mut subject = subject.clone();
    subject.options.deep = Some(true);
    subject.options.timeout =
        Some(Duration::from_secs_f64(first.seconds * SLOWDOWN).max(LEAST_TIME));
    Some(subject)
}

/// The second run's report if it fails in the same way, and otherwise the first's.
pub fn better_of(first: TestReport, mut second: TestReport) -> TestReport {
    let story = |report: &TestReport| {
        let errors = report.findings.iter().filter(|finding| finding.fails_its_test());
        let kinds: BTreeSet<Kind> = errors.map(|finding| finding.kind).collect();
        (kinds, report.ended, report.failures.clone())
    };
    if story(&first) != story(&second) {
        return first;
    }
    for finding in second.findings.iter_mut().filter(|finding| finding.kernel.is_some()) {
        finding
            .notes
            .push("the test was run again without optimisation, for the exact line".into());
    }
    TestReport { seconds: first.seconds + second.seconds, ..second }
}

#[cfg(test)]
mod tests {
    use gpusan_report::Status;

    use super::*;

    #[test]
    fn a_second_run_whose_only_finding_is_suppressed_passes_no_test() {
        let finding = Finding::bypassed_runtime("libcuda.so.1");
        let suppressed = vec![finding.clone()];
        let second = TestReport { status: Status::Passed, suppressed, ..TestReport::default() };
        let first =
            TestReport { status: Status::Failed, findings: vec![finding], ..second.clone() };
        assert_eq!(better_of(first, second).status, Status::Failed);
    }
}
