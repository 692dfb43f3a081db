//! `run` and `exec`: one program, which keeps its own input, output, signals and exit code.

use std::collections::HashSet;
use std::path::Path;

use gpusan_report::render::terminal;
use gpusan_report::{Ended, Finding, Report, Transcript};

use crate::cargo::runner::Answer;
use crate::cargo::{self, Cargo, Project, Step};
use crate::cli::{CheckOptions, ExecOptions, RunOptions};
use crate::error::{Error, Exit, Result};
use crate::outputs::{Outputs, Stdout};
use crate::process::Invocation;
use crate::session::{Origin, Outcome, Role, Session};
use crate::{files, shell};

/// How many findings are shown as they happen.
const MOST_SHOWN: usize = 200;

pub fn exec(options: ExecOptions) -> Result<Exit> {
    let ExecOptions { mut command, checks, outputs } = options;
    let mut outputs = Outputs::prepare(outputs, &checks, Stdout::Theirs)?;
    let session = open(Origin { root: &cargo::root_here()?, target: None }, checks, &mut outputs)?;
    let invocation = Invocation::new(command.remove(0), command);
    let name = files::name(Path::new(&invocation.program)).to_owned();
    check(&session, invocation, "", &name, &outputs)
}

pub fn run(options: RunOptions) -> Result<Exit> {
    let RunOptions { arguments, checks, outputs, cargo } = options;
    let mut outputs = Outputs::prepare(outputs, &checks, Stdout::Theirs)?;
    let project = Project::locate(cargo.0)?;
    let session = open(project.origin(), checks, &mut outputs)?;
    let invocation = project.invocation(&session, &["run"], "dev")?;
    let mut cargo = Cargo::start(&project, &session, invocation, Vec::new(), &mut outputs)?;
    let mut wanted = None;
    while let Some(step) = cargo.next_step()? {
        if let Step::Target(call, name) = step {
            wanted = Some((call.invocation.with_arguments(&arguments), name));
            call.answer(&Answer::DONE);
        }
    }
    cargo.finish(false)?;
    let (invocation, name) = wanted.ok_or_else(|| Error::RunnerBypassed("the program".into()))?;
    let package = invocation.package();
    check(&session, invocation, &package, &name, &outputs)
}

/// A program has no annotation to make an exception for.
fn open(origin: Origin, checks: CheckOptions, outputs: &mut Outputs) -> Result<Session> {
    Session::open(origin, CheckOptions { only_annotated: Some(false), ..checks }, Some(outputs))
}

fn check(
    session: &Session,
    invocation: Invocation,
    package: &str,
    name: &str,
    outputs: &Outputs,
) -> Result<Exit> {
    let subject = session.subject(name, package, name);
    let (mut read, mut shown) = (0, HashSet::new());
    let show_news = |transcript: &Transcript, _| {
        if transcript.arrivals() == read || shown.len() >= MOST_SHOWN {
            return;
        }
        for finding in session.findings(&subject, transcript, transcript.seen_since(read)) {
            if finding.is_shown() && shown.len() < MOST_SHOWN && shown.insert(finding.identity()) {
                shell::eprint(&format!("{}\n", terminal::finding(&finding)));
            }
        }
        read = transcript.arrivals();
    };
    let execution = session.execute(&subject, invocation, Role::Program, show_news)?;
    if shown.len() >= MOST_SHOWN {
        shell::note(&format!(
            "only the first {MOST_SHOWN} findings are shown; `--report` has more"
        ));
    }

    let (status, transcript) = (execution.status, &execution.transcript);
    let is_whole = transcript.problems.is_empty();
    let processes = transcript.started.clone();
    let outcome = Outcome::of_process(&execution);
    let test = session.judge(&subject, execution, outcome);
    let has_failed =
        test.findings.iter().any(Finding::fails_its_test) || test.ended == Ended::TimedOut;
    if !is_whole || test.ended == Ended::TimedOut {
        test.failures.iter().for_each(|failure| shell::error(failure));
    }
    let mut report = Report { tests: vec![test], ..Report::new(session.settings.backend) };
    session.conclude(&mut report, outputs, |summary| summary.of_program(&processes))?;
    Ok(match () {
        () if has_failed || !report.failures.is_empty() => Exit::FAILED,
        () if !is_whole => Exit::UNABLE,
        () => status.into(),
    })
}
