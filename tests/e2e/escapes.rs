//! Exit 0 means checked: one overrun, in every way of running and behind every mishap.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, thread};

use gpusan_tests::{Invocation, Output, cargo, fixture, gpusan};
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Plain,
    Nextest,
    Attribute,
    Doctest,
    OwnHarness,
    Run,
    Exec,
    Child,
    Shards,
    /// Nextest's shards, from an archive, with the checkout in another place.
    Archive,
}

use Way::*;

const ALL: &[Way] =
    &[Plain, Nextest, Attribute, Doctest, OwnHarness, Run, Exec, Child, Shards, Archive];
const BY_NEXTEST: &[Way] = &[Nextest, Archive];

const OVERRUN: &str = "--> planted/src/lib.rs:11";
const DELETED: &str = "was deleted, so findings may be lost";
const RUNNER: &str = "--config=target.HOST.runner='env'";

struct Mishap {
    /// What the fixture finds in `MISHAP`.
    name: &'static str,
    ways: &'static [Way],
    flags: &'static str,
    variable: Option<(&'static str, &'static str)>,
    /// Takes the place of the filter that selects the test.
    filter: Option<&'static str>,
    /// What the output has to say.
    reason: &'static str,
}

const NONE: Mishap =
    Mishap { name: "none", ways: ALL, flags: "", variable: None, filter: None, reason: OVERRUN };

const MISHAPS: &[Mishap] = &[
    NONE,
    Mishap { name: "cleared environment", ..NONE },
    Mishap { name: "child not waited for", ..NONE },
    Mishap { name: "deleted events", reason: DELETED, ..NONE },
    Mishap {
        name: "deleted events",
        ways: &[Nextest],
        flags: "--retries 1",
        reason: DELETED,
        ..NONE
    },
    Mishap { name: "unmangled kernel", variable: Some(("GPUSAN_KERNEL", "other,fill")), ..NONE },
    Mishap { name: "no kernel", ways: &[Exec], variable: Some(("GPUSAN_KERNEL", "")), ..NONE },
    Mishap { name: "inherited expect", ways: &[Plain, Nextest, Attribute, Shards], ..NONE },
    Mishap { name: "first try only", ways: BY_NEXTEST, flags: "--retries 1", ..NONE },
    Mishap { name: "first try only", ways: &[Plain, Doctest], flags: "--seeds 0..2", ..NONE },
    Mishap { name: "only ignored", ways: &[OwnHarness], filter: Some("-- --ignored"), ..NONE },
    Mishap {
        name: "another runner",
        ways: &[Plain, Nextest, Doctest, OwnHarness, Run, Shards, Archive],
        flags: RUNNER,
        reason: "without gpusan",
        ..NONE
    },
    Mishap { name: "another runner", ways: &[Attribute], flags: RUNNER, ..NONE },
    Mishap {
        name: "wrapper in place of the runner",
        ways: BY_NEXTEST,
        flags: "--config-file wrappers.toml --profile ignore",
        reason: "without gpusan",
        ..NONE
    },
    Mishap {
        name: "wrapper round the runner",
        ways: &[Nextest],
        flags: "--config-file wrappers.toml --profile within",
        ..NONE
    },
    Mishap {
        name: "runner round a wrapper",
        ways: &[Nextest],
        flags: "--config-file wrappers.toml --profile around",
        ..NONE
    },
    Mishap {
        name: "mistyped filter",
        ways: &[Plain, Nextest, Doctest, Shards, Archive],
        filter: Some("mistyped"),
        reason: "select",
        ..NONE
    },
];

#[test]
fn no_way_of_running_lets_an_overrun_through() {
    let elsewhere = archive_elsewhere();
    let wrong: usize = thread::scope(|scope| {
        let elsewhere = elsewhere.path();
        let column = |&way| {
            let mishaps = MISHAPS.iter().filter(move |mishap| mishap.ways.contains(&way));
            scope.spawn(move || mishaps.filter(|it| !Cell::new(it, elsewhere).holds(way)).count())
        };
        let columns: Vec<_> = ALL.iter().map(column).collect();
        columns.into_iter().map(|column| column.join().unwrap()).sum()
    });
    assert_eq!(wrong, 0, "cells did not fail as they should");

    let other_device = Cell::new(&NONE, elsewhere.path()).archive_shard("--arch sm_90").run();
    other_device.assert_code(2).assert_says("built with `--arch sm_80`");
}

