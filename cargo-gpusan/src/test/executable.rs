//! Runs the tests of one executable, each in a process of its own.

use std::sync::{Arc, Mutex, PoisonError};

use gpusan_report::render::terminal;
use gpusan_report::text::{inert_in_log, inert_line};
use gpusan_report::{Status, TestReport};
use libtest_mimic::{Arguments, Completion, Failed, FormatSetting, Trial};

use super::progress::ProgressWatch;
use super::{NEEDS_GPU, Tester, libtest};
use crate::error::Result;
use crate::process::Invocation;
use crate::session::{Role, Subject, TestOutcome};
use crate::shell;

/// Stands for every test that is not selected, so that the scheduler counts them.
const FILTERED_OUT: &str = "\0";

struct ListedTest {
    subject: Subject,
    invocation: Invocation,
    has_libtest: bool,
    is_ignored: bool,
    /// Whether `--bench` leaves it out, even where ignored tests are run.
    is_left_out: bool,
}

/// `binary` is the name of the cargo target.
pub fn run(
    tester: &Arc<Tester>,
    executable: &Invocation,
    package: &str,
    binary: &str,
) -> Result<Vec<TestReport>> {
    let Tester { session, arguments, .. } = &**tester;
    let whole = session.subject(binary, package, binary);
    if !libtest::is_harness_of(&executable.path())? {
        let invocation = executable.with_arguments(&arguments.verbatim);
        let is_selected = tester.is_in_partition(&whole);
        // Cargo starts it under `--ignored` too, and only it knows which of its tests that means.
        let is_ignored = arguments.scheduler.ignored;
        let test = ListedTest {
            subject: whole,
            invocation,
            has_libtest: false,
            is_ignored,
            is_left_out: false,
        };
        return schedule(tester, vec![is_selected.then_some(test)]);
    } else if arguments.wants_help {
        let invocation = executable.with_arguments(["--help"]);
        let help = session.execute(&whole, invocation, Role::Listing, |_, _| {})?.output;
        shell::print(&inert_in_log(&help));
        return Ok(Vec::new());
    }

    let listed = match libtest::list(session, &whole, executable, &arguments.unknown)? {
        Ok(listed) => listed,
        Err(execution) => {
            let mut outcome = TestOutcome::of_process(&execution);
            outcome.failure =
                Some(format!("`{binary}` could not list its tests ({})", execution.status));
            let report = session.judge(&whole, *execution, outcome);
            shell::print(&terminal::test(&report));
            return Ok(vec![report]);
        }
    };
    let select = |libtest::Listed { name, is_ignored, is_benchmark }| {
        let subject = session.subject(&name, package, binary);
        let is_selected = arguments.selects(&name) && (is_ignored || !arguments.scheduler.ignored);
        (is_selected && tester.is_in_partition(&subject)).then(|| {
            let extra = arguments.unknown.iter().map(String::as_str);
            let invocation =
                executable.with_arguments(libtest::arguments(&name).into_iter().chain(extra));
            let is_left_out = arguments.is_for_benchmarks() && !is_benchmark;
            ListedTest { subject, invocation, has_libtest: true, is_ignored, is_left_out }
        })
    };
    schedule(tester, listed.into_iter().map(select).collect())
}

/// `None` stands for a test that is filtered out.
fn schedule(tester: &Arc<Tester>, tests: Vec<Option<ListedTest>>) -> Result<Vec<TestReport>> {
    let options = &tester.arguments.scheduler;
    let is_line_by_line =
        !options.quiet && options.format.unwrap_or_default() == FormatSetting::Pretty;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let room = tester.session.cards.as_ref().map_or(cores, |cards| cards.room().min(cores));
    let threads = options.test_threads.unwrap_or(room);
    let may_draw = is_line_by_line && !options.nocapture && threads > 1;
    let progress = Arc::new(ProgressWatch::new(tests.iter().flatten().count(), may_draw));

    let reports = tests.iter().flatten().map(|test| Ok(test.subject.ignored()));
    let reports = Arc::new(Mutex::new(reports.collect::<Vec<Result<TestReport>>>()));
    let filtered_out = tests.iter().filter(|test| test.is_none());
    let mut trials: Vec<Trial> =
        filtered_out.map(|_| Trial::test(FILTERED_OUT, || Ok(()))).collect();
    for (index, test) in tests.into_iter().flatten().enumerate() {
        let (tester, progress, reports) = (tester.clone(), progress.clone(), reports.clone());
        let (name, is_ignored) = (inert_in_log(&inert_line(&test.subject.name)), test.is_ignored);
        let trial = Trial::ignorable_test(name, move || {
            if test.is_left_out {
                progress.finish_one();
                return Ok(Completion::ignored());
            }
            let report = tester.check(&test.subject, &test.invocation, &progress, |execution| {
                match test.has_libtest {
                    true => libtest::outcome(execution, &test.subject.name),
                    false => TestOutcome::of_process(execution),
                }
            });
            let verdict = match &report {
                Ok(report) if report.status == Status::Passed => Ok(Completion::Completed),
                Ok(report) if report.needs_gpu => Ok(Completion::ignored_with(NEEDS_GPU)),
                Ok(report) => Err(Failed::from(tester.account(report))),
                Err(error) => Err(Failed::from(inert_line(&error.to_string()))),
            };
            reports.lock().unwrap_or_else(PoisonError::into_inner)[index] = report;
            progress.finish_one();
            verdict
        });
        trials.push(trial.with_ignored_flag(is_ignored));
    }

    let scheduler = Arguments {
        skip: vec![FILTERED_OUT.into()],
        exact: true,
        test_threads: Some(threads),
        ..options.clone()
    };
    let _ = libtest_mimic::run(&scheduler, trials);
    let mut reports = reports.lock().unwrap_or_else(PoisonError::into_inner);
    reports.drain(..).collect()
}
