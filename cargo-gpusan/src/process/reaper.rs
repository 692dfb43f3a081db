//! Cleans up after a run that is killed, when the command itself no longer can.
//!
//! Every process of a run inherits a variable that names it. A small process outside the command's
//! process group waits for the command to vanish, and then kills all that carry the variable.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, fs, io};

use tempfile::TempDir;

use super::{Environment, kill};
use crate::error::{Doing, Exit, Result};
use crate::files;

pub const SUBCOMMAND: &str = "__reap";

/// A process may fork while the others are being killed, so the search is repeated.
const MOST_SWEEPS: usize = 100;

/// A run's temporary folder and its processes.
pub struct Run {
    folder: TempDir,
    reaper: Child,
}

impl Run {
    pub fn begin() -> Result<Self> {
        let mut builder = tempfile::Builder::new();
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = builder.prefix("gpusan-").permissions(private).tempdir();
        let folder = folder.doing("create a folder in", env::temp_dir())?;
        let program = files::this_program()?;
        let reaper = Command::new(&program)
            .arg(SUBCOMMAND)
            .arg(folder.path())
            // Without the variables of a run that this one is part of.
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .doing("run", program)?;
        Ok(Self { folder, reaper })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Marks a process, and all that it starts, as part of the run.
    pub fn enlist(&self, environment: &mut Environment) {
        environment.set(&variable(self.folder()), "1");
    }

    pub fn kill_all(&self) {
        kill_marked(self.folder());
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.reaper.kill().and_then(|()| self.reaper.wait());
    }
}

/// The reaper's side: its input ends when the command does.
pub fn watch(folder: &Path) -> Result<Exit> {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    kill_marked(folder);
    fs::remove_dir_all(folder).doing("remove", folder).map(|()| Exit::CLEAN)
}

fn variable(folder: &Path) -> String {
    let hash = gpusan_report::text::stable_hash([folder.as_os_str().as_encoded_bytes()]);
    format!("__GPUSAN_RUN_{hash:016X}")
}

fn kill_marked(folder: &Path) {
    let mark = format!("{}=1", variable(folder));
    let marked = |process: &Path| {
        let id: i32 = files::name(process).parse().ok()?;
        let environment = fs::read(process.join("environ")).ok()?;
        environment.split(|&byte| byte == 0).any(|entry| entry == mark.as_bytes()).then_some(id)
    };
    for _ in 0..MOST_SWEEPS {
        let processes = files::entries(Path::new("/proc"));
        let ids: Vec<i32> = processes.iter().filter_map(|process| marked(process)).collect();
        if ids.is_empty() {
            return;
        }
        ids.into_iter().for_each(|id| kill(id, libc::SIGKILL));
    }
}
