//! Shows a program's findings as they happen, each once.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use gpusan_core::Kind;
use gpusan_core::policy::cascade::ObservationId;
use gpusan_report::render::terminal;
use gpusan_report::{Finding, Identity, Transcript, faults};

use super::{Session, Subject};
use crate::shell;

const MOST_SHOWN: usize = 200;
/// How long a data race is held back, so that its other lines and its wider repeats are shown with it.
const RACE_DELAY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct FindingFeed {
    read: usize,
    /// The races that are held back, and since when.
    races: Option<(Instant, Vec<ObservationId>)>,
    /// Each with whether it is a race within a warp, which is shown again if it turns out to be wider.
    seen: HashSet<(Identity, bool)>,
    shown: usize,
}

impl FindingFeed {
    pub fn show(&mut self, session: &Session, subject: &Subject, transcript: &Transcript) {
        let mut due = transcript.settled()[self.read..].to_vec();
        self.read += due.len();
        for race in due.extract_if(.., |id| transcript.kind_of(*id) == Kind::DataRace) {
            self.races.get_or_insert_with(|| (Instant::now(), Vec::new())).1.push(race);
        }
        let races =
            self.races.take_if(|(since, _)| since.elapsed() >= RACE_DELAY || !due.is_empty());
        due.splice(..0, races.into_iter().flat_map(|(_, races)| races));
        if !due.is_empty() && !self.is_full() {
            self.show_new(&session.findings(subject, transcript, &due));
        }
    }

    /// Shows those that it has not shown yet.
    pub fn show_new(&mut self, findings: &[Finding]) {
        if self.is_full() {
            return;
        }
        let mut is_new = |it: &&Finding| {
            !self.seen.contains(&(it.identity(), false))
                && self.seen.insert((it.identity(), it.is_within_warp))
        };
        let news = faults(findings.iter().filter(|it| it.is_shown() && is_new(it)));
        for lines in news.iter().take(MOST_SHOWN - self.shown) {
            shell::eprint(&format!("{}\n", terminal::fault(lines)));
            self.shown += 1;
        }
        if self.is_full() {
            shell::note(&format!(
                "only the first {MOST_SHOWN} findings are shown; `--report` has more"
            ));
        }
    }

    fn is_full(&self) -> bool {
        self.shown >= MOST_SHOWN
    }
}