/// One run of the table, with a temporary folder of its own.
struct Cell<'a> {
    mishap: &'a Mishap,
    elsewhere: &'a Path,
    temporary: TempDir,
}

impl<'a> Cell<'a> {
    fn new(mishap: &'a Mishap, elsewhere: &'a Path) -> Self {
        Self { mishap, elsewhere, temporary: TempDir::new().unwrap() }
    }

    /// Whether the run fails, and for the right reason. If not, its output is printed.
    fn holds(&self, way: Way) -> bool {
        let (Mishap { name, reason, .. }, outputs) = (self.mishap, self.run(way));
        let last = outputs.last().unwrap();
        let holds = matches!(last.status.code(), Some(1 | 101)) && last.says(reason);
        if !holds {
            let said: String = outputs.iter().map(Output::to_string).collect();
            eprintln!("{way:?}, {name}: expected {reason:?}\n{said}");
        }
        holds
    }

    /// The output of each command. The last one has the verdict.
    fn run(&self, way: Way) -> Vec<Output> {
        let filter = |own| self.mishap.filter.unwrap_or(own);
        let command = |words| self.prepared(planted(words));
        let only = match way {
            Plain => command("test --lib").words(filter("in_plain_test")),
            Nextest => command("nextest run --lib").words(filter("in_plain_test")),
            Attribute => self.prepared(cargo(fixture("planted")).words("test --lib in_annotated")),
            Doctest => command("test --doc").words(filter("meet_mishap")),
            OwnHarness => command("test --test own_harness").words(filter("")),
            Run => command("run"),
            Exec => command("exec").args([program()]),
            Child => command("test --lib in_child"),
            Shards => {
                let shard = |part| command("test --lib").words(&format!("--partition {part}/2"));
                return self.shards(shard, filter("in_plain_test"));
            }
            Archive => {
                let flags = |part| format!("--no-tests=pass --partition hash:{part}/2");
                return self
                    .shards(|part| self.archive_shard(&flags(part)), filter("in_plain_test"));
            }
        };
        vec![only.run()]
    }

    fn prepared(&self, command: Invocation) -> Invocation {
        let Mishap { name, flags, variable, .. } = self.mishap;
        let command = command
            .words(&flags.replace("HOST", host()))
            .env("MISHAP", name)
            .env("PLANTED_PROGRAM", program())
            .env("TMPDIR", self.temporary.path());
        variable.iter().fold(command, |command, (name, value)| command.env(name, value))
    }

    /// Runs both shards, and merges their reports unless one could not be made.
    fn shards(&self, shard: impl Fn(u32) -> Invocation, filter: &str) -> Vec<Output> {
        let mut outputs = Vec::new();
        for part in 1..=2 {
            let report = self.temporary.path().join(format!("{part}.json"));
            outputs.push(shard(part).words("--report").args([&report]).words(filter).run());
            if !report.exists() {
                return outputs;
            }
        }
        outputs.push(gpusan(self.temporary.path()).words("report 1.json 2.json").run());
        outputs
    }

    /// As on a machine that has no cargo and no build folder.
    fn archive_shard(&self, flags: &str) -> Invocation {
        let words = "nextest run --archive-file ../tests.tar.zst --workspace-remap ..";
        let command = gpusan(self.elsewhere.join("planted")).words(words).words(flags);
        self.prepared(command).env("CARGO", "/nowhere").env("CARGO_TARGET_DIR", "/nowhere")
    }
}

/// A copy of the fixture's sources, with an archive of its tests.
fn archive_elsewhere() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::create_dir_all(folder.path().join("planted/src")).unwrap();
    for file in ["Cargo.toml", "planted/Cargo.toml", "planted/wrappers.toml", "planted/src/lib.rs"]
    {
        fs::copy(fixture(file), folder.path().join(file)).unwrap();
    }
    let archive = folder.path().join("tests.tar.zst");
    planted("nextest archive --lib --archive-file").args([archive]).run().assert_code(0);
    folder
}

pub fn planted(words: &str) -> Invocation {
    gpusan(fixture("planted")).words(words)
}

pub fn program() -> &'static Path {
    static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
    let build = || cargo(fixture("planted")).words("build --message-format json").run();
    PROGRAM.get_or_init(|| build().executable())
}

fn host() -> &'static str {
    static HOST: OnceLock<String> = OnceLock::new();
    HOST.get_or_init(|| {
        let version = cargo(fixture("planted")).words("-vV").run().stdout;
        version.lines().find_map(|line| line.strip_prefix("host: ")).unwrap().to_owned()
    })
}
