//! What nextest starts in place of each test.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use gpusan_report::text::stable_hash;
use gpusan_report::{Ended, Finding, Report, Status, TestReport};
use serde::{Deserialize, Serialize};

use crate::cargo::runner;
use crate::cli::CheckOptions;
use crate::error::{Doing, Error, Exit, Result};
use crate::process::Invocation;
use crate::session::{ProjectFolders, Role, Session, TestOutcome};
use crate::test::{add_earlier_run, libtest, single, target_name};
use crate::{files, shell};

pub const ORDERS_VARIABLE: &str = "__GPUSAN_NEXTEST";

/// What the command tells each runner.
#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub options: CheckOptions,
    pub coverage: bool,
    pub root: PathBuf,
    pub target: Option<PathBuf>,
    /// The folder for the tests' reports.
    pub results: PathBuf,
    pub runner_variables: Vec<String>,
}

impl Orders {
    /// Where a test's report goes. The executable's folder differs each time an archive is unpacked.
    pub fn result_of(&self, executable: &Path, name: &str) -> PathBuf {
        self.results.join(format!("{:016x}", stable_hash([files::name(executable), name])))
    }
}

/// Whether it is nextest that has called the runner.
pub fn is_caller() -> bool {
    env::var_os(ORDERS_VARIABLE).is_some() && env::var_os(runner::FOLDER_VARIABLE).is_none()
}

pub fn check_one(arguments: Vec<OsString>) -> Result<Exit> {
    let mut invocation = runner::intended(arguments)?;
    let orders = invocation.environment.remove(ORDERS_VARIABLE).unwrap_or_default();
    let orders: Orders = serde_json::from_slice(orders.as_encoded_bytes())
        .map_err(|_| Error::RunEnded(invocation.program.clone().into()))?;
    for variable in &orders.runner_variables {
        invocation.environment.remove(variable);
    }
    let Some(RunnerRequest { executable, name, wrapper_words }) = RunnerRequest::find(&invocation)
    else {
        return Err(invocation.command().exec()).doing("run", &invocation.program);
    };

    let result = orders.result_of(&executable, &name);
    let earlier = read_result(&result).ok().and_then(|mut report| report.tests.pop());
    // This file marks an attempt that had an error finding, or may have lost one.
    let last_attempt = result.with_file_name(format!(".{}.last", files::name(&result)));
    if let Some(earlier) = earlier.as_ref().filter(|_| last_attempt.exists()) {
        shell::note("the test is not run again, since no retry undoes what gpusan found");
        return Ok(single::show(earlier));
    }

    let origin = ProjectFolders { root: &orders.root, target: orders.target.as_deref() };
    let mut session = Session::open(origin, orders.options, None)?;
    session.settings.coverage = orders.coverage;
    let subject = session.subject(&name, &invocation.package(), target_name(&executable));
    let record = |test| write_result(&result, &session, test);
    if let Some(ignored) = session.for_want_of_gpu(&subject) {
        return record(ignored.clone()).map(|()| single::show(&ignored));
    }
    let failures = vec!["nextest killed the test".to_owned()];
    let (status, ended) = (Status::Failed, Ended::Crashed);
    record(TestReport { status, ended, failures, ..subject.ignored() })?;

    let has_libtest = libtest::is_harness_of(&executable)?;
    if has_libtest {
        invocation.arguments.truncate(wrapper_words);
        invocation.arguments.extend(libtest::arguments(&name).map(OsString::from));
    }
    let mut execution = session.execute(&subject, invocation, Role::Delegated, |_, _| {})?;
    let outcome = if has_libtest {
        libtest::outcome(&mut execution, &name)
    } else {
        TestOutcome::of_process(&execution)
    };
    let is_whole = execution.transcript.problems.is_empty();
    let mut test = session.judge(&subject, execution, outcome);
    if !is_whole || test.findings.iter().any(Finding::fails_its_test) {
        files::write(&last_attempt, b"")?;
    }
    let exit = single::show(&test);
    if test.status == Status::Passed {
        test.output.clear();
    }
    earlier.into_iter().for_each(|earlier| add_earlier_run(&mut test, earlier));
    record(test).map(|()| exit)
}

/// The test that nextest asks for, as `[WRAPPER..] EXECUTABLE --exact NAME ..`.
struct RunnerRequest {
    executable: PathBuf,
    name: String,
    /// How many of the arguments come before the test's own.
    wrapper_words: usize,
}

impl RunnerRequest {
    /// `None` where nextest only lists tests, or a build script runs a program.
    fn find(invocation: &Invocation) -> Option<Self> {
        invocation.environment.get("NEXTEST")?;
        let flag = invocation.arguments.iter().position(|argument| argument == "--exact")?;
        let executable = invocation.arguments[..flag].last().unwrap_or(&invocation.program);
        let name = invocation.arguments.get(flag + 1)?.to_string_lossy().into_owned();
        Some(Self { executable: executable.into(), name, wrapper_words: flag })
    }
}

pub fn read_result(path: &Path) -> io::Result<Report> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

fn write_result(path: &Path, session: &Session, test: TestReport) -> Result<()> {
    let coverage = session.coverage().clone();
    let report = Report { tests: vec![test], coverage, ..Report::new(session.settings.backend) };
    files::write(path, &serde_json::to_vec(&report).map_err(Into::into).doing("write", path)?)
}
