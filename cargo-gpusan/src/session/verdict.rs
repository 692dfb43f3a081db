//! Decides whether a test has passed.

use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::Ordering;

use gpusan_core::{Kind, Severity};
use gpusan_report::{Ended, Excuse, Finding, Seen, Status, TestReport, Transcript};

use super::{Execution, Session};
use crate::cli::CheckOptions;
use crate::process::signals;

/// How many distinct findings of one test are kept. The rest are counted.
const MOST_FINDINGS: usize = 1000;

/// A test or a program, with the options that apply to it.
#[derive(Clone, Debug)]
pub struct Subject {
    pub name: String,
    pub package: String,
    pub binary: String,
    pub options: CheckOptions,
}

impl Subject {
    /// Its report for as long as it has not run.
    pub fn ignored(&self) -> TestReport {
        let (name, package, binary) =
            (self.name.clone(), self.package.clone(), self.binary.clone());
        TestReport { name, package, binary, ..TestReport::default() }
    }
}

/// How a process ended, findings aside.
pub struct Outcome {
    pub ended: Ended,
    pub succeeded: bool,
    /// What its output would not tell.
    pub failure: Option<String>,
}

impl Outcome {
    /// For a process that has no harness to speak for it.
    pub fn of_process(execution: &Execution) -> Self {
        let status = execution.status;
        let (ended, failure) = match (status.signal(), status.code().unwrap_or_default()) {
            (Some(signal), _) => (
                Ended::Crashed,
                Some(format!("the process was ended by {}", signals::describe(signal))),
            ),
            (None, 0) => (Ended::Returned, None),
            (None, 101) if execution.output.contains("panicked at") => (Ended::Panicked, None),
            (None, code) => (Ended::Exited, Some(format!("the process exited with code {code}"))),
        };
        Self { ended, succeeded: status.success(), failure }
    }
}

impl Session {
    pub fn subject(&self, name: &str, package: &str, binary: &str) -> Subject {
        let options = self.config.for_test(name, package);
        Subject {
            name: name.to_owned(),
            package: package.to_owned(),
            binary: binary.to_owned(),
            options,
        }
    }

    /// Observations as findings, under the subject's options.
    pub fn findings<'a>(
        &self,
        subject: &Subject,
        transcript: &Transcript,
        seen: impl IntoIterator<Item = &'a Seen>,
    ) -> Vec<Finding> {
        let mut findings = self.resolver().findings(transcript, seen);
        findings.iter_mut().for_each(|finding| self.apply_options(subject, finding));
        findings
    }

    fn apply_options(&self, subject: &Subject, finding: &mut Finding) {
        let names =
            |kinds: &Option<Vec<Kind>>| kinds.as_ref().is_some_and(|it| it.contains(&finding.kind));
        let (is_denied, is_allowed) = (names(&subject.options.deny), names(&subject.options.allow));
        if is_denied {
            finding.severity = Severity::Error;
        }
        let suppressed = self.config.suppressions.excuse(finding, &subject.name);
        finding.excuse = suppressed.or(is_allowed.then_some(Excuse::Allowed));
    }

    pub fn judge(&self, subject: &Subject, execution: Execution, outcome: Outcome) -> TestReport {
        let Execution {
            timed_out,
            output,
            elapsed,
            transcript,
            foreign_driver,
            mut suppressed,
            ..
        } = execution;
        let mut findings = self.findings(subject, &transcript, transcript.seen_since(0));
        if let Some(mut bypass) = foreign_driver.as_deref().map(Finding::bypassed_runtime) {
            self.apply_options(subject, &mut bypass);
            findings.push(bypass);
        }

        let mut failures = transcript.problems.clone();
        match timed_out {
            Some(limit) => {
                let running = self.resolver().running(&transcript).join(", and ");
                failures.push(match running.as_str() {
                    "" => format!("timed out after {limit:?}, while no kernel was seen running"),
                    _ => format!("timed out after {limit:?}, while running {running}"),
                });
            }
            None => failures.extend(outcome.failure),
        }
        if let Some(annotation) = &transcript.annotation {
            let found: Vec<Kind> = findings.iter().map(|finding| finding.kind).collect();
            let missing = annotation.missing(&found).into_iter();
            failures.extend(missing.map(|kind| format!("expected {kind}, but none was found")));
        }
        for finding in findings.iter_mut().filter(|finding| finding.excuse.is_none()) {
            finding.excuse = last_excuse(finding.kind, &subject.options, &transcript);
        }
        suppressed.extend(findings.extract_if(.., |finding| finding.is_suppressed()));

        let coverage = self.resolver().coverage(&transcript);
        self.coverage().merge(&coverage);
        self.has_started.fetch_or(!transcript.started.is_empty(), Ordering::Relaxed);

        let passed = outcome.succeeded
            && failures.is_empty()
            && !findings.iter().any(Finding::fails_its_test);
        let omitted = findings.len().saturating_sub(MOST_FINDINGS);
        if omitted > 0 {
            findings.sort_by_key(|finding| !finding.fails_its_test());
            findings.truncate(MOST_FINDINGS);
        }
        TestReport {
            status: if passed { Status::Passed } else { Status::Failed },
            ended: if timed_out.is_some() { Ended::TimedOut } else { outcome.ended },
            launches: transcript.launches,
            findings,
            suppressed,
            omitted: omitted as u64,
            failures,
            unmarked_pools: self.resolver().unmarked_pools(&transcript),
            output,
            seed: subject.options.seed,
            seconds: elapsed.as_secs_f64(),
            ..subject.ignored()
        }
    }
}

/// Why a finding that no rule silences does not fail its test.
fn last_excuse(kind: Kind, options: &CheckOptions, transcript: &Transcript) -> Option<Excuse> {
    match &transcript.annotation {
        Some(annotation) if annotation.forgives(kind) => Some(Excuse::Allowed),
        _ if options.write_baseline.is_some() => Some(Excuse::Baseline),
        None if options.only_annotated == Some(true) => Some(Excuse::Unannotated),
        _ => None,
    }
}
