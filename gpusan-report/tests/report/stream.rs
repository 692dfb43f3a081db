//! Fuzzes the events stream, and all that is made of it. `PROPTEST_CASES` makes a run longer.

use gpusan_core::Kind;
use gpusan_core::protocol::BackendKind;
use gpusan_report::render::{self, Checkout};
use gpusan_report::suppress::Rule;
use gpusan_report::{Report, Status, TestReport};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner, contextualize_config};
use serde_json::{Value, json};

use super::*;

fn leaves(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(leaves).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(leaves).collect(),
        leaf => vec![leaf],
    }
}

/// Puts an extreme value of the same type in place of some, so that most lines still parse.
fn mutate(value: &mut Value, edits: &[(Index, i128, &str)]) {
    for (index, number, text) in edits {
        let mut leaves = leaves(value);
        let at = index.index(leaves.len());
        *leaves[at] = if leaves[at].is_number() { json!(number) } else { json!(text) };
    }
}

fn render_all(report: &Report, root: &std::path::Path) -> Result<(), TestCaseError> {
    let checkout = Checkout::default();
    prop_assert!(roxmltree::Document::parse(&render::junit(report)).is_ok());
    prop_assert!(render::sarif(report, &checkout, |kind: Kind| [kind.name(); 2]).is_object());
    prop_assert!(
        render::github(report, &checkout).iter().all(|line| !line.contains(['\n', '\r', '\x1b']))
    );
    for (test, finding) in report.shown() {
        prop_assert!(!render::terminal::test(test).contains("\x1b[2J"));
        prop_assert!(!render::snapshot(finding).contains('\x1b'));
        prop_assert!(render::diagnostic(finding, root, false).is_object());
        prop_assert!(Rule::silencing(finding, &test.name).matches(finding, &test.name));
    }
    Ok(())
}

#[test]
fn any_stream_gives_findings_or_says_that_it_is_damaged() {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join("sum.cu"), KERNEL).unwrap();
    let refusal = Fault::ApiError { error: "E".into(), reason: "why".into(), work_refused: true };
    let faults =
        vec![(overrun(), at(2, 0)), (race(at(4, 1), false), at(3, 0)), (refusal, at(1, 0))];
    let stream = serde_json::to_value(events(KERNEL, faults)).unwrap();

    let numbers = select(vec![
        0,
        1,
        3,
        6,
        -1,
        u32::MAX.into(),
        i64::MIN.into(),
        i64::MAX.into(),
        u64::MAX.into(),
    ]);
    let texts = select(vec![
        "",
        "\x1b[2J\r\n::error::x",
        "]]>\"<&\0\u{ffff}",
        "\t世界é\n\n\n\u{202e}{[*",
        "/dev/zero",
        "../sum.cu",
        "_ZN<(",
        "sum.cu",
    ]);
    let edits = || prop::collection::vec((any::<Index>(), numbers.clone(), texts.clone()), 0..12);
    let settings = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let outcome = TestRunner::new(contextualize_config(settings)).run(
        &(edits(), edits()),
        |(of_stream, of_report)| {
            let (mut stream, mut transcript) = (stream.clone(), Transcript::default());
            mutate(&mut stream, &of_stream);
            for message in stream.as_array().unwrap() {
                transcript.read_line(message.to_string().as_bytes());
            }
            prop_assert!(transcript.observations().len() == 3 || !transcript.problems.is_empty());

            let findings = Resolver::new(Workspace::new(root.path(), false)).findings(
                &transcript,
                &transcript.observations(),
                &Defaults,
            );
            let tests =
                vec![TestReport { findings, status: Status::Failed, ..TestReport::default() }];
            let report = Report { tests, ..Report::new(BackendKind::Cpu) };
            render_all(&report, root.path())?;

            // `cargo gpusan report` reads such a report back.
            let mut written = serde_json::to_value(&report).unwrap();
            mutate(&mut written, &of_report[..of_report.len().min(3)]);
            serde_json::from_value(written)
                .map_or(Ok(()), |report| render_all(&report, root.path()))
        },
    );
    outcome.unwrap();
}
