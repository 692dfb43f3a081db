//! Gathers the events of one test's processes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use gpusan_core::harness::{Annotation, TestEvent};
use gpusan_core::policy::cascade::{Link, ObservationId};
use gpusan_core::protocol::{self, Event, Message, Observation, Progress, UnmarkedPool, Usage};
use gpusan_core::site::SourceFrame;
use gpusan_core::{Kind, policy};

use crate::coverage::LineCounts;
use crate::{Doctest, Launches, messages, names};

/// An observation, and where it came from.
#[derive(Debug)]
pub(crate) struct Entry {
    pub pid: u32,
    /// Its id is its index here, and its count includes its repeats.
    pub observation: Observation,
    /// Whether a `gpusan::check` has taken it out of the test's verdict.
    pub is_in_check: bool,
}

/// A `gpusan::check` that waits for its findings.
#[derive(Debug)]
pub struct EndedCheck {
    pub observations: Vec<ObservationId>,
    pub reply: std::path::PathBuf,
}

/// All that the processes of one test have said so far.
#[derive(Debug, Default)]
pub struct Transcript {
    /// By order of arrival.
    entries: Vec<Entry>,
    /// Each process numbers its observations by itself.
    arrival_of: HashMap<(u32, ObservationId), ObservationId>,
    /// For each symptom, how many of its occurrences follow from each set of causes.
    links: HashMap<ObservationId, BTreeMap<Vec<ObservationId>, u64>>,
    /// The observations whose causes are all known, in the order in which they became so.
    settled: Vec<ObservationId>,
    checks_began_at: HashMap<(u32, u64), usize>,
    sources: HashMap<String, BTreeMap<u32, Arc<str>>>,
    pub(crate) coverage: HashMap<(u32, SourceFrame), LineCounts>,
    pub(crate) running: BTreeMap<u32, Progress>,
    compiling: Vec<String>,
    pub(crate) unmarked_pools: Vec<UnmarkedPool>,
    /// The processes that have called the runtime.
    pub started: Vec<u32>,
    /// Set by whoever knows that the processes run one.
    pub doctest: Option<Doctest>,
    pub launches: Launches,
    /// The kernels' symbols.
    pub launched: BTreeSet<String>,
    /// Each kernel that was asked for and not found, with the kernels that its modules do have.
    not_found: BTreeMap<String, BTreeSet<String>>,
    pub used: BTreeSet<Usage>,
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
            Event::Observed(mut observation) => {
                self.has_work_left_undone |= policy::is_own_failure(&observation.fault);
                let id = ObservationId(self.entries.len() as u64);
                self.arrival_of.insert((pid, std::mem::replace(&mut observation.id, id)), id);
                self.settled.extend((!observation.may_be_symptom).then_some(id));
                self.entries.push(Entry { pid, observation: *observation, is_in_check: false });
            }
            Event::Repeated { id, count } => {
                let id = self.arrival_of.get(&(pid, id))?;
                let total = &mut self.entries[id.0 as usize].observation.count;
                *total = total.saturating_add(count);
            }
            Event::Linked(Link { symptom, count, causes }) => {
                let own = |id| self.arrival_of.get(&(pid, id)).copied();
                let (symptom, causes) =
                    (own(symptom)?, causes.into_iter().filter_map(own).collect());
                let total = self.links.entry(symptom).or_default().entry(causes).or_default();
                *total = total.saturating_add(count);
            }
            Event::Settled(ids) => {
                self.settled
                    .extend(ids.into_iter().filter_map(|id| self.arrival_of.get(&(pid, id))));
            }
            Event::Launches { checked, unchecked } => {
                self.launches += Launches { checked, unchecked };
            }
            Event::DormantLaunches(unchecked) => {
                self.launches += Launches { checked: 0, unchecked }
            }
            Event::Used(usage) => _ = self.used.insert(usage),
            Event::FirstLaunch(symbol) => _ = self.launched.insert(symbol),
            Event::KernelNotFound { name, present } => {
                self.not_found.entry(name).or_default().extend(present)
            }
            Event::UnmarkedPool(pool) => self.unmarked_pools.push(pool),
            Event::Running(Some(progress)) => drop(self.running.insert(pid, progress)),
            Event::Running(None) => drop(self.running.remove(&pid)),
            Event::Compiling(kernel) => self.compiling.push(kernel),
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
                _ = self.checks_began_at.insert((pid, id), self.entries.len())
            }
            TestEvent::CheckEnded { id, reply } => {
                let began = self.checks_began_at.remove(&(pid, id)).unwrap_or(self.entries.len());
                let mut observations = Vec::new();
                for entry in self.entries[began..].iter_mut().filter(|entry| entry.pid == pid) {
                    if !std::mem::replace(&mut entry.is_in_check, true) {
                        observations.push(entry.observation.id);
                    }
                }
                return Some(EndedCheck { observations, reply });
            }
        }
        None
    }

    /// The kernels that launches have begun to wait for since the last call.
    pub fn take_compiling(&mut self) -> Vec<String> {
        self.compiling.drain(..).map(|kernel| crate::names::function(&kernel)).collect()
    }

    pub fn add_problem(&mut self, problem: String) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// The observations that no check has taken.
    pub fn observations(&self) -> Vec<ObservationId> {
        let own = self.entries.iter().filter(|entry| !entry.is_in_check);
        own.map(|entry| entry.observation.id).collect()
    }

    /// Those that can be shown while the program runs, since no more causes will be found for them.
    pub fn settled(&self) -> &[ObservationId] {
        &self.settled
    }

    pub fn kind_of(&self, id: ObservationId) -> Kind {
        self.entry(id).observation.fault.kind()
    }

    /// A note on each kernel that was not found, and that no other module turned out to have.
    pub fn missing_kernels(&self) -> Vec<String> {
        let missing = self.not_found.iter().filter(|(name, _)| !self.launched.contains(*name));
        missing.map(|(name, present)| messages::kernel_not_found(name, present)).collect()
    }

    pub(crate) fn entry(&self, id: ObservationId) -> &Entry {
        &self.entries[id.0 as usize]
    }

    pub(crate) fn links_of(&self, symptom: ObservationId) -> impl Iterator<Item = Link> {
        let links = self.links.get(&symptom).into_iter().flatten();
        links.map(move |(causes, &count)| Link { symptom, count, causes: causes.clone() })
    }

    /// The text that NVRTC compiled under this name. A forked process uses its parent's.
    pub(crate) fn source(&self, pid: u32, file: &str) -> Option<&Arc<str>> {
        let by_process = self.sources.get(file)?;
        by_process.get(&pid).or_else(|| by_process.values().next())
    }
}
