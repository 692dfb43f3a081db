//! Compares a report with the labels in a fixture's source.
//!
//! A comment `//~ KIND` or `//~ warning KIND` labels its line for the test that it stands in. Each
//! finding must have its primary location on a line with its label, and each labelled line must be
//! a location of such a finding, so both sides of a race are labelled. A test with no label has no
//! finding, and one with no error passes its own assertions.

use std::fs;

use crate::report::{Ended, Finding, Location, Report, Severity, Status, Test};

struct Label {
    kind: String,
    severity: Severity,
    location: Location,
}

impl Label {
    fn describes(&self, finding: &Finding) -> bool {
        self.kind == finding.kind && self.severity == finding.severity
    }
}

struct Case {
    name: String,
    labels: Vec<Label>,
}

/// Panics with all differences between `report` and `file`, a module in the fixtures' workspace.
#[track_caller]
pub fn assert_labels_hold(file: &str, report: &Report) {
    assert_cases_hold(file, |case| differences(&case.labels, report.test(&case.name)));
}

/// A test whose labels are known not to hold, and how the description of each difference starts.
pub type Exception<'a> = (&'a str, &'a [&'a str]);

/// The same, but each of the `exceptions` must be a test of `file` and differ in just the way listed.
#[track_caller]
pub fn assert_labels_hold_but_for(file: &str, report: &Report, exceptions: &[Exception]) {
    let cases = read_cases(file);
    for (name, _) in exceptions {
        assert!(cases.iter().any(|case| case.name == *name), "{file} has no test {name}");
    }
    assert_cases_hold(file, |case| {
        let test = report.tests.iter().find(|test| test.name == case.name);
        let found = test.map_or(vec!["not run".to_owned()], |test| differences(&case.labels, test));
        let listed = exceptions.iter().find(|(name, _)| *name == case.name);
        unlisted_or_gone(&found, listed.map_or(&[], |(_, starts)| starts))
    });
}

fn unlisted_or_gone(found: &[String], listed: &[&str]) -> Vec<String> {
    let unlisted = found.iter().filter(|own| !listed.iter().any(|start| own.starts_with(start)));
    let gone = listed.iter().filter(|start| !found.iter().any(|own| own.starts_with(**start)));
    unlisted.cloned().chain(gone.map(|start| format!("no longer differs by `{start}`"))).collect()
}

/// The same for a C++ program, in which `CASE(name)` starts a case that `run` runs.
#[track_caller]
pub fn assert_program_labels_hold(file: &str, run: impl Fn(&str) -> Report) {
    assert_program_labels_hold_but_for(file, run, &[]);
}

/// A case that is listed as `not run` is left out.
#[track_caller]
pub fn assert_program_labels_hold_but_for(
    file: &str,
    run: impl Fn(&str) -> Report,
    exceptions: &[Exception],
) {
    assert_cases_hold(file, |case| {
        match exceptions.iter().find(|(name, _)| *name == case.name).map_or(&[][..], |own| own.1) {
            ["not run"] => Vec::new(),
            listed => {
                unlisted_or_gone(&differences(&case.labels, &run(&case.name).tests[0]), listed)
            }
        }
    });
}

#[track_caller]
fn assert_cases_hold(file: &str, differences: impl Fn(&Case) -> Vec<String>) {
    let cases = read_cases(file);
    assert!(!cases.is_empty(), "{file} has no tests");
    let differences: Vec<String> = cases
        .iter()
        .flat_map(|case| {
            differences(case).into_iter().map(|difference| format!("{}: {difference}", case.name))
        })
        .collect();
    assert!(differences.is_empty(), "\n{}\n", differences.join("\n"));
}

fn read_cases(file: &str) -> Vec<Case> {
    let path = crate::fixture(file);
    let module = path.file_stem().expect("a file's name").display();
    let source = fs::read_to_string(&path).expect("the fixture can be read");
    // Reports give paths from the workspace's root, and a fixture may be a workspace of its own.
    let is_workspace =
        |(folder, _): &(&str, &str)| crate::fixture(folder).join("Cargo.lock").exists();
    let file = file.split_once('/').filter(is_workspace).map_or(file, |(_, within)| within);
    let mut cases = Vec::new();
    let mut after_attribute = false;
    for (line, text) in (1..).zip(source.lines()) {
        after_attribute |= text == "#[test]";
        if after_attribute
            && let Some((name, _)) = text.strip_prefix("fn ").and_then(|rest| rest.split_once('('))
        {
            cases.push(Case { name: format!("{module}::{name}"), labels: Vec::new() });
            after_attribute = false;
        }
        if let Some((name, _)) = text.strip_prefix("CASE(").and_then(|rest| rest.split_once(')')) {
            cases.push(Case { name: name.to_owned(), labels: Vec::new() });
        }
        for label in text.split("//~").skip(1).map(str::trim) {
            let (severity, kind) = match label.strip_prefix("warning ") {
                Some(kind) => (Severity::Warning, kind),
                None => (Severity::Error, label),
            };
            let location = Location { file: file.to_owned(), line };
            let case = cases.last_mut().expect("a label stands in a test");
            case.labels.push(Label { kind: kind.to_owned(), severity, location });
        }
    }
    cases
}

fn differences(labels: &[Label], test: &Test) -> Vec<String> {
    let mut differences = Vec::new();
    for finding in &test.findings {
        let Finding { kind, severity, message, location, .. } = finding;
        if !labels.iter().any(|l| l.describes(finding) && Some(&l.location) == location.as_ref()) {
            let place = location.as_ref().map_or("no location".to_owned(), Location::to_string);
            differences.push(format!("unexpected {severity:?} {kind} at {place}: {message}"));
        }
    }
    for label in labels {
        let mut described = test.findings.iter().filter(|finding| label.describes(finding));
        if !described.any(|finding| finding.locations().any(|place| *place == label.location)) {
            differences.push(format!("missed {} at {}", label.kind, label.location));
        }
    }
    if differences.is_empty() {
        let faulty = labels.iter().any(|label| label.severity == Severity::Error);
        let status = if faulty { Status::Failed } else { Status::Passed };
        if (test.status, test.ended) != (status, Some(Ended::Returned)) {
            differences.push(format!("{:?} and {:?}", test.status, test.ended));
        }
    }
    differences
}
