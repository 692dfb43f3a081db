//! `report` and `import-suppressions`: the subcommands that only read and write files.

use std::path::{Path, PathBuf};

use gpusan_report::render::terminal;
use gpusan_report::suppress::compute_sanitizer;
use gpusan_report::text::{counted, inert_in_log, inert_line};
use gpusan_report::{Report, Status};
use serde::Deserialize;

use crate::cli::{CheckOptions, OutputOptions};
use crate::config::Config;
use crate::error::{Error, Exit, Result};
use crate::outputs::{Outputs, Stdout};
use crate::summary::Summary;
use crate::{cargo, files, shell};

pub fn report(
    paths: &[PathBuf],
    outputs: OutputOptions,
    write_baseline: Option<PathBuf>,
) -> Result<Exit> {
    // An input may also be the output, which preparing removes.
    let reports = paths.iter().map(|path| read_report(path)).collect::<Result<Vec<Report>>>()?;
    let require_launch =
        reports.iter().any(|report| report.partition.is_some_and(|it| it.require_launch));
    let options = CheckOptions {
        require_launch: Some(require_launch),
        write_baseline,
        ..CheckOptions::default()
    };
    let outputs = Outputs::prepare(outputs, &options, Stdout::Ours)?;
    let root = cargo::root_here()?;
    let config = Config::load(&root, options)?;

    let is_of_shards = reports.iter().any(|report| report.partition.is_some());
    let mut report = Report::merge(reports);
    if is_of_shards && report.tests.is_empty() {
        report.failures.push("no shard selected any test".into());
    }
    for test in report.tests.iter().filter(|test| test.status != Status::Ignored) {
        let account = terminal::test(test);
        if !account.is_empty() && !shell::is_quiet() {
            let name = inert_in_log(&inert_line(&test.name));
            shell::eprint(&format!("---- {name} ----\n{account}\n"));
        }
    }
    Summary { config: &config, report: &mut report }.of_tests();
    outputs.write(&report, &root)?;
    Ok(Exit::failed_if(report.failed()))
}

fn read_report(path: &Path) -> Result<Report> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let text = files::read_text(path)?;
    let report = match serde_json::from_str(&text) {
        Ok(Versioned { version }) if version != Report::VERSION => {
            Err(format!("it has version {version}; update gpusan"))
        }
        _ => serde_json::from_str(&text).map_err(|error| error.to_string()),
    };
    report.map_err(|why| Error::Unreadable { path: path.to_owned(), what: "report", why })
}

pub fn import_suppressions(path: &Path) -> Result<Exit> {
    let what = "suppression file of compute-sanitizer";
    let conversion = compute_sanitizer::convert(&files::read_text(path)?, files::name(path))
        .map_err(|why| Error::Unreadable { path: path.to_owned(), what, why })?;
    for rule in &conversion.rules {
        shell::print(&format!("\n{rule}"));
    }
    for (line, why) in &conversion.skipped {
        shell::warning(&format!("{}:{line}: this record was left out: {why}", path.display()));
    }
    let rules = counted(conversion.rules.len() as u64, "rule");
    shell::status("Converted", &format!("{rules}; each is wider than its record, so review them"));
    Ok(Exit::CLEAN)
}
