//! SARIF 2.1.0, within what GitHub accepts.
//!
//! GitHub rejects a whole file for one result without a location. It also ignores SARIF's
//! `suppressions` and would open an alert for each, so silenced findings are left out.

use std::cmp::Reverse;

use gpusan_core::Kind;
use serde_json::{Value, json};

use super::{Checkout, Distinct, distinct, level};
use crate::text::inert;
use crate::{Finding, Location, Report};

/// The most that GitHub takes in one run.
const MOST_RESULTS: usize = 25_000;

/// `explanation` gives a kind's page in Markdown.
pub fn sarif(
    report: &Report,
    checkout: &Checkout,
    explanation: fn(Kind) -> [&'static str; 2],
) -> Value {
    let rules = Kind::ALL.iter().map(|&kind| {
        let [summary, page] = explanation(kind);
        json!({
            "id": kind.name(),
            "shortDescription": {"text": summary},
            "help": {"text": format!("Run `cargo gpusan explain {kind}`."), "markdown": page},
        })
    });
    let mut findings = distinct(report.shown());
    findings.sort_by_key(|distinct| Reverse(distinct.finding.severity));
    let omitted = findings.len().saturating_sub(MOST_RESULTS);
    findings.truncate(MOST_RESULTS);
    let omission = (omitted > 0).then(|| format!("{omitted} more findings were left out"));
    let failures = report.failures.iter().map(|failure| ("error", failure));
    let notifications = failures
        .chain(omission.iter().map(|omission| ("warning", omission)))
        .map(|(level, text)| json!({"level": level, "message": message(text)}));
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {
                "name": "gpusan",
                "version": env!("CARGO_PKG_VERSION"),
                "rules": rules.collect::<Vec<_>>(),
            }},
            "invocations": [{
                "executionSuccessful": report.failures.is_empty(),
                "toolExecutionNotifications": notifications.collect::<Vec<_>>(),
            }],
            "columnKind": "unicodeCodePoints",
            "results": findings.iter().map(|finding| result(finding, checkout)).collect::<Vec<_>>(),
        }],
    })
}

fn result(Distinct { finding, tests }: &Distinct, checkout: &Checkout) -> Value {
    let Finding { kind, severity, fingerprint, .. } = finding;
    let lines =
        [&finding.message, &finding.label].into_iter().chain(&finding.notes).chain(&finding.help);
    let related = finding.related.iter().filter(|related| !related.location.generated);
    let related = related.zip(1..).map(|(related, id)| {
        let place = physical(&related.location, checkout);
        json!({"id": id, "physicalLocation": place, "message": message(&related.full_label())})
    });
    let manifest = Location { file: "Cargo.toml".to_owned(), ..Location::default() };
    let primary = physical(finding.location_on_disk().unwrap_or(&manifest), checkout);
    json!({
        "ruleId": kind.name(),
        "level": level(*severity),
        "message": message(&lines.map(String::as_str).collect::<Vec<_>>().join("\n")),
        "locations": [{"physicalLocation": primary}],
        "relatedLocations": related.collect::<Vec<_>>(),
        "partialFingerprints": {"gpusan/v1": fingerprint},
        "properties": {"tests": tests},
    })
}

/// In a SARIF message, brackets can make a link.
fn message(text: &str) -> Value {
    json!({"text": inert(text).replace("](", "\\](")})
}

fn physical(location: &Location, checkout: &Checkout) -> Value {
    let path = checkout.path(location);
    let encoded = path.bytes().map(|byte| match byte {
        b'/' | b'-' | b'.' | b'_' | b'~' => char::from(byte).to_string(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    });
    let uri: String = encoded.collect();
    let artifact = match path.starts_with('/') {
        true => json!({"uri": format!("file://{uri}")}),
        false => json!({"uri": uri, "uriBaseId": "%SRCROOT%"}),
    };
    let mut region = json!({"startLine": location.line.max(1)});
    if location.column > 0 {
        region["startColumn"] = location.column.into();
        region["endColumn"] = location.end_column.max(location.column).into();
    }
    json!({"artifactLocation": artifact, "region": region})
}
