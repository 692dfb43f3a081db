//! What passes between `cargo gpusan attach` and the processes of a dormant run.
//!
//! They meet in files beside the events file, in a folder that only the run's user can enter. The
//! viewer keeps a lock on the request's file, which the kernel drops however the viewer ends. Each
//! process looks at that file now and then, and holds no descriptor in between. Findings go to the
//! events file as always, so no process ever waits for the viewer.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::site::HostCall;

/// What the viewer wants. It counts only while its file is locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// Differs from one viewer to the next.
    pub viewer: u64,
    /// Rises with each of the viewer's requests.
    pub serial: u64,
    /// Cleared by a viewer that is leaving, and waits for the last findings.
    pub checks: bool,
    pub lists_allocations: bool,
}

/// Written once a process has done as it was asked, and has sent all that it had found by then.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    pub to: Request,
    pub live: Vec<LiveAllocations>,
}

/// The allocations from one call stack that have not been freed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LiveAllocations {
    pub call: HostCall,
    pub count: u64,
    pub bytes: u64,
}

impl Request {
    pub fn file(events: &Path) -> PathBuf {
        events.with_file_name("request")
    }
}

impl Answer {
    pub fn file(events: &Path, pid: u32) -> PathBuf {
        events.with_file_name(format!("answer-{pid}"))
    }
}
