//! Cleans up after a run that is killed, when the command itself no longer can.
//!
//! Every process of a run inherits a variable that names it. A small process outside the command's
//! process group waits for the command to vanish, and then kills all that carry the variable.
//!
//! Where a program leaves a daemon, that process instead keeps the run's folder until the daemon has
//! ended: a loader that cannot open its log there would print it.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs, thread};

use tempfile::TempDir;

use super::table::{self, Process};
use super::{Environment, kill};
use crate::error::{Doing, Exit, Result};
use crate::files;

pub const SUBCOMMAND: &str = "__reap";

/// A process may fork while the others are being killed, so the search is repeated.
const MOST_SWEEPS: usize = 100;
const DAEMON_POLL: Duration = Duration::from_secs(1);

/// A run's temporary folder and its processes.
pub struct Run {
    folder: TempDir,
    reaper: Child,
    is_outlived: AtomicBool,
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
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .doing("run", program)?;
        Ok(Self { folder, reaper, is_outlived: AtomicBool::new(false) })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Marks a process, and all that it starts, as part of the run.
    pub fn enlist(&self, environment: &mut Environment) {
        environment.set(&variable(self.folder()), "1");
    }

    /// Keeps the folder for as long as any of the run's processes outlives the command.
    pub fn keep_for_daemons(&self) {
        self.is_outlived.store(true, Ordering::Relaxed);
    }

    pub fn kill_all(&self) {
        kill_marked(self.folder());
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let tell = |input: &mut std::process::ChildStdin| input.write_all(b"\n").is_ok();
        if *self.is_outlived.get_mut() && self.reaper.stdin.as_mut().is_some_and(tell) {
            self.folder.disable_cleanup(true);
        } else {
            let _ = self.reaper.kill().and_then(|()| self.reaper.wait());
        }
    }
}

/// The reaper's side. Its input ends when the command does, and is empty unless that ends in order.
pub fn watch(folder: &Path) -> Result<Exit> {
    if io::stdin().read_exact(&mut [0]).is_err() {
        kill_marked(folder);
    } else {
        while let Some(daemon) = marked(folder).next() {
            while Process::with_id(daemon).is_some_and(|process| process.is_alive) {
                thread::sleep(DAEMON_POLL);
            }
        }
    }
    fs::remove_dir_all(folder).doing("remove", folder).map(|()| Exit::CLEAN)
}

fn variable(folder: &Path) -> String {
    let hash = gpusan_report::text::stable_hash([folder.as_os_str().as_encoded_bytes()]);
    format!("__GPUSAN_RUN_{hash:016X}")
}

fn marked(folder: &Path) -> impl Iterator<Item = u32> {
    let mark = format!("{}=1", variable(folder));
    table::ids().filter(move |&id| table::environment(id).is_some_and(|it| it.contains(&mark)))
}

fn kill_marked(folder: &Path) {
    for _ in 0..MOST_SWEEPS {
        let ids: Vec<u32> = marked(folder).collect();
        if ids.is_empty() {
            return;
        }
        ids.into_iter().for_each(|id| kill(id as i32, libc::SIGKILL));
    }
}
