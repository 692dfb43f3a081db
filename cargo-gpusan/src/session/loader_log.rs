//! Notices a process that loads a real driver past the runtime, as a path or an RPATH lets it.
//!
//! The dynamic loader writes down each library that it starts, which no exit or crash can undo.

use std::fs;
use std::path::Path;

use crate::process::Environment;
use crate::{files, library};

/// The loader adds a dot and the process's id.
const LOG_NAME: &str = "loader";

pub fn enable(environment: &mut Environment, folder: &Path) {
    if environment.get("LD_DEBUG").is_none() || environment.get("LD_DEBUG_OUTPUT").is_some() {
        environment.set("LD_DEBUG", "files");
        environment.set("LD_DEBUG_OUTPUT", folder.join(LOG_NAME));
    }
}

/// A driver that some process loaded, other than those in which the runtime itself does that.
pub fn foreign_driver(folder: &Path, forwarding: &[u32]) -> Option<String> {
    files::entries(folder).into_iter().find_map(|log| {
        let process: u32 =
            files::name(&log).strip_prefix(LOG_NAME)?.strip_prefix('.')?.parse().ok()?;
        let text = fs::read(&log).ok().filter(|_| !forwarding.contains(&process))?;
        let text = String::from_utf8_lossy(&text);
        let started = text.lines().filter_map(|line| Some(line.split_once("calling init: ")?.1));
        let mut drivers =
            started.filter(|path| files::name(Path::new(path)).starts_with("libcuda.so"));
        drivers.find(|path| !library::is_runtime(Path::new(path))).map(str::to_owned)
    })
}
