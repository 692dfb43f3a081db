//! Shows a program's findings as they happen, each once.

use std::collections::HashSet;

use gpusan_report::render::terminal;
use gpusan_report::{Finding, Identity, Transcript};

use super::{Session, Subject};
use crate::shell;

const MOST_SHOWN: usize = 200;

#[derive(Default)]
pub struct FindingFeed {
    read: usize,
    shown: HashSet<Identity>,
}

impl FindingFeed {
    pub fn show(&mut self, session: &Session, subject: &Subject, transcript: &Transcript) {
        let settled = &transcript.settled()[self.read..];
        self.read += settled.len();
        if !settled.is_empty() && !self.is_full() {
            self.show_new(&session.findings(subject, transcript, settled));
        }
    }

    /// Shows those that it has not shown yet.
    pub fn show_new(&mut self, findings: &[Finding]) {
        if self.is_full() {
            return;
        }
        for finding in findings {
            if finding.is_shown() && !self.is_full() && self.shown.insert(finding.identity()) {
                shell::eprint(&format!("{}\n", terminal::finding(finding)));
            }
        }
        if self.is_full() {
            shell::note(&format!(
                "only the first {MOST_SHOWN} findings are shown; `--report` has more"
            ));
        }
    }

    fn is_full(&self) -> bool {
        self.shown.len() >= MOST_SHOWN
    }
}
