//! The failures that the command foresees, and its exit codes.

use std::io;
use std::path::{Path, PathBuf};

use crate::shell;

pub type Result<T> = std::result::Result<T, Error>;

/// How the command ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(u8),
    /// As the checked program did.
    Signal(i32),
}

impl Exit {
    pub const CLEAN: Exit = Exit::Code(0);
    /// gpusan could not do its job.
    pub const UNABLE: Exit = Exit::Code(1);
    pub const USAGE: Exit = Exit::Code(2);
    /// A test failed, or there is an error finding.
    pub const FAILED: Exit = Exit::Code(101);

    pub fn failed_if(failed: bool) -> Exit {
        if failed { Exit::FAILED } else { Exit::CLEAN }
    }
}

impl From<std::process::ExitStatus> for Exit {
    fn from(status: std::process::ExitStatus) -> Self {
        let signal = std::os::unix::process::ExitStatusExt::signal(&status);
        signal.map_or(Exit::Code(status.code().unwrap_or(1) as u8), Exit::Signal)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    #[error("could not {action} `{}`: {source}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("could not read the cargo project: {0}")]
    Metadata(String),
    #[error("`{}` is not a {what} that gpusan can read: {why}", path.display())]
    Unreadable { path: PathBuf, what: &'static str, why: String },
    #[error("nextest is not installed")]
    NoNextest,
    #[error("nextest did not {0}")]
    Nextest(String),
    #[error("the build failed, so nothing was checked")]
    Build,
    #[error("cargo ran `{}` without gpusan, so it was not checked", .0.display())]
    RunnerBypassed(PathBuf),
    #[error("`{}` was not run, since the `cargo gpusan` that was to check it has ended", .0.display())]
    RunEnded(PathBuf),
    #[error("gpusan's runtime library is not at `{}`", .0.display())]
    NoRuntime(PathBuf),
    #[error("cannot attach to process {pid}: {why}")]
    Attach { pid: u32, why: String, help: &'static str },
    #[error("no GPU answers: {0}")]
    NoGpu(String),
    #[error("could not fetch the CUDA compiler: {0}")]
    Fetch(String),
    #[error("no CUDA compiler (nvcc) was found")]
    NoNvcc,
    #[error("the toolkit in `{}` is CUDA {release}, and gpusan works with CUDA 12 and 13", root.display())]
    UnknownCuda { release: String, root: PathBuf },
    #[error("there is no folder for gpusan's cache")]
    NoCache,
}

impl Error {
    fn help(&self) -> Option<&'static str> {
        Some(match self {
            Error::Io { source, .. } if source.kind() == io::ErrorKind::StorageFull => {
                "free some space; TMPDIR and CARGO_TARGET_DIR can name another disk"
            }
            Error::Metadata(_) => {
                "run this inside a cargo project or pass `--manifest-path`; \
                 `test --binary` and `exec` need no project"
            }
            Error::RunnerBypassed(_) => {
                "pass `--target` on the command line, and no `runner` through `--config`"
            }
            Error::NoRuntime(_) => {
                "`cargo install --locked --path cargo-gpusan`, in a checkout of gpusan, puts it \
                 beside the command; copy or build both together"
            }
            Error::NoNextest => "run `cargo install cargo-nextest --locked`",
            Error::Attach { help, .. } => help,
            Error::NoGpu(_) => "`--backend cpu` needs no GPU",
            Error::Fetch(_) => {
                "this needs Python 3 with pip, and its package index; \
                 or install the CUDA toolkit and set CUDA_HOME"
            }
            Error::NoNvcc => "run `cargo gpusan setup`, or set CUDA_HOME",
            Error::UnknownCuda { .. } => {
                "set CUDA_HOME to one of those; `cargo gpusan setup --cuda 13` or `--cuda 12` fetches one"
            }
            Error::NoCache => "set XDG_CACHE_HOME to a folder that can be written",
            _ => return None,
        })
    }

    pub fn report(&self) -> Exit {
        shell::error(&self.to_string());
        if let Some(help) = self.help() {
            shell::help(help);
        }
        if matches!(self, Error::Usage(_)) { Exit::USAGE } else { Exit::UNABLE }
    }
}

/// Says what was being done to which file.
pub trait Doing<T> {
    fn doing(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|source| Error::Io { action, path: path.as_ref().to_owned(), source })
    }
}

/// A panic would exit with 101, which means that a test failed.
pub fn report_panics() {
    std::panic::set_hook(Box::new(|panic| {
        shell::error(&format!("gpusan cannot go on: it {panic}"));
        std::process::exit(1);
    }));
}
