//! `run` and `exec`: one program, which keeps its own input, output, signals and exit code.

use std::path::Path;
use std::time::Duration;

use gpusan_report::text::inert_line;
use gpusan_report::{Ended, Finding, Report, Transcript};

use crate::attach::Offer;
use crate::cargo::runner::RunnerAnswer;
use crate::cargo::{self, Cargo, Project, Step};
use crate::cli::{CheckOptions, ExecOptions, RunOptions};
use crate::error::{Error, Exit, Result};
use crate::outputs::{Outputs, Stdout};
use crate::process::Invocation;
use crate::session::{FindingFeed, ProjectFolders, Role, Session, TestOutcome};
use crate::{files, shell};

pub fn exec(options: ExecOptions) -> Result<Exit> {
    let ExecOptions { mut command, dormant, checks, outputs } = options;
    let mut outputs = Outputs::prepare(outputs, &checks, Stdout::Theirs)?;
    let origin = ProjectFolders { root: &cargo::root_here()?, target: None };
    let session = open(origin, checks, &mut outputs)?;
    let invocation = Invocation::new(command.remove(0), command);
    let name = files::name(Path::new(&invocation.program)).to_owned();
    check(session, invocation, "", &name, dormant.then_some(origin), &outputs)
}

pub fn run(options: RunOptions) -> Result<Exit> {
    let RunOptions { arguments, dormant, checks, outputs, cargo } = options;
    let mut outputs = Outputs::prepare(outputs, &checks, Stdout::Theirs)?;
    let project = Project::locate(cargo.0)?;
    let session = open(project.origin(), checks, &mut outputs)?;
    let invocation = project.invocation(&session, &["run"], "dev")?;
    let mut cargo = Cargo::start(&project, &session, invocation, Vec::new(), &mut outputs)?;
    let mut wanted = None;
    while let Some(step) = cargo.next_step()? {
        if let Step::Target(call, name) = step {
            wanted = Some((call.invocation.with_arguments(&arguments), name));
            call.answer(&RunnerAnswer::DONE);
        }
    }
    cargo.finish(false)?;
    let (invocation, name) = wanted.ok_or_else(|| Error::RunnerBypassed("the program".into()))?;
    let package = invocation.package();
    check(session, invocation, &package, &name, dormant.then(|| project.origin()), &outputs)
}

/// A program has no annotation to make an exception for.
fn open(origin: ProjectFolders, checks: CheckOptions, outputs: &mut Outputs) -> Result<Session> {
    Session::open(origin, CheckOptions { only_annotated: Some(false), ..checks }, Some(outputs))
}

/// `dormant` is where a viewer is to look for the sources.
fn check(
    mut session: Session,
    invocation: Invocation,
    package: &str,
    name: &str,
    dormant: Option<ProjectFolders>,
    outputs: &Outputs,
) -> Result<Exit> {
    let subject = session.subject(name, package, name);
    let conclude = |session: &Session, test, has_used_cuda| -> Result<bool> {
        let mut report = Report { tests: vec![test], ..Report::new(session.settings.backend) };
        session.conclude(&mut report, outputs, |summary| summary.of_program(has_used_cuda))?;
        Ok(!report.failures.is_empty())
    };
    if let Some(ignored) = session.for_want_of_gpu(&subject) {
        return conclude(&session, ignored, false).map(Exit::failed_if);
    }
    if let Some(origin) = dormant {
        session.settings.dormant = true;
        Offer::publish(&session, origin, &subject)?;
    }
    let (mut news, mut must_invite) = (FindingFeed::default(), dormant.is_some());
    let mut slow = SlowKernels::default();
    let watch = |transcript: &Transcript, elapsed| {
        if std::mem::take(&mut must_invite) {
            let id = std::process::id();
            shell::status("Dormant", &format!("until `cargo gpusan attach {id}`"));
        }
        // Findings are the viewer's to show, but work that gpusan could not do changes the program.
        if dormant.is_none() || transcript.has_work_left_undone {
            news.show(&session, &subject, transcript);
        }
        if dormant.is_none() {
            slow.mention(&session, transcript, elapsed);
        }
    };
    let execution = session.execute(&subject, invocation, Role::Program, watch)?;

    let (status, transcript) = (execution.status, &execution.transcript);
    let is_whole = transcript.problems.is_empty();
    let has_used_cuda = !transcript.started.is_empty();
    let was_in_kernel = !session.resolver().running(transcript).is_empty();
    let outcome = TestOutcome::of_process(&execution);
    let test = session.judge(&subject, execution, outcome);
    news.show_new(&test.findings);
    let has_failed =
        test.findings.iter().any(Finding::fails_its_test) || test.ended == Ended::TimedOut;
    if !is_whole || was_in_kernel || test.ended == Ended::TimedOut {
        test.failures.iter().for_each(|failure| shell::error(failure));
    }
    test.notes.iter().for_each(|note| shell::note(&inert_line(note)));
    let has_run_failed = conclude(&session, test, has_used_cuda)?;
    Ok(match () {
        () if has_failed || has_run_failed => Exit::FAILED,
        () if !is_whole => Exit::UNABLE,
        () => status.into(),
    })
}

/// Says where a program is while its kernels take long. Its own running time is no news.
#[derive(Default)]
struct SlowKernels {
    looked: Duration,
    /// When the program was last seen without a slow kernel.
    since: Duration,
    /// How long they had run when they were last mentioned.
    mentioned: Duration,
}

impl SlowKernels {
    const FIRST_MENTION: Duration = Duration::from_secs(10);

    fn mention(&mut self, session: &Session, transcript: &Transcript, now: Duration) {
        if now - self.looked < Duration::from_secs(1) {
            return;
        }
        self.looked = now;
        let (running, time) = (session.resolver().running(transcript), now - self.since);
        if running.is_empty() {
            (self.since, self.mentioned) = (now, Duration::ZERO);
        } else if time >= Self::FIRST_MENTION.max(self.mentioned * 2) {
            self.mentioned = time;
            let (seconds, running) = (time.as_secs(), running.join(", and "));
            shell::status("Slow", &format!("kernels have run for {seconds}s; in {running}"));
        }
    }
}
