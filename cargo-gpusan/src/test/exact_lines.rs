//! Runs a failed test once more, unoptimised, when the optimiser has blurred a finding's line.
//!
//! The first run gives the verdict. The second may go otherwise, so it only ever sharpens lines.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use gpusan_report::{Ended, Finding, TestReport};

use crate::session::Subject;

/// Unoptimised kernels are slower, and the first run's result is there to fall back on.
const SLOWDOWN: f64 = 20.0;
const LEAST_TIME: Duration = Duration::from_secs(10);

fn is_blurred(finding: &Finding) -> bool {
    finding.has_guessed_line && finding.fails_its_test()
}

/// The options for a second run, if one is worth making.
pub fn second_run(subject: &Subject, first: &TestReport) -> Option<Subject> {
    if first.ended == Ended::TimedOut || !first.findings.iter().any(is_blurred) {
        return None;
    }
    let mut subject = subject.clone();
    subject.options.deep = Some(true);
    subject.options.timeout =
        Some(Duration::from_secs_f64(first.seconds * SLOWDOWN).max(LEAST_TIME));
    Some(subject)
}

/// Puts the second run's errors in the place of the blurred ones of the same kind and kernel,
/// provided that it has as many.
pub fn sharpen(mut first: TestReport, second: TestReport) -> TestReport {
    let group = |finding: &Finding| (finding.kind, finding.kernel.clone());
    let exact = first.findings.iter().filter(|finding| !is_blurred(finding));
    let known: HashSet<_> = exact.map(Finding::identity).collect();
    let mut sharp: HashMap<_, Vec<Finding>> = HashMap::new();
    for mut finding in second.findings {
        if finding.fails_its_test() && !known.contains(&finding.identity()) {
            finding
                .notes
                .push("the test was run again without optimisation, for the exact line".into());
            sharp.entry(group(&finding)).or_default().push(finding);
        }
    }
    sharp.retain(|key, findings| {
        let blurred = first.findings.iter().filter(|it| is_blurred(it) && group(it) == *key);
        blurred.count() <= findings.len()
    });
    let sharpened = first.findings.into_iter().flat_map(|finding| {
        match sharp.get_mut(&group(&finding)).filter(|_| is_blurred(&finding)) {
            Some(replacements) => std::mem::take(replacements),
            None => vec![finding],
        }
    });
    first.findings = sharpened.collect();
    first.seconds += second.seconds;
    first
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each finding is `KERNEL:LINE`, with a `?` where the line is a guess.
    fn run(findings: &[&str]) -> TestReport {
        let finding = |name: &&str| Finding {
            fingerprint: (*name).to_owned(),
            kernel: name.split(':').next().map(str::to_owned),
            has_guessed_line: name.ends_with('?'),
            ..Finding::bypassed_runtime("")
        };
        TestReport { findings: findings.iter().map(finding).collect(), ..TestReport::default() }
    }

    #[test]
    fn a_second_run_sharpens_lines_and_loses_nothing() {
        for (first, second, expected) in [
            (&["a:1?", "b:9"][..], &["a:2"][..], &["a:2", "b:9"][..]),
            (&["a:1?", "a:9"], &["a:2", "a:3", "a:9", "c:5"], &["a:2", "a:3", "a:9"]),
            (&["a:1?", "a:5?"], &["a:2"], &["a:1?", "a:5?"]),
            (&["a:1?", "a:9"], &["a:9"], &["a:1?", "a:9"]),
            (&["a:1?"], &[], &["a:1?"]),
        ] {
            let findings = sharpen(run(first), run(second)).findings;
            assert_eq!(Vec::from_iter(findings.iter().map(|it| &it.fingerprint)), expected);
        }
    }
}
