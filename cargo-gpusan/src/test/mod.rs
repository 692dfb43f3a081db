//! `cargo gpusan test`.

mod doctests;
mod exact_lines;
mod executable;
mod libtest;
pub mod nextest;
mod progress;
mod single;

pub use single::relaunch;

use std::collections::{HashMap, HashSet};
use std::env;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use gpusan_report::render::terminal;
use gpusan_report::text::{inert_in_log, inert_line, stable_hash};
use gpusan_report::{Finding, Identity, Partition, Report, Status, TestReport};

use self::doctests::Doctests;
use self::progress::ProgressWatch;
use crate::cargo::runner::RunnerAnswer;
use crate::cargo::{Cargo, Project, Step};
use crate::cli::{LibtestArguments, TestOptions};
use crate::error::{Doing, Error, Exit, Result};
use crate::outputs::{Outputs, Stdout};
use crate::process::{Invocation, signals};
use crate::session::{Execution, ProjectFolders, Role, Session, Subject, TestOutcome};
use crate::{files, shell};

/// Why a harness says that it has ignored a test.
const NEEDS_GPU: &str = "needs a GPU";

/// What every test of a run needs.
struct Tester {
    session: Session,
    arguments: LibtestArguments,
    seeds: Option<Range<u64>>,
    partition: Option<Partition>,
    /// The name and binary of the failed test with which each finding is shown in full.
    shown_with: Mutex<HashMap<Identity, (String, String)>>,
}

pub fn run(options: TestOptions) -> Result<Exit> {
    let TestOptions { filter, harness, binary, seeds, partition, checks, outputs, cargo } = options;
    signals::end_on_closed_pipe();
    let arguments = LibtestArguments::parse(filter.iter().cloned().chain(harness).collect())?;
    let runs = !cargo.0.has("no-run");
    if !binary.is_empty() && !cargo.0.is_empty() {
        let flags = cargo.0.except(&[]).join(" ");
        return Err(Error::Usage(format!(
            "`--binary` builds nothing, so it cannot take `{flags}`"
        )));
    }
    let mut outputs = Outputs::prepare(outputs, &checks, Stdout::Ours)?;

    let project = binary.is_empty().then(|| Project::locate(cargo.0)).transpose()?;
    let here = env::current_dir().doing("read", ".")?;
    let origin =
        project.as_ref().map_or(ProjectFolders { root: &here, target: None }, Project::origin);
    let session = Session::open(origin, checks, Some(&mut outputs))?;
    let require_launch = session.config.for_run().require_launch == Some(true);
    let partition = partition.map(|partition| Partition { require_launch, ..partition });
    let report = Report { partition, ..Report::new(session.settings.backend) };
    let mut collector = Collector { report, shown: HashSet::new() };
    let tester =
        Arc::new(Tester { session, arguments, seeds, partition, shown_with: Mutex::default() });
    match &project {
        Some(project) => run_cargo(&tester, project, filter, runs, &mut outputs, &mut collector)?,
        None => run_binaries(&tester, &binary, &mut collector)?,
    }
    let mut report = collector.report;
    let LibtestArguments { scheduler, wants_help, .. } = &tester.arguments;
    if runs && !scheduler.list && !wants_help {
        // One shard cannot tell what the others have.
        let selectors = tester.arguments.selectors();
        if report.tests.is_empty() && !selectors.is_empty() && partition.is_none() {
            report.failures.push(format!("no test is selected by `{}`", selectors.join(" ")));
        }
        tester.session.conclude(&mut report, &outputs, |summary| summary.of_tests())?;
    }
    Ok(Exit::failed_if(report.failed()))
}

fn run_cargo(
    tester: &Arc<Tester>,
    project: &Project,
    filter: Option<String>,
    runs: bool,
    outputs: &mut Outputs,
    collector: &mut Collector,
) -> Result<()> {
    let invocation = project.invocation(&tester.session, &["test", "--no-fail-fast"], "test")?;
    // Only rustdoc knows the doctests' names in time, so they all belong to the first partition.
    let for_rustdoc = match tester.partition {
        Some(Partition { index: 2.., .. }) => vec!["--skip=line".to_owned()],
        _ => tester.arguments.for_rustdoc(),
    };
    // A filter also changes which targets cargo picks.
    let last = filter.into_iter().chain(["--".to_owned()]).chain(for_rustdoc);
    let mut cargo = Cargo::start(project, &tester.session, invocation, last.collect(), outputs)?;
    let mut doctests = Doctests::default();
    while let Some(step) = cargo.next_step()? {
        match step {
            Step::Target(call, name) => {
                let reports =
                    executable::run(tester, &call.invocation, &call.invocation.package(), &name)?;
                collector.add(tester, reports);
                call.answer(&RunnerAnswer::DONE);
            }
            Step::Doctest(call) => doctests.run(tester, call, &cargo.unfinished_line())?,
            Step::Line(line) => collector.add(tester, doctests.read(tester, &line)?),
        }
    }
    let status = cargo.finish(runs)?;
    if !status.success() && !collector.report.failed() {
        collector.report.failures.push(format!("cargo did not finish the run ({status})"));
    }
    Ok(())
}

