//! What a `#[gpusan::test]` does before its body.
//!
//! Under the command it sends its annotation and goes on. Otherwise it has the command run it in a
//! new process, skips its body, and ends in the way that gives libtest that run's verdict.

use std::io::{self, BufRead, BufReader};
use std::ops::ControlFlow;
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::time::Duration;
use std::{env, panic, thread};

use gpusan_core::harness::{Annotation, RELAUNCH_SUBCOMMAND, TestEvent};

use crate::linux;
use crate::mode::{Mode, OFF_HINT};

pub struct Test {
    /// The function's path, starting with its crate.
    pub path: &'static str,
    /// Whether the function is itself a test, and not a body that generated tests call.
    pub is_test: bool,
    pub allow: &'static [&'static str],
    pub expect: &'static [&'static str],
    pub timeout_millis: Option<u64>,
    /// The text that `#[should_panic]` looks for.
    pub should_panic: Option<&'static str>,
}

impl Test {
    /// Continues if the body is to run here, and otherwise breaks with what the test returns.
    pub fn enter<T: Passed>(&self) -> ControlFlow<T> {
        match Mode::current() {
            Mode::Off => {}
            Mode::Watched(runner) => runner.send(TestEvent::Annotated(self.annotation())),
            Mode::Unwatched => return ControlFlow::Break(self.conclude(self.relaunch())),
        }
        ControlFlow::Continue(())
    }

    fn annotation(&self) -> Annotation {
        let names = |kinds: &[&str]| kinds.iter().map(|&kind| kind.to_owned()).collect();
        let timeout = self.timeout_millis.map(Duration::from_millis);
        let test = self.is_test.then(|| self.path_in_crate().to_owned());
        Annotation { allow: names(self.allow), expect: names(self.expect), timeout, test }
    }

    fn path_in_crate(&self) -> &str {
        self.path.split_once("::").map_or(self.path, |(_, path)| path)
    }

    /// libtest names a test's thread after it, which also holds for tests that a macro generates.
    fn name(&self) -> String {
        match thread::current().name() {
            Some(name) if name != "main" => name.to_owned(),
            _ => self.path_in_crate().to_owned(),
        }
    }

    fn relaunch(&self) -> Result<(), String> {
        let command = linux::find_command().map_err(|why| format!("{why}\n{OFF_HINT}"))?;
        let status = run_and_echo(&command, &self.name())
            .map_err(|error| format!("cannot run `{}`: {error}\n{OFF_HINT}", command.display()))?;
        match status.code() {
            Some(0) => Ok(()),
            Some(101) => Err("the test failed under gpusan".to_owned()),
            _ => Err(format!("gpusan could not check the test ({status})\n{OFF_HINT}")),
        }
    }

    /// Unwinds without the panic hook, whose place and backtrace would only be ours.
    fn conclude<T: Passed>(&self, verdict: Result<(), String>) -> T {
        if let Err(message) = &verdict {
            eprintln!("error: {message}");
        }
        match (verdict, self.should_panic) {
            (Ok(()), Some(expected)) => panic::resume_unwind(Box::new(expected)),
            (Err(message), None) => panic::resume_unwind(Box::new(message)),
            (Ok(()), None) => T::passed(),
            (Err(_), Some(_)) => {
                eprintln!("note: it fails by not panicking here, since it is `#[should_panic]`");
                T::passed()
            }
        }
    }
}

/// The output goes through `print!`, so that libtest captures or shows it as the test's own.
/// Standard error is left as it is: it says what was not checked, which no capture may hide.
fn run_and_echo(command: &Path, test: &str) -> io::Result<ExitStatus> {
    let (reader, writer) = io::pipe()?;
    let mut child = Command::new(command)
        .arg(RELAUNCH_SUBCOMMAND)
        .arg(env::current_exe()?)
        .arg(test)
        .stdin(Stdio::null())
        .stdout(writer)
        .spawn()?;
    for line in BufReader::new(reader).split(b'\n').map_while(Result::ok) {
        println!("{}", String::from_utf8_lossy(&line));
    }
    child.wait()
}

/// What a test returns when it has passed.
#[diagnostic::on_unimplemented(
    message = "a `#[gpusan::test]` cannot return `{Self}`",
    note = "it may return `()`, an `ExitCode`, or a `Result` of those"
)]
pub trait Passed {
    fn passed() -> Self;
}

impl Passed for () {
    fn passed() {}
}

impl Passed for ExitCode {
    fn passed() -> Self {
        ExitCode::SUCCESS
    }
}

impl<T: Passed, E> Passed for Result<T, E> {
    fn passed() -> Self {
        Ok(T::passed())
    }
}
