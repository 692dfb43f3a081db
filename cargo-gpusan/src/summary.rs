//! The last lines of a run. One that checked nothing never looks clean.

use std::collections::{BTreeSet, HashMap, HashSet};

use gpusan_core::pattern::selects_kernel;
use gpusan_core::{Kind, Severity, names};
use gpusan_report::text::{counted, inert_line};
use gpusan_report::{Finding, Identity, Launches, Report, Status, TestReport, faults, render};

use crate::cli::values::nearest;
use crate::config::Config;
use crate::{narrowing, shell};

/// How many failed tests are named.
const MOST_NAMED: usize = 30;
const NO_KERNEL: &str = "no kernel was checked";

/// Prints the summary, and adds to the report what fails the run as a whole.
pub struct Summary<'a> {
    pub config: &'a Config,
    pub report: &'a mut Report,
}

impl Summary<'_> {
    pub fn of_tests(mut self) {
        let ran = self.report.tests.iter().filter(|test| test.status != Status::Ignored).count();
        let nothing = if ran == 0 && !self.report.tests.iter().any(|test| test.needs_gpu) {
            "no tests were found or selected, so nothing was checked"
        } else {
            NO_KERNEL
        };
        self.conclude(&format!(" in {}", counted(ran as u64, "test")), nothing);
        self.name_failed_tests();
    }

    pub fn of_program(mut self, has_used_cuda: bool) {
        let nothing = if !has_used_cuda && !self.report.tests.iter().any(|test| test.needs_gpu) {
            "the program never used CUDA, so nothing was checked"
        } else {
            NO_KERNEL
        };
        self.conclude("", nothing);
    }

    /// What a viewer saw is only a part of the run, so no rule can be said to be unused.
    pub fn of_viewer(self) {
        self.note_unmarked_pools();
        self.tally(" while attached");
        narrowing::print(&self.report.tests);
        if !self.has_checked_work() {
            shell::warning(NO_KERNEL);
        }
    }

    fn conclude(&mut self, scope: &str, if_nothing_checked: &str) {
        // One part of a run cannot tell what the whole has.
        let is_whole = self.report.partition.is_none();
        if is_whole {
            self.review_suppressions();
        }
        self.note_unmarked_pools();
        self.tally(scope);
        narrowing::print(&self.report.tests);
        if !self.has_checked_work() {
            if is_whole && self.config.for_run().require_launch == Some(true) {
                self.report
                    .failures
                    .push(format!("{if_nothing_checked}, but a launch is required"));
            } else if is_whole && self.config.is_given_kernels() && self.has_launched() {
                self.report.failures.push("`--kernel` matches no kernel that was launched".into());
            } else {
                shell::warning(if_nothing_checked);
            }
        } else if is_whole {
            self.note_unmatched_kernels();
        }
        self.report.failures.iter().for_each(|failure| shell::error(failure));
    }

    fn note_unmatched_kernels(&self) {
        let tests = || self.report.tests.iter();
        let globs = BTreeSet::from_iter(tests().flat_map(|test| &test.only_kernels));
        let symbols = BTreeSet::from_iter(tests().flat_map(|test| &test.launched_kernels));
        let names = Vec::from_iter(symbols.iter().map(|symbol| names::function(symbol)));
        let is_matched =
            |glob: &String| symbols.iter().any(|it| selects_kernel(std::slice::from_ref(glob), it));
        for glob in globs.into_iter().filter(|glob| !is_matched(glob)) {
            // A stored report may not say what was launched.
            let Some(nearest) = nearest(glob, names.iter().map(String::as_str)) else { return };
            shell::warning(&inert_line(&format!(
                "`--kernel {glob}` matches no kernel that was launched; the nearest is `{nearest}`"
            )));
        }
    }

    fn has_launched(&self) -> bool {
        self.report.tests.iter().any(|test| test.launches.unchecked > 0)
    }

    fn has_checked_work(&self) -> bool {
        self.report.tests.iter().any(TestReport::has_checked_work)
    }

    fn review_suppressions(&self) {
        let suppressions = &self.config.suppressions;
        for (rule, why) in suppressions.unused(self.report) {
            shell::warning(&format!(
                "{}: this suppression of {} matched nothing",
                rule.origin, rule.kind
            ));
            shell::note(&inert_line(&why));
        }
        let gone = suppressions.baseline.gone(self.report) as u64;
        if gone > 0 {
            shell::note(&format!(
                "this run did not have {} of the baseline",
                counted(gone, "finding")
            ));
        }
    }

    fn note_unmarked_pools(&self) {
        let pools = self.report.tests.iter().flat_map(|test| &test.unmarked_pools);
        let sites: BTreeSet<&str> = pools.map(|pool| pool.site.as_str()).collect();
        let Some(first) = sites.first() else { return };
        let more =
            if sites.len() > 1 { format!(", and {} more", sites.len() - 1) } else { "".into() };
        shell::note(&inert_line(&format!(
            "launches' pointers came from an unmarked pool (allocated at {first}{more}); \
             overruns within it are seen only if `gpusan::pool::mark` marks its pieces"
        )));
    }

    fn tally(&self, scope: &str) {
        let report = &*self.report;
        let heads = report.tests.iter().flat_map(|test| faults(test.shown())).map(|it| it[0]);
        let distinct = HashSet::<_>::from_iter(heads.map(|head| (head.severity, head.identity())));
        let shown = |severity| distinct.iter().filter(|it| it.0 == severity).count() as u64;
        let sum = |part: fn(&TestReport) -> u64| {
            report.tests.iter().map(part).fold(0, u64::saturating_add)
        };
        let mut parts = vec![
            counted(shown(Severity::Error), "error"),
            counted(shown(Severity::Warning), "warning"),
        ];
        let extras = [
            (
                sum(|test| (test.findings.len() - test.shown().count()) as u64),
                "allowed or expected",
            ),
            (sum(|test| test.suppressed.len() as u64), "suppressed"),
            (sum(|test| test.omitted), "more"),
        ];
        parts.extend(
            extras
                .iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, what)| format!("{count} {what}")),
        );
        let Launches { checked, unchecked } = report.launches();
        let launches = counted(checked, "launch");
        shell::status(
            "Checked",
            &format!("{launches}{scope} ({unchecked} unchecked): {}", parts.join(", ")),
        );
    }

    fn name_failed_tests(&self) {
        let failed: Vec<_> =
            self.report.tests.iter().filter(|test| test.status == Status::Failed).collect();
        if failed.is_empty() {
            return;
        }
        let mut lines = vec![format!("{} failed", counted(failed.len() as u64, "test"))];
        let heads = failed.iter().flat_map(|&test| errors_of(test).map(move |it| (test, it)));
        let distinct = render::distinct(heads);
        let tests_with =
            HashMap::from_iter(distinct.iter().map(|it| (it.finding.identity(), it.tests.len())));
        for test in failed.iter().take(MOST_NAMED) {
            let reason = reason_of(test, &tests_with).map(|it| format!(": {}", headline(it)));
            let line = format!("{} ({}){}", test.name, test.binary, reason.unwrap_or_default());
            lines.push(inert_line(&line).into_owned());
        }
        if failed.len() > MOST_NAMED {
            lines.push(format!("and {} more", failed.len() - MOST_NAMED));
        }
        shell::error(&lines.join("\n    "));
        for shared in distinct.iter().filter(|it| it.tests.len() > 1).take(MOST_NAMED) {
            let (fault, tests) = (headline(shared.finding), narrowing::listed(&shared.tests));
            shell::note(&inert_line(&format!("one {fault} is met by {tests}")));
        }
        if let Some((_, finding)) =
            self.report.shown().find(|(_, finding)| finding.fails_its_test())
        {
            shell::help(&format!(
                "`cargo gpusan explain {}` says more about that kind",
                finding.kind
            ));
        }
    }
}

/// The leading finding of each fault that fails a test.
fn errors_of(test: &TestReport) -> impl Iterator<Item = &Finding> {
    faults(test.findings.iter().filter(|it| it.fails_its_test())).into_iter().map(|lines| lines[0])
}

/// The error that is most the test's own. A test that failed with none may have had a call refused.
fn reason_of<'a>(
    test: &'a TestReport,
    tests_with: &HashMap<Identity, usize>,
) -> Option<&'a Finding> {
    let error = errors_of(test).min_by_key(|it| (it.prominence(), tests_with.get(&it.identity())));
    let refusal = || test.shown().find(|it| it.kind == Kind::ApiError);
    error.filter(|it| !it.follows_failed_call).or_else(refusal).or(error)
}

/// "out-of-bounds at src/fill.cu:3".
fn headline(finding: &Finding) -> String {
    let place = finding.location.as_ref().map(|place| format!(" at {}:{}", place.file, place.line));
    format!("{}{}", finding.kind, place.unwrap_or_default())
}
