//! Writes a run's report in the formats that were asked for.

use std::collections::{BTreeSet, HashMap};
use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use gpusan_report::render::{self, Checkout};
use gpusan_report::suppress::{Baseline, Rule};
use gpusan_report::{Report, TestReport};
use serde::Serialize;
use serde_json::{Value, json};

use crate::cli::{CheckOptions, MessageFormat, MessageFormats, OutputOptions};
use crate::error::{Doing, Result};
use crate::{explain, files, shell};

/// Whose standard output is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stdout {
    Ours,
    /// The checked program's, so that only what is asked for by name goes there.
    Theirs,
}

pub struct Outputs {
    options: OutputOptions,
    formats: MessageFormats,
    stdout: Stdout,
    baseline: Option<PathBuf>,
    /// Where JSON messages go, if they are asked for.
    messages: Option<File>,
    /// Cargo's messages about its executables, by the target's name.
    artifacts: HashMap<String, Vec<Value>>,
    /// Held back, since a tool may stop reading there.
    build_finished: Option<String>,
}

impl Outputs {
    /// Finds out before a long run that a file cannot be written, and removes older results.
    pub fn prepare(options: OutputOptions, checks: &CheckOptions, stdout: Stdout) -> Result<Self> {
        let formats = MessageFormats::new(options.message_format.clone())?;
        let paths = [&options.report, &options.junit, &options.sarif, &options.lcov];
        paths.into_iter().flatten().try_for_each(|path| files::prepare(path))?;
        let messages = formats.is_json().then(|| take_stdout(stdout));
        Ok(Self {
            options,
            formats,
            stdout,
            baseline: checks.write_baseline.clone(),
            messages: messages.transpose().doing("write to", "standard output")?,
            artifacts: HashMap::new(),
            build_finished: None,
        })
    }

    pub fn wants_coverage(&self) -> bool {
        self.options.coverage || self.options.lcov.is_some()
    }

    /// Makes `--coverage` alone write its lcov file into the target folder.
    pub fn default_lcov_to(&mut self, target: &Path) -> Result<()> {
        if self.options.coverage && self.options.lcov.is_none() {
            files::prepare(self.options.lcov.insert(target.join("lcov.info")))?;
        }
        Ok(())
    }

    /// The value for cargo's own `--message-format`.
    pub fn cargo_format(&self) -> String {
        self.formats.for_cargo()
    }

    /// Passes one of cargo's JSON messages on, if the user wants them.
    pub fn cargo_message(&mut self, line: &str) {
        if self.messages.is_none() {
            return;
        }
        let message: Value = serde_json::from_str(line).unwrap_or_default();
        if message["reason"] == "build-finished" && message["success"] == true {
            self.build_finished = Some(line.to_owned());
            return;
        }
        self.emit(line);
        if let Some(name) =
            message["target"]["name"].as_str().filter(|_| message["executable"].is_string())
        {
            self.artifacts.entry(name.to_owned()).or_default().push(message);
        }
    }

    fn emit(&self, line: &str) {
        if let Some(mut messages) = self.messages.as_ref() {
            let _ = messages.write_all(format!("{line}\n").as_bytes());
        }
    }

