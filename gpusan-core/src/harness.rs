//! What passes between the `gpusan` crate, inside a test, and the command that runs the test.
//!
//! The two are installed apart, so this is the one protocol whose sides may differ in version. The
//! command offers a [`SessionOffer`] with the versions that it speaks, and the crate says which to update
//! if its own is not among them. Within a version fields are only added, each with a default, and
//! kinds travel by name, so that neither side trips over a kind that it does not know.
//!
//! The test speaks by appending [`Event::Test`](crate::protocol::Event::Test) to the events file,
//! which orders what it says among what the runtime observes.

use std::ffi::CStr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::{Kind, Severity};

/// The version that this build's `gpusan` crate speaks.
pub const VERSION: u32 = 1;

/// The oldest version that this build's command still understands.
const OLDEST_VERSION: u32 = 1;

/// The environment variable that holds the [`SessionOffer`] as JSON, for a process that runs one test.
pub const SESSION_VARIABLE: &str = "__GPUSAN_SESSION";

/// `cargo-gpusan __test EXECUTABLE NAME` runs one annotated test of a libtest executable.
///
/// The test gets the caller's environment and working directory, and runs even if it is ignored.
/// Its output and findings go to standard output, and what the user must see even of a test that
/// passes goes to standard error. The exit code is 0 only if the test sent its [`Annotation`] and
/// passed, or is to be ignored for want of a GPU.
pub const RELAUNCH_SUBCOMMAND: &str = "__test";

/// The runtime's `extern "C" fn() -> u64`.
///
/// It waits for queued work without ordering it, sends all that is pending, and forgets which
/// faults it has sent, so that a repeat is observed anew. It returns a mark that is above those of
/// all allocations so far; 0 is below every allocation.
pub const BEGIN_CHECK_SYMBOL: &CStr = c"gpusan_begin_check";

/// The runtime's `extern "C" fn(mark: u64, stack: *const c_void)`.
///
/// It does as [`BEGIN_CHECK_SYMBOL`], and also reports the leaks among the allocations since `mark`,
/// which are not reported again. The calling thread's stack is a root from `stack` upwards.
pub const END_CHECK_SYMBOL: &CStr = c"gpusan_end_check";

/// Tells a test that the command is watching it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionOffer {
    pub versions: RangeInclusive<u32>,
    /// The command's release, for the message that says which side to update.
    pub release: String,
    /// The file that messages are appended to.
    pub events: PathBuf,
}

impl SessionOffer {
    pub fn new(events: PathBuf) -> Self {
        let release = env!("CARGO_PKG_VERSION").to_owned();
        Self { versions: OLDEST_VERSION..=VERSION, release, events }
    }
}

/// What a test tells the command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TestEvent {
    /// The first thing that a `#[gpusan::test]` does.
    Annotated(Annotation),
    /// `gpusan::check` starts its closure. Checks may nest, and one that panics never ends.
    CheckBegan { id: u64 },
    /// The findings that this process made since the check began leave the test's verdict. The
    /// test waits until they are in `reply`, as a [`CheckReply`].
    CheckEnded { id: u64, reply: PathBuf },
}

/// The arguments of `#[gpusan::test]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Annotation {
    /// The names of the kinds that do not fail the test.
    pub allow: Vec<String>,
    /// The names of the kinds that must each be found, at any severity, and then do not fail it.
    pub expect: Vec<String>,
    /// Takes the place of the run's timeout.
    pub timeout: Option<Duration>,
    /// The annotated function's name as a test. Not set for one that takes arguments, which is
    /// there for the tests that call it.
    pub test: Option<String>,
}

impl Annotation {
    /// Whether it speaks for the test of this name, and not for another that this one has called.
    pub fn is_for(&self, test: &str) -> bool {
        // The compiler does not spell raw identifiers alike everywhere.
        self.test.as_ref().is_none_or(|own| own.replace("r#", "") == test.replace("r#", ""))
    }

    /// Whether a finding of this kind leaves the test passing.
    pub fn forgives(&self, kind: Kind) -> bool {
        self.allow.iter().chain(&self.expect).any(|name| name == kind.name())
    }

    /// The expected kinds that are not among those `found`.
    pub fn missing(&self, found: &[Kind]) -> Vec<&str> {
        let expected = self.expect.iter().map(String::as_str);
        expected.filter(|&name| !found.iter().any(|kind| kind.name() == name)).collect()
    }
}

/// The findings of one `gpusan::check`, merged and without the suppressed ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckReply {
    /// In an order that does not depend on the schedule.
    pub findings: Vec<CheckedFinding>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckedFinding {
    /// The kind's name.
    pub kind: String,
    pub severity: Severity,
    pub message: String,
    /// The primary location's file, as the JSON report gives it, and its line.
    pub location: Option<(String, u32)>,
    /// The whole finding as snapshot text.
    pub snapshot: String,
}

impl CheckReply {
    /// Answers [`TestEvent::CheckEnded`]. The file appears whole or not at all.
    pub fn send(&self, reply: &Path) -> io::Result<()> {
        let partial = reply.with_extension("partial");
        fs::write(&partial, serde_json::to_vec(self)?)?;
        fs::rename(partial, reply)
    }
}
