//! Follows a running cargo: its messages, its other output, and the calls of its runner.

use std::collections::HashMap;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, ExitStatus, Stdio};

use cargo_metadata::Message;
use gpusan_report::text::inert_in_log;

use super::Project;
use super::runner::{self, RunnerAnswer, RunnerCall};
use crate::error::{Doing, Error, Result};
use crate::outputs::Outputs;
use crate::process::{self, Invocation};
use crate::session::Session;
use crate::shell;
use crate::toolkit::Toolkit;

/// What cargo did next.
pub enum Step {
    /// It wants to run one of the targets that it built, which has this name.
    Target(RunnerCall, String),
    /// It wants to run something that rustdoc built.
    Doctest(RunnerCall),
    /// It printed something after the build.
    Line(String),
}

struct Built {
    name: String,
    /// Whether it is a test executable that cargo has yet to ask for.
    is_due: bool,
}

pub struct Cargo<'a> {
    project: &'a Project,
    session: &'a Session,
    child: Child,
    stdout: Option<ChildStdout>,
    listener: UnixListener,
    unread: Vec<u8>,
    outputs: &'a mut Outputs,
    built: HashMap<PathBuf, Built>,
    build_succeeded: bool,
}

impl<'a> Cargo<'a> {
    /// `last` are the arguments that have to come after all flags.
    pub fn start(
        project: &'a Project,
        session: &'a Session,
        mut invocation: Invocation,
        last: Vec<String>,
        outputs: &'a mut Outputs,
    ) -> Result<Self> {
        let format = outputs.cargo_format();
        invocation.arguments.push(format!("--message-format={format}").into());
        invocation.arguments.extend(last.into_iter().map(Into::into));
        invocation.environment.set(runner::FOLDER_VARIABLE, session.run.folder());
        let listener = runner::listen(session.run.folder())?;
        let mut command = invocation.command();
        process::tie_to_this_thread(command.stdin(Stdio::null()).stdout(Stdio::piped()));
        let mut child = command.spawn().doing("run", &invocation.program)?;
        Ok(Self {
            project,
            session,
            stdout: child.stdout.take(),
            child,
            listener,
            unread: Vec::new(),
            outputs,
            built: HashMap::new(),
            build_succeeded: false,
        })
    }

    /// `None` once cargo has closed its output.
    pub fn next_step(&mut self) -> Result<Option<Step>> {
        self.advance().doing("read the output of", super::program())
    }

    /// What has been printed since the last whole line.
    pub fn unfinished_line(&self) -> String {
        String::from_utf8_lossy(&self.unread).into_owned()
    }

    fn advance(&mut self) -> io::Result<Option<Step>> {
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let line = String::from_utf8_lossy(&self.unread[..end]).into_owned();
                self.unread.drain(..=end);
                if self.build_succeeded {
                    return Ok(Some(Step::Line(line)));
                }
                self.read_message(&line);
                continue;
            }
            let Some(stdout) = &mut self.stdout else { return Ok(None) };
            // Output comes first, so that a call is seen after all that was printed before it.
            if is_first_readable(stdout, &self.listener)? {
                let mut buffer = [0; 16 << 10];
                match stdout.read(&mut buffer)? {
                    0 => self.stdout = None,
                    length => self.unread.extend(&buffer[..length]),
                }
            } else if let Some(step) = self.take_call(RunnerCall::accept(&self.listener)?) {
                return Ok(Some(step));
            }
        }
    }

    fn read_message(&mut self, line: &str) {
        let message = serde_json::from_str(line);
        match message {
            Ok(_) => self.outputs.cargo_message(line),
            Err(_) => shell::print(&inert_in_log(line)),
        }
        match message {
            Ok(Message::CompilerArtifact(artifact)) => {
                let built = Built { name: artifact.target.name, is_due: artifact.profile.test };
                let path = artifact.executable.and_then(|path| path.canonicalize().ok());
                self.built.extend(path.map(|path| (path, built)));
            }
            Ok(Message::BuildFinished(build)) => self.build_succeeded = build.success,
            _ => {}
        }
    }

    fn take_call(&mut self, mut call: RunnerCall) -> Option<Step> {
        let invocation = &mut call.invocation;
        // Before the build has finished, it is a build script's own cargo that calls.
        if !self.build_succeeded {
            let answer = RunnerAnswer::Become { next: invocation.clone(), stdout: None };
            call.answer(&answer);
            return None;
        }
        let path = invocation.path();
        if let Some(built) = path.canonicalize().ok().and_then(|path| self.built.get_mut(&path)) {
            built.is_due = false;
            self.project.withdraw_runner(invocation);
            return Some(Step::Target(call, built.name.clone()));
        }
        if runner::split_doctests(invocation, &runner::path(self.session.aliases())) {
            // Rustdoc would hold the harness's output back, and with it the doctests' names.
            let stdout = Some(format!("/proc/{}/fd/1", self.child.id()).into());
            let answer = RunnerAnswer::Become { next: invocation.clone(), stdout };
            call.answer(&answer);
            return None;
        }
        self.project.withdraw_runner(invocation);
        Some(Step::Doctest(call))
    }

    /// Waits for cargo. `runs` says whether it should have asked for every test that it built.
    pub fn finish(mut self, runs: bool) -> Result<ExitStatus> {
        let status = self.child.wait().doing("wait for", super::program())?;
        if !self.build_succeeded {
            if self.session.toolkit.nvcc.is_none() {
                Toolkit::advise("nvcc");
            }
            return Err(Error::Build);
        }
        match self.built.iter().find(|(_, built)| runs && built.is_due) {
            Some((path, _)) => Err(Error::RunnerBypassed(path.clone())),
            None => Ok(status),
        }
    }
}

impl Drop for Cargo<'_> {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            self.session.run.kill_all();
            let _ = self.child.wait();
        }
    }
}

/// Waits until either can be read.
fn is_first_readable(first: &impl AsRawFd, second: &impl AsRawFd) -> io::Result<bool> {
    let watch = |fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    let mut watched = [watch(second.as_raw_fd()), watch(first.as_raw_fd())];
    // SAFETY: the pointer and the count describe the array.
    while unsafe { libc::poll(watched.as_mut_ptr(), 2, -1) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(watched[1].revents != 0)
}