fn run_binaries(tester: &Arc<Tester>, paths: &[PathBuf], collector: &mut Collector) -> Result<()> {
    let found: Result<Vec<PathBuf>> =
        paths.iter().map(|path| path.canonicalize().doing("find", path)).collect();
    for (path, real) in paths.iter().zip(found?) {
        shell::status("Running", &path.to_string_lossy());
        let reports =
            executable::run(tester, &Invocation::new(real, Vec::new()), "", target_name(path))?;
        collector.add(tester, reports);
    }
    Ok(())
}

/// Adds to a test's report the work of an earlier run of it, and the findings that only that had.
fn add_earlier_run(report: &mut TestReport, earlier: TestReport) {
    let lists =
        [(&mut report.findings, earlier.findings), (&mut report.suppressed, earlier.suppressed)];
    for (findings, earlier) in lists {
        let known: HashSet<Identity> = findings.iter().map(Finding::identity).collect();
        findings.extend(earlier.into_iter().filter(|it| !known.contains(&it.identity())));
    }
    report.launches += earlier.launches;
    report.seconds += earlier.seconds;
    report.used.extend(earlier.used);
    report.launched_kernels.extend(earlier.launched_kernels);
}

/// An executable's name without the hash that cargo gives it.
fn target_name(executable: &Path) -> &str {
    files::without_hash(files::name(executable))
}

impl Tester {
    /// Goes by the name alone, so that adding a test moves no other.
    fn is_in_partition(&self, subject: &Subject) -> bool {
        self.partition.is_none_or(|Partition { index, count, .. }| {
            // The low bits of this hash are poorly mixed.
            (stable_hash([&subject.name]) >> 16) % u64::from(count) + 1 == u64::from(index)
        })
    }

    /// Runs a test with each seed, until it fails. `outcome` says how its process ended.
    fn check(
        &self,
        subject: &Subject,
        invocation: &Invocation,
        progress: &ProgressWatch,
        mut outcome: impl FnMut(&mut Execution) -> TestOutcome,
    ) -> Result<TestReport> {
        if let Some(ignored) = self.session.for_want_of_gpu(subject) {
            return Ok(ignored);
        }
        let (mut subject, mut seeds) = (subject.clone(), self.seeds.clone().unwrap_or_default());
        let mut earlier = TestReport::default();
        let mut run = |subject: &Subject, echo| -> Result<TestReport> {
            let (role, watch) = (Role::Test { echo }, progress.watch(&self.session, &subject.name));
            let mut execution = self.session.execute(subject, invocation.clone(), role, watch)?;
            let outcome = outcome(&mut execution);
            Ok(self.session.judge(subject, execution, outcome))
        };
        loop {
            subject.options.seed = seeds.next().or(subject.options.seed);
            let mut report = run(&subject, self.arguments.scheduler.nocapture)?;
            // A second run would count each line twice.
            if let Some(again) = exact_lines::second_run(&subject, &report)
                && !self.session.settings.coverage
            {
                report = exact_lines::sharpen(report, run(&again, false)?);
            }
            add_earlier_run(&mut report, earlier);
            if report.status == Status::Failed || seeds.is_empty() {
                return Ok(report);
            }
            earlier = report;
        }
    }

    /// All that there is to say about a test, but for output that was shown as it came.
    fn account(&self, report: &TestReport) -> String {
        let mut known = self.shown_with.lock().unwrap_or_else(PoisonError::into_inner);
        let own = (report.name.clone(), report.binary.clone());
        let shown_with = |lines: &[&Finding]| {
            let lines = lines.iter().filter(|_| report.status == Status::Failed);
            let tests = lines.map(|it| known.entry(it.identity()).or_insert(own.clone()).clone());
            let tests = Vec::from_iter(tests);
            tests.first().filter(|_| !tests.contains(&own)).map(|(name, _)| name.clone())
        };
        let is_echoed = self.arguments.scheduler.nocapture;
        let quiet = is_echoed.then(|| TestReport { output: String::new(), ..report.clone() });
        terminal::test_among_others(quiet.as_ref().unwrap_or(report), shown_with)
    }
}

/// Gathers the run's report, and shows what the harness does not show of tests that passed.
struct Collector {
    report: Report,
    /// Many tests may share one finding.
    shown: HashSet<Identity>,
}

impl Collector {
    fn add(&mut self, tester: &Tester, reports: impl IntoIterator<Item = TestReport>) {
        for mut test in reports {
            if test.status == Status::Passed {
                if !tester.arguments.scheduler.show_output {
                    test.output = String::new();
                }
                let mut news = test.clone();
                news.findings
                    .retain(|finding| finding.is_shown() && self.shown.insert(finding.identity()));
                let account = tester.account(&news);
                if !account.is_empty() {
                    shell::eprint(&format!(
                        "---- {} (passed) ----\n{account}\n",
                        inert_in_log(&inert_line(&test.name))
                    ));
                }
            }
            self.report.tests.push(test);
        }
    }
}
