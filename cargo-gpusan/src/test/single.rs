//! Checks one test on behalf of another test runner.

use std::env;
use std::path::PathBuf;

use gpusan_report::render::terminal;
use gpusan_report::{Status, TestReport};

use super::{libtest, target_name};
use crate::cli::CheckOptions;
use crate::error::{Doing, Exit, Result};
use crate::process::Invocation;
use crate::session::{Origin, Role, Session};
use crate::{cargo, shell};

/// For a `#[gpusan::test]` that finds itself running without the runtime.
pub fn relaunch(executable: PathBuf, name: String, options: CheckOptions) -> Result<Exit> {
    let package =
        env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from).filter(|folder| folder.is_dir());
    let root = cargo::root_around(&package.map_or_else(env::current_dir, Ok).doing("read", ".")?);
    let session = Session::open(Origin { root: &root, target: None }, options, None)?;
    let invocation =
        Invocation::new(&executable, Vec::new()).with_arguments(libtest::arguments(&name));
    let subject = session.subject(&name, &invocation.package(), target_name(&executable));

    let mut execution = session.execute(&subject, invocation, Role::Delegated, |_, _| {})?;
    let mut outcome = libtest::outcome(&mut execution, &name);
    if outcome.succeeded && execution.transcript.annotation.is_none() {
        outcome.failure = Some(format!("`{name}` did not run as a `#[gpusan::test]`"));
    }
    Ok(show(&session.judge(&subject, execution, outcome)))
}

pub(super) fn show(report: &TestReport) -> Exit {
    let account = terminal::test(report);
    if !account.is_empty() {
        shell::print(&account);
    }
    Exit::failed_if(report.status != Status::Passed)
}
