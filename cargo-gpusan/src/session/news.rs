//! Shows a program's findings as they happen, each once.

use std::collections::HashSet;

use gpusan_report::render::terminal;
use gpusan_report::{Finding, Identity, Transcript};

use super::{Session, Subject};
use crate::shell;

const MOST_SHOWN: usize = 200;

#[derive(Default)]
pub struct News {
    read: u64,
    shown: HashSet<Identity>,
}

impl News {
    pub fn show(&mut self, session: &Session, subject: &Subject, transcript: &Transcript) {
        if transcript.arrivals() == self.read || self.is_full() {
            return;
        }
        self.show_new(&session.findings(subject, transcript, transcript.seen_since(self.read)));
        self.read = transcript.arrivals();
        if self.is_full() {
            shell::note(&format!(
                "only the first {MOST_SHOWN} findings are shown; `--report` has more"
            ));
        }
    }

    pub fn show_new(&mut self, findings: &[Finding]) {
        for finding in findings {
            if finding.is_shown() && !self.is_full() && self.shown.insert(finding.identity()) {
                shell::eprint(&format!("{}\n", terminal::finding(finding)));
            }
        }
    }

    fn is_full(&self) -> bool {
        self.shown.len() >= MOST_SHOWN
    }
}
