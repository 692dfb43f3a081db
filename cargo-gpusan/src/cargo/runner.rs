//! What cargo starts in place of a test or a program.
//!
//! It hands the command its arguments, environment and working directory, which are thus exactly
//! those that cargo gives, and waits to be told how to end.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Doing, Error, Exit, Result};
use crate::files;
use crate::process::{Environment, Invocation};

pub const NAME: &str = "gpusan-runner";

/// The folder that holds the command's socket.
pub const FOLDER_VARIABLE: &str = "__GPUSAN_RUNNER";

/// How rustdoc tells a harness of merged doctests which program to start for each of them.
const DOCTEST_PROGRAM_VARIABLE: &str = "RUSTDOC_DOCTEST_BIN_PATH";
/// How the harness tells that program which one to run.
const DOCTEST_NUMBER_VARIABLE: &str = "RUSTDOC_DOCTEST_RUN_NB_TEST";
/// The harness itself, for the runner that it starts.
const MERGED_DOCTESTS_VARIABLE: &str = "__GPUSAN_DOCTESTS";

#[derive(Debug, Serialize, Deserialize)]
pub enum RunnerAnswer {
    /// The command has run the program. The output goes to standard error.
    Done { succeeded: bool, output: String },
    /// The runner is to become this program, with this file in place of its own output.
    Become { next: Invocation, stdout: Option<PathBuf> },
}

impl RunnerAnswer {
    pub const DONE: RunnerAnswer = RunnerAnswer::Done { succeeded: true, output: String::new() };
}

/// A runner that waits for its answer.
pub struct RunnerCall {
    pub invocation: Invocation,
    stream: UnixStream,
}

impl RunnerCall {
    pub(super) fn accept(listener: &UnixListener) -> io::Result<Self> {
        let (stream, _) = listener.accept()?;
        let invocation = serde_json::from_reader(io::BufReader::new(&stream))?;
        Ok(Self { invocation, stream })
    }

    /// A runner that is gone needs no answer; cargo reports its death.
    pub fn answer(mut self, answer: &RunnerAnswer) {
        let _ = self.stream.write_all(&serde_json::to_vec(answer).unwrap_or_default());
    }
}

/// The variable that names the runner for a platform.
pub fn variable(triple: &str) -> String {
    format!("CARGO_TARGET_{}_RUNNER", triple.to_uppercase().replace(['-', '.'], "_"))
}

/// Where the runner is, given the folder of the runtime's aliases.
pub(super) fn path(aliases: &Path) -> PathBuf {
    aliases.join("bin").join(NAME)
}

/// Has cargo or nextest start each program of a platform through the runner.
pub fn install(aliases: &Path, variable: &str, environment: &mut Environment) -> Result<()> {
    // Cargo splits the variable at spaces, so the runner is named without its folder.
    files::link(&files::this_program()?, &path(aliases))?;
    environment.prepend("PATH", aliases.join("bin"));
    environment.set(variable, NAME);
    Ok(())
}

/// A socket's path may be only about a hundred bytes long, so it is named through its open folder.
fn with_socket<T>(folder: &Path, action: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(folder)?;
    action(format!("/proc/self/fd/{}/runner", folder.as_raw_fd()))
}

pub(super) fn listen(folder: &Path) -> Result<UnixListener> {
    with_socket(folder, UnixListener::bind).doing("create a socket in", folder)
}

/// If this is a harness of merged doctests, has it start each of them through `runner`.
pub(super) fn split_doctests(invocation: &mut Invocation, runner: &Path) -> bool {
    let is_harness = invocation.environment.get(DOCTEST_NUMBER_VARIABLE).is_none()
        && files::contains(&invocation.path(), DOCTEST_NUMBER_VARIABLE.as_bytes()).unwrap_or(false);
    if is_harness {
        invocation.environment.set(MERGED_DOCTESTS_VARIABLE, invocation.path());
        invocation.environment.set(DOCTEST_PROGRAM_VARIABLE, runner);
    }
    is_harness
}

/// The invocation that the runner stands in for.
pub fn intended(arguments: Vec<OsString>) -> Result<Invocation> {
    let mut arguments = env::var_os(MERGED_DOCTESTS_VARIABLE).into_iter().chain(arguments);
    let program = arguments.next().ok_or(Error::Usage(format!("only cargo calls `{NAME}`")))?;
    let mut invocation = Invocation::new(program, arguments.collect());
    invocation.environment.remove(MERGED_DOCTESTS_VARIABLE);
    invocation.folder = env::current_dir().ok().map(Into::into);
    Ok(invocation)
}

/// What the program does when it is called as [`NAME`].
pub fn run(arguments: Vec<OsString>) -> Result<Exit> {
    let invocation = intended(arguments)?;
    let folder = PathBuf::from(env::var_os(FOLDER_VARIABLE).unwrap_or_default());
    let mut stream = with_socket(&folder, UnixStream::connect)
        .map_err(|_| Error::RunEnded(invocation.path()))?;
    let mut ask = || -> io::Result<RunnerAnswer> {
        stream.write_all(&serde_json::to_vec(&invocation)?)?;
        stream.shutdown(Shutdown::Write)?;
        Ok(serde_json::from_reader(io::BufReader::new(&stream))?)
    };
    // A command that ends before it answers has said why, or was interrupted.
    let Ok(answer) = ask() else { return Ok(Exit::UNABLE) };
    match answer {
        RunnerAnswer::Done { succeeded, output } => {
            let _ = io::stderr().write_all(output.as_bytes());
            Ok(Exit::failed_if(!succeeded))
        }
        RunnerAnswer::Become { next, stdout } => {
            let mut command = next.command();
            if let Some(stdout) =
                stdout.and_then(|path| File::options().write(true).open(path).ok())
            {
                command.stdout(stdout);
            }
            Err(command.exec()).doing("run", next.program)
        }
    }
}
