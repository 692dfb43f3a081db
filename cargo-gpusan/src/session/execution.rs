//! Runs one process under the runtime, and listens to it until it ends.

use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use gpusan_core::harness::{self, Annotation, CheckReply, CheckedFinding};
use gpusan_core::protocol::{BackendKind, SETTINGS_FILE, SETTINGS_VARIABLE, Settings};
use gpusan_report::{Doctest, Finding, Transcript, render};

use super::bypass::BypassWatch;
use super::events::{EVENTS_FILE, Events};
use super::stragglers::{self, Vigil};
use super::{Session, Subject, tuned};
use crate::error::{Doing, Result};
use crate::files;
use crate::process::{Environment, Invocation, Streams, Supervised, signals};
use crate::shell;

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
    /// The programs that it left running, none of which had used CUDA.
    pub left_running: Vec<String>,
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
        let mut folder =
            tempfile::tempdir_in(self.run.folder()).doing("write in", self.run.folder())?;
        let path = folder.path().join(EVENTS_FILE);
        let mut events = Events::create(&path)?;
        let settings =
            Settings { events: Some(path.clone()), ..tuned(&self.settings, &subject.options) };
        let environment = &mut invocation.environment;
        self.prepare(environment, &settings, folder.path())?;
        if let Role::Test { .. } | Role::Delegated = role {
            environment.set_json(harness::SESSION_VARIABLE, &harness::SessionOffer::new(path))?;
        }
        // A dormant program may run for weeks, and each process that it starts would leave a log.
        let is_followed = role != Role::Listing && !settings.dormant;
        let mut bypass = is_followed.then(|| BypassWatch::begin(environment, folder.path()));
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
        // Reads what has been said, and gives the limit once the time is up.
        let mut follow = |transcript: &mut Transcript| {
            suppressed.extend(self.listen(subject, &mut events, transcript, TICK * 20));
            watch(transcript, started.elapsed());
            let annotated = transcript.annotation.as_ref().and_then(|it| it.timeout);
            annotated.or(subject.options.timeout).filter(|&limit| started.elapsed() >= limit)
        };
        let timed_out = loop {
            let has_exited = child.has_exited(TICK);
            bypass.iter_mut().for_each(|bypass| bypass.look_at(child.id()));
            match follow(&mut transcript) {
                _ if has_exited => break None,
                Some(limit) => break Some(limit),
                None => {}
            }
        };
        let mut left = Vec::new();
        if is_followed && timed_out.is_none() {
            signals::stop_forwarding();
            let mut vigil = Vigil::begin();
            loop {
                left = child.stragglers(files::name(folder.path()), &transcript.started);
                let is_over = follow(&mut transcript).is_some() || signals::is_pending();
                if is_over || !vigil.goes_on(&left, &transcript.started) {
                    break;
                }
                std::thread::sleep(TICK * 10);
            }
        }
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
        if is_followed && !events.is_intact() {
            transcript.add_problem(
                "the record of what gpusan saw was deleted, so findings may be lost; \
                 set TMPDIR to a folder that nothing cleans during the run"
                    .into(),
            );
        }
        watch(&transcript, elapsed);
        if !left.is_empty() {
            folder.disable_cleanup(true);
            self.run.keep_for_daemons();
        }
        let left_running = stragglers::account_for(left, &mut transcript);
        let forwarding =
            if settings.backend == BackendKind::Gpu { &transcript.started[..] } else { &[] };
        let foreign_driver = bypass.and_then(|bypass| bypass.foreign_driver(forwarding));
        Ok(Execution {
            status,
            timed_out,
            output,
            elapsed,
            transcript,
            suppressed,
            foreign_driver,
            left_running,
        })
    }

    /// Puts the runtime in a process's reach, and its settings in reach of any child that can load it.
    fn prepare(
        &self,
        environment: &mut Environment,
        settings: &Settings,
        folder: &Path,
    ) -> Result<()> {
        self.put_runtime_in_reach(environment, settings)?;
        environment.remove(harness::SESSION_VARIABLE);
        environment.prepend("LD_LIBRARY_PATH", folder.to_owned());
        let text = environment.get(SETTINGS_VARIABLE).unwrap_or_default();
        files::write(&folder.join(SETTINGS_FILE), text.as_encoded_bytes())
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
        for kernel in transcript.take_compiling() {
            shell::status("Compiling", &format!("the checks of kernel `{kernel}`"));
        }
        // A test that calls an annotated one is checked as well, but is forgiven nothing.
        if let Some(annotation) = &mut transcript.annotation
            && !annotation.is_for(&subject.name)
        {
            *annotation = Annotation::default();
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