    /// `root` is what the report's paths are relative to.
    pub fn write(&self, report: &Report, root: &Path) -> Result<()> {
        let (options, checkout) = (&self.options, checkout(root));
        if let Some(path) = &self.baseline {
            files::write(path, &pretty(&Baseline::of(report)))?;
            shell::status("Wrote", &format!("the baseline {}", path.display()));
        }
        if let Some(path) = &options.report {
            files::write(path, &pretty(report))?;
        }
        if let Some(path) = &options.junit {
            files::write(path, render::junit(report).as_bytes())?;
        }
        if let Some(path) = &options.sarif {
            let explanation = |kind| [explain::summary(kind), explain::page(kind)];
            files::write(path, &pretty(&render::sarif(report, &checkout, explanation)))?;
        }
        if let Some(path) = &options.lcov {
            files::write(path, render::coverage::lcov(&report.coverage).as_bytes())?;
            shell::status("Wrote", &format!("the coverage {}", path.display()));
        }

        let print = if self.stdout == Stdout::Ours { shell::print } else { shell::eprint };
        if self.wants_coverage() {
            print(&render::coverage::table(&report.coverage));
        }
        if options.print_suppressions {
            let rules = report
                .shown()
                .map(|(test, finding)| Rule::silencing(finding, &test.name).to_string());
            rules
                .collect::<BTreeSet<_>>()
                .iter()
                .for_each(|rule| print(&format!("\n{}", rule.trim_end())));
        }
        let is_on_github = env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true");
        if self.formats.has(MessageFormat::Github)
            || self.formats.has(MessageFormat::Auto) && is_on_github
        {
            render::github(report, &checkout).iter().for_each(|command| print(command));
        }
        if self.formats.has_json_diagnostics() {
            self.emit_diagnostics(report, root);
        }
        Ok(())
    }

    fn emit_diagnostics(&self, report: &Report, root: &Path) {
        let is_coloured = self.formats.has(MessageFormat::JsonDiagnosticRenderedAnsi);
        let mut emitted = std::collections::HashSet::new();
        for (test, finding) in
            report.shown().filter(|(_, finding)| emitted.insert(finding.identity()))
        {
            let mut message = self.origin_of(test, root);
            message["reason"] = "compiler-message".into();
            message["message"] = render::diagnostic(finding, root, is_coloured);
            if self.formats.has(MessageFormat::JsonDiagnosticShort) {
                let place = finding.location.as_ref();
                let place = place.map(|at| format!("{}:{}:{}: ", at.file, at.line, at.column));
                let level = message["message"]["level"].as_str().unwrap_or_default();
                let (place, kind) = (place.unwrap_or_default(), finding.kind);
                message["message"]["rendered"] =
                    format!("{place}{level}[{kind}]: {}\n", finding.message).into();
            }
            self.emit(&message.to_string());
        }
    }

    /// The package and target of a test, as cargo's messages give them.
    fn origin_of(&self, test: &TestReport, root: &Path) -> Value {
        let is_of_package = |artifact: &&Value| {
            let id = artifact["package_id"].as_str().unwrap_or_default();
            [format!("/{}#", test.package), format!("#{}@", test.package)]
                .iter()
                .any(|name| id.contains(name))
        };
        let namesakes = self.artifacts.get(&test.binary).into_iter().flatten();
        let artifact = namesakes.chain(self.artifacts.values().flatten()).find(is_of_package);
        match artifact {
            Some(it) => {
                json!({"package_id": it["package_id"], "manifest_path": it["manifest_path"], "target": it["target"]})
            }
            None => json!({
                "package_id": test.package,
                "manifest_path": root.join("Cargo.toml").to_string_lossy(),
                "target": {"name": test.binary, "kind": ["test"], "crate_types": ["bin"], "src_path": ""},
            }),
        }
    }
}

impl Drop for Outputs {
    fn drop(&mut self) {
        if let Some(line) = &self.build_finished {
            self.emit(line);
        }
    }
}

/// Keeps standard output for JSON alone, by sending the rest of ours to standard error.
fn take_stdout(stdout: Stdout) -> io::Result<File> {
    let taken = io::stdout().as_fd().try_clone_to_owned()?;
    // SAFETY: both descriptors stay open, and nothing has been written yet.
    if stdout == Stdout::Ours && unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) } < 0
    {
        return Err(io::Error::last_os_error());
    }
    Ok(taken.into())
}

fn checkout(root: &Path) -> Checkout {
    let repository = root.ancestors().find(|folder| folder.join(".git").exists());
    let workspace = repository.and_then(|repository| root.strip_prefix(repository).ok());
    Checkout { workspace: workspace.unwrap_or(Path::new("")).to_owned() }
}

fn pretty(value: &impl Serialize) -> Vec<u8> {
    let mut json = serde_json::to_vec_pretty(value).expect("reports hold only text and numbers");
    json.push(b'\n');
    json
}
