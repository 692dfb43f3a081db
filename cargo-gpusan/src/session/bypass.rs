//! Notices a process that loads a real driver past the runtime, by a path, through an RPATH, or
//! because its environment was cleared.
//!
//! The dynamic loader writes down each library that it starts, which no exit or crash can undo. Its
//! audit interface would spare us reading that text, but under `LD_AUDIT` glibc cannot start a
//! program whose libraries have much static thread-local storage, as allocators and sanitizers do.
//!
//! A process that has lost the loader's variables keeps no log, so its mappings are looked at while
//! it runs. A real driver takes longer to start than the time between two looks.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::process::{Environment, table};
use crate::{files, library};

const LOG_VARIABLE: &str = "LD_DEBUG_OUTPUT";
/// The loader adds a dot and the process's id.
const LOG_NAME: &str = "loader";
const LOOK_PERIOD: Duration = Duration::from_millis(50);

pub struct BypassWatch {
    folder: PathBuf,
    looked: Instant,
    mapped: Option<PathBuf>,
}

impl BypassWatch {
    /// Has the loader keep its logs in `folder`, unless the user wants to see one.
    pub fn begin(environment: &mut Environment, folder: &Path) -> Self {
        if environment.get("LD_DEBUG").is_none() || environment.get(LOG_VARIABLE).is_some() {
            environment.set("LD_DEBUG", "files");
            environment.set(LOG_VARIABLE, folder.join(LOG_NAME));
        }
        Self { folder: folder.to_owned(), looked: Instant::now(), mapped: None }
    }

    /// To be called often while the process runs.
    pub fn look_at(&mut self, process: u32) {
        if self.mapped.is_some() || self.looked.elapsed() < LOOK_PERIOD {
            return;
        }
        let keeps_no_log = |&id: &u32| {
            let entries = table::environment(id).unwrap_or_default();
            !entries.iter().any(|entry| entry.starts_with(LOG_VARIABLE))
        };
        self.mapped = table::family(process).into_iter().filter(keeps_no_log).find_map(|id| {
            let mapped = table::mapped_files(id);
            // On a GPU, the runtime loads the driver itself.
            let driver = mapped.iter().find(|file| is_foreign_driver(file));
            driver.filter(|_| !mapped.iter().any(|file| library::is_runtime(file))).cloned()
        });
        self.looked = Instant::now();
    }

    /// A driver that some process loaded, other than those in which the runtime itself does that.
    pub fn foreign_driver(self, forwarding: &[u32]) -> Option<String> {
        let logged = files::entries(&self.folder).into_iter().find_map(|log| {
            let process: u32 =
                files::name(&log).strip_prefix(LOG_NAME)?.strip_prefix('.')?.parse().ok()?;
            let text = fs::read(&log).ok().filter(|_| !forwarding.contains(&process))?;
            let text = String::from_utf8_lossy(&text);
            let started = text.lines().filter_map(|line| line.split_once("calling init: "));
            started.map(|(_, path)| PathBuf::from(path)).find(|path| is_foreign_driver(path))
        });
        logged.or(self.mapped).map(|path| path.display().to_string())
    }
}

fn is_foreign_driver(path: &Path) -> bool {
    files::name(path).starts_with("libcuda.so") && !library::is_runtime(path)
}
