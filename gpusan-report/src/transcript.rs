//! Gathers the events of one test's processes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use gpusan_core::harness::{Annotation, TestEvent};
use gpusan_core::protocol::{self, Event, Message, Observation, Progress, UnmarkedPool};
use gpusan_core::site::SourceFrame;

use crate::coverage::LineCounts;
use crate::{Doctest, Launches, names};

/// An observation with its repeats.
#[derive(Clone, Debug)]
pub struct Seen {
    pub pid: u32,
    pub observation: Observation,
    pub count: u64,
}

/// A `gpusan::check` that waits for its findings.
#[derive(Debug)]
pub struct EndedCheck {
    pub seen: Vec<Seen>,
    pub reply: std::path::PathBuf,
}

/// All that the processes of one test have said so far.
#[derive(Debug, Default)]
pub struct Transcript {
    /// By order of arrival.
    seen: BTreeMap<u64, Seen>,
    arrivals: u64,
    arrival_of: HashMap<(u32, u64), u64>,
    checks_began_at: HashMap<(u32, u64), u64>,
    sources: HashMap<String, BTreeMap<u32, Arc<str>>>,
    pub(crate) coverage: HashMap<(u32, SourceFrame), LineCounts>,
    pub(crate) running: BTreeMap<u32, Progress>,
    pub(crate) unmarked_pools: Vec<UnmarkedPool>,
    /// The processes that have called the runtime.
    pub started: Vec<u32>,
    /// Set by whoever knows that the processes run one.
    pub doctest: Option<Doctest>,
    pub launches: Launches,
    /// Whether gpusan has failed to do something that the program asked for.
    pub has_work_left_undone: bool,
    pub annotation: Option<Annotation>,
    /// Why the transcript cannot be trusted to be whole.
    pub problems: Vec<String>,
}

impl Transcript {
    /// Takes in one line of the events file.
    pub fn read_line(&mut self, line: &[u8]) -> Option<EndedCheck> {
        match serde_json::from_slice(line) {
            Ok(message) => self.read(message),
            Err(_) => {
                self.add_problem(
                    "the record of what gpusan saw is damaged, so findings may be lost; \
                     is the temporary folder's disk full?"
                        .into(),
                );
                None
            }
        }
    }

    pub fn read(&mut self, Message { pid, event }: Message) -> Option<EndedCheck> {
        match event {
            Event::Started { version: protocol::VERSION } => self.started.push(pid),
            Event::Started { .. } => self.add_problem(
                "the runtime library is from another release of gpusan; install the command again"
                    .into(),
            ),
            Event::Source { file, text } => {
                self.sources.entry(file).or_default().insert(pid, text.into());
            }
            Event::Observed(observation) => {
                self.has_work_left_undone |= observation.fault.is_own_failure();
                let count = observation.threads.as_ref().map_or(1, |threads| threads.count);
                self.arrival_of.insert((pid, observation.id), self.arrivals);
                self.seen.insert(self.arrivals, Seen { pid, observation: *observation, count });
                self.arrivals += 1;
            }
            Event::Repeated { id, count } => {
                let seen = self.seen.get_mut(self.arrival_of.get(&(pid, id))?)?;
                seen.count = seen.count.saturating_add(count);
            }
            Event::Launches { checked, unchecked } => {
                self.launches += Launches { checked, unchecked };
            }
            Event::DormantLaunches(unchecked) => {
                self.launches += Launches { checked: 0, unchecked }
            }
            Event::UnmarkedPool(pool) => self.unmarked_pools.push(pool),
            Event::Running(Some(progress)) => drop(self.running.insert(pid, progress)),
            Event::Running(None) => drop(self.running.remove(&pid)),
            Event::Coverage(lines) => {
                for line in lines {
                    let function = line.frame.function.as_deref().map(names::function);
                    let counts =
                        LineCounts { function, threads: line.threads, branches: line.branches };
                    self.coverage.entry((pid, line.frame)).or_default().add(&counts);
                }
            }
            Event::Test(event) => return self.read_from_test(pid, event),
            Event::Fatal { message } => self.add_problem(message),
        }
        None
    }

    fn read_from_test(&mut self, pid: u32, event: TestEvent) -> Option<EndedCheck> {
        match event {
            // A test may start other tests; the first to speak is the one that is being judged.
            TestEvent::Annotated(annotation) => _ = self.annotation.get_or_insert(annotation),
            TestEvent::CheckBegan { id } => {
                _ = self.checks_began_at.insert((pid, id), self.arrivals)
            }
            TestEvent::CheckEnded { id, reply } => {
                let began = self.checks_began_at.remove(&(pid, id)).unwrap_or(self.arrivals);
                let taken = self.seen.extract_if(began.., |_, seen| seen.pid == pid);
                return Some(EndedCheck { seen: taken.map(|(_, seen)| seen).collect(), reply });
            }
        }
        None
    }

    pub fn add_problem(&mut self, problem: String) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// How many observations have arrived.
    pub fn arrivals(&self) -> u64 {
        self.arrivals
    }

    /// The observations after the first `skipped` that no check has taken.
    pub fn seen_since(&self, skipped: u64) -> impl Iterator<Item = &Seen> {
        self.seen.range(skipped..).map(|(_, seen)| seen)
    }

    /// The text that NVRTC compiled under this name. A forked process uses its parent's.
    pub(crate) fn source(&self, pid: u32, file: &str) -> Option<&Arc<str>> {
        let by_process = self.sources.get(file)?;
        by_process.get(&pid).or_else(|| by_process.values().next())
    }
}
