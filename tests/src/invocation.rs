//! One run of a program, bounded in time, and what it printed.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, fmt, fs, iter, thread};

use tempfile::TempDir;

use crate::report::Report;

/// Allows for a cold build behind cargo's lock on a busy machine.
const LIMIT: Duration = Duration::from_secs(900);

/// A command line in a known environment: the CPU back end, no colour, the shared target folder.
pub struct Invocation(Command);

impl Invocation {
    pub fn new(program: &Path, folder: &Path) -> Self {
        let mut command = Command::new(program);
        for (name, _) in env::vars_os() {
            let inherited = [b"GPUSAN".as_slice(), b"NEXTEST", b"RUST_TEST_", b"GITHUB_"];
            if inherited.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        let built = crate::command().parent().expect("the command lies in a folder").to_owned();
        let path = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths(iter::once(built).chain(env::split_paths(&path)));
        command
            .current_dir(folder)
            .env("PATH", path.expect("the target folder can be in PATH"))
            .env("CARGO_TARGET_DIR", crate::projects_target())
            .env("CARGO_TERM_COLOR", "never")
            .env("GPUSAN_BACKEND", "cpu")
            .env("RUST_BACKTRACE", "0")
            .stdin(Stdio::null())
            .process_group(0);
        // A shell's background job ignores Ctrl-C, and so would the programs that tests send it to.
        // SAFETY: `signal` may be called between `fork` and `exec`, and touches no memory of ours.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                Ok(())
            })
        };
        Self(command)
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.0.args(arguments);
        self
    }

    /// Adds arguments that hold no spaces.
    pub fn words(self, words: &str) -> Self {
        self.args(words.split_whitespace())
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn env_remove(mut self, name: &str) -> Self {
        self.0.env_remove(name);
        self
    }

    pub fn stdin(mut self, stdin: impl Into<Stdio>) -> Self {
        self.0.stdin(stdin);
        self
    }

    pub fn spawn(mut self) -> Running {
        let folder = TempDir::new().expect("a temporary folder");
        let file = |name| fs::File::create(folder.path().join(name)).expect("a temporary file");
        let child = self.0.stdout(file("stdout")).stderr(file("stderr")).spawn();
        Running { child: child.unwrap_or_else(|error| panic!("{:?}: {error}", self.0)), folder }
    }

    pub fn run(self) -> Output {
        self.spawn().wait()
    }

    /// Runs with `--report`, followed by `rest`: what must come last, such as `-- --ignored`.
    pub fn run_with_report_then(self, rest: &str) -> (Output, Report) {
        let folder = TempDir::new().expect("a temporary folder");
        let file = folder.path().join("report.json");
        let output = self.args(["--report".as_ref(), file.as_os_str()]).words(rest).run();
        let text = fs::read(file).unwrap_or_else(|_| panic!("no report was written\n{output}"));
        (output, serde_json::from_slice(&text).expect("the report has its documented fields"))
    }

    pub fn run_with_report(self) -> (Output, Report) {
        self.run_with_report_then("")
    }
}

/// A started program, in a process group of its own, which is killed if it is dropped unfinished.
pub struct Running {
    child: Child,
    folder: TempDir,
}

impl Running {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Signals the process group, as a terminal does.
    pub fn signal(&self, signal: i32) {
        // SAFETY: `kill` touches no memory, and the group is that of a child not yet waited for.
        unsafe { libc::kill(-(self.id() as i32), signal) };
    }

    pub fn has_ended(&mut self) -> bool {
        self.status().is_some()
    }

    /// What it has printed so far: standard output, then standard error.
    pub fn printed(&self) -> String {
        self.read("stdout") + &self.read("stderr")
    }

    pub fn wait(mut self) -> Output {
        assert!(wait_until(LIMIT, || self.has_ended()), "it did not end\n{}", self.printed());
        let status = self.status().expect("it has ended");
        Output { status, stdout: self.read("stdout"), stderr: self.read("stderr") }
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the child can be waited for")
    }

    fn read(&self, stream: &str) -> String {
        let bytes = fs::read(self.folder.path().join(stream)).expect("the output can be read");
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.has_ended() {
            self.signal(libc::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

/// Whether `condition` came to hold within `limit`.
#[must_use]
pub fn wait_until(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > limit {
            return false;
        }
        thread::sleep(Duration::from_millis(10));
    }
    true
}

pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Whether either stream holds `text`.
    pub fn says(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    /// The first executable that cargo names under `--message-format json`.
    #[track_caller]
    pub fn executable(&self) -> PathBuf {
        let messages = self.stdout.lines().map(serde_json::from_str::<serde_json::Value>);
        let path = messages
            .flatten()
            .find_map(|message| message["executable"].as_str().map(PathBuf::from));
        path.unwrap_or_else(|| panic!("no executable was built\n{self}"))
    }

    #[track_caller]
    pub fn assert_code(&self, code: i32) -> &Self {
        assert!(self.status.code() == Some(code), "expected exit code {code}\n{self}");
        self
    }

    #[track_caller]
    pub fn assert_says(&self, text: &str) -> &Self {
        assert!(self.says(text), "expected {text:?}\n{self}");
        self
    }

    #[track_caller]
    pub fn assert_omits(&self, text: &str) -> &Self {
        assert!(!self.says(text), "did not expect {text:?}\n{self}");
        self
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "--- {}\n--- stdout\n{}--- stderr\n{}", self.status, self.stdout, self.stderr)
    }
}
