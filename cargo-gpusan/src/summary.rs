//! The last lines of a run. One that checked nothing never looks clean.

use std::collections::BTreeSet;

use gpusan_core::Severity;
use gpusan_report::text::{counted, inert_line};
use gpusan_report::{Launches, Report, Status, TestReport};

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
        }
        self.report.failures.iter().for_each(|failure| shell::error(failure));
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
        let shown = |severity| {
            report.shown().filter(|(_, finding)| finding.severity == severity).count() as u64
        };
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
        for test in failed.iter().take(MOST_NAMED) {
            let error = test.findings.iter().find(|finding| finding.fails_its_test());
            let place = error.and_then(|error| error.location.as_ref());
            let kind = error.map(|error| format!(": {}", error.kind)).unwrap_or_default();
            let place =
                place.map(|place| format!(" at {}:{}", place.file, place.line)).unwrap_or_default();
            lines.push(
                inert_line(&format!("{} ({}){kind}{place}", test.name, test.binary)).into_owned(),
            );
        }
        if failed.len() > MOST_NAMED {
            lines.push(format!("and {} more", failed.len() - MOST_NAMED));
        }
        shell::error(&lines.join("\n    "));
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
