//! How a dormant run makes itself known, and how a viewer finds it from a process's id.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gpusan_core::protocol::{BackendKind, SETTINGS_VARIABLE, Settings};
use serde::{Deserialize, Serialize};

use crate::cli::CheckOptions;
use crate::error::{Doing, Error, Result};
use crate::files;
use crate::process::table;
use crate::session::{EVENTS_FILE, ProjectFolders, Session, Subject};

/// In the run's folder, which holds the folder of the events file.
const FILE: &str = "dormant.json";

/// What a viewer needs in order to judge findings as the run does.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    release: String,
    pub root: PathBuf,
    pub target: Option<PathBuf>,
    pub backend: BackendKind,
    pub name: String,
    pub package: String,
    pub options: CheckOptions,
}

/// Why a process cannot be attached to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AttachRefusal {
    #[error("there is no such process")]
    NoProcess,
    #[error("it belongs to another user")]
    OtherUser,
    #[error("it was not started under gpusan")]
    NotOurs,
    #[error("it was started without `--dormant`, so it is checked already")]
    NotDormant,
    #[error("the `cargo gpusan` that started it has ended")]
    RunEnded,
    #[error("it was started by another release of gpusan")]
    OtherRelease,
    #[error("another viewer is attached to it")]
    Taken,
}

impl AttachRefusal {
    pub fn error(self, pid: u32) -> Error {
        Error::Attach { pid, why: self.to_string(), help: self.help() }
    }

    fn help(self) -> &'static str {
        match self {
            Self::NoProcess | Self::NotOurs | Self::NotDormant => {
                "start the program with `cargo gpusan run --dormant` or \
                 `cargo gpusan exec --dormant -- PROGRAM`, which prints the id to attach to"
            }
            Self::OtherUser => "attach as the user who started it",
            Self::RunEnded => "start it again, and keep it in the foreground",
            Self::OtherRelease => "attach with that release, or start it again with this one",
            Self::Taken => "end that viewer first",
        }
    }
}

impl Offer {
    pub fn publish(session: &Session, origin: ProjectFolders, subject: &Subject) -> Result<()> {
        let mut options = subject.options.clone();
        options.baseline = options.baseline.and_then(|file| std::path::absolute(file).ok());
        let offer = Offer {
            release: env!("CARGO_PKG_VERSION").to_owned(),
            root: origin.root.to_owned(),
            target: origin.target.map(Path::to_owned),
            backend: session.settings.backend,
            name: subject.name.clone(),
            package: subject.package.clone(),
            options,
        };
        let file = session.run.folder().join(FILE);
        let text =
            serde_json::to_vec(&offer).map_err(std::io::Error::other).doing("write", &file)?;
        files::write(&file, &text)
    }

    /// The offer and the events file of the run that a process is part of, or is the command of.
    pub fn find(pid: u32) -> Result<(Offer, PathBuf)> {
        // SAFETY: the call has no preconditions.
        find(pid, unsafe { libc::geteuid() }).map_err(|obstacle| obstacle.error(pid))
    }
}

fn find(pid: u32, user: u32) -> std::result::Result<(Offer, PathBuf), AttachRefusal> {
    if status(pid, "Uid:").ok_or(AttachRefusal::NoProcess)? != user {
        return Err(AttachRefusal::OtherUser);
    }
    // A program that sets its title overwrites its environment, but the command is above it.
    let lineage = std::iter::successors(Some(pid), |&pid| status(pid, "PPid:"));
    let events = match (followed_by(pid), settings_of(pid)) {
        (Some(events), _) => Some(events),
        (None, Some(settings)) if !settings.dormant => return Err(AttachRefusal::NotDormant),
        (None, Some(settings)) => settings.events,
        (None, None) => lineage.skip(1).find_map(followed_by),
    };
    let events = events.ok_or(AttachRefusal::NotOurs)?;
    let file = offer_beside(&events).ok_or(AttachRefusal::NotOurs)?;
    if fs::metadata(&file).map_err(|_| AttachRefusal::RunEnded)?.uid() != user {
        return Err(AttachRefusal::OtherUser);
    }
    let text = fs::read(file).map_err(|_| AttachRefusal::RunEnded)?;
    let offer = serde_json::from_slice::<Offer>(&text).ok();
    let offer = offer.filter(|offer| offer.release == env!("CARGO_PKG_VERSION"));
    Ok((offer.ok_or(AttachRefusal::OtherRelease)?, events))
}

fn offer_beside(events: &Path) -> Option<PathBuf> {
    Some(events.parent()?.with_file_name(FILE))
}

/// The first number of a field in the kernel's description of a process.
fn status(pid: u32, field: &str) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status
        .lines()
        .find_map(|line| line.strip_prefix(field))?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

fn settings_of(pid: u32) -> Option<Settings> {
    let (entries, prefix) = (table::environment(pid)?, format!("{SETTINGS_VARIABLE}="));
    serde_json::from_str(entries.iter().find_map(|entry| entry.strip_prefix(&prefix))?).ok()
}

/// The events file of a dormant run, if the process has one open.
fn followed_by(pid: u32) -> Option<PathBuf> {
    let descriptors = files::entries(Path::new(&format!("/proc/{pid}/fd")));
    descriptors.into_iter().filter_map(|link| fs::read_link(link).ok()).find(|file| {
        file.ends_with(EVENTS_FILE) && offer_beside(file).is_some_and(|offer| offer.exists())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_user_gets_any_further() {
        let pid = std::process::id();
        let user = status(pid, "Uid:").unwrap();
        assert_eq!(find(pid, user + 1).err(), Some(AttachRefusal::OtherUser));
        assert_eq!(find(pid, user).err(), Some(AttachRefusal::NotOurs));
    }
}
