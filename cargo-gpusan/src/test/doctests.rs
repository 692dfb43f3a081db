//! Checks doctests, which rustdoc builds, schedules and reports on.
//!
//! Rustdoc runs them one at a time and prints each name first, so the unfinished line of its output
//! says which doctest the runner is calling for.

use gpusan_report::text::inert_in_log;
use gpusan_report::{Ended, Status, TestReport, render};

use super::progress::ProgressWatch;
use super::{NEEDS_GPU, Tester};
use crate::cargo::runner::{RunnerAnswer, RunnerCall};
use crate::error::{Error, Result};
use crate::session::TestOutcome;
use crate::shell;

const BINARY: &str = "doctests";

#[derive(Default)]
pub struct Doctests {
    /// The doctest that has run, and whose result rustdoc has yet to print.
    current: Option<TestReport>,
}

/// A line of rustdoc's: "test NAME - MODE ... RESULT", perhaps without a mode or as yet a result.
struct Announcement<'a> {
    name: &'a str,
    should_panic: bool,
    is_only_compiled: bool,
    result: &'a str,
}

fn announced(line: &str) -> Option<Announcement<'_>> {
    let (title, result) = line.strip_prefix("test ")?.rsplit_once(" ... ")?;
    let panicking = title.strip_suffix(" - should panic");
    let compiled = title.strip_suffix(" - compile fail").or(title.strip_suffix(" - compile"));
    let name = panicking.or(compiled).unwrap_or(title);
    let (should_panic, is_only_compiled) = (panicking.is_some(), compiled.is_some());
    (name.ends_with(')') && name.contains("(line ")).then_some(Announcement {
        name,
        should_panic,
        is_only_compiled,
        result,
    })
}

impl Doctests {
    pub fn run(&mut self, tester: &Tester, call: RunnerCall, unfinished_line: &str) -> Result<()> {
        let (name, should_panic) =
            announced(unfinished_line).map_or((BINARY, false), |it| (it.name, it.should_panic));
        let subject = tester.session.subject(name, &call.invocation.package(), BINARY);
        let (mut exited_well, mut process_failure) = (true, None);
        // Only rustdoc knows whether the doctest should panic, so its end is rustdoc's to judge.
        let mut report = tester.check(
            &subject,
            &call.invocation,
            &ProgressWatch::new(1, false),
            |execution| {
                let outcome = TestOutcome::of_process(execution);
                (exited_well, process_failure) = (outcome.succeeded, outcome.failure);
                TestOutcome { ended: outcome.ended, succeeded: true, failure: None }
            },
        )?;
        // Rustdoc cannot be told to ignore a doctest now, so it gets the end that it expects.
        let succeeded = match report.status {
            Status::Ignored => !should_panic,
            status => exited_well && status == Status::Passed,
        };
        let mut output = if succeeded { String::new() } else { tester.account(&report) };
        if report.status == Status::Passed && report.ended != Ended::Panicked {
            output.extend(process_failure);
        }
        call.answer(&RunnerAnswer::Done { succeeded, output: render::plain(&output) });
        if name == BINARY && !succeeded {
            report.status = Status::Failed;
        }
        self.current = Some(report);
        Ok(())
    }

    /// Passes a line of rustdoc's output on, and gives the report of a doctest that it ends.
    pub fn read(&mut self, tester: &Tester, line: &str) -> Result<Option<TestReport>> {
        let Some(Announcement { name, is_only_compiled, result, .. }) = announced(line) else {
            shell::print(&inert_in_log(line));
            return Ok(self.current.take_if(|report| report.name == BINARY));
        };
        let status = match result {
            "ok" => Status::Passed,
            _ if result.starts_with("ignored") => Status::Ignored,
            _ => Status::Failed,
        };
        let ran = self.current.take();
        Ok(match ran {
            None if status == Status::Passed && !is_only_compiled => {
                return Err(Error::RunnerBypassed(name.into()));
            }
            Some(report) if report.needs_gpu => {
                shell::print(&inert_in_log(&format!("test {name} ... ignored, {NEEDS_GPU}")));
                Some(report)
            }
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
        })
    }
}
