//! `cargo gpusan nextest run`: nextest schedules the tests, and the runner checks each by itself.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use gpusan_core::protocol::Backend;
use gpusan_report::text::stable_hash;
use gpusan_report::{Ended, Report, Status, TestReport};
use serde::{Deserialize, Serialize};

use super::{libtest, single, target_name};
use crate::cargo::{Project, runner};
use crate::cli::{CheckOptions, NextestOptions};
use crate::error::{Doing, Error, Exit, Result};
use crate::outputs::{Outputs, Stdout};
use crate::process::{self, Invocation};
use crate::session::{Origin, Outcome, Role, Session};
use crate::{backend, files};

const ORDERS_VARIABLE: &str = "__GPUSAN_NEXTEST";

/// Nextest's documented exit codes.
const WRONG_USAGE: i32 = 2;
const NO_TESTS: i32 = 4;
const TESTS_FAILED: i32 = 100;
const BUILD_FAILED: i32 = 101;

/// What the command tells each runner.
#[derive(Serialize, Deserialize)]
struct Orders {
    options: CheckOptions,
    coverage: bool,
    root: PathBuf,
    target: PathBuf,
    /// Where each test's report goes.
    results: PathBuf,
    runner_variable: String,
}

pub fn run(options: NextestOptions) -> Result<Exit> {
    let NextestOptions { checks, outputs, cargo, rest } = options;
    let mut outputs = Outputs::prepare(outputs, &checks, Stdout::Ours)?;
    let project = Project::locate(cargo)?;
    let session = Session::open(project.origin(), checks.clone(), Some(&mut outputs))?;
    let results = session.run.folder().join("results");
    fs::create_dir(&results).doing("create", &results)?;

    let is_on_gpu = session.settings.backend == Backend::Gpu;
    let absolute = |path: &PathBuf| std::path::absolute(path).doing("find", path);
    let orders = Orders {
        options: CheckOptions {
            backend: Some(if is_on_gpu { backend::Choice::Gpu } else { backend::Choice::Cpu }),
            baseline: checks.baseline.as_ref().map(absolute).transpose()?,
            ..checks
        },
        coverage: session.settings.coverage,
        root: project.root.clone(),
        target: project.target.clone(),
        results: results.clone(),
        runner_variable: project.runner_variable(),
    };
    let mut nextest = project.invocation(&session, &["nextest", "run"], "test")?;
    nextest.arguments.extend(rest);
    nextest.environment.set_json(ORDERS_VARIABLE, &orders)?;
    let status = process::tie_to_this_thread(&mut nextest.command())
        .status()
        .doing("run", &nextest.program)?;

    let parts =
        files::entries(&results).into_iter().filter(|path| !files::name(path).starts_with('.'));
    let parts = parts.map(|path| serde_json::from_slice(&fs::read(&path)?).map_err(Into::into));
    let parts = parts.collect::<std::io::Result<Vec<Report>>>().doing("read", &results)?;
    let mut report = Report { backend: session.settings.backend, ..Report::merge(parts) };
    report
        .tests
        .sort_by(|a, b| (&a.package, &a.binary, &a.name).cmp(&(&b.package, &b.binary, &b.name)));
    match status.code() {
        Some(0 | NO_TESTS) => {}
        Some(TESTS_FAILED) if report.failed() => {}
        Some(TESTS_FAILED) => report.failures.push("nextest failed a test".into()),
        Some(WRONG_USAGE) => return Ok(Exit::USAGE),
        Some(BUILD_FAILED) if which::which("cargo-nextest").is_ok() => return Err(Error::Build),
        _ => return Err(Error::Nextest(status)),
    }
    session.conclude(&mut report, &outputs, |summary| summary.of_tests())?;
    Ok(Exit::failed_if(report.failed()))
}

/// Whether it is nextest that has called the runner.
pub fn is_caller() -> bool {
    env::var_os(ORDERS_VARIABLE).is_some() && env::var_os(runner::FOLDER_VARIABLE).is_none()
}

/// The runner's side.
pub fn check_one(arguments: Vec<OsString>) -> Result<Exit> {
    let mut invocation = runner::intended(arguments)?;
    let orders = invocation.environment.remove(ORDERS_VARIABLE).unwrap_or_default();
    let orders: Orders = serde_json::from_slice(orders.as_encoded_bytes())
        .map_err(|_| Error::RunEnded(invocation.program.clone().into()))?;
    invocation.environment.remove(&orders.runner_variable);
    let Some(name) = test_name(&invocation) else {
        return Err(invocation.command().exec()).doing("run", &invocation.program);
    };

    let origin = Origin { root: &orders.root, target: Some(&orders.target) };
    let mut session = Session::open(origin, orders.options, None)?;
    session.settings.coverage = orders.coverage;
    let executable = PathBuf::from(&invocation.program);
    let subject = session.subject(&name, &invocation.package(), target_name(&executable));
    // A retry replaces the attempt before it.
    let key = stable_hash([invocation.program.as_encoded_bytes(), name.as_bytes()]);
    let record = |test| write_result(&orders.results.join(format!("{key:016x}")), &session, test);
    let failures = vec!["nextest killed the test".to_owned()];
    record(TestReport {
        status: Status::Failed,
        ended: Ended::Crashed,
        failures,
        ..subject.ignored()
    })?;

    let has_libtest = libtest::is_harness_of(&executable)?;
    if has_libtest {
        invocation = invocation.with_arguments(libtest::arguments(&name));
    }
    let mut execution = session.execute(&subject, invocation, Role::Delegated, |_, _| {})?;
    let outcome = if has_libtest {
        libtest::outcome(&mut execution, &name)
    } else {
        Outcome::of_process(&execution)
    };
    let mut test = session.judge(&subject, execution, outcome);
    let exit = single::show(&test);
    if test.status == Status::Passed {
        test.output.clear();
    }
    record(test).map(|()| exit)
}

/// `None` where nextest only lists tests, or a build script runs a program.
fn test_name(invocation: &Invocation) -> Option<String> {
    let mut from_flag = invocation.arguments.iter().skip_while(|argument| *argument != "--exact");
    invocation.environment.get("NEXTEST")?;
    Some(from_flag.nth(1)?.to_string_lossy().into_owned())
}

fn write_result(path: &Path, session: &Session, test: TestReport) -> Result<()> {
    let coverage = session.coverage().clone();
    let report = Report { tests: vec![test], coverage, ..Report::new(session.settings.backend) };
    files::write(path, &serde_json::to_vec(&report).map_err(Into::into).doing("write", path)?)
}
