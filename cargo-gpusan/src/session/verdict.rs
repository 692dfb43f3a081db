//! Decides whether a test has passed.

use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::Ordering;

use gpusan_core::Kind;
use gpusan_core::policy::cascade::ObservationId;
use gpusan_report::{Ended, Finding, Rules, Status, Symptom, TestReport, Transcript};

use super::rules::SubjectRules;
use super::{Execution, Session};
use crate::cli::CheckOptions;
use crate::cli::values::CheckName;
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
pub struct TestOutcome {
    pub ended: Ended,
    pub succeeded: bool,
    /// What its output would not tell.
    pub failure: Option<String>,
}

impl TestOutcome {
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

    /// The subject's report, if it is not to be run because it needs a GPU and this run has none.
    pub fn for_want_of_gpu(&self, subject: &Subject) -> Option<TestReport> {
        let needs_gpu = subject.options.needs_gpu == Some(true) && self.cards.is_none();
        needs_gpu.then(|| TestReport { needs_gpu, ..subject.ignored() })
    }

    /// Observations as findings, for showing while the subject runs or for a `gpusan::check`.
    pub fn findings(
        &self,
        subject: &Subject,
        transcript: &Transcript,
        observations: &[ObservationId],
    ) -> Vec<Finding> {
        self.resolver().findings(transcript, observations, &self.rules(subject, transcript))
    }

    fn rules<'a>(&'a self, subject: &'a Subject, transcript: &'a Transcript) -> SubjectRules<'a> {
        let (suppressions, annotation) =
            (&self.config.suppressions, transcript.annotation.as_ref());
        SubjectRules { suppressions, subject, annotation }
    }

    /// A card never follows NaNs, which is news only to someone who has asked for that.
    fn checks_off(&self, options: &CheckOptions) -> Vec<String> {
        let mut off = options.checks_off();
        if self.cards.is_some() {
            let is_asked_for = options.checks.iter().flatten().any(|&it| it == CheckName::Nan)
                || options.deny.iter().flatten().any(|&kind| kind == Kind::Nan);
            off.retain(|name| name != Kind::Nan.name());
            off.extend(is_asked_for.then(|| Kind::Nan.name().to_owned()));
        }
        off
    }

    pub fn judge(
        &self,
        subject: &Subject,
        execution: Execution,
        outcome: TestOutcome,
    ) -> TestReport {
        let Execution {
            timed_out,
            output,
            elapsed,
            transcript,
            foreign_driver,
            mut suppressed,
            left_running,
            ..
        } = execution;
        let mut findings = self.findings(subject, &transcript, &transcript.observations());
        if let Some(mut bypass) = foreign_driver.as_deref().map(Finding::bypassed_runtime) {
            self.rules(subject, &transcript).apply(&mut bypass, false);
            findings.push(bypass);
        }

        if !outcome.succeeded {
            hide_leaks_behind_failed_calls(&mut findings);
        }

        let mut failures = transcript.problems.clone();
        let running = self.resolver().running(&transcript).join(", and ");
        failures.extend(match (timed_out, running.as_str()) {
            (Some(limit), "") => {
                Some(format!("timed out after {limit:?}, while no kernel was seen running"))
            }
            (Some(limit), _) => Some(format!("timed out after {limit:?}, while running {running}")),
            (None, "") => outcome.failure,
            (None, _) => outcome.failure.map(|how| format!("{how}, while running {running}")),
        });
        if let Some(annotation) = &transcript.annotation {
            let found: Vec<Kind> = findings.iter().map(|finding| finding.kind).collect();
            let missing = annotation.missing(&found).into_iter();
            failures.extend(missing.map(|kind| format!("expected {kind}, but none was found")));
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
        let only_kernels = subject.options.kernel_globs();
        TestReport {
            status: if passed { Status::Passed } else { Status::Failed },
            ended: if timed_out.is_some() { Ended::TimedOut } else { outcome.ended },
            launches: transcript.launches,
            findings,
            suppressed,
            omitted: omitted as u64,
            failures,
            notes: if outcome.succeeded { Vec::new() } else { transcript.missing_kernels() },
            unmarked_pools: self.resolver().unmarked_pools(&transcript),
            checks_off: self.checks_off(&subject.options),
            launched_kernels: if only_kernels.is_empty() { [].into() } else { transcript.launched },
            only_kernels,
            left_running,
            used: transcript.used,
            output,
            seed: subject.options.seed,
            seconds: elapsed.as_secs_f64(),
            ..subject.ignored()
        }
    }
}

/// For a test that has failed by itself, so that nothing passes for want of these leaks.
fn hide_leaks_behind_failed_calls(findings: &mut Vec<Finding>) {
    let is_cause = |it: &Finding| it.kind == Kind::ApiError && it.is_shown();
    if !findings.iter().any(is_cause) {
        return;
    }
    let leaks = findings.extract_if(.., |it| it.follows_failed_call && it.fails_its_test());
    let leaks = Vec::from_iter(leaks.map(|leak| Symptom::of(&leak, leak.count)));
    findings
        .iter_mut()
        .filter(|it| is_cause(it))
        .take(1)
        .for_each(|it| it.hides.extend(leaks.clone()));
}
