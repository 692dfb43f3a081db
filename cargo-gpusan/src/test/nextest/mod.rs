//! `cargo gpusan nextest`: nextest schedules the tests, and the runner checks each by itself.

mod archive;
mod listing;
mod runner;

pub use runner::{check_one, is_caller};

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use gpusan_core::protocol::BackendKind;
use gpusan_report::{Partition, Report, Status, TestReport};

use self::archive::ArchiveStamp;
use self::runner::{ORDERS_VARIABLE, Orders};
use crate::cargo::{self, Project};
use crate::cli::{CargoFlags, CheckOptions, NextestArguments, NextestOptions, values};
use crate::error::{Doing, Error, Exit, Result};
use crate::outputs::{Outputs, Stdout};
use crate::process::{self, Invocation};
use crate::session::{ProjectFolders, Session};
use crate::{backend, files};

const PROGRAM: &str = "cargo-nextest";

/// Nextest's documented exit codes.
const WRONG_USAGE: i32 = 2;
const NO_TESTS: i32 = 4;
const TESTS_FAILED: i32 = 100;
const BUILD_FAILED: i32 = 101;

/// Where the tests' executables come from.
enum Build {
    Project(Project),
    /// They were built before, perhaps on another machine, so cargo has no part in the run.
    Reused {
        root: PathBuf,
        flags: CargoFlags,
        stamp: Option<ArchiveStamp>,
    },
}

impl Build {
    fn of(flags: CargoFlags, arguments: &NextestArguments) -> Result<Self> {
        let archive = arguments.path("archive-file");
        if archive.is_none() && arguments.path("binaries-metadata").is_none() {
            return Project::locate(flags).map(Self::Project);
        }
        let stamp = archive.map(ArchiveStamp::read).transpose()?.flatten();
        let root = match (arguments.path("workspace-remap"), &stamp) {
            (Some(root), _) => root.canonicalize().doing("find", root)?,
            (None, Some(stamp)) => stamp.root.clone(),
            (None, None) => cargo::root_here()?,
        };
        Ok(Self::Reused { root, flags, stamp })
    }

    fn origin(&self) -> ProjectFolders<'_> {
        match self {
            Self::Project(project) => project.origin(),
            Self::Reused { root, .. } => ProjectFolders { root, target: None },
        }
    }

    /// The variables that name the runner. A procedural macro's tests are built for the host.
    fn runner_variables(&self) -> Vec<String> {
        let for_target = match self {
            Self::Project(project) => Some(project.runner_variable()),
            Self::Reused { stamp, .. } => stamp.as_ref().map(|it| it.runner_variable.clone()),
        };
        for_target.into_iter().chain([cargo::runner::variable(env!("HOST_TRIPLE"))]).collect()
    }

    /// A subcommand of nextest that starts each executable through the runner.
    fn nextest(&self, session: &Session, subcommand: &str) -> Result<Invocation> {
        let mut nextest = match self {
            Self::Project(project) => {
                project.invocation(session, &["nextest", subcommand], "test")?
            }
            Self::Reused { flags, .. } => {
                let words = ["nextest".to_owned(), subcommand.to_owned()].into_iter();
                let program = which::which(PROGRAM).map_or_else(|_| cargo::program(), Into::into);
                let mut nextest = Invocation::new(program, Vec::new())
                    .with_arguments(words.chain(flags.except(&[])));
                session.put_runtime_in_reach(&mut nextest.environment, &session.settings)?;
                nextest
            }
        };
        for variable in self.runner_variables() {
            cargo::runner::install(session.aliases(), &variable, &mut nextest.environment)?;
        }
        Ok(nextest)
    }
}

