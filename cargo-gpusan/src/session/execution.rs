//! Runs one process under the runtime, and listens to it until it ends.

use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use gpusan_core::harness::{self, CheckReply, CheckedFinding};
use gpusan_core::protocol::{Backend, Settings};
use gpusan_report::{Doctest, Finding, Transcript, render};

use super::events::{EVENTS_FILE, Events};
use super::{Session, Subject, loader_log, tuned};
use crate::error::{Doing, Result};
use crate::process::{Invocation, Streams, Supervised, signals};

/// How often events are read. A `gpusan::check` waits that long for its findings.
const TICK: Duration = Duration::from_millis(5);

/// How long a process on the GPU back end gets to stop its kernels after its timeout.
const STOP_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// `echo` shows its output as it comes.
    Test {
        echo: bool,
    },
    /// A test of another test runner, whose signals it gets.
    Delegated,
    /// A test executable that says which tests it has.
    Listing,
    Program,
}

/// A process that has ended.
pub struct Execution {
    pub status: ExitStatus,
    /// The limit at which it was killed.
    pub timed_out: Option<Duration>,
    pub output: String,
    pub elapsed: Duration,
    pub transcript: Transcript,
    /// What was silenced inside a `gpusan::check`.
    pub suppressed: Vec<Finding>,
    /// A real driver that it loaded past the runtime.
    pub foreign_driver: Option<String>,
}

impl Session {
    /// `watch` is called many times a second, with what has been said and the time that has passed.
    pub fn execute(
        &self,
        subject: &Subject,
        mut invocation: Invocation,
        role: Role,
        mut watch: impl FnMut(&Transcript, Duration),
    ) -> Result<Execution> {
        let folder =
            tempfile::tempdir_in(self.run.folder()).doing("write in", self.run.folder())?;
        let path = folder.path().join(EVENTS_FILE);
        let mut events = Events::create(&path)?;
        let settings =
            Settings { events: Some(path.clone()), ..tuned(&self.settings, &subject.options) };
        let environment = &mut invocation.environment;
        self.put_runtime_in_reach(environment, &settings)?;
        environment.remove(harness::SESSION_VARIABLE);
        if let Role::Test { .. } | Role::Delegated = role {
            environment.set_json(harness::SESSION_VARIABLE, &harness::Session::new(path))?;
        }
        // A dormant program may run for weeks, and each process that it starts would leave a log.
        if role != Role::Listing && !settings.dormant {
            loader_log::enable(environment, folder.path());
        }
        let cards = self.cards.as_ref().filter(|_| matches!(role, Role::Test { .. }));
        let _seat = cards.map(|cards| cards.seat(environment));
        let streams = match role {
            Role::Test { echo } => Streams::Captured { echo, is_capped: true },
            Role::Delegated => Streams::Captured { echo: false, is_capped: true },
            Role::Listing => Streams::Captured { echo: false, is_capped: false },
            Role::Program => Streams::Inherited,
        };

        let mut transcript = Transcript::default();
        transcript.doctest = Doctest::named(&subject.name);
        let (mut suppressed, started) = (Vec::new(), Instant::now());
        let takes_signals = matches!(role, Role::Program | Role::Delegated);
        if takes_signals {
            signals::hold();
        }
        let child = Supervised::start(&invocation, streams)?;
        if takes_signals {
            child.forward_signals();
        }
        let timed_out = loop {
            let has_exited = child.has_exited(TICK);
            suppressed.extend(self.listen(subject, &mut events, &mut transcript, TICK * 20));
            watch(&transcript, started.elapsed());
            let annotated =
                transcript.annotation.as_ref().and_then(|annotation| annotation.timeout);
            match annotated.or(subject.options.timeout) {
                _ if has_exited => break None,
                Some(limit) if started.elapsed() >= limit => break Some(limit),
                _ => {}
            }
        };
        // A kernel on a card ends itself when asked, and says where it was.
        if let Some(stop) =
            settings.stop_file().filter(|_| timed_out.is_some() && self.cards.is_some())
            && !transcript.started.is_empty()
            && std::fs::write(stop, "").is_ok()
        {
            child.has_exited(STOP_GRACE);
        }
        let (status, output) = child.end().doing("wait for", &invocation.program)?;
        let elapsed = started.elapsed();
        if timed_out.is_some() && role == Role::Program {
            self.run.kill_all();
        }

        suppressed.extend(self.listen(subject, &mut events, &mut transcript, Duration::MAX));
        if let Some(cut_short) = events.remainder() {
            transcript.read_line(cut_short);
        }
        watch(&transcript, elapsed);
        let forwarding =
            if settings.backend == Backend::Gpu { &transcript.started[..] } else { &[] };
        let foreign_driver = loader_log::foreign_driver(folder.path(), forwarding);
        Ok(Execution { status, timed_out, output, elapsed, transcript, suppressed, foreign_driver })
    }

    /// Reads events for at most `bound`, so that a flood of them cannot hold off the timeout.
    ///
    /// Gives what was silenced in the checks that it answered.
    fn listen(
        &self,
        subject: &Subject,
        events: &mut Events,
        transcript: &mut Transcript,
        bound: Duration,
    ) -> Vec<Finding> {
        let (mut suppressed, started) = (Vec::new(), Instant::now());
        let mut listen = || -> Result<()> {
            while started.elapsed() < bound
                && let Some(line) = events.next_line()?
            {
                if let Some(check) = transcript.read_line(&line) {
                    let findings = self.findings(subject, transcript, &check.observations);
                    let (silenced, found): (Vec<_>, _) =
                        findings.into_iter().partition(Finding::is_suppressed);
                    suppressed.extend(silenced);
                    answer(&check.reply, found)?;
                }
            }
            Ok(())
        };
        if let Err(error) = listen() {
            transcript.add_problem(error.to_string());
        }
        suppressed
    }
}

/// Hands a `gpusan::check` its findings.
fn answer(reply: &Path, findings: Vec<Finding>) -> Result<()> {
    let checked = |finding: Finding| CheckedFinding {
        snapshot: render::snapshot(&finding),
        kind: finding.kind.name().to_owned(),
        severity: finding.severity,
        message: finding.message,
        location: finding.location.map(|location| (location.file, location.line)),
    };
    let mut findings: Vec<CheckedFinding> = findings.into_iter().map(checked).collect();
    findings.sort_by(|a, b| (&a.location, &a.snapshot).cmp(&(&b.location, &b.snapshot)));
    CheckReply { findings }.send(reply).doing("write", reply)
}
