//! Shows that tests are still running, and where the slow ones are.

use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use gpusan_report::Transcript;
use gpusan_report::text::inert_line;

use crate::session::Session;
use crate::shell;

const REDRAW: Duration = Duration::from_millis(250);
/// A slow test is mentioned after this long, and again whenever its time has doubled.
const SLOW: Duration = Duration::from_secs(10);
const NAME_CHARACTERS: usize = 40;

/// A line on the terminal that the next result overwrites.
pub struct ProgressWatch {
    total: usize,
    is_drawn: bool,
    /// How many tests are done, and when the terminal last changed.
    state: Mutex<(usize, Instant)>,
}

impl ProgressWatch {
    /// `may_draw` says that nothing else leaves the cursor in the middle of a line.
    pub fn new(total: usize, may_draw: bool) -> Self {
        let is_dumb = std::env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        let is_drawn = may_draw && io::stderr().is_terminal() && !is_dumb;
        Self { total, is_drawn, state: Mutex::new((0, Instant::now())) }
    }

    /// What to call while one test runs.
    pub fn watch<'a>(
        &'a self,
        session: &'a Session,
        name: &'a str,
    ) -> impl FnMut(&Transcript, Duration) + 'a {
        let mut next_mention = SLOW;
        move |transcript, elapsed| {
            let seconds = elapsed.as_secs();
            if elapsed >= next_mention {
                next_mention *= 2;
                let running = session.resolver().running(transcript);
                let kernels: String =
                    running.iter().map(|kernel| format!("; in {kernel}")).collect();
                self.draw("");
                shell::status("Slow", &format!("{name} has run for {seconds}s{kernels}"));
            }
            if let Ok(mut state) = self.state.try_lock()
                && state.1.elapsed() >= REDRAW
            {
                state.1 = Instant::now();
                let name: String = inert_line(name).chars().take(NAME_CHARACTERS).collect();
                self.draw(&format!(
                    "{:>12} {}/{}: {name} ({seconds}s)",
                    "Testing", state.0, self.total
                ));
            }
        }
    }

    /// To be called just before a result is printed.
    pub fn finish_one(&self) {
        if let Ok(mut state) = self.state.lock() {
            *state = (state.0 + 1, Instant::now());
            self.draw("");
        }
    }

    fn draw(&self, line: &str) {
        if self.is_drawn {
            let _ = io::stderr().write_all(format!("\r\x1b[K{line}\r").as_bytes());
        }
    }
}