pub fn run(options: NextestOptions) -> Result<Exit> {
    let NextestOptions { makes_archive, checks, outputs, cargo, rest } = options;
    let is_reported = outputs.report.is_some();
    let mut outputs = Outputs::prepare(outputs, &checks, Stdout::Ours)?;
    let build = match makes_archive {
        true => Build::Project(Project::locate(cargo)?),
        false => Build::of(cargo, &rest)?,
    };
    let session = Session::open(build.origin(), checks.clone(), Some(&mut outputs))?;
    if let Build::Reused { stamp: Some(stamp), .. } = &build {
        stamp.must_suit(&session.settings)?;
    }

    let orders = orders(&build, &session, checks)?;
    let start = |subcommand, arguments| -> Result<Invocation> {
        let mut nextest = build.nextest(&session, subcommand)?;
        nextest.arguments.extend::<Vec<_>>(arguments);
        nextest.environment.set_json(ORDERS_VARIABLE, &orders).map(|()| nextest)
    };
    let nextest = start(if makes_archive { "archive" } else { "run" }, rest.all())?;
    let status = process::tie_to_this_thread(&mut nextest.command())
        .status()
        .doing("run", &nextest.program)?;
    if !matches!(status.code(), Some(0 | NO_TESTS | TESTS_FAILED)) {
        return refusal(status);
    } else if rest.runs_nothing() {
        return Ok(Exit::CLEAN);
    } else if let (Build::Project(project), Some(file)) = (&build, rest.path("archive-file")) {
        return ArchiveStamp::of(project, &session.settings).append_to(file).map(|()| Exit::CLEAN);
    }

    let mut report = Report { backend: session.settings.backend, ..gather(&orders.results)? };
    match status.code() {
        Some(NO_TESTS) => report.failures.push("nextest selected no test".into()),
        Some(TESTS_FAILED) if report.failed() => {}
        Some(TESTS_FAILED) => report.failures.push("nextest failed a test".into()),
        _ => {
            let selected = listing::selected(start("list", rest.for_listing())?)?;
            add_escaped(&mut report, &session, &orders, selected);
        }
    }
    report
        .tests
        .sort_by(|a, b| (&a.package, &a.binary, &a.name).cmp(&(&b.package, &b.binary, &b.name)));
    // A shard whose report nobody can merge is judged by itself.
    report.partition = partition(&rest, &session).filter(|_| is_reported);
    session.conclude(&mut report, &outputs, |summary| summary.of_tests())?;
    Ok(Exit::failed_if(report.failed()))
}

fn orders(build: &Build, session: &Session, checks: CheckOptions) -> Result<Orders> {
    let results = session.run.folder().join("results");
    fs::create_dir(&results).doing("create", &results)?;
    let is_on_gpu = session.settings.backend == BackendKind::Gpu;
    let absolute = |path: &PathBuf| std::path::absolute(path).doing("find", path);
    Ok(Orders {
        options: CheckOptions {
            backend: Some(if is_on_gpu { backend::Choice::Gpu } else { backend::Choice::Cpu }),
            baseline: checks.baseline.as_ref().map(absolute).transpose()?,
            ..checks
        },
        coverage: session.settings.coverage,
        root: build.origin().root.to_owned(),
        target: build.origin().target.map(Path::to_owned),
        results,
        runner_variables: build.runner_variables(),
    })
}

/// How the command ends when nextest did not get as far as a verdict.
fn refusal(status: ExitStatus) -> Result<Exit> {
    match status.code() {
        Some(WRONG_USAGE) => Ok(Exit::USAGE),
        _ if which::which(PROGRAM).is_err() => Err(Error::NoNextest),
        Some(BUILD_FAILED) => Err(Error::Build),
        _ => Err(Error::Nextest(format!("run the tests ({status})"))),
    }
}

fn gather(results: &Path) -> Result<Report> {
    let files = files::entries(results).into_iter();
    let whole = files.filter(|path| !files::name(path).starts_with('.'));
    let parts = whole.map(|path| runner::read_result(&path).doing("read", &path));
    parts.collect::<Result<_>>().map(Report::merge)
}

/// Fails the tests that nextest has passed without the runner's hearing of them.
fn add_escaped(
    report: &mut Report,
    session: &Session,
    orders: &Orders,
    selected: Vec<listing::Selected>,
) {
    let has_escaped = |test: &_| {
        let listing::Selected { executable, name, .. } = test;
        !orders.result_of(executable, name).exists()
    };
    let mut escaped = selected.into_iter().filter(has_escaped).peekable();
    if escaped.peek().is_some() {
        report.failures.push(
            "nextest ran tests without gpusan, so they were not checked; give a wrapper script \
             `target-runner = \"within-wrapper\"`, and pass no `runner` through `--config`"
                .into(),
        );
    }
    report.tests.extend(escaped.map(|test| {
        let binary = super::target_name(&test.executable);
        TestReport {
            status: Status::Failed,
            failures: vec!["nextest ran it without gpusan".into()],
            ..session.subject(&test.name, &test.package, binary).ignored()
        }
    }));
}

/// Nextest's `--partition hash:K/N`, or its like.
fn partition(arguments: &NextestArguments, session: &Session) -> Option<Partition> {
    let (_, numbers) = arguments.value("partition")?.to_str()?.split_once(':')?;
    let require_launch = session.config.for_run().require_launch == Some(true);
    Some(Partition { require_launch, ..values::partition(numbers).ok()? })
}
