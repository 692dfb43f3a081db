//! A child whose end can be awaited with a bound.

use std::io::{self, PipeReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use super::capture::Capture;
use super::echo::Echo;
use super::table::{self, Process};
use super::{Invocation, kill, signals, tie_to_this_thread};
use crate::error::{Doing, Result};

/// How long output is awaited from a process that has left the child's group.
const STRAGGLER_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Streams {
    /// A test's: no input, both outputs kept, and a process group of its own.
    Captured { echo: bool, is_capped: bool },
    /// A program's: the command's own input, outputs and terminal.
    Inherited,
}

pub struct Supervised {
    child: Child,
    streams: Streams,
    /// Each is closed by the thread that waits for the event.
    exited: Receiver<()>,
    drained: Receiver<()>,
    output: Arc<Mutex<Capture>>,
}

impl Supervised {
    pub fn start(invocation: &Invocation, streams: Streams) -> Result<Self> {
        Self::spawn(invocation, streams).doing("run", &invocation.program)
    }

    fn spawn(invocation: &Invocation, streams: Streams) -> io::Result<Self> {
        let mut command = invocation.command();
        tie_to_this_thread(&mut command);
        let ((on_exit, exited), (on_drain, drained)) = (mpsc::channel(), mpsc::channel());
        let is_capped = matches!(streams, Streams::Captured { is_capped: true, .. });
        let output = Arc::new(Mutex::new(Capture::new(is_capped)));
        if let Streams::Captured { echo, .. } = streams {
            let (reader, writer) = io::pipe()?;
            command
                .stdin(Stdio::null())
                .stdout(writer.try_clone()?)
                .stderr(writer)
                .process_group(0);
            let output = output.clone();
            thread::Builder::new().spawn(move || {
                drain(reader, &output, echo);
                drop(on_drain);
            })?;
        } else {
            drop(on_drain);
        }
        let child = command.spawn()?;
        let id = child.id();
        thread::Builder::new().spawn(move || {
            await_exit(id);
            drop(on_exit);
        })?;
        Ok(Self { child, streams, exited, drained, output })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The processes that the child, which has exited, has left running.
    ///
    /// They are those in its own group, those whose environment holds `mark`, and the `known` ones.
    pub fn stragglers(&self, mark: &str, known: &[u32]) -> Vec<Process> {
        let Some(child) = Process::with_id(self.id()) else { return Vec::new() };
        let is_descendant = |process: &Process| {
            let is_in_group = process.group == child.group;
            is_in_group && self.streams != Streams::Inherited
                || known.contains(&process.id)
                || table::environment(process.id).is_some_and(|entries| {
                    is_in_group && entries.is_empty() || entries.iter().any(|it| it.contains(mark))
                })
        };
        let others = table::ids().filter(|&id| id != std::process::id());
        let younger = others.filter_map(Process::with_id).filter(|it| it.started >= child.started);
        younger.filter(|process| process.is_alive && is_descendant(process)).collect()
    }

    /// From now on, the child decides what the signals that the command gets do.
    pub fn forward_signals(&self) {
        signals::forward_to(self.child.id(), self.streams == Streams::Inherited);
    }

    /// Waits for at most `bound`.
    pub fn has_exited(&self, bound: Duration) -> bool {
        self.exited.recv_timeout(bound) != Err(RecvTimeoutError::Timeout)
    }

    /// Kills what is left of the child and its group, and gives its status and output.
    pub fn end(mut self) -> io::Result<(ExitStatus, String)> {
        signals::stop_forwarding();
        if self.streams != Streams::Inherited {
            kill(-(self.child.id() as i32), libc::SIGKILL);
        }
        self.child.kill()?;
        let status = self.child.wait()?;
        let _ = self.drained.recv_timeout(STRAGGLER_WAIT);
        let mut output = self.output.lock().unwrap_or_else(PoisonError::into_inner);
        Ok((status, std::mem::take(&mut *output).into_text()))
    }
}

fn drain(mut reader: PipeReader, output: &Mutex<Capture>, echo: bool) {
    let mut buffer = [0; 16 << 10];
    let mut echo = echo.then(|| Echo::to(io::stdout()));
    loop {
        let bytes = match reader.read(&mut buffer) {
            Ok(length @ 1..) => &buffer[..length],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            _ => return,
        };
        output.lock().unwrap_or_else(PoisonError::into_inner).push(bytes);
        echo.iter_mut().for_each(|echo| echo.push(bytes));
    }
}

/// Leaves the child unreaped, so that its id cannot pass to another process before it is killed.
fn await_exit(id: u32) {
    loop {
        // SAFETY: zeroes are a valid `siginfo_t`, which is all that the call writes.
        let result = unsafe {
            libc::waitid(libc::P_PID, id, &mut std::mem::zeroed(), libc::WEXITED | libc::WNOWAIT)
        };
        if result == 0 || io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
            return;
        }
    }
}
