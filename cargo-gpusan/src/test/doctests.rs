//! Checks doctests, which rustdoc builds, schedules and reports on.
//!
//! Rustdoc runs them one at a time and prints each name first, so the unfinished line of its output
//! says which doctest the runner is calling for.

use gpusan_report::text::inert_in_log;
use gpusan_report::{Ended, Status, TestReport, render};

use super::Tester;
use super::progress::Progress;
use crate::cargo::runner::{Answer, Call};
use crate::error::Result;
use crate::session::Outcome;
use crate::shell;

const BINARY: &str = "doctests";

#[derive(Default)]
pub struct Doctests {
    /// The doctest that has run, and whose result rustdoc has yet to print.
    current: Option<TestReport>,
}

/// The name in "test NAME ... RESULT", and the result.
fn announced(line: &str) -> Option<(&str, &str)> {
    let (name, result) = line.strip_prefix("test ")?.rsplit_once(" ... ")?;
    let modes = [" - should panic", " - compile fail", " - compile"];
    let name = modes.iter().find_map(|mode| name.strip_suffix(mode)).unwrap_or(name);
    (name.ends_with(')') && name.contains("(line ")).then_some((name, result))
}

impl Doctests {
    pub fn run(&mut self, tester: &Tester, call: Call, unfinished_line: &str) -> Result<()> {
        let name = announced(unfinished_line).map_or(BINARY, |(name, _)| name);
        let subject = tester.session.subject(name, &call.invocation.package(), BINARY);
        let (mut exited_well, mut process_failure) = (true, None);
        // Only rustdoc knows whether the doctest should panic, so its end is rustdoc's to judge.
        let mut report =
            tester.check(&subject, &call.invocation, &Progress::new(1, false), |execution| {
                let outcome = Outcome::of_process(execution);
                (exited_well, process_failure) = (outcome.succeeded, outcome.failure);
                Outcome { ended: outcome.ended, succeeded: true, failure: None }
            })?;
        let succeeded = exited_well && report.status == Status::Passed;
        let mut output = if succeeded { String::new() } else { tester.account(&report) };
        if report.status == Status::Passed && report.ended != Ended::Panicked {
            output.extend(process_failure);
        }
        call.answer(&Answer::Done { succeeded, output: render::plain(&output) });
        if name == BINARY && !succeeded {
            report.status = Status::Failed;
        }
        self.current = Some(report);
        Ok(())
    }

    /// Passes a line of rustdoc's output on, and gives the report of a doctest that it ends.
    pub fn read(&mut self, tester: &Tester, line: &str) -> Option<TestReport> {
        let Some((name, result)) = announced(line) else {
            shell::print(&inert_in_log(line));
            return self.current.take_if(|report| report.name == BINARY);
        };
        let status = match result {
            "ok" => Status::Passed,
            _ if result.starts_with("ignored") => Status::Ignored,
            _ => Status::Failed,
        };
        let ran = self.current.take();
        match ran {
            // Rustdoc took the failure for the panic that it expected.
            Some(report) if report.status == Status::Failed && status == Status::Passed => {
                shell::print(&format!(
                    "test {} ... FAILED\n{}",
                    inert_in_log(name),
                    tester.account(&report)
                ));
                Some(report)
            }
            _ => {
                shell::print(&inert_in_log(line));
                let unrun = || tester.session.subject(name, "", BINARY).ignored();
                Some(TestReport { status, ..ran.unwrap_or_else(unrun) })
            }
        }
    }
}
