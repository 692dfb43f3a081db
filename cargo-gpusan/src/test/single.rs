//! Checks one test on behalf of another test runner.

use std::env;
use std::path::PathBuf;

use gpusan_report::render::terminal;
use gpusan_report::text::counted;
use gpusan_report::{Status, TestReport};

use super::{NEEDS_GPU, libtest, target_name};
use crate::cli::CheckOptions;
use crate::error::{Doing, Exit, Result};
use crate::process::Invocation;
use crate::session::{ProjectFolders, Role, Session, Subject};
use crate::{cargo, narrowing, shell};

/// For a `#[gpusan::test]` that finds itself running without the runtime.
pub fn relaunch(executable: PathBuf, name: String, options: CheckOptions) -> Result<Exit> {
    let package =
        env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from).filter(|folder| folder.is_dir());
    let root = cargo::root_around(&package.map_or_else(env::current_dir, Ok).doing("read", ".")?);
    let session = Session::open(ProjectFolders { root: &root, target: None }, options, None)?;
    let invocation =
        Invocation::new(&executable, Vec::new()).with_arguments(libtest::arguments(&name));
    let subject = session.subject(&name, &invocation.package(), target_name(&executable));
    let report = match session.for_want_of_gpu(&subject) {
        Some(ignored) => ignored,
        None => check(&session, &subject, invocation)?,
    };

    // The harness prints no summary of ours, and hides the output of a test that passes.
    narrowing::print(std::slice::from_ref(&report));
    if !report.suppressed.is_empty() {
        let findings = counted(report.suppressed.len() as u64, "finding");
        shell::note(&format!("had {findings} suppressed: {name}"));
    }
    Ok(show(&report))
}

fn check(session: &Session, subject: &Subject, invocation: Invocation) -> Result<TestReport> {
    let mut execution = session.execute(subject, invocation, Role::Delegated, |_, _| {})?;
    let mut outcome = libtest::outcome(&mut execution, &subject.name);
    if outcome.succeeded && execution.transcript.annotation.is_none() {
        outcome.failure = Some(format!("`{}` did not run as a `#[gpusan::test]`", subject.name));
    }
    let mut report = session.judge(subject, execution, outcome);
    // The test is all of this run. One that has a finding has not skipped itself.
    let is_empty = !report.has_checked_work() && report.findings.is_empty();
    if subject.options.require_launch == Some(true) && is_empty {
        report.status = Status::Failed;
        report.failures.push("no kernel was checked, but a launch is required".into());
    }
    Ok(report)
}

pub(super) fn show(report: &TestReport) -> Exit {
    let account =
        if report.needs_gpu { format!("ignored, {NEEDS_GPU}") } else { terminal::test(report) };
    if !account.is_empty() {
        shell::print(&account);
    }
    Exit::failed_if(report.status == Status::Failed)
}
