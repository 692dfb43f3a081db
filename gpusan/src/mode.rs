//! Whether the command is watching this process, and the way to speak to it.

use std::env;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process;

use gpusan_core::harness::{SESSION_VARIABLE, SessionOffer, TestEvent, VERSION};
use gpusan_core::protocol::{Event, Message};

pub const OFF_HINT: &str = "help: set `GPUSAN=off` to run the test unchecked";

pub enum Mode {
    Watched(Runner),
    Unwatched,
    /// The user chose to run unchecked.
    Off,
}

impl Mode {
    pub fn current() -> Mode {
        if let Some(session) = env::var_os(SESSION_VARIABLE) {
            return Mode::Watched(Runner::join(&session.to_string_lossy()).unwrap_or_else(give_up));
        }
        match env::var_os("GPUSAN").unwrap_or_default().to_string_lossy().as_ref() {
            "off" => Mode::Off,
            "" | "on" => Mode::Unwatched,
            other => give_up(format!("`GPUSAN` is {other:?}\nhelp: set it to `off` or `on`")),
        }
    }
}

/// The command that runs this test.
#[derive(Debug)]
pub struct Runner {
    events: PathBuf,
}

impl Runner {
    fn join(session: &str) -> Result<Runner, String> {
        const UPDATE_CRATE: &str = "help: update the crate with `cargo update gpusan`, or raise \
                                    its version in Cargo.toml";
        const UPDATE_COMMAND: &str = "help: run `cargo install --locked --path cargo-gpusan` in a \
                                      newer checkout of gpusan";
        let ours = env!("CARGO_PKG_VERSION");
        let SessionOffer { versions, release, events } = serde_json::from_str(session)
            .map_err(|_| format!("gpusan {ours} is too old for cargo-gpusan\n{UPDATE_CRATE}"))?;
        if VERSION < *versions.start() {
            Err(format!("gpusan {ours} is too old for cargo-gpusan {release}\n{UPDATE_CRATE}"))
        } else if VERSION > *versions.end() {
            Err(format!("cargo-gpusan {release} is too old for gpusan {ours}\n{UPDATE_COMMAND}"))
        } else {
            Ok(Runner { events })
        }
    }

    pub fn events(&self) -> &Path {
        &self.events
    }

    pub fn send(&self, event: TestEvent) {
        let message = Message { pid: process::id(), event: Event::Test(event) };
        let append = || -> io::Result<()> {
            let mut line = serde_json::to_vec(&message)?;
            line.push(b'\n');
            OpenOptions::new().append(true).open(&self.events)?.write_all(&line)
        };
        if let Err(error) = append() {
            give_up(format!("cannot write to `{}`: {error}", self.events.display()))
        }
    }
}

/// Ends the process. A panic would let a `#[should_panic]` test pass unchecked.
pub fn give_up<T>(message: String) -> T {
    // Not `eprintln!`: what libtest has captured is lost at `exit`.
    let _ = writeln!(io::stderr(), "error: {message}");
    process::exit(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn join(oldest: u32, newest: u32) -> Result<Runner, String> {
        let session = format!(
            r#"{{"versions": {{"start": {oldest}, "end": {newest}}}, "release": "9.9.9",
                "events": "events", "added_later": true}}"#
        );
        Runner::join(&session)
    }

    #[test]
    fn works_with_a_newer_command_that_still_speaks_this_version() {
        assert_eq!(join(VERSION, VERSION + 3).unwrap().events(), Path::new("events"));
    }

    #[test]
    fn says_which_side_to_update() {
        assert!(join(VERSION + 1, VERSION + 2).unwrap_err().contains("cargo update gpusan"));
        assert!(join(0, VERSION - 1).unwrap_err().contains("cargo install --locked --path"));
        assert!(Runner::join("something else").unwrap_err().contains("cargo update gpusan"));
    }
}
