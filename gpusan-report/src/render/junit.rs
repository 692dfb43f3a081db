//! JUnit XML: one suite per executable.

use std::collections::BTreeMap;

use super::plain;
use super::terminal;
use crate::text::{inert, inert_line};
use crate::{Report, Status, TestReport};

pub fn junit(report: &Report) -> String {
    // CI systems show only test cases, so what fails the run as a whole becomes one.
    let of_run = (!report.failures.is_empty()).then(|| TestReport {
        name: "run".into(),
        binary: "gpusan".into(),
        status: Status::Failed,
        failures: report.failures.clone(),
        ..TestReport::default()
    });
    let all: Vec<&TestReport> = report.tests.iter().chain(&of_run).collect();
    let mut suites: BTreeMap<String, Vec<&TestReport>> = BTreeMap::new();
    for &test in &all {
        let parts = [&*test.package, &test.binary].into_iter().filter(|part| !part.is_empty());
        suites.entry(parts.collect::<Vec<_>>().join("::")).or_default().push(test);
    }

    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    xml += &format!("<testsuites name=\"gpusan\" {}>\n", totals(&all));
    for (suite, tests) in &suites {
        let skipped = count(tests, Status::Ignored);
        let name = attribute(suite);
        xml += &format!("  <testsuite name=\"{name}\" {} skipped=\"{skipped}\">\n", totals(tests));
        xml.extend(tests.iter().map(|test| case(test, &name)));
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}

fn count(tests: &[&TestReport], status: Status) -> usize {
    tests.iter().filter(|test| test.status == status).count()
}

fn totals(tests: &[&TestReport]) -> String {
    let seconds = tests.iter().fold(0.0, |sum, test| sum + test.seconds);
    let (all, failed) = (tests.len(), count(tests, Status::Failed));
    format!("tests=\"{all}\" failures=\"{failed}\" errors=\"0\" time=\"{seconds:.3}\"")
}

fn case(test: &TestReport, class: &str) -> String {
    let account = escaped(&inert(&plain(&terminal::test(test))));
    let body = match test.status {
        Status::Ignored => "<skipped/>".to_owned(),
        Status::Passed if account.is_empty() => String::new(),
        Status::Passed => format!("<system-out>{account}</system-out>"),
        Status::Failed => {
            let (kind, message) = match test.findings.iter().find(|it| it.fails_its_test()) {
                Some(finding) => (finding.kind.name(), finding.message.as_str()),
                None => (
                    "test-failure",
                    test.failures.first().map_or("the test failed", String::as_str),
                ),
            };
            format!(
                "<failure type=\"{kind}\" message=\"{}\">{account}</failure>",
                attribute(message)
            )
        }
    };
    let (name, seconds) = (attribute(&test.name), test.seconds);
    format!(
        "    <testcase name=\"{name}\" classname=\"{class}\" time=\"{seconds:.3}\">{body}</testcase>\n"
    )
}

/// Line breaks and tabs survive as references; XML has no way to hold other control characters.
fn attribute(text: &str) -> String {
    let lines = text.split('\n').map(|line| {
        line.split('\t').map(|part| escaped(&inert_line(part))).collect::<Vec<_>>().join("&#9;")
    });
    lines.collect::<Vec<_>>().join("&#10;")
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
